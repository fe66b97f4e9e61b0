from collections import Counter

import numpy as np
import pytest

from estimator import catalog
from estimator.calibration import folds, inputs
from estimator.calibration.finished import Implied, fit_finished
from estimator.calibration.solver import solve
from estimator.catalog.constants import PRIORS, Prior
from estimator.catalog.fitted import shipped
from estimator.evidence import accuracy, predictions


def test_the_fit_is_not_stale():
    assert shipped().inputs_hash == predictions.inputs_hash() == inputs.inputs_hash(), "run: llm-estimator calibrate"


def test_the_hash_notices_a_changed_run(monkeypatch):
    first, *others = catalog.runs()
    monkeypatch.setattr(catalog, "runs", lambda: [first.model_copy(update={"tokens_per_s_per_gpu": 1.0}), *others])
    assert inputs.inputs_hash() != shipped().inputs_hash


def test_every_constant_is_within_its_bounds():
    assert shipped().constants.keys() == PRIORS.keys()
    assert all(PRIORS[name].bounds[0] <= value <= PRIORS[name].bounds[1] for name, value in shipped().constants.items())


def test_out_of_sample_accuracy():
    speed, grpo, whole = accuracy.speed_error(named_framework=True), accuracy.grpo_error(), accuracy.coverage()[0]
    assert (speed.median <= 0.10, speed.p90 <= 0.32, grpo.median <= 0.2, grpo.p90 <= 0.5) == (True,) * 4
    assert whole.under_p90 >= 0.83


def test_each_way_of_folding_leaves_every_group_out_once():
    left_out = Counter((fold.column, group) for fold in folds.folds() for group in fold.left_out)
    timed = {run.group for run in catalog.runs() if run.is_benchmark}
    assert {left_out[column, group] for column in predictions.COLUMNS[:5] for group in timed} == {1}


def test_a_fold_never_sees_what_it_predicts_and_gives_the_stored_figures(monkeypatch):
    fold, seen, fit_training = next(folds.folds()), set(), folds.fit_training

    def watched(runs, priors):
        seen.update(run.group for run in runs)
        return fit_training(runs, priors)

    monkeypatch.setattr(folds, "fit_training", watched)
    ratios = [value / predictions.stored()[key] for key, value in folds.predict(fold).items()]
    assert seen.isdisjoint(fold.left_out)
    assert np.median(np.abs(np.log(ratios))) < 0.01


def test_the_solver_recovers_a_constant_despite_an_outlier():
    prior = Prior(meaning="slope", prior=1, bounds=(0.1, 10))
    measured = np.array([3.0] * 19 + [300])
    found = solve({"k": prior}, [{}] * 20, np.ones(20), lambda columns: np.log(columns["k"] / measured), 0.04)
    assert found.constants["k"] == pytest.approx(3, rel=0.01)


def test_planning_factors_shrink_and_leave_out_partial_totals():
    ordinary = [run for run in catalog.finished_runs() if not run.covers and run.is_complete]
    runs = list({run.group: run for run in ordinary}.values())
    partial = next(run for run in catalog.finished_runs() if run.covers)
    rows = [
        Implied(run, key, factor)
        for run, (key, factor) in zip(runs, [("hopper", 0.4), ("ampere", 0.9)] * 2, strict=False)
    ]
    fit = fit_finished([*rows, Implied(partial, "hopper", 0.01)], shipped())
    assert fit.planning_factor("hopper") == pytest.approx((0.4 * 0.6) ** 0.5)  # two runs, and two at the pooled 0.6
    assert fit.planning_factor("blackwell") == fit.planning_factor("hopper")
