"""What a real project keeps of its benchmark speed, and how sure that is.

Shortfall is how far a team's own steady state falls below a tuned benchmark; a measurement removes it. Upkeep is the
time between steady state and the finish that goodput does not count. The planning factor is what the two leave.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from estimator.base.arrays import Num, minimum
from estimator.base.origins import ASSUMPTION, DERIVED, FITTED, TYPED
from estimator.base.trail import Topic, formulas_of
from estimator.budget import schedule
from estimator.budget.reliability import Reliability, reliability_of
from estimator.budget.speed import Speed
from estimator.budget.spread import Pace, Spread, spread_of
from estimator.catalog.constants import ASSUMED
from estimator.catalog.fitted import Fit, Projects
from estimator.catalog.frameworks import TYPICAL
from estimator.scenario.setup import Chosen, Setup
from estimator.stages.training import Training

formula = formulas_of(Topic.MARGINS)

SMALL_CLUSTER_GPUS = 64  # assumed: where a project has half of a large one's shortfall
_OF_THE_STACK = ("base", "unnamed_stack", "old_software")  # features that are 0 or 1


class Outlook(NamedTuple):
    planning_factor: Chosen  # in percent
    shortfall_pct: float | None  # both are None beside a typed planning factor
    upkeep: Chosen | None
    reliability: Reliability
    planned_speed: float
    mfu_pct: float
    spread: Spread


@formula("What the benchmark asks of a project", "FLOP/byte", "derived")
def demand(
    *,
    benchmark_speed: float,
    peak_speed: float,
    peak_flops: float,
    memory_bytes_per_s: float,
    gpus: float,
    small_cluster_gpus: float,
) -> float:
    """Finished runs fall further short the nearer the benchmark is to the peak, the further that peak has outrun the
    memory's bandwidth, and the larger the cluster."""
    return benchmark_speed / peak_speed * peak_flops / memory_bytes_per_s * gpus / (gpus + small_cluster_gpus)


@formula("Time beyond the benchmark's", "share", "derived")
def excess_share(
    *, stack_excess: Num, demand: Num, excess_per_demand: Num, active_billions: Num, easing: Num, most_excess: Num
) -> Num:
    """As finished runs took. A large model's long matmuls leave less to lose between them, so the demand counts for
    less. It is never more than any of those runs had."""
    return minimum(most_excess, stack_excess + demand * excess_per_demand / (1 + easing * active_billions))


@formula("Shortfall", "%", "derived")
def shortfall_pct(*, excess_share: float) -> float:
    """A project that takes 1 + x times as long runs at 1 / (1 + x) of the speed."""
    return 100 * excess_share / (1 + excess_share)


@formula("Planning factor", "%", "derived")
def planning_factor_pct(*, shortfall_pct: float, upkeep_pct: float) -> float:
    """Shortfall and upkeep each take their share of what the other leaves."""
    return (100 - shortfall_pct) * (100 - upkeep_pct) / 100


@formula("Planned speed", "token/s/GPU", "derived")
def planned_speed(*, benchmark_speed: float, planning_factor_pct: float, goodput: float) -> float:
    """The benchmark's speed, less what a real project loses and less what failures cost."""
    return benchmark_speed * planning_factor_pct / 100 * goodput


@formula("Planned speed, given the pace so far", "token/s/GPU", "derived")
def paced_speed(*, planned_speed: float, observed_speed: float, done_share: float, settled_share: float) -> float:
    """The further a run has come, the more of its upkeep and failures are already in its own pace."""
    return planned_speed * (observed_speed / planned_speed) ** minimum(1, done_share / settled_share)


