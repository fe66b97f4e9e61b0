"""Collectives. Each pays for the slowest link that its group spans; times are before any overlap is taken off."""

from typing import NamedTuple

from estimator.base.arrays import Num, anywhere, maximum, minimum, sqrt
from estimator.base.trail import Topic, formulas_of
from estimator.step.compute import Compute
from estimator.step.job import Job, Layout
from estimator.step.share import Share

formula = formulas_of(Topic.STEP)


class Communication(NamedTuple):
    exposed_seconds: Num  # per micro-batch: TP, CP, EP and PP
    gather_seconds: Num  # per micro-batch: FSDP and ZeRO-2
    reduce_seconds: Num  # per step
    regather_seconds: Num  # per step
    blocking: Num  # 1 where no work goes on beside those two


@formula("One byte over the fast link", "s/byte", "derived")
def near_byte_seconds(scale_up_bytes_per_s: Num, scale_up_efficiency: Num) -> Num:
    return 1 / (scale_up_bytes_per_s * scale_up_efficiency)


@formula("One byte over the network", "s/byte", "derived")
def far_byte_seconds(network_bytes_per_s: Num, network_efficiency: Num) -> Num:
    return 1 / (network_bytes_per_s * network_efficiency)


@formula("One byte round a group's ring", "s/byte", "derived")
def ring_byte_seconds(
    members: Num, stride: Num, domain: Num, near_byte_seconds: Num, far_byte_seconds: Num, rail_share: Num
) -> Num:
    """Members are `stride` ranks apart. Those in one node can pool their network ports."""
    return (1 - 1 / members) * (
        near_byte_seconds
        + (members * stride > domain) * far_byte_seconds / (1 + rail_share * maximum(0, domain / stride - 1))
    )


@formula("Latency of a group's collective", "s", "derived")
def ring_latency_seconds(
    members: Num, stride: Num, domain: Num, near_latency_seconds: Num, far_latency_seconds: Num
) -> Num:
    return (members > 1) * (
        near_latency_seconds
        + (members * stride > domain) * far_latency_seconds * sqrt(minimum(members, members * stride / domain))
    )


@formula("Tensor-parallel traffic", "s", "derived")
def tp_seconds(
    blocks: Num,
    stage_share: Num,
    passes: Num,
    micro_tokens: Num,
    hidden: Num,
    ring_byte_seconds: Num,
    ring_latency_seconds: Num,
) -> Num:
    """Each block gathers its input and scatters its output, forward and backward."""
    return (
        blocks * stage_share * (passes - 1) * 2 * (2 * micro_tokens * hidden * ring_byte_seconds + ring_latency_seconds)
    )


@formula("Context-parallel traffic", "s", "derived")
def cp_seconds(
    gpu_tokens: Num,
    cp: Num,
    passes: Num,
    kv_bytes: Num,
    attention_layers: Num,
    stage_share: Num,
    ring_byte_seconds: Num,
    ring_latency_seconds: Num,
) -> Num:
    """Keys and values go round the ring; in the backward pass their gradients do too."""
    return (
        passes
        * cp
        * (gpu_tokens * kv_bytes * ring_byte_seconds + attention_layers * stage_share * ring_latency_seconds)
    )


@formula("Share of routed tokens that cross the network", "share", "derived")
def crossing_share(ep: Num, domain: Num, chosen_experts: Num) -> Num:
    """A token goes to each other node once, however many of its experts are there."""
    return maximum(0, ep / domain - 1) / (maximum(1, ep / domain) + chosen_experts - 1)


@formula("Expert all-to-all traffic", "s", "derived")
def ep_seconds(
    gpu_tokens: Num,
    passes: Num,
    routed_bytes: Num,
    ep: Num,
    crossing_share: Num,
    near_byte_seconds: Num,
    far_byte_seconds: Num,
    crossing_exposed: Num,
    matmul_bits: Num,
) -> Num:
    """Out to the experts, in 8 bits at a low precision, and back in 16; forward and backward."""
    return (
        gpu_tokens
        * (passes - 1)
        * (1 + maximum(8, matmul_bits) / 16)
        * routed_bytes
        * ((1 - 1 / ep) * near_byte_seconds + crossing_share * crossing_exposed * far_byte_seconds)
    )


@formula("Pipeline traffic", "s", "derived")
def pp_seconds(
    pp: Num,
    vp: Num,
    micro_tokens: Num,
    hidden: Num,
    tp: Num,
    gpus: Num,
    domain: Num,
    near_byte_seconds: Num,
    far_byte_seconds: Num,
    handover_seconds: Num,
) -> Num:
    """Each chunk sends activations on and gradients back."""
    return (
        (pp > 1)
        * 2
        * vp
        * (2 * micro_tokens * hidden / tp * (near_byte_seconds + (gpus > domain) * far_byte_seconds) + handover_seconds)
    )


@formula("Communication that compute waits for", "s", "derived")
def exposed_seconds(
    tp_seconds: Num,
    tp_exposed: Num,
    cp_seconds: Num,
    cp_exposed: Num,
    ep_seconds: Num,
    ep_exposed: Num,
    pp_seconds: Num,
    pp_exposed: Num,
) -> Num:
    return tp_seconds * tp_exposed + cp_seconds * cp_exposed + ep_seconds * ep_exposed + pp_seconds * pp_exposed


@formula("Passing every held parameter round its replicas", "s per byte of each", "derived")
def replica_seconds(held_dense: Num, dense_ring: Num, held_experts: Num, expert_ring: Num) -> Num:
    return held_dense * dense_ring + held_experts * expert_ring


