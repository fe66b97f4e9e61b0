"""Our counts against those of the models that transformers builds, on the meta device."""

import json

import pytest
import torch
import transformers as hf

from estimator.architecture.configs import read_config
from estimator.architecture.families import FAMILIES
from estimator.architecture.tower_configs import TOWERS
from tests.frameworks import config_defaults

SMALL = {"hidden_size": 512, "num_attention_heads": 8, "vocab_size": 1000, "pad_token_id": 0, "num_hidden_layers": 6}
# What a family's class leaves without a usable default.
NEEDED = {
    "nemotron": {"num_key_value_heads": 4},
    "nemotron_h": {"hybrid_override_pattern": "M*-EME"},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 3},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "gemma4": {"hidden_size_per_layer_input": 0},
}
# Each is tried on every family whose class has its first key.
CHANGES = [
    {"hidden_size": 1024},
    {"num_key_value_heads": 2},
    {"head_dim": 32},
    {"intermediate_size": 384},
    {"tie_word_embeddings": True},
    {"tie_word_embeddings": False},
    {"moe_intermediate_size": 96},
    {"num_experts": 16},
    {"num_local_experts": 16},
    {"n_routed_experts": 16},
    {"n_shared_experts": 3},
    {"first_k_dense_replace": 2},
    {"mlp_only_layers": [1, 2]},
    {"moe_layers": [0, 4]},
    {"moe_layer_interval": 2},
    {"kv_lora_rank": 64, "q_lora_rank": 96},
    {"full_attn_idxs": [1, 3], "conv_bias": True},
    {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 64},
    {"indexer_types": ["full", "shared"] * 3},
    {"hc_mult": 2, "compress_ratios": [0, 4, 128, 4, 128, 4, 0]},
    {"use_sliding_window": True, "sliding_window": 64, "max_window_layers": 3},
]
CASES = [
    pytest.param(family, change, id=f"{family}-{next(iter(change), 'defaults')}")
    for family in FAMILIES
    for change in ({}, *CHANGES)
    if not change or next(iter(change)) in config_defaults.text_class(family).__dataclass_fields__
]


def built(kind, config):
    with torch.device("meta"):
        return kind.from_config(config)


def size(model):
    return sum(weight.numel() for weight in model.parameters())


def test_the_stored_defaults_are_this_versions():
    assert config_defaults.FILE.read_text(encoding="utf-8") == config_defaults.fresh()


@pytest.mark.parametrize(("family", "change"), CASES)
def test_a_config_counts_as_transformers_builds_it_before_and_after_saving(family, change):
    keys = SMALL | NEEDED.get(family, {}) | change
    config = config_defaults.text_class(family)(**keys)
    trunk = built(hf.AutoModel, config) if family != "llama4" else built(hf.AutoModelForCausalLM, config).model
    head = 0 if getattr(config, "tie_word_embeddings", False) else config.vocab_size * config.hidden_size
    expected = size(trunk) + head + config.vocab_size * FAMILIES[family].head_bias
    for text in (json.dumps(keys | {"model_type": family}), config.to_json_string(use_diff=False)):
        shape = read_config(text.encode())
        assert shape.total_params == expected
        if "sliding_window" in change and (kinds := getattr(config, "layer_types", None)):
            assert sum(block.count for block in shape.blocks if getattr(block, "window", 0)) == kinds.count(
                "sliding_attention"
            )


@pytest.mark.parametrize("whole", TOWERS)
@pytest.mark.parametrize("change", [{}, {"hidden_size": 384, "intermediate_size": 640, "patch_size": 8}])
def test_a_tower_counts_as_transformers_builds_it(whole, change):
    config = hf.AutoConfig.for_model(
        whole, text_config=SMALL | NEEDED.get(whole, {}), vision_config=dict(change) or {"patch_size": 14}
    )
    model = built(hf.AutoModelForImageTextToText, config)
    seeing = sum(
        w.numel() for name, w in model.named_parameters() if "language_model" not in name and "lm_head" not in name
    )
    assert read_config(config.to_json_string(use_diff=False).encode()).vision.total_params == seeing
