"""From the cost at benchmark speed to the budget, one margin at a time, so that no risk is padded twice."""

from typing import NamedTuple

from estimator import cost, schedule
from estimator.calculation import Working
from estimator.figures import digits, percent


class Margin(NamedTuple):
    name: str
    covers: str
    wall_hours: float  # with this margin and all before it
    cost_usd: float | None


def margins_of(working: Working) -> list[Margin]:
    setup, figures = working.setup, working.figures
    rows: list[Margin] = []

    def add(name: str, covers: str, wall_hours: float, cost_buffer_pct: float = 0) -> None:
        hours = cost.gpu_hours(figures["billed_gpus"], wall_hours)
        dollars = None if setup.price is None else cost.cost_usd(hours, setup.price, cost_buffer_pct)
        rows.append(Margin(name, covers, wall_hours, dollars))

    def hours_at(speed: float) -> float:
        return schedule.running_hours(working.work.trained_tokens, working.gpus, speed)

    running = hours_at(figures["tokens_per_s_per_gpu"])
    if working.reliability:
        benchmark, factor = figures["benchmark_tokens_per_s_per_gpu"], setup.planning_factor_pct
        add("At benchmark speed", "A tuned job in steady state", hours_at(benchmark))
        kept = hours_at(schedule.planned_speed(benchmark, factor, 1))
        add(f"Planning factor {percent(factor / 100)}", "Less tuning, data stalls, evaluation, pauses", kept)
        stops = f"Checkpoints and {digits(figures['interruptions'], 2)} expected interruptions"
        add(f"Goodput {digits(100 * working.reliability.goodput)}%", stops, running)
        started = schedule.wall_hours(setup.startup_minutes, running, 0)
        add(f"Start-up {digits(setup.startup_minutes)} min", "Loading and compiling", started)
    else:
        add("At the typed MFU", "End to end, so it includes failures and start-up", running)
    add(f"Runtime buffer {digits(setup.runtime_buffer_pct)}%", "Your own margin on the time", figures["wall_hours"])
    buffer = setup.cost_buffer_pct
    add(
        f"Cost buffer {digits(buffer)}%",
        "Your own margin on the cost. This is the estimate",
        figures["wall_hours"],
        buffer,
    )
    if working.spread:
        add("P90", "Our error, and how projects differ. This is the budget", figures["wall_hours_p90"], buffer)
    return rows
