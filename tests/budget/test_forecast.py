"""A run under way, and the rest of the bill."""

import pytest

from estimator import estimate
from estimator.catalog.fitted import shipped
from tests.samples import WORKED, WORKED_GPU_HOURS

JOB = {"model": "llama-3.1-8b", "tokens": "2T", "gpus": 256, "seq_len": 8192}
STEADY_HOURS = 2e12 / 1.4e6 / 3600


def test_a_pilot_on_the_jobs_own_gpus_takes_upkeep_and_goodput_only():
    result = estimate(**JOB, pilot_tokens_per_s=1.4e6, upkeep_pct=5, startup_minutes=0)
    assert result.wall_hours == pytest.approx(STEADY_HOURS / 0.95 / result.calculation.outlook.reliability.goodput)
    assert result.wall_hours_p10 >= STEADY_HOURS * (1 - 1e-9)
    smaller = estimate(**JOB, pilot_tokens_per_s=1.4e6 / 32, pilot_gpus=8)
    assert smaller.wall_hours_p90 / smaller.wall_hours > result.wall_hours_p90 / result.wall_hours


def test_a_pilot_is_set_aside_when_the_card_changes_and_keeps_its_count():
    link = estimate(**JOB, pilot_tokens_per_s=1.4e6).link
    moved = estimate(link, gpu="b200")
    assert ("set aside" in moved.warnings[0], moved.wall_hours) == (True, estimate(**JOB, gpu="b200").wall_hours)
    assert estimate(link, gpus=512).scenario.pilot_gpus == 256


def test_a_rate_per_gpu_typed_as_the_whole_is_named():
    assert "the rate per GPU" in " ".join(estimate(**JOB, pilot_tokens_per_s=5500).warnings)


def test_half_done_in_ten_days_leaves_ten():
    result = estimate(**JOB, done_tokens="1T", elapsed_hours=245, start_date="2027-02-20", startup_minutes=0)
    assert (result.remaining_hours, result.finish_date) == (pytest.approx(245), "2027-03-12")
    assert result.remaining_hours_p10 <= 245 < result.remaining_hours_p90


def test_the_range_follows_the_jobs_risk():
    dense, moe = (
        estimate(model=model, gpu="b200", gpus=1024, tokens="2T") for model in ("llama-3.1-70b", "deepseek-v3")
    )
    assert moe.wall_hours_p90 / moe.wall_hours > 1.1 * dense.wall_hours_p90 / dense.wall_hours


def test_a_stack_measured_in_ordinary_use_takes_no_shortfall():
    job = {"stage": "sft", "model": "llama-3.1-8b", "gpus": 8}
    assert estimate(**job, framework="trl").calculation.outlook.shortfall_pct == 0
    assert estimate(**job, framework="megatron").calculation.outlook.shortfall_pct > 0


def test_llama_3_1s_model_card():
    """30.84M GPU-hours at 700 W came to 8,930 t of CO2, which implies 414 g a kWh with the PUE taken as 1."""
    result = estimate(
        model="llama-3.1-405b", tokens="15.6T", seq_len=8192, gpus=16384, mfu_pct=40, pue=1, grid_g_per_kwh=414
    )
    assert result.energy_kwh / result.gpu_hours == pytest.approx(0.7)
    assert result.co2_kg / result.gpu_hours * 30.84e6 == pytest.approx(8930e3, rel=0.002)


def test_storage_other_costs_and_a_currency():
    bill = {"checkpoints_kept": 10, "checkpoint_gb": 100, "storage_per_tb_month": 20, "other_costs": "Data: 1K"}
    result = estimate(**WORKED, **bill, currency="EUR", usd_per_currency=1.5)
    storage = 1.5 * 20 * WORKED_GPU_HOURS / 512 / 730
    assert (result.cost_usd, result.storage_usd) == pytest.approx((3 * WORKED_GPU_HOURS, storage))
    assert result.total_usd == pytest.approx(3 * WORKED_GPU_HOURS + storage + 1500)


def test_pretrainings_shortfall_is_worked_by_hand():
    """An H100 has 989 TFLOP/s on 3,350 GB/s. At 50% of that peak on 64 GPUs, the demand is 0.5 × 295 × 64 / 128."""
    result = estimate(model="llama-3.1-8b", gpus=64, vendor_mfu_pct=50)
    weights = shipped().pretraining.excess
    excess = 73.8 * weights["demand"] / (1 + 8.03 * weights["active_billions"])
    assert result.calculation.outlook.shortfall_pct == pytest.approx(100 * excess / (1 + excess), rel=0.002)


def test_a_large_model_falls_less_short_and_the_tokens_do_not_matter():
    """Meta's cards for Llama 2 and Llama 3 both have the 70B nearer to its peak than the smallest."""
    job = {"gpus": 512, "vendor_mfu_pct": 40}
    small, large, longer = (
        estimate(**job, model=model, tokens=tokens).calculation.outlook.shortfall_pct
        for model, tokens in (("llama-3.1-8b", "1T"), ("llama-3.1-70b", "1T"), ("llama-3.1-70b", "15T"))
    )
    assert small > large == longer


def test_only_software_a_year_older_than_every_benchmark_falls_further_short():
    year, month = shipped().software_dates[0].split("-")
    job = {"model": "llama-2-70b", "gpu": "a100-80gb", "gpus": 512, "vendor_mfu_pct": 40}
    today, oldest, older = (
        estimate(**job, software_date=date).calculation.outlook.shortfall_pct
        for date in (None, f"{year}-{month}", f"{int(year) - 1}-{month}")
    )
    assert today == oldest < older


def test_the_shortfall_is_not_extrapolated_past_the_finished_runs():
    """A TPU v6e has nearly twice an H100's FLOP/s for its bandwidth, and no finished run has more than an H100."""
    h100, tpu = (
        estimate(model="llama-3.1-8b", gpu=gpu, gpus=2048, vendor_mfu_pct=60).calculation.outlook.shortfall_pct
        for gpu in ("h100-sxm", "tpu-v6e")
    )
    assert tpu == h100 < 60
