"""TRL 1.20.0."""

import re
from typing import Any

from estimator import catalog
from estimator.catalog.constants import ASSUMED
from estimator.scenario.stages import stage_of
from estimator.stacks import accelerate, hf_trainer, peft
from estimator.stacks.base.launch import FILL_IN, Command, Flags, JobToLaunch, Launch
from estimator.stacks.base.options import Claim, OptionReader, Options, names
from estimator.stacks.base.reading import Reading

PROGRAMS = ("trl",)
# Options that change neither time nor memory.
HARMLESS = names("""
    dataset_name dataset_id_or_path dataset_config dataset_train_split dataset_test_split dataset_streaming
    dataset_mixture datasets streaming test_split_size dataset_num_proc dataset_text_field dataset_kwargs
    shuffle_dataset tokenizer_name_or_path chat_template_path chat_template_kwargs eos_token pad_token
    ignore_bias_buffers lora_alpha lora_task_type use_rslora bnb_4bit_quant_type bnb_4bit_quant_storage
    completion_only_loss assistant_only_loss truncation_mode packing_strategy eval_packing router_aux_loss_coef
    disable_dropout beta loss_type loss_weights label_smoothing ld_alpha max_prompt_length desirable_weight
    undesirable_weight center_rewards_coefficient teacher_model_revision precompute_ref_batch_size
""")

# The same for GRPO.
HARMLESS_IN_ROLLOUTS = names("""
    temperature top_p top_k min_p repetition_penalty epsilon epsilon_high delta reward_funcs reward_weights
    scale_rewards loss_type importance_sampling_level mask_truncated_completions log_completions
    num_completions_to_print log_unique_prompts vllm_server_host vllm_server_port vllm_server_timeout
    vllm_server_base_url vllm_group_port
""")


def claims(options: Options) -> Claim:
    return Claim.LIKELY if options.has_any("model_name_or_path") else Claim.NONE


_ASSUMED_PROMPT_LEN = 128


def read_rollouts(config: OptionReader, prefix: str = "") -> None:
    """TRL's GRPO, which Axolotl takes under `trl`. Its cap is on the response alone."""
    cap = config.number(f"{prefix}max_completion_length") or 512
    config.harmless(HARMLESS_IN_ROLLOUTS, prefix)
    config.put("samples_per_prompt", config.number(f"{prefix}num_generations"), 8)
    config.put("seq_len", _ASSUMED_PROMPT_LEN + cap)
    config.put("response_len", None, max(1, round(cap / ASSUMED.cap_over_mean)))
    config.put("kl_reference", bool(config.number(f"{prefix}beta")))
    engine = config.on(f"{prefix}use_vllm")
    config.put("generator", "engine" if engine else "plain")
    mode = config.word(f"{prefix}vllm_mode") or ("server" if prefix or config.get("vllm_server_host") else "colocate")
    if engine and mode == "server":
        config.reading.keys |= {"placement": "async", "steps_in_flight": 1}
        config.put("generation_gpus", config.number("vllm.tensor_parallel_size"), 1)


def _stage(config: OptionReader, file_name: str) -> str:
    """The script decides it, not the config; so it goes by the settings that only one trainer has, then by the name."""
    given = config.values.keys()
    own = {
        "distill": ("teacher_model_name_or_path",),
        "grpo": ("num_generations", "max_completion_length", "use_vllm", "reward_funcs"),
        "kto": ("desirable_weight", "undesirable_weight"),
        "reward": ("center_rewards_coefficient",),
        "dpo": ("beta", "precompute_ref_log_probs", "max_prompt_length", "label_smoothing"),
        "sft": ("packing", "dataset_text_field", "max_seq_length", "assistant_only_loss"),
    }
    found = next((stage for stage, names in own.items() if given & names), None)
    if found in (None, "dpo") and (
        named := re.search(r"(?<![a-z])(dpo|orpo|simpo|kto|grpo|reward)(?![a-z])", file_name.lower())
    ):
        return named[1]
    return found or ("dpo" if config.word("loss_type").strip("[']") in ("sigmoid", "ipo", "hinge") else "")


