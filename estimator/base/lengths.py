"""The lengths of a dataset's examples, as a histogram small enough for a link."""

import re
from collections import Counter
from collections.abc import Iterator
from math import ceil, log2
from typing import NamedTuple, Self

from estimator.base import tables
from estimator.base.errors import InputError, quoted
from estimator.base.parsing import number

MAX_FILE_BYTES = 5 * tables.MB
MAX_EXAMPLE_LEN = 2**24
BINS_PER_DOUBLING = 4
COLUMNS = ("length", "tokens", "num_tokens", "token_count", "lengths", "len", "n_tokens", "seq_len", "token_length")


class Lengths(NamedTuple):
    """Each bin is a mean length and a number of examples. Bins end on powers of two, so such caps cut exactly."""

    bins: tuple[tuple[float, int], ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        found = [re.fullmatch(r"([1-9]\d{0,7}(?:\.\d)?)x([1-9]\d{0,9})", part, re.ASCII) for part in text.split("-")]
        if not all(found):
            raise ValueError(f"{quoted(text)} is not a summary of lengths, such as 600x90-2000x10")
        return cls(tuple((float(match[1]), int(match[2])) for match in found if match))

    @classmethod
    def checked(cls, text: str) -> str:
        return str(cls.parse(text.strip().lower()))

    def __str__(self) -> str:
        return "-".join(f"{round(length, 1):.10g}x{examples}" for length, examples in self.bins)

    @property
    def examples(self) -> int:
        return sum(examples for _, examples in self.bins)

    def mean(self, cap: float = float("inf"), power: int = 1) -> float:
        """Of the lengths, cut at the cap and raised to a power."""
        return sum(min(length, cap) ** power * examples for length, examples in self.bins) / self.examples

    def cut(self, cap: float) -> Self:
        return type(self)(tuple(sorted((min(length, cap), examples) for length, examples in self.bins)))

    @property
    def longest(self) -> float:
        return max(length for length, _ in self.bins)

    def longest_of(self, draws: int, power: int = 1) -> float:
        """The mean of the longest among so many examples drawn at random, raised to a power."""
        total, below, mean = self.examples, 0, 0.0
        for length, examples in sorted(self.bins):
            mean += length**power * (((below + examples) / total) ** draws - (below / total) ** draws)
            below += examples
        return mean

    def share_over(self, cap: float) -> float:
        return sum(examples for length, examples in self.bins if length > cap) / self.examples


def read_lengths(data: bytes) -> Lengths:
    """From a CSV with a column of token counts, or a bare list of them."""
    examples: Counter[int] = Counter()
    tokens: Counter[int] = Counter()
    try:
        for length in _lengths(tables.text_of(data, MAX_FILE_BYTES)):
            index = ceil(BINS_PER_DOUBLING * log2(length))
            examples[index] += 1
            tokens[index] += length
    except InputError as error:
        raise InputError(str(error), "lengths") from None
    if not examples:
        raise InputError("the file has a header but no lengths", "lengths")
    return Lengths(tuple((round(tokens[index] / examples[index], 1), examples[index]) for index in sorted(examples)))


def _lengths(text: str) -> Iterator[int]:
    bare = bool(re.match(r"\s*\d+\s*(\n|\r|$)", text))
    column, index = "", 0
    for row in tables.rows(f"length\n{text}" if bare else text, COLUMNS):
        if not column:
            column = _only_column(row.header)
            index = row.header.index(column)
        try:
            yield _length(row, column, index)
        except ValueError as error:
            raise InputError(f"row {row.line - bare}: {error}") from None


def _only_column(header: list[str]) -> str:
    named = [name for name in header if name in COLUMNS]
    if len(named) > 1:
        raise InputError(f"both {named[0]} and {named[1]} could be the lengths; keep one of them")
    return named[0]


def _length(row: tables.Row, column: str, index: int) -> int:
    cell = row.cells[index] if index < len(row.cells) == len(row.header) else ""
    if not cell.isdecimal() or len(cell) > 9 or row.is_totals:
        cell = row.values(lambda name: name == column).get(column, "")
    if not cell:
        raise ValueError(f"its {column} is missing")
    length = int(cell) if cell.isdecimal() and len(cell) <= 9 else number(cell)
    if not 1 <= length <= MAX_EXAMPLE_LEN or length % 1:
        raise ValueError(f"{quoted(cell)} is not a whole number of tokens from 1 to {MAX_EXAMPLE_LEN:,}")
    return int(length)
