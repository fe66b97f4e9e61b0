"""Fit the GRPO constants to measured steps, and to their phases where a source gives them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from estimator.base.weighing import group_weights
from estimator.calculation import prepare
from estimator.calibration.solver import Columns, solve
from estimator.calibration.training import SLOWDOWNS
from estimator.catalog.constants import RL_PRIORS
from estimator.catalog.fitted import Fit, RlConstants, constants_of, levels
from estimator.catalog.frameworks import TYPICAL
from estimator.catalog.measurements import RlRun
from estimator.evidence.measured import setup_of
from estimator.layout.search import search
from estimator.stages.rl import Rl, Round
from estimator.step.job import Job
from estimator.step.timing import time_of

SCALE = 0.2  # the log error at which the robust loss turns from squares to sizes
MOST_POOLS = 4
PHASE_WEIGHT = 0.3  # of a phase, beside its whole step


class _Pooled(NamedTuple):
    """A run, with the benchmark training time on each pool that could train it."""

    run: RlRun
    stage: Rl
    pools: list[tuple[Job, float]]

    def round(self, fitted: RlConstants) -> Round:
        return min((self._on(pool, fitted) for pool in self.pools), key=lambda timed: timed.seconds)

    def _on(self, pool: tuple[Job, float], fitted: RlConstants) -> Round:
        return self.stage.round(self.run.gpus, *pool, fitted)

    def with_its_best_pools(self) -> "_Pooled":
        """Keep the few that are fastest under the priors, since the fit does not move the best split far."""
        ranked = sorted(self.pools, key=lambda pool: self._on(pool, self.stage.rl_constants).seconds)
        return self._replace(pools=ranked[:MOST_POOLS])

    def compared(self, fitted: RlConstants) -> list[tuple[float, float, float]]:
        """Predicted seconds, measured seconds and weight. An async run's generation is only a wait, so is unused."""
        run, timed = self.run, self.round(fitted)
        phases = [
            (timed.generation.seconds, run.placement == "colocated" and run.generation_seconds),
            (timed.learning, run.training_seconds),
            (timed.refit, run.refit_seconds),
        ]
        slowdown = self.stage.fit.constants[SLOWDOWNS[run.kind]] if run.kind in SLOWDOWNS else 1
        return [
            (timed.seconds * slowdown, run.step_seconds or 0, 1),
            *((ours, theirs, PHASE_WEIGHT) for ours, theirs in phases if theirs),
        ]


def _pooled(run: RlRun, fit: Fit) -> _Pooled:
    stage = cast(Rl, prepare(setup_of(run.fields), fit).stage)
    jobs = stage.jobs(run.gpus, stage.pins)
    searched = [(job, found) for job, found in zip(jobs, search(jobs), strict=True) if found]
    usable = [
        (job, found.layout) for job, found in searched if found.can_spare or not any(f.can_spare for _, f in searched)
    ]
    return _Pooled(run, stage, [(job, time_of(job, layout).modelled) for job, layout in usable])


def fit_rl(runs: Sequence[RlRun], fit: Fit) -> Fit:
    """Each stack has its own factors, so that one stack's many runs do not set the others' habits."""
    runs = [run for run in runs if run.step_seconds]
    pooled = [_pooled(run, fit).with_its_best_pools() for run in runs]
    by_run = group_weights([(run.framework, run.model, run.gpu, run.placement) for run in runs])
    weights, owners = [], []  # of each figure that is compared
    for row, share in zip(pooled, by_run, strict=True):
        weights += (own := [share * weight for *_, weight in row.compared(row.stage.rl_constants)])
        owners += [row] * len(own)

    def errors(columns: Columns) -> np.ndarray:
        logs: list[float] = []
        for row in pooled:
            fitted = constants_of(RlConstants, {name: float(column[len(logs)]) for name, column in columns.items()})
            logs += [math.log(ours / theirs) for ours, theirs, _ in row.compared(fitted)]
        return np.array(logs)

    stacks = [(row.stage.setup.stack.behaviours, row.stage.gpu) for row in owners]
    varying = [levels(stack, gpu) | ({"framework": ""} if stack.id == TYPICAL else {}) for stack, gpu in stacks]
    solution = solve(RL_PRIORS, varying, np.array(weights), errors, SCALE)
    factors = {level: fit.factors.get(level, {}) | found for level, found in solution.factors.items()}
    return replace(fit, constants=fit.constants | solution.constants, factors=fit.factors | factors)
