"""accelerate 1.16.0: its config file, and the FSDP options that it shares with the Trainer."""

from typing import Any

from estimator.stacks import deepspeed
from estimator.stacks.base.launch import FILL_IN, Flags, JobToLaunch
from estimator.stacks.base.options import Claim, OptionReader, Options, names
from estimator.stacks.base.reading import Reading

# Options that change neither time nor memory.
HARMLESS = names("""
    compute_environment debug machine_rank main_process_ip main_process_port main_training_function rdzv_backend
    same_network num_machines gpu_ids downcast_bf16 enable_cpu_affinity tpu_env
    deepspeed_config.deepspeed_multinode_launcher deepspeed_config.deepspeed_hostfile deepspeed_config.gradient_clipping
    deepspeed_config.zero3_init_flag deepspeed_config.zero3_save_16bit_model
    deepspeed_config.seq_parallel_communication_data_type
""")

# The same for FSDP. Each may also be written with fsdp_ before it.
_HARMLESS_FSDP = names("""
    version auto_wrap_policy transformer_layer_cls_to_wrap backward_prefetch backward_prefetch_policy forward_prefetch
    cpu_ram_efficient_loading limit_all_gathers state_dict_type final_state_dict_type sync_module_states use_orig_params
    min_num_params xla_fsdp_settings
""")


def claims(options: Options) -> Claim:
    return Claim.CERTAIN if options.has_any("compute_environment", "distributed_type") else Claim.NONE


_FSDP = {
    **dict.fromkeys(("full_shard", "hybrid_shard", "1", "4", "true"), "fsdp"),
    **dict.fromkeys(("shard_grad_op", "hybrid_shard_zero2", "2", "5", "false"), "zero2"),
    **dict.fromkeys(("no_shard", "3"), "none"),
}


def read_fsdp(config: OptionReader, options: str = "") -> None:
    """`options` are the Trainer's own words, such as "full_shard offload"."""

    def named(*names: str) -> list[str]:
        return [f"fsdp_config.{prefix}{name}" for name in names for prefix in ("fsdp_", "")]

    strategy = config.word(*named("sharding_strategy", "reshard_after_forward")) or next(
        (word for word in _FSDP if "shard" in word and word in options), "full_shard"
    )
    config.put("sharding", _FSDP.get(strategy, "fsdp"))
    if "hybrid" in strategy:
        config.unmodelled("hybrid sharding, which is taken as over all the GPUs")
    config.put("offload", "weights" if config.on(*named("offload_params")) or "offload" in options else "none")
    if config.on(*named("activation_checkpointing")):
        config.put("recompute", "full")
    config.harmless(["fsdp_version", *named(*_HARMLESS_FSDP)])


def read(options: Options) -> Reading:
    config = OptionReader("accelerate config", options)
    kind = config.word("distributed_type")
    config.put("gpus", config.number("num_processes"))
    if (precision := config.word("mixed_precision")) in ("bf16", "fp16", "fp8"):
        config.put("precision", precision)
    if kind == "fsdp":
        read_fsdp(config)
    elif kind == "deepspeed" and config.get("deepspeed_config.deepspeed_config_file"):
        deepspeed.ask_for_its_file(config)
    elif kind == "deepspeed":
        deepspeed.read_stage(
            config,
            2 if config.get("deepspeed_config.zero_stage") is None else config.number("deepspeed_config.zero_stage"),
        )
        deepspeed.read_offload(
            config, ["deepspeed_config.offload_optimizer_device"], ["deepspeed_config.offload_param_device"]
        )
        config.reading.fallback |= {"optimizer": "adamw"}
        config.put("accumulation_steps", config.number("deepspeed_config.gradient_accumulation_steps"))
    else:
        config.reading.fallback["sharding"] = "none"
    split = "parallelism_config.parallelism_config_"
    config.put("tp", config.number(f"{split}tp_size"))
    config.put("cp", max(config.number(f"{split}cp_size") or 0, config.number(f"{split}sp_size") or 0) or None)
    config.get(*(f"{split}{name}" for name in ("sp_backend", "dp_shard_size", "dp_replicate_size")))
    return config.done(HARMLESS)


def fsdp_options(job: JobToLaunch, prefix: str) -> dict[str, Any]:
    own = {
        "auto_wrap_policy": "TRANSFORMER_BASED_WRAP",
        "reshard_after_forward": True,
        "offload_params": job.setup.stack.offload == "weights",
        "cpu_ram_efficient_loading": True,
    }
    return {f"fsdp_config.{prefix}{name}": value for name, value in own.items()}


def options_for(job: JobToLaunch, with_fsdp: bool, with_deepspeed: bool) -> dict[str, Any]:
    """Write accelerate's config file."""
    unsharded = "MULTI_GPU" if job.gpus > 1 else "NO"
    options: dict[str, Any] = {
        "compute_environment": "LOCAL_MACHINE",
        "distributed_type": "FSDP" if with_fsdp else "DEEPSPEED" if with_deepspeed else unsharded,
    }
    if with_deepspeed:
        options["deepspeed_config.deepspeed_config_file"] = "deepspeed.json"
        options["deepspeed_config.zero3_init_flag"] = job.layout["sharding"] == "fsdp"
    if with_fsdp:
        options |= {"fsdp_config.fsdp_version": 2} | fsdp_options(job, "fsdp_")
    if (cp := job.layout["cp"]) > 1:
        split = {"cp_size": cp} if with_fsdp else {"sp_size": cp, "sp_backend": "deepspeed"}
        options |= {
            f"parallelism_config.parallelism_config_{name}": value
            for name, value in (split | {"dp_shard_size": job.dp}).items()
        }
    options |= {"num_machines": job.nodes, "num_processes": job.gpus, "machine_rank": 0}
    if job.nodes > 1:
        options["main_process_ip"] = f"{FILL_IN}: the first node's address; and set machine_rank on each"
    return options


def launcher(config_file: str) -> Flags:
    return Flags(("accelerate", "launch"), {"config_file": config_file})
