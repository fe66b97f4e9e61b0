"""The YAML of the stacks on the Hugging Face Trainer: TRL 1.20.0, Axolotl 0.21.0 and LLaMA-Factory 0.9.5."""

import re
from collections.abc import Mapping
from typing import Any

from estimator.base.errors import InputError, quoted
from estimator.catalog.constants import ASSUMED
from estimator.readers.distributed import deepspeed_keys, fsdp_keys, names_deepspeed_file
from estimator.readers.reading import Reading, Settings
from estimator.scenario.stages import stage_of

_PAIRED = ("dpo", "reward")
_ASSUMED_PROMPT_LEN = 128


def optimizer_of(name: str) -> str | None:
    """None for AdamW, whose state follows the weights' own format."""
    return "adamw-8bit" if "8bit" in name else "muon" if "muon" in name else None


def _optimizer(settings: Settings, name: str, loads_in_16_bits: bool) -> None:
    if "adam" not in name and "muon" not in name and name:
        settings.unmodelled(f"the optimizer {name[:30]}, which is taken as AdamW")
    if "paged" in name:
        settings.unmodelled("paging of the optimizer's state")
    if not settings.put("optimizer", optimizer_of(name)) and settings.reading.keys["tuning"] == "full":
        settings.reading.fallback.setdefault("optimizer", "adamw-bf16" if loads_in_16_bits else "adamw")


def lora_targets(modules: Any) -> str | None:
    if not modules:
        return None
    return "all" if re.search(r"all|mlp|gate|up_|down_|fc|w[123]|h_to", str(modules).lower()) else "attention"


def _adapters(
    settings: Settings, adapted: bool, bits: float | None, rank: tuple[Any, int], targets: tuple[Any, str], saved: Any
) -> None:
    """`rank` and `targets` are each the file's value and the stack's default."""
    settings.put("tuning", "full" if not adapted else "qlora" if bits == 4 else "lora")
    if not adapted:
        return
    if bits not in (None, 4, 8):
        settings.unmodelled(f"a {bits}-bit base, which is taken as 16 bits")
    settings.put("lora_rank", *rank)
    settings.put("lora_targets", *targets)
    settings.put("base_8bit", bits == 8 or None)
    settings.put("train_embeddings", bool(re.search("embed|lm_head", str(saved))) or None)


def _batch(
    settings: Settings, micro: tuple[float | None, int], steps: float | None, epochs: tuple[float | None, int]
) -> None:
    """These stacks count a batch of preferences in pairs. A number of steps overrides the epochs."""
    keys = settings.reading.keys
    sides = 2 if keys["stage"] in _PAIRED and keys.get("preference_loss") != "kto" else 1
    settings.put("micro_batch", micro[0] and sides * micro[0], sides * micro[1])
    settings.put("accumulation_steps", settings.number("gradient_accumulation_steps"), 1)
    if not settings.put("steps", steps) and not stage_of(keys).generates:
        settings.put("epochs", *epochs)


def _data(
    settings: Settings, length: tuple[float | None, int], packing: bool | None, fixed_padding: bool = False
) -> None:
    settings.put("seq_len", *length)
    stage = stage_of(settings.reading.keys)
    if stage.pretrains:
        return
    if stage.name in _PAIRED and not packing and not fixed_padding:
        settings.reading.fallback["packing"] = False  # once lengths are known; until then, each is as long as the cap
    elif not settings.put("packing", packing, False):
        settings.put("padding", "fixed" if fixed_padding else None, "longest")


def _rollouts(settings: Settings, prefix: str = "") -> None:
    """TRL's GRPO, which Axolotl takes under `trl`. Its cap is on the response alone."""
    cap = settings.number(f"{prefix}max_completion_length") or 512
    settings.put("samples_per_prompt", settings.number(f"{prefix}num_generations"), 8)
    settings.put("seq_len", _ASSUMED_PROMPT_LEN + cap)
    settings.put("response_len", None, max(1, round(cap / ASSUMED.cap_over_mean)))
    settings.put("kl_reference", bool(settings.number(f"{prefix}beta")))
    engine = settings.on(f"{prefix}use_vllm")
    settings.put("generator", "engine" if engine else "plain")
    mode = settings.word(f"{prefix}vllm_mode") or (
        "server" if prefix or settings.get("vllm_server_host") else "colocate"
    )
    if engine and mode == "server":
        settings.reading.keys |= {"placement": "async", "steps_in_flight": 1}
        settings.put("generation_gpus", settings.number("vllm.tensor_parallel_size"), 1)


