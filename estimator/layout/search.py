"""The fastest layout that fits, for many jobs in one pass: each candidate of each job is a row of the same arrays."""

import math
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from estimator.base.arrays import Num, maximum, stack, take
from estimator.base.trail import recording
from estimator.base.vocabulary import LossCode, RecomputeCode
from estimator.layout.candidates import candidates, enumerated, lone_candidate
from estimator.step.job import Job, Layout
from estimator.step.memory import footprint, peak_of, resident_of
from estimator.step.share import share_of
from estimator.step.timing import step_of, time_of

CACHED_JOBS = 4096
ROWS_PER_PASS = 20_000  # keeps the arrays in the processor's cache, and memory bounded
# Handicaps steer the choice between near ties, and are in no estimate. They depend on the layout alone, so that a pin
# cannot move the choice. People use no more axes than they must, and spread experts before they deepen a pipeline.
AXIS_HANDICAPS = {"tp": 0.01, "pp": 0.02, "cp": 0.01, "ep": 0.002}
NEARLY_CLOSEST = 1.05  # times the least memory: the very least often comes with a layout that nobody would run
SHARDING_HANDICAP = 0.001  # for each degree of it
RAISED_BATCH_HANDICAP = 1.25  # for each doubling past the default, which makes it another job
# For using all of the headroom, and in part for a part. Without it a job that has just outgrown its last safe layout
# would jump to the fastest tight one, and cost less than a smaller job.
FULL_CARD_HANDICAP = 1.5


class Found(NamedTuple):
    """The fastest layout that fits; if none does, the fastest of those that come nearly closest."""

    layout: Layout
    fits: bool
    has_headroom: bool
    needed_bytes: float


_found: OrderedDict[Job, Found | None] = OrderedDict()
_lock = Lock()
_UNSEEN: Any = object()


def search(jobs: Sequence[Job]) -> list[Found | None]:
    """None for a job whose pins leave no layout.

    A job keeps its headroom if any layout can, and else weighs what is left of it against speed. It keeps its stack's
    loss unless only a chunked one fits; with no such loss, it is searched with a chunked one, which is no slower, and
    takes a plain one if that has headroom too.
    """
    found = _with_headroom(
        [_with_loss(job, LossCode.CHUNKED if job.limits.loss is None else job.limits.loss) for job in jobs]
    )
    again = [
        n
        for n, (job, one) in enumerate(zip(jobs, found, strict=True))
        if one and not one.fits and job.pins.loss is None and job.limits.loss == LossCode.PLAIN
    ]
    for n, lighter in zip(again, _with_headroom([_with_loss(jobs[n], LossCode.CHUNKED) for n in again]), strict=True):
        found[n] = lighter
    with recording(None):
        return [one and _plain_if_free(job, one) for job, one in zip(jobs, found, strict=True)]


def _with_loss(job: Job, loss: LossCode) -> Job:
    return job._replace(pins=job.pins._replace(loss=loss)) if job.pins.loss is None else job


def _plain_if_free(job: Job, found: Found) -> Found:
    if job.pins.loss is not None or job.limits.loss is not None or not found.has_headroom:
        return found
    plain = _verdict(job, found.layout._replace(loss=LossCode.PLAIN))
    return plain if plain.has_headroom else found


def _with_headroom(jobs: Sequence[Job]) -> list[Found | None]:
    if not jobs:
        return []
    found = _cached(jobs)
    # A search takes the most recomputation where none leaves the headroom, and less of it may be the better bargain.
    tight = [
        (n, job._replace(pins=job.pins._replace(recompute=recompute)))
        for n, (job, one) in enumerate(zip(jobs, found, strict=True))
        if one and one.fits and not one.has_headroom
        for recompute in _recomputes(job)[:-1]
    ]
    for (n, job), one in zip(tight, _cached([job for _, job in tight]), strict=True):
        if one and one.fits and (best := found[n]) and _score(job, one) < _score(job, best):
            found[n] = one
    return found


def _usual_batch(job: Job) -> float:
    return job.batch.sequences if job.batch.rule == "about" else math.inf


