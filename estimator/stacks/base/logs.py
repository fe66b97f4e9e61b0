"""What every stack's log is read for: its steady speed, its progress and its peak memory."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median
from typing import Any

from estimator.base.figures import gib
from estimator.scenario.keys import PILOT_SPEEDS
from estimator.stacks.base.reading import Reading

_NUMBER = r"(\d[\d,]*(?:\.\d+)?(?:e[+-]?\d+)?)"


WARM_UP_STEPS = 1


def numbers(pattern: str, text: str) -> list[float]:
    return [float(found.replace(",", "")) for found in re.findall(pattern.replace("#", _NUMBER), text)]


def last_number(pattern: str, text: str) -> int | None:
    return next((int(found) for found in reversed(numbers(pattern, text))), None)


def steady(by_step: Iterable[tuple[int, float]]) -> float | None:
    """The median, without the first step unless there is no other."""
    pairs = list(by_step)
    values = [value for step, value in pairs if step > WARM_UP_STEPS] or [value for _, value in pairs]
    return median(values) if values else None


def log_reading(format: str, peak_gib: float | None, **keys: Any) -> Reading:
    reading = Reading(format, {key: value for key, value in keys.items() if value})
    if peak_gib:
        reading.notes.append(f"The log's peak memory is {gib(peak_gib)}.")
    if not reading.keys.keys() & {*PILOT_SPEEDS}:
        reading.needed["pilot_step_seconds"] = (
            "the log holds no timing: give one with a progress bar or the final summary"
        )
    elif (reading.keys.get("done_steps") or 0) <= WARM_UP_STEPS:
        reading.notes.append("The log holds only the first step, whose time includes the warm-up.")
    return reading


def seconds_per_step(clock: Sequence[tuple[float, float]]) -> float | None:
    """Seconds a step, from steps and the seconds by which each had ended."""
    gaps = [
        (int(b), (end - start) / (b - a))
        for (a, start), (b, end) in pairwise(dict(clock).items())
        if b > a and end >= start
    ]
    (first, start), (last, end) = (clock[0], clock[-1]) if clock else ((0, 0), (0, 0))
    if last > first > 0 and end > start and (not steady(gaps) or (steady(gaps) or 0) < 20):  # whole seconds are coarse
        return (end - start) / (last - first)
    return steady(gaps) or (end / last if last else None)


def elapsed_hours(clock: Sequence[tuple[float, float]], step_seconds: float | None) -> float | None:
    """In hours; None for a run that was resumed, whose clock began part of the way in."""
    if not (clock and step_seconds):
        return None
    steps, seconds = clock[-1]
    return seconds / 3600 if seconds >= 0.8 * steps * step_seconds else None
