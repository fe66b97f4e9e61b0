"""The fastest layout that fits, for many jobs in one pass: each candidate of each job is a row of the same arrays."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import product
from threading import Lock
from typing import NamedTuple, cast

import numpy as np

from estimator.base.arrays import Num, stack, take
from estimator.base.trail import recording
from estimator.base.vocabulary import LossCode, RecomputeCode
from estimator.layout.candidates import candidates, enumerated
from estimator.step.job import Job, Layout, Pins
from estimator.step.memory import memory_of
from estimator.step.share import share_of
from estimator.step.timing import step_of

CACHED_JOBS = 4096
ROWS_PER_PASS = 40_000  # keeps the arrays in the processor's cache, and memory bounded
# A batch raised past the default may train worse, so each doubling must buy this much speed. It steers the choice only.
RAISED_BATCH_HANDICAP = 1.07


class Found(NamedTuple):
    """The fastest layout that fits; if none does, the one that comes closest."""

    layout: Layout
    fits: bool
    has_headroom: bool  # it also leaves the job's spare share of the card
    needed_bytes: float


_found: OrderedDict[Job, Found | None] = OrderedDict()
_lock = Lock()


def search(jobs: Sequence[Job]) -> list[Found | None]:
    """None for a job whose pins leave no layout. A job that cannot keep its spare share goes without."""
    found = dict(zip(jobs, _cached(jobs), strict=True))
    tight = [job for job, result in found.items() if result and result.fits and not result.has_headroom]
    for job, result in zip(tight, _cached([job._replace(headroom_share=0) for job in tight]), strict=True):
        found[job] = result and result._replace(has_headroom=False)
    return [found[job] for job in jobs]


def _cached(jobs: Sequence[Job]) -> list[Found | None]:
    with _lock:
        known = {job: _found[job] for job in jobs if job in _found}
    with recording(None):
        for group in _passes([job for job in dict.fromkeys(jobs) if job not in known]):
            known.update(zip(group, _search(group), strict=True))
    with _lock:
        for job, found in known.items():
            _found[job] = found
            _found.move_to_end(job)
        while len(_found) > CACHED_JOBS:
            _found.popitem(last=False)
    return [known[job] for job in jobs]


def forget() -> None:
    """Empty the caches, as benchmarks must."""
    enumerated.cache_clear()
    with _lock:
        _found.clear()


def stacked(jobs: Sequence[Job]) -> Job[Num]:
    """Several jobs as one job of columns."""
    return jobs[0].mapped(lambda part: stack([getattr(job, part) for job in jobs]))


def ranking(job: Job, most: int) -> list[tuple[Layout, float]]:
    """The fastest layouts that fit, each the best of its axes and sharding, with its seconds per sequence."""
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
    group: dict[Job, np.ndarray] = {}
    rows = 0
    for job in jobs:
        group[job] = candidates(job)
        rows += len(group[job])
        if rows > ROWS_PER_PASS:
            yield group
            group, rows = {}, 0
    if group:
        yield group


def _settings(pins: Pins) -> list[tuple[int, int]]:
    """Loss and recomputation, from the fastest and plainest to the lightest."""
    return list(
        product(
            LossCode if pins.loss is None else (pins.loss,),
            RecomputeCode if pins.recompute is None else (pins.recompute,),
        )
    )


def _search(group: dict[Job, np.ndarray]) -> list[Found | None]:
    jobs, templates = list(group), list(group.values())
    if sum(map(len, templates)) <= 1:
        return [_settle(job, Layout(*map(int, rows[0]))) if len(rows) else None for job, rows in group.items()]
    table = _Table(jobs, templates)
    rows = np.flatnonzero(table.fits)
    score = np.full(len(table.fits), np.inf)
    score[rows] = table.seconds_per_sequence(rows) * table.handicap(rows)
    found: list[Found | None] = []
    for job, start, end in zip(jobs, table.starts, table.starts[1:], strict=False):
        ranked = (score if table.fits[start:end].any() else table.needed)[start:end]
        best = start + ranked.argmin() if end > start else None
        found.append(None if best is None else _verdict(job, table.layout(best), float(table.needed[best])))
    return found


def _verdict(job: Job, layout: Layout, needed: float) -> Found:
    capacity = job.hardware.capacity_bytes
    return Found(layout, needed <= capacity, needed <= capacity * (1 - job.headroom_share), needed)


def _settle(job: Job, layout: Layout) -> Found:
    """A lone candidate needs no arrays."""
    share = share_of(job, layout)
    for loss, recompute in _settings(job.pins):
        layout = layout._replace(loss=loss, recompute=recompute)
        if (found := _verdict(job, layout, float(memory_of(job, layout, share).needed))).has_headroom:
            break
    return found


class _Table:
    """Every candidate with the least recomputation that fits. A chunked loss is tried only where nothing else fits."""

    def __init__(self, jobs: list[Job], templates: list[np.ndarray]) -> None:
        self.jobs = stacked(jobs)
        self.starts = np.cumsum([0, *map(len, templates)])
        self.owner = np.repeat(np.arange(len(jobs)), np.diff(self.starts))
        self.layouts: Layout[np.ndarray] = Layout(*np.concatenate(templates).T.astype(float, order="C"))
        self.shares = share_of(self._jobs(slice(None)), self.layouts)
        self.usual_batch = np.array([job.batch.sequences for job in jobs])[self.owner]
        self.needed = np.zeros(len(self.owner))
        self.fits = np.zeros(len(self.owner), dtype=bool)
        room = np.array([job.hardware.capacity_bytes * (1 - job.headroom_share) for job in jobs])
        allowed = [_settings(job.pins) for job in jobs]
        for loss in LossCode:
            unsolved = np.bincount(self.owner, self.fits, len(jobs)) == 0
            for recompute in RecomputeCode:
                trying = unsolved & np.array([(loss, recompute) in settings for settings in allowed])
                if len(rows := np.flatnonzero(trying[self.owner] & ~self.fits)):
                    self.layouts.loss[rows], self.layouts.recompute[rows] = loss, recompute
                    layouts = cast(Layout[Num], take(self.layouts, rows))._replace(loss=loss, recompute=recompute)
                    self.needed[rows] = memory_of(self._jobs(rows), layouts, take(self.shares, rows)).needed
                    self.fits[rows] = self.needed[rows] <= room[self.owner[rows]]

    def _jobs(self, rows: np.ndarray | slice) -> Job[Num]:
        owners = self.owner[rows]
        return self.jobs.mapped(lambda part: take(getattr(self.jobs, part), owners))

    def seconds_per_sequence(self, rows: np.ndarray) -> np.ndarray:
        layouts = take(self.layouts, rows)
        return np.divide(step_of(self._jobs(rows), layouts, take(self.shares, rows)).modelled, layouts.global_batch)

    def handicap(self, rows: np.ndarray) -> np.ndarray:
        return RAISED_BATCH_HANDICAP ** np.log2(np.maximum(1, self.layouts.global_batch[rows] / self.usual_batch[rows]))

    def layout(self, row: int) -> Layout:
        return Layout(*(int(column[row]) for column in self.layouts))
