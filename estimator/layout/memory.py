"""Peak memory on the fullest GPU, by part, in bytes. CPU offload is not modelled.

Activations, logits and the optimizer's scratch space peak at different moments, so the later two count only
by as much as they raise the peak.
"""

from typing import NamedTuple

from estimator.arrays import Num, maximum, minimum, where
from estimator.catalog.constants import ASSUMED
from estimator.layout.job import Job, Layout
from estimator.layout.share import Share
from estimator.trail import formula


class Memory(NamedTuple):
    weights: Num
    gradients: Num
    optimizer: Num
    activations: Num
    logits: Num
    buffers: Num
    slack: Num
    runtime: Num
    allocated: Num
    needed: Num  # allocated, slack and runtime: what must fit the card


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


@formula("Model parameters resident", "parameter", "memory-model")
def resident_params(gathers_weights: Num, sharded_params: Num, held_dense: Num, held_experts: Num) -> Num:
    return where(gathers_weights, sharded_params, held_dense + held_experts)


@formula("Frozen weights", "byte", "memory-model")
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


@formula("Weights", "byte", "memory-model")
def weights_bytes(
    frozen_bytes: Num, gathers_weights: Num, held_trained: Num, sharded_trained: Num, master_bytes: Num
) -> Num:
    """FSDP casts its 16-bit weights from the master copy as it gathers, so keeps none where there is one."""
    return frozen_bytes + where(gathers_weights, 2 * sharded_trained * (master_bytes == 0), 2 * held_trained)


@formula("Gradients", "byte", "memory-model")
def gradients_bytes(
    sharding: Num, pp: Num, held_trained: Num, sharded_trained: Num, gradient_bytes: Num, gradient_copies: Num
) -> Num:
    """ZeRO-2 (sharding 2) and FSDP shard them, outside a pipeline."""
    return where((sharding >= 2) & (pp == 1), sharded_trained, held_trained) * gradient_bytes * gradient_copies


@formula("Parameters that this GPU updates", "parameter", "memory-model")
def updated_params(sharding: Num, held_trained: Num, sharded_trained: Num) -> Num:
    return where(sharding >= 1, sharded_trained, held_trained)


@formula("Tokens in the longest micro-batch", "token", "memory-model")
def peak_tokens(micro_batch: Num, replica_sequences: Num, seq_len: Num, tp: Num, cp: Num) -> Num:
    """Per GPU: CP splits the sequence, and so does TP, with sequence parallelism."""
    return minimum(micro_batch, replica_sequences) * seq_len / (tp * cp)


@formula("Activations without recomputation", "byte/token", "memory-model")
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


@formula("Activations kept for one micro-batch", "byte", "memory-model")
def kept_bytes(
    peak_tokens: Num, layer_share: Num, stored_bytes: Num, hidden: Num, layers: Num, recompute: Num, selective_kept: Num
) -> Num:
    """Full recomputation (2) keeps each layer's input alone; selective (1) keeps a share of the rest too."""
    return (
        peak_tokens
        * layer_share
        * (2 * hidden * layers + stored_bytes * where(recompute == 0, 1, where(recompute == 1, selective_kept, 0)))
    )


@formula("Micro-batches in flight", "micro-batch", "memory-model")
def in_flight(micro_batches: Num, pp: Num, vp: Num) -> Num:
    """On the first stage of a one-forward-one-backward pipeline. Interleaving holds more."""
    return minimum(micro_batches, pp + (vp > 1) * (pp - 1) / vp)


@formula("Activations", "byte", "memory-model")
def activations_bytes(
    kept_bytes: Num, in_flight: Num, peak_tokens: Num, stored_bytes: Num, layers: Num, working_layers: Num
) -> Num:
    """Those kept, and those of the layer that the backward pass is in, with their gradients."""
    return kept_bytes * in_flight + working_layers * peak_tokens * stored_bytes / layers


@formula("Logits and their gradients", "byte", "memory-model")
def loss_bytes(
    peak_tokens: Num, vocab: Num, output_heads: Num, loss: Num, bytes_per_logit: Num, chunk_share: Num
) -> Num:
    """A chunked loss (1) holds a share of them at a time."""
    return peak_tokens * vocab * output_heads * bytes_per_logit * where(loss, chunk_share, 1)


