"""Benchmark speed: as predicted, or rescaled to a pilot run or a vendor's figure."""

from typing import NamedTuple

from estimator.base.arrays import minimum
from estimator.base.errors import InputError
from estimator.base.trail import Topic, formulas_of, recording
from estimator.stages.sizing import placements
from estimator.stages.training import Placement, Step, Training
from estimator.step.job import Limits, Pins

formula = formulas_of(Topic.SPEED)


@formula("Predicted speed", "token/s/GPU", "derived")
def predicted_speed(step_tokens: float, predicted_seconds: float, gpus: float) -> float:
    return step_tokens / (predicted_seconds * gpus)


@formula("Speed at the hardware's peak", "token/s/GPU")
def peak_speed(peak_flops: float, precision_gain: float, exact_flops_per_token: float) -> float:
    return peak_flops * precision_gain / exact_flops_per_token


@formula("The pilot's speed", "token/s")
def pilot_tokens_per_s(step_tokens: float, pilot_step_seconds: float) -> float:
    return step_tokens / pilot_step_seconds


@formula("Speed rescaled to the pilot", "token/s/GPU")
def piloted_speed(
    predicted_speed: float, pilot_tokens_per_s: float, pilot_gpus: float, predicted_for_pilot: float, peak_speed: float
) -> float:
    """By as much as the pilot differed from what is predicted on its own GPU count."""
    return minimum(peak_speed, predicted_speed * pilot_tokens_per_s / (pilot_gpus * predicted_for_pilot))


@formula("Speed at the vendor's MFU", "token/s/GPU")
def vendor_speed(peak_tflops: float, vendor_mfu_pct: float, flops_per_token: float) -> float:
    return peak_tflops * 1e12 * vendor_mfu_pct / 100 / flops_per_token


@formula("Step time at benchmark speed", "s")
def step_seconds(step_tokens: float, benchmark_speed: float, gpus: float) -> float:
    return step_tokens / (benchmark_speed * gpus)


class Speed(NamedTuple):
    """Tokens a second on each GPU."""

    benchmark: float
    peak: float  # the most that the hardware allows
    step_seconds: float
    pilot_gpus: int | None  # those that it was measured on, if it was


def speed_of(stage: Training, placement: Placement, step: Step) -> Speed:
    margins, hardware, gpus = stage.setup.margins, placement.job.hardware, placement.gpus
    speed = predicted_speed(step.tokens, step.seconds, gpus)
    peak = peak_speed(stage.gpu.bf16_tflops * 1e12, hardware.precision_gain, stage.work.exact_flops_per_token)
    pilot_gpus = margins.pilot_gpus
    if margins.vendor_mfu_pct:
        speed = vendor_speed(stage.setup.cluster.peak_tflops, margins.vendor_mfu_pct, stage.work.flops_per_token)
    elif margins.pilot_tokens_per_s or margins.pilot_step_seconds:
        pilot_gpus = pilot_gpus or gpus
        measured = margins.pilot_tokens_per_s or pilot_tokens_per_s(step.tokens, margins.pilot_step_seconds or 0)
        if measured / pilot_gpus > peak:
            field = "pilot_tokens_per_s" if margins.pilot_tokens_per_s else "pilot_step_seconds"
            raise InputError(f"is past the peak of {pilot_gpus:,} of these GPUs; check pilot_gpus", field)
        expected = speed if pilot_gpus == gpus else _predicted_on(stage, pilot_gpus)
        speed = piloted_speed(speed, measured, pilot_gpus, expected, peak)
    return Speed(speed, peak, step_seconds(step.tokens, speed, gpus), pilot_gpus)


def _predicted_on(stage: Training, gpus: int) -> float:
    """With the job's pins where that count can keep them."""
    with recording(None):
        found = placements(stage, [gpus], stage.pins) or placements(stage.loosened(limits=Limits()), [gpus], Pins())
        if not found:
            raise InputError(f"this job has no layout on {gpus:,} GPUs", "pilot_gpus")
        step = stage.step(found[0])
        return predicted_speed(step.tokens, step.seconds, gpus)
