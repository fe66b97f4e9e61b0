"""The memory that recomputation and the loss do not change, in bytes. A search works it out once for each layout."""

from typing import NamedTuple

from estimator.base.arrays import Num, anywhere, maximum, minimum, where
from estimator.base.trail import Topic, formulas_of
from estimator.step.job import Job, Layout
from estimator.step.share import Share
from estimator.step.work import TrainingOptions

formula = formulas_of(Topic.MEMORY)


@formula("Frozen weights, this GPU's share", "byte", "derived")
def frozen_bytes(
    frozen: Num,
    reference_copy: Num,
    held_dense: Num,
    held_embeddings: Num,
    held_experts: Num,
    weight_bytes: Num,
    embedding_weight_bytes: Num,
    expert_weight_bytes: Num,
    dense_shards: Num,
    expert_weight_shards: Num,
) -> Num:
    """The base under adapters, and 16-bit copies that score the data. Embeddings and head are never quantized."""
    return (
        frozen * (weight_bytes * (held_dense - held_embeddings) + embedding_weight_bytes * held_embeddings)
        + 2 * reference_copy * held_dense
    ) / dense_shards + (frozen * expert_weight_bytes + 2 * reference_copy) * held_experts / expert_weight_shards


@formula("Weights, this GPU's share", "byte", "derived")
def share_bytes(
    frozen_bytes: Num,
    gathers_weights: Num,
    held_trained: Num,
    sharded_trained: Num,
    gpu_master_bytes: Num,
    trained_copies: Num,
) -> Num:
    """FSDP casts its 16-bit weights from the master copy as it gathers, so keeps none where the GPU has that."""
    return frozen_bytes + 2 * trained_copies * where(
        gathers_weights, sharded_trained * (gpu_master_bytes == 0), held_trained
    )


@formula("Weights", "byte", "derived")
def weights_bytes(share_bytes: Num, offloads_weights: Num) -> Num:
    return share_bytes * (1 - offloads_weights)


@formula("Gradients", "byte", "derived")
def gradients_bytes(
    shards_gradients: Num,
    offloads_optimizer: Num,
    held_trained: Num,
    sharded_trained: Num,
    gradient_bytes: Num,
    gradient_copies: Num,
    trained_copies: Num,
) -> Num:
    """ZeRO-2 and FSDP shard them outside a pipeline, and send the shards to the host if the optimizer is there."""
    return where(shards_gradients, sharded_trained * (1 - offloads_optimizer), held_trained) * (
        gradient_bytes * gradient_copies * trained_copies
    )


@formula("Parameters that this GPU updates", "parameter", "derived")
def updated_params(shards_optimizer: Num, held_trained: Num, sharded_trained: Num) -> Num:
    return where(shards_optimizer, sharded_trained, held_trained)


@formula("Tokens in the longest micro-batch", "token", "derived")
def peak_tokens(micro_batch: Num, replica_sequences: Num, seq_len: Num, tp: Num, cp: Num) -> Num:
    """Per GPU: CP splits the sequence, and so does TP, with sequence parallelism."""
    return minimum(micro_batch, replica_sequences) * seq_len / (tp * cp)


@formula("What unfused code keeps besides", "byte/token", "transformers")
def eager_bytes(
    unfused: Num,
    unfused_bytes: Num,
    frozen: Num,
    normed_width: Num,
    fp32_stream: Num,
    repeated_input_width: Num,
    adapter_copy_bytes: Num,
) -> Num:
    """Stock norms work in FP32, and a trained one keeps its normalized input too.

    With FP32 weights, autocast gives each matmul its own 16-bit copy of its input. So it does for each FP32 adapter.
    """
    return (
        unfused * (unfused_bytes + (1 - frozen) * normed_width * (2 + 2 * fp32_stream))
        + (1 - frozen) * fp32_stream * 2 * repeated_input_width
        + adapter_copy_bytes
    )


@formula("Attention's scores", "byte/token", "transformers")
def score_bytes(eager_attention: Num, attention_layers: Num, heads: Num, seq_len: Num) -> Num:
    """Eager attention keeps the softmax in FP32 and in 16 bits, for every pair of tokens. Flash attention keeps
    none."""
    return eager_attention * 6 * attention_layers * heads * seq_len


@formula("Activations without recomputation", "byte/token", "derived")
def stored_bytes(
    activation_bytes: Num,
    expert_activation_bytes: Num,
    activation_factor: Num,
    expert_activation_factor: Num,
    matmul_bits: Num,
    low_precision_activations: Num,
    eager_bytes: Num,
    score_bytes: Num,
) -> Num:
    """Over all layers."""
    return (
        (activation_bytes * activation_factor + expert_activation_bytes * expert_activation_factor)
        * where(matmul_bits < 16, low_precision_activations, 1)
        + eager_bytes
        + score_bytes
    )