def _common(settings: Settings, recompute: tuple[bool | None, bool], fused: bool, attention: str) -> Reading:
    keys = settings.reading.keys
    settings.put(
        "recompute",
        None if recompute[0] is None else "full" if recompute[0] else "none",
        "full" if recompute[1] else "none",
    )
    settings.put("kernels", "fused" if fused else None)
    settings.put("attention", "eager" if attention in ("eager", "disabled") else "flash" if attention else None)
    on_auto = settings.values.get("bf16") == "auto"
    settings.put(
        "precision",
        "fp8"
        if settings.on("fp8")
        else "fp16"
        if settings.get("fp16") is True
        else "bf16"
        if on_auto or settings.on("bf16", "pure_bf16")
        else None,
    )
    if settings.has("deepspeed.zero_optimization"):
        deepspeed_keys(settings, "deepspeed.")
    elif settings.get("deepspeed"):
        names_deepspeed_file(settings)
    elif settings.has("fsdp") or settings.has("fsdp_config") or settings.on("fsdp_version"):
        fsdp_keys(settings, settings.word("fsdp"))
    if "sharding" not in keys and "sharding" not in settings.reading.needed:
        settings.reading.fallback["sharding"] = "none"
    settings.reading.fallback |= {"tp": 1, "cp": 1}
    return settings.done()


def _trl_stage(settings: Settings, file_name: str) -> str:
    """The script decides it, not the config; so it goes by the settings that only one trainer has, then by the name."""
    given = settings.values.keys()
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
    return found or ("dpo" if settings.word("loss_type").strip("[']") in ("sigmoid", "ipo", "hinge") else "")


def _stage(settings: Settings, name: str) -> None:
    variants = ("orpo", "simpo", "kto")
    settings.put("stage", "dpo" if name in variants else name or None, "sft")
    settings.put("preference_loss", name if name in variants else None)


def trl(tree: Mapping[str, Any], file_name: str) -> Reading:
    settings = Settings("TRL config", tree)
    settings.put("framework", "trl")
    settings.model(settings.get("model_name_or_path"))
    _stage(settings, _trl_stage(settings, file_name))
    bits = 4 if settings.on("load_in_4bit") else 8 if settings.on("load_in_8bit") else None
    targets = lora_targets(settings.get("lora_target_modules")), "attention"  # peft's own are the query and value
    _adapters(
        settings,
        settings.on("use_peft"),
        bits,
        (settings.number("lora_r"), 16),
        targets,
        settings.get("lora_modules_to_save"),
    )
    if teacher := settings.get("teacher_model_name_or_path"):
        settings.model(teacher, key="teacher")
        settings.put("teacher_mode", "on-policy")
    _batch(
        settings,
        (settings.number("per_device_train_batch_size"), 8),
        settings.number("max_steps"),
        (settings.number("num_train_epochs"), 3),
    )
    if stage_of(settings.reading.keys).generates:
        _rollouts(settings)
    else:
        _data(
            settings,
            (settings.number("max_length", "max_seq_length"), 1024),
            settings.switch("packing", "padding_free"),
            settings.get("pad_to_multiple_of") == (settings.get("max_length") or 0),
        )
    if teacher:
        settings.reading.keys = {k: v for k, v in settings.reading.keys.items() if k != "kl_reference"} | {
            "samples_per_prompt": 1
        }
    settings.get(
        "beta",
        "loss_type",
        "max_prompt_length",
        "bnb_4bit_quant_storage",
        "desirable_weight",
        "center_rewards_coefficient",
    )
    settings.put("precomputed_reference", settings.on("precompute_ref_log_probs") or None)
    settings.put("offload_activations", settings.on("activation_offloading") or None)
    _optimizer(settings, settings.word("optim"), settings.word("dtype", "torch_dtype") in ("bfloat16", "float16"))
    recompute = settings.switch("activation_checkpointing", "gradient_checkpointing")
    return _common(
        settings, (recompute, True), settings.on("use_liger_kernel", "use_liger"), settings.word("attn_implementation")
    )


