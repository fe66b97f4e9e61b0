"""Read a Hugging Face config.json into blocks. What is not understood is refused, never guessed."""

import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from estimator.architecture.blocks import MAX_LAYERS, Attention, Block, DeltaNet, LatentAttention, Mamba2, Mlp, Moe
from estimator.architecture.families import FAMILIES
from estimator.architecture.model import Architecture, counted
from estimator.base.errors import InputError, describe, quoted
from estimator.base.tables import MB, text_of

MAX_CONFIG_BYTES = 1 * MB
_INSTEAD = "Type the shape instead (layers, hidden, heads and so on), or give a size alone."
_OTHER_FILES = {
    "peft_type": "an adapter's config; use the config.json of its base model",
    "tokenizer_class": "a tokenizer's config",
    "added_tokens": "a tokenizer",
    "weight_map": "an index of weight files",
    "do_sample": "a generation config",
}
_PATTERN = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}
_OTHER_NAMES = {"head_dim": "attention_head_dim", "num_experts": "num_local_experts"}


def read_config(data: bytes) -> Architecture:
    try:
        return _architecture(json.loads(text_of(data, MAX_CONFIG_BYTES)))
    except InputError as error:
        raise InputError(str(error), "config") from None
    except ValidationError as error:
        raise InputError(describe(error), "config") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"the file is not JSON ({str(error)[:80]})", "config") from None


def _architecture(config: Any) -> Architecture:
    if not isinstance(config, dict) or "model_type" not in config:
        known = [what for key, what in _OTHER_FILES.items() if isinstance(config, dict) and key in config]
        what = f"is {known[0]}" if known else "has no model_type"
        raise InputError(f"this is not a model's config.json: it {what}. {_INSTEAD}")
    name = str(config["model_type"]).removesuffix("_text")
    if name not in FAMILIES:
        raise InputError(f"the model family {quoted(config['model_type'])} is not supported. {_INSTEAD}")
    nested = config.get("text_config")
    outer = {key: config[key] for key in ("tie_word_embeddings",) if key in config}
    return _Reader(name, outer | nested if isinstance(nested, dict) else config).architecture()


