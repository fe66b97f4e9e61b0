"""The one way from a speed to hours and money."""

from typing import NamedTuple

from estimator.budget import cost, schedule
from estimator.budget.spread import Spread
from estimator.scenario.setup import Setup
from estimator.stages.workload import Work


class Amounts(NamedTuple):
    wall_hours: float
    gpu_hours: float
    cost_usd: float | None


class Totals(NamedTuple):
    mfu_pct: float
    achieved_tflops: float
    cluster_tflops: float
    tokens_per_s_per_gpu: float
    running_hours: float
    billed_gpus: float
    expected: Amounts


def amounts_of(setup: Setup, billed_gpus: float, wall_hours: float, cost_buffer_pct: float) -> Amounts:
    hours, price = cost.gpu_hours(billed_gpus, wall_hours), setup.cluster.price
    return Amounts(wall_hours, hours, None if price is None else cost.cost_usd(hours, price, cost_buffer_pct))


def totals_of(setup: Setup, work: Work, gpus: int, mfu_pct: float) -> Totals:
    margins = setup.margins
    startup, buffer = margins.startup_minutes or 0, margins.runtime_buffer_pct
    achieved = schedule.achieved_tflops(setup.cluster.peak_tflops, mfu_pct)
    together = schedule.cluster_tflops(achieved, gpus)
    rate = schedule.tokens_per_s_per_gpu(achieved, work.flops_per_token)
    running = schedule.running_hours(work.tokens.trained, gpus, rate)
    wall = schedule.wall_hours(startup, running, buffer)
    billed = cost.billed_gpus(gpus, setup.rollouts.reward_gpus or 0)
    expected = amounts_of(setup, billed, wall, margins.cost_buffer_pct)
    cost.gpu_hours_from_flops(work.total_flops, achieved, gpus, billed, startup, buffer)
    return Totals(mfu_pct, achieved, together, rate, running, billed, expected)


def range_of(expected: Amounts, spread: Spread) -> tuple[Amounts, Amounts]:
    """At P10 and at P90."""
    wall, hours, usd = expected
    low, high = spread.low, spread.high
    return (
        Amounts(
            schedule.wall_hours_p10(wall, low), cost.gpu_hours_p10(hours, low), usd and cost.cost_usd_p10(usd, low)
        ),
        Amounts(
            schedule.wall_hours_p90(wall, high), cost.gpu_hours_p90(hours, high), usd and cost.cost_usd_p90(usd, high)
        ),
    )