def axolotl(tree: Mapping[str, Any]) -> Reading:
    settings = Settings("Axolotl config", tree)
    settings.put("framework", "axolotl")
    settings.model(settings.get("base_model"), settings.get("base_model_config"))
    method = settings.word("rl")
    if method not in ("", "false", "dpo", "ipo", "orpo", "simpo", "kto", "grpo", "gdpo"):
        raise InputError(f"rl: {quoted(method)} is not a method that we estimate")
    other = "reward" if settings.on("reward_model") else "pretrain" if settings.on("pretraining_dataset") else "sft"
    _stage(settings, {"ipo": "dpo", "gdpo": "grpo", "": other, "false": other}.get(method, method))
    adapter = settings.word("adapter")
    if adapter and other == "pretrain":
        _stage(settings, "sft")
    bits = 4 if settings.on("load_in_4bit") or adapter == "qlora" else 8 if settings.on("load_in_8bit") else None
    targets = "all" if settings.on("lora_target_linear") else lora_targets(settings.get("lora_target_modules"))
    settings.get("lora_target_modules", "plugins", "bfloat16")
    _adapters(
        settings,
        bool(adapter),
        bits,
        (settings.number("lora_r"), 16),
        (targets, "attention"),
        settings.get("lora_modules_to_save"),
    )
    _batch(
        settings,
        (settings.number("micro_batch_size"), 1),
        settings.number("max_steps"),
        (settings.number("num_epochs"), 1),
    )
    length, packing, padded = (
        settings.number("sequence_len"),
        settings.switch("sample_packing"),
        settings.on("pad_to_sequence_len"),
    )
    if method in ("grpo", "gdpo"):
        _rollouts(settings, "trl.")
    else:
        _data(settings, (length, 512), packing, padded)
    settings.put("cp", settings.number("context_parallel_size", "context_parallel_degree", "sequence_parallel_degree"))
    settings.put("tp", settings.number("tensor_parallel_size"))
    settings.put("precomputed_reference", settings.on("precompute_ref_log_probs") or None)
    offloaded = settings.on("activation_offloading") or "offload" in settings.word("gradient_checkpointing")
    settings.put("offload_activations", offloaded or None)
    fused = settings.on("liger_rms_norm", "liger_glu_activation", "liger_swiglu", "liger_rope", "liger_layer_norm")
    chunked = settings.on(
        "liger_fused_linear_cross_entropy", "chunked_cross_entropy", "cut_cross_entropy"
    ) or "cut_cross" in settings.word("plugins")
    settings.put("loss", "chunked" if chunked else "plain" if fused else None)
    _optimizer(settings, settings.word("optimizer"), not settings.on("float32"))
    attention = (
        "flash"
        if settings.on("flash_attention", "sdp_attention", "xformers_attention")
        else "eager"
        if settings.on("eager_attention")
        else settings.word("attn_implementation")
    )
    return _common(settings, (settings.switch("gradient_checkpointing"), False), fused, attention)


def llama_factory(tree: Mapping[str, Any]) -> Reading:
    settings = Settings("LLaMA-Factory config", tree)
    if not settings.on("do_train"):
        raise InputError("this LLaMA-Factory config does not train anything: do_train is not set")
    settings.put("framework", "llama-factory")
    settings.model(settings.get("model_name_or_path"))
    stage, kind, loss = settings.word("stage"), settings.word("finetuning_type") or "lora", settings.word("pref_loss")
    stages = {
        "": "",
        "pt": "pretrain" if kind == "full" else "sft",
        "rm": "reward",
        "dpo": loss if loss in ("orpo", "simpo") else "dpo",
    }
    if stage not in (*stages, "sft", "ppo", "kto"):
        raise InputError(f"stage: {quoted(stage)} is not one of LLaMA-Factory's")
    _stage(settings, stages.get(stage, stage))
    if kind not in ("lora", "full"):
        settings.unmodelled(f"finetuning_type {kind[:20]}, which is taken as {'full' if kind == 'freeze' else 'LoRA'}")
    targets = lora_targets(settings.get("lora_target")), "all"
    _adapters(
        settings,
        kind not in ("full", "freeze"),
        settings.number("quantization_bit"),
        (settings.number("lora_rank"), 8),
        targets,
        settings.get("additional_target"),
    )
    _batch(
        settings,
        (settings.number("per_device_train_batch_size"), 8),
        settings.number("max_steps"),
        (settings.number("num_train_epochs"), 3),
    )
    if stage == "ppo":
        settings.put("seq_len", settings.number("cutoff_len"), 2048)
    else:
        _data(
            settings, (settings.number("cutoff_len"), 2048), stage == "pt" or settings.switch("packing", "neat_packing")
        )
    settings.get(
        "quantization_method",
        "quantization_type",
        "double_quantization",
        "gradient_checkpointing",
        "pref_beta",
        "formatting",
        "messages",
    )
    _optimizer(settings, "muon" if settings.on("use_muon") else settings.word("optim"), settings.on("pure_bf16"))
    if settings.on("use_unsloth"):
        settings.put("framework", "unsloth")
    settings.put("offload_activations", settings.on("use_unsloth_gc") or None)
    disabled = settings.switch("disable_gradient_checkpointing")
    return _common(
        settings,
        (None if disabled is None else not disabled, True),
        settings.on("enable_liger_kernel"),
        settings.word("flash_attn"),
    )
