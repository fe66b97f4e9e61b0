"""Choose how much each trait matters to the residual correction, by marginal likelihood under a weak prior."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from estimator.catalog.fitted import Anchor, Kernel
from estimator.step.correction import IS_NAME, Neighbours

# Priors, assumed: a broad component that many runs share, and a local one for near-copies.
PRIOR = Kernel(
    variances=[0.06**2, 0.08**2],
    weights=[np.where(IS_NAME, 0.4, 0.03).tolist(), np.where(IS_NAME, 1.0, 0.1).tolist()],
    noise=0.04**2,
)
PRIOR_SPREAD = 1.0  # of each logarithm


def _unpacked(logs: np.ndarray) -> Kernel:
    values, parts = np.exp(logs), len(PRIOR.variances)
    return Kernel(values[:parts].tolist(), values[parts:-1].reshape(parts, -1).tolist(), float(values[-1]))


def fit_kernel(anchors: Sequence[Anchor]) -> Kernel:
    neighbours = Neighbours([anchor.traits for anchor in anchors])
    size = len(anchors)
    distances = np.stack([neighbours.distances(anchor.traits) for anchor in anchors], axis=1).reshape(-1, size**2)
    residuals = np.array([anchor.residual for anchor in anchors])
    centre = np.log([*PRIOR.variances, *np.ravel(PRIOR.weights), PRIOR.noise])

    def loss_and_slope(logs: np.ndarray) -> tuple[float, np.ndarray]:
        kernel = _unpacked(logs)
        weights = np.array(kernel.weights)
        parts = np.array(kernel.variances)[:, None] * np.exp(-weights @ distances)
        factor = cho_factor(parts.sum(axis=0).reshape(size, size) + kernel.noise * np.eye(size))
        inverse = cho_solve(factor, np.eye(size))
        coefficients = inverse @ residuals
        pressure = (inverse - np.outer(coefficients, coefficients)) / 2
        pressed = parts * pressure.ravel()
        slope = [*pressed.sum(axis=1), *(-weights * (pressed @ distances.T)).ravel(), kernel.noise * pressure.trace()]
        away = (logs - centre) / PRIOR_SPREAD
        loss = residuals @ coefficients / 2 + np.log(factor[0].diagonal()).sum() + away @ away / 2
        return loss, slope + away / PRIOR_SPREAD

    bounds = [(log - 5, log + 5) for log in centre]
    return _unpacked(minimize(loss_and_slope, centre, jac=True, bounds=bounds, options={"ftol": 1e-5}).x)
