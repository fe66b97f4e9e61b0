"""The warnings on an estimate: each a sentence that says what to doubt."""

import math
from collections.abc import Iterator

from estimator import catalog
from estimator.base.figures import count, digits, gib, percent, rate
from estimator.base.vocabulary import RecomputeCode, ShardingCode, label
from estimator.budget.schedule import mfu_pct
from estimator.calculation import Calculation
from estimator.catalog.schema import GIB
from estimator.layout import recipes
from estimator.scenario.setup import FROM_LINK, TYPED
from estimator.step.job import Layout

FEW_STEPS = 25
RAISED_BATCH = 4  # times the default
LEFT_OUT_FLOPS = 0.2
TIGHT_SHARE = 0.95  # of the card: past it, the memory model's own error decides the fit
HOPEFUL_MFU = 1.25  # a typed MFU over the predicted benchmark's
_FIGURES = {
    "bf16_tflops": "peak",
    "memory_gb": "memory size",
    "memory_gb_s": "memory bandwidth",
    "fp8_tflops": "FP8 peak",
    "fp4_tflops": "FP4 peak",
    "scale_up_gb_s": "link between GPUs",
    "network_gbit_per_gpu": "network",
}


def warnings_of(working: Calculation) -> list[str]:
    return [sentence for check in (_fit, _pins, _evidence, _speed, _workload, _inputs) for sentence in check(working)]


def _fit(working: Calculation) -> Iterator[str]:
    if not (placement := working.placement):
        return
    needed, card = placement.needed_bytes / GIB, placement.job.hardware.capacity_bytes / GIB
    if not placement.fits:
        yield (
            f"This job does not fit: it needs {gib(needed)} on its fullest GPU, "
            f"{gib(needed - card)} more than the {gib(card)} there is."
        )
        for recipe in [recipe for recipe in recipes.published(working.setup) if recipe.offload][:1]:
            yield f"CPU offload is not modelled here, but with it a published run fitted on {recipe.gpus:,}."
    elif needed > card:
        yield f"A published recipe fitted this layout, though the memory model puts it at {gib(needed)} of {gib(card)}."
    elif needed > TIGHT_SHARE * card and not _can_give_way(working, placement.layout):
        yield f"The fit is tight, {gib(needed)} of {gib(card)}: try a step before you commit."


def _can_give_way(working: Calculation, layout: Layout) -> bool:
    """A large job that turns out tight can recompute more, for a little time."""
    setup = working.setup
    return (
        working.gpus > setup.cluster.gpus_per_node
        and not setup.stack.recompute
        and layout.recompute != RecomputeCode.FULL
    )


def _pins(working: Calculation) -> Iterator[str]:
    """Pins that cannot be kept as typed. Released links may hold them, so they are no errors."""
    if not (placement := working.placement):
        return
    pins, layout, layers = placement.job.pins, placement.layout, working.setup.model.architecture.layers
    replicas = placement.job.hardware.gpus / (layout.tp * layout.pp * layout.cp)
    if (pins.micro_batch or 0) > (share := math.ceil(layout.global_batch / replicas)):
        yield (
            f"A micro-batch of {pins.micro_batch:,} is more than a replica's share of the batch, so it is worked "
            f"as {share:,}."
        )
    if layout.vp > 1 and layout.pp == 1:
        yield f"VP {layout.vp} has no effect: without a pipeline there is nothing to interleave."
    elif layout.vp * layout.pp > layers:
        yield (
            f"PP {layout.pp} × VP {layout.vp} is more chunks than the {layers} layers, which no stack can run; "
            f"it is worked as VP {max(1, int(layers // layout.pp))}."
        )
    if layout.pp > 1 and layout.sharding in (ShardingCode.ZERO2, ShardingCode.FSDP):
        yield (
            f"In a pipeline, {label(layout.fields()['sharding'])} keeps weights and gradients whole between "
            "micro-batches, so it is worked as ZeRO-1."
        )


