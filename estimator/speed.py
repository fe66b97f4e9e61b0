"""Benchmark speed: as predicted, or rescaled to a pilot run or a vendor's figure."""

from estimator.arrays import Num, minimum
from estimator.errors import InputError
from estimator.layout.job import Layout
from estimator.sizing import placements
from estimator.stages.training import Placement, Step, Training
from estimator.trail import formula, recording


@formula("Predicted speed", "token/s/GPU", "step-model")
def predicted_speed(step_tokens: Num, predicted_seconds: Num, gpus: Num) -> Num:
    return step_tokens / (predicted_seconds * gpus)


@formula("Speed at the hardware's peak", "token/s/GPU")
def peak_speed(peak_flops: Num, precision_gain: Num, exact_flops_per_token: Num) -> Num:
    return peak_flops * precision_gain / exact_flops_per_token


@formula("The pilot's speed", "token/s")
def pilot_tokens_per_s(step_tokens: Num, pilot_step_seconds: Num) -> Num:
    return step_tokens / pilot_step_seconds


@formula("Speed rescaled to the pilot", "token/s/GPU")
def piloted_speed(
    predicted_speed: Num, pilot_tokens_per_s: Num, pilot_gpus: Num, predicted_for_pilot: Num, peak_speed: Num
) -> Num:
    """By as much as the pilot differed from what is predicted on its own GPU count."""
    return minimum(peak_speed, predicted_speed * pilot_tokens_per_s / (pilot_gpus * predicted_for_pilot))


@formula("Speed at the vendor's MFU", "token/s/GPU")
def vendor_speed(peak_tflops: Num, vendor_mfu_pct: Num, flops_per_token: Num) -> Num:
    return peak_tflops * 1e12 * vendor_mfu_pct / 100 / flops_per_token


@formula("Step time at benchmark speed", "s")
def step_seconds(step_tokens: Num, benchmark_speed: Num, gpus: Num) -> Num:
    return step_tokens / (benchmark_speed * gpus)


def benchmark_speed(stage: Training, placement: Placement, step: Step) -> tuple[float, float]:
    """Tokens a second on each GPU, and the most that the hardware's peak allows."""
    setup, cluster = stage.setup, placement.job.cluster
    predicted = predicted_speed(step.tokens, step.seconds, placement.gpus)
    peak = peak_speed(cluster.peak_flops, cluster.precision_gain, stage.work.exact_flops_per_token)
    if setup.vendor_mfu_pct:
        return vendor_speed(setup.peak_tflops, setup.vendor_mfu_pct, stage.work.flops_per_token), peak
    if not (setup.pilot_tokens_per_s or setup.pilot_step_seconds):
        return predicted, peak
    gpus = setup.choose("pilot_gpus", placement.gpus)
    measured = setup.pilot_tokens_per_s or pilot_tokens_per_s(step.tokens, setup.pilot_step_seconds)
    if measured / gpus > peak:
        field = "pilot_tokens_per_s" if setup.pilot_tokens_per_s else "pilot_step_seconds"
        raise InputError(f"is past the peak of {gpus:,} of these GPUs; check pilot_gpus", field)
    expected = predicted if gpus == placement.gpus else _predicted_on(stage, gpus)
    return piloted_speed(predicted, measured, gpus, expected, peak), peak


def _predicted_on(stage: Training, gpus: int) -> float:
    """With the job's pins where that count can keep them."""
    with recording(None):
        found = placements(stage, [gpus], stage.pins) or placements(stage, [gpus], Layout(*[None] * len(stage.pins)))
        if not found:
            raise InputError(f"this job has no layout on {gpus:,} GPUs", "pilot_gpus")
        step = stage.step(found[0])
        return predicted_speed(step.tokens, step.seconds, gpus)
