"""Tell files apart by their content, and read each."""

import math
import re
import tomllib
from collections.abc import Collection
from dataclasses import replace
from typing import Any, BinaryIO

import yaml

from estimator.architecture.configs import read_config
from estimator.architecture.packing import pack
from estimator.base import tables
from estimator.base.errors import InputError, quoted
from estimator.readers import datasets, distributed, logs, megatron, torch_configs, trainers
from estimator.readers.length_tables import LENGTH_COLUMNS, is_bare, read_lengths
from estimator.readers.reading import Reading
from estimator.readers.records import parse_json
from estimator.scenario.scenario import Scenario

MAX_JOB_BYTES = 1 * tables.MB
MAX_LOG_BYTES = 20 * tables.MB
MAX_YAML_NODES = 50_000  # with every alias written out
HEAD_BYTES = 2**18
_UNKNOWN = "this is not a training config, a dataset, a log, a tokenizer.json or a model's config.json that we read"


def _expanded(node: yaml.Node, sizes: dict[int, float]) -> float:
    if id(node) not in sizes:
        sizes[id(node)] = math.inf  # as it is for one that holds itself
        parts = (
            [part for item in node.value for part in (item if isinstance(item, tuple) else [item])]
            if isinstance(node.value, list)
            else []
        )
        sizes[id(node)] = 1 + sum(_expanded(part, sizes) for part in parts)
    return sizes[id(node)]


def _yaml(text: str) -> Any:
    loader = yaml.SafeLoader(text)
    try:
        if (node := loader.get_single_node()) and _expanded(node, {}) > MAX_YAML_NODES:
            raise InputError(f"its aliases come to more than the limit of {MAX_YAML_NODES:,} values")
        return node and loader.construct_document(node)
    except (yaml.YAMLError, RecursionError, OverflowError) as error:
        raise InputError(f"{_UNKNOWN} (as YAML: {' '.join(str(error).split())[:120]})") from None


def _config(tree: Any, name: str) -> Reading:
    given = tree.keys() if isinstance(tree, dict) else set()
    if "log_history" in given:
        return logs.trainer_state(tree)
    if "base_model" in given:
        return trainers.axolotl(tree)
    if given & {"compute_environment", "distributed_type"}:
        return distributed.accelerate(tree)
    if given & {"zero_optimization", "train_micro_batch_size_per_gpu", "train_batch_size"}:
        return distributed.deepspeed(tree)
    if "model_name_or_path" in given:
        own = given & {"finetuning_type", "stage", "template", "cutoff_len"}
        return trainers.llama_factory(tree) if own else trainers.trl(tree, name)
    if "model" in given and isinstance(tree["model"], dict) and "_component_" in tree["model"]:
        return torch_configs.torchtune(tree)
    raise InputError(_UNKNOWN)


def head_of(file: BinaryIO) -> str:
    """Enough of its start to tell what it is, as far as that is plain ASCII."""
    file.seek(0)
    head = file.read(HEAD_BYTES)
    file.seek(0)
    return head.decode("ascii", "ignore").replace("\0", "").lstrip()


def is_tokenizer(head: str) -> bool:
    return head.startswith("{") and '"added_tokens"' in head[:2000]


def _names_a_column(head: str, columns: Collection[str]) -> bool:
    lines = head.splitlines()[: tables.HEADER_WITHIN_LINES]
    return any(
        tables.column_name(cell.strip('" ')) in columns
        for line in lines
        for cell in re.split("[,;\t|]", line[:2000])
        if not re.search(r"^\s|[:=]", line)
    )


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
    if re.match(r'\{\s*"', head):
        tree = parse_json(text)
        if "model_type" in tree and "base_model" not in tree:
            return Reading("A model's config.json", {"arch": pack(read_config(data))})
        return _config(tree, name)
    log = logs.read_log(text)
    if megatron.is_megatron(text):
        reading = megatron.megatron(text)
        return (
            replace(
                reading,
                format=f"{reading.format} and log",
                keys=reading.keys | log.keys,
                notes=reading.notes + log.notes,
            )
            if log
            else reading
        )
    if log:
        return log
    if len(data) > MAX_JOB_BYTES:
        raise InputError(f"{_UNKNOWN}; a config's limit is {MAX_JOB_BYTES // tables.MB} MB")
    if re.search(r"^\s*\[(model|training|parallelism)\]", text, re.M):
        try:
            return torch_configs.torchtitan(tomllib.loads(text))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"the file is not TOML ({str(error)[:80]})") from None
    return _config(_yaml(text), name)