def read(options: Options) -> Reading:
    config = OptionReader("TRL config", options)
    config.put("framework", "trl")
    config.model(config.get("model_name_or_path"))
    hf_trainer.put_stage(config, _stage(config, options.file_name))
    bits = 4 if config.on("load_in_4bit") else 8 if config.on("load_in_8bit") else None
    targets = peft.lora_targets(config.get("lora_target_modules")), "attention"  # peft's own are the query and value
    peft.read_adapters(
        config,
        config.on("use_peft"),
        bits,
        (config.number("lora_r"), 16),
        targets,
        config.get("lora_modules_to_save"),
    )
    if teacher := config.get("teacher_model_name_or_path"):
        config.model(teacher, key="teacher")
        config.put("teacher_mode", "on-policy")
    hf_trainer.read_batch(
        config,
        (config.number("per_device_train_batch_size"), 8),
        config.number("max_steps"),
        (config.number("num_train_epochs"), 3),
    )
    if stage_of(config.reading.keys).generates:
        read_rollouts(config)
    else:
        hf_trainer.read_data(
            config,
            (config.number("max_length", "max_seq_length"), 1024),
            config.switch("packing", "padding_free"),
            config.get("pad_to_multiple_of") == (config.get("max_length") or 0),
        )
    if teacher:
        config.reading.keys = {k: v for k, v in config.reading.keys.items() if k != "kl_reference"} | {
            "samples_per_prompt": 1
        }
    config.harmless(HARMLESS)
    config.put("precomputed_reference", config.on("precompute_ref_log_probs") or None)
    config.put("offload_activations", config.on("activation_offloading") or None)
    hf_trainer.read_optimizer(
        config, config.word("optim"), config.word("dtype", "torch_dtype") in ("bfloat16", "float16")
    )
    recompute = config.switch("activation_checkpointing", "gradient_checkpointing")
    return hf_trainer.read_the_rest(
        config, (recompute, True), config.on("use_liger_kernel", "use_liger"), config.word("attn_implementation")
    )


def rollout_options(job: JobToLaunch) -> dict[str, Any]:
    setup, drawn = job.setup, job.setup.rollouts
    job.need(
        drawn.turns == 1 and not setup.scoring.others.get("reward_model"),
        "takes turns and reward models only from a script of your own",
        "stage",
    )
    job.need(
        drawn.placement == "colocated" or drawn.steps_in_flight == 1,
        "takes turns with its generating server: one step in flight",
        "steps_in_flight",
    )
    own = {
        "num_generations": drawn.samples_per_prompt,
        "beta": 0.001 if drawn.kl_reference else 0.0,
        "reward_funcs": [f"{FILL_IN}: your reward"],
    }
    return (own if setup.stage.name == "grpo" else {}) | {
        "max_completion_length": setup.workload.seq_len - drawn.prompt_len,
        "use_vllm": drawn.generator == "engine",
        "vllm_mode": "server" if drawn.placement == "async" else "colocate",
    }


def write(job: JobToLaunch) -> Launch:
    own, setup = hf_trainer.TrainerJob(job, ("sft", "dpo", "kto", "grpo", "reward", "distill")), job.setup
    job.need(job.layout["loss"] == "chunked", "works its loss out in chunks, whatever is asked", "loss")
    data, approach = setup.workload, own.approach
    settings: dict[str, Any] = {
        "model_name_or_path": job.model,
        "dataset_name": hf_trainer.DATASET,
        "dtype": "bfloat16" if own.pure_bf16 or setup.has_adapters else "float32",
        "attn_implementation": "eager"
        if setup.stack.attention == "eager"
        else "flash_attention_2"
        if data.packing and own.packs
        else "sdpa",
        "per_device_train_batch_size": own.micro_batch,
        "num_train_epochs": own.epochs,
        "optim": own.optimizer,
        "gradient_checkpointing": own.recomputes,
        "use_liger_kernel": own.fused,
        "activation_offloading": setup.stack.offload_activations or None,
        "precompute_ref_log_probs": setup.scoring.precomputed_reference,
    } | own.common
    if setup.has_adapters:
        settings |= {
            "use_peft": True,
            "lora_r": approach.lora_rank,
            "lora_target_modules": "all-linear" if approach.lora_targets == "all" else peft.ATTENTION_MODULES,
            "lora_modules_to_save": peft.EMBEDDING_MODULES if approach.train_embeddings else None,
            "load_in_4bit": approach.tuning == "qlora",
            "load_in_8bit": bool(approach.base_8bit),
            "bnb_4bit_quant_storage": "bfloat16" if own.sharding == "fsdp" and approach.tuning == "qlora" else None,
        }
    if setup.stage.generates:
        settings |= rollout_options(job)
    else:
        settings |= {
            "max_length": data.seq_len,
            "packing": data.packing if own.packs else None,
            "pad_to_multiple_of": data.seq_len if data.padding == "fixed" else None,
        }
    if own.method == "distill":
        teacher = catalog.models().get(setup.scoring.teacher or "")
        settings["teacher_model_name_or_path"] = (teacher and teacher.hub_id) or f"{FILL_IN}: the teacher"
    name, script = f"{own.method}.yaml", {"distill": "distillation"}.get(own.method, own.method)
    commands = [
        Command((accelerate.launcher("accelerate.yaml"), Flags(("-m", f"trl.scripts.{script}"), {"config": name})))
    ]
    if setup.rollouts.placement == "async":
        commands.insert(
            0, Command((Flags(("trl", "vllm-serve"), {"model": job.model}),), "first, on the generating GPUs")
        )
    return Launch({name: settings} | own.accelerate_file() | own.deepspeed_file(), tuple(commands))
