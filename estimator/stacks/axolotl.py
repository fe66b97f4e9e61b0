"""Axolotl 0.21.0."""

from typing import Any

from estimator.base.errors import InputError, quoted
from estimator.stacks import accelerate, hf_trainer, peft, torchrun, trl
from estimator.stacks.base.launch import FILL_IN, Command, Flags, JobToLaunch, Launch
from estimator.stacks.base.options import Claim, OptionReader, Options, names
from estimator.stacks.base.reading import Reading

PROGRAMS = ("axolotl",)
# Options that change neither time nor memory.
HARMLESS = names("""
    datasets test_datasets dataset_prepared_path dataset_processes dataset_num_proc dataset_exact_deduplication
    skip_prepare_dataset shuffle_merged_datasets train_on_inputs chat_template chat_template_jinja
    default_system_message special_tokens tokens eot_tokens tokenizer_config tokenizer_legacy tokenizer_type
    tokenizer_use_fast tokenizer_use_mistral_common processor_type model_type type_of_model revision_of_model strict
    hf_token hf_use_auth_token lr_scheduler lr_quadratic_warmup cosine_min_lr_ratio cosine_constant_lr_ratio
    embedding_lr embedding_lr_scale loraplus_lr_ratio lora_alpha lora_fan_in_fan_out orpo_alpha rl_beta
    auto_resume_from_checkpoints saves_per_epoch save_first_step gc_steps loss_watchdog_threshold loss_watchdog_patience
    experimental_skip_move_to_device reinit_weights wandb_entity wandb_name wandb_project wandb_watch wandb_run_id
    wandb_log_model wandb_mode use_wandb use_tensorboard use_mlflow mlflow_experiment_name mlflow_tracking_uri
    use_swanlab swanlab_project swanlab_workspace swanlab_experiment_name swanlab_description swanlab_mode
    swanlab_log_completions swanlab_completion_log_interval swanlab_completion_max_buffer use_otel_metrics
    otel_metrics_host otel_metrics_port vllm.host vllm.port plugins bfloat16
""")


def claims(options: Options) -> Claim:
    return Claim.CERTAIN if options.has_any("base_model") else Claim.NONE


def read(options: Options) -> Reading:
    config = OptionReader("Axolotl config", options)
    config.put("framework", "axolotl")
    config.model(config.get("base_model"), config.get("base_model_config"))
    method = config.word("rl")
    if method not in ("", "false", "dpo", "ipo", "orpo", "simpo", "kto", "grpo", "gdpo"):
        raise InputError(f"rl: {quoted(method)} is not a method that we estimate")
    other = "reward" if config.on("reward_model") else "pretrain" if config.on("pretraining_dataset") else "sft"
    hf_trainer.put_stage(config, {"ipo": "dpo", "gdpo": "grpo", "": other, "false": other}.get(method, method))
    adapter = config.word("adapter")
    if adapter and other == "pretrain":
        hf_trainer.put_stage(config, "sft")
    bits = 4 if config.on("load_in_4bit") or adapter == "qlora" else 8 if config.on("load_in_8bit") else None
    targets = "all" if config.on("lora_target_linear") else peft.lora_targets(config.get("lora_target_modules"))
    config.harmless({*HARMLESS, "lora_target_modules"})
    peft.read_adapters(
        config,
        bool(adapter),
        bits,
        (config.number("lora_r"), 16),
        (targets, "attention"),
        config.get("lora_modules_to_save"),
    )
    hf_trainer.read_batch(
        config,
        (config.number("micro_batch_size"), 1),
        config.number("max_steps"),
        (config.number("num_epochs"), 1),
    )
    length, packing, padded = (
        config.number("sequence_len"),
        config.switch("sample_packing"),
        config.on("pad_to_sequence_len"),
    )
    if method in ("grpo", "gdpo"):
        trl.read_rollouts(config, "trl.")
    else:
        hf_trainer.read_data(config, (length, 512), packing, padded)
    config.put("cp", config.number("context_parallel_size", "context_parallel_degree", "sequence_parallel_degree"))
    config.put("tp", config.number("tensor_parallel_size"))
    config.put("precomputed_reference", config.on("precompute_ref_log_probs") or None)
    offloaded = config.on("activation_offloading") or "offload" in config.word("gradient_checkpointing")
    config.put("offload_activations", offloaded or None)
    fused = config.on("liger_rms_norm", "liger_glu_activation", "liger_swiglu", "liger_rope", "liger_layer_norm")
    chunked = config.on(
        "liger_fused_linear_cross_entropy", "chunked_cross_entropy", "cut_cross_entropy"
    ) or "cut_cross" in config.word("plugins")
    config.put("loss", "chunked" if chunked else "plain" if fused else None)
    hf_trainer.read_optimizer(config, config.word("optimizer"), not config.on("float32"))
    attention = (
        "flash"
        if config.on("flash_attention", "sdp_attention", "xformers_attention")
        else "eager"
        if config.on("eager_attention")
        else config.word("attn_implementation")
    )
    return hf_trainer.read_the_rest(config, (config.switch("gradient_checkpointing"), False), fused, attention)


