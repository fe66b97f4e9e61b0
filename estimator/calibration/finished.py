"""Planning factors and the spread between projects, from whole runs that finished."""

from collections.abc import Sequence
from dataclasses import replace
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from estimator.base.weighing import group_weights
from estimator.budget.outlook import planning_key
from estimator.calculation import calculate
from estimator.catalog.constants import ASSUMED
from estimator.catalog.fitted import BORROWED_GENERATION, MOE, POST_TRAINING_FACTOR, Fit
from estimator.catalog.schema import FinishedRun
from estimator.evidence.measured import setup_of


class Implied(NamedTuple):
    """The planning factor that would have predicted a run exactly. Failures are already in the estimate."""

    run: FinishedRun
    key: str
    factor: float


def implied_by(run: FinishedRun, fit: Fit) -> Implied:
    working = calculate(setup_of(run.fields | {"planning_factor_pct": 100}), fit)
    return Implied(run, planning_key(working.setup), working.totals.expected.gpu_hours / (run.gpu_hours or 0))


def _shrunk(rows: Sequence[Implied], prior: float, prior_runs: float) -> float:
    """A geometric mean. No project keeps more than its benchmark speed: a factor past 1 is our error, not its skill."""
    logs = [log(prior), *(log(min(1, row.factor)) for row in rows)]
    return float(np.exp(np.average(logs, weights=[prior_runs, *group_weights([row.run.group for row in rows])])))


def _with_factors(rows: Sequence[Implied], fit: Fit) -> Fit:
    dense = [row for row in rows if row.key not in (MOE, POST_TRAINING_FACTOR)]
    by_key = {
        key: [row for row in rows if row.key == key] for key in {row.key for row in rows} | {MOE, POST_TRAINING_FACTOR}
    }
    pooled, weight = _shrunk(dense, 1, 0), ASSUMED.factor_prior_runs
    factors = {key: _shrunk(by_key[key], pooled, weight) for key in sorted({row.key for row in dense})}
    factors[MOE] = _shrunk(by_key[MOE], factors[BORROWED_GENERATION], weight)
    factors[POST_TRAINING_FACTOR] = _shrunk(by_key[POST_TRAINING_FACTOR], ASSUMED.post_training_factor, weight)
    return replace(fit, planning_factors=factors, finished_runs={key: len(by_key[key]) for key in factors})


def fit_finished(rows: Sequence[Implied], fit: Fit) -> Fit:
    """The spread is of each run against factors fitted without it, less what the error of speed explains.

    With so few runs, a root mean square is steadier than a quantile.
    """
    ordinary = [row for row in rows if not row.run.covers]
    errors = [log(row.factor / _with_factors(others(ordinary, row), fit).planning_factor(row.key)) for row in ordinary]
    whole = sqrt(np.average(np.square(errors), weights=group_weights([row.run.group for row in ordinary])))
    project = sqrt(max(whole**2 - fit.spreads.typical_framework**2, whole**2 / 4))
    return replace(_with_factors(ordinary, fit), spreads=fit.spreads._replace(project=project))


def others(rows: Sequence[Implied], left_out: Implied) -> list[Implied]:
    return [row for row in rows if row.run.group != left_out.run.group]
