"""Statistics in which each group of near-copies counts once, so that one long table cannot dominate."""

from collections import Counter
from collections.abc import Hashable, Sequence
from statistics import NormalDist

import numpy as np


def group_weights(groups: Sequence[Hashable]) -> np.ndarray:
    """Each group weighs one in all."""
    sizes = Counter(groups)
    return np.array([1 / sizes[group] for group in groups])


def quantile(values: Sequence[float], groups: Sequence[Hashable], share: float) -> float:
    return float(np.quantile(values, share, weights=group_weights(groups), method="inverted_cdf"))


def robust_spread(log_errors: Sequence[float], groups: Sequence[Hashable]) -> float:
    """The standard deviation of a normal distribution whose P10 to P90 would hold as many of the errors."""
    return quantile(np.abs(log_errors).tolist(), groups, 0.8) / NormalDist().inv_cdf(0.9)
