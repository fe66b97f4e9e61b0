import pytest

from estimator import estimate
from estimator.answer.sweeps import against_gpus, against_mfu
from tests.samples import WORKED, WORKED_GPU_HOURS


def test_sweeps_at_a_typed_mfu():
    result = estimate(**WORKED)
    assert [point.gpus for point in against_gpus(result)] == [64, 128, 256, 512, 1024, 2048, 4096]
    assert [point.gpu_hours for point in against_gpus(result)] == pytest.approx([WORKED_GPU_HOURS] * 7)
    assert against_mfu(result)[0][:3] == pytest.approx((20, 2 * WORKED_GPU_HOURS / 512, 2 * WORKED_GPU_HOURS))


def test_the_gpu_sweep_shows_what_does_not_fit_and_where_scaling_falls_off():
    points = against_gpus(estimate(model="llama-3.1-70b", tokens="10B", gpus=64, network_gbit_per_node=100))
    assert (points[0].fits, points[-1].fits) == (False, True)
    assert points[-1].gpu_hours > points[3].gpu_hours


def test_a_job_in_steps_does_the_same_work_on_every_count():
    job = estimate(
        stage="sft",
        model="qwen3-0.6b",
        framework="trl",
        gpus=1,
        steps=100,
        micro_batch=2,
        accumulation_steps=4,
        seq_len=1024,
    )
    assert [point.calculation.trained_tokens for point in against_gpus(job)] == pytest.approx([100 * 8 * 1024] * 4)
