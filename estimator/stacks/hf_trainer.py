"""The Trainer of transformers 5.27.1, whose options TRL, Axolotl, LLaMA-Factory and others share."""

from collections.abc import Collection
from typing import Any

from estimator.base.vocabulary import label
from estimator.scenario.stages import stage_of
from estimator.stacks import accelerate, deepspeed
from estimator.stacks.base import trainer_logs
from estimator.stacks.base.launch import FILL_IN, JobToLaunch
from estimator.stacks.base.options import Claim, OptionReader, Options, names
from estimator.stacks.base.reading import Reading

# Options that change neither time nor memory.
HARMLESS = names("""
    output_dir overwrite_output_dir learning_rate lr_scheduler_type lr_scheduler_kwargs warmup_steps warmup_ratio
    weight_decay adam_beta1 adam_beta2 adam_epsilon max_grad_norm label_smoothing_factor average_tokens_across_devices
    bf16_full_eval fp16_full_eval tf32 activation_checkpointing_kwargs gradient_checkpointing_kwargs neftune_noise_alpha
    logging_dir logging_strategy logging_steps logging_first_step log_on_each_node logging_nan_inf_filter
    include_num_input_tokens_seen include_tokens_per_second log_level log_level_replica disable_tqdm report_to run_name
    project trackio_space_id trackio_bucket_id trackio_static_space_id eval_steps eval_delay prediction_loss_only
    eval_do_concat_batches eval_use_gather_object eval_accumulation_steps include_for_metrics batch_eval_metrics
    save_only_model save_strategy save_steps save_on_each_node save_total_limit save_safetensors push_to_hub hub_token
    hub_private_repo hub_model_id hub_strategy hub_always_push hub_revision load_best_model_at_end metric_for_best_model
    greater_is_better ignore_data_skip restore_callback_states_from_checkpoint seed data_seed dataloader_drop_last
    dataloader_num_workers dataloader_pin_memory dataloader_persistent_workers dataloader_prefetch_factor
    dataloader_multiprocessing_context dataloader_in_order remove_unused_columns label_names length_column_name
    ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph ddp_backend ddp_timeout debug
    skip_memory_metrics do_train resume_from_checkpoint local_rank trust_remote_code model_revision cache_dir
""")


def claims(options: Options) -> Claim:
    return Claim.CERTAIN if options.has_any("log_history") else Claim.NONE


def read(options: Options) -> Reading:
    return trainer_logs.trainer_state(options.values)


def read_log(text: str) -> Reading | None:
    return trainer_logs.read_log(text)


_PAIRED = ("dpo", "reward")


def optimizer_of(name: str) -> str | None:
    """None for AdamW, whose state follows the weights' own format."""
    return "adamw-8bit" if "8bit" in name else "muon" if "muon" in name else None


def read_optimizer(config: OptionReader, name: str, loads_in_16_bits: bool) -> None:
    if "adam" not in name and "muon" not in name and name:
        config.unmodelled(f"the optimizer {name[:30]}, which is taken as AdamW")
    if "paged" in name:
        config.unmodelled("paging of the optimizer's state")
    if not config.put("optimizer", optimizer_of(name)) and config.reading.keys["tuning"] == "full":
        config.reading.fallback.setdefault("optimizer", "adamw-bf16" if loads_in_16_bits else "adamw")


def read_batch(
    config: OptionReader, micro: tuple[float | None, int], steps: float | None, epochs: tuple[float | None, int]
) -> None:
    """These stacks count a batch of preferences in pairs. A number of steps overrides the epochs."""
    keys = config.reading.keys
    sides = 2 if keys["stage"] in _PAIRED and keys.get("preference_loss") != "kto" else 1
    config.put("micro_batch", micro[0] and sides * micro[0], sides * micro[1])
    config.put("accumulation_steps", config.number("gradient_accumulation_steps"), 1)
    if not config.put("steps", steps) and not stage_of(keys).generates:
        config.put("epochs", *epochs)


def read_data(
    config: OptionReader, length: tuple[float | None, int], packing: bool | None, fixed_padding: bool = False
) -> None:
    config.put("seq_len", *length)
    stage = stage_of(config.reading.keys)
    if stage.pretrains:
        return
    if stage.name in _PAIRED and not packing and not fixed_padding:
        config.reading.fallback["packing"] = False  # once lengths are known; until then, each is as long as the cap
    elif not config.put("packing", packing, False):
        config.put("padding", "fixed" if fixed_padding else None, "longest")


def put_stage(config: OptionReader, name: str) -> None:
    variants = ("orpo", "simpo", "kto")
    config.put("stage", "dpo" if name in variants else name or None, "sft")
    config.put("preference_loss", name if name in variants else None)


