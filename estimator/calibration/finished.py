"""What projects keep of their benchmark speed, and how much they differ, from whole runs that finished."""

from collections.abc import Sequence
from dataclasses import replace
from math import exp, log, log1p, sqrt
from typing import NamedTuple, cast

import numpy as np
from scipy.optimize import least_squares

from estimator.base.weighing import group_weights
from estimator.budget.outlook import Outlook, excess_of, features_of, has_shortfall
from estimator.budget.speed import Speed
from estimator.calculation import calculate
from estimator.catalog.constants import ASSUMED
from estimator.catalog.fitted import Fit, Projects
from estimator.catalog.schema import FinishedRun
from estimator.evidence.measured import setup_of
from estimator.stages.training import Placement, Training

MOST_EXPLAINED = 0.75  # assumed: at least a quarter of the variance is between projects, whatever the job
RIDGE = 0.5  # assumed: each weight's prior is worth half a run


class Implied(NamedTuple):
    """The planning factor that would have predicted a run exactly. Failures are already in the estimate."""

    run: FinishedRun
    factor: float
    features: dict[str, float]
    has_shortfall: bool
    risk: float  # the part of its range that is its own
    fits: bool  # if not, it ran on settings that its source does not state


def implied_by(run: FinishedRun, fit: Fit) -> Implied:
    calculation = calculate(setup_of(run.fields | {"planning_factor_pct": 100}), fit)
    factor, risk = (
        calculation.totals.expected.gpu_hours / (run.gpu_hours or 0),
        cast(Outlook, calculation.outlook).spread.risk,
    )
    features = features_of(cast(Training, calculation.stage), calculation.gpus, cast(Speed, calculation.speed))
    return Implied(
        run=run,
        factor=factor,
        features=features,
        has_shortfall=has_shortfall(calculation.setup),
        risk=risk,
        fits=cast(Placement, calculation.placement).fits,
    )


def _central(rows: Sequence[Implied], prior_factor: float, fits_upkeep: bool) -> Projects:
    """Least squares on log time, with each weight drawn toward its prior.

    A factor past 1 is our error and no team's skill, but it counts: leaving it out would overstate every such job.
    Runs in a stack of ordinary use have no shortfall, so they show upkeep alone, which cannot be below nothing.
    """
    upkeep = log(1 - ASSUMED.upkeep_share)
    if fits_upkeep and (plain := [row for row in rows if not row.has_shortfall]):
        logs = [upkeep, *(log(min(1, row.factor)) for row in plain)]
        upkeep = np.average(logs, weights=[ASSUMED.factor_prior_runs, *group_weights([row.run.group for row in plain])])
    tuned = [row for row in rows if row.has_shortfall]
    names = list(rows[0].features)
    columns = {name: np.array([row.features[name] for row in tuned], dtype=float) for name in names}
    roots = np.sqrt(group_weights([row.run.group for row in tuned]))
    taken = np.array([upkeep - log(row.factor) for row in tuned])
    prior_time = exp(upkeep) / prior_factor
    prior = np.array([max(0, prior_time - 1) * (name == "base") for name in names])

    def excesses(weights: np.ndarray) -> np.ndarray:
        return np.asarray(excess_of(dict(zip(names, weights, strict=True)), columns, np.inf))

    def residuals(weights: np.ndarray) -> np.ndarray:
        drawn = sqrt(RIDGE) * np.log1p((weights - prior) / prior_time)
        return np.concatenate([roots * (np.log1p(excesses(weights)) - taken), drawn])

    weights = least_squares(residuals, prior + 1e-3, bounds=(0, np.inf), x_scale="jac").x
    excess, most = dict(zip(names, weights.tolist(), strict=True)), float(np.max(excesses(weights), initial=0))
    return Projects(excess, 1 - exp(upkeep), 0, 0, len(rows), most_excess=most)


def _overrun(row: Implied, projects: Projects) -> float:
    """The log of the hours spent over those predicted."""
    kept = -log1p(excess_of(projects.excess, row.features, projects.most_excess)) * row.has_shortfall
    return kept + log(1 - projects.upkeep_share) - log(row.factor)


def _projects(rows: Sequence[Implied], prior_factor: float, fits_upkeep: bool) -> Projects:
    """Each side's spread is of the runs on that side, against a fit without them, less what their own risk explains.

    With so few runs, a root mean square is steadier than a quantile.
    """
    errors = np.array([_overrun(row, _central(others(rows, row), prior_factor, fits_upkeep)) for row in rows])
    weights = group_weights([row.run.group for row in rows])
    own = np.average([row.risk**2 for row in rows], weights=weights)

    weight = min(1, sqrt(MOST_EXPLAINED * np.average(errors**2, weights=weights) / own))

    def spread(side: np.ndarray) -> float:
        whole = np.average(errors[side] ** 2, weights=weights[side]) if side.any() else own
        return sqrt(max(whole - weight**2 * own, (1 - MOST_EXPLAINED) * whole))

    longest = max((row.run.gpu_hours or 0) / row.run.gpus for row in rows if row.run.gpus)
    central = _central(rows, prior_factor, fits_upkeep)
    return central._replace(
        spread_below=spread(errors < 0), spread_above=spread(errors >= 0), longest_hours=longest, risk_weight=weight
    )


def fit_finished(rows: Sequence[Implied], fit: Fit) -> Fit:
    ordinary = [row for row in rows if not row.run.covers and row.fits]
    prior = ASSUMED.post_training_factor
    return replace(
        fit,
        pretraining=_projects([row for row in ordinary if row.run.pretrains], prior, fits_upkeep=False),
        post_training=_projects([row for row in ordinary if not row.run.pretrains], prior, fits_upkeep=True),
    )


def others(rows: Sequence[Implied], left_out: Implied) -> list[Implied]:
    return [row for row in rows if row.run.group != left_out.run.group]
