"""How wide the range is: how projects differ, the error of benchmark speed, and distance from the evidence."""

from math import log2
from typing import NamedTuple

from estimator import catalog
from estimator.base.arrays import exp, maximum, sqrt
from estimator.base.figures import count
from estimator.base.trail import Topic, formulas_of
from estimator.budget.speed import Speed
from estimator.catalog.constants import ASSUMED
from estimator.catalog.fitted import Reach
from estimator.catalog.frameworks import TYPICAL
from estimator.stages.training import Training

formula = formulas_of(Topic.RANGE)

FAR_DOUBLINGS = 1.5  # past the largest measurement, where a warning starts
MEASURED_GRPO_CAP = 8192


class Spread(NamedTuple):
    low: float  # P10 over the central estimate
    high: float
    thin: list[str]  # why the evidence is thin here, as clauses


@formula("Spread of log time", "standard deviation", "derived")
def log_spread(
    project_spread: float,
    speed_spread: float,
    doublings: float,
    spread_per_doubling: float,
    derived: float,
    derived_spread: float,
) -> float:
    """Independent parts. `doublings` counts how far the job lies past what was measured."""
    return sqrt(project_spread**2 + (speed_spread + doublings * spread_per_doubling) ** 2 + derived * derived_spread**2)


@formula("P90 over the central estimate", "factor", "derived")
def p90_factor(log_spread: float) -> float:
    """1.2816 standard deviations is the normal distribution's 90th percentile."""
    return exp(1.2816 * log_spread)


@formula("P10 over the central estimate", "factor", "derived")
def p10_factor(p90_factor: float, planned_speed: float, peak_speed: float) -> float:
    """No project beats the hardware's peak."""
    return maximum(1 / p90_factor, planned_speed / maximum(peak_speed, planned_speed))


def spread_of(stage: Training, gpus: int, planned_speed: float, steady: Speed) -> Spread:
    fit = stage.fit
    thin: list[str] = []
    if steady.pilot_gpus:
        speed, doublings, derived = ASSUMED.fixed_spread, abs(log2(gpus / steady.pilot_gpus)), False
    else:
        doublings, thin = _distance(stage, gpus)
        speed, derived = _speed_spread(stage), _is_derived(stage)
    spread = log_spread(
        fit.spreads.project, speed, doublings, ASSUMED.spread_per_doubling, int(derived), ASSUMED.derived_spread
    )
    high = p90_factor(spread)
    return Spread(p10_factor(high, planned_speed, steady.peak), high, thin)


def similar_runs(stage: Training) -> float:
    """Models and chips that this stack was measured with, on jobs like this one. A relative's count half."""
    own, setup = stage.setup.stack.behaviours, stage.setup
    job = stage.gpu.generation, setup.model.architecture.routed_share > 0.5, setup.has_adapters
    family = [one.id for one in catalog.all_frameworks().values() if one.family == own.family != TYPICAL]
    return sum(stage.fit.measured_jobs[name, *job] * (1 if name == own.id else 0.5) for name in family)


def _speed_spread(stage: Training) -> float:
    spreads = stage.fit.spreads
    similar = similar_runs(stage)
    spread = (spreads.typical_framework + similar * spreads.named_framework) / (1 + similar)
    if not stage.fit.has_measured(stage.gpu):
        spread = sqrt(spread**2 + max(0, spreads.unmeasured_generation**2 - spreads.named_framework**2))
    return max(
        spread,
        {"colocated": spreads.colocated_grpo, "async": spreads.async_grpo}.get(stage.setup.rollouts.placement, 0),
    )


def _is_derived(stage: Training) -> bool:
    """No run of this kind was measured."""
    setup = stage.setup
    return bool(setup.stage.derived_from) or (setup.stage.generates and setup.has_adapters)


def _distance(stage: Training, gpus: int) -> tuple[float, list[str]]:
    """Doublings past the largest measured cluster, length and model on this GPU's generation."""
    setup, fit, gpu = stage.setup, stage.fit, stage.gpu
    thin = [] if fit.has_measured(gpu) else [f"no training speed was measured on the {gpu.name}"]
    if not fit.reach:
        return 0, thin
    reach = fit.reach.get(gpu.generation) or Reach(*map(max, zip(*fit.reach.values(), strict=True)))
    sizes = (gpus, setup.workload.seq_len, setup.model.total_params)
    past = [max(0, log2(size / most)) for size, most in zip(sizes, reach, strict=True)]
    total = sum(past)
    if max(past) >= FAR_DOUBLINGS:
        limits = (f"{reach.gpus:,} GPUs", f"{reach.seq_len:,} tokens a sequence", f"{count(reach.params)} parameters")
        far = [limit for limit, doublings in zip(limits, past, strict=True) if doublings >= FAR_DOUBLINGS]
        thin.append(f"runs on such GPUs were measured only up to {' and '.join(far)}")
    if setup.stage.generates and setup.workload.seq_len > MEASURED_GRPO_CAP:
        total += log2(setup.workload.seq_len / MEASURED_GRPO_CAP)
        thin.append(f"GRPO caps above {MEASURED_GRPO_CAP:,} tokens are thinly measured")
    return total, thin
