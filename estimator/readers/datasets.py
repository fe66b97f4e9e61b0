"""A dataset: how many examples it has, and how long they are. A large file is sampled, in bounded memory."""

import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from estimator.base import tables
from estimator.base.errors import InputError
from estimator.base.figures import count, percent
from estimator.base.lengths import Lengths
from estimator.stacks.base.reading import Reading

WHOLE_UP_TO_BYTES = 24 * tables.MB  # a larger file is sampled for as much
SAMPLED_PLACES = 96
TOKENIZED_BYTES = 3 * tables.MB  # the rest of the sample goes by the bytes to a token found in these
MAX_ROW_BYTES = 20 * tables.MB
MAX_TOKENIZER_BYTES = 50 * tables.MB
BYTES_PER_TOKEN = 4  # assumed, without a tokenizer
TOKENS_PER_MESSAGE = 4  # assumed, for a chat template's own

_CHATS = ("messages", "conversations", "conversation")
_PROMPTS = ("system", "history", "instruction", "context", "input", "prompt", "question", "query", "problem")
_RESPONSES = ("output", "response", "completion", "answer", "solution")
_TEXTS = ("text", "content")
COLUMNS = (*_TEXTS, *_CHATS, *_PROMPTS, *_RESPONSES, "chosen", "rejected")

Counting = Callable[[list[str]], list[int]]


class Sample(NamedTuple):
    rows: Iterable[Any]
    examples: Callable[[int], int]  # in the file, given how many rows were sampled
    how: str = ""


def _messages(value: Any, depth: int = 0) -> list[str]:
    """The texts in a string, a message, or a list of either. A table's cell may hold such a list as JSON."""
    if isinstance(value, str) and value.startswith("[{") and not depth:
        with suppress(ValueError, RecursionError):
            return _messages(json.loads(value), 1)
    if isinstance(value, dict) and depth < 5:
        own = next((value[key] for key in ("content", "value", "text") if value.get(key)), "")
        return [
            "".join(_messages(own, depth + 1))
            + (json.dumps(value["tool_calls"], default=str) if value.get("tool_calls") else "")
        ]
    if isinstance(value, list) and depth < 5:
        return [text for item in value for text in _messages(item, depth + 1)]
    return [str(value)] if value not in (None, "") else []


def _sequences(row: Any) -> list[list[str]]:
    """An example's messages: one list of them, or one for each side of a pair."""
    if not isinstance(row, dict):
        return [_messages(row)] if isinstance(row, str | list) else []
    row = {str(name).lower(): value for name, value in row.items()}

    def of(*names: str) -> list[str]:
        return [text for name in names for text in _messages(row.get(name))]

    chat = next(filter(None, map(of, _CHATS)), [])
    if (chosen := of("chosen")) and (rejected := of("rejected")):
        prompt = of(*_PROMPTS) or chat
        return [side if prompt and prompt[-1] in side else prompt + side for side in (chosen, rejected)]
    found = (of("system") + chat if chat else []) or of("text") or of(*_PROMPTS, *_RESPONSES) or of("content")
    return [found] if found else []


