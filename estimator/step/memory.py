"""Peak memory on the fullest GPU, by part, in bytes. CPU offload is not modelled.

Activations, logits and the optimizer's scratch space peak at different moments, so the later two count only
by as much as they raise the peak.
"""

from typing import Generic, NamedTuple

from estimator.base.arrays import N, Num, maximum, minimum, where
from estimator.base.trail import Topic, formulas_of
from estimator.base.vocabulary import LossCode
from estimator.catalog.constants import ASSUMED
from estimator.step.job import Job, Layout
from estimator.step.share import Share, by_recompute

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


@formula("Model parameters resident", "parameter", "derived")
def resident_params(gathers_weights: Num, sharded_params: Num, held_dense: Num, held_experts: Num) -> Num:
    return where(gathers_weights, sharded_params, held_dense + held_experts)


@formula("Frozen weights", "byte", "derived")
def frozen_bytes(
    frozen: Num,
    reference_copy: Num,
    weight_bytes: Num,
    resident_params: Num,
    held_embeddings: Num,
    gathers_weights: Num,
    dp: Num,
    cp: Num,
) -> Num:
    """The base under adapters, or the reference copy. Embeddings and head stay in 16 bits."""
    return (frozen + reference_copy) * (
        weight_bytes * resident_params + (2 - weight_bytes) * held_embeddings / where(gathers_weights, dp * cp, 1)
    )


@formula("Weights", "byte", "derived")
def weights_bytes(
    frozen_bytes: Num, gathers_weights: Num, held_trained: Num, sharded_trained: Num, master_bytes: Num
) -> Num:
    """FSDP casts its 16-bit weights from the master copy as it gathers, so keeps none where there is one."""
    return frozen_bytes + where(gathers_weights, 2 * sharded_trained * (master_bytes == 0), 2 * held_trained)


@formula("Gradients", "byte", "derived")
def gradients_bytes(
    shards_gradients: Num, held_trained: Num, sharded_trained: Num, gradient_bytes: Num, gradient_copies: Num
) -> Num:
    """ZeRO-2 and FSDP shard them, outside a pipeline."""
    return where(shards_gradients, sharded_trained, held_trained) * gradient_bytes * gradient_copies


@formula("Parameters that this GPU updates", "parameter", "derived")
def updated_params(shards_optimizer: Num, held_trained: Num, sharded_trained: Num) -> Num:
    return where(shards_optimizer, sharded_trained, held_trained)


@formula("Tokens in the longest micro-batch", "token", "derived")
def peak_tokens(micro_batch: Num, replica_sequences: Num, seq_len: Num, tp: Num, cp: Num) -> Num:
    """Per GPU: CP splits the sequence, and so does TP, with sequence parallelism."""
    return minimum(micro_batch, replica_sequences) * seq_len / (tp * cp)


@formula("Activations without recomputation", "byte/token", "derived")
def stored_bytes(
    activation_bytes: Num,
    expert_activation_bytes: Num,
    activation_factor: Num,
    expert_activation_factor: Num,
    matmul_bits: Num,
    low_precision_activations: Num,
) -> Num:
    """Over all layers."""
    return (activation_bytes * activation_factor + expert_activation_bytes * expert_activation_factor) * where(
        matmul_bits < 16, low_precision_activations, 1
    )


@formula("Activations kept for one micro-batch", "byte", "derived")
def kept_bytes(peak_tokens: Num, layer_share: Num, stored_bytes: Num, hidden: Num, layers: Num, kept_share: Num) -> Num:
    """Each layer's input, and the share of the rest that is not recomputed."""
    return peak_tokens * layer_share * (2 * hidden * layers + stored_bytes * kept_share)


@formula("Micro-batches in flight", "micro-batch", "derived")
def in_flight(micro_batches: Num, pp: Num, vp: Num) -> Num:
    """On the first stage of a one-forward-one-backward pipeline. Interleaving holds more."""
    return minimum(micro_batches, pp + (vp > 1) * (pp - 1) / vp)


@formula("Activations", "byte", "derived")
def activations_bytes(
    kept_bytes: Num, in_flight: Num, peak_tokens: Num, stored_bytes: Num, layers: Num, working_layers: Num
) -> Num:
    """Those kept, and those of the layer that the backward pass is in, with their gradients."""
    return kept_bytes * in_flight + working_layers * peak_tokens * stored_bytes / layers


