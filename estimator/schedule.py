"""From benchmark speed to planned speed, and from that to hours."""

from estimator.arrays import Num
from estimator.catalog.constants import ASSUMED
from estimator.fitted import planning_key
from estimator.resolve import ASSUMPTION, FITTED
from estimator.stages.training import Training
from estimator.trail import formula


@formula("Planned speed", "token/s/GPU", "finished-runs")
def planned_speed(benchmark_speed: Num, planning_factor_pct: Num, goodput: Num) -> Num:
    return benchmark_speed * planning_factor_pct / 100 * goodput


@formula("MFU", "%")
def mfu_pct(planned_speed: Num, flops_per_token: Num, peak_tflops: Num) -> Num:
    """Of the dense BF16 peak, at any precision. Recomputation is never counted."""
    return 100 * planned_speed * flops_per_token / (peak_tflops * 1e12)


@formula("Achieved per GPU", "TFLOP/s")
def achieved_tflops(peak_tflops: Num, mfu_pct: Num) -> Num:
    return peak_tflops * mfu_pct / 100


@formula("Achieved by the cluster", "TFLOP/s")
def cluster_tflops(achieved_tflops: Num, gpus: Num) -> Num:
    return achieved_tflops * gpus


@formula("Unit check: TFLOP/s per GPU over FLOPs per token", "token/s/GPU")
def tokens_per_s_per_gpu(achieved_tflops: Num, flops_per_token: Num) -> Num:
    return achieved_tflops * 1e12 / flops_per_token


@formula("Running time", "h")
def running_hours(trained_tokens: Num, gpus: Num, tokens_per_s_per_gpu: Num) -> Num:
    return trained_tokens / (gpus * tokens_per_s_per_gpu) / 3600


@formula("Wall time", "h")
def wall_hours(startup_minutes: Num, running_hours: Num, runtime_buffer_pct: Num) -> Num:
    """A typed MFU is end to end, so has no start-up."""
    return (startup_minutes / 60 + running_hours) * (1 + runtime_buffer_pct / 100)


@formula("Wall time at P10", "h", "finished-runs")
def wall_hours_p10(wall_hours: Num, p10_factor: Num) -> Num:
    return wall_hours * p10_factor


@formula("Wall time at P90", "h", "finished-runs")
def wall_hours_p90(wall_hours: Num, p90_factor: Num) -> Num:
    return wall_hours * p90_factor


def planning_factor_pct(stage: Training) -> float:
    setup = stage.setup
    if setup.stage == "grpo":
        return setup.choose("planning_factor_pct", 100 * ASSUMED.rl_factor, ASSUMPTION)
    return setup.choose("planning_factor_pct", 100 * stage.fit.planning_factor(planning_key(setup)), FITTED)
