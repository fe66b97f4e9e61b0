import pytest

from estimator import InputError, Scenario, catalog, estimate, plan
from estimator.answer.result import estimate_all
from estimator.planning.options import frontier, is_thin, plan_for
from estimator.planning.terms import Terms

JOB = {"model": "llama-3.1-70b", "tokens": "2T"}


def test_options_fit_meet_the_deadline_come_cheapest_first_and_open_the_same():
    options = plan(**JOB, deadline_days=30)
    priced = [option.cost_usd for option in options if option.cost_usd]
    assert [option.cost_usd for option in options] == sorted(priced) + [None] * (len(options) - len(priced))
    assert len({option.gpu for option in options}) >= 8
    for option in options:
        assert option.fits
        assert option.wall_hours_p90 <= 30 * 24
        assert option.gpus % catalog.accelerator(option.gpu).gpus_per_node == 0
        assert estimate(option.link).figures() == option.figures()


@pytest.mark.parametrize(
    ("job", "days"),
    [
        (JOB, 60),
        ({"model": "qwen3-30b-a3b", "tokens": "1T"}, 20),
        ({"stage": "sft", "model": "qwen3-32b"}, 0.2),
        ({"stage": "sft", "tuning": "lora", "model": "llama-3.1-70b"}, 1),
    ],
)
def test_the_cheapest_option_is_close_to_that_of_trying_every_whole_node(job, days):
    counts = [*range(1, 8), *range(8, 2049, 8)]
    every = estimate_all([Scenario.parse(job | {"gpu": "h100-sxm", "gpus": gpus}) for gpus in counts])
    cheapest = min(one.cost_usd for one in every if one.fits and one.wall_hours_p90 <= 24 * days)
    assert plan(**job, deadline_days=days, only="h100-sxm")[0].cost_usd <= 1.02 * cheapest


def test_narrowing_a_cap_own_prices_and_a_budget():
    options = plan(**JOB, budget_usd="2M", only="h100-sxm, B200, h100-96gb", max_gpus=1000, prices={"h100-sxm": 1.25})
    assert {option.price for option in options if option.gpu == "h100-sxm"} == {1.25}
    assert {option.gpu for option in options} <= {"h100-sxm", "b200"}
    assert all(option.gpus <= 1000 and option.cost_usd_p90 <= 2e6 for option in options)


def test_nothing_beats_the_frontier_and_thin_evidence_is_marked():
    options = plan(**JOB, deadline_days=30, only="h100-sxm,b200,gh200")
    for best in frontier(options):
        assert not any(o.cost_usd_p90 < best.cost_usd_p90 and o.wall_hours_p90 < best.wall_hours_p90 for o in options)
    assert {is_thin(option) for option in options if option.gpu == "gh200"} == {True}
    assert not is_thin(next(option for option in options if option.gpu == "h100-sxm"))


@pytest.mark.parametrize(
    ("terms", "advice"),
    [
        ({"deadline_days": 10, "max_gpus": 512}, "needs a deadline of"),
        ({"budget_usd": 1000}, "needs a budget of"),
        ({"deadline_days": 9, "max_gpus": 2}, "fits the job in memory"),
    ],
)
def test_the_nearest_miss_says_what_would_have_to_give(terms, advice):
    found = plan_for(Scenario.parse(JOB), Terms.parse(terms))
    assert (found.options, advice in found.advice) == ([], True)
    assert found.nearest_miss.gpus <= terms.get("max_gpus", 2**17)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"deadline_days": None}, "give a deadline, a budget or both"),
        ({"only": "h1000"}, "only: 'h1000'"),
        ({"prices": "h100-sxm"}, "prices: 'h100-sxm' is not an accelerator and its price"),
        ({"price": 2}, "price: belongs to one accelerator"),
        ({"gpus": 8}, "gpus: a plan chooses the hardware"),
        ({"model": "lama"}, "model: 'lama'"),
        ({"tp": 3}, "tp: 3 does not divide"),
    ],
)
def test_refusals(fields, message):
    with pytest.raises(InputError, match=message):
        plan(**JOB | {"deadline_days": 30} | fields)
