"""Whole steps, worked by hand from the model's shape and the card's data sheet.

No two of the fitted constants that are used here are equal, so a formula that is handed the wrong one shows.
"""

from math import hypot, log, log2, sqrt

import pytest

from estimator import catalog, estimate

LAYERS, HIDDEN, VOCAB, LENGTH, HEAD = 8, 1024, 32_000, 2048, 128
JOB = {"layers": LAYERS, "hidden": HIDDEN, "heads": 8, "vocab": VOCAB, "seq_len": LENGTH, "tokens": "1B"}
JOB |= {"gpu": "h100-sxm", "pp": 1, "vp": 1, "cp": 1, "micro_batch": 2}
MEGATRON = {
    "framework": "megatron",
    "gpus": 16,
    "global_batch": 64,
    "sharding": "zero1",
    "recompute": "none",
    "loss": "plain",
}
TOKENS = 2 * LENGTH  # in a micro-batch
PEAK, MEMORY, LINK, NETWORK = 989e12, 3350e9, 450e9, 50e9  # FLOP/s, and bytes a second
ATTENTION, MLP, TABLE = 4 * HIDDEN**2, 3 * HIDDEN * 4096, VOCAB * HIDDEN  # parameters
NORMS = (2 * LAYERS + 1) * HIDDEN


def worked_out(**keys):
    calculation = estimate(**JOB | keys).calculation
    return calculation.step.training, calculation.placement.job.constants


def matmul_rate(fitted):
    return catalog.accelerator("h100-sxm").measured_matmul_tflops * 1e12 * fitted.matmul_efficiency


def dense_seconds(fitted, params, width, tp=1):
    """For one token in one pass: the matmuls at their rate, and the reads of weights and of narrow matrices."""
    reads = fitted.weight_reads / TOKENS + fitted.narrow_reads * (1 / HIDDEN + tp / width)
    return 2 * (params + TABLE) / matmul_rate(fitted) + 2 * params / MEMORY * reads


def attention_seconds(fitted):
    """For one token in one pass. It sees half of the sequence, in two matmuls."""
    rate = PEAK * fitted.attention_efficiency / (1 + fitted.ramp_keys / (LENGTH / 2)) / (1 + fitted.ramp_head / HEAD)
    return LAYERS * 4 * HIDDEN * LENGTH / 2 / rate


def network_byte_seconds(fitted):
    return 1 / (NETWORK * fitted.network_efficiency) + fitted.handling_byte_seconds


def across_two_nodes(fitted, members, in_a_node):
    """Return a ring's seconds for a byte, and its latency."""
    near, far = 1 / (LINK * fitted.scale_up_efficiency), network_byte_seconds(fitted)
    per_byte = (1 - 1 / members) * max(near, far / in_a_node)
    return per_byte, fitted.near_latency_seconds + fitted.far_latency_seconds * sqrt(2)


def under_zero_1(fitted, micro, micro_batches, replicated, updated, ring):
    """FP32 gradients are scattered beside the last micro-batch, and BF16 weights are gathered after the update."""
    reduce, regather = 4 * replicated * ring[0] + ring[1], 2 * replicated * ring[0] + LAYERS * ring[1]
    synced = (
        (micro_batches - 1) * micro
        + hypot(micro, reduce)
        + fitted.reduce_exposed * reduce
        + fitted.regather_exposed * regather
    )
    update = updated * (2 + 4 + 4 + 8) * fitted.optimizer_reads / MEMORY + fitted.step_overhead_seconds
    return (synced + update) * fitted.stack_factor * (1 + fitted.straggling * log2(16))


def test_a_dense_step_with_tensor_parallelism():
    step, fitted = worked_out(**MEGATRON, tp=2)
    own = TOKENS / 2
    matmuls = own * 3 * dense_seconds(fitted, LAYERS * (ATTENTION + MLP), 4096, tp=2)
    attention = own * 3 * attention_seconds(fitted)
    activations = LAYERS * 2 * (8 * HIDDEN + 3 * 4096)  # bytes: two inputs, two norms, q, k, v, o; and the MLP's three
    traffic = own * (3 * activations * fitted.elementwise_reads + 2 * VOCAB * fitted.logit_reads) / MEMORY
    collective = 2 * TOKENS * HIDDEN * (1 - 1 / 2) / (LINK * fitted.scale_up_efficiency) + fitted.near_latency_seconds
    exposed = 2 * LAYERS * 2 * 2 * collective * fitted.tp_exposed  # blocks, directions, and a gather and a scatter
    host = 3 * fitted.host_pace * 2 * LAYERS * fitted.block_launch_seconds * (1 + fitted.tp_launch_share)
    micro = ((matmuls + attention + traffic + exposed) ** 3 + host**3) ** (1 / 3)
    held = (LAYERS * (ATTENTION + MLP) + 2 * TABLE + NORMS) / 2
    assert step[:6] == pytest.approx((matmuls, attention, traffic, exposed, micro, micro), rel=1e-4)
    whole = under_zero_1(fitted, micro, 4, held, held / 8, across_two_nodes(fitted, 8, 4))
    assert step.modelled == pytest.approx(whole, rel=1e-4)


