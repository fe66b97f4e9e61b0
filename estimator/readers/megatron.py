"""Megatron's arguments (megatron-core 0.21.0): as a launch script's flags, or as its log prints them."""

import math
import re
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from estimator import catalog
from estimator.architecture.blocks import Attention, LatentAttention, Mlp, Moe
from estimator.architecture.model import Architecture
from estimator.architecture.packing import pack
from estimator.base.errors import InputError, describe
from estimator.readers.reading import Reading, Settings
from estimator.readers.trainers import optimizer_of

GPT2_PADDED_VOCAB = 50_304  # stands in until the real size is given
_PRINTED = re.compile(r"(?:^|[ \t\]:])([a-z][a-z0-9_]{1,80}) \.{2,} ?(.*)$", re.M)
_ASSIGNED = re.compile(
    r"^[ \t]*(?:export[ \t]+)?(\w+)=(\"[^\"\n]*\"|'[^'\n]*'|\$\(\(.*\)\)|[^\s(;]*)[ \t]*(?:;|#.*)?$", re.M
)
_VARIABLE = re.compile(r"\$\{(\w+)(?::?[-=]([^}]*))?\}|\$(\w+)")
_FLAG = re.compile(r"""(?<![\w-])--([a-z][\w-]*)(?:[ \t=]+(?!--)("[^"\n]*"|'[^'\n]*'|[^\s"')\\]+))?""")
# Of the settings that are not read, those that would change time or memory.
_MATTERS = (
    r"^(cpu_offloading|fine_grained_activation_offloading|use_precision_aware_optimizer|rampup_batch_size|hybrid_override_pattern"
    r"|hybrid_layer_pattern|is_hybrid_model|window_size|moe_expert_capacity_factor|recompute_modules|fp8_param_gather|tp_comm_overlap"
    r"|overlap_moe_expert_parallel_comm|moe_enable_deepep|decoder_(first|last)_pipeline_num_layers|enable_cuda_graph)$"
)


def is_megatron(text: str) -> bool:
    return bool(
        re.search(r"--(tensor-model-parallel-size|num-layers)\b|\b(tensor_model_parallel_size|num_layers) \.{3}", text)
    )


def _flags(script: str) -> dict[str, Any]:
    """The script is never run: only plain variables are filled in, each with the last value that it is given."""
    script = re.sub(r"(?m)(^|[ \t])#.*$", "", script)
    variables: dict[str, str] = {}

    def filled(text: str) -> str:
        return _VARIABLE.sub(
            lambda found: variables.get(found[1] or found[3]) or (found[2] or found[0]).strip("\"'"), text
        )[:400]

    for name, value in _ASSIGNED.findall(script):
        variables[name] = filled(value.strip("\"'"))
    return {name.replace("-", "_"): filled(value.strip("\"'")) or True for name, value in _FLAG.findall(script)}


def _architecture(settings: Settings, shape: dict[str, Any]) -> Architecture:
    """With experts or latent attention, which the keys of a plain shape cannot say."""
    size, layers = settings.number, shape["layers"]
    mixer: Any = Attention(
        count=layers,
        heads=shape["heads"],
        kv_heads=shape["kv_heads"],
        head_dim=shape["head_dim"],
        qk_norm="head" if settings.on("qk_layernorm") else "none",
    )
    if settings.on("multi_latent_attention"):
        names = {
            "query_rank": "q_lora_rank",
            "kv_rank": "kv_lora_rank",
            "nope_dim": "qk_head_dim",
            "rope_dim": "qk_pos_emb_head_dim",
            "value_dim": "v_head_dim",
        }
        usual = {"query_rank": 0, "kv_rank": 32, "nope_dim": 128, "rope_dim": 64, "value_dim": 128}
        mixer = LatentAttention.model_validate(
            {"count": layers, "heads": shape["heads"]} | {key: size(name) or usual[key] for key, name in names.items()}
        )
    pattern = settings.word("moe_layer_freq") or "1"
    dense = sum(
        int(times or 1) * ones.count("0") for ones, times in re.findall(r"\[([01, ]+)\](?: ?\* ?(\d{1,4}))?", pattern)
    )
    sparse = (
        0
        if not size("num_experts")
        else math.ceil(layers / max(1, int(pattern)))
        if pattern.isdecimal()
        else layers - dense
    )
    blocks = [
        mixer,
        *[Mlp(count=max(1, layers - sparse), width=shape["ffn_hidden"], gated=shape["gated_mlp"])] * (sparse < layers),
    ]
    if sparse:
        experts = {
            "experts": size("num_experts"),
            "chosen": size("moe_router_topk") or 2,
            "width": size("moe_ffn_hidden_size") or shape["ffn_hidden"],
        }
        shared = {"shared_width": size("moe_shared_expert_intermediate_size") or 0, "gated": shape["gated_mlp"]}
        blocks.append(Moe.model_validate({"count": sparse} | experts | shared))
    return Architecture(
        family="megatron",
        layers=layers,
        hidden=shape["hidden"],
        vocab=shape["vocab"],
        tied_embeddings=shape["tied_embeddings"],
        blocks=tuple(blocks),
    )