def read_the_rest(config: OptionReader, recompute: tuple[bool | None, bool], fused: bool, attention: str) -> Reading:
    keys = config.reading.keys
    config.put(
        "recompute",
        None if recompute[0] is None else "full" if recompute[0] else "none",
        "full" if recompute[1] else "none",
    )
    config.put("kernels", "fused" if fused else None)
    config.put("attention", "eager" if attention in ("eager", "disabled") else "flash" if attention else None)
    on_auto = config.values.get("bf16") == "auto"
    config.put(
        "precision",
        "fp8"
        if config.on("fp8")
        else "fp16"
        if config.get("fp16") is True
        else "bf16"
        if on_auto or config.on("bf16", "pure_bf16")
        else None,
    )
    if config.has("deepspeed.zero_optimization"):
        deepspeed.read_inline(config, "deepspeed.")
    elif config.get("deepspeed"):
        deepspeed.ask_for_its_file(config)
    elif config.has("fsdp") or config.has("fsdp_config") or config.on("fsdp_version"):
        accelerate.read_fsdp(config, config.word("fsdp"))
    if "sharding" not in keys and "sharding" not in config.reading.needed:
        config.reading.fallback["sharding"] = "none"
    config.reading.fallback |= {"tp": 1, "cp": 1}
    return config.done(HARMLESS)


_OPTIMIZERS = {"adamw": "adamw_torch_fused", "adamw-bf16": "adamw_torch_fused", "adamw-8bit": "adamw_bnb_8bit"}


DATASET = f"{FILL_IN}: your dataset"


class TrainerJob:
    """What the three share. FSDP shards a 4-bit base, and DeepSpeed does all other sharding and offload."""

    def __init__(self, job: JobToLaunch, methods: Collection[str]) -> None:
        setup, layout, stack = job.setup, job.layout, job.setup.stack
        self.job, self.approach, self.sharding = job, setup.approach, layout["sharding"]
        self.method = setup.scoring.preference_loss or setup.stage.name
        job.need(
            self.method in methods and (self.method != "distill" or setup.stage.generates),
            f"has no settings file for {setup.stage.label}: it takes a script of your own",
            "stage",
        )
        job.need(
            self.sharding != "layers",
            "spreads layers over cards only from a script, with device_map; pin another sharding",
            "sharding",
        )
        job.need(
            stack.offload == "none"
            or self.sharding in {"optimizer": ("zero1", "zero2", "fsdp"), "weights": ("fsdp",)}[stack.offload],
            f"offloads the {stack.offload} only under {'FSDP' if stack.offload == 'weights' else 'ZeRO'}; pin "
            "that sharding",
            "sharding",
        )
        job.need(
            setup.cluster.precision in ("bf16", "fp16"),
            f"has no settings for {label(setup.cluster.precision)} here",
            "precision",
        )
        job.need(stack.optimizer in _OPTIMIZERS, "has no settings for Muon here", "optimizer")
        job.need(layout["micro_batch"] % setup.stage.sides == 0, "takes whole pairs in a micro-batch", "micro_batch")
        job.need(
            not setup.workload.images_per_example,
            "takes images only with a processor and a dataset of your own",
            "images_per_example",
        )
        self.packs = setup.stage.name in ("sft", "pretrain")
        job.need(
            self.packs or not (setup.workload.distribution and setup.workload.packing),
            "cannot pack these examples; turn packing off",
            "packing",
        )
        self.fsdp = self.sharding == "fsdp" and self.approach.tuning == "qlora" and stack.offload != "optimizer"
        self.deepspeed = not self.fsdp and (self.sharding != "none" or layout["cp"] > 1)
        self.optimizer = _OPTIMIZERS[stack.optimizer]
        self.pure_bf16 = stack.optimizer == "adamw-bf16"
        self.micro_batch = layout["micro_batch"] // setup.stage.sides
        self.recomputes, self.fused = layout["recompute"] == "full", stack.kernels == "fused"
        self.common = {
            "gradient_accumulation_steps": job.accumulation,
            "max_steps": setup.rollouts.steps,
            "bf16": setup.cluster.precision == "bf16",
            "fp16": setup.cluster.precision == "fp16",
            "output_dir": "output",
        }
        self.epochs = None if setup.rollouts.steps else setup.workload.epochs

    def deepspeed_file(self) -> dict[str, Any]:
        return {"deepspeed.json": deepspeed.options_for(self.job)} if self.deepspeed else {}

    def accelerate_file(self) -> dict[str, Any]:
        return {"accelerate.yaml": accelerate.options_for(self.job, self.fsdp, self.deepspeed)}
