"""Peak memory on the fullest GPU, by part, in bytes; and what offload puts in the host's.

Activations, logits and the optimizer's scratch space peak at different moments, so the later two count only
by as much as they raise the peak.
"""

from functools import lru_cache
from typing import Generic, NamedTuple, cast

from estimator.base.arrays import N, Num, anywhere, maximum, minimum, where
from estimator.base.trail import Calls, Topic, formulas_of, recording
from estimator.base.vocabulary import LossCode
from estimator.catalog.constants import ASSUMED
from estimator.step.job import Job, Layout
from estimator.step.resident import Resident, resident_of
from estimator.step.share import Share, by_recompute, share_of

formula = formulas_of(Topic.MEMORY)


class Memory(NamedTuple, Generic[N]):
    weights: N
    gradients: N
    optimizer: N
    activations: N
    logits: N
    buffers: N
    slack: N
    runtime: N
    allocated: N
    needed: N  # allocated, slack and runtime: what must fit the card
    host: N  # on the fullest node


PARTS = {
    "weights": "Weights",
    "gradients": "Gradients",
    "optimizer": "Optimizer state",
    "activations": "Activations",
    "logits": "Logits",
    "buffers": "Communication buffers",
    "slack": "Allocator slack",
    "runtime": "Runtime",
}


@formula("Inputs saved for recomputation", "byte", "derived")
def saved_bytes(peak_tokens: Num, layer_share: Num, hidden: Num, layers: Num, fp32_stream: Num, kept_share: Num) -> Num:
    """Of one micro-batch. They are what activation offload moves to the host."""
    return peak_tokens * layer_share * (2 + 2 * fp32_stream) * ((1 - kept_share) * hidden * layers)


@formula("Activations kept for one micro-batch", "byte", "derived")
def kept_bytes(
    peak_tokens: Num,
    layer_share: Num,
    stored_bytes: Num,
    kept_share: Num,
    saved_bytes: Num,
    offloads_activations: Num,
    layers: Num,
) -> Num:
    """What is not recomputed, and the inputs of what is. When those are offloaded, one layer's are on their way."""
    return peak_tokens * layer_share * stored_bytes * kept_share + saved_bytes * where(
        offloads_activations, 1 / layers, 1
    )


@formula("Activations", "byte", "derived")
def activations_bytes(
    kept_bytes: Num, in_flight: Num, peak_tokens: Num, stored_bytes: Num, layers: Num, working_layers: Num
) -> Num:
    """Those kept, and those of the layer that the backward pass is in, with their gradients."""
    return kept_bytes * in_flight + working_layers * peak_tokens * stored_bytes / layers


@formula("Logits and their gradients", "byte", "derived")
def loss_bytes(
    peak_tokens: Num,
    vocab: Num,
    output_heads: Num,
    logit_sets: Num,
    chunked: Num,
    bytes_per_logit: Num,
    chunk_tokens: Num,
) -> Num:
    """A chunked loss holds those of a few tokens at a time."""
    return where(chunked, minimum(chunk_tokens, peak_tokens), peak_tokens) * (
        vocab * output_heads * logit_sets * bytes_per_logit
    )


@formula("Logits, above the activations' peak", "byte", "derived")
def logits_bytes(kept_bytes: Num, loss_bytes: Num, activations_bytes: Num) -> Num:
    """The last stage holds one micro-batch while it computes the loss."""
    return maximum(0, kept_bytes + loss_bytes - activations_bytes)


@formula("Optimizer state", "byte", "derived")
def optimizer_bytes(
    updated_params: Num,
    master_bytes: Num,
    moment_bytes: Num,
    optimizer_scratch: Num,
    activations_bytes: Num,
    logits_bytes: Num,
    trained_copies: Num,
    offloads_optimizer: Num,
) -> Num:
    """Master weights and moments, and scratch space where it passes what the backward pass has just freed."""
    return (1 - offloads_optimizer) * (
        updated_params * (trained_copies * (master_bytes + moment_bytes))
        + maximum(0, updated_params * (moment_bytes * optimizer_scratch) - activations_bytes - logits_bytes)
    )


@formula("Host memory for offload, on the fullest node", "byte", "derived")
def host_bytes(
    node_gpus: Num,
    offloads_optimizer: Num,
    updated_params: Num,
    moment_bytes: Num,
    trained_copies: Num,
    offloads_weights: Num,
    share_bytes: Num,
    offloads_activations: Num,
    saved_bytes: Num,
    in_flight: Num,
) -> Num:
    """An optimizer on the host keeps weights and gradients in FP32 beside its moments."""
    return node_gpus * (
        offloads_optimizer * trained_copies * (8 + moment_bytes) * updated_params
        + offloads_weights * share_bytes
        + offloads_activations * saved_bytes * in_flight
    )


