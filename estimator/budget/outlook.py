"""What a real project keeps of its benchmark speed, and how sure that is.

Shortfall is how far a team's own steady state falls below a tuned benchmark; a measurement removes it. Upkeep is the
time between steady state and the finish that goodput does not count. The planning factor is what the two leave.
"""

import math
from typing import NamedTuple

from estimator.base.arrays import minimum
from estimator.base.trail import Topic, formulas_of
from estimator.budget import schedule
from estimator.budget.reliability import Reliability, reliability_of
from estimator.budget.speed import Speed
from estimator.budget.spread import Pace, Spread, spread_of
from estimator.catalog.constants import ASSUMED
from estimator.catalog.fitted import Fit, Projects
from estimator.catalog.frameworks import TYPICAL
from estimator.scenario.setup import ASSUMPTION, DERIVED, FITTED, TYPED, Chosen, Setup
from estimator.stages.training import Training

formula = formulas_of(Topic.MARGINS)

SMALL_CLUSTER_GPUS = 64  # where a cluster counts as half small


class Outlook(NamedTuple):
    planning_factor: Chosen  # in percent
    shortfall_pct: float | None  # both are None beside a typed planning factor
    upkeep: Chosen | None
    reliability: Reliability
    planned_speed: float
    mfu_pct: float
    spread: Spread


@formula("Planning factor", "%", "derived")
def planning_factor_pct(shortfall_pct: float, upkeep_pct: float) -> float:
    return (100 - shortfall_pct) * (100 - upkeep_pct) / 100


@formula("Planned speed", "token/s/GPU", "derived")
def planned_speed(benchmark_speed: float, planning_factor_pct: float, goodput: float) -> float:
    return benchmark_speed * planning_factor_pct / 100 * goodput


@formula("Planned speed, given the pace so far", "token/s/GPU", "derived")
def paced_speed(planned_speed: float, observed_speed: float, done_share: float, settled_share: float) -> float:
    """The further a run has come, the more of its upkeep and failures are already in its own pace."""
    return planned_speed * (observed_speed / planned_speed) ** minimum(1, done_share / settled_share)


def features_of(setup: Setup, gpus: int) -> dict[str, float]:
    """What the share that finished runs kept is regressed on. Each changes smoothly with the job."""
    if not setup.stage.pretrains:
        return {"base": 1, "unnamed_stack": setup.stack.framework == TYPICAL}

    return {
        "base": 1,
        "small_cluster": 1 / (1 + gpus / SMALL_CLUSTER_GPUS),
        "moe": setup.model.architecture.routed_share,
    }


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
    weights = projects_of(setup, stage.fit).log_kept
    return 100 * max(
        0, 1 - math.exp(sum(weights.get(name, 0) * value for name, value in features_of(setup, gpus).items()))
    )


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
        factor = Chosen(planning_factor_pct(shortfall, upkeep.value), DERIVED)
    planned = planned_speed(speed.benchmark, factor.value, reliability.goodput)
    if speed.observed:
        planned = paced_speed(planned, speed.observed, done, ASSUMED.settled_share)
    mfu = schedule.mfu_pct(planned, work.flops_per_token, setup.cluster.peak_tflops)
    hours = work.tokens.trained / (gpus * planned * 3600)
    spread = spread_of(stage, gpus, Pace(planned, hours, reliability.goodput), speed, projects_of(setup, stage.fit))
    return Outlook(factor, shortfall, upkeep, reliability, planned, mfu, spread)
