"""From benchmark speed to planned speed, and from that to hours."""

from estimator.base.trail import Topic, formulas_of

formula = formulas_of(Topic.TIME)


@formula("Planned speed", "token/s/GPU", "derived")
def planned_speed(benchmark_speed: float, planning_factor_pct: float, goodput: float) -> float:
    return benchmark_speed * planning_factor_pct / 100 * goodput


@formula("MFU", "%")
def mfu_pct(planned_speed: float, flops_per_token: float, peak_tflops: float) -> float:
    """Of the dense BF16 peak, at any precision. Recomputation is never counted."""
    return 100 * planned_speed * flops_per_token / (peak_tflops * 1e12)


@formula("Achieved per GPU", "TFLOP/s")
def achieved_tflops(peak_tflops: float, mfu_pct: float) -> float:
    return peak_tflops * mfu_pct / 100


@formula("Achieved by the cluster", "TFLOP/s")
def cluster_tflops(achieved_tflops: float, gpus: float) -> float:
    return achieved_tflops * gpus


@formula("Unit check: TFLOP/s per GPU over FLOPs per token", "token/s/GPU")
def tokens_per_s_per_gpu(achieved_tflops: float, flops_per_token: float) -> float:
    return achieved_tflops * 1e12 / flops_per_token


@formula("Running time", "h")
def running_hours(trained_tokens: float, gpus: float, tokens_per_s_per_gpu: float) -> float:
    return trained_tokens / (gpus * tokens_per_s_per_gpu) / 3600


@formula("Wall time", "h")
def wall_hours(startup_minutes: float, running_hours: float, runtime_buffer_pct: float) -> float:
    """A typed MFU is end to end, so has no start-up."""
    return (startup_minutes / 60 + running_hours) * (1 + runtime_buffer_pct / 100)


@formula("Wall time at P10", "h", "derived")
def wall_hours_p10(wall_hours: float, p10_factor: float) -> float:
    return wall_hours * p10_factor


@formula("Wall time at P90", "h", "derived")
def wall_hours_p90(wall_hours: float, p90_factor: float) -> float:
    return wall_hours * p90_factor
