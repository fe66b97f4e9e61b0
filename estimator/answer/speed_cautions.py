"""The warnings on a speed: one that was typed or measured, against what we predict and what was published."""

import math
from collections.abc import Iterator

from estimator.base.figures import count, digits, percent
from estimator.budget.schedule import mfu_pct
from estimator.budget.speed import Measurement, own_runs
from estimator.calculation import Calculation
from estimator.catalog.fitted import is_believed
from estimator.evidence.benchmarks import same_job

HOPEFUL_MFU = 1.25  # a typed MFU over the predicted benchmark's
FAR_FROM_A_RUN = 2
SLIP_WITHIN = 3  # a slip is named if mending it brings the speed within this factor of the prediction


def of_a_typed_mfu(calculation: Calculation) -> Iterator[str]:
    setup, work = calculation.setup, calculation.work
    if not (typed := setup.margins.mfu_pct or setup.margins.vendor_mfu_pct):
        return
    if typed < 1:
        yield f"An MFU of {digits(typed)} means {digits(typed)}%, not {digits(100 * typed)}%."
    if calculation.speed and typed > HOPEFUL_MFU * (
        tuned := mfu_pct(
            planned_speed=calculation.speed.predicted,
            flops_per_token=work.flops_per_token,
            peak_tflops=setup.cluster.peak_tflops,
        )
    ):
        yield f"The typed MFU is well above the {percent(tuned / 100)} predicted for a tuned benchmark of this job."


def _likely_slip(measured: Measurement, calculation: Calculation) -> str:
    """Each slip, with the factor by which mending it would change the speed."""
    seconds, slips = calculation.setup.margins.pilot_step_seconds, dict[str, float]()
    if measured.key == "pilot_tokens_per_s":
        slips["it is the rate per GPU, type it as that"] = measured.gpus
        slips["it counts sequences a second, multiply it by their length"] = calculation.work.options.seq_len
    elif measured.key == "pilot_tokens_per_s_per_gpu":
        slips["it is the rate of all the GPUs together, type it as that"] = 1 / measured.gpus
    elif seconds and calculation.step:
        slips["it is in milliseconds, divide it by 1,000"] = 1000
        slips["it is steps a second, type its inverse"] = seconds**2
        slips["it is one micro-batch's time, type the whole step's"] = 1 / calculation.step.training.micro_batches
    mended = {slip: abs(math.log(measured.speed * factor / measured.predicted)) for slip, factor in slips.items()}
    best = min(mended, key=mended.__getitem__, default=None)
    return f"If {best}." if best and mended[best] < math.log(SLIP_WITHIN) else "Check its units and its GPU count."


def of_a_measurement(calculation: Calculation) -> Iterator[str]:
    measured = calculation.measurement
    if measured and not is_believed(measured.speed, measured.predicted):
        yield (
            f"The measurement comes to {count(measured.speed)} tokens/s on each GPU, where we predict "
            f"{count(measured.predicted)}. {_likely_slip(measured, calculation)}"
        )
    for run in own_runs(calculation.stage) if calculation.stage else ():
        if not run.is_believed:
            yield (
                f"Your team's run of this job, at {count(run.speed)} tokens/s per GPU, is too far from the predicted "
                f"{count(run.predicted)} to believe, and is not used. Check it in runs.csv."
            )


def _of_this_job(calculation: Calculation, predicted: float) -> str | None:
    run = min(
        same_job(calculation), key=lambda run: abs(math.log((run.tokens_per_s_per_gpu or 0) / predicted)), default=None
    )
    if not run or 1 / FAR_FROM_A_RUN <= (run.tokens_per_s_per_gpu or 0) / predicted <= FAR_FROM_A_RUN:
        return None
    return (
        f"A published {run.kind} run of this very job measured {count(run.tokens_per_s_per_gpu)} tokens/s per GPU, "
        f"where we predict {count(predicted)}."
    )


def of_published_runs(calculation: Calculation) -> Iterator[str]:
    if not (speed := calculation.speed) or speed.measured:
        return
    if doubt := _of_this_job(calculation, speed.predicted):
        yield f"{doubt} Run a pilot before you commit."
