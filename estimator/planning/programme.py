"""Named scenarios side by side, their total as one programme, and the Compare link that carries them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from estimator.answer.result import Estimate
from estimator.base.errors import InputError, quoted
from estimator.base.parsing import Count
from estimator.scenario import links
from estimator.scenario.form import Form, field

MAX_STAGES = 6
MAX_REPEATS = 100_000
MAX_NAME_LENGTH = 60
MAX_LINK_LENGTH = 30_000


class Repeat(Form):
    repeat: Count | None = field("Repeats", "How many times the programme runs this stage.", 1, MAX_REPEATS)


class Entry(NamedTuple):
    name: str
    link: str
    repeat: int = 1


class Total(NamedTuple):
    p10: float
    central: float
    p90: float


def total(stages: Sequence[tuple[Estimate, int]], figure: str) -> Total | None:
    """Of `wall_hours` (stages one after another), `gpu_hours` or `cost_usd`; None if a stage lacks the figure.

    The stages share a team, a cluster and this model's errors, so P10s add and P90s add: nothing cancels.
    A stage with a typed MFU has no range, and adds its central figure to all three.
    """
    if any(getattr(result, figure) is None for result, _ in stages):
        return None
    keys = (f"{figure}_p10", figure, f"{figure}_p90")
    return Total(*(sum(n * (getattr(result, key) or getattr(result, figure)) for result, n in stages) for key in keys))


def query(entries: Sequence[Entry]) -> dict[str, str]:
    keys = {"v": str(links.VERSION)}
    for number, entry in enumerate(entries, 1):
        keys |= {f"name{number}": entry.name, f"repeat{number}": str(entry.repeat), f"s{number}": entry.link}
    return keys


def open_keys(keys: Mapping[str, str]) -> tuple[list[Entry], list[str]]:
    """The entries of a Compare link, and notes on what was dropped."""
    entries, notes, left = [], [], dict(keys)
    for number in range(1, MAX_STAGES + 1):
        if link := left.pop(f"s{number}", None):
            name = left.pop(f"name{number}", f"Scenario {number}")[:MAX_NAME_LENGTH]
            try:
                repeat = Repeat.parse({"repeat": left.pop(f"repeat{number}", 1)}).repeat or 1
            except InputError as error:
                repeat = 1
                notes.append(f"Dropped from {quoted(name)}: {error}.")
            entries.append(Entry(name, link, repeat))
    if left:
        notes.append(f"The link's unknown keys were dropped: {', '.join(map(quoted, list(left)[:8]))}.")
    return entries, notes
