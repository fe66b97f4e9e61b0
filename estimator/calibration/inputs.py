"""A hash of all that a fit depends on, so that a test notices a stale one without refitting."""

import hashlib
import json
from typing import Any

import estimator.calculation  # noqa: F401  (registers the formulas)
from estimator import catalog
from estimator.base.trail import FORMULAS, Topic
from estimator.catalog.constants import ASSUMED, PRIORS
from estimator.catalog.frameworks import shipped_frameworks
from estimator.catalog.schema import Model
from estimator.step.work import adapted_widths, model_work

UNFITTED = (Topic.COST,)  # no fitted figure depends on these formulas
PROBE_LEN = 8192
DESCRIPTIVE = {
    "source",
    "name",
    "hub_id",
    "listed",
    "second_hand",
    "assumed",
    "rentable",
    "sold_as",
    "current",
    "board_watts",
    "aliases",
}


def _through_the_blocks(model: Model) -> list[str]:
    """What the blocks make of a model, so that a change to their arithmetic shows too."""
    shape = model.architecture
    figures = (
        *model_work(shape, model.mtp_depth, PROBE_LEN),
        *adapted_widths(shape, 0, "all"),
        shape.cache_bytes(PROBE_LEN),
    )
    return [f"{figure:.9g}" for figure in figures]


def inputs_hash() -> str:
    """Of the measured runs, the models and accelerators that they name, priors, assumptions and formulas."""
    runs: list[Any] = [*catalog.runs(), *catalog.layout_sweep(), *catalog.rl_runs(), *catalog.finished_runs()]
    models = [catalog.model(name) for name in sorted({run.model for run in runs if run.model})]
    gpus = [catalog.accelerator(name) for name in sorted({run.gpu for run in runs if run.gpu})]
    inputs = [
        [
            row.model_dump(mode="json", exclude=DESCRIPTIVE)
            for row in (*runs, *models, *gpus, *shipped_frameworks().values())
        ],
        {name: prior.model_dump(exclude={"meaning"}) for name, prior in PRIORS.items()},
        [_through_the_blocks(model) for model in models],
        vars(ASSUMED),
        {name: formula.expression for name, formula in FORMULAS.items() if formula.topic not in UNFITTED},
    ]
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]
