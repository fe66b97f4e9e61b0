"""The commands that keep the catalogs and the fit."""

import json
import os

import click

from estimator import catalog
from estimator.architecture.configs import MAX_CONFIG_BYTES, read_config
from estimator.architecture.stored import to_record
from estimator.base import tables
from estimator.base.errors import InputError
from estimator.catalog.schema import Model
from estimator.cli.output import progress, say
from estimator.evidence import accuracy
from estimator.presentation import evidence_rows
from estimator.presentation.plain_text import text_table


@click.command("model-entry")
@click.argument("config")
@click.argument("id")
@click.argument("name")
@click.argument("source")
def model_entry(config: str, id: str, name: str, source: str) -> None:
    """Print a config.json as an entry for a catalog's models.json."""
    architecture = read_config(tables.read_bytes(config, MAX_CONFIG_BYTES))
    entry = {"id": id, "name": name, "architecture": to_record(architecture), "source": source}
    Model.checked(entry)
    print(json.dumps(entry))


@click.command()
def calibrate() -> None:
    """Refit the constants, and predict every run out of sample."""
    from estimator.calibration import command

    command.calibrate(lambda done, total: progress(done, total, "folds"))
    print("Wrote catalogs/fitted.json and catalogs/predictions.csv.")


@click.command()
def validate() -> None:
    """Print the out-of-sample accuracy."""
    from estimator.calibration.staleness import is_stale

    os.environ.pop(catalog.TEAM_VARIABLE, None)
    if is_stale():
        raise InputError("the runs, the priors or a prediction have changed since the fit; run calibrate")
    titled = {title: evidence_rows.errors(table) for title, table in accuracy.errors().items()}
    titled["GPU-hours of finished runs, each left out with its near-copies"] = evidence_rows.coverage()
    jobs, kept = accuracy.layout_ranking()
    say(
        "Out-of-sample error, with each (framework, model, GPU) weighed once. Speed errors are in time per token.",
        *(f"{title}\n{text_table(table)}" for title, table in titled.items()),
        f"Ranking layouts, with the model left out: the first reaches {kept:.0%} of the best measured speed, "
        f"over {jobs} jobs.",
    )


COMMANDS = (model_entry, calibrate, validate)