class _Reader:
    def __init__(self, name: str, keys: dict[str, Any]) -> None:
        self.name, self.family = name, FAMILIES[name]
        self.keys = {**self.family.defaults, **keys}
        self.norms = self.family.norms * (1 + self.family.layer_norm)

    def size(self, key: str, default: int | None = None) -> int:
        """A whole number under its usual key; `default` stands for an absent or null one."""
        own = self.family.renamed.get(key, key)
        value = self.keys.get(own, self.keys.get(_OTHER_NAMES.get(key, own)))
        if value is None and default is not None:
            return default
        if value is None:
            raise InputError(f"this {self.name} config lacks {own}. {_INSTEAD}")
        if type(value) not in (int, float) or not (default is None) <= value < 2**31 or value % 1:
            raise InputError(f"{own} must be a positive whole number, not {quoted(value)}")
        return int(value)

    def on(self, key: str) -> bool:
        value = self.keys.get(key)
        if value not in (None, True, False):
            raise InputError(f"{key} must be true or false, not {quoted(value)}")
        return bool(value)

    def listed(self, key: str) -> list[Any]:
        value = self.keys.get(key) or []
        if not isinstance(value, list | str):
            raise InputError(f"{key} must be a list, not {quoted(value)}")
        if len(value) > MAX_LAYERS:
            raise InputError(f"{key} has {len(value):,} layers, past the limit of {MAX_LAYERS:,}")
        return [_PATTERN.get(letter, letter) for letter in value] if isinstance(value, str) else value

    def per_layer(self, key: str) -> list[Any]:
        entries = self.listed(key)
        if entries and len(entries) != self.layers:
            raise InputError(f"{key} has {len(entries)} entries for {self.layers} layers")
        return entries

    def architecture(self) -> Architecture:
        for key in ("block_configs", "hidden_size_per_layer_input", "num_kv_shared_layers", "add_cross_attention"):
            if self.keys.get(key):
                raise InputError(f"a {self.name} model with {key} is not supported. {_INSTEAD}")
        mtp: list[Any] = []
        if self.family.one_block_layers:
            names = self.listed("layers_block_type") or self.listed("hybrid_override_pattern")
            mtp = self.listed("mtp_layers_block_type") or self.listed("mtp_hybrid_override_pattern")
            if not names:
                raise InputError(f"this {self.name} config lacks hybrid_override_pattern. {_INSTEAD}")
            layers, blocks = len(names), counted(map(self.block, names))
        else:
            layers, blocks = self.layers, counted(self.layer_blocks())
        return Architecture(
            family=self.name,
            layers=layers,
            hidden=self.size("hidden_size"),
            vocab=self.size("vocab_size"),
            tied_embeddings=self.on("tie_word_embeddings"),
            positions=self.size("n_positions") if self.name == "gpt2" else 0,
            final_norms=1 + self.family.layer_norm,
            blocks=blocks,
            mtp_blocks=counted(map(self.block, mtp)),
        )

    @cached_property
    def layers(self) -> int:
        layers = self.size("num_hidden_layers")
        if layers > MAX_LAYERS:
            raise InputError(f"{layers:,} layers are past the limit of {MAX_LAYERS:,}")
        return layers

    def layer_blocks(self) -> Iterator[Block]:
        mixers = self.per_layer("layer_types")
        for index in range(self.layers):
            yield self.block(mixers[index] if mixers else self.default_mixer(index))
            yield self.moe() if self.is_moe(index) else self.mlp()

    def default_mixer(self, index: int) -> str:
        def every(key: str) -> bool:
            return (index + 1) % self.size(key) == 0

        if self.family.recurrent == "mamba2":
            raise InputError(f"this {self.name} config lacks layer_types. {_INSTEAD}")
        if self.family.recurrent == "deltanet":
            return "full_attention" if every("full_attention_interval") else "linear_attention"
        match self.family.local_layers:
            case "chunked":
                flags = self.per_layer("no_rope_layers")
                return "chunked_attention" if (flags[index] if flags else (index + 1) % 4) else "full_attention"
            case "pattern":
                local = not every("sliding_window_pattern")
            case "late":
                local = self.on("use_sliding_window") and index >= self.size("max_window_layers", 0)
            case rule:
                local = rule == "all"
        return "sliding_attention" if local else "full_attention"

    def is_moe(self, index: int) -> bool:
        match self.family.moe:
            case "qwen":
                on_step = (index + 1) % (self.size("decoder_sparse_step", 1) or 1) == 0
                return on_step and index not in self.listed("mlp_only_layers")
            case "deepseek":
                return index >= self.size("first_k_dense_replace", 0)
            case "llama4":
                return (index + 1) % (self.size("interleave_moe_layer_step", 1) or 1) == 0
            case "gemma4":
                return self.on("enable_moe_block")
        # Granite's dense hybrids keep the MoE family's name, with no experts.
        return self.family.moe == "every" and self.keys.get("num_local_experts") != 0

    def block(self, name: Any) -> Block:
        match name, self.family.recurrent:
            case "attention" | "full_attention" | "sliding_attention" | "chunked_attention", _:
                return self.latent_attention() if self.family.latent_attention else self.attention(name)
            case "mamba" | "linear_attention", "mamba2":
                return self.mamba2()
            case "linear_attention", "deltanet":
                return self.deltanet()
            case "mlp", _:
                return self.mlp()
            case "moe", _:
                return self.moe()
        raise InputError(f"the layer type {quoted(name)} is not supported in a {self.name} model. {_INSTEAD}")

    def attention(self, name: str) -> Attention:
        heads = self.size("num_attention_heads")
        kv_heads = self.size("num_key_value_heads", heads)
        head_dim = self.size("head_dim", self.size("hidden_size") // heads)
        gemma4_global = self.name == "gemma4" and name == "full_attention"
        return Attention(
            norms=self.norms,
            heads=heads,
            kv_heads=self.size("num_global_key_value_heads", kv_heads) if gemma4_global else kv_heads,
            head_dim=self.size("global_head_dim", head_dim) if gemma4_global else head_dim,
            keys_are_values=gemma4_global and self.on("attention_k_eq_v"),
            window=self.size("sliding_window", 0) if name == "sliding_attention" else 0,
            chunk=self.size("attention_chunk_size", 0) if name == "chunked_attention" else 0,
            bias=self.family.attention_bias if self.on("attention_bias") or self.name == "qwen2" else "none",
            qk_norm="head" if self.name == "glm4_moe" and self.on("use_qk_norm") else self.family.qk_norm,
            gated=self.on("attn_output_gate"),
            sinks=self.name == "gpt_oss",
        )

    def latent_attention(self) -> LatentAttention:
        return LatentAttention(
            heads=self.size("num_attention_heads"),
            query_rank=self.size("q_lora_rank", 0),
            kv_rank=self.size("kv_lora_rank"),
            nope_dim=self.size("qk_nope_head_dim"),
            rope_dim=self.size("qk_rope_head_dim"),
            value_dim=self.size("v_head_dim"),
            index_heads=self.size("index_n_heads", 0),
            index_dim=self.size("index_head_dim", 0),
            index_topk=self.size("index_topk", 0),
        )

    def mamba2(self) -> Mamba2:
        return Mamba2(
            heads=self.size("mamba_num_heads"),
            head_dim=self.size("mamba_head_dim"),
            groups=self.size("n_groups"),
            state=self.size("ssm_state_size"),
            conv_kernel=self.size("conv_kernel"),
        )

    def deltanet(self) -> DeltaNet:
        return DeltaNet(
            heads=self.size("linear_num_value_heads"),
            head_dim=self.size("linear_value_head_dim"),
            key_width=self.size("linear_num_key_heads") * self.size("linear_key_head_dim"),
            conv_kernel=self.size("linear_conv_kernel_dim"),
        )

    def mlp(self) -> Mlp:
        return Mlp(
            norms=self.norms,
            width=self.size("intermediate_size", 4 * self.size("hidden_size") if self.name == "gpt2" else None),
            gated=self.family.gated_mlp,
            bias=self.family.mlp_bias or self.on("mlp_bias"),
        )

    def moe(self) -> Moe:
        width, style = self.size("moe_intermediate_size"), self.family.moe
        shared = self.size("shared_expert_intermediate_size", 0)
        return Moe(
            norms=self.norms + 4 * (style == "gemma4"),  # three more norms, and the router's input scale
            experts=self.size("num_experts"),
            chosen=self.size("num_experts_per_tok"),
            width=width,
            shared_width=self.size("n_shared_experts", 0) * width if style == "deepseek" else shared,
            latent=self.size("moe_latent_size", 0),
            gated=self.family.gated_mlp,
            shared_gate=style == "qwen" and shared > 0,
            bias=self.name == "gpt_oss",
            router_scales=style == "gemma4",
        )
