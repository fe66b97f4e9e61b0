"""Several files as one scenario. What the user typed wins over a file, and a file over a framework's default."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from estimator.base import tables
from estimator.base.errors import InputError, quoted
from estimator.base.lengths import Lengths
from estimator.readers import datasets
from estimator.readers.datasets import MAX_TOKENIZER_BYTES
from estimator.readers.hub import fetch
from estimator.scenario.keys import LAYOUT, MODEL, PILOT_SPEEDS, SHAPE
from estimator.scenario.resolver import unmet
from estimator.scenario.scenario import Scenario
from estimator.scenario.stages import stage_of
from estimator.stacks.base.reading import Reading

MAX_FILES = 20
_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".sh")  # of the files in a job's folder
_DATA = ("tokens", "examples", "example_len", "lengths")
# A key that is given takes the place of these others from a file.
_DISPLACES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("model", "params", "config", "arch"), (*MODEL, "mtp_depth")),
    **dict.fromkeys(SHAPE, ("model", "arch")),
    **dict.fromkeys(PILOT_SPEEDS, PILOT_SPEEDS),
    **dict.fromkeys(("global_batch", "accumulation_steps", "prompts_per_step"), ("global_batch", "accumulation_steps")),
    "tokens": ("examples", "steps"),
    "epochs": ("steps",),
    "steps": ("epochs",),
    "example_len": ("lengths",),
    "packing": ("padding",),
    "done_tokens": ("done_steps",),
}


class Merged(NamedTuple):
    keys: dict[str, Any]  # from the files, for what the user did not type
    needed: dict[str, str]


def _over(keys: Mapping[str, Any], under: Mapping[str, Any]) -> dict[str, Any]:
    displaced = {other for name in keys for other in _DISPLACES.get(name, ())}
    return {name: value for name, value in under.items() if name not in displaced} | dict(keys)


def _rank(reading: Reading) -> int:
    """Later ones win: a launcher's file, a training config, then what was measured or counted."""
    return (
        0
        if reading.keys.keys() <= {*LAYOUT, "offload", "precision", "gpus", "accumulation_steps", "global_batch"}
        else 1
        if "framework" in reading.keys and "done_steps" not in reading.keys
        else 2
    )


def merged(readings: Sequence[Reading], typed: Mapping[str, Any]) -> Merged:
    ordered = sorted(readings, key=_rank)
    if len(configs := [one.format for one in ordered if "framework" in one.keys]) > 1:
        raise InputError(f"give one training config at a time, not both a {configs[0]} and a {configs[1]}")
    keys: dict[str, Any] = {}
    for reading in ordered:  # defaults first
        keys |= {name: reading.keys[name] for name in reading.assumed if name in reading.keys}
    for reading in ordered:
        keys = _over({name: value for name, value in reading.keys.items() if name not in reading.assumed}, keys)
    needed = {
        name: why for reading in ordered for name, why in reading.needed.items() if name not in keys | typed.keys()
    }
    if any(name in typed or name in keys for name in MODEL):
        needed.pop("model", None)
    fallback = {
        name: value for reading in reversed(ordered) for name, value in reading.fallback.items() if value is not None
    }
    if "sharding" in needed:
        fallback.pop("sharding", None)
    if not (keys.keys() | typed.keys()) & {"lengths", "examples", "example_len"}:
        fallback.pop("packing", None)
    whole = _over(typed, _over(keys, fallback))
    whole = _suited(whole, typed)
    if configs and not whole.keys() & {*_DATA, "steps"}:
        needed["tokens"] = "give the dataset, or its size: until then this is for a default one"
    return Merged({name: value for name, value in whole.items() if name not in typed}, needed)


