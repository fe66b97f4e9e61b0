"""The configs of PyTorch's own stacks: torchtune's YAML (0.6.1) and torchtitan's TOML (0.2.1)."""

import math
import re
from collections.abc import Mapping
from typing import Any

from estimator import catalog
from estimator.base.errors import InputError
from estimator.readers.reading import Reading, Settings
from estimator.readers.trainers import optimizer_of

# Catalog ids by torchtitan's model name and flavor.
TITAN_MODELS = {
    ("llama3", "8B"): "llama-3.1-8b",
    ("llama3", "70B"): "llama-3.1-70b",
    ("llama3", "405B"): "llama-3.1-405b",
    ("llama4", "17bx16e"): "llama-4-scout",
    ("llama4", "17bx128e"): "llama-4-maverick",
    ("deepseek_v3", "16B"): "deepseek-v2-lite",
    ("deepseek_v3", "671B"): "deepseek-v3",
    **{
        ("qwen3", size): f"qwen3-{size.lower()}"
        for size in ("0.6B", "1.7B", "4B", "8B", "14B", "32B", "30B-A3B", "235B-A22B")
    },
}


def torchtune(tree: Mapping[str, Any]) -> Reading:
    settings = Settings("torchtune config", tree)
    for name, value in settings.values.items():  # a setting that is only another's name
        if found := re.fullmatch(r"\$\{([\w.]+)\}", str(value)):
            settings.values[name] = settings.values.get(found[1])
    if not settings.has("optimizer"):
        raise InputError("this torchtune config does not train anything: it has no optimizer")
    builder, loss = settings.word("model._component_").rpartition(".")[2], settings.word("loss._component_")
    adapted = re.match(r"q?lora_", builder)
    settings.put("framework", "torchtune")
    settings.model(builder[adapted.end() if adapted else 0 :], settings.get("checkpointer.checkpoint_dir"))
    paired, teacher = "dpo" in loss, settings.word("teacher_model._component_").rpartition(".")[2]
    settings.put("stage", "dpo" if paired else "distill" if teacher else "sft")
    if teacher:
        settings.model(teacher, key="teacher")
    quantized = builder.startswith("qlora") or settings.on("model.quantize_base")
    if settings.put("tuning", "full" if not adapted else "qlora" if quantized else "lora") != "full":
        settings.get("model.lora_attn_modules")
        settings.put("lora_rank", settings.number("model.lora_rank"), 8)
        settings.put("lora_targets", "all" if settings.on("model.apply_lora_to_mlp") else "attention")
    settings.put("seq_len", settings.number("tokenizer.max_seq_len"))
    if not settings.put("packing", settings.switch("dataset.packed"), False):
        settings.put("padding", None, "longest")
    settings.put("micro_batch", (settings.number("batch_size") or 0) * (1 + paired) or None)
    settings.put("accumulation_steps", settings.number("gradient_accumulation_steps"), 1)
    epochs = settings.put("epochs", settings.number("epochs"))
    if most := settings.number("max_steps_per_epoch"):
        settings.reading.notes.append(
            f"It stops each epoch after {most:,} steps; to count that, give {most * (epochs or 1):,g} steps "
            "in place of epochs."
        )
    settings.put("recompute", "full" if settings.on("enable_activation_checkpointing") else "none")
    settings.put("offload_activations", settings.on("enable_activation_offloading") or None)
    settings.put(
        "offload",
        "weights"
        if settings.on("fsdp_cpu_offload")
        else "optimizer"
        if "cpuoffload" in settings.word("optimizer._component_")
        else None,
    )
    settings.put(
        "loss", None if paired or not loss else "chunked" if "chunked" in loss or "linear" in loss else "plain"
    )
    settings.put("tp", settings.number("tensor_parallel_dim"), 1)
    dtype = settings.word("dtype")
    settings.put("precision", "bf16" if dtype == "bf16" else None)
    settings.put(
        "optimizer",
        optimizer_of(settings.word("optimizer._component_")) or ("adamw" if dtype == "fp32" else "adamw-bf16"),
    )
    if dtype == "fp32":
        settings.unmodelled("dtype fp32: matmuls and activations are taken as 16-bit, so it will be slower and larger")
    settings.get("optimizer.fused")
    settings.reading.fallback["sharding"] = "fsdp"
    return settings.done()


