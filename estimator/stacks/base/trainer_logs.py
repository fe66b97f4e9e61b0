"""The Hugging Face Trainer's console output and its trainer_state.json, which every stack built on it shares."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from estimator.stacks.base.logs import elapsed_hours, last_number, log_reading, numbers, seconds_per_step
from estimator.stacks.base.options import OptionReader, Options
from estimator.stacks.base.reading import Reading

_BAR = re.compile(
    r"(?:^|[\]}])[ \t]*(?:Training Progress: *|Train(?:ing)?: *)?"
    r"\d{1,3}%\|[^|\n]{0,400}\| *(\d+)/(\d+) \[([\d:]+)<[^,\]\n]*, *([\d.]+)(s/it|it/s)",
    re.M,
)


_STAMP = r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)"


def trainer_state(state: Mapping[str, Any]) -> Reading:
    config = OptionReader(
        "trainer_state.json", Options({name: state.get(name) for name in ("global_step", "max_steps")})
    )
    history = (
        [OptionReader("", Options(entry)) for entry in state.get("log_history", ()) if isinstance(entry, dict)]
        if isinstance(state.get("log_history", ()), list)
        else []
    )
    timed = [
        (step, seconds)
        for entry in history
        if (step := entry.number("step")) and (seconds := entry.number("train_runtime"))
    ]
    peak = max((entry.number("memory/max_allocated (GiB)", "memory(GiB)") or 0 for entry in history), default=None)
    seconds = seconds_per_step(timed)
    return log_reading(
        config.reading.format,
        peak,
        done_steps=config.number("global_step"),
        steps=config.number("max_steps"),
        pilot_step_seconds=seconds,
        elapsed_hours=elapsed_hours(timed, seconds),
    )


def _seconds(clock: str) -> float:
    return sum(int(part or 0) * 60**power for power, part in enumerate(reversed(clock.split(":"))))


def read_log(text: str) -> Reading | None:
    """Of the bars, training's is the one that has run longest; the others are of loading and evaluation."""
    bars = [
        (int(done), int(total), _seconds(clock), float(rate) if unit == "s/it" else 1 / max(1e-9, float(rate)))
        for done, total, clock, rate, unit in _BAR.findall(text)
    ]
    total = last_number(r"Total optimization steps = #", text)
    if not (bars or total or "train_runtime" in text):
        return None
    total = total or max(bars, key=lambda bar: bar[2], default=(0, None))[1]
    own = [bar for bar in bars if bar[1] == total]
    clock: list[tuple[float, float]] = sorted({done: seconds for done, _, seconds, _ in own if done}.items())
    runtime, per_second = (
        numbers(r"train_runtime['\"]?: ['\"]?#", text),
        numbers(r"train_steps_per_second['\"]?\s*[:=]\s*['\"]?#", text),
    )
    if not clock and runtime and (total or per_second):
        clock = [(total := total or round(runtime[-1] * per_second[-1]), runtime[-1])]
    began, saved = (
        re.search(f"{_STAMP}.*Running training", text),
        re.findall(rf"{_STAMP}.*Saving model checkpoint to .*checkpoint-(\d+)", text),
    )
    if not clock and began and saved:
        with suppress(ValueError):
            clock = [
                (int(step), (datetime.fromisoformat(at) - datetime.fromisoformat(began[1])).total_seconds())
                for at, step in saved
            ]
    seconds = own[-1][3] if own and (len(clock) == 1 or clock[-1][1] - clock[0][1] < 10) else seconds_per_step(clock)
    done = int(clock[-1][0]) if clock else None
    peak = max(numbers(r"memory(?:/max_allocated )?\(GiB\)['\"]: ['\"]?#", text), default=None)
    reading = log_reading(
        "Hugging Face Trainer log",
        peak,
        done_steps=done,
        steps=total,
        pilot_step_seconds=seconds,
        elapsed_hours=elapsed_hours(clock, seconds),
    )
    batch, each, accumulated = (
        last_number(f"{name} = #", text)
        for name in (r"Total train batch size \([^)]*\)", "batch size per device", "Gradient Accumulation steps")
    )
    if batch and each and accumulated and batch >= each * accumulated:
        reading.fallback |= {
            "gpus": batch // (each * accumulated),
            "micro_batch": each,
            "accumulation_steps": accumulated,
        }
    return reading
