import pytest

from estimator import estimate

WEIGHTS = 32 * (2 * 4096 * 4096 + 2 * 4096 * 1024 + 3 * 4096 * 14336) + 128256 * 4096  # Llama 3.1 8B's matmuls


def attention(length):
    """Forward and backward, causal: half of 12 x layers x heads x head size x length."""
    return 6 * 32 * 32 * 128 * length


def flops(**fields):
    return estimate(**{"model": "llama-3.1-8b", "seq_len": 8192, "gpus": 64} | fields).flops_per_token


def test_three_conventions():
    assert flops() == pytest.approx(6 * WEIGHTS + attention(8192), rel=1e-4)
    assert flops(flops="6nd") == 6 * 8_030_261_248
    assert flops(flops="palm") == 6 * 8_030_261_248 + 2 * attention(8192)


def test_packed_samples_attend_only_to_themselves():
    assert flops(stage="sft", attended_len=512) == pytest.approx(6 * WEIGHTS + attention(512), rel=1e-4)


def test_lora_skips_weight_gradients_but_not_attentions():
    assert flops(stage="sft", tuning="lora", lora_rank=1) == pytest.approx(4 * WEIGHTS + attention(8192), rel=1e-3)


def test_dpo_adds_a_reference_pass_which_precomputing_pays_once():
    assert flops(stage="dpo") == pytest.approx(flops() * 4 / 3)
    assert flops(stage="dpo", precomputed_reference=True, epochs=2) == pytest.approx(flops() * 3.5 / 3)


def test_a_window_bounds_attention():
    """Half of gpt-oss-20b's 24 layers see 128 keys, so only the other 12 grow with the length."""
    grown = flops(model="gpt-oss-20b", seq_len=16384) - flops(model="gpt-oss-20b")
    assert grown == pytest.approx(6 * 12 * 64 * 64 * 8192, rel=1e-3)


@pytest.mark.parametrize(
    ("model", "constant", "per_token"),
    [("nemotron-3-nano-30b", 19_614_056_448, 147_456), ("nemotron-3-super-120b", 78_954_627_072, 221_184)],
)
def test_hybrids_with_mtp_agree_with_nvidias_calculator(model, constant, per_token):
    assert flops(model=model, stage="sft") == pytest.approx(constant + per_token * 8192, rel=0.02)
