"""What the step model misses on similar runs, as a Gaussian process over their residuals.

It sees nothing of the layout, so it cannot disturb the search.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import exp
from typing import Any

import numpy as np

from estimator.catalog.fitted import Anchor, Fit, Kernel, Traits

IS_NAME = np.array([kind is str for kind in Traits.__annotations__.values()])
_FARTHEST = np.where(IS_NAME, 1, np.inf)[:, None]


class Neighbours:
    """A set of runs' traits, ready to be compared with one more."""

    def __init__(self, traits: Sequence[Traits]) -> None:
        names = dict.fromkeys(name for one in traits for name in one if isinstance(name, str))
        self.codes = {name: code for code, name in enumerate(names)}
        self.table = np.array([self._row(one) for one in traits]).reshape(-1, len(Traits._fields)).T.copy()

    def _row(self, traits: Traits) -> list[Any]:
        return [self.codes.get(trait, -1) if isinstance(trait, str) else trait for trait in traits]

    def distances(self, traits: Traits) -> np.ndarray:
        """One row for each trait, one column for each run."""
        squares = np.square(self.table - np.array(self._row(traits))[:, None])
        return np.minimum(squares, _FARTHEST, out=squares)


class Correction:
    def __init__(self, anchors: Sequence[Anchor], kernel: Kernel) -> None:
        self.neighbours = Neighbours([anchor.traits for anchor in anchors])
        self.variances, self.weights = np.array(kernel.variances), np.array(kernel.weights)
        covariance = np.array([self._covariance(anchor.traits) for anchor in anchors])
        residuals = [anchor.residual for anchor in anchors]
        self.coefficients = np.linalg.solve(covariance + kernel.noise * np.eye(len(anchors)), residuals)

    def _covariance(self, traits: Traits) -> np.ndarray:
        return self.variances @ np.exp(-self.weights @ self.neighbours.distances(traits))

    def factor(self, traits: Traits) -> float:
        """On step time. Far from every run it is 1."""
        return exp(self._covariance(traits) @ self.coefficients)


@lru_cache(maxsize=4)
def _correction(fit: Fit) -> Correction | None:
    return Correction(fit.anchors, fit.kernel) if fit.kernel else None


@lru_cache(maxsize=4096)
def correction_for(fit: Fit, traits: Traits) -> float:
    found = _correction(fit)
    return found.factor(traits) if found else 1
