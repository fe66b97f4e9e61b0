"""LLaMA-Factory 0.9.5."""

from typing import Any

from estimator.base.errors import InputError, quoted
from estimator.stacks import accelerate, hf_trainer, peft, torchrun
from estimator.stacks.base.launch import FILL_IN, Command, Flags, JobToLaunch, Launch
from estimator.stacks.base.options import Claim, OptionReader, Options, names
from estimator.stacks.base.reading import Reading

PROGRAMS = ("llamafactory-cli", "lmf")
# Options that change neither time nor memory.
HARMLESS = names("""
    template dataset dataset_dir media_dir eval_dataset train_on_prompt mask_history streaming buffer_size mix_strategy
    interleave_probs overwrite_cache preprocessing_batch_size preprocessing_num_workers ignore_pad_token_for_loss
    tool_format default_system enable_thinking tokenized_path formatting messages role_tag content_tag user_tag
    assistant_tag lora_alpha loraplus_lr_ratio loraplus_lr_embedding use_rslora pissa_init pissa_iter pissa_convert
    create_new_adapter pref_beta pref_ftx dpo_label_smoothing kto_chosen_weight kto_rejected_weight simpo_gamma
    temperature top_p top_k plot_loss compute_accuracy disable_shuffling include_effective_tokens_per_second
    use_fast_tokenizer resize_vocab add_tokens add_special_tokens rope_scaling low_cpu_mem_usage moe_aux_loss_coef
    use_reentrant_gc hf_hub_token ms_hub_token print_param_status use_swanlab swanlab_project swanlab_workspace
    swanlab_run_name swanlab_mode swanlab_api_key quantization_method quantization_type double_quantization
    gradient_checkpointing
""")


def claims(options: Options) -> Claim:
    own = options.has_any("model_name_or_path") and options.has_any(
        "finetuning_type", "stage", "template", "cutoff_len"
    )
    return Claim.CERTAIN if own else Claim.NONE


def read(options: Options) -> Reading:
    config = OptionReader("LLaMA-Factory config", options)
    if not config.on("do_train"):
        raise InputError("this LLaMA-Factory config does not train anything: do_train is not set")
    config.put("framework", "llama-factory")
    config.model(config.get("model_name_or_path"))
    stage, kind, loss = config.word("stage"), config.word("finetuning_type") or "lora", config.word("pref_loss")
    stages = {
        "": "",
        "pt": "pretrain" if kind == "full" else "sft",
        "rm": "reward",
        "dpo": loss if loss in ("orpo", "simpo") else "dpo",
    }
    if stage not in (*stages, "sft", "ppo", "kto"):
        raise InputError(f"stage: {quoted(stage)} is not one of LLaMA-Factory's")
    hf_trainer.put_stage(config, stages.get(stage, stage))
    if kind not in ("lora", "full"):
        config.unmodelled(f"finetuning_type {kind[:20]}, which is taken as {'full' if kind == 'freeze' else 'LoRA'}")
    targets = peft.lora_targets(config.get("lora_target")), "all"
    peft.read_adapters(
        config,
        kind not in ("full", "freeze"),
        config.number("quantization_bit"),
        (config.number("lora_rank"), 8),
        targets,
        config.get("additional_target"),
    )
    hf_trainer.read_batch(
        config,
        (config.number("per_device_train_batch_size"), 8),
        config.number("max_steps"),
        (config.number("num_train_epochs"), 3),
    )
    if stage == "ppo":
        config.put("seq_len", config.number("cutoff_len"), 2048)
    else:
        hf_trainer.read_data(
            config, (config.number("cutoff_len"), 2048), stage == "pt" or config.switch("packing", "neat_packing")
        )
    config.harmless(HARMLESS)
    hf_trainer.read_optimizer(config, "muon" if config.on("use_muon") else config.word("optim"), config.on("pure_bf16"))
    if config.on("use_unsloth"):
        config.put("framework", "unsloth")
    config.put("offload_activations", config.on("use_unsloth_gc") or None)
    disabled = config.switch("disable_gradient_checkpointing")
    return hf_trainer.read_the_rest(
        config,
        (None if disabled is None else not disabled, True),
        config.on("enable_liger_kernel"),
        config.word("flash_attn"),
    )


def write(job: JobToLaunch) -> Launch:
    own, setup = hf_trainer.TrainerJob(job, ("pretrain", "sft", "dpo", "orpo", "simpo", "kto", "reward")), job.setup
    data, approach = setup.workload, own.approach
    job.need(
        (job.layout["loss"] == "chunked") == own.fused, "has a chunked loss with fused kernels, and only so", "kernels"
    )
    job.need(data.padding != "fixed", "pads to the longest example only", "padding")
    job.need(not setup.scoring.precomputed_reference, "cannot precompute the reference", "precomputed_reference")
    settings: dict[str, Any] = {
        "model_name_or_path": job.model,
        "stage": {"pretrain": "pt", "reward": "rm", "orpo": "dpo", "simpo": "dpo"}.get(own.method, own.method),
        "pref_loss": own.method if own.method in ("orpo", "simpo") else None,
        "do_train": True,
        "finetuning_type": "lora" if setup.has_adapters else "full",
        "dataset": hf_trainer.DATASET,
        "template": f"{FILL_IN}: the model's chat template",
        "cutoff_len": data.seq_len,
        "packing": data.packing is not False if own.packs else None,
        "per_device_train_batch_size": own.micro_batch,
        "num_train_epochs": own.epochs,
        "optim": own.optimizer,
        "pure_bf16": own.pure_bf16 and not own.deepspeed,
        "disable_gradient_checkpointing": not own.recomputes,
        "use_unsloth_gc": setup.stack.offload_activations or None,
        "enable_liger_kernel": own.fused,
        "flash_attn": "disabled" if setup.stack.attention == "eager" else "sdpa",
        "deepspeed": "deepspeed.json" if own.deepspeed else None,
    } | own.common
    if setup.has_adapters:
        settings |= {
            "lora_rank": approach.lora_rank,
            "lora_target": "all" if approach.lora_targets == "all" else ",".join(peft.ATTENTION_MODULES),
            "additional_target": ",".join(peft.EMBEDDING_MODULES) if approach.train_embeddings else None,
            "quantization_bit": 4 if approach.tuning == "qlora" else 8 if approach.base_8bit else None,
        }
    files = {"llamafactory.yaml": settings} | own.deepspeed_file() | (own.accelerate_file() if own.fsdp else {})
    start = accelerate.launcher("accelerate.yaml") if own.fsdp else torchrun.launcher(job)
    return Launch(files, (Command((start, Flags(("-m", "llamafactory.launcher", "llamafactory.yaml"), {}))),))
