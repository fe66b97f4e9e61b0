"""A hash of all that a fit depends on, so that a test notices a stale one without refitting."""

import hashlib
import json
from typing import Any

import estimator.calculation  # noqa: F401  (registers the formulas)
from estimator import catalog
from estimator.catalog.constants import ASSUMED, PRIORS
from estimator.trail import FORMULAS

FITTED_MODULES = ("layout/", "stages/", "work.py", "reliability.py", "spread.py")
DESCRIPTIVE = {"source", "name", "hub_id", "listed", "second_hand", "assumed", "rentable"}


def inputs_hash() -> str:
    """Of the measured runs, the models and accelerators that they name, priors, assumptions and formulas."""
    runs: list[Any] = [*catalog.runs(), *catalog.layout_sweep(), *catalog.rl_runs(), *catalog.finished_runs()]
    models = [catalog.model(name) for name in sorted({run.model for run in runs if run.model})]
    gpus = [catalog.accelerator(name) for name in sorted({run.gpu for run in runs if run.gpu})]
    places = tuple(f"estimator/{module}" for module in FITTED_MODULES)
    inputs = [
        [row.model_dump(mode="json", exclude=DESCRIPTIVE) for row in (*runs, *models, *gpus)],
        {name: prior.model_dump(exclude={"meaning"}) for name, prior in PRIORS.items()},
        vars(ASSUMED),
        {name: formula.expression for name, formula in FORMULAS.items() if formula.place.startswith(places)},
    ]
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]
