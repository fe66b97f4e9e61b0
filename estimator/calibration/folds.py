"""Predictions of runs by fits that never saw them. Layouts are completed, and everything fitted, inside each fold."""

import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

from estimator import catalog
from estimator.budget.speed import Speed
from estimator.calculation import calculate
from estimator.calibration.training import fit_training
from estimator.catalog.fitted import TYPICAL, Fit
from estimator.catalog.schema import GIB, Run
from estimator.evidence.measured import setup_of
from estimator.evidence.predictions import SHUFFLES, Cells

FOLDS = 5
Group = tuple[str, str, str]


class Fold(NamedTuple):
    column: str  # of predictions.csv
    left_out: set[Group]
    changes: dict[str, Any]  # to the scenarios that are predicted


def training_runs() -> list[Run]:
    return [*catalog.runs(), *catalog.layout_sweep()]


def unfitted() -> Fit:
    """The priors."""
    dates = [run.software_date for run in catalog.runs() if run.software_date and run.is_benchmark]
    return Fit(sorted({run.framework for run in training_runs()}), (min(dates), max(dates)))


def folds() -> Iterator[Fold]:
    timed = sorted({run.group for run in training_runs() if run.is_benchmark})
    untimed = sorted({run.group for run in training_runs()}.difference(timed))
    for seed, column in enumerate(SHUFFLES):
        shuffled = [*_shuffled(timed, seed), *_shuffled(untimed, seed)]
        yield from (Fold(column, set(shuffled[part::FOLDS]), {}) for part in range(FOLDS))
    for framework in sorted({group[0] for group in timed}):
        yield Fold(
            "new_framework", {group for group in timed + untimed if group[0] == framework}, {"framework": TYPICAL}
        )
    for generation in sorted({_generation(group) for group in timed}):
        yield Fold("new_generation", {group for group in timed + untimed if _generation(group) == generation}, {})


def _shuffled(groups: Sequence[Group], seed: int) -> list[Group]:
    copy = list(groups)
    random.Random(seed).shuffle(copy)
    return copy


def _generation(group: Group) -> str:
    return catalog.accelerator(group[2]).generation


def predict(fold: Fold) -> Cells:
    fit = fit_training([run for run in training_runs() if run.group not in fold.left_out], unfitted())
    cells: Cells = {}
    for table, runs in (("runs", catalog.runs()), ("layout_sweep", catalog.layout_sweep())):
        for index, run in enumerate(runs):
            if run.group in fold.left_out and not run.offload and (fold.column == SHUFFLES[0] or run.is_benchmark):
                cells |= {(table, index, column): value for column, value in _figures(run, fold, fit).items()}
    return cells


def _figures(run: Run, fold: Fold, fit: Fit) -> dict[str, float]:
    working = calculate(setup_of(run.fields | fold.changes), fit)
    figures = {fold.column: cast(Speed, working.speed).benchmark}
    if fold.column == SHUFFLES[0] and run.states_memory and working.step:
        memory = working.step.memory
        figures["memory_gib"] = float(
            run.comparable_peak(memory.allocated / GIB, (memory.allocated + memory.slack) / GIB)
        )
    return figures