def features_of(stage: Training, gpus: int, speed: Speed) -> dict[str, float]:
    """What finished runs' excess time is regressed on. Each changes smoothly with the job's size."""
    if not stage.setup.stage.pretrains:
        return {"base": 1, "unnamed_stack": stage.setup.stack.framework == TYPICAL}
    return {
        "demand": demand(
            benchmark_speed=speed.benchmark,
            peak_speed=speed.peak,
            peak_flops=stage.gpu.bf16_tflops * 1e12,
            memory_bytes_per_s=stage.gpu.memory_gb_s * 1e9,
            gpus=gpus,
            small_cluster_gpus=SMALL_CLUSTER_GPUS,
        ),
        "active_billions": stage.setup.model.active_params / 1e9,
        "old_software": stage.fit.predates_evidence(stage.setup.stack.software_date),
    }


def excess_of(weights: Mapping[str, float], features: Mapping[str, Any], most: float) -> Any:
    """For one job, or for columns of them. A feature that is not given counts for nothing."""
    of_stack = sum(weights[name] * features[name] for name in _OF_THE_STACK if name in weights)
    return excess_share(
        stack_excess=of_stack,
        demand=features.get("demand", 0),
        excess_per_demand=weights.get("demand", 0),
        active_billions=features.get("active_billions", 0),
        easing=weights.get("active_billions", 0),
        most_excess=most,
    )


def has_shortfall(setup: Setup) -> bool:
    """A stack whose evidence is ordinary use has it in its predicted speed already."""
    return setup.stack.behaviours.evidence == "tuned"


def projects_of(setup: Setup, fit: Fit) -> Projects:
    return fit.pretraining if setup.stage.pretrains else fit.post_training


def _shortfall_pct(stage: Training, gpus: int, speed: Speed) -> float:
    setup = stage.setup
    if speed.measured:
        return 0
    if setup.stage.generates:  # its measured steps are benchmarks in every stack, and no finished run states its tokens
        return 100 * (1 - ASSUMED.rl_factor / (1 - ASSUMED.upkeep_share))
    if not (has_shortfall(setup) or setup.margins.vendor_mfu_pct):
        return 0
    projects = projects_of(setup, stage.fit)
    return shortfall_pct(excess_share=excess_of(projects.excess, features_of(stage, gpus, speed), projects.most_excess))


def _upkeep(setup: Setup, fit: Fit) -> Chosen:
    if setup.margins.upkeep_pct is not None:
        return Chosen(setup.margins.upkeep_pct, TYPED)
    if setup.stage.pretrains or setup.stage.generates:
        return Chosen(100 * ASSUMED.upkeep_share, ASSUMPTION)
    return Chosen(100 * fit.post_training.upkeep_share, FITTED)


def outlook_of(stage: Training, gpus: int, speed: Speed, done: float) -> Outlook:
    setup, work = stage.setup, stage.work
    reliability = reliability_of(setup, work.options, gpus)
    shortfall = upkeep = None
    factor = Chosen(setup.margins.planning_factor_pct, TYPED)
    if not factor.value:
        shortfall, upkeep = _shortfall_pct(stage, gpus, speed), _upkeep(setup, stage.fit)
        factor = Chosen(planning_factor_pct(shortfall_pct=shortfall, upkeep_pct=upkeep.value), DERIVED)
    planned = planned_speed(
        benchmark_speed=speed.benchmark, planning_factor_pct=factor.value, goodput=reliability.goodput
    )
    if speed.observed:
        planned = paced_speed(
            planned_speed=planned, observed_speed=speed.observed, done_share=done, settled_share=ASSUMED.settled_share
        )
    mfu = schedule.mfu_pct(
        planned_speed=planned, flops_per_token=work.flops_per_token, peak_tflops=setup.cluster.peak_tflops
    )
    hours = work.tokens.trained / (gpus * planned * 3600)
    spread = spread_of(stage, gpus, Pace(planned, hours, reliability.goodput), speed, projects_of(setup, stage.fit))
    return Outlook(
        planning_factor=factor,
        shortfall_pct=shortfall,
        upkeep=upkeep,
        reliability=reliability,
        planned_speed=planned,
        mfu_pct=mfu,
        spread=spread,
    )
