from collections import Counter
from itertools import cycle

import numpy as np
import pytest

from estimator import catalog
from estimator.calibration import folds, staleness
from estimator.calibration.finished import Implied, fit_finished
from estimator.calibration.solver import solve
from estimator.catalog.constants import ASSUMED, PRIORS, Prior
from estimator.catalog.fitted import shipped
from estimator.evidence import accuracy, predictions
from estimator.layout import search
from estimator.step import communication


def test_the_fit_is_not_stale_even_with_an_unrelated_card_added(monkeypatch):
    known = catalog.accelerators()
    added = known["t4"].model_copy(update={"id": "new-card", "measured_matmul_tflops": None})
    monkeypatch.setattr(catalog, "accelerators", lambda: known | {added.id: added})
    assert not staleness.is_stale(), "run: llm-estimator calibrate"


def test_a_changed_run_makes_the_fit_stale(monkeypatch):
    first, *others = catalog.runs()
    monkeypatch.setattr(catalog, "runs", lambda: [first.model_copy(update={"tokens_per_s_per_gpu": 1.0}), *others])
    assert staleness.is_stale()


def test_every_constant_is_within_its_bounds():
    assert shipped().constants.keys() == PRIORS.keys()
    assert all(PRIORS[name].bounds[0] <= value <= PRIORS[name].bounds[1] for name, value in shipped().constants.items())


def test_out_of_sample_accuracy():
    """Limits a little past today's figures, which docs/method.md has, so that a refit cannot lose much unseen."""
    speed, grpo = accuracy.speed_error(named_framework=True), accuracy.grpo_error()
    assert (speed.median <= 0.12, speed.p90 <= 0.45, grpo.median <= 0.22, grpo.p90 <= 0.6) == (True,) * 4
    assert all(one.under_p90 >= 0.8 * one.runs for one in map(accuracy.coverage_of, (True, False)))


def test_the_headroom_is_about_our_tested_error_in_memory():
    assert ASSUMED.headroom_share == pytest.approx(accuracy.memory_error().median, abs=0.02)


def test_a_formula_that_is_passed_the_wrong_constant_makes_the_fit_stale(monkeypatch):
    right = communication.exposed_seconds
    monkeypatch.setattr(
        communication, "exposed_seconds", lambda **given: right(**given | {"ep_exposed": given["pp_exposed"]})
    )
    try:
        assert staleness.is_stale()
    finally:
        search.forget()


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


def test_the_fit_recovers_how_a_models_size_eases_the_shortfall():
    """Runs made up so that a demand of 100 adds 80% to a small model's time, and half of that at 50B."""
    runs = {run.group: run for run in catalog.finished_runs() if run.gpus and run.gpu_hours and not run.covers}
    sizes = cycle((1, 10, 50, 400))
    rows = [
        Implied(run, 0.92 / (1 + 0.8 * 50 / (50 + size)), {"demand": 100, "active_billions": size}, True, 0.1, True)
        for run, size in zip(runs.values(), sizes, strict=False)
    ]
    assert fit_finished(rows, shipped()).pretraining.excess == pytest.approx(
        {"demand": 0.008, "active_billions": 1 / 50}, rel=0.01
    )


def test_the_shortfall_shrinks_to_its_prior_and_leaves_out_partial_totals():
    def rows(pretrains, factors):
        runs = {run.group: run for run in catalog.finished_runs() if run.pretrains == pretrains and not run.covers}
        named = [run for run in runs.values() if run.gpus and run.gpu_hours]
        return [Implied(run, factor, {"base": 1}, True, 0.1, True) for run, factor in zip(named, factors, strict=False)]

    partial = Implied(next(run for run in catalog.finished_runs() if run.covers), 0.01, {"base": 1}, True, 0.1, True)
    fitted = fit_finished([*rows(True, [0.4, 0.4, 0.4]), *rows(False, [0.5, 0.6]), partial], shipped()).pretraining
    factor = (1 - fitted.upkeep_share) / (1 + fitted.excess["base"])
    expected = (0.4**3 * ASSUMED.post_training_factor**0.5) ** (1 / 3.5)  # the prior is half a run
    assert factor == pytest.approx(expected, rel=1e-4)
