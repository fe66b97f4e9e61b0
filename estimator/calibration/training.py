"""Fit the memory and step models to measured runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estimator.base.arrays import Num, stack
from estimator.base.weighing import group_weights
from estimator.calibration.kernel import fit_kernel
from estimator.calibration.solver import Columns, Solution, solve
from estimator.catalog.constants import MEMORY_PRIORS, SPEED_PRIORS
from estimator.catalog.fitted import TRACED, Constants, Fit, constants_of, levels
from estimator.catalog.schema import GIB, Run
from estimator.evidence.measured import Completed, anchor, complete
from estimator.layout.search import stacked
from estimator.step.job import Job, Layout
from estimator.step.memory import memory_of
from estimator.step.share import share_of
from estimator.step.timing import step_of

# Log errors at which the robust loss turns from squares to sizes.
SPEED_SCALE, MEMORY_SCALE = 0.04, 0.05
FEWEST_JOBS = 3
ROUNDS = 2  # of completing layouts by search, then fitting


def _columns(rows: Sequence[Completed]) -> tuple[Job[Num], Layout[Num], list[dict[str, str]]]:
    job, layout = stacked([row.placement.job for row in rows]), stack([row.placement.layout for row in rows])
    return job, layout, _levels(rows)


def _levels(rows: Sequence[Completed]) -> list[dict[str, str]]:
    """A family with few measured jobs has its overall speed alone, and shares every other constant."""
    found = [levels(row.stage.setup.stack.behaviours, row.stage.gpu) for row in rows]
    jobs = Counter(
        family for family, _ in {(one["family"], row.run.group) for one, row in zip(found, rows, strict=True)}
    )
    return [one if jobs[one["family"]] >= FEWEST_JOBS else one | {"family": ""} for one in found]


def _with(job: Job[Num], columns: Columns, traced: Num = 0) -> Job[Num]:
    """With these constants, but for those that are traced."""
    kept = {name: np.where(traced, value, columns[name]) for name, value in TRACED.items() if name in columns}
    return job._replace(constants=constants_of(Constants, job.constants._asdict() | columns | kept))


def _fit_memory(completed: Sequence[Completed]) -> Solution:
    """To the measured peaks; and since every run really ran, needing more than its card is an error too."""
    peaks = [row for row in completed if row.run.states_memory]
    rows = peaks + [row for row in completed if row.run.kind != "sweep"]
    job, layout, row_levels = _columns(rows)
    share = share_of(job, layout)
    traced = np.array([row.stage.setup.stack.behaviours.runs_transformers for row in rows])
    is_peak = np.arange(len(rows)) < len(peaks)
    measured = np.array([(row.run.peak_memory_gib or 1) * GIB for row in rows])
    kind = np.array([row.run.memory_kind or "" for row in rows])

    def errors(columns: Columns) -> np.ndarray:
        memory = memory_of(_with(job, columns, traced), layout, share)
        allocated, reserved = memory.allocated, memory.allocated + memory.slack
        either = np.where(kind != "", reserved, np.clip(measured, allocated, reserved))
        overflow = np.maximum(0, np.log(memory.needed / job.hardware.capacity_bytes))
        return np.where(is_peak, np.log(np.where(kind == "allocated", allocated, either) / measured), overflow)

    weights = group_weights([(peak, row.run.group) for peak, row in zip(is_peak, rows, strict=True)])
    return solve(MEMORY_PRIORS, row_levels, weights, errors, MEMORY_SCALE)


def _fit_speed(completed: Sequence[Completed]) -> Solution:
    """The layout sweep counts once for each of its jobs."""
    rows = [row for row in completed if row.run.is_benchmark or row.run.kind == "sweep"]
    job, layout, row_levels = _columns(rows)
    share = share_of(job, layout)
    measured = np.array([row.measured_seconds for row in rows])

    def errors(columns: Columns) -> np.ndarray:
        return np.log(step_of(_with(job, columns), layout, share).modelled / measured)

    weights = group_weights([(row.run.group, row.run.kind == "sweep" and row.run.gpus) for row in rows])
    return solve(SPEED_PRIORS, row_levels, weights, errors, SPEED_SCALE)


def fit_training(runs: Sequence[Run], priors: Fit) -> Fit:
    """Complete the layouts under the priors, fit, search and fit once more; then learn from what is left over."""
    fit = priors
    for _ in range(ROUNDS):
        completed = complete(runs, fit)
        memory, speed = _fit_memory(completed), _fit_speed(completed)
        names = sorted(memory.factors.keys() | speed.factors.keys())
        factors = {level: memory.factors.get(level, {}) | speed.factors.get(level, {}) for level in names}
        fit = replace(priors, constants=priors.constants | memory.constants | speed.constants, factors=factors)
    anchors = [anchor(row) for row in complete([run for run in runs if run.is_benchmark], fit)]
    return replace(fit, anchors=anchors, kernel=fit_kernel(anchors))
