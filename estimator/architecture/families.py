"""What each `model_type` leaves unsaid in its config.json. Defaults are those of transformers 5.27."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Family:
    defaults: Mapping[str, Any] = field(default_factory=dict)  # values of absent keys; a null key is off instead
    renamed: Mapping[str, str] = field(default_factory=dict)  # the usual key -> this family's key
    norms: int = 1  # vectors of the model's width per block
    layer_norm: bool = False
    gated_mlp: bool = True
    mlp_bias: bool = False
    attention_bias: Literal["qkv", "all"] = "all"  # what the key `attention_bias` turns on
    qk_norm: Literal["none", "head", "full"] = "none"
    local_layers: Literal["none", "all", "pattern", "late", "chunked"] = "none"  # when there is no `layer_types`
    moe: Literal["none", "every", "qwen", "deepseek", "llama4", "gemma4"] = "none"
    recurrent: Literal["none", "mamba2", "deltanet"] = "none"
    latent_attention: bool = False
    one_block_layers: bool = False


_TIED = {"tie_word_embeddings": True}
_BIASED = {"attention_bias": True}
_GEMMA = _TIED | {"head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": 4096}
_GEMMA3 = _GEMMA | {"vocab_size": 262_208, "sliding_window_pattern": 6}
_LOCAL_EXPERTS = {"num_experts": "num_local_experts", "moe_intermediate_size": "intermediate_size"}
_ROUTED_EXPERTS = {"num_experts": "n_routed_experts"}
_GATED = {"attn_output_gate": True, "full_attention_interval": 4}
_DEEPSEEK = Family({"q_lora_rank": 1536}, _ROUTED_EXPERTS, moe="deepseek", latent_attention=True)

FAMILIES = {
    "llama": Family(),
    "granite": Family(),
    "smollm3": Family(_TIED),
    "mistral": Family({"sliding_window": 4096}, local_layers="all"),
    "phi3": Family(local_layers="all"),
    "mixtral": Family({}, _LOCAL_EXPERTS, local_layers="all", moe="every"),
    "gpt2": Family(
        _TIED | _BIASED,
        {
            "hidden_size": "n_embd",
            "num_hidden_layers": "n_layer",
            "num_attention_heads": "n_head",
            "intermediate_size": "n_inner",
        },
        layer_norm=True,
        gated_mlp=False,
        mlp_bias=True,
    ),
    "gpt_neox": Family(_BIASED, layer_norm=True, gated_mlp=False, mlp_bias=True),
    "nemotron": Family(layer_norm=True, gated_mlp=False),
    "nemotron_h": Family(
        {},
        _ROUTED_EXPERTS | {"shared_expert_intermediate_size": "moe_shared_expert_intermediate_size"},
        gated_mlp=False,
        recurrent="mamba2",
        one_block_layers=True,
    ),
    "granitemoehybrid": Family(
        {},
        _LOCAL_EXPERTS
        | {
            "shared_expert_intermediate_size": "shared_intermediate_size",
            "intermediate_size": "shared_intermediate_size",
            "mamba_num_heads": "mamba_n_heads",
            "mamba_head_dim": "mamba_d_head",
            "n_groups": "mamba_n_groups",
            "ssm_state_size": "mamba_d_state",
            "conv_kernel": "mamba_d_conv",
        },
        moe="every",
        recurrent="mamba2",
    ),
    "gemma2": Family(_GEMMA | {"sliding_window_pattern": 2}, norms=2, local_layers="pattern"),
    "gemma3": Family(_GEMMA3, norms=2, qk_norm="head", local_layers="pattern"),
    "gemma4": Family(
        _TIED | {"sliding_window_pattern": 6},
        {"num_experts_per_tok": "top_k_experts", "shared_expert_intermediate_size": "intermediate_size"},
        norms=2,
        qk_norm="head",
        local_layers="pattern",
        moe="gemma4",
    ),
    "olmo2": Family(qk_norm="full"),
    "olmo3": Family({"sliding_window_pattern": 4}, qk_norm="full", local_layers="pattern"),
    "olmoe": Family({}, {"moe_intermediate_size": "intermediate_size"}, qk_norm="full", moe="every"),
    "minimax_m2": Family({}, _LOCAL_EXPERTS, qk_norm="full", moe="every"),
    "gpt_oss": Family(_BIASED | {"sliding_window_pattern": 2}, _LOCAL_EXPERTS, local_layers="pattern", moe="every"),
    "qwen2": Family(_BIASED, attention_bias="qkv", local_layers="late"),
    "qwen2_moe": Family(_BIASED, attention_bias="qkv", local_layers="late", moe="qwen"),
    "qwen3": Family({"head_dim": 128}, qk_norm="head", local_layers="late"),
    "qwen3_moe": Family(qk_norm="head", moe="qwen"),
    "qwen3_next": Family(_GATED, qk_norm="head", moe="qwen", recurrent="deltanet"),
    "qwen3_5": Family(_GATED, qk_norm="head", recurrent="deltanet"),
    "qwen3_5_moe": Family(_GATED, qk_norm="head", moe="qwen", recurrent="deltanet"),
    "glm4_moe": Family({}, _ROUTED_EXPERTS, attention_bias="qkv", moe="deepseek"),
    "llama4": Family(
        {"attention_chunk_size": 8192},
        _LOCAL_EXPERTS
        | {"intermediate_size": "intermediate_size_mlp", "shared_expert_intermediate_size": "intermediate_size"},
        local_layers="chunked",
        moe="llama4",
    ),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3", "deepseek_v32", "kimi_k2", "glm_moe_dsa"), _DEEPSEEK),
}
