import pytest

from estimator import InputError, Scenario, plan
from estimator.catalog.constants import SCALING_LAWS
from estimator.planning.reservation import reservation_of
from estimator.planning.size import optimal_params, purchases
from estimator.planning.terms import Terms
from tests.samples import WORKED, WORKED_GPU_HOURS


def bought(**terms):
    return purchases(Scenario.parse({}), Terms.parse(terms))


@pytest.mark.parametrize(("law", "tokens_per_param"), [("epoch", 18), ("hoffmann", 59)])
def test_the_laws_at_chinchillas_own_compute(law, tokens_per_param):
    params = optimal_params(SCALING_LAWS[law], 5.76e23)
    assert 5.76e23 / (6 * params**2) == pytest.approx(tokens_per_param, abs=0.6)


@pytest.mark.parametrize(("budget", "days"), [(500, 2), (2e4, 365), (2e5, 42), (5e7, 90)])
def test_a_budget_is_nearly_spent_at_p90_within_the_deadline(budget, days):
    (best,) = bought(budget_usd=budget, deadline_days=days)
    assert 0.9 * budget < best.result.cost_usd_p90 <= budget
    assert (best.result.fits, best.result.wall_hours_p90 <= 24 * days) == (True, True)
    assert 14 < best.tokens / best.params < 32


def test_serving_pays_for_a_smaller_model_of_the_same_loss():
    best, smaller = bought(budget_usd=2e5, served_tokens="5T")
    assert (smaller.params < best.params, smaller.tokens > best.tokens) == (True, True)
    assert smaller.loss == pytest.approx(best.loss, abs=1e-3)
    assert smaller.lifetime_usd < best.lifetime_usd
    assert best.serving_usd == pytest.approx(2 * best.params * 5e12 / (989e12 * 0.25) / 3600 * best.result.price)
    assert len(bought(budget_usd=2e5, served_tokens=1000)) == 1


def test_a_budget_too_small_for_the_law_is_refused():
    with pytest.raises(InputError, match="budget_usd"):
        bought(budget_usd=1, deadline_days=0.001)


def test_a_reservation():
    terms = Terms.parse({"reserved_gpus": 512, "reserved_days": 20, "reserved_price": 1.5, "spare_nodes": 2})
    offer = reservation_of(Scenario.parse(WORKED), terms)
    assert offer.bill_usd == 528 * 480 * 1.5
    assert offer.used_share == pytest.approx(WORKED_GPU_HOURS / (528 * 480))
    assert offer.days_left == pytest.approx(20 - WORKED_GPU_HOURS / 512 / 24)
    assert offer.break_even == pytest.approx(1.5 * 528 / (2 * 512))
    predicted = reservation_of(Scenario.parse(WORKED | {"mfu_pct": None}), terms)
    assert predicted.days_left_p90 < 0 < predicted.days_left


def test_size_and_reservation_take_the_users_accelerator_and_price():
    mine = {"only": "B200", "prices": "b200:$2.10/hr"}
    (sized,) = plan(question="size", budget_usd="50K", **mine)
    (reserved,) = plan(question="reservation", reserved_gpus=8, reserved_days=9, reserved_price=2, max_gpus=4, **mine)
    assert [(one.gpu, one.price) for one in (sized, reserved)] == [("b200", 2.1)] * 2
    assert "Not used by this question: max_gpus." in reserved.warnings


def test_a_grant_of_gpu_hours_sizes_a_model_without_a_price():
    (sized,) = plan(question="size", budget_gpu_hours="20K", gpu="h800")
    assert (sized.cost_usd, 18_000 < sized.gpu_hours_p90 <= 20_000) == (None, True)
