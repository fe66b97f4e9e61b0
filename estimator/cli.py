"""`llm-estimator` and `python -m estimator`: a thin shell over the package."""

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from estimator import catalog
from estimator.answer.result import Estimate, estimate
from estimator.architecture.configs import MAX_CONFIG_BYTES, read_config
from estimator.architecture.stored import to_record
from estimator.base import tables
from estimator.base.errors import InputError, quoted
from estimator.catalog.files import CatalogError
from estimator.catalog.schema import Model
from estimator.evidence.benchmarks import current_fit
from estimator.exports.data import Named, to_csv, to_json
from estimator.launcher import launch
from estimator.planning import reservation, size
from estimator.planning.options import is_reservation, plan_for
from estimator.planning.terms import Terms, read_link, split
from estimator.presentation import evidence_rows, plan_rows, rows, sentences
from estimator.presentation.markup import text_table
from estimator.readers import records
from estimator.scenario.scenario import Scenario

BAD_INPUT = 2
WORDS = "key=value fields, after an optional link or exported .json or .csv file"


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="llm-estimator",
        description="How many GPUs, how long and how much it takes to train a language model.",
        epilog="With no command it opens the app, and passes options such as --server.port=8600 to Streamlit.",
    )
    commands = top.add_subparsers(required=True, metavar="command")

    def command(name: str, run: Any, does: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=does, description=does)
        added.set_defaults(run=run)
        return added

    for name, run, does, kinds in (
        ("estimate", _estimate, "Estimate one scenario.", ".json, .csv, .xlsx or .html"),
        ("plan", _plan, "List the options that meet deadline_days and budget_usd at P90.", ".json or .csv"),
    ):
        one = command(name, run, does)
        one.add_argument("words", nargs="*", metavar="key=value", help=WORDS)
        one.add_argument("--json", action="store_true", help="print JSON")
        one.add_argument(
            "--export", action="append", default=[], metavar="FILE", help=f"write {kinds}; may be repeated"
        )
        one.add_argument("--name", default="", help="a title for the exports")
    batch = command("batch", _batch, "Estimate each line of JSON Lines or CSV, and print one JSON result a line.")
    batch.add_argument("file", help="- reads JSON Lines from standard input")
    model = command("model-entry", _model_entry, "Print a config.json as an entry for a catalog's models.json.")
    for name, meaning in (
        ("config", "its path"),
        ("id", "for links"),
        ("name", "for pages"),
        ("source", "where it is from"),
    ):
        model.add_argument(name, help=meaning)
    command("calibrate", _calibrate, "Refit the constants, and predict every run out of sample.")
    command("validate", _validate, "Print the out-of-sample accuracy.")
    return top


def main(words: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if words is None else words)
    if not words or (words[0].startswith("--") and "." in words[0].partition("=")[0]):
        return launch(words)
    arguments, rest = parser().parse_known_args(words)
    if rest and ("words" not in arguments or any(word.startswith("-") for word in rest)):
        parser().error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.words = [*getattr(arguments, "words", []), *rest]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a console may lack a name's letters
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    except BrokenPipeError:  # the reader, such as `head`, has all it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    return 0


def _read(words: Sequence[str]) -> tuple[Scenario, Terms, list[str]]:
    scenario, terms, notes = Scenario.parse({}), Terms.parse({}), list[str]()
    if words and ("?" in words[0].partition("=")[0] or words[0].strip("/").endswith(("pretraining", "post-training"))):
        (scenario, terms, notes), words = read_link(words[0]), words[1:]
    elif words and "=" not in words[0] and words[0].lower().endswith((".json", ".csv")):
        (scenario, notes), words = records.read_saved(tables.read_bytes(words[0], records.MAX_FILE_BYTES)), words[1:]
    fields: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise InputError(f"{quoted(word)} is not key=value, a link, or an exported .json or .csv file")
        if fields.setdefault(key.strip().lower(), value) != value:
            raise InputError("is given twice, with different values", key[:40])
    job, more = split(fields)
    return scenario.but(**job), Terms.parse(terms.typed | more.typed), notes


def _export(
    arguments: argparse.Namespace, results: Sequence[Estimate], offer: Any = None, several: bool = False
) -> None:
    for path in map(Path, arguments.export):
        kind = path.suffix.lower()
        if kind in (".json", ".csv"):
            data = (to_json if kind == ".json" else to_csv)(
                [Named(result, arguments.name, offer=offer) for result in results]
            )
        elif kind == ".xlsx" and not several:
            from estimator.exports.workbook import to_workbook

            data = to_workbook(results[0], arguments.name, offer)
        elif kind == ".html" and not several:
            from estimator.exports.report import to_report

            data = to_report(results[0], arguments.name, offer)
        else:
            raise InputError(
                f"{quoted(path.name)} must end in {'.json or .csv' if several else '.json, .csv, .xlsx or .html'}"
            )
        try:
            path.write_bytes(data)
        except OSError as error:
            raise InputError(f"cannot write {quoted(str(path))}: {error.strerror}") from None