@formula("Gathering weights and scattering gradients", "s", "derived")
def gather_seconds(
    gathers_weights: Num,
    shards_gradients: Num,
    frozen: Num,
    mean_weight_bytes: Num,
    reference_passes: Num,
    replica_seconds: Num,
    layers: Num,
    ring_latency_seconds: Num,
) -> Num:
    """FSDP gathers for each pass over the weights; it and ZeRO-2 scatter gradients after each micro-batch."""
    return gathers_weights * (2 + reference_passes) * (
        mean_weight_bytes * replica_seconds + layers * ring_latency_seconds
    ) + shards_gradients * (1 - frozen) * (2 * replica_seconds + layers * ring_latency_seconds)


@formula("Reducing gradients", "s", "derived")
def reduce_seconds(
    scattered: Num,
    shards_optimizer: Num,
    blocking: Num,
    held_trained: Num,
    held_dense: Num,
    held_experts: Num,
    gradient_bytes: Num,
    replica_seconds: Num,
    ring_latency_seconds: Num,
) -> Num:
    """Once a step gradients are scattered and, with no sharding or in a stack that blocks, gathered again; unless each
    micro-batch has done it."""
    return (
        (1 - scattered)
        * (2 - shards_optimizer + blocking)
        * (held_trained / (held_dense + held_experts) * gradient_bytes * replica_seconds + ring_latency_seconds)
    )


@formula("Gathering updated weights", "s", "derived")
def regather_seconds(
    gathers_weights: Num,
    shards_optimizer: Num,
    held_trained: Num,
    held_dense: Num,
    held_experts: Num,
    replica_seconds: Num,
    layers: Num,
    layer_share: Num,
    ring_latency_seconds: Num,
) -> Num:
    """Under ZeRO each replica updates a shard, and the rest fetch it layer by layer."""
    return (
        (1 - gathers_weights)
        * shards_optimizer
        * (
            held_trained / (held_dense + held_experts) * 2 * replica_seconds
            + layers * layer_share * ring_latency_seconds
        )
    )


def communication_of(job: Job[Num], layout: Layout[Num], share: Share, compute: Compute) -> Communication:
    model, options, hardware, fitted = job.model, job.options, job.hardware, job.constants
    near = near_byte_seconds(hardware.scale_up_bytes_per_s, fitted.scale_up_efficiency)
    far = far_byte_seconds(hardware.network_bytes_per_s, fitted.network_efficiency)
    tokens, stage, load, passes = compute.micro_tokens, compute.stage_share, compute.gpu_tokens, compute.passes

    def ring(members: Num, stride: Num) -> Num:
        return ring_byte_seconds(members, stride, hardware.domain, near, far, fitted.rail_share)

    def latency(members: Num, stride: Num) -> Num:
        return ring_latency_seconds(
            members, stride, hardware.domain, fitted.near_latency_seconds, fitted.far_latency_seconds
        )

    tp, cp, ep, pp = layout.tp, layout.cp, layout.ep, layout.pp
    tensor: Num = 0
    context: Num = 0
    expert: Num = 0
    pipeline: Num = 0
    if anywhere(tp > 1):
        tensor = tp_seconds(model.blocks, stage, passes, tokens, model.hidden, ring(tp, 1), latency(tp, 1))
    if anywhere(cp > 1):
        context = cp_seconds(
            load, cp, passes, model.kv_bytes, model.attention_layers, stage, ring(cp, tp), latency(cp, tp)
        )
    if anywhere(ep > 1):
        crossing = crossing_share(ep, hardware.domain, model.chosen_experts)
        expert = ep_seconds(
            load, passes, model.routed_bytes, ep, crossing, near, far, fitted.crossing_exposed, options.matmul_bits
        )
    if anywhere(pp > 1):
        pipeline = pp_seconds(
            pp, share.vp, tokens, model.hidden, tp, hardware.gpus, hardware.domain, near, far, fitted.handover_seconds
        )
    exposed = exposed_seconds(
        tensor, fitted.tp_exposed, context, fitted.cp_exposed, expert, fitted.ep_exposed, pipeline, fitted.pp_exposed
    )

    dense, experts, gathers = share.held_dense, share.held_experts, share.gathers_weights
    of_experts = ring(share.expert_replicas, share.expert_shards) if anywhere(model.moe_layers) else 0
    round_trip = replica_seconds(dense, ring(share.dp * cp, tp), experts, of_experts)
    wait = latency(share.dp * cp, tp)
    gather: Num = 0
    if anywhere(gathers + share.shards_gradients):
        gather = gather_seconds(
            gathers,
            share.shards_gradients,
            options.frozen,
            options.mean_weight_bytes,
            options.reference_passes,
            round_trip,
            model.layers,
            wait,
        )
    blocking = options.blocks_on_zero1 * share.shards_optimizer if anywhere(options.blocks_on_zero1) else 0
    reduce = reduce_seconds(
        maximum(gathers, share.shards_gradients * (1 - options.frozen)),
        share.shards_optimizer,
        blocking,
        share.held_trained,
        dense,
        experts,
        options.gradient_bytes,
        round_trip,
        wait,
    )
    regather = regather_seconds(
        gathers,
        share.shards_optimizer,
        share.held_trained,
        dense,
        experts,
        round_trip,
        model.layers,
        share.layer_share,
        wait,
    )
    return Communication(exposed, gather, reduce, regather, blocking)