@formula("Peak allocated", "byte", "derived")
def allocated_bytes(
    weights_bytes: Num,
    gradients_bytes: Num,
    optimizer_bytes: Num,
    activations_bytes: Num,
    logits_bytes: Num,
    buffers_bytes: Num,
) -> Num:
    return weights_bytes + gradients_bytes + optimizer_bytes + activations_bytes + logits_bytes + buffers_bytes


@formula("Allocator slack", "byte", "derived")
def slack_bytes(allocated_bytes: Num, weights_bytes: Num, optimizer_bytes: Num, slack_share: Num) -> Num:
    """What is freed and allocated again in each step fragments the allocator's pool. Weights and their state stay."""
    return (allocated_bytes - weights_bytes - optimizer_bytes) * slack_share


@formula("The runtime's own share", "byte", "nvidia-calculator")
def runtime_bytes(capacity_bytes: Num, runtime_gib: Num, runtime_card_share: Num) -> Num:
    return runtime_gib * 2**30 + runtime_card_share * capacity_bytes


@formula("Memory needed", "byte", "derived")
def needed_bytes(allocated_bytes: Num, slack_bytes: Num, runtime_bytes: Num) -> Num:
    return allocated_bytes + slack_bytes + runtime_bytes


def peak_of(job: Job[Num], resident: Resident, recompute: Num, loss: Num) -> Memory[Num]:
    """With what comes and goes in each micro-batch."""
    model, options, fitted = job.model, job.options, job.constants
    tokens, stored, updated = resident.peak_tokens, resident.stored_bytes, resident.updated_params
    kept_share = by_recompute(recompute, 1, fitted.selective_kept, 0)
    saved = saved_bytes(tokens, resident.layer_share, model.hidden, model.layers, resident.fp32_stream, kept_share)
    kept = kept_bytes(
        tokens, resident.layer_share, stored, kept_share, saved, options.offloads_activations, model.layers
    )
    activations = activations_bytes(kept, resident.in_flight, tokens, stored, model.layers, fitted.working_layers)
    chunked = 1 * (loss == LossCode.CHUNKED)
    of_loss = loss_bytes(
        tokens,
        model.vocab,
        model.output_heads,
        options.logit_sets,
        chunked,
        fitted.bytes_per_logit,
        fitted.chunk_tokens,
    )
    logits = logits_bytes(kept, of_loss, activations)
    optimizer = optimizer_bytes(
        updated,
        options.master_bytes,
        options.moment_bytes,
        fitted.optimizer_scratch,
        activations,
        logits,
        options.trained_copies,
        options.offloads_optimizer,
    )
    parts = (resident.weights, resident.gradients, optimizer, activations, logits, resident.buffers)
    allocated = allocated_bytes(*parts)
    slack = slack_bytes(allocated, resident.weights, optimizer, fitted.slack_share)
    runtime = runtime_bytes(job.hardware.capacity_bytes, ASSUMED.runtime_gib, ASSUMED.runtime_card_share)
    host: Num = 0
    if anywhere(options.offloads_optimizer + options.offloads_activations):
        host = host_bytes(
            job.hardware.node_gpus,
            options.offloads_optimizer,
            updated,
            options.moment_bytes,
            options.trained_copies,
            options.offloads_weights,
            resident.share_bytes,
            options.offloads_activations,
            saved,
            resident.in_flight,
        )
    return Memory(*parts, slack, runtime, allocated, needed_bytes(allocated, slack, runtime), host)


def memory_of(job: Job[Num], layout: Layout[Num], share: Share) -> Memory[Num]:
    return peak_of(job, resident_of(job, layout, share), layout.recompute, layout.loss)


class Footprint(NamedTuple):
    share: Share
    memory: Memory
    calls: Calls


@lru_cache(maxsize=64)
def footprint(job: Job, layout: Layout) -> Footprint:
    """Of one layout. The search judges by it, and the trail then shows the same working."""
    calls: Calls = []
    with recording(calls):
        share = share_of(job, layout)
        return Footprint(share, cast(Memory, memory_of(job, layout, share)), calls)


def parts_of(job: Job, layout: Layout, memory: Memory) -> dict[str, float]:
    """By name. Under FSDP the master weights are the only resident copy, so they are shown as the weights."""
    share, options = share_of(job, layout), job.options
    masters = float(share.gathers_weights * share.sharded_trained) * options.trained_copies * options.master_bytes
    moved = 0 if options.offloads_optimizer else masters
    shown = memory._replace(weights=memory.weights + moved, optimizer=memory.optimizer - moved)
    return {name: getattr(shown, part) for part, name in PARTS.items()}
