import pytest

from estimator import estimate
from estimator.step.memory import PARTS, parts_of
from tests.samples import LLAMA_PARAMS, PLAIN

EMBEDDINGS = 2 * 128256 * 4096


def memory(**fields):
    job = {"model": "llama-3.1-8b", "gpus": 8, "sharding": "none", "global_batch": 128, "seq_len": 4096}
    return estimate(**job | PLAIN | fields).calculation.step.memory


def states(parts):
    return parts.weights + parts.gradients + parts.optimizer


@pytest.mark.parametrize(
    ("fields", "bytes_per_param"),
    [
        ({}, 2 + 4 + 12),
        ({"sharding": "zero1"}, 2 + 4 + 12 / 8),
        ({"sharding": "zero2"}, 2 + 16 / 8),
        ({"sharding": "fsdp"}, 16 / 8),  # the master weights are the only resident copy
        ({"tp": 8}, 18 / 8),
        ({"optimizer": "adamw-bf16"}, 2 + 2 + 4),
        ({"optimizer": "adamw-8bit"}, 2 + 2 + 2 + 6 * EMBEDDINGS / LLAMA_PARAMS),  # embeddings keep Adam's 8 bytes
        ({"optimizer": "muon"}, 2 + 4 + 8 + 4 * EMBEDDINGS / LLAMA_PARAMS),
        ({"stage": "dpo"}, 18 + 2),
        ({"stage": "dpo", "precomputed_reference": True}, 18),
    ],
)
def test_training_state(fields, bytes_per_param):
    assert states(memory(**fields)) == pytest.approx(bytes_per_param * LLAMA_PARAMS, rel=0.02)


def test_under_fsdp_the_master_weights_are_shown_as_the_weights():
    worked = estimate(model="llama-3.1-8b", gpus=8, sharding="fsdp", **PLAIN).calculation
    parts = parts_of(worked.placement.job, worked.placement.layout, worked.step.memory)
    assert parts["Weights"] == pytest.approx(4 * LLAMA_PARAMS / 8)
    assert sum(parts.values()) == pytest.approx(worked.step.memory.needed)


def test_adapters_hold_one_frozen_copy_even_in_dpo():
    assert memory(stage="dpo", tuning="lora").weights == pytest.approx(2 * LLAMA_PARAMS, rel=0.01)


def test_qlora_keeps_embeddings_and_head_in_16_bits():
    """The QLoRA paper's double quantization: 4 bits, a byte for each 64 weights, and 4 bytes for each 256 of those."""
    expected = 2 * EMBEDDINGS + (0.5 + 1 / 64 + 4 / (64 * 256)) * (LLAMA_PARAMS - EMBEDDINGS)
    assert memory(stage="sft", tuning="qlora", lora_rank=1).weights == pytest.approx(expected, rel=0.002)


def test_adapter_size_follows_rank_and_targets():
    attention = 32 * 16 * (2 * (4096 + 4096) + 2 * (4096 + 1024))
    gradients = memory(stage="sft", tuning="lora", lora_targets="attention").gradients
    assert gradients == pytest.approx(4 * attention, rel=0.02)


def test_experts_shard_over_their_own_replicas():
    """On 8 GPUs at EP 8, no expert has a second replica to share its optimizer state with."""
    experts = 32 * 8 * 3 * 4096 * 14336
    dense = 46_702_792_704 - experts
    parts = memory(model="mixtral-8x7b", ep=8, sharding="zero1")
    assert parts.optimizer == pytest.approx(12 * (experts / 8 + dense / 8), rel=0.02)
    assert parts.weights == pytest.approx(2 * (experts / 8 + dense), rel=0.01)


def test_what_divides_activations():
    whole = memory().activations
    assert [memory(tp=4).activations, memory(cp=2).activations, memory(micro_batch=2).activations] == pytest.approx(
        [whole / 4, whole / 2, 2 * whole]
    )
    assert memory(recompute="full").activations < whole / 8


def test_an_uneven_pipeline_is_sized_by_its_fullest_stage():
    assert memory(gpus=5, pp=5).weights >= 2 * 7 * (LLAMA_PARAMS - EMBEDDINGS) / 32


def test_a_chunked_loss_and_mtp_move_the_logits():
    assert memory(loss="chunked").logits < memory().logits < memory(mtp_depth=1).logits


def test_the_parts_sum_to_what_must_fit():
    parts = memory(sharding="fsdp")
    assert sum(getattr(parts, name) for name in PARTS) == pytest.approx(parts.needed)


def test_frozen_weights_leave_the_allocator_no_slack():
    """Qwen3 32B is 61 GiB in 16 bits, so short examples under LoRA leave room on an 80 GB card."""
    job = {"stage": "sft", "tuning": "lora", "framework": "trl", "gpus": 1, "seq_len": 512, "micro_batch": 2}
    result = estimate(**job, model="qwen3-32b", recompute="full")
    assert result.fits
    assert result.memory_reserved_gib - result.memory_gib < result.memory_gib - 61