def write(job: JobToLaunch) -> Launch:
    own, setup = (
        hf_trainer.TrainerJob(job, ("pretrain", "sft", "dpo", "orpo", "simpo", "kto", "grpo", "reward")),
        job.setup,
    )
    data, approach, layout = setup.workload, own.approach, job.layout
    job.need(
        setup.has_adapters or own.deepspeed or setup.stack.optimizer != "adamw",
        "keeps FP32 master weights only under ZeRO; pin a sharding, or take BF16 state",
        "optimizer",
    )
    chunked, source = layout["loss"] == "chunked", [{"path": hf_trainer.DATASET, "type": f"{FILL_IN}: its format"}]
    settings: dict[str, Any] = {
        "base_model": job.model,
        "pretraining_dataset" if setup.stage.pretrains else "datasets": source,
        "rl": None if own.packs or own.method == "reward" else own.method,
        "reward_model": own.method == "reward" or None,
        **{f"trl.{name}": value for name, value in (trl.rollout_options(job) if setup.stage.generates else {}).items()},
        "sequence_len": data.seq_len,
        "sample_packing": own.packs and data.packing is not False,
        "pad_to_sequence_len": data.padding == "fixed" or (own.packs and data.packing is not False),
        "micro_batch_size": own.micro_batch,
        "num_epochs": own.epochs,
        "optimizer": own.optimizer,
        "learning_rate": 1e-5,
        "gradient_checkpointing": own.recomputes,
        "activation_offloading": setup.stack.offload_activations or None,
        "attn_implementation": "eager" if setup.stack.attention == "eager" else "flash_attention_2",
        "precompute_ref_log_probs": setup.scoring.precomputed_reference,
        "tensor_parallel_size": layout["tp"] if layout["tp"] > 1 else None,
        "context_parallel_size": layout["cp"] if layout["cp"] > 1 else None,
        "chunked_cross_entropy": (chunked and not own.fused) or None,
        "deepspeed": "deepspeed.json" if own.deepspeed else None,
    } | own.common
    if setup.stage.pretrains:  # its data is streamed
        settings |= {"max_steps": job.steps, "num_epochs": None}
    if own.fused:
        settings |= {"plugins": ["axolotl.integrations.liger.LigerPlugin"], "liger_fused_linear_cross_entropy": chunked}
        settings |= dict.fromkeys(("liger_rope", "liger_rms_norm", "liger_glu_activation"), True)
    if own.fsdp:
        settings |= {"fsdp_version": 2} | accelerate.fsdp_options(job, "")
    if setup.has_adapters:
        settings |= {
            "adapter": approach.tuning,
            "lora_r": approach.lora_rank,
            "lora_alpha": 2 * approach.lora_rank,
            **(
                {"lora_target_linear": True}
                if approach.lora_targets == "all"
                else {"lora_target_modules": peft.ATTENTION_MODULES}
            ),
            "lora_modules_to_save": peft.EMBEDDING_MODULES if approach.train_embeddings else None,
            "load_in_4bit": approach.tuning == "qlora",
            "load_in_8bit": bool(approach.base_8bit),
        }
    return Launch(
        {"axolotl.yaml": settings} | own.deepspeed_file(),
        (Command((torchrun.launcher(job), Flags(("-m", "axolotl.cli.train", "axolotl.yaml"), {}))),),
    )
