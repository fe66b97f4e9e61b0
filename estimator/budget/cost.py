"""From hours to money. Cost is GPU rental only: no storage, networking or failed runs."""

from estimator.base.trail import Topic, formulas_of

formula = formulas_of(Topic.COST)


@formula("GPUs billed", "GPU")
def billed_gpus(gpus: float, reward_gpus: float) -> float:
    return gpus + reward_gpus


@formula("GPU-hours", "GPU-hour")
def gpu_hours(billed_gpus: float, wall_hours: float) -> float:
    return billed_gpus * wall_hours


@formula("GPU-hours, worked from FLOPs instead", "GPU-hour")
def gpu_hours_from_flops(
    total_flops: float,
    achieved_tflops: float,
    gpus: float,
    billed_gpus: float,
    startup_minutes: float,
    runtime_buffer_pct: float,
) -> float:
    return (total_flops / (achieved_tflops * 1e12) / 3600 * billed_gpus / gpus + billed_gpus * startup_minutes / 60) * (
        1 + runtime_buffer_pct / 100
    )


@formula("Cost", "USD")
def cost_usd(gpu_hours: float, price: float, cost_buffer_pct: float) -> float:
    return gpu_hours * price * (1 + cost_buffer_pct / 100)


@formula("GPU-hours at P10", "GPU-hour", "derived")
def gpu_hours_p10(gpu_hours: float, p10_factor: float) -> float:
    return gpu_hours * p10_factor


@formula("GPU-hours at P90", "GPU-hour", "derived")
def gpu_hours_p90(gpu_hours: float, p90_factor: float) -> float:
    return gpu_hours * p90_factor


@formula("Cost at P10", "USD", "derived")
def cost_usd_p10(cost_usd: float, p10_factor: float) -> float:
    return cost_usd * p10_factor


@formula("Cost at P90: the budget", "USD", "derived")
def cost_usd_p90(cost_usd: float, p90_factor: float) -> float:
    return cost_usd * p90_factor
