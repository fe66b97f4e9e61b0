"""Plans and comparisons as rows of text."""

from collections.abc import Sequence
from typing import Any

from estimator.answer.result import Estimate
from estimator.base.figures import NONE, count, digits, duration, percent, rate, usd
from estimator.planning.options import frontier, is_thin, safe_cost, safe_hours
from estimator.planning.programme import Entry, total
from estimator.planning.size import Purchase
from estimator.presentation import rows, sentences
from estimator.presentation.rows import Link, Marked, Rows, between
from estimator.scenario.scenario import Scenario

TOTAL_RANGE = (
    "The total's range adds the stages' P10s and their P90s. The stages share a team, a cluster and this model's "
    "errors, so their errors are not independent and are not assumed to cancel. A stage with a typed MFU adds no range."
)
DENSE_LAWS = "These scaling laws come from dense models, and overstate the gain of very long training."


def options(results: Sequence[Estimate], every_count: bool = True) -> Rows:
    """Without `every_count`, only the first of each accelerator."""
    first = {option.gpu: option for option in reversed(results)}
    best = [id(option) for option in frontier(list(results))]
    return [
        {
            "Option": Link(sentences.cluster(option), option.link),
            "Expected time": duration(option.wall_hours),
            "Time at P90": duration(safe_hours(option)),
            "Expected cost": usd(option.cost_usd),
            "Cost at P90": usd(safe_cost(option)),
            "Rate": rate(option.price),
            "MFU": percent(option.mfu_pct / 100),
            "Note": ", ".join(
                ["frontier"] * (id(option) in best)
                + ["thin evidence"] * is_thin(option)
                + ["does not fit"] * (not option.fits)
            ),
        }
        for option in results
        if every_count or option is first[option.gpu]
    ]


def purchases(found: Sequence[Purchase]) -> Rows:
    served = bool(found[0].serving_usd)
    return [
        {
            "Model": Link(name, one.result.link),
            "Parameters": count(one.params),
            "Tokens": count(one.tokens),
            "Loss": digits(one.loss, 4),
            "GPUs": sentences.cluster(one.result),
            "Time": [duration(one.result.wall_hours), f"P90 {duration(safe_hours(one.result))}"],
            "Training": [usd(one.result.cost_usd), f"P90 {usd(safe_cost(one.result))}"],
        }
        | ({"Serving": usd(one.serving_usd), "Overall": usd(one.lifetime_usd)} if served else {})
        for name, one in zip(("Best loss for the budget", "Same loss, cheapest overall"), found, strict=False)
    ]


def headings(entries: Sequence[Entry]) -> list[str]:
    """Numbered, since two may share a name."""
    return [f"{number}. {entry.name}" for number, entry in enumerate(entries, 1)]


def side_by_side(entries: Sequence[Entry], results: Sequence[Estimate]) -> Rows:
    figures: dict[str, Any] = {
        "Job": lambda r: Link(sentences.job(r), r.link),
        "GPUs": lambda r: Marked(f"{sentences.cluster(r)}: does not fit") if r.fits is False else sentences.cluster(r),
        "Wall time": lambda r: [Marked(duration(r.wall_hours)), between(r.wall_hours_p10, r.wall_hours_p90, duration)],
        "GPU-hours": lambda r: [Marked(count(r.gpu_hours)), between(r.gpu_hours_p10, r.gpu_hours_p90, count)],
        "Cost": lambda r: [Marked(usd(r.cost_usd)), between(r.cost_usd_p10, r.cost_usd_p90, usd)],
        "MFU": lambda r: percent(r.mfu_pct / 100),
    }
    names = headings(entries)
    return [{"One run": row} | dict(zip(names, map(show, results), strict=True)) for row, show in figures.items()]


def differences(entries: Sequence[Entry], results: Sequence[Estimate]) -> Rows:
    """The inputs that differ. Values unlike the first scenario's are picked out."""
    values = [
        {name: one.value for name, one in rows.input_values(result).items()} | {"gpus": result.gpus}
        for result in results
    ]
    table = []
    for name, field in Scenario.model_fields.items():
        column = [one.get(name) for one in values]
        chosen = any(name in result.scenario.typed or name in result.scenario.auto for result in results)
        if len(set(column)) > 1 and (chosen or name == "gpus"):
            cells = [(str if v == column[0] else Marked)(NONE if v is None else rows.shown(name, v)) for v in column]
            table.append({"Input": field.title} | dict(zip(headings(entries), cells, strict=True)))
    return table


def programme(entries: Sequence[Entry], results: Sequence[Estimate]) -> Rows:
    stages = [(result, entry.repeat) for entry, result in zip(entries, results, strict=True)]
    figures = (
        ("Wall time, in sequence", "wall_hours", duration),
        ("GPU-hours", "gpu_hours", count),
        ("Cost", "cost_usd", usd),
    )
    table = []
    for name, key, show in figures:
        summed = total(stages, key)
        ranged = between(summed.p10, summed.p90, show) if summed and summed.p10 < summed.p90 else NONE
        expected = Marked(show(summed.central)) if summed else "A stage has no price"
        table.append({"All stages and repeats": name, "Expected": expected, "P10 to P90": ranged})
    return table
