"""Choose how much each trait matters to the residual correction, by marginal likelihood under a weak prior."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from estimator.catalog.fitted import Anchor, Kernel, Traits
from estimator.step.correction import IS_NAME, Neighbours

# Priors, assumed: a broad component that many runs share, and a local one for near-copies.
PRIOR = Kernel(
    variances=[0.06**2, 0.08**2],
    weights=[np.where(IS_NAME, 0.4, 0.03).tolist(), np.where(IS_NAME, 1.0, 0.1).tolist()],
    noise=0.04**2,
    team_variance=0.15**2,
)
PRIOR_SPREAD = 1.0  # of each logarithm


class Residual(NamedTuple):
    traits: Traits
    value: float  # the log of measured over modelled step time
    team: str  # of a run that was not tuned, whose team's own shortfall is no trait of the job; else empty


def _unpacked(logs: np.ndarray) -> Kernel:
    values, parts = np.exp(logs), len(PRIOR.variances)
    return Kernel(values[:parts].tolist(), values[parts:-2].reshape(parts, -1).tolist(), *map(float, values[-2:]))


def fit_correction(residuals: Sequence[Residual]) -> tuple[Kernel, list[Anchor]]:
    """Fit the kernel, and solve for each anchor's coefficient. Runs with the same traits and team make one anchor."""
    alike = defaultdict(list)
    for one in residuals:
        alike[one.traits, one.team].append(one.value)
    traits, teams, size = [traits for traits, _ in alike], np.array([team for _, team in alike]), len(alike)
    neighbours, values = Neighbours(traits), np.array([fmean(some) for some in alike.values()])
    distances = np.stack([neighbours.distances(one) for one in traits], axis=1).reshape(-1, size**2)
    # A run that was not tuned varies with its team, and as much again by itself.
    of_team = (teams[:, None] == teams) * (teams != "") * (1 + np.eye(size))
    centre = np.log([*PRIOR.variances, *np.ravel(PRIOR.weights), PRIOR.noise, PRIOR.team_variance])

    def factored(kernel: Kernel) -> tuple[np.ndarray, tuple[np.ndarray, bool]]:
        parts = np.array(kernel.variances)[:, None] * np.exp(-np.array(kernel.weights) @ distances)
        noise = kernel.noise * np.eye(size) + kernel.team_variance * of_team
        return parts, cho_factor(parts.sum(axis=0).reshape(size, size) + noise)

    def loss_and_slope(logs: np.ndarray) -> tuple[float, np.ndarray]:
        parts, factor = factored(kernel := _unpacked(logs))
        inverse = cho_solve(factor, np.eye(size))
        coefficients = inverse @ values
        by_covariance = (inverse - np.outer(coefficients, coefficients)) / 2  # the loss's slope in each of its cells
        by_part = parts * by_covariance.ravel()
        slope = [
            *by_part.sum(axis=1),
            *(-np.array(kernel.weights) * (by_part @ distances.T)).ravel(),
            kernel.noise * by_covariance.trace(),
            kernel.team_variance * (by_covariance * of_team).sum(),
        ]
        away = (logs - centre) / PRIOR_SPREAD
        loss = values @ coefficients / 2 + np.log(factor[0].diagonal()).sum() + away @ away / 2
        return loss, slope + away / PRIOR_SPREAD

    bounds = [(log - 5, log + 5) for log in centre]
    kernel = _unpacked(minimize(loss_and_slope, centre, jac=True, bounds=bounds, options={"ftol": 1e-4}).x)
    return kernel, [*map(Anchor, traits, cho_solve(factored(kernel)[1], values).tolist())]