def _evidence(working: Calculation) -> Iterator[str]:
    setup = working.setup
    if working.outlook and (thin := working.outlook.spread.thin):
        yield f"Far from any measurement, so the range is wider: {'; '.join(thin)}."
    if assumed := assumed_figures(working):
        yield f"Assumed, not sourced, for the {setup.gpu_name}: its {', '.join(assumed)}."
    if working.outlook and working.speed and not working.speed.pilot_gpus:
        if source := setup.stage.derived_from:
            yield f"No {setup.stage.label} speed was measured: it is derived from {source}, and the range is wider."
        elif setup.stage.generates and setup.has_adapters:
            yield "GRPO was measured only with full tuning, so the range is wider."
    if setup.model.params and working.stage:
        yield f"Speed and memory use a typical shape for {count(setup.model.params)} parameters."


def assumed_figures(working: Calculation) -> list[str]:
    """Those of the accelerator's assumed figures that bear on this estimate."""
    setup = working.setup
    if not (setup.cluster.accelerator and working.placement):
        return []
    predicted, bits = not setup.margins.mfu_pct, working.work.options.matmul_bits
    networked = working.gpus > working.placement.job.hardware.domain
    matters = {
        "memory_gb_s": predicted,
        "fp8_tflops": predicted and bits == 8,
        "fp4_tflops": predicted and bits == 4,
        "scale_up_gb_s": predicted and working.gpus > 1,
        "network_gbit_per_gpu": predicted and networked and setup.origins["network_gbit_per_node"] != TYPED,
    }
    assumed = setup.cluster.accelerator.assumed.split()
    return [words for name, words in _FIGURES.items() if name in assumed and matters.get(name, True)]


def _speed(working: Calculation) -> Iterator[str]:
    setup, work = working.setup, working.work
    if (left_out := 1 - work.flops_per_token / work.exact_flops_per_token) > LEFT_OUT_FLOPS:
        yield (
            f"The {label(setup.workload.flops)} count leaves out {percent(left_out)} of the exact FLOPs at this length."
        )
    if (typed := setup.margins.mfu_pct or setup.margins.vendor_mfu_pct or 1) < 1:
        yield f"An MFU of {digits(typed)} means {digits(typed)}%, not {digits(100 * typed)}%."
    if (setup.margins.mfu_pct or setup.margins.vendor_mfu_pct) and working.step:
        speed = working.step.tokens / working.step.seconds / working.gpus
        if typed > HOPEFUL_MFU * (tuned := mfu_pct(speed, work.flops_per_token, setup.cluster.peak_tflops)):
            yield f"The typed MFU is well above the {percent(tuned / 100)} predicted for a tuned benchmark of this job."


def _workload(working: Calculation) -> Iterator[str]:
    setup, work = working.setup, working.work
    if setup.workload.distribution and (cut := setup.workload.distribution.share_over(setup.workload.seq_len)):
        lost = 1 - setup.workload.distribution.mean(setup.workload.seq_len) / setup.workload.distribution.mean()
        yield f"{percent(cut)} of examples are cut at {setup.workload.seq_len:,}, losing {percent(lost)} of the tokens."
    if work.tokens.padding > 1.01:
        yield f"Without packing, {percent(1 - 1 / work.tokens.padding)} of the work is padding."
    if working.step and not setup.stage.generates and (steps := work.tokens.trained / working.step.tokens) < FEW_STEPS:
        few = f"only about {round(steps)} optimizer steps" if steps >= 1.5 else "one optimizer step at most"
        yield f"This is {few}, at {count(working.step.tokens)} tokens a step; a smaller global batch would give more."
    if placement := working.placement:
        usual, raised = placement.job.batch.sequences, placement.layout.global_batch
        if raised > RAISED_BATCH * usual:
            yield (
                f"To give every replica work, the batch is raised from {usual:,} to {raised:,} sequences, which may "
                "train worse. Type a global batch to see what a smaller one costs."
            )


def _inputs(working: Calculation) -> Iterator[str]:
    setup = working.setup
    if setup.origins.get("price") == FROM_LINK:
        listed = catalog.list_prices().get(setup.cluster.gpu or "")
        today = f"the median list price is now {rate(listed.median)}" if listed else "this host lists none"
        yield f"The link keeps a price of {rate(setup.cluster.price)} a GPU-hour; {today}."
    for reason in dict.fromkeys(one.reason for one in setup.unused):
        names = [one.name for one in setup.unused if one.reason == reason]
        yield f"Not used {reason}: {', '.join(names)}."
