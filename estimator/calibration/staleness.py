"""Tell whether the stored fit is still the one that `calibrate` would make, without making it again.

It is stale once the code predicts anything else for a measured run, or once a measured figure or a prior has changed.
A catalog row that no measured run depends on leaves it fresh.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from math import isclose

from estimator import catalog
from estimator.calculation import finish, prepare, search_together
from estimator.catalog.constants import PRIORS
from estimator.catalog.fitted import Fit, shipped
from estimator.catalog.schema import FinishedRun, RlRun, Run
from estimator.evidence import predictions
from estimator.evidence.measured import setup_of
from estimator.evidence.predictions import Cells

TOLERANCE = 2e-4  # the figures are stored to five digits
_DESCRIPTIVE = {"source", "name", "second_hand"}


def _measured() -> Iterator[tuple[str, int, Run | RlRun | FinishedRun]]:
    tables: dict[str, Sequence[Run | RlRun | FinishedRun | None]] = {
        "runs": [run if run.is_stated else None for run in catalog.runs()],
        "layout_sweep": catalog.layout_sweep(),
        "rl_runs": catalog.rl_runs(),
        "finished_runs": [run if run.is_complete else None for run in catalog.finished_runs()],
    }
    return ((table, index, run) for table, runs in tables.items() for index, run in enumerate(runs) if run)


def evidence_hash() -> str:
    """Hash what the fit is made from, apart from the code: the measured runs and the priors."""
    runs = [run.model_dump(mode="json", exclude=_DESCRIPTIVE, exclude_defaults=True) for *_, run in _measured()]
    priors = {name: prior.model_dump(exclude={"meaning"}) for name, prior in PRIORS.items()}
    return hashlib.sha256(json.dumps([runs, priors], sort_keys=True).encode()).hexdigest()[:16]


def in_sample(fit: Fit) -> Cells:
    """Predict the hours and the memory of every measured run with the whole fit."""
    measured = list(_measured())
    prepared = [prepare(setup_of(run.fields), fit) for *_, run in measured]
    search_together(prepared)
    cells: Cells = {}
    for (table, index, _), calculation in zip(measured, map(finish, prepared), strict=True):
        if calculation.p90 and calculation.placement:
            cells[table, index, "fitted_hours"] = calculation.p90.wall_hours
            cells[table, index, "fitted_bytes"] = calculation.placement.needed_bytes
    return cells


def is_stale() -> bool:
    if {shipped().inputs_hash, predictions.inputs_hash()} != {evidence_hash()}:
        return True
    stored = predictions.stored()
    return not all(isclose(value, stored.get(key, 0), rel_tol=TOLERANCE) for key, value in in_sample(shipped()).items())
