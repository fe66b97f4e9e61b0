"""What a real project keeps of its benchmark speed, and how sure that is."""

from typing import NamedTuple

from estimator.budget import schedule
from estimator.budget.reliability import Reliability, reliability_of
from estimator.budget.speed import Speed
from estimator.budget.spread import Spread, spread_of
from estimator.catalog.constants import ASSUMED
from estimator.catalog.fitted import MOE, POST_TRAINING_FACTOR, Fit
from estimator.scenario.setup import ASSUMPTION, FITTED, TYPED, Chosen, Setup
from estimator.stages.training import Training


class Outlook(NamedTuple):
    planning_factor: Chosen  # in percent
    reliability: Reliability
    mfu_pct: float  # at planned speed
    spread: Spread


def planning_key(setup: Setup) -> str:
    """Finished MoE runs stand apart from dense ones, and are too few to split by generation."""
    if not setup.stage.pretrains:
        return POST_TRAINING_FACTOR
    gpu = setup.cluster.accelerator
    return MOE if setup.model.architecture.moes or not gpu else gpu.generation


def _planning_factor(setup: Setup, fit: Fit) -> Chosen:
    if setup.margins.planning_factor_pct:
        return Chosen(setup.margins.planning_factor_pct, TYPED)
    if setup.stage.generates:
        return Chosen(100 * ASSUMED.rl_factor, ASSUMPTION)
    return Chosen(100 * fit.planning_factor(planning_key(setup)), FITTED)


def outlook_of(stage: Training, gpus: int, speed: Speed) -> Outlook:
    setup, work = stage.setup, stage.work
    reliability, factor = reliability_of(setup, work.options, gpus), _planning_factor(setup, stage.fit)
    planned = schedule.planned_speed(speed.benchmark, factor.value, reliability.goodput)
    mfu = schedule.mfu_pct(planned, work.flops_per_token, setup.cluster.peak_tflops)
    return Outlook(factor, reliability, mfu, spread_of(stage, gpus, planned, speed))
