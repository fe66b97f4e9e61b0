"""Collectives. Each pays for the slowest link that its group spans; times are before any overlap is taken off."""

from typing import NamedTuple

from estimator.base.arrays import Num, anywhere, maximum, minimum, sqrt, where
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
def near_byte_seconds(
    *, scale_up_bytes_per_s: Num, scale_up_efficiency: Num, over_pcie: Num, pcie_efficiency: Num
) -> Num:
    """A collective reaches only part of the link's rated bandwidth, and less over PCIe, where it goes through the
    host."""
    return 1 / (scale_up_bytes_per_s * where(over_pcie, pcie_efficiency, scale_up_efficiency))


@formula("One byte over the network", "s/byte", "derived")
def far_byte_seconds(*, network_bytes_per_s: Num, network_efficiency: Num, handling_byte_seconds: Num) -> Num:
    """A collective reaches only part of the network's rated bandwidth. What a stack loses besides, as by staging a byte
    on its way to the port, does not grow on a slower network."""
    return 1 / (network_bytes_per_s * network_efficiency) + handling_byte_seconds


@formula("One byte round a group's ring", "s/byte", "derived")
def ring_byte_seconds(*, members: Num, stride: Num, domain: Num, near_byte_seconds: Num, far_byte_seconds: Num) -> Num:
    """All of a ring's links work at once, so the slowest sets the pace. Members are `stride` ranks apart, and those in
    one node can pool their network ports."""
    return (1 - 1 / members) * maximum(
        near_byte_seconds, (members * stride > domain) * far_byte_seconds / maximum(1, domain / stride)
    )


@formula("Latency of a group's collective", "s", "derived")
def ring_latency_seconds(
    *, members: Num, stride: Num, domain: Num, near_latency_seconds: Num, far_latency_seconds: Num
) -> Num:
    """A group that fits the fast link pays its latency alone. A wider one adds the network's, which grows with the
    square root of the nodes."""
    return (members > 1) * (
        near_latency_seconds
        + (members * stride > domain) * far_latency_seconds * sqrt(minimum(members, members * stride / domain))
    )


