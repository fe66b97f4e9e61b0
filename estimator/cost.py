"""From hours to money. Cost is GPU rental only: no storage, networking or failed runs."""

from estimator.arrays import Num
from estimator.trail import formula


@formula("GPUs billed", "GPU")
def billed_gpus(gpus: Num, reward_gpus: Num) -> Num:
    return gpus + reward_gpus


@formula("GPU-hours", "GPU-hour")
def gpu_hours(billed_gpus: Num, wall_hours: Num) -> Num:
    return billed_gpus * wall_hours


@formula("GPU-hours, worked from FLOPs instead", "GPU-hour")
def gpu_hours_from_flops(
    total_flops: Num, achieved_tflops: Num, gpus: Num, billed_gpus: Num, startup_minutes: Num, runtime_buffer_pct: Num
) -> Num:
    return (total_flops / (achieved_tflops * 1e12) / 3600 * billed_gpus / gpus + billed_gpus * startup_minutes / 60) * (
        1 + runtime_buffer_pct / 100
    )


@formula("Cost", "USD")
def cost_usd(gpu_hours: Num, price: Num, cost_buffer_pct: Num) -> Num:
    return gpu_hours * price * (1 + cost_buffer_pct / 100)


@formula("GPU-hours at P10", "GPU-hour", "finished-runs")
def gpu_hours_p10(gpu_hours: Num, p10_factor: Num) -> Num:
    return gpu_hours * p10_factor


@formula("GPU-hours at P90", "GPU-hour", "finished-runs")
def gpu_hours_p90(gpu_hours: Num, p90_factor: Num) -> Num:
    return gpu_hours * p90_factor


@formula("Cost at P10", "USD", "finished-runs")
def cost_usd_p10(cost_usd: Num, p10_factor: Num) -> Num:
    return cost_usd * p10_factor


@formula("Cost at P90: the budget", "USD", "finished-runs")
def cost_usd_p90(cost_usd: Num, p90_factor: Num) -> Num:
    return cost_usd * p90_factor
