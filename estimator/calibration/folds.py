"""Predictions of runs by fits that never saw them. Layouts are completed, and everything fitted, inside each fold."""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from estimator import catalog
from estimator.budget.speed import Speed
from estimator.calculation import calculate
from estimator.calibration.training import fit_training
from estimator.catalog.fitted import Fit
from estimator.catalog.frameworks import TYPICAL
from estimator.catalog.schema import GIB, Run
from estimator.evidence.measured import setup_of
from estimator.evidence.predictions import SHUFFLES, Cells

FOLDS = 5
Group = tuple[str, str, str]


class Fold(NamedTuple):
    column: str  # of predictions.csv
    left_out: set[Group]


def training_runs() -> list[Run]:
    return [run for run in (*catalog.runs(), *catalog.layout_sweep()) if run.is_stated and run.has_row]


def unfitted() -> Fit:
    """The priors."""
    dates = [run.software_date for run in catalog.runs() if run.software_date and run.is_benchmark]
    return Fit((min(dates), max(dates)))


def folds() -> Iterator[Fold]:
    timed = sorted({run.group for run in training_runs() if run.is_benchmark})
    untimed = sorted({run.group for run in training_runs()}.difference(timed))
    for seed, column in enumerate(SHUFFLES):
        shuffled = [*_shuffled(timed, seed), *_shuffled(untimed, seed)]
        yield from (Fold(column, set(shuffled[part::FOLDS])) for part in range(FOLDS))
    for family in sorted({_family(group) for group in timed}):
        yield Fold("new_framework", {group for group in timed + untimed if _family(group) == family})
    for generation in sorted({_generation(group) for group in timed}):
        yield Fold("new_generation", {group for group in timed + untimed if _generation(group) == generation})


def _shuffled(groups: Sequence[Group], seed: int) -> list[Group]:
    copy = list(groups)
    random.Random(seed).shuffle(copy)
    return copy


def _family(group: Group) -> str:
    return catalog.framework(group[0]).family


def _generation(group: Group) -> str:
    return catalog.accelerator(group[2]).generation


def predict(fold: Fold) -> Cells:
    fit = fit_training([run for run in training_runs() if run.group not in fold.left_out], unfitted())
    cells: Cells = {}
    for table, runs in (("runs", catalog.runs()), ("layout_sweep", catalog.layout_sweep())):
        for index, run in enumerate(runs):
            if (
                run.group in fold.left_out
                and run.is_stated
                and (
                    fold.column == SHUFFLES[0] or run.is_benchmark or (fold.column in SHUFFLES and run.kind == "sweep")
                )
            ):
                cells |= {(table, index, column): value for column, value in _figures(run, fold, fit).items()}
    return cells


def _figures(run: Run, fold: Fold, fit: Fit) -> dict[str, float]:
    calculation = calculate(
        setup_of(run.fields | ({"framework": TYPICAL} if fold.column == "new_framework" else {})), fit
    )
    figures = {fold.column: cast(Speed, calculation.speed).benchmark}
    if fold.column == SHUFFLES[0] and run.states_memory and calculation.step:
        memory = calculation.step.memory
        figures["memory_gib"] = float(
            run.comparable_peak(memory.allocated / GIB, (memory.allocated + memory.slack) / GIB)
        )
    return figures