@formula("Tensor-parallel traffic", "s", "derived")
def tp_seconds(
    *,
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
    *,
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
def crossing_share(*, ep: Num, domain: Num, chosen_experts: Num, most_nodes: Num, dispatches_by_node: Num) -> Num:
    """A plain all-to-all sends a token once for each of its experts on another node. A dispatcher that goes by node
    sends it once to each node that it needs, of which routing may allow only a few."""
    return maximum(0, 1 - domain / ep) * where(
        dispatches_by_node,
        minimum(most_nodes, ep / domain * (1 - (1 - minimum(1, domain / ep)) ** chosen_experts)) / chosen_experts,
        1,
    )


@formula("Share of expert traffic that compute waits for", "share", "derived")
def dispatch_exposed(*, ep_exposed: Num, imbalance: Num, overlaps_dispatch: Num, pp: Num, overlap_exposed: Num) -> Num:
    """Every GPU waits for the busiest. In a pipeline, a stack may hide part of it behind another micro-batch."""
    return ep_exposed * imbalance * where(overlaps_dispatch * (pp > 1), overlap_exposed, 1)


@formula("Expert all-to-all traffic", "s", "derived")
def ep_seconds(
    *,
    gpu_tokens: Num,
    passes: Num,
    routed_bytes: Num,
    ep: Num,
    crossing_share: Num,
    near_byte_seconds: Num,
    far_byte_seconds: Num,
    crossing_exposed: Num,
    dispatches_by_node: Num,
    matmul_bits: Num,
) -> Num:
    """Out to the experts, in 8 bits at a low precision, and back in 16; forward and backward. A dispatcher that goes by
    node passes a token on over the fast link while the next ones cross the network, so only the slower leg counts."""
    return (
        gpu_tokens
        * (passes - 1)
        * (1 + maximum(8, matmul_bits) / 16)
        * routed_bytes
        * (
            (1 - 1 / ep) * near_byte_seconds
            + maximum(
                0,
                crossing_share * crossing_exposed * far_byte_seconds
                - dispatches_by_node * (1 - 1 / ep) * near_byte_seconds,
            )
        )
    )


@formula("Pipeline traffic", "s", "derived")
def pp_seconds(
    *,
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
    *,
    tp_seconds: Num,
    tp_exposed: Num,
    cp_seconds: Num,
    cp_exposed: Num,
    ep_seconds: Num,
    dispatch_exposed: Num,
    pp_seconds: Num,
    pp_exposed: Num,
) -> Num:
    """Each kind of traffic overlaps with compute to its own fitted degree, and the rest is waited for."""
    return tp_seconds * tp_exposed + cp_seconds * cp_exposed + ep_seconds * dispatch_exposed + pp_seconds * pp_exposed


@formula("Passing every held parameter round its replicas", "s per byte of each", "derived")
def replica_seconds(*, held_dense: Num, dense_ring: Num, held_experts: Num, expert_ring: Num) -> Num:
    """Dense parameters and experts have replica groups of their own, so each goes round its own ring."""
    return held_dense * dense_ring + held_experts * expert_ring


@formula("Gathering weights and scattering gradients", "s", "derived")
def gather_seconds(
    *,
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
    *,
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
    *,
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
    near = near_byte_seconds(
        scale_up_bytes_per_s=hardware.scale_up_bytes_per_s,
        scale_up_efficiency=fitted.scale_up_efficiency,
        over_pcie=hardware.over_pcie,
        pcie_efficiency=fitted.pcie_efficiency,
    )
    far = far_byte_seconds(
        network_bytes_per_s=hardware.network_bytes_per_s,
        network_efficiency=fitted.network_efficiency,
        handling_byte_seconds=fitted.handling_byte_seconds,
    )
    tokens, stage, load, passes = compute.micro_tokens, compute.stage_share, compute.gpu_tokens, compute.passes

    def ring(members: Num, stride: Num) -> Num:
        return ring_byte_seconds(
            members=members,
            stride=stride,
            domain=hardware.domain,
            near_byte_seconds=near,
            far_byte_seconds=far,
        )

    def latency(members: Num, stride: Num) -> Num:
        return ring_latency_seconds(
            members=members,
            stride=stride,
            domain=hardware.domain,
            near_latency_seconds=fitted.near_latency_seconds,
            far_latency_seconds=fitted.far_latency_seconds,
        )

    tp, cp, ep, pp = layout.tp, layout.cp, layout.ep, layout.pp
    tensor: Num = 0
    context: Num = 0
    expert: Num = 0
    waited: Num = 0
    pipeline: Num = 0
    if anywhere(tp > 1):
        tensor = tp_seconds(
            blocks=model.blocks,
            stage_share=stage,
            passes=passes,
            micro_tokens=tokens,
            hidden=model.hidden,
            ring_byte_seconds=ring(tp, 1),
            ring_latency_seconds=latency(tp, 1),
        )
    if anywhere(cp > 1):
        context = cp_seconds(
            gpu_tokens=load,
            cp=cp,
            passes=passes,
            kv_bytes=model.kv_bytes,
            attention_layers=model.attention_layers,
            stage_share=stage,
            ring_byte_seconds=ring(cp, tp),
            ring_latency_seconds=latency(cp, tp),
        )
    if anywhere(ep > 1):
        crossing = crossing_share(
            ep=ep,
            domain=hardware.domain,
            chosen_experts=model.chosen_experts,
            most_nodes=model.most_nodes,
            dispatches_by_node=options.dispatches_by_node,
        )
        waited = dispatch_exposed(
            ep_exposed=fitted.ep_exposed,
            imbalance=compute.imbalance,
            overlaps_dispatch=options.overlaps_dispatch,
            pp=pp,
            overlap_exposed=fitted.overlap_exposed,
        )
        expert = ep_seconds(
            gpu_tokens=load,
            passes=passes,
            routed_bytes=model.routed_bytes,
            ep=ep,
            crossing_share=crossing,
            near_byte_seconds=near,
            far_byte_seconds=far,
            crossing_exposed=fitted.crossing_exposed,
            dispatches_by_node=options.dispatches_by_node,
            matmul_bits=options.matmul_bits,
        )
    if anywhere(pp > 1):
        pipeline = pp_seconds(
            pp=pp,
            vp=share.vp,
            micro_tokens=tokens,
            hidden=model.hidden,
            tp=tp,
            gpus=hardware.gpus,
            domain=hardware.domain,
            near_byte_seconds=near,
            far_byte_seconds=far,
            handover_seconds=fitted.handover_seconds,
        )
    exposed = exposed_seconds(
        tp_seconds=tensor,
        tp_exposed=fitted.tp_exposed,
        cp_seconds=context,
        cp_exposed=fitted.cp_exposed,
        ep_seconds=expert,
        dispatch_exposed=waited,
        pp_seconds=pipeline,
        pp_exposed=fitted.pp_exposed,
    )

    dense, experts, gathers = share.held_dense, share.held_experts, share.gathers_weights
    of_experts = ring(share.expert_replicas, share.expert_shards) if anywhere(model.moe_layers) else 0
    round_trip = replica_seconds(
        held_dense=dense, dense_ring=ring(share.dp * cp, tp), held_experts=experts, expert_ring=of_experts
    )
    wait = latency(share.dp * cp, tp)
    gather: Num = 0
    scatters = share.shards_gradients * (1 - share.holds_gradients)
    if anywhere(gathers + share.shards_gradients):
        gather = gather_seconds(
            gathers_weights=gathers,
            shards_gradients=scatters,
            frozen=options.frozen,
            mean_weight_bytes=minimum(2, options.mean_weight_bytes),
            reference_passes=options.reference_passes,
            replica_seconds=round_trip,
            layers=model.layers,
            ring_latency_seconds=wait,
        )
    blocking = options.blocks_on_zero1 * share.shards_optimizer if anywhere(options.blocks_on_zero1) else 0
    reduce = reduce_seconds(
        scattered=maximum(gathers, share.shards_gradients * (1 - options.frozen)) * (1 - share.holds_gradients),
        shards_optimizer=share.shards_optimizer,
        blocking=blocking,
        held_trained=share.held_trained,
        held_dense=dense,
        held_experts=experts,
        gradient_bytes=share.gradient_bytes,
        replica_seconds=round_trip,
        ring_latency_seconds=wait,
    )
    regather = regather_seconds(
        gathers_weights=gathers,
        shards_optimizer=share.shards_optimizer,
        held_trained=share.held_trained,
        held_dense=dense,
        held_experts=experts,
        replica_seconds=round_trip,
        layers=model.layers,
        layer_share=share.layer_share,
        ring_latency_seconds=wait,
    )
    return Communication(exposed, gather, reduce, regather, blocking)