@formula("Logits, above the activations' peak", "byte", "memory-model")
def logits_bytes(kept_bytes: Num, loss_bytes: Num, activations_bytes: Num) -> Num:
    """The last stage holds one micro-batch while it computes the loss."""
    return maximum(0, kept_bytes + loss_bytes - activations_bytes)


@formula("Optimizer state", "byte", "memory-model")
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


@formula("Communication buffers", "byte", "memory-model")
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


@formula("Peak allocated", "byte", "memory-model")
def allocated_bytes(
    weights_bytes: Num,
    gradients_bytes: Num,
    optimizer_bytes: Num,
    activations_bytes: Num,
    logits_bytes: Num,
    buffers_bytes: Num,
) -> Num:
    return weights_bytes + gradients_bytes + optimizer_bytes + activations_bytes + logits_bytes + buffers_bytes


@formula("Allocator slack", "byte", "memory-model")
def slack_bytes(allocated_bytes: Num, slack_share: Num) -> Num:
    return allocated_bytes * slack_share


@formula("The runtime's own share", "byte", "nvidia-calculator")
def runtime_bytes(capacity_bytes: Num, runtime_gib: Num, runtime_card_share: Num) -> Num:
    return runtime_gib * 2**30 + runtime_card_share * capacity_bytes


@formula("Memory needed", "byte", "memory-model")
def needed_bytes(allocated_bytes: Num, slack_bytes: Num, runtime_bytes: Num) -> Num:
    return allocated_bytes + slack_bytes + runtime_bytes


def memory_of(job: Job, layout: Layout, share: Share) -> Memory:
    body, method, k = job.body, job.method, job.constants
    gathers, held, sharded = share.gathers_weights, share.held_trained, share.sharded_trained
    resident = resident_params(gathers, share.sharded_params, share.held_dense, share.held_experts)
    frozen = frozen_bytes(
        method.frozen,
        method.reference_copy,
        method.weight_bytes,
        resident,
        share.held_embeddings,
        gathers,
        share.dp,
        layout.cp,
    )
    weights = weights_bytes(frozen, gathers, held, sharded, method.master_bytes)
    gradients = gradients_bytes(layout.sharding, layout.pp, held, sharded, method.gradient_bytes, k.gradient_copies)
    tokens = peak_tokens(layout.micro_batch, share.replica_sequences, method.seq_len, layout.tp, layout.cp)
    activations, logits = _passing(job, layout, share, tokens)
    updated = updated_params(layout.sharding, held, sharded)
    optimizer = optimizer_bytes(
        updated, method.master_bytes, method.moment_bytes, k.optimizer_scratch, activations, logits
    )
    buffers = buffers_bytes(
        gathers,
        k.gathered_layers,
        share.held_dense,
        share.held_experts,
        body.layers,
        method.weight_bytes,
        method.frozen,
        layout.ep,
        tokens,
        body.routed_bytes,
        body.moe_layers,
    )
    parts = (weights, gradients, optimizer, activations, logits, buffers)
    allocated = allocated_bytes(*parts)
    slack = slack_bytes(allocated, k.slack_share)
    runtime = runtime_bytes(job.cluster.capacity_bytes, ASSUMED.runtime_gib, ASSUMED.runtime_card_share)
    return Memory(*parts, slack, runtime, allocated, needed_bytes(allocated, slack, runtime))


def _passing(job: Job, layout: Layout, share: Share, tokens: Num) -> tuple[Num, Num]:
    """Activations and logits: what comes and goes with each micro-batch."""
    body, k = job.body, job.constants
    stored = stored_bytes(
        body.activation_bytes,
        body.expert_activation_bytes,
        k.activation_factor,
        k.expert_activation_factor,
        job.method.matmul_bits,
        k.low_precision_activations,
    )
    kept = kept_bytes(tokens, share.layer_share, stored, body.hidden, body.layers, layout.recompute, k.selective_kept)
    flying = in_flight(share.micro_batches, layout.pp, layout.vp)
    activations = activations_bytes(kept, flying, tokens, stored, body.layers, k.working_layers)
    loss = loss_bytes(tokens, body.vocab, body.output_heads, layout.loss, k.bytes_per_logit, k.chunk_share)
    return activations, logits_bytes(kept, loss, activations)