def test_an_moe_step_with_its_experts_on_two_nodes():
    step, fitted = worked_out(**MEGATRON, tp=1, ep=16, experts=32, experts_per_token=2, expert_hidden=2048)
    dense, expert = LAYERS * (ATTENTION + 32 * HIDDEN), 3 * HIDDEN * 2048  # with the routers
    each = TOKENS * 16 * 2 / 32  # tokens that an expert gets
    reads = fitted.weight_reads / each + fitted.narrow_reads / 2048
    experts = 2 * LAYERS * 2 * expert * (1 / (matmul_rate(fitted) * fitted.grouped_efficiency) + reads / MEMORY)
    imbalance = 1 + sqrt(2 * log(16) * (fitted.pretraining_popularity_spread**2 + 1 / each) / 2)  # the fullest of 16
    matmuls = TOKENS * 3 * (dense_seconds(fitted, dense, 2064) + experts * imbalance)
    # Half of the experts are on the other node, and a token goes to each node that has one of its two only once.
    crossing, routed = 1 / 2 * (2 * (1 - 1 / 4)) / 2, LAYERS * 2 * 2 * HIDDEN
    near, far = 15 / 16 / (LINK * fitted.scale_up_efficiency), network_byte_seconds(fitted)
    exposed = TOKENS * 4 * routed * max(near, crossing * fitted.crossing_exposed * far) * fitted.ep_exposed * imbalance
    attention = TOKENS * 3 * attention_seconds(fitted)
    kept, in_experts = LAYERS * 2 * (8 * HIDDEN + 2 * 32), LAYERS * 2 * 2 * (HIDDEN + 3 * 2048)
    moved = kept * fitted.elementwise_reads + in_experts * fitted.routing_reads
    traffic = TOKENS * (3 * moved + 2 * VOCAB * fitted.logit_reads) / MEMORY
    host = 3 * fitted.host_pace * LAYERS * (2 * fitted.block_launch_seconds + fitted.moe_launch_seconds)
    micro = ((matmuls + attention + traffic + exposed) ** 3 + host**3) ** (1 / 3)
    assert step[:6] == pytest.approx((matmuls, attention, traffic, exposed, micro, micro), rel=1e-3)
    replicated = dense + 2 * TABLE + NORMS  # an expert has no other copy
    whole = under_zero_1(
        fitted, micro, 2, replicated, replicated / 16 + LAYERS * 2 * expert, across_two_nodes(fitted, 16, 8)
    )
    assert step.modelled == pytest.approx(whole, rel=1e-3)


def test_a_qlora_step_on_one_card():
    job = {"stage": "sft", "tuning": "qlora", "framework": "trl", "gpus": 1, "global_batch": 8, "recompute": "full"}
    step, fitted = worked_out(**job, tp=1, sharding="none")
    frozen, passes = LAYERS * (ATTENTION + MLP), 3 + fitted.full_redone
    widths = LAYERS * (4 * 2 * HIDDEN + 3 * (HIDDEN + 4096))  # of the inputs and outputs of the adapted matrices
    matmuls = TOKENS * (passes - 1) * dense_seconds(fitted, frozen, 4096)  # a frozen weight has no gradient
    attention = TOKENS * passes * attention_seconds(fitted)
    moved = LAYERS * 2 * (8 * HIDDEN + 3 * 4096) * fitted.elementwise_reads + 2 * widths * fitted.adapter_reads
    moved += LAYERS * 12 * HIDDEN * fitted.unfused_reads  # two norms, each in FP32 and in BF16
    dequantized = frozen * (passes - 1) * 2 * fitted.converting_reads
    traffic = (TOKENS * (passes * moved + 2 * VOCAB * fitted.logit_reads) + dequantized) / MEMORY
    launches = 2 * fitted.block_launch_seconds + 7 * (fitted.adapter_launch_seconds + fitted.quantized_launch_seconds)
    micro = ((matmuls + attention + traffic) ** 3 + (passes * fitted.host_pace * LAYERS * launches) ** 3) ** (1 / 3)
    assert step[:6] == pytest.approx((matmuls, attention, traffic, 0, micro, micro), rel=1e-3)
    update = 16 * widths * (2 + 2 + 4) * fitted.optimizer_reads / MEMORY + fitted.step_overhead_seconds
    assert step.modelled == pytest.approx((4 * micro + update) * fitted.stack_factor, rel=1e-3)
