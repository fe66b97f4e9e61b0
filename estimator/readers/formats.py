"""Tell files apart by their content, and read each."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import reduce
from typing import BinaryIO

from estimator import stacks
from estimator.architecture.configs import read_config
from estimator.architecture.packing import pack
from estimator.base import tables
from estimator.base.errors import InputError, quoted
from estimator.readers import carriers, datasets
from estimator.readers.carriers import listing
from estimator.readers.length_tables import LENGTH_COLUMNS, is_bare, read_lengths
from estimator.readers.records import parse_json
from estimator.scenario.scenario import Scenario
from estimator.stacks.base.reading import Reading

MAX_JOB_BYTES = 1 * tables.MB
MAX_LOG_BYTES = 20 * tables.MB
HEAD_BYTES = 2**18
_UNKNOWN = "this is not a training config, a dataset, a log, a tokenizer.json or a model's config.json that we read"


def _job(text: str, name: str) -> Reading | None:
    """Read the last program in the text that a stack knows, together with the launchers before it."""
    found = [stacks.read(options._replace(file_name=name)) for options in carriers.options_in(text)]
    readings = [reading for reading in found if reading]
    trainers = [reading for reading in readings if "framework" in reading.keys]
    launchers = [reading for reading in readings if "framework" not in reading.keys]
    return reduce(Reading.over, trainers[-1:] + launchers[::-1]) if readings else None


def head_of(file: BinaryIO) -> str:
    """Return enough of a file's start to tell what it is."""
    file.seek(0)
    head = file.read(HEAD_BYTES)
    file.seek(0)
    return "PAR1" if head.startswith(b"PAR1") else tables.start_of(head).lstrip()


def is_tokenizer(head: str) -> bool:
    return head.startswith("{") and '"added_tokens"' in head[:2000]


def _names_a_column(head: str, columns: Collection[str]) -> bool:
    header = tables.header_of(head, columns)
    return header is not None and not re.search(r"^\s|[:=]", head.splitlines()[header.line])


def is_export(head: str) -> bool:
    return bool(re.match(r'[\[\s]*\{\s*"v"\s*:|"?v"?[,;\t]', head))


def _dataset_kind(head: str) -> str | None:
    if head.startswith("PAR1"):
        return "Parquet"
    if re.match(r'\[\s*[\[{"]', head):
        return "JSON"
    names = "|".join(datasets.COLUMNS)
    if (
        re.match(r'\{\s*"', head)
        and re.search(f'"({names})"\\s*:', head, re.I)
        and not re.search('"(model_type|log_history|zero_optimization|model_name_or_path|base_model)":', head[:5000])
    ):
        first = head.partition("\n")[0].rstrip()
        return "JSON Lines" if first.endswith("}") or "\n" not in head else "JSON"
    return "CSV" if _names_a_column(head, datasets.COLUMNS) and not _names_a_column(head, LENGTH_COLUMNS) else None


def read_file(name: str, file: BinaryIO, counting: datasets.Counting | None = None) -> Reading:
    """Every key of the result has been validated."""
    try:
        reading = _read(name, file, counting)
        Scenario.parse(reading.fallback | reading.keys)
    except InputError as error:
        raise InputError(f"{quoted(name)}: {error}") from None
    return reading


def _read(name: str, file: BinaryIO, counting: datasets.Counting | None) -> Reading:
    if not (head := head_of(file)):
        raise InputError("the file is empty")
    if is_tokenizer(head):
        raise InputError("this is a tokenizer; give it beside a dataset")
    if kind := _dataset_kind(head):
        return datasets.read_dataset(file, kind, counting)
    data = file.read(MAX_LOG_BYTES + 1)
    if (is_bare(head) and is_bare(head.partition("\n")[2] or "0")) or _names_a_column(head, LENGTH_COLUMNS):
        return Reading("Lengths of examples", {"lengths": str(read_lengths(data))})
    text = re.sub("\r\n?", "\n", tables.text_of(data, MAX_LOG_BYTES))
    is_json = bool(re.match(r'\{\s*"', head))
    if is_json and "model_type" in (tree := parse_json(text)) and "base_model" not in tree:
        return Reading("A model's config.json", {"arch": pack(read_config(data))})
    log = None if is_json else stacks.read_log(re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", text))
    if log:
        listed = stacks.read(listing.options_of(text)[0]) if listing.claims(text) else None
        return replace(log.over(listed), format=f"{listed.format} and log") if listed else log
    if len(data) > MAX_JOB_BYTES and not is_json:
        raise InputError(f"{_UNKNOWN}; a config's limit is {MAX_JOB_BYTES // tables.MB} MB")
    if not (job := _job(text, name)):
        raise InputError(_UNKNOWN)
    return job