@formula("Logits and their gradients", "byte", "derived")
def loss_bytes(
    peak_tokens: Num, vocab: Num, output_heads: Num, chunked: Num, bytes_per_logit: Num, chunk_share: Num
) -> Num:
    """A chunked loss holds a share of them at a time."""
    return peak_tokens * vocab * output_heads * bytes_per_logit * where(chunked, chunk_share, 1)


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
) -> Num:
    """Master weights and moments, and scratch space where it passes what the backward pass has just freed."""
    return updated_params * (master_bytes + moment_bytes) + maximum(
        0, updated_params * moment_bytes * optimizer_scratch - activations_bytes - logits_bytes
    )


@formula("Communication buffers", "byte", "derived")
def buffers_bytes(
    gathers_weights: Num,
    gathered_layers: Num,
    held_dense: Num,
    held_experts: Num,
    layers: Num,
    weight_bytes: Num,
    frozen: Num,
    ep: Num,
    peak_tokens: Num,
    routed_bytes: Num,
    moe_layers: Num,
) -> Num:
    """FSDP's gathered layers with their gradients, and one layer's tokens on their way to experts and back."""
    return gathers_weights * gathered_layers * (held_dense + held_experts) / layers * (
        weight_bytes + 2 - 2 * frozen
    ) + (ep > 1) * 2 * peak_tokens * routed_bytes / maximum(1, moe_layers)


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
def slack_bytes(allocated_bytes: Num, slack_share: Num) -> Num:
    return allocated_bytes * slack_share


@formula("The runtime's own share", "byte", "nvidia-calculator")
def runtime_bytes(capacity_bytes: Num, runtime_gib: Num, runtime_card_share: Num) -> Num:
    return runtime_gib * 2**30 + runtime_card_share * capacity_bytes


@formula("Memory needed", "byte", "derived")
def needed_bytes(allocated_bytes: Num, slack_bytes: Num, runtime_bytes: Num) -> Num:
    return allocated_bytes + slack_bytes + runtime_bytes


def memory_of(job: Job[Num], layout: Layout[Num], share: Share) -> Memory[Num]:
    model, options, fitted = job.model, job.options, job.constants
    gathers, held, sharded = share.gathers_weights, share.held_trained, share.sharded_trained
    resident = resident_params(gathers, share.sharded_params, share.held_dense, share.held_experts)
    frozen = frozen_bytes(
        options.frozen,
        options.reference_copy,
        options.weight_bytes,
        resident,
        share.held_embeddings,
        gathers,
        share.dp,
        layout.cp,
    )
    weights = weights_bytes(frozen, gathers, held, sharded, options.master_bytes)
    gradients = gradients_bytes(share.shards_gradients, held, sharded, options.gradient_bytes, fitted.gradient_copies)
    tokens = peak_tokens(layout.micro_batch, share.replica_sequences, options.seq_len, layout.tp, layout.cp)
    activations, logits = _passing(job, layout, share, tokens)
    updated = updated_params(share.shards_optimizer, held, sharded)
    optimizer = optimizer_bytes(
        updated, options.master_bytes, options.moment_bytes, fitted.optimizer_scratch, activations, logits
    )
    buffers = buffers_bytes(
        gathers,
        fitted.gathered_layers,
        share.held_dense,
        share.held_experts,
        model.layers,
        options.weight_bytes,
        options.frozen,
        layout.ep,
        tokens,
        model.routed_bytes,
        model.moe_layers,
    )
    parts = (weights, gradients, optimizer, activations, logits, buffers)
    allocated = allocated_bytes(*parts)
    slack = slack_bytes(allocated, fitted.slack_share)
    runtime = runtime_bytes(job.hardware.capacity_bytes, ASSUMED.runtime_gib, ASSUMED.runtime_card_share)
    return Memory(*parts, slack, runtime, allocated, needed_bytes(allocated, slack, runtime))


def _passing(job: Job[Num], layout: Layout[Num], share: Share, tokens: Num) -> tuple[Num, Num]:
    """Activations and logits: what comes and goes with each micro-batch."""
    model, fitted = job.model, job.constants
    stored = stored_bytes(
        model.activation_bytes,
        model.expert_activation_bytes,
        fitted.activation_factor,
        fitted.expert_activation_factor,
        job.options.matmul_bits,
        fitted.low_precision_activations,
    )
    kept = kept_bytes(
        tokens, share.layer_share, stored, model.hidden, model.layers, by_recompute(layout, 1, fitted.selective_kept, 0)
    )
    held_batches = in_flight(share.micro_batches, layout.pp, layout.vp)
    activations = activations_bytes(kept, held_batches, tokens, stored, model.layers, fitted.working_layers)
    loss = loss_bytes(
        tokens,
        model.vocab,
        model.output_heads,
        1 * (layout.loss == LossCode.CHUNKED),
        fitted.bytes_per_logit,
        fitted.chunk_share,
    )
    return activations, logits_bytes(kept, loss, activations)
