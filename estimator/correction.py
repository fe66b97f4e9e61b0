"""What the step model misses on similar runs, as a Gaussian process over their residuals.

It sees nothing of the layout, so it cannot disturb the search.
"""

from collections.abc import Sequence
from math import exp, log2
from typing import NamedTuple

import numpy as np

from estimator.resolve import Setup


class Traits(NamedTuple):
    """The names count as equal or not; the numbers by their squared difference."""

    framework: str
    gpu: str
    generation: str
    model: str
    kind: str
    precision: str
    tuning: str
    log2_active_params: float
    log2_sparsity: float
    log2_seq_len: float
    log2_gpus: float
    software_age_years: float


NAMES = 7


class Anchor(NamedTuple):
    traits: Traits
    residual: float  # log of measured over modelled step time


class Kernel(NamedTuple):
    """A sum of components, each `variance x exp(-weights . distances)`, and each run's own noise."""

    variances: list[float]
    weights: list[list[float]]
    noise: float


def traits_of(setup: Setup, gpus: int, software_age_years: float) -> Traits:
    """A model is known by its exact size, so that its config.json and its catalog entry are the same model."""
    shape, gpu = setup.architecture, setup.accelerator
    return Traits(
        setup.framework,
        gpu.id if gpu else "",
        gpu.generation if gpu else "",
        str(shape.total_params),
        shape.kind,
        "bf16" if setup.precision == "fp16" else setup.precision,
        setup.tuning,
        log2(shape.active_params),
        log2(shape.total_params / shape.active_params),
        log2(setup.seq_len),
        log2(gpus),
        software_age_years,
    )


class Neighbours:
    """A set of runs' traits, ready to be compared with one more."""

    def __init__(self, traits: Sequence[Traits]) -> None:
        self.codes = {name: code for code, name in enumerate(dict.fromkeys(n for t in traits for n in t[:NAMES]))}
        self.table = np.array([self._row(one) for one in traits]).reshape(-1, len(Traits._fields)).T.copy()

    def _row(self, traits: Traits) -> list:
        return [*(self.codes.get(name, -1) for name in traits[:NAMES]), *traits[NAMES:]]

    def distances(self, traits: Traits) -> np.ndarray:
        """One row for each trait, one column for each run."""
        squares = np.square(self.table - np.array(self._row(traits))[:, None])
        np.minimum(squares[:NAMES], 1, out=squares[:NAMES])
        return squares


class Correction:
    def __init__(self, anchors: Sequence[Anchor], kernel: Kernel) -> None:
        self.neighbours = Neighbours([anchor.traits for anchor in anchors])
        self.variances, self.weights = np.array(kernel.variances), np.array(kernel.weights)
        covariance = np.array([self._covariance(anchor.traits) for anchor in anchors])
        residuals = [anchor.residual for anchor in anchors]
        self.pulls = np.linalg.solve(covariance + kernel.noise * np.eye(len(anchors)), residuals)

    def _covariance(self, traits: Traits) -> np.ndarray:
        return self.variances @ np.exp(-self.weights @ self.neighbours.distances(traits))

    def factor(self, traits: Traits) -> float:
        """On step time. Far from every run it is 1."""
        return exp(self._covariance(traits) @ self.pulls)
