"""`calibrate`: fit everything, predict every run out of sample, and write both. It is deterministic."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from math import log
from multiprocessing import get_context
from typing import cast

from estimator import catalog
from estimator.base.weighing import robust_spread
from estimator.budget.totals import Amounts
from estimator.calculation import calculate
from estimator.calibration import folds
from estimator.calibration.finished import Implied, fit_finished, implied_by, others
from estimator.calibration.rl import fit_rl
from estimator.calibration.staleness import evidence_hash, in_sample
from estimator.calibration.training import fit_training
from estimator.catalog.fitted import FIT_FILE, Fit, Spreads, shipped
from estimator.catalog.schema import Run
from estimator.evidence import predictions
from estimator.evidence.measured import setup_of, speed_on
from estimator.evidence.predictions import SHUFFLES, Cells


def calibrate(progress: Callable[[int, int], None]) -> None:
    os.environ.pop(catalog.TEAM_VARIABLE, None)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers: sums then add up in one order
    cells: Cells = {}
    every = list(folds.folds())
    with ProcessPoolExecutor(min(8, os.cpu_count() or 1), get_context("spawn")) as workers:
        whole = workers.submit(fit_training, folds.training_runs(), folds.unfitted())
        for done, found in enumerate(workers.map(folds.predict, every), 1):
            cells |= found
            progress(done, len(every))
    cells |= _rl_predictions(whole.result()) | _unnamed_predictions(whole.result())
    fit = replace(fit_rl(catalog.rl_runs(), whole.result()), spreads=_spreads(cells), inputs_hash=evidence_hash())
    implied = [implied_by(run, fit) for run in catalog.finished_runs() if run.is_complete]
    cells |= _finished_predictions(implied, fit)
    FIT_FILE.write_text(fit_finished(implied, fit).to_json(), encoding="utf-8")
    shipped.cache_clear()
    predictions.write(cells | in_sample(shipped()), fit.inputs_hash)


def _rl_predictions(fit: Fit) -> Cells:
    runs = catalog.rl_runs()
    without = {model: fit_rl([run for run in runs if run.model != model], fit) for model in {run.model for run in runs}}
    return {
        ("rl_runs", index, "predicted"): speed_on(run.fields, without[run.model]).step_seconds
        for index, run in enumerate(runs)
    }


def _unnamed_predictions(fit: Fit) -> Cells:
    """Of the stacks with no row, which no fit sees."""
    rows = [(index, run) for index, run in enumerate(catalog.runs()) if run.is_timed and not run.has_row]
    return {("runs", index, "new_framework"): speed_on(run.fields, fit).benchmark for index, run in rows}


def _finished_predictions(implied: Sequence[Implied], fit: Fit) -> Cells:
    """Both the planning factor and the width of the range are fitted without the run."""
    cells: Cells = {}
    for row in implied:
        calculation = calculate(setup_of(row.run.fields), fit_finished(others(implied, row), fit))
        index = catalog.finished_runs().index(row.run)
        for column, amounts in (
            ("predicted", calculation.totals.expected),
            ("p10", calculation.p10),
            ("p90", calculation.p90),
        ):
            cells["finished_runs", index, column] = cast(Amounts, amounts).gpu_hours
    return cells


def _spreads(cells: Cells) -> Spreads:
    def spread(columns: Sequence[str], keep: Callable[[Run], bool]) -> float:
        timed = [(index, run) for index, run in enumerate(catalog.runs()) if keep(run)]
        rows = [
            (run, cells[key])
            for index, run in timed
            for column in columns
            if (key := ("runs", index, column)) in cells and run.is_timed
        ]
        errors = [log(predicted / (run.tokens_per_s_per_gpu or 0)) for run, predicted in rows]
        return robust_spread(errors, [run.group for run, _ in rows])

    def grpo(placement: str) -> float:
        rows = [(index, run) for index, run in enumerate(catalog.rl_runs()) if run.placement == placement]
        errors = [log(cells["rl_runs", index, "predicted"] / run.step_seconds) for index, run in rows]
        return robust_spread(errors, [run.group for _, run in rows])

    def is_dense(run: Run) -> bool:
        return not catalog.model(run.model).architecture.moes

    named, sparse = spread(SHUFFLES, is_dense), spread(SHUFFLES, lambda run: not is_dense(run))
    others = spread(["new_framework"], is_dense), spread(["new_generation"], is_dense)
    return Spreads(named, *others, grpo("colocated"), grpo("async"), sparse / named)
