"""The five public names."""

import pickle

import pytest

from estimator import InputError, Scenario, estimate, plan


@pytest.mark.parametrize("fields", [{}, {"stage": "grpo"}, {"stage": "dpo"}, {"peak_tflops": 312, "mfu_pct": 40}])
def test_an_estimate_crosses_a_process_boundary_whole(fields):
    result = estimate(**fields)
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


@pytest.mark.parametrize(
    "build", [lambda: Scenario(gpus=-1), lambda: Scenario.parse({"gpus": "x"}), lambda: estimate(gpus=0)]
)
def test_bad_input_is_an_input_error_however_it_is_given(build):
    with pytest.raises(InputError) as caught:
        build()
    assert pickle.loads(pickle.dumps(caught.value)).fields == ("gpus",)


def test_a_start_that_is_no_scenario_is_refused():
    for function in (estimate, plan):
        with pytest.raises(InputError, match="start from a Scenario or a link"):
            function({"gpus": 8})


def test_a_plan_starts_from_a_link_to_a_scenario_or_to_a_plan():
    terms = {"deadline_days": 30, "only": "b200"}
    direct = plan(model="qwen3-8b", **terms)[0].cost_usd
    assert plan("/pretraining?v=1&model=qwen3-8b", **terms)[0].cost_usd == direct
    assert plan("/plan?v=1&model=qwen3-8b&deadline_days=30&only=b200")[0].cost_usd == direct


def test_a_plan_answers_the_question_that_it_was_asked():
    (bought,) = plan(question="size", budget_usd="200K")
    assert 180_000 < bought.cost_usd_p90 <= 200_000
    (reserved,) = plan(question="reservation", reserved_gpus=24, reserved_days=9, reserved_price=2)
    assert reserved.gpus == 24
