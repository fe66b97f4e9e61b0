"""The files that say how a job is spread over GPUs: DeepSpeed's JSON (0.20.3) and accelerate's YAML (1.16.0)."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from estimator.base.errors import InputError
from estimator.readers.reading import Reading, Settings

_ZERO = {0: "none", 1: "zero1", 2: "zero2", 3: "fsdp"}
_FSDP = {
    **dict.fromkeys(("full_shard", "hybrid_shard", "1", "4", "true"), "fsdp"),
    **dict.fromkeys(("shard_grad_op", "hybrid_shard_zero2", "2", "5", "false"), "zero2"),
    **dict.fromkeys(("no_shard", "3"), "none"),
}


def _offload(settings: Settings, optimizer: Sequence[str], weights: Sequence[str]) -> None:
    settings.put("offload", "weights" if settings.on(*weights) else "optimizer" if settings.on(*optimizer) else "none")
    if "nvme" in (settings.word(*optimizer), settings.word(*weights)):
        settings.unmodelled("offload to NVMe, which is taken as to the CPU")


def _zero(settings: Settings, stage: float | None) -> None:
    if (stage or 0) not in _ZERO:
        raise InputError(f"the ZeRO stage must be from 0 to 3, not {stage}")
    settings.put("sharding", _ZERO[int(stage or 0)])


def deepspeed_keys(settings: Settings, prefix: str = "") -> None:
    """DeepSpeed keeps FP32 master weights, whatever the model was loaded in, unless it is told otherwise."""
    zero = f"{prefix}zero_optimization."
    _zero(settings, settings.number(f"{zero}stage"))
    _offload(settings, [f"{zero}offload_optimizer.device", f"{zero}cpu_offload"], [f"{zero}offload_param.device"])
    pure = settings.on(f"{prefix}bf16.bf16_master_weights_and_grads") and settings.on(
        f"{prefix}bf16.bf16_optimizer_states"
    )
    settings.reading.fallback["optimizer"] = "adamw-bf16" if pure else "adamw"
    for precision in ("fp16", "bf16"):
        if settings.get(f"{prefix}{precision}.enabled") is True:
            settings.put("precision", precision)
    settings.asked.update(
        name
        for name in settings.values
        if name.startswith(prefix)
        and re.search(
            r"bucket|contiguous|stage3_|sub_group|loss_scale|hysteresis|overlap_comm|allgather|reduce_scatter|untested|round_robin",
            name,
        )
    )


def deepspeed(tree: Mapping[str, Any]) -> Reading:
    settings = Settings("DeepSpeed config", tree)
    deepspeed_keys(settings)
    batch = {"micro_batch": "train_micro_batch_size_per_gpu", "accumulation_steps": "gradient_accumulation_steps"}
    for key, name in batch.items():
        settings.put(key, settings.number(name))
    if "accumulation_steps" not in settings.reading.keys:
        settings.put("global_batch", settings.number("train_batch_size"))
    return settings.done()


def fsdp_keys(settings: Settings, options: str = "") -> None:
    """`options` are the Trainer's own words, such as "full_shard offload"."""

    def named(*names: str) -> list[str]:
        return [f"fsdp_config.{prefix}{name}" for name in names for prefix in ("fsdp_", "")]

    strategy = settings.word(*named("sharding_strategy", "reshard_after_forward")) or next(
        (word for word in _FSDP if "shard" in word and word in options), "full_shard"
    )
    settings.put("sharding", _FSDP.get(strategy, "fsdp"))
    if "hybrid" in strategy:
        settings.unmodelled("hybrid sharding, which is taken as over all the GPUs")
    settings.put("offload", "weights" if settings.on(*named("offload_params")) or "offload" in options else "none")
    if settings.on(*named("activation_checkpointing")):
        settings.put("recompute", "full")
    settings.asked.update(name for name in settings.values if name.startswith("fsdp"))


def accelerate(tree: Mapping[str, Any]) -> Reading:
    settings = Settings("accelerate config", tree)
    kind = settings.word("distributed_type")
    settings.put("gpus", settings.number("num_processes"))
    settings.get("num_machines", "gpu_ids", "downcast_bf16", "deepspeed_config.deepspeed_multinode_launcher")
    if (precision := settings.word("mixed_precision")) in ("bf16", "fp16", "fp8"):
        settings.put("precision", precision)
    if kind == "fsdp":
        fsdp_keys(settings)
    elif kind == "deepspeed" and settings.get("deepspeed_config.deepspeed_config_file"):
        names_deepspeed_file(settings)
    elif kind == "deepspeed":
        _zero(
            settings,
            2
            if settings.get("deepspeed_config.zero_stage") is None
            else settings.number("deepspeed_config.zero_stage"),
        )
        _offload(settings, ["deepspeed_config.offload_optimizer_device"], ["deepspeed_config.offload_param_device"])
        settings.reading.fallback |= {"optimizer": "adamw"}
        settings.put("accumulation_steps", settings.number("deepspeed_config.gradient_accumulation_steps"))
    else:
        settings.reading.fallback["sharding"] = "none"
    split = "parallelism_config.parallelism_config_"
    settings.put("tp", settings.number(f"{split}tp_size"))
    settings.put("cp", max(settings.number(f"{split}cp_size") or 0, settings.number(f"{split}sp_size") or 0) or None)
    settings.get(*(f"{split}{name}" for name in ("sp_backend", "dp_shard_size", "dp_replicate_size")))
    return settings.done()


def names_deepspeed_file(settings: Settings) -> None:
    settings.reading.needed["sharding"] = (
        "the config names a DeepSpeed file: give that too, or the sharding and offload"
    )
