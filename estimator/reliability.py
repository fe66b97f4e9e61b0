"""Goodput: the share of time that is not lost to checkpoints and failures."""

from typing import NamedTuple

from estimator.arrays import Num, minimum, sqrt, where
from estimator.catalog.constants import ASSUMED
from estimator.resolve import Setup
from estimator.trail import formula
from estimator.work import Method


class Reliability(NamedTuple):
    mtbf_hours: float
    interval_hours: float
    goodput: float


@formula("Size of a checkpoint", "GB", "bloom")
def checkpoint_gb(
    frozen: Num,
    adapter_params: Num,
    total_params: Num,
    checkpoint_weight_bytes: Num,
    master_bytes: Num,
    moment_bytes: Num,
) -> Num:
    """The trained weights and their optimizer state."""
    return where(frozen, adapter_params, total_params) * (checkpoint_weight_bytes + master_bytes + moment_bytes) / 1e9


@formula("Saving a checkpoint", "s", "bloom")
def save_seconds(checkpoint_gb: Num, gpus: Num, save_gb_s_per_gpu: Num, storage_gb_s: Num) -> Num:
    return checkpoint_gb / minimum(gpus * save_gb_s_per_gpu, storage_gb_s)


@formula("Time between failures", "h", "meta-reliability")
def mtbf_hours(mtbf_gpu_hours: Num, gpus: Num) -> Num:
    return mtbf_gpu_hours / gpus


@formula("Best checkpoint interval", "h", "meta-reliability")
def interval_hours(save_seconds: Num, mtbf_hours: Num) -> Num:
    """Young and Daly's."""
    return sqrt(2 * save_seconds / 3600 * mtbf_hours)


@formula("Goodput", "share", "meta-reliability")
def goodput(save_seconds: Num, interval_hours: Num, restart_minutes: Num, mtbf_hours: Num) -> Num:
    """A failure costs a restart and half an interval. Meta's formula to first order, in a form that stays above 0."""
    return 1 / (
        (1 + save_seconds / 3600 / interval_hours) * (1 + (restart_minutes / 60 + interval_hours / 2) / mtbf_hours)
    )


@formula("Expected interruptions", "interruption", "meta-reliability")
def interruptions(running_hours: Num, mtbf_hours: Num) -> Num:
    return running_hours / mtbf_hours


def reliability_of(setup: Setup, method: Method, gpus: int) -> Reliability:
    if not setup.checkpoint_gb:
        state = ASSUMED.checkpoint_weight_bytes, method.master_bytes, method.moment_bytes
        setup.derive(
            "checkpoint_gb", checkpoint_gb(method.frozen, max(1, method.adapter_params), setup.total_params, *state)
        )
    if not setup.save_seconds:
        rates = ASSUMED.save_gb_s_per_gpu, ASSUMED.storage_gb_s
        setup.derive("save_seconds", save_seconds(setup.checkpoint_gb, gpus, *rates))
    between = mtbf_hours(setup.mtbf_gpu_hours, gpus)
    interval = interval_hours(setup.save_seconds, between)
    return Reliability(between, interval, goodput(setup.save_seconds, interval, setup.restart_minutes, between))