def _handicap(layout: Layout[Num], usual_batch: Num) -> Num:
    axes: Num = sum(handicap * (getattr(layout, axis) > 1) for axis, handicap in AXIS_HANDICAPS.items())
    raised: Num = maximum(1, layout.global_batch / usual_batch) ** math.log2(RAISED_BATCH_HANDICAP)
    return (1 + axes + SHARDING_HANDICAP * np.abs(layout.sharding)) * raised


def _tightness_handicap(job: Job, needed: Num) -> Num:
    used = needed / job.hardware.capacity_bytes - (1 - job.headroom_share)
    return FULL_CARD_HANDICAP ** (maximum(0, used) / job.headroom_share) if job.headroom_share else 1


def _score(job: Job, found: Found) -> Num:
    handicap = _handicap(found.layout, _usual_batch(job)) * _tightness_handicap(job, found.needed_bytes)
    with recording(None):
        return time_of(job, found.layout).modelled / found.layout.global_batch * handicap


def _cached(jobs: Sequence[Job]) -> list[Found | None]:
    with _lock:
        known = [_found.get(job, _UNSEEN) for job in jobs]
    if not (unseen := [job for job, one in zip(jobs, known, strict=True) if one is _UNSEEN]):
        return known
    searched: dict[Job, Found | None] = {}
    with recording(None):
        for job in unseen:
            if layout := lone_candidate(job):
                searched[job] = _settle(job, layout)
        for group in _passes([job for job in dict.fromkeys(unseen) if job not in searched]):
            searched.update(zip(group, _search(group), strict=True))
    with _lock:
        _found.update(searched)
        while len(_found) > CACHED_JOBS:
            _found.popitem(last=False)
    return [searched[job] if one is _UNSEEN else one for job, one in zip(jobs, known, strict=True)]


def forget() -> None:
    """Empty the caches, as benchmarks must."""
    enumerated.cache_clear()
    _verdict.cache_clear()
    footprint.cache_clear()
    with _lock:
        _found.clear()


def stacked(jobs: Sequence[Job]) -> Job[Num]:
    """Several jobs as one job of columns. They must share their lengths."""
    return jobs[0].mapped(lambda part: stack([getattr(job, part) for job in jobs]))


def ranking(job: Job, most: int) -> list[tuple[Layout, float]]:
    """The best layouts that fit, each the best of its axes and sharding, with its seconds per sequence."""
    table = _Table([job], [candidates(job)])
    rows = np.flatnonzero(table.fits)
    seconds = table.seconds_per_sequence(rows)
    best: dict[tuple[float, ...], tuple[Layout, float]] = {}
    for position in np.argsort(seconds * table.handicap(rows), kind="stable"):
        if len(best) == most:
            break
        layout = table.layout(rows[position])
        best.setdefault((layout.tp, layout.pp, layout.cp, layout.ep, layout.sharding), (layout, seconds[position]))
    return list(best.values())


def _passes(jobs: list[Job]) -> Iterator[dict[Job, np.ndarray]]:
    for lengths in dict.fromkeys(job.lengths for job in jobs):
        group: dict[Job, np.ndarray] = {}
        rows = 0
        for job in [job for job in jobs if job.lengths == lengths]:
            group[job] = found = candidates(job)
            rows += len(found)
            if rows > ROWS_PER_PASS:
                yield group
                group, rows = {}, 0
        if group:
            yield group


def _recomputes(job: Job) -> tuple[RecomputeCode, ...]:
    """From the fastest to the lightest."""
    return job.limits.recomputes if job.pins.recompute is None else (job.pins.recompute,)


