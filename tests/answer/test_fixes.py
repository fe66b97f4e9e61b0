import pytest

from estimator import estimate
from estimator.answer.fixes import fixes_for
from estimator.answer.sweeps import against_gpus, against_mfu, tunings
from tests.samples import WORKED, WORKED_GPU_HOURS

TUNE = {"stage": "sft", "model": "llama-3.1-8b"}


@pytest.mark.parametrize(
    ("fields", "offered"),
    [
        (TUNE | {"gpus": 1}, {"LoRA", "8-bit optimizer"}),
        (TUNE | {"model": "qwen3-32b", "tuning": "lora", "gpu": "rtx-4090", "gpus": 2}, {"QLoRA", "4 GPUs"}),
        (
            TUNE | {"tuning": "lora", "gpus": 1, "seq_len": "32K", "recompute": "none"},
            {"Full recomputation", "Length 8,192"},
        ),
        (TUNE | {"tuning": "lora", "gpus": 1, "seq_len": "64K", "loss": "plain"}, {"Chunked loss"}),
        ({"gpus": 8, "tp": 1, "pp": 1, "cp": 1, "sharding": "none"}, {"Search the layout"}),
    ],
)
def test_every_fix_fits(fields, offered):
    result = estimate(**fields)
    fixes = fixes_for(result)
    assert not result.fits
    assert offered <= {fix.label for fix in fixes}
    assert all(estimate(result.link, **fix.changes).fits for fix in fixes)


def test_a_larger_card_does_not_inherit_the_rate_typed_for_the_smaller():
    result = estimate(**TUNE, tuning="lora", gpu="t4", gpus=1, price=0.01)
    larger = next(fix for fix in fixes_for(result) if "gpu" in fix.changes)
    assert estimate(result.link, **larger.changes).price > 0.01


def test_a_job_that_fits_needs_no_fix():
    assert fixes_for(estimate()) == []


def test_sweeps_at_a_typed_mfu():
    result = estimate(**WORKED)
    assert [point.gpus for point in against_gpus(result)] == [64, 128, 256, 512, 1024, 2048, 4096]
    assert [point.gpu_hours for point in against_gpus(result)] == pytest.approx([WORKED_GPU_HOURS] * 7)
    assert against_mfu(result)[0][:3] == pytest.approx((20, 2 * WORKED_GPU_HOURS / 512, 2 * WORKED_GPU_HOURS))


def test_the_gpu_sweep_shows_what_does_not_fit_and_where_scaling_falls_off():
    points = against_gpus(estimate(model="llama-3.1-70b", tokens="10B", gpus=64, network_gbit_per_node=100))
    assert (points[0].fits, points[-1].fits) == (False, True)
    assert points[-1].gpu_hours > points[3].gpu_hours


def test_tunings_at_their_own_workloads_or_at_mine():
    result = estimate(**TUNE, tuning="lora", seq_len=2048, gpus=64)

    def workloads(same):
        return [(one.setup.workload.tokens, one.setup.workload.seq_len) for one in tunings(result, same)]

    assert workloads(False) == [(400e6, 8192), (10e6, 4096), (10e6, 4096)]
    assert workloads(True) == [(10e6, 2048)] * 3
    assert tunings(result, True)[1].gpus == 1