def _say(*paragraphs: str) -> None:
    print("\n\n".join(filter(None, paragraphs)))


def _estimate(arguments: argparse.Namespace) -> None:
    scenario, terms, notes = _read(arguments.words)
    if unused := [name for name in terms.typed if name not in (*reservation.NEEDED, "spare_nodes", "question")]:
        raise InputError("belongs to the plan command", unused[0])
    offer = reservation.reservation_of(scenario, terms) if terms.typed else None
    result = (offer.result if offer else estimate(scenario)).noting(notes)
    _export(arguments, [result], offer)
    if arguments.json:
        print(json.dumps(result.to_dict() | (offer.figures() if offer else {})))
        return
    placement = result.working.placement
    layout = (
        f"Layout{' (verified)' * result.verified}: {sentences.axes(placement.layout)}; "
        f"{sentences.settings(placement.layout)}"
        if placement
        else ""
    )
    _say(
        f"{sentences.title(result)}\n{sentences.verdict(result)}",
        text_table(rows.answer(result)),
        text_table(rows.reservation(offer)) if offer else "",
        "\n".join(
            filter(None, [f"MFU: {result.mfu_pct:.3g}%", layout, sentences.price_basis(result), sentences.RENTAL_ONLY])
        ),
        "\n".join(f"Warning: {warning}" for warning in result.warnings),
        result.link,
    )


def _plan(arguments: argparse.Namespace) -> None:
    scenario, terms, notes = _read(arguments.words)
    if is_reservation(terms):
        return _estimate(arguments)
    if terms.question == "size":
        bought = size.purchases(scenario, terms)
        results, table = [one.result for one in bought], plan_rows.purchases(bought)
    elif terms.served_tokens or terms.law:
        raise InputError("set it to size to use served_tokens or law", "question")
    else:
        results, miss, advice = plan_for(scenario, terms)
        table = plan_rows.options(results)
        notes += [advice, miss.link] if miss else []
    for note in notes:
        print(note, file=sys.stderr)
    _export(arguments, results, several=True)
    if arguments.json:
        print(json.dumps([result.to_dict() for result in results]))
    elif results:
        print(text_table([row | {"Link": result.link} for row, result in zip(table, results, strict=True)]))
    return None


def _progress(done: int, total: int, what: str) -> None:
    if sys.stderr.isatty():
        print(f"\r{done:,} of {total:,} {what}", end="\n" if done == total else "", file=sys.stderr, flush=True)


def _batch(arguments: argparse.Namespace) -> None:
    piped, limit = arguments.file == "-", records.MAX_FILE_BYTES
    text = tables.text_of(
        sys.stdin.buffer.read(limit + 1) if piped else tables.read_bytes(arguments.file, limit), limit
    )
    read = records.json_lines if piped else records.records
    total = sum(1 for _ in read(text))
    if not (total or piped):
        raise InputError("the file holds no scenario")
    current_fit()  # a fault in the team's catalogs is no one line's
    for done, record in enumerate(read(text), 1):
        print(json.dumps(_answer(record)))
        if not sys.stdout.isatty() and (done % 25 == 0 or done == total):
            _progress(done, total, "scenarios")


def _answer(record: records.Record) -> dict[str, Any]:
    try:
        scenario, notes = records.scenario_of(record())
        return estimate(scenario).noting(notes).to_dict()
    except CatalogError:
        raise
    except InputError as error:
        return {"error": str(error)}


def _model_entry(arguments: argparse.Namespace) -> None:
    architecture = read_config(tables.read_bytes(arguments.config, MAX_CONFIG_BYTES))
    entry = {
        "id": arguments.id,
        "name": arguments.name,
        "architecture": to_record(architecture),
        "source": arguments.source,
    }
    Model.checked(entry)
    print(json.dumps(entry))


def _calibrate(_: argparse.Namespace) -> None:
    from estimator.calibration.command import calibrate

    calibrate(lambda done, total: _progress(done, total, "folds"))
    print("Wrote catalogs/fitted.json and catalogs/predictions.csv.")


def _validate(_: argparse.Namespace) -> None:
    from estimator.calibration.inputs import inputs_hash
    from estimator.evidence import accuracy, predictions

    os.environ.pop(catalog.TEAM_VARIABLE, None)
    if predictions.inputs_hash() != inputs_hash():
        raise InputError("the runs, priors or formulas have changed since the fit; run calibrate")
    titled = {title: evidence_rows.errors(table) for title, table in accuracy.errors().items()}
    titled["GPU-hours of finished runs, each left out with its near-copies"] = evidence_rows.coverage()
    jobs, kept = accuracy.layout_ranking()
    _say(
        "Out-of-sample error, with each (framework, model, GPU) weighed once. Speed errors are in time per token.",
        *(f"{title}\n{text_table(table)}" for title, table in titled.items()),
        f"Ranking layouts, with the model left out: the first reaches {kept:.0%} of the best measured speed, "
        f"over {jobs} jobs.",
    )
