"""From the cost at benchmark speed to the budget, one margin at a time, so that no risk is padded twice."""

from typing import NamedTuple

from estimator.base.figures import digits, percent
from estimator.budget import schedule
from estimator.budget.outlook import has_shortfall
from estimator.budget.totals import amounts_of
from estimator.calculation import Calculation


class Margin(NamedTuple):
    name: str
    covers: str
    wall_hours: float  # with this margin and all before it
    cost_usd: float | None


def margins_of(calculation: Calculation) -> list[Margin]:
    setup, totals, outlook = calculation.setup, calculation.totals, calculation.outlook
    margins, running, tokens = setup.margins, totals.running_hours, calculation.work.tokens.trained
    rows: list[Margin] = []

    def add(name: str, covers: str, held_hours: float) -> None:
        wall, _, dollars = amounts_of(setup, totals.billed_gpus, held_hours, 0)
        rows.append(Margin(name, covers, wall, dollars))

    if outlook and (speed := calculation.speed):
        steady = schedule.running_hours(
            trained_tokens=tokens, gpus=calculation.gpus, tokens_per_s_per_gpu=speed.benchmark
        )
        basis = "A tuned job" if has_shortfall(setup) else f"As people run {setup.stack.behaviours.name}"
        add(
            *(
                ("At measured speed", "Your steady state")
                if speed.measured
                else ("At benchmark speed", f"{basis}, in steady state")
            ),
            steady,
        )
        if outlook.shortfall_pct:
            add(
                f"Shortfall {percent(outlook.shortfall_pct / 100)}",
                "How far teams fall below that. A pilot removes it",
                steady / (1 - outlook.shortfall_pct / 100),
            )
        factor = outlook.planning_factor.value / 100
        if outlook.upkeep:
            add(
                f"Upkeep {percent(outlook.upkeep.value / 100)}",
                "Evaluation, data stalls, restarts by hand",
                steady / factor,
            )
        else:
            add(f"Planning factor {percent(factor)}", "Shortfall and upkeep, as typed", steady / factor)
        expected = calculation.interruptions or 0
        stops = f"Checkpoints, and {digits(expected, 2) if expected >= 0.1 else 'hardly any'} expected interruptions"
        add(
            f"Goodput {digits(100 * outlook.reliability.goodput)}%",
            stops,
            steady / factor / outlook.reliability.goodput,
        )
        if not totals.spent:
            add(
                f"Start-up {digits(margins.startup_minutes)} min",
                "Loading and compiling",
                schedule.held_hours(
                    elapsed_hours=0,
                    startup_minutes=margins.startup_minutes,
                    running_hours=running,
                    done_share=0,
                    runtime_buffer_pct=0,
                ),
            )
    else:
        add("At the typed MFU", "End to end, so it includes failures and start-up", running)
    if totals.spent:
        so_far = totals.spent.gpu_hours / totals.billed_gpus
        add(
            "Progress so far",
            "The time spent, and the rest at this run's pace",
            schedule.held_hours(
                elapsed_hours=so_far,
                startup_minutes=0,
                running_hours=running,
                done_share=calculation.done_share,
                runtime_buffer_pct=0,
            ),
        )
    if margins.runtime_buffer_pct:
        add(
            f"Runtime buffer {digits(margins.runtime_buffer_pct)}%",
            "Your own margin on the time",
            totals.expected.gpu_hours / totals.billed_gpus,
        )
    if margins.cost_buffer_pct:
        rows.append(
            Margin(
                f"Cost buffer {digits(margins.cost_buffer_pct)}%",
                "Your own margin on the cost",
                totals.expected.wall_hours,
                totals.expected.cost_usd,
            )
        )
    rows[-1] = rows[-1]._replace(covers=f"{rows[-1].covers}. This is the estimate")
    if p90 := calculation.p90:
        rows.append(
            Margin("P90", "Our error, and how projects differ. This is the budget", p90.wall_hours, p90.cost_usd)
        )
    return rows