def _search(group: dict[Job, np.ndarray]) -> list[Found | None]:
    jobs, templates = list(group), list(group.values())
    if not any(map(len, templates)):
        return [None] * len(jobs)
    table = _Table(jobs, templates)
    spans = [slice(start, end) for start, end in pairwise(table.starts)]
    eligible, tightness = table.fits.copy(), np.ones(len(table.fits))
    for job, span in zip(jobs, spans, strict=True):
        if span.stop > span.start and not eligible[span].any():
            needed, capacity = table.needed[span], job.hardware.capacity_bytes
            if needed.min() <= capacity:
                eligible[span], tightness[span] = needed <= capacity, _tightness_handicap(job, needed.clip(0, capacity))
            else:
                eligible[span] = needed <= NEARLY_CLOSEST * needed.min()
    rows, score = np.flatnonzero(eligible), np.full(len(eligible), np.inf)
    score[rows] = table.seconds_per_sequence(rows) * table.handicap(rows) * tightness[rows]
    found: list[Found | None] = []
    for job, span in zip(jobs, spans, strict=True):
        best = span.start + int(score[span].argmin()) if span.stop > span.start else None
        found.append(None if best is None else _judged(job, table.layout(best), float(table.needed[best])))
    return found


def _judged(job: Job, layout: Layout, needed: float) -> Found:
    capacity = job.hardware.capacity_bytes
    return Found(layout, needed <= capacity, needed <= capacity * (1 - job.headroom_share), needed)


@lru_cache(maxsize=CACHED_JOBS)
def _verdict(job: Job, layout: Layout) -> Found:
    return _judged(job, layout, float(footprint(job, layout).memory.needed))


def _settle(job: Job, layout: Layout) -> Found:
    """With the least recomputation that leaves the headroom."""
    for recompute in _recomputes(job):
        if (found := _verdict(job, layout._replace(recompute=recompute))).has_headroom:
            break
    return found


class _Table:
    """Every candidate, with the least recomputation that leaves its job's headroom. Each job's loss is pinned."""

    def __init__(self, jobs: list[Job], templates: list[np.ndarray]) -> None:
        self.jobs = stacked(jobs)
        counts = [*map(len, templates)]
        self.starts = [0, *accumulate(counts)]
        owner = self.owner = np.arange(len(jobs)).repeat(counts)
        self.layouts: Layout[np.ndarray] = Layout(*np.concatenate([rows.T for rows in templates], axis=1))
        losses = [int(job.pins.loss or 0) for job in jobs]
        self.layouts.loss[:] = np.array(losses)[owner]
        self.usual_batch = np.array([_usual_batch(job) for job in jobs])
        every = self._jobs(slice(None))
        self.shares = share_of(every, self.layouts)
        resident = resident_of(every, self.layouts, self.shares)
        room = np.array([job.hardware.capacity_bytes * (1 - job.headroom_share) for job in jobs])[owner]
        self.needed = np.zeros(len(owner))
        self.fits = np.zeros(len(owner), dtype=bool)
        for recompute in RecomputeCode:
            trying = np.array([recompute in _recomputes(job) for job in jobs])
            if len(rows := (trying[owner] & ~self.fits).nonzero()[0]):
                some = slice(None) if len(rows) == len(owner) else rows
                needed = peak_of(
                    every if some is not rows else self._jobs(rows),
                    take(resident, some),
                    recompute,
                    losses[0] if len(set(losses)) == 1 else self.layouts.loss[some],
                ).needed
                self.layouts.recompute[some], self.needed[some], self.fits[some] = (
                    recompute,
                    needed,
                    needed <= room[some],
                )

    def _jobs(self, rows: np.ndarray | slice) -> Job[Num]:
        if len(self.usual_batch) == 1:  # one job has no columns
            return self.jobs
        owners = self.owner[rows]
        return self.jobs.mapped(lambda part: take(getattr(self.jobs, part), owners))

    def seconds_per_sequence(self, rows: np.ndarray) -> np.ndarray:
        layouts = take(self.layouts, rows)
        return np.divide(step_of(self._jobs(rows), layouts, take(self.shares, rows)).modelled, layouts.global_batch)

    def handicap(self, rows: np.ndarray) -> Num:
        return _handicap(take(self.layouts, rows), self.usual_batch[self.owner[rows]])

    def layout(self, row: int) -> Layout:
        return Layout(*(int(column[row]) for column in self.layouts))
