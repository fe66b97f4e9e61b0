"""Logs of a run: its steady speed without the warm-up, its progress and its peak memory. Any part of one will do."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from statistics import median
from typing import Any

from estimator.base.figures import gib
from estimator.readers.reading import Reading, Settings
from estimator.scenario.keys import PILOT_SPEEDS

_NUMBER = r"(\d[\d,]*(?:\.\d+)?(?:e[+-]?\d+)?)"
_BAR = re.compile(
    r"(?:^|[\]}])[ \t]*(?:Training Progress: *|Train(?:ing)?: *)?"
    r"\d{1,3}%\|[^|\n]{0,400}\| *(\d+)/(\d+) \[([\d:]+)<[^,\]\n]*, *([\d.]+)(s/it|it/s)",
    re.M,
)
_STAMP = r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)"
WARM_UP_STEPS = 1


def _numbers(pattern: str, text: str) -> list[float]:
    return [float(found.replace(",", "")) for found in re.findall(pattern.replace("#", _NUMBER), text)]


def _last(pattern: str, text: str) -> int | None:
    return next((int(found) for found in reversed(_numbers(pattern, text))), None)


def _steady(by_step: Iterable[tuple[int, float]]) -> float | None:
    """The median, without the first step unless there is no other."""
    pairs = list(by_step)
    values = [value for step, value in pairs if step > WARM_UP_STEPS] or [value for _, value in pairs]
    return median(values) if values else None


def _reading(format: str, peak_gib: float | None, **keys: Any) -> Reading:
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


def trainer_state(state: Mapping[str, Any]) -> Reading:
    settings = Settings("trainer_state.json", {name: state.get(name) for name in ("global_step", "max_steps")})
    history = (
        [Settings("", entry) for entry in state["log_history"] if isinstance(entry, dict)]
        if isinstance(state["log_history"], list)
        else []
    )
    timed = [
        (step, seconds)
        for entry in history
        if (step := entry.number("step")) and (seconds := entry.number("train_runtime"))
    ]
    peak = max((entry.number("memory/max_allocated (GiB)", "memory(GiB)") or 0 for entry in history), default=None)
    seconds = _between(timed)
    return _reading(
        settings.reading.format,
        peak,
        done_steps=settings.number("global_step"),
        steps=settings.number("max_steps"),
        pilot_step_seconds=seconds,
        elapsed_hours=_elapsed(timed, seconds),
    )


def _between(clock: Sequence[tuple[float, float]]) -> float | None:
    """Seconds a step, from steps and the seconds by which each had ended."""
    gaps = [
        (int(b), (end - start) / (b - a))
        for (a, start), (b, end) in pairwise(dict(clock).items())
        if b > a and end >= start
    ]
    (first, start), (last, end) = (clock[0], clock[-1]) if clock else ((0, 0), (0, 0))
    if (
        last > first > 0 and end > start and (not _steady(gaps) or (_steady(gaps) or 0) < 20)
    ):  # whole seconds are coarse
        return (end - start) / (last - first)
    return _steady(gaps) or (end / last if last else None)


def _elapsed(clock: Sequence[tuple[float, float]], step_seconds: float | None) -> float | None:
    """In hours; None for a run that was resumed, whose clock began part of the way in."""
    if not (clock and step_seconds):
        return None
    steps, seconds = clock[-1]
    return seconds / 3600 if seconds >= 0.8 * steps * step_seconds else None


def _seconds(clock: str) -> float:
    return sum(int(part or 0) * 60**power for power, part in enumerate(reversed(clock.split(":"))))


def _trainer(text: str) -> Reading | None:
    """Of the bars, training's is the one that has run longest; the others are of loading and evaluation."""
    bars = [
        (int(done), int(total), _seconds(clock), float(rate) if unit == "s/it" else 1 / max(1e-9, float(rate)))
        for done, total, clock, rate, unit in _BAR.findall(text)
    ]
    total = _last(r"Total optimization steps = #", text)
    if not (bars or total or "train_runtime" in text):
        return None
    total = total or max(bars, key=lambda bar: bar[2], default=(0, None))[1]
    own = [bar for bar in bars if bar[1] == total]
    clock: list[tuple[float, float]] = sorted({done: seconds for done, _, seconds, _ in own if done}.items())
    runtime, per_second = (
        _numbers(r"train_runtime['\"]?: ['\"]?#", text),
        _numbers(r"train_steps_per_second['\"]?\s*[:=]\s*['\"]?#", text),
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
    seconds = own[-1][3] if own and (len(clock) == 1 or clock[-1][1] - clock[0][1] < 10) else _between(clock)
    done = int(clock[-1][0]) if clock else None
    peak = max(_numbers(r"memory(?:/max_allocated )?\(GiB\)['\"]: ['\"]?#", text), default=None)
    reading = _reading(
        "Hugging Face Trainer log",
        peak,
        done_steps=done,
        steps=total,
        pilot_step_seconds=seconds,
        elapsed_hours=_elapsed(clock, seconds),
    )
    batch, each, accumulated = (
        _last(f"{name} = #", text)
        for name in (r"Total train batch size \([^)]*\)", "batch size per device", "Gradient Accumulation steps")
    )
    if batch and each and accumulated and batch >= each * accumulated:
        reading.fallback |= {
            "gpus": batch // (each * accumulated),
            "micro_batch": each,
            "accumulation_steps": accumulated,
        }
    return reading


def _megatron(text: str) -> Reading | None:
    if not (
        lines := re.findall(
            r"iteration +(\d+)/ *(\d+) \|[^\n]*?elapsed time per iteration \((ms|s)\): *(\d+(?:\.\d+)?)", text
        )
    ):
        return None
    seconds = _steady((int(step), float(time) / (1000 if unit == "ms" else 1)) for step, _, unit, time in lines)
    peak = max(_numbers(r"max allocated: *#", text), default=0) / 1024
    done, total = map(int, lines[-1][:2])
    return _reading(
        "Megatron log",
        peak,
        done_steps=done,
        steps=total,
        pilot_step_seconds=seconds,
        global_batch=_last(r"global batch size: *#", text),
    )


def _torchtitan(text: str) -> Reading | None:
    """Its tps is per GPU."""
    if not (lines := re.findall(r"step: *(\d+) +loss:[^\n]*?[tw]ps: *(\d[\d,]*)", text)):
        return None
    reading = _reading(
        "torchtitan log",
        max(_numbers(r"memory: *#GiB", text), default=None),
        done_steps=int(lines[-1][0]),
        steps=_last(r"total steps #", text),
        pilot_tokens_per_s_per_gpu=_steady((int(step), float(tps.replace(",", ""))) for step, tps in lines),
        global_batch=_last(r"global batch size #", text),
        seq_len=_last(r"sequence length #", text),
    )
    if not reading.keys.keys() & {"steps", "global_batch"}:
        reading.fallback["done_steps"] = reading.keys.pop("done_steps", None)
    return reading


def _verl(text: str) -> Reading | None:
    if not (
        lines := [
            (int(step), line) for step, line in re.findall(r"step:(\d+) - ([^\n]*)", text) if "timing_s/step:" in line
        ]
    ):
        return None

    def steady(name: str) -> float | None:
        return _steady((step, found[0]) for step, line in lines if (found := _numbers(f"(?<![a-z_]){name}:#", line)))

    lengths = {
        key: round(mean)
        for key, name in (("response_len", "response"), ("prompt_len", "prompt"))
        if (mean := steady(f"{name}_length/mean"))
    }
    total = _last(r"Total training steps: #", text) or _last(r"Training Progress:[^\n/]*/#", text)
    reading = _reading(
        "verl log", None, done_steps=lines[-1][0], steps=total, pilot_step_seconds=steady("timing_s/step"), **lengths
    )
    reading.fallback |= {"stage": "ppo" if "update_critic" in text else "grpo", "framework": "verl"}
    if (
        (tokens := steady("perf/total_num_tokens"))
        and (each := steady("perf/throughput"))
        and (seconds := reading.keys.get("pilot_step_seconds"))
    ):
        reading.fallback["gpus"] = max(1, round(tokens / seconds / each))
        if len(lengths) == 2:
            reading.fallback |= {
                "prompts_per_step": max(1, round(tokens / sum(lengths.values()))),
                "samples_per_prompt": 1,
            }
    if not total:
        reading.needed["steps"] = "the log does not say how many steps the run has in all"
    return reading


def read_log(text: str) -> Reading | None:
    plain = re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", text).replace("\r", "\n")
    return _verl(plain) or _megatron(plain) or _torchtitan(plain) or _trainer(plain)