def _model(settings: Settings, text: str) -> None:
    size = settings.number
    layers, hidden, heads = size("num_layers", "encoder_num_layers"), size("hidden_size"), size("num_attention_heads")
    if not (layers and hidden and heads):
        return settings.model()
    gated, padded = settings.on("swiglu"), re.search(r"dummy tokens \(new size: (\d+)\)", text)
    shape: dict[str, Any] = {
        "layers": layers,
        "hidden": hidden,
        "heads": heads,
        "kv_heads": (size("num_query_groups") or 1) if settings.on("group_query_attention") else heads,
        "head_dim": size("kv_channels") or hidden // heads,
        "ffn_hidden": size("ffn_hidden_size") or (int(4 * hidden * 2 / 3 / 64) * 64 if gated else 4 * hidden),
        "gated_mlp": gated,
        "vocab": size("padded_vocab_size", "vocab_size") or (padded and int(padded[1])),
        "tied_embeddings": not settings.on("untie_embeddings_and_output_weights"),
    }
    named = None
    with suppress(InputError):
        named = catalog.model(settings.word("tokenizer_model"))
    if not shape["vocab"] and not named:
        settings.reading.needed["vocab"] = "the arguments leave the vocabulary to the tokenizer: give its size"
        settings.reading.fallback["vocab"] = GPT2_PADDED_VOCAB
    whole = _architecture(
        settings, shape | {"vocab": shape["vocab"] or (named.architecture.vocab if named else GPT2_PADDED_VOCAB)}
    )
    if (
        named
        and (named.architecture.layers, named.architecture.hidden) == (layers, hidden)
        and abs(named.architecture.total_params / whole.total_params - 1) < 0.002
    ):
        settings.put("model", named.id)
    elif whole.moes or settings.on("multi_latent_attention"):
        settings.put("arch", pack(whole))
        settings.reading.fallback.pop("vocab", None)
    else:
        settings.reading.keys |= {key: value for key, value in shape.items() if value is not None} | (
            {"vocab": whole.vocab} if named else {}
        )
    settings.put("mtp_depth", size("mtp_num_layers") or (0 if "model" in settings.reading.keys else None))
    return None


def modelled_expert_tp(tp: int, ep: int) -> int:
    """We split an expert only past the EP group. Megatron, unless told this size, splits it as it splits attention."""
    return max(1, tp // ep)


def _chunks(settings: Settings, pp: float) -> float:
    if layout := settings.word("pipeline_model_parallel_layout"):
        spelt = re.sub(r"\(([^()]{0,40})\)\*(\d{1,3})", lambda found: found[1] * int(found[2]), layout)
        return max(1, (spelt.count("|") + 1) // pp)
    each, layers = settings.number("num_layers_per_virtual_pipeline_stage"), settings.number("num_layers") or 0
    named = settings.number("virtual_pipeline_model_parallel_size", "num_virtual_stages_per_pipeline_rank")
    return named or (max(1, layers // (pp * each)) if each else 1)


def megatron(text: str) -> Reading:
    printed = {name: value.strip() for name, value in _PRINTED.findall(text)}
    given = printed if "num_layers" in printed or "tensor_model_parallel_size" in printed else _flags(text)
    settings = Settings("Megatron arguments", {name: value for name, value in given.items() if value != "None"})
    unfilled = [
        name
        for name, value in settings.values.items()
        if "$" in str(value) and not re.search("path|load|save|dir|file|addr|port|tokenizer|wandb|rdzv|lr", name)
    ]
    for name in unfilled:
        del settings.values[name]
        settings.unmodelled(f"--{name.replace('_', '-')[:50]}, whose value the script works out as it runs")
    size = settings.number
    settings.reading.keys |= {"framework": "megatron", "stage": "sft" if settings.on("sft") else "pretrain"}
    try:
        _model(settings, text)
    except ValidationError as error:
        raise InputError(describe(error)) from None
    axes = {"tp": "tensor_model", "pp": "pipeline_model", "cp": "context", "ep": "expert_model"}
    tp, pp, _, ep = (settings.put(key, size(f"{axis}_parallel_size"), 1) for key, axis in axes.items())
    theirs, ours = size("expert_tensor_parallel_size") or tp, modelled_expert_tp(tp, ep)
    if size("num_experts") and theirs != ours:
        settings.unmodelled(f"an expert tensor parallel size of {theirs}, which is taken as {ours}")
    settings.put("vp", _chunks(settings, pp))
    each = None if "nnodes" in unfilled else size("nproc_per_node")
    settings.put("gpus", size("world_size") or (each and each * (size("nnodes") or 1)))
    settings.put("seq_len", size("seq_length", "encoder_seq_length"))
    settings.put("micro_batch", size("micro_batch_size"))
    batch = settings.put("global_batch", size("global_batch_size"))
    settings.put("accumulation_steps", None if batch else 1)
    samples = size("train_samples")
    settings.put("steps", size("train_iters") or (samples and batch and max(1, int(samples // batch))))
    selective = "selective" if settings.on("recompute_activations") else None
    settings.put("recompute", settings.word("recompute_granularity") or selective, "none")
    fsdp = settings.on("use_torch_fsdp2", "use_megatron_fsdp", "use_custom_fsdp")
    strategy = {"no_shard": "none", "optim": "zero1", "optim_grads": "zero2"}.get(
        settings.word("data_parallel_sharding_strategy"), "fsdp"
    )
    settings.put("sharding", strategy if fsdp else "zero1" if settings.on("use_distributed_optimizer") else "none")
    eight_bits = "mxfp8" if settings.word("fp8_recipe") == "mxfp8" else "fp8"
    low = "nvfp4" if settings.on("fp4", "fp4_format") else eight_bits if settings.on("fp8", "fp8_format") else None
    if not settings.put(
        "precision", low or ("fp16" if settings.on("fp16") else "bf16" if settings.on("bf16") else None)
    ):
        settings.unmodelled("training in FP32, which is taken as 16 bits")
    settings.put("optimizer", optimizer_of(settings.word("optimizer")))
    settings.put("offload", "optimizer" if settings.on("optimizer_cpu_offload") else None)
    return settings.done(only=_MATTERS)
