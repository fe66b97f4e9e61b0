"""The trail as a few plain steps from tokens to cost, each with its formulas."""

from typing import NamedTuple

from estimator.answer.result import Estimate
from estimator.base.figures import count, digits, duration, gib, percent
from estimator.base.trail import Topic
from estimator.catalog.constants import SOURCES
from estimator.catalog.schema import GIB
from estimator.presentation.rows import Code, Link, Marked, Rows, between


class Part(NamedTuple):
    title: str
    outcome: str
    rows: Rows


def _number(value: float) -> str:
    return f"{value:.5g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def _outcomes(result: Estimate) -> dict[Topic, str]:
    """Sum up each topic that is shown. Those that rest on the data's size are left out while it is unknown."""
    benchmark, amount = result.benchmark_tokens_per_s_per_gpu, result.setup.money.amount
    outcomes = {
        Topic.FLOPS: f"{count(result.flops_per_token)} FLOPs",
        Topic.MEMORY: gib(placement.needed_bytes / GIB) if (placement := result.calculation.placement) else "",
        Topic.STEP: f"{digits(result.step_seconds or 0)} s",
        Topic.SPEED: f"{count(benchmark)} tokens/s on each GPU",
        Topic.MARGINS: percent(benchmark and result.tokens_per_s_per_gpu / benchmark),
    }
    if not result.has_total:
        return outcomes
    return outcomes | {
        Topic.TOKENS: f"{count(result.calculation.trained_tokens)} tokens",
        Topic.TIME: duration(result.wall_hours),
        Topic.COST: f"{count(result.gpu_hours)} GPU-hours"
        + (f", {amount(result.cost_usd)}" if result.cost_usd else ""),
        Topic.RANGE: between(result.wall_hours_p10, result.wall_hours_p90, duration),
    }


def parts(result: Estimate) -> list[Part]:
    rows: dict[Topic, Rows] = {topic: [] for topic in Topic}
    once = {(call.formula, *call.inputs.values()): call for call in result.calculation.calls}
    for step in once.values():
        formula, source = step.formula, SOURCES[step.formula.source]
        by_origin: dict[str, list[str]] = {}
        for name, origin in step.origins.items():
            by_origin.setdefault(origin, []).append(name)
        rows[formula.topic].append(
            {
                "Step": [Marked(formula.label), formula.note, Link(source.title, source.url), Code(formula.place)],
                "Formula, then its numbers": [
                    Code(f"{formula.name} = {formula.expression}"),
                    Code(f"= {step.substituted(_number)}"),
                ],
                "Result": [Marked(count(step.value)), formula.unit],
                "Inputs from": [f"{origin.capitalize()}: {', '.join(names)}" for origin, names in by_origin.items()],
            }
        )
    outcomes = _outcomes(result)
    return [Part(topic.value, outcomes[topic], found) for topic, found in rows.items() if found and topic in outcomes]
