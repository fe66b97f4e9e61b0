"""Each term of a step, worked by hand. The arguments are in the order of the formula's own."""

import pytest

from estimator.base.trail import FORMULAS
from estimator.step import communication as comm
from estimator.step import compute, memory, offload, resident, timing

COMPUTE = [
    (compute.micro_tokens, (16, 8, 4096, 2), 4096),  # 2 sequences, halved by CP
    (compute.head_layers, (1e9, 12e9, 0, 4e9, 32), 2),  # a layer is 0.5 GFLOP
    (compute.stage_share, (30, 2, 4, 1), 0.25),
    (compute.stage_share, (7, 2, 4, 1), 3 / 9),  # nine layers' work in four stages: the fullest has three
    (compute.gpu_tokens, (8192, 0.25, 2), 1024),
    (compute.passes, (1, 1, 1), 5),  # forward, two backward, the reference's and the recomputed
    (compute.matmul_rate, (1000e12, 0.8, 0.5), 400e12),
    (compute.precision_speedup, (4, 0.5, 0, 0.9), 2),
    # 8 GFLOP at twice 500 TFLOP/s and 1 at once that are 10 µs; reading 8 GB at 2 TB/s for 4,000 tokens is 1 µs.
    (compute.dense_seconds, (8e9, 1e9, 500e12, 2, 2e12, 4000, 4096, 4096, 1, 1, 0), 11e-6),
    (compute.expert_tokens, (4096, 8, 1, 8, 128), 2048),
    (compute.expert_seconds, (4e9, 400e12, 1, 0.5, 2e12, 2000, 768, 8, 8, 1, 0), 20e-6 + 1e-6),
    (compute.matmul_seconds, (4000, 3, 1, 15e-6, 10e-6), 0.2),  # frozen weights have no gradient, so two passes
    (compute.attention_rate, (1000e12, 0.6, 2048, 2, 512, 128, 0), 400e12),
    (compute.attention_seconds, (4000, 3, 1e9, 0, 1, 1, 0, 400e12), 0.03),
    (compute.attention_seconds, (4000, 3, 1e9, 0, 1, 1, 1, 400e12), 0.06),  # eager works out the masked half too
    (compute.traffic_bytes, (4e6, 2, 1e6, 3, 0, 1, 5e5, 2, 1, 1e6, 1, 0), 8e6 + 3e6 + 1e6 + 1e6),
    (compute.logit_traffic_bytes, (128_000, 1, 4), 1_024_000),
    (compute.dequantising_bytes, (1, 7e9, 1, 1, 0, 3, 1), 28e9),  # 14 GB of BF16, forward and backward
    (compute.traffic_seconds, (1000, 3, 10e6, 2e6, 28e9, 3e12), 0.02),
    (compute.launch_seconds, (0.5, 3, 64, 1e-4, 2, 0.5, 16, 4e-4), 1.5 * (9.6e-3 + 6.4e-3)),
    (compute.loop_seconds, (1, 3, 48, 128, 1, 1e-4, 1, 4e-4), 18_432 * 5e-4),
    # 16 blocks on the stage, forward and backward, each a gather and a scatter of seven hops.
    (compute.stall_seconds, (0.5, 3, 32, 8, 2, 16, 8, 1e-4), 16 * 2 * 2 * 7 * 1e-4),
    (compute.stall_seconds, (0.5, 3, 32, 4, 2, 8, 8, 1e-4), 0),  # inside a node
    (compute.stall_seconds, (1, 3, 32, 8, 1, 16, 8, 1e-4), 0),  # no pipeline
]
COMMUNICATION = [
    (comm.near_byte_seconds, (400e9, 0.5), 5e-12),
    (comm.far_byte_seconds, (50e9, 0.8), 25e-12),
    (comm.ring_byte_seconds, (8, 1, 8, 8e-12, 40e-12, 1), 7e-12),  # within the node, each sends 7/8
    (comm.ring_byte_seconds, (16, 1, 8, 8e-12, 64e-12, 1), 15e-12),  # eight rails share the far part
    (comm.ring_byte_seconds, (2, 8, 8, 8e-12, 64e-12, 1), 36e-12),  # one GPU a node has one rail
    (comm.ring_latency_seconds, (32, 1, 8, 1e-5, 3e-5), 7e-5),  # four nodes
    # 64 blocks, forward and backward, each a gather and a scatter of 32 MB.
    (comm.tp_seconds, (64, 1, 3, 4000, 4000, 5e-12, 4e-5), 256 * (160e-6 + 40e-6)),
    (comm.cp_seconds, (2000, 2, 3, 1e5, 32, 1, 5e-12, 0), 6e-3),
    (comm.crossing_share, (32, 8, 3), 0.5),
    (comm.ep_seconds, (1000, 3, 1e6, 4, 0, 4e-12, 40e-12, 1, 16), 4e9 * 3e-12),  # there and back, twice
    (comm.pp_seconds, (4, 2, 4000, 4000, 8, 64, 8, 5e-12, 20e-12, 1e-4), 4 * (1e-4 + 1e-4)),
    (comm.exposed_seconds, (1, 0.5, 2, 0.25, 4, 0.5, 1, 1), 4),
    (comm.replica_seconds, (2e9, 1e-11, 4e9, 5e-12), 0.04),
    (comm.gather_seconds, (1, 1, 0, 2, 0, 0.1, 32, 0), 0.6),  # FSDP: two gathers and a scatter, of 2 bytes each
    (comm.gather_seconds, (0, 1, 0, 2, 0, 0.1, 32, 0), 0.2),  # ZeRO-2: the scatter alone
    (comm.reduce_seconds, (0, 0, 0, 8e9, 8e9, 0, 4, 0.1, 0), 0.8),  # an all-reduce is two rings
    (comm.reduce_seconds, (0, 1, 0, 8e9, 8e9, 0, 4, 0.1, 0), 0.4),
    (comm.reduce_seconds, (0, 1, 1, 8e9, 8e9, 0, 4, 0.1, 0), 0.8),  # nanotron all-reduces under ZeRO-1 too
    (comm.reduce_seconds, (1, 1, 0, 8e9, 8e9, 0, 4, 0.1, 0), 0),  # what was scattered is not paid for again
    (comm.regather_seconds, (0, 1, 8e9, 8e9, 0, 0.1, 32, 1, 0), 0.2),
]
STEP = [
    (offload.streaming_seconds, (1, 16e9, 3, 1, 4e9, 20), 2),
    (offload.host_seconds, (1e9, 8, 1e-9, 0, 4, 1e-9, 20), 8 + 0.2),
    (timing.launched_seconds, (0.1, 0.1, 0.05, 0.05, 0.4), 0.5),
    (timing.micro_seconds, (0.4, 0.3, 0, 0.1), 0.53),
    (timing.slots, (16, 4, 2, 1), 17.5),
    (timing.synced_seconds, (3, 10, 4, 0.25, 2, 0.5, 0), 27 + 5 + 1 + 1),
    (timing.synced_seconds, (3, 10, 4, 0.25, 2, 0.5, 1), 30 + 4 + 2),  # a stack that blocks hides nothing
    (timing.optimizer_seconds, (1, 8e9, 1e9, 4, 4, 8, 2, 3e12, 0.01), 0.022),
    (timing.modelled_seconds, (10, 2, 3, 1.5), 21),
]
MEMORY = [
    (resident.frozen_bytes, (1, 0, 8e9, 1e9, 20e9, 0.5, 2, 2, 1, 1), 3.5e9 + 2e9 + 40e9),  # experts stay in 16 bits
    (resident.share_bytes, (0, 0, 8e9, 1e9, 4, 1), 16e9),
    (resident.gradients_bytes, (1, 0, 8e9, 1e9, 4, 1, 1), 4e9),
    (resident.peak_tokens, (4, 2, 8192, 2, 2), 4096),
    (resident.eager_bytes, (1, 1e6, 0, 1e5, 1, 2e5, 0), 1.4e6 + 4e5),
    (resident.score_bytes, (1, 32, 32, 1000), 6_144_000),  # FP32 and BF16 copies of every score
    (resident.stored_bytes, (4e6, 1e6, 1, 2, 8, 0.5, 1e6, 0), 4e6),
    (memory.saved_bytes, (1000, 1, 4000, 32, 0, 0), 256e6),  # each layer's input
    (memory.kept_bytes, (1000, 1, 4e6, 0, 256e6, 1, 32), 8e6),  # offloaded, one layer's stays
    (resident.in_flight, (32, 4, 3), 5),
    (memory.activations_bytes, (1e9, 4, 1000, 3.2e6, 32, 1), 4.1e9),
    (memory.loss_bytes, (8000, 1e5, 1, 1, 0, 10, 1000), 8e9),
    (memory.loss_bytes, (8000, 1e5, 1, 1, 1, 10, 1000), 1e9),
    (memory.logits_bytes, (1e9, 8e9, 3e9), 6e9),
    (memory.optimizer_bytes, (1e9, 4, 8, 0.5, 1e9, 0, 1, 0), 12e9 + 3e9),
    (resident.gathered_bytes, (1, 2, 8e9, 0, 32, 2, 0, 1e9, 0.5), 2e9 + 2e9),
    (memory.host_bytes, (8, 1, 1e9, 8, 1, 0, 0, 0, 0, 1), 128e9),
    (resident.buffers_bytes, (1e9, 8, 1000, 4.8e6, 48), 1.2e9),
    (memory.runtime_bytes, (100 * 2**30, 1, 0.01), 2 * 2**30),
]


@pytest.mark.parametrize(
    ("formula", "arguments", "expected"),
    [pytest.param(*case, id=case[0].__name__) for case in COMPUTE + COMMUNICATION + STEP + MEMORY],
)
def test_by_hand(formula, arguments, expected):
    assert formula(**dict(zip(FORMULAS[formula.__name__].arguments, arguments, strict=True))) == pytest.approx(
        expected, rel=1e-9, abs=0
    )
