"""The one way from a speed to hours and money."""

from typing import NamedTuple

from estimator.base.trail import recording
from estimator.budget import cost, schedule
from estimator.budget.speed import held_so_far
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
    spent: Amounts | None  # so far, in a run under way


def amounts_of(setup: Setup, billed_gpus: float, held_hours: float, cost_buffer_pct: float) -> Amounts:
    margins, price = setup.margins, setup.cluster.price
    wall = schedule.wall_hours(held_hours, margins.preemptions_per_day or 0, margins.preemption_wait_minutes or 0)
    hours = cost.gpu_hours(billed_gpus, held_hours)
    return Amounts(wall, hours, None if price is None else cost.cost_usd(hours, price, cost_buffer_pct))


def totals_of(setup: Setup, work: Work, gpus: int, mfu_pct: float, done_share: float = 0) -> Totals:
    margins = setup.margins
    startup, buffer = 0 if done_share else margins.startup_minutes or 0, margins.runtime_buffer_pct
    achieved = schedule.achieved_tflops(setup.cluster.peak_tflops, mfu_pct)
    together = schedule.cluster_tflops(achieved, gpus)
    rate = schedule.tokens_per_s_per_gpu(achieved, work.flops_per_token)
    running = schedule.running_hours(work.tokens.trained, gpus, rate)
    elapsed = held_so_far(setup) or running * done_share
    held = schedule.held_hours(elapsed, startup, running, done_share, buffer)
    billed = cost.billed_gpus(gpus, setup.rollouts.reward_gpus or 0)
    expected, spent = amounts_of(setup, billed, held, margins.cost_buffer_pct), None
    if done_share:
        with recording(None):
            spent = amounts_of(setup, billed, elapsed, 0)
    else:
        cost.gpu_hours_from_flops(work.total_flops, achieved, gpus, billed, startup, buffer)
    return Totals(mfu_pct, achieved, together, rate, running, billed, expected, spent)


def range_of(totals: Totals, spread: Spread) -> tuple[Amounts, Amounts]:
    """At P10 and at P90. What is spent is certain."""
    wall, hours, usd = totals.expected
    left = 1 - totals.spent.wall_hours / wall if totals.spent else 1
    low, high = (1 + (factor - 1) * left if totals.spent else factor for factor in (spread.low, spread.high))
    return (
        Amounts(
            schedule.wall_hours_p10(wall, low), cost.gpu_hours_p10(hours, low), usd and cost.cost_usd_p10(usd, low)
        ),
        Amounts(
            schedule.wall_hours_p90(wall, high), cost.gpu_hours_p90(hours, high), usd and cost.cost_usd_p90(usd, high)
        ),
    )