def _row(line: str | bytes, place: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is not JSON ({str(error)[:60]})") from None


def _lines(file: BinaryIO, size: int) -> Sample:
    """Whole lines from places spread through the file, which is also read once to count them."""
    if size <= WHOLE_UP_TO_BYTES:
        lines = enumerate(io.StringIO(tables.text_of(file.read(), WHOLE_UP_TO_BYTES), newline=None), 1)
        return Sample((_row(line, f"line {number:,}") for number, line in lines if line.strip()), lambda rows: rows)
    counted = sum(block.count(b"\n") for block in iter(partial(file.read, 8 * tables.MB), b""))
    seen = Counter[bool]()

    def rows() -> Iterator[Any]:
        for start in range(0, size - size // SAMPLED_PLACES + 1, size // SAMPLED_PLACES):
            file.seek(start)
            file.readline(MAX_ROW_BYTES if start else 0)
            while file.tell() < start + WHOLE_UP_TO_BYTES // SAMPLED_PLACES and (line := file.readline(MAX_ROW_BYTES)):
                seen[bool(line.strip())] += 1
                yield from [_row(line, f"the line near byte {file.tell():,}")] if line.strip() else []

    return Sample(rows(), lambda _: round(counted * seen[True] / seen.total()), "sampled through the file")


def _head(file: BinaryIO, size: int) -> tuple[str, Callable[[int], int], str]:
    """A format whose rows cannot be found from the middle is sampled from its start, and scaled up by size."""
    if size <= WHOLE_UP_TO_BYTES:
        return tables.text_of(file.read(), WHOLE_UP_TO_BYTES), lambda rows: rows, ""
    text = tables.start_of(file.read(WHOLE_UP_TO_BYTES))
    return (
        text,
        lambda rows: round(rows * size / WHOLE_UP_TO_BYTES),
        "sampled from the start of the file, and scaled by its size",
    )


def _array(file: BinaryIO, size: int) -> Sample:
    text, examples, how = _head(file, size)
    if not how:
        document = _row(text, "the file")
        lists = (
            [value for value in document.values() if isinstance(value, list)]
            if isinstance(document, dict)
            else [document]
        )
        whole = isinstance(document, dict) and (_sequences(document) or len(lists) != 1)
        return Sample([document] if whole else lists[0], examples)

    def rows() -> Iterator[Any]:
        decoder, position, between = json.JSONDecoder(), text.find("[") + 1, re.compile(r"[\s,]*")
        with suppress(ValueError, RecursionError):  # the sample ends within a row
            while gap := between.match(text, position):
                row, position = decoder.raw_decode(text, gap.end())
                yield row

    return Sample(rows(), examples, how)


def _table(file: BinaryIO, size: int) -> Sample:
    text, examples, how = _head(file, size)
    csv.field_size_limit(MAX_ROW_BYTES)

    def rows() -> Iterator[Any]:
        with suppress(*([InputError] if how else [])):  # a sample ends within a row
            yield from (dict(zip(row.header, row.cells, strict=False)) for row in tables.rows(text, COLUMNS))

    return Sample(rows(), examples, how)


def _parquet(file: BinaryIO, size: int) -> Sample:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        table = ParquetFile(file, buffer_size=tables.MB, pre_buffer=False)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"the file is not whole Parquet ({str(error)[:60]})") from None
    columns = [name for name in table.schema_arrow.names if name.lower() in COLUMNS]
    groups = range(0, table.num_row_groups, math.ceil(table.num_row_groups / SAMPLED_PLACES) or 1)

    def rows() -> Iterator[Any]:
        for group in groups:
            room = WHOLE_UP_TO_BYTES / len(groups)
            for batch in table.iter_batches(64, [group], columns):
                yield from batch.to_pylist()
                if (room := room - batch.nbytes) < 0:
                    break

    return Sample(rows(), lambda _: table.metadata.num_rows, "sampled through the file")


FORMATS = {"JSON Lines": _lines, "JSON": _array, "CSV": _table, "Parquet": _parquet}


def _token_counts(sequences: list[tuple[str, int]], counting: Counting | None) -> list[int]:
    """Each sequence is its text, and its chat template's own tokens."""
    sizes = [len(text.encode(errors="replace")) for text, _ in sequences]
    exact: dict[int, int] = {}
    if counting:
        chosen = range(0, len(sizes), math.ceil(sum(sizes) / TOKENIZED_BYTES) or 1)
        exact = dict(
            zip(
                chosen,
                counting([sequences[index][0].encode(errors="replace").decode() for index in chosen]),
                strict=True,
            )
        )
    per_token = sum(sizes[index] for index in exact) / max(1, sum(exact.values())) if exact else BYTES_PER_TOKEN
    return [
        max(1, exact.get(index, round(sizes[index] / (per_token or 1))) + extra)
        for index, (_, extra) in enumerate(sequences)
    ]


def read_dataset(file: BinaryIO, kind: str, counting: Counting | None) -> Reading:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    sample = FORMATS[kind](file, size)
    sequences: list[tuple[str, int]] = []
    rows = Counter[int]()  # by how many sequences each gave
    for row in sample.rows:
        sides = _sequences(row)
        rows[len(sides)] += 1
        sequences += [("\n".join(side), TOKENS_PER_MESSAGE * len(side) if len(side) > 1 else 0) for side in sides]
    if not sequences:
        raise InputError(
            "no row holds an example: a column such as text, messages, conversations, instruction or chosen is needed"
        )
    in_file = sample.examples(rows.total())
    scale = in_file / rows.total()
    lengths = Lengths.of(_token_counts(sequences, counting), scale)
    paired = rows[2] > rows[1]
    reading = Reading(f"{kind} dataset", {"examples": round(scale * (rows[1] + rows[2])), "lengths": str(lengths)})
    reading.fallback["stage"] = "dpo" if paired else "sft"
    how = f", {sample.how}" if sample.how and in_file != rows.total() else ""
    reading.notes.append(
        f"{reading.keys['examples']:,} {'pairs' if paired else 'examples'} of {count(lengths.mean())} tokens "
        f"on average{how}."
    )
    if rows[0]:
        reading.notes.append(f"{percent(rows[0] / rows.total())} of its rows hold no text, and are left out.")
    if not counting:
        reading.notes.append(
            f"Tokens are estimated at {BYTES_PER_TOKEN} bytes each. That is rough: expect a quarter either "
            "way for English, "
            "and more for code or other scripts. Give the tokenizer to count them."
        )
    return reading


def counting_with(tokenizer_json: str) -> Counting:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_str(tokenizer_json).compile()
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"this is not a tokenizer.json ({str(error)[:60]})", "tokenizer") from None

    return lambda texts: [
        len(one.ids)
        for start in range(0, len(texts), 256)
        for one in tokenizer.encode_batch(list(texts[start : start + 256]), padding=None, truncation=None)
    ]