def _suited(keys: dict[str, Any], typed: Mapping[str, Any]) -> dict[str, Any]:
    """A dataset gives pretraining its tokens, and RL its prompts. A file's key that does not apply is left out."""
    stage = stage_of(keys)
    if "lengths" in keys and "lengths" not in typed:
        lengths = Lengths.parse(keys["lengths"])
        if stage.pretrains and "steps" not in keys:
            keys = {"tokens": round(lengths.mean() * lengths.examples)} | keys
        if stage.generates and "prompt_len" not in keys:
            keys["prompt_len"] = round(lengths.mean())
            keys |= (
                {"seq_len": keys["seq_len"] + keys["prompt_len"]}
                if "seq_len" in keys and "seq_len" not in typed
                else {}
            )
            if "steps" not in keys and "prompts_per_step" in keys:
                keys["steps"] = max(1, keys.get("examples", lengths.examples) // keys["prompts_per_step"])
    if (
        "mfu_pct" in typed
        or "done_steps" not in keys
        or keys.keys() & {"steps", "global_batch", "accumulation_steps"}
        or stage.generates
    ):
        values = {"tuning": "full"} | keys
        return {name: value for name, value in keys.items() if name in typed or not unmet(name, stage, values)}
    return _suited({name: value for name, value in keys.items() if name != "done_steps"}, typed)


def counting_of(tokenizer: str) -> datasets.Counting:
    """From the path of a tokenizer.json or its folder, or from a Hugging Face id."""
    path = Path(tokenizer, "tokenizer.json") if os.path.isdir(tokenizer) else Path(tokenizer)
    if os.path.exists(path) or tokenizer.lower().endswith(".json"):
        return counting_from(tables.read_bytes(path, MAX_TOKENIZER_BYTES))
    return counting_from(fetch(tokenizer, "tokenizer.json", MAX_TOKENIZER_BYTES, "tokenizer"))


def counting_from(data: bytes) -> datasets.Counting:
    if len(data) > MAX_TOKENIZER_BYTES:
        raise InputError(f"the file is larger than the limit of {MAX_TOKENIZER_BYTES // tables.MB} MB", "tokenizer")
    return datasets.counting_with(tables.text_of(data, MAX_TOKENIZER_BYTES))


def read_path(path: str | Path, counting: datasets.Counting | None = None) -> Reading:
    from estimator.readers.formats import read_file  # most commands read no file, and start sooner without

    try:
        with open(path, "rb") as file:
            return read_file(Path(path).name, file, counting)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {quoted(str(path))}: {getattr(error, 'strerror', error)}") from None


def _paths(given: str) -> list[Path]:
    paths = [Path(given)] if os.path.exists(given) else [Path(part.strip()) for part in given.split(",")]
    found = [
        inner
        for path in paths
        for inner in (
            sorted(one for one in path.iterdir() if one.suffix in _SUFFIXES) if os.path.isdir(path) else [path]
        )
    ]
    if not 0 < len(found) <= MAX_FILES:
        raise InputError(f"give from 1 to {MAX_FILES} files, not {len(found):,}")
    return found


def warnings_on(readings: Sequence[Reading], needed: Mapping[str, str]) -> list[str]:
    """Put into sentences what the files' readings noted, left out and still need."""
    notes = [note for reading in readings for note in reading.notes]
    notes += [f"Not modelled, from the {one.format}: {', '.join(one.ignored)}." for one in readings if one.ignored]
    return notes + [f"Still needed: {why}." for why in needed.values()]


def with_files(scenario: Scenario) -> tuple[Scenario, list[str]]:
    """With its paths turned into keys, and notes on them."""
    paths = {name: scenario.typed[name] for name in ("job", "dataset", "log") if name in scenario.typed}
    if not paths:
        return (
            (scenario.but(tokenizer=None), ["Not used without a dataset: tokenizer."])
            if scenario.tokenizer
            else (scenario, [])
        )
    counting = counting_of(scenario.tokenizer) if scenario.tokenizer else None
    readings = []
    for name, given in paths.items():
        try:
            readings += [read_path(path, counting) for path in _paths(given)]
        except InputError as error:
            raise InputError(str(error), name) from None
    scenario = scenario.but(**dict.fromkeys((*paths, "tokenizer")))
    keys, needed = merged(readings, scenario.typed)
    if unknown := [key for key in ("model", "teacher") if key in needed]:
        raise InputError(needed[unknown[0]], unknown[0])
    return scenario.but(**keys), warnings_on(readings, needed)
