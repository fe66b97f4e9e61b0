"""Fit how sure a verdict on memory may be, to runs and failures that the memory model had not seen."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from estimator.base.arrays import Num
from estimator.base.weighing import group_weights
from estimator.catalog.fitted import MemoryScale
from estimator.step.verdict import fit_probability

PRIOR_SPREAD = 0.7  # of each scale's logarithm
STRAY = 0.01  # assumed: the share of outcomes that come from settings that their sources misstate


class Outcome(NamedTuple):
    group: Hashable
    ran: bool
    card_share: float
    transient_share: float


def chance(card_share: Num, transient_share: Num, scale: MemoryScale) -> Num:
    return fit_probability(
        card_share=card_share,
        transient_share=transient_share,
        resident_scale=scale.resident,
        transient_scale=scale.transient,
    )


def fit_scale(outcomes: Sequence[Outcome]) -> MemoryScale:
    """Take the likeliest scales. A team's runs weigh once, and so do its failures."""
    ran, card_shares, transient_shares = np.array([one[1:] for one in outcomes], dtype=float).T
    weights, centre = group_weights([(one.group, one.ran) for one in outcomes]), np.log(MemoryScale())

    def loss(logs: np.ndarray) -> float:
        fits = chance(card_shares, transient_shares, MemoryScale(*np.exp(logs)))
        likelihood = STRAY + (1 - 2 * STRAY) * np.where(ran, fits, 1 - fits)
        return -weights @ np.log(likelihood) + (((logs - centre) / PRIOR_SPREAD) ** 2).sum() / 2

    return MemoryScale(*np.exp(minimize(loss, centre).x).tolist())
