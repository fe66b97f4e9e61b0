from random import Random

import pytest

from estimator import InputError, estimate
from estimator.advice.ranking import advice_for
from estimator.answer.cautions import is_thin
from estimator.answer.managed import managed_offers
from estimator.presentation import advice_rows
from estimator.scenario.keys import LAYOUT

TUNED = {
    "stage": "sft",
    "tuning": "lora",
    "model": "qwen3-8b",
    "framework": "trl",
    "gpus": 1,
    "examples": 50_000,
    "example_len": 400,
}
PADDED = TUNED | {"packing": False, "padding": "fixed", "seq_len": 4096}
TOO_BIG = TUNED | {"gpu": "rtx-3090", "price": 0.3, "micro_batch": 16, "recompute": "none", "packing": False}


@pytest.mark.parametrize(
    "job", [PADDED, TOO_BIG, {"model": "llama-3.1-70b", "tokens": "1T", "gpus": 512}], ids=["padded", "too big", "70B"]
)
def test_each_row_is_what_its_link_gives_and_is_likely_to_fit(job):
    before = estimate(**job)
    found = advice_for(before)
    assert 0 < len(found) <= 7
    assert [one.changes_result for one in found] == sorted(one.changes_result for one in found)
    for one in found:
        assert (
            estimate(one.result.link).figures() == estimate(before.link, **one.keys).figures() == one.result.figures()
        )
        assert one.result.fit_probability >= 0.75
        assert (
            not before.fits
            or one.result.cost_usd <= 0.95 * before.cost_usd
            or one.result.wall_hours <= 0.6 * before.wall_hours
        )


def test_a_row_names_the_option_in_the_users_own_stack():
    for framework, option in (("trl", "packing: true"), ("axolotl", "sample_packing: true")):
        job = estimate(**PADDED | {"framework": framework})
        assert any(option in advice_rows.options(job, one) for one in advice_for(job))


def test_what_may_alter_the_model_stands_apart():
    found = advice_for(estimate(stage="sft", model="qwen3-8b", framework="trl", gpus=1, gpu="l40s"))
    assert {one.changes_result for one in found if "tuning" in one.keys or one.keys.get("precision") == "fp8"} == {True}


def test_a_safe_change_keeps_a_batch_that_was_set():
    job = estimate(**TUNED, micro_batch=1, accumulation_steps=32, recompute="full", seq_len=1024)
    assert {one.result.layout["global_batch"] for one in advice_for(job) if not one.changes_result} == {32}


def test_cards_that_are_owned_stay_and_time_is_what_is_saved():
    job = estimate(**PADDED, owned=True, gpu="l40s")
    found = advice_for(job)
    assert {(one.result.gpu, one.result.gpus) for one in found} == {("l40s", 1)}
    assert found[0].result.wall_hours < 0.25 * job.wall_hours


def drawn(seed):
    random = Random(seed)
    job = {
        "stage": random.choice(["sft", "sft", "dpo"]),
        "tuning": random.choice(["lora", "qlora", "full"]),
        "examples": 100_000,
    }
    job |= {
        "model": random.choice(["qwen3-1.7b", "llama-3.1-8b", "qwen3-14b"]),
        "framework": random.choice(["trl", "axolotl", "llama-factory"]),
    }
    job |= {"gpu": random.choice(["h100-sxm", "a100-80gb", "h200"]), "gpus": random.choice([2, 4, 8]), "seq_len": 2048}
    job |= {"example_len": random.choice([200, 900]), "packing": False, "padding": random.choice(["fixed", "longest"])}
    return job | random.choice([{}, {"micro_batch": 1, "recompute": "full"}])


def single_changes(job):
    """These are written out here, and not taken from the advice's own list."""
    free = dict.fromkeys(LAYOUT)
    yield from (
        {"packing": True, "padding": None},
        {"padding": "longest"},
        {"kernels": "fused"},
        {"recompute": "none"},
        free,
    )
    yield from ({"micro_batch": size} for size in (2, 4, 8, 16))
    yield from (free | {"gpus": gpus} for gpus in (1, job["gpus"] // 2, 2 * job["gpus"]))
    yield from (free | {"gpu": gpu} for gpu in ("h100-sxm", "a100-80gb", "a100-40gb", "l40s", "h200", "b200"))
    yield from (free | {"framework": name} for name in ("trl", "axolotl", "llama-factory"))
    yield from ({"provider": name} for name in ("Lambda", "RunPod", "Vast.ai", "DataCrunch"))
    yield {"pricing": "spot"}


@pytest.mark.parametrize("seed", range(12))
def test_no_single_change_beats_the_first_row_by_more_than_5_percent(seed):
    before = estimate(**(job := drawn(seed)))
    first, costs = advice_for(before)[0], []
    for change in single_changes(job):
        try:
            other = estimate(**job | change)
        except InputError:  # such as a provider that lacks this card
            continue
        costs += [other.cost_usd] if other.fit_probability >= 0.75 and not is_thin(other.calculation) else []
    assert len(costs) > 3
    assert (first.changes_result, first.result.cost_usd <= 1.05 * min(costs)) == (False, True)


def test_a_managed_service_is_priced_for_the_same_job_with_its_minimum():
    """Together lists LoRA of Llama 3.1 8B at $0.34 for a million tokens, and at least $4."""
    job = {"stage": "sft", "tuning": "lora", "model": "llama-3.1-8b", "epochs": 2}
    small, large = (
        {one.price.provider: one.usd for one in managed_offers(estimate(**job, tokens=tokens))}
        for tokens in ("1M", "100M")
    )
    assert (small["Together"], large["Together"]) == pytest.approx((4, 68))
    assert managed_offers(estimate(model="llama-3.1-8b")) == []
