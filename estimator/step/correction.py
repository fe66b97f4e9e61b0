"""What the step model misses on similar runs, as a Gaussian process over their residuals.

It sees nothing of the layout, so it cannot disturb the search.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import exp
from typing import Any

import numpy as np

from estimator.catalog.fitted import Fit, Traits

IS_NAME = np.array([kind is str for kind in Traits.__annotations__.values()])
_FARTHEST = np.where(IS_NAME, 1, np.inf)[:, None]
# Assumed: what another name of each trait, or the square of each difference in it, takes off two jobs' likeness.
_OF_A_NAME = {
    "framework": 0.7,
    "chip": 0.2,
    "generation": 0.2,
    "model": 0.2,
    "kind": 0.5,
    "precision": 0.3,
    "tuning": 0.5,
    "loop": 0.2,
}
_OF_A_NUMBER = {"log2_active_params": 0.05, "log2_sparsity": 0.1, "log2_seq_len": 0.05, "log2_gpus": 0.02}
_UNLIKE = np.array([(_OF_A_NAME | _OF_A_NUMBER).get(trait, 0) for trait in Traits._fields])


class Neighbours:
    """A set of runs' traits, ready to be compared with one more."""

    def __init__(self, traits: Sequence[Traits]) -> None:
        names = dict.fromkeys(name for one in traits for name in one if isinstance(name, str))
        self.codes = {name: code for code, name in enumerate(names)}
        self.table = np.array([self._row(one) for one in traits]).reshape(-1, len(Traits._fields)).T.copy()

    def _row(self, traits: Traits) -> list[Any]:
        return [self.codes.get(trait, -1) if isinstance(trait, str) else trait for trait in traits]

    def distances(self, traits: Traits) -> np.ndarray:
        """Return one row for each trait, with one column for each run."""
        return np.minimum(np.square(self.table - np.array(self._row(traits))[:, None]), _FARTHEST)

    def likeness(self, traits: Traits) -> np.ndarray:
        """Rate each run from 1, for the same job, toward 0. A team's few runs cannot fit these weights themselves."""
        return np.exp(-_UNLIKE @ self.distances(traits))


@lru_cache(maxsize=4)
def anchors_of(fit: Fit) -> tuple[Neighbours, np.ndarray]:
    return Neighbours([one.traits for one in fit.anchors]), np.array([one.coefficient for one in fit.anchors])


def correction_for(fit: Fit, traits: Traits) -> float:
    """Return the factor on a job's step time. Far from every run it is 1."""
    if not fit.kernel:
        return 1
    neighbours, coefficients = anchors_of(fit)
    covariance = np.array(fit.kernel.variances) @ np.exp(-np.array(fit.kernel.weights) @ neighbours.distances(traits))
    return exp(covariance @ coefficients)


def extra_slack(fit: Fit, traits: Traits) -> float:
    """Return the further slack that a team's failures suggest for a job: all of it for the same job, less further
    off."""
    likeness = Neighbours([one.traits for one in fit.own_failures]).likeness(traits)
    return float(max(likeness * [one.extra_slack for one in fit.own_failures]))
