"""The commands that keep the catalogs and the fit."""

import json
import os
from argparse import Namespace

from estimator import catalog
from estimator.architecture.configs import MAX_CONFIG_BYTES, read_config
from estimator.architecture.stored import to_record
from estimator.base import tables
from estimator.base.errors import InputError
from estimator.catalog.schema import Model
from estimator.cli.output import progress, say
from estimator.evidence import accuracy, predictions
from estimator.presentation import evidence_rows
from estimator.presentation.markup import text_table


def model_entry(arguments: Namespace) -> None:
    architecture = read_config(tables.read_bytes(arguments.config, MAX_CONFIG_BYTES))
    entry = {
        "id": arguments.id,
        "name": arguments.name,
        "architecture": to_record(architecture),
        "source": arguments.source,
    }
    Model.checked(entry)
    print(json.dumps(entry))


def calibrate(_: Namespace) -> None:
    from estimator.calibration import command

    command.calibrate(lambda done, total: progress(done, total, "folds"))
    print("Wrote catalogs/fitted.json and catalogs/predictions.csv.")


def validate(_: Namespace) -> None:
    from estimator.calibration.inputs import inputs_hash

    os.environ.pop(catalog.TEAM_VARIABLE, None)
    if predictions.inputs_hash() != inputs_hash():
        raise InputError("the runs, priors or formulas have changed since the fit; run calibrate")
    titled = {title: evidence_rows.errors(table) for title, table in accuracy.errors().items()}
    titled["GPU-hours of finished runs, each left out with its near-copies"] = evidence_rows.coverage()
    jobs, kept = accuracy.layout_ranking()
    say(
        "Out-of-sample error, with each (framework, model, GPU) weighed once. Speed errors are in time per token.",
        *(f"{title}\n{text_table(table)}" for title, table in titled.items()),
        f"Ranking layouts, with the model left out: the first reaches {kept:.0%} of the best measured speed, "
        f"over {jobs} jobs.",
    )