@formula("Micro-batches in flight", "micro-batch", "derived")
def in_flight(micro_batches: Num, pp: Num, vp: Num) -> Num:
    """On the first stage of a one-forward-one-backward pipeline. Interleaving holds more."""
    return minimum(micro_batches, pp + (vp > 1) * (pp - 1) / vp)


@formula("Weights gathered or fetched at once", "byte", "derived")
def gathered_bytes(
    streams_weights: Num,
    gathered_layers: Num,
    held_dense: Num,
    held_experts: Num,
    layers: Num,
    mean_weight_bytes: Num,
    frozen: Num,
    held_embeddings: Num,
    gathered_embeddings: Num,
) -> Num:
    """A few layers and the embeddings, with their gradients."""
    return streams_weights * (
        (held_dense + held_experts) * (gathered_layers / layers * (mean_weight_bytes + 2 - 2 * frozen))
        + held_embeddings * (gathered_embeddings * (4 - 2 * frozen))
    )


@formula("Communication buffers", "byte", "derived")
def buffers_bytes(gathered_bytes: Num, ep: Num, peak_tokens: Num, routed_bytes: Num, moe_layers: Num) -> Num:
    """Those weights, and one layer's tokens on their way to experts and back."""
    return gathered_bytes + (ep > 1) * peak_tokens * (2 * routed_bytes / maximum(1, moe_layers))


class Resident(NamedTuple):
    share_bytes: Num
    weights: Num
    gradients: Num
    updated_params: Num
    buffers: Num
    peak_tokens: Num
    fp32_stream: Num
    stored_bytes: Num
    in_flight: Num
    layer_share: Num


def _frozen_of(options: TrainingOptions[Num], layout: Layout[Num], share: Share) -> Num:
    if not anywhere(options.frozen + options.reference_copy):
        return 0
    return frozen_bytes(
        options.frozen,
        options.reference_copy,
        share.held_dense,
        share.held_embeddings,
        share.held_experts,
        options.weight_bytes,
        options.embedding_weight_bytes,
        options.expert_weight_bytes,
        where(share.gathers_weights, share.dp * layout.cp, 1),
        where(share.gathers_weights, share.expert_replicas, 1),
    )


def _gathered_of(job: Job[Num], share: Share) -> Num:
    options, fitted = job.options, job.constants
    if not anywhere(streams := maximum(share.gathers_weights, options.offloads_weights)):
        return 0
    return gathered_bytes(
        streams,
        fitted.gathered_layers,
        share.held_dense,
        share.held_experts,
        job.model.layers,
        options.mean_weight_bytes,
        options.frozen,
        share.held_embeddings,
        fitted.gathered_embeddings,
    )


def _eager_of(job: Job[Num], fp32_stream: Num) -> Num:
    model, options = job.model, job.options
    if not anywhere(options.unfused + options.adapter_copy_bytes + fp32_stream):
        return 0
    return eager_bytes(
        options.unfused,
        model.unfused_bytes,
        options.frozen,
        model.normed_width,
        fp32_stream,
        model.repeated_input_width,
        options.adapter_copy_bytes,
    )


def scores_of(job: Job[Num], seq_len: Num) -> Num:
    eager = job.options.eager_attention
    return score_bytes(eager, job.model.attention_layers, job.model.heads, seq_len) if anywhere(eager) else 0


def resident_of(job: Job[Num], layout: Layout[Num], share: Share) -> Resident:
    model, options, fitted = job.model, job.options, job.constants
    gathers, held, sharded = share.gathers_weights, share.held_trained, share.sharded_trained
    master = where(options.offloads_optimizer, 0, options.master_bytes)
    own = share_bytes(_frozen_of(options, layout, share), gathers, held, sharded, master, options.trained_copies)
    weights = weights_bytes(own, options.offloads_weights)
    gradients = gradients_bytes(
        share.shards_gradients,
        options.offloads_optimizer,
        held,
        sharded,
        options.gradient_bytes,
        fitted.gradient_copies,
        options.trained_copies,
    )
    tokens = peak_tokens(layout.micro_batch, share.replica_sequences, options.seq_len, layout.tp, layout.cp)
    buffers = buffers_bytes(_gathered_of(job, share), layout.ep, tokens, model.routed_bytes, model.moe_layers)
    fp32 = where(options.autocast, 1 - share.shards_optimizer, options.upcast)
    stored = stored_bytes(
        model.activation_bytes,
        model.expert_activation_bytes,
        fitted.activation_factor,
        fitted.expert_activation_factor,
        options.matmul_bits,
        fitted.low_precision_activations,
        _eager_of(job, fp32),
        scores_of(job, options.seq_len),
    )
    updated = updated_params(share.shards_optimizer, held, sharded)
    held_batches = in_flight(share.micro_batches, layout.pp, share.vp)
    return Resident(own, weights, gradients, updated, buffers, tokens, fp32, stored, held_batches, share.layer_share)
