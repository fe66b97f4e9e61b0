"""`batch`: one answer for each line, with their layouts searched many at a time."""

import csv
import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from estimator.answer.result import FIGURES, Estimate, estimate_each
from estimator.base import tables
from estimator.base.errors import InputError
from estimator.catalog.files import CatalogError
from estimator.cli.output import progress
from estimator.evidence.benchmarks import current_fit
from estimator.exports.data import as_text, flat_figures
from estimator.readers import records
from estimator.scenario.keys import LAYOUT

AT_A_TIME = 50
_COLUMNS = [
    "name",
    *(name for name in FIGURES if name != "layout"),
    *(f"layout.{name}" for name in (*LAYOUT, "dp", "global_batch")),
    "warnings",
    "link",
    "error",
]


def _start(record: records.Record) -> records.Start:
    return records.start_of(record())


def _name(record: records.Record) -> dict[str, Any]:
    with suppress(InputError):
        return {"name": str(record()["name"])} if "name" in record() else {}
    return {}


def _answers(lines: Iterator[records.Record]) -> Iterator[tuple[records.Record, Estimate | InputError]]:
    while some := list(islice(lines, AT_A_TIME)):
        yield from zip(some, estimate_each([partial(_start, record) for record in some]), strict=True)


def run(arguments: Namespace) -> None:
    piped, limit = arguments.file == "-", records.MAX_FILE_BYTES
    text = tables.text_of(
        sys.stdin.buffer.read(limit + 1) if piped else tables.read_bytes(arguments.file, limit), limit
    )
    read = records.json_lines if piped else records.records
    total = sum(1 for _ in read(text))
    if not (total or piped):
        raise InputError("the file holds no scenario")
    current_fit()  # a fault in the team's catalogs is no one line's
    table = csv.DictWriter(sys.stdout, _COLUMNS, extrasaction="ignore", lineterminator="\n")
    if arguments.csv:
        table.writeheader()
    for done, (record, answer) in enumerate(_answers(read(text)), 1):
        if isinstance(answer, CatalogError):
            raise answer
        if isinstance(answer, InputError):
            row: dict[str, Any] = {"error": str(answer)}
        elif arguments.csv:
            row = flat_figures(answer)
        else:
            row = (
                answer.figures() | {"warnings": answer.warnings, "link": answer.link}
                if arguments.brief
                else answer.to_dict()
            )
        row = _name(record) | row if arguments.brief or arguments.csv else row
        if arguments.csv:
            table.writerow({name: as_text(value) for name, value in row.items()})
        else:
            print(json.dumps(row))
        if not sys.stdout.isatty() and (done % AT_A_TIME == 0 or done == total):
            progress(done, total, "scenarios")