def _titan_chunks(settings: Settings, pp: float) -> float:
    if pp == 1:
        return 1
    if isinstance(parts := settings.get("parallelism.module_fqns_per_model_part"), list):
        return max(1, len(parts) // int(pp))
    each, model = settings.number("parallelism.pipeline_parallel_layers_per_stage"), settings.reading.keys.get("model")
    if each and model:  # the embeddings and the head count as a layer each
        return max(1, math.ceil((catalog.model(model).architecture.layers + 2) / each) // pp)
    return 1 if settings.word("parallelism.pipeline_parallel_schedule") in ("", "1f1b", "gpipe") else 2


def torchtitan(tree: Mapping[str, Any]) -> Reading:
    settings = Settings("torchtitan config", tree)
    settings.reading.keys |= {"framework": "torchtitan", "stage": "pretrain"}
    name, flavor = settings.word("model.name") or "llama3", str(settings.get("model.flavor") or "debugmodel")
    settings.model(TITAN_MODELS.get((name, flavor.partition("_")[0]), f"{name} {flavor} flavor"))

    def degree(axis: str) -> float | None:
        return settings.number(*(f"{table}.{axis}_degree" for table in ("parallelism", "training", "experimental")))

    axes = {"tp": "tensor", "pp": "pipeline", "cp": "context", "ep": "expert"}
    tp, pp, cp, _ = (settings.put(key, degree(f"{axis}_parallel"), 1) for key, axis in axes.items())
    settings.put("vp", _titan_chunks(settings, pp))
    shards, replicas = degree("data_parallel_shard"), degree("data_parallel_replicate") or 1
    settings.put("gpus", shards and shards * replicas * tp * pp * cp)
    settings.put("sharding", "none" if shards == 1 and cp == 1 else "fsdp")
    if replicas > 1 and shards != 1:
        settings.unmodelled("hybrid sharding, which is taken as over all the GPUs")
    local = settings.number("training.local_batch_size", "training.batch_size") or 8
    micro = settings.put(
        "micro_batch", (settings.number("parallelism.pipeline_parallel_microbatch_size") or 1) if pp > 1 else local
    )
    if not settings.put("global_batch", settings.number("training.global_batch_size")):
        settings.put("accumulation_steps", max(1, local // micro))
    settings.put("seq_len", settings.number("training.seq_len"), 2048)
    settings.put("steps", settings.number("training.steps"), 10_000)
    mode = settings.word("activation_checkpoint.mode")
    settings.put("recompute", {"memory_budget": "selective", "": None}.get(mode, mode), "selective")
    converters = settings.word("model.converters")
    precision = (
        "fp8"
        if "float8" in converters or settings.on("float8.enable_float8_linear")
        else "mxfp8"
        if "mx" in converters
        else None
    )
    settings.put("precision", precision, "bf16")
    settings.put("optimizer", "adamw-bf16" if settings.word("training.dtype") == "bfloat16" else None)
    settings.put("offload", "weights" if settings.on("training.enable_cpu_offload") else None)
    if not settings.on("compile.enable", "training.compile"):
        settings.unmodelled("running without torch.compile, which is slower")
    settings.get(
        "training.mixed_precision_param",
        "training.mixed_precision_reduce",
        "activation_checkpoint.selective_ac_option",
        "parallelism.pipeline_parallel_schedule",
    )
    settings.asked.update(name for name in settings.values if name.startswith(("checkpoint.", "float8.", "quantize.")))
    return settings.done()
