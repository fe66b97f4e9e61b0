"""The warnings on an estimate: each a sentence that says what to doubt."""

from collections.abc import Iterator

from estimator import catalog
from estimator.calculation import Working
from estimator.catalog.schema import GIB
from estimator.figures import count, digits, gib, percent, rate
from estimator.layout import recipes
from estimator.layout.job import Layout
from estimator.resolve import FROM_LINK, TYPED
from estimator.schedule import mfu_pct
from estimator.vocabulary import RECOMPUTES, label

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


def warnings_of(working: Working) -> list[str]:
    return [sentence for check in (_fit, _evidence, _speed, _workload, _inputs) for sentence in check(working)]


def _fit(working: Working) -> Iterator[str]:
    if not (placement := working.placement):
        return
    needed, card = placement.needed_bytes / GIB, placement.job.cluster.capacity_bytes / GIB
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


def _can_give_way(working: Working, layout: Layout) -> bool:
    """A large job that turns out tight can recompute more, for a little time."""
    setup = working.setup
    return working.gpus > setup.gpus_per_node and not setup.recompute and RECOMPUTES[layout.recompute] != "full"


def _evidence(working: Working) -> Iterator[str]:
    setup = working.setup
    if working.spread and working.spread.thin:
        yield f"Far from any measurement, so the range is wider: {'; '.join(working.spread.thin)}."
    if assumed := assumed_figures(working):
        yield f"Assumed, not sourced, for the {setup.gpu_name}: its {', '.join(assumed)}."
    if working.spread and not setup.pilot_gpus:
        if setup.stage == "dpo":
            yield "No DPO speed was measured: it is derived from SFT, and the range is wider."
        elif setup.stage == "grpo" and setup.tuning != "full":
            yield "GRPO was measured only with full tuning, so the range is wider."
    if setup.params and working.stage:
        yield f"Speed and memory use a typical shape for {count(setup.params)} parameters."


def assumed_figures(working: Working) -> list[str]:
    """Those of the accelerator's assumed figures that bear on this estimate."""
    setup = working.setup
    if not (setup.accelerator and working.placement):
        return []
    predicted, bits = not setup.mfu_pct, working.work.method.matmul_bits
    networked = working.gpus > working.placement.job.cluster.domain
    matters = {
        "memory_gb_s": predicted,
        "fp8_tflops": predicted and bits == 8,
        "fp4_tflops": predicted and bits == 4,
        "scale_up_gb_s": predicted and working.gpus > 1,
        "network_gbit_per_gpu": predicted and networked and setup.origins["network_gbit_per_node"] != TYPED,
    }
    assumed = setup.accelerator.assumed.split()
    return [words for name, words in _FIGURES.items() if name in assumed and matters.get(name, True)]


def _speed(working: Working) -> Iterator[str]:
    setup, work = working.setup, working.work
    if (left_out := 1 - work.flops_per_token / work.exact_flops_per_token) > LEFT_OUT_FLOPS:
        yield f"The {label(setup.flops)} count leaves out {percent(left_out)} of the exact FLOPs at this length."
    if (typed := setup.mfu_pct or setup.vendor_mfu_pct or 1) < 1:
        yield f"An MFU of {digits(typed)} means {digits(typed)}%, not {digits(100 * typed)}%."
    if (setup.mfu_pct or setup.vendor_mfu_pct) and working.step:
        speed = working.step.tokens / working.step.seconds / working.gpus
        if typed > HOPEFUL_MFU * (tuned := mfu_pct(speed, work.flops_per_token, setup.peak_tflops)):
            yield f"The typed MFU is well above the {percent(tuned / 100)} predicted for a tuned benchmark of this job."


def _workload(working: Working) -> Iterator[str]:
    setup, work = working.setup, working.work
    if setup.dataset and (cut := setup.dataset.share_over(setup.seq_len)):
        lost = 1 - setup.dataset.mean(setup.seq_len) / setup.dataset.mean()
        yield f"{percent(cut)} of examples are cut at {setup.seq_len:,}, losing {percent(lost)} of the tokens."
    if work.padding > 1.01:
        yield f"Without packing, {percent(1 - 1 / work.padding)} of the work is padding."
    if working.step and setup.stage != "grpo" and (steps := work.trained_tokens / working.step.tokens) < FEW_STEPS:
        few = f"only about {round(steps)} optimizer steps" if steps >= 1.5 else "one optimizer step at most"
        yield f"This is {few}, at {count(working.step.tokens)} tokens a step; a smaller global batch would give more."
    if placement := working.placement:
        usual, raised = placement.job.batch.sequences, placement.layout.global_batch
        if raised > RAISED_BATCH * usual:
            yield (
                f"To give every replica work, the batch is raised from {usual:,} to {raised:,} sequences, which may "
                "train worse. Type a global batch to see what a smaller one costs."
            )


def _inputs(working: Working) -> Iterator[str]:
    setup = working.setup
    if setup.origins.get("price") == FROM_LINK:
        listed = catalog.list_prices().get(setup.gpu)
        today = f"the median list price is now {rate(listed.median)}" if listed else "this host lists none"
        yield f"The link keeps a price of {rate(setup.price)} a GPU-hour; {today}."
    for reason, names in setup.ignored.items():
        yield f"Not used {reason}: {', '.join(names)}."
