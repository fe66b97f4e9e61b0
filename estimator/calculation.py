"""The one way through: scenario, setup, work, layout, schedule, cost. It composes formulas and does no arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import log2
from typing import Any

from estimator import cost, schedule, sizing, speed, work
from estimator.errors import InputError
from estimator.fitted import Fit
from estimator.layout.search import search
from estimator.reliability import Reliability, interruptions, reliability_of
from estimator.resolve import Setup, resolve
from estimator.scenario import MAX_GPUS, Scenario
from estimator.spread import Spread, spread_of
from estimator.stages.grpo import Grpo
from estimator.stages.training import Placement, Step, Training
from estimator.stages.workload import Workload, workload_of
from estimator.trail import Step as TrailStep
from estimator.trail import recording

GPUS_WITH_A_PEAK_ALONE = 8  # post-training, where no card is known to size the job by


@dataclass
class Working:
    """Everything worked out on the way. With a typed peak there is no stage; with a typed MFU, no spread."""

    setup: Setup
    work: Workload
    stage: Training | None
    steps: list[TrailStep]
    gpus: int = 0
    placement: Placement | None = None
    step: Step | None = None
    reliability: Reliability | None = None
    spread: Spread | None = None
    figures: dict[str, Any] = field(default_factory=dict)  # by the result's keys


def prepare(scenario: Scenario, fit: Fit) -> Working:
    """As far as the search."""
    setup = resolve(scenario)
    steps: list[TrailStep] = []
    with recording(steps):
        load = workload_of(setup, fit)
        kind = Grpo if setup.stage == "grpo" else Training
        return Working(setup, load, kind(setup, load, setup.accelerator, fit) if setup.accelerator else None, steps)


def calculate(scenario: Scenario, fit: Fit) -> Working:
    return finish(prepare(scenario, fit))


def finish_all(prepared: Sequence[Working]) -> list[Working]:
    """Those that can be estimated. Where GPU counts are typed, their layouts are searched in one pass."""
    stages = [working.stage for working in prepared if working.stage and working.setup.gpus]
    search([job for stage in stages for job in stage.jobs(stage.setup.gpus, stage.pins)])
    finished = []
    for working in prepared:
        try:
            finished.append(finish(working))
        except InputError:
            continue
    return finished


def finish(working: Working) -> Working:
    with recording(None):
        _place(working)
    with recording(working.steps):
        _totals(working)
        _speed(working)
        _time_and_cost(working)
        _range(working)
    return working


def _place(working: Working) -> None:
    setup = working.setup
    if working.stage:
        working.placement = sizing.place(working.stage)
        working.gpus = working.placement.gpus
    elif setup.stage == "pretrain":
        rounded = 2 ** round(log2(max(1, sizing.month_gpus(setup, working.work))))
        working.gpus = setup.gpus or min(MAX_GPUS, rounded)
    else:
        working.gpus = setup.gpus or GPUS_WITH_A_PEAK_ALONE


def _totals(working: Working) -> None:
    setup, figures = working.setup, working.figures
    figures["petaflop_days"] = work.petaflop_days(working.work.total_flops)
    figures["inference_flops_per_token"] = work.inference_flops_per_token(setup.active_params)
    figures["tokens_per_param"] = work.tokens_per_param(
        setup.tokens or working.work.trained_tokens, setup.active_params
    )
    if setup.stage == "pretrain" and not setup.from_checkpoint:
        figures["chinchilla_tokens"] = work.chinchilla_tokens(setup.active_params)


def _speed(working: Working) -> None:
    setup, stage, figures, gpus = working.setup, working.stage, working.figures, working.gpus
    figures["mfu_pct"] = setup.mfu_pct
    if not (stage and working.placement):
        return
    step = working.step = stage.step(working.placement)
    benchmark, peak = speed.benchmark_speed(stage, working.placement, step)
    figures["benchmark_tokens_per_s_per_gpu"], figures["peak_speed"] = benchmark, peak
    figures["step_seconds"] = speed.step_seconds(step.tokens, benchmark, gpus)
    if setup.mfu_pct:
        return
    working.reliability = reliability_of(setup, working.work.method, gpus)
    planned = schedule.planned_speed(benchmark, schedule.planning_factor_pct(stage), working.reliability.goodput)
    figures["mfu_pct"] = schedule.mfu_pct(planned, working.work.flops_per_token, setup.peak_tflops)
    working.spread = spread_of(stage, gpus, planned, peak)


def _time_and_cost(working: Working) -> None:
    setup, load, figures, gpus = working.setup, working.work, working.figures, working.gpus
    startup, buffer = setup.startup_minutes or 0, setup.runtime_buffer_pct
    achieved = figures["achieved_tflops_per_gpu"] = schedule.achieved_tflops(setup.peak_tflops, figures["mfu_pct"])
    figures["cluster_tflops"] = schedule.cluster_tflops(achieved, gpus)
    rate = figures["tokens_per_s_per_gpu"] = schedule.tokens_per_s_per_gpu(achieved, load.flops_per_token)
    running = schedule.running_hours(load.trained_tokens, gpus, rate)
    if working.reliability:
        figures["interruptions"] = interruptions(running, working.reliability.mtbf_hours)
    wall = figures["wall_hours"] = schedule.wall_hours(startup, running, buffer)
    billed = figures["billed_gpus"] = cost.billed_gpus(gpus, setup.reward_gpus or 0)
    figures["gpu_hours"] = cost.gpu_hours(billed, wall)
    cost.gpu_hours_from_flops(load.total_flops, achieved, gpus, billed, startup, buffer)
    if setup.price is not None:
        figures["cost_usd"] = cost.cost_usd(figures["gpu_hours"], setup.price, setup.cost_buffer_pct)


def _range(working: Working) -> None:
    if not working.spread:
        return
    figures, (low, high, _) = working.figures, working.spread
    for name, at_p10, at_p90 in (
        ("wall_hours", schedule.wall_hours_p10, schedule.wall_hours_p90),
        ("gpu_hours", cost.gpu_hours_p10, cost.gpu_hours_p90),
        ("cost_usd", cost.cost_usd_p10, cost.cost_usd_p90),
    ):
        if name in figures:
            figures[f"{name}_p10"], figures[f"{name}_p90"] = at_p10(figures[name], low), at_p90(figures[name], high)
