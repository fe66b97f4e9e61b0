"""From the cost at benchmark speed to the budget, one margin at a time, so that no risk is padded twice."""

from typing import NamedTuple

from estimator.base.figures import digits, percent
from estimator.budget import schedule
from estimator.budget.totals import amounts_of
from estimator.calculation import Calculation


class Margin(NamedTuple):
    name: str
    covers: str
    wall_hours: float  # with this margin and all before it
    cost_usd: float | None


def margins_of(working: Calculation) -> list[Margin]:
    setup, totals, outlook = working.setup, working.totals, working.outlook
    margins, running, wall = setup.margins, totals.running_hours, totals.expected.wall_hours
    rows: list[Margin] = []

    def add(name: str, covers: str, wall_hours: float, cost_buffer_pct: float = 0) -> None:
        rows.append(
            Margin(
                name, covers, wall_hours, amounts_of(setup, totals.billed_gpus, wall_hours, cost_buffer_pct).cost_usd
            )
        )

    def hours_at(speed: float) -> float:
        return schedule.running_hours(working.work.tokens.trained, working.gpus, speed)

    if outlook and working.speed:
        benchmark, factor = working.speed.benchmark, outlook.planning_factor.value
        add("At benchmark speed", "A tuned job in steady state", hours_at(benchmark))
        kept = hours_at(schedule.planned_speed(benchmark, factor, 1))
        add(f"Planning factor {percent(factor / 100)}", "Less tuning, data stalls, evaluation, pauses", kept)
        stops = f"Checkpoints and {digits(working.interruptions or 0, 2)} expected interruptions"
        add(f"Goodput {digits(100 * outlook.reliability.goodput)}%", stops, running)
        started = schedule.wall_hours(margins.startup_minutes, running, 0)
        add(f"Start-up {digits(margins.startup_minutes)} min", "Loading and compiling", started)
    else:
        add("At the typed MFU", "End to end, so it includes failures and start-up", running)
    add(f"Runtime buffer {digits(margins.runtime_buffer_pct)}%", "Your own margin on the time", wall)
    buffer = margins.cost_buffer_pct
    add(f"Cost buffer {digits(buffer)}%", "Your own margin on the cost. This is the estimate", wall, buffer)
    if working.p90:
        add("P90", "Our error, and how projects differ. This is the budget", working.p90.wall_hours, buffer)
    return rows
