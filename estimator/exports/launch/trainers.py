"""Launch settings for TRL 1.20.0, Axolotl 0.21.0 and LLaMA-Factory 0.9.5, with their DeepSpeed or accelerate file."""

import json
import shlex
from collections.abc import Collection
from typing import Any

from estimator import catalog
from estimator.base.vocabulary import label
from estimator.exports.launch.common import FILL_IN, Launch, ToLaunch, as_yaml, present

_ZERO_STAGES = {"none": 0, "zero1": 1, "zero2": 2, "fsdp": 3}
_OPTIMIZERS = {"adamw": "adamw_torch_fused", "adamw-bf16": "adamw_torch_fused", "adamw-8bit": "adamw_bnb_8bit"}
_ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
_EMBEDDINGS = ["embed_tokens", "lm_head"]
_DATASET = f"{FILL_IN}: your dataset"


class _Trainer:
    """What the three share. FSDP shards a 4-bit base, and DeepSpeed does all other sharding and offload."""

    def __init__(self, run: ToLaunch, methods: Collection[str]) -> None:
        setup, layout, stack = run.setup, run.layout, run.setup.stack
        self.run, self.approach, self.sharding = run, setup.approach, layout["sharding"]
        self.method = setup.scoring.preference_loss or setup.stage.name
        run.need(
            self.method in methods and (self.method != "distill" or setup.stage.generates),
            f"has no settings file for {setup.stage.label}: it takes a script of your own",
            "stage",
        )
        run.need(
            self.sharding != "layers",
            "spreads layers over cards only from a script, with device_map; pin another sharding",
            "sharding",
        )
        run.need(
            stack.offload == "none"
            or self.sharding in {"optimizer": ("zero1", "zero2", "fsdp"), "weights": ("fsdp",)}[stack.offload],
            f"offloads the {stack.offload} only under {'FSDP' if stack.offload == 'weights' else 'ZeRO'}; pin "
            "that sharding",
            "sharding",
        )
        run.need(
            setup.cluster.precision in ("bf16", "fp16"),
            f"has no settings for {label(setup.cluster.precision)} here",
            "precision",
        )
        run.need(stack.optimizer in _OPTIMIZERS, "has no settings for Muon here", "optimizer")
        run.need(layout["micro_batch"] % setup.stage.sides == 0, "takes whole pairs in a micro-batch", "micro_batch")
        run.need(
            not setup.workload.images_per_example,
            "takes images only with a processor and a dataset of your own",
            "images_per_example",
        )
        self.packs = setup.stage.name in ("sft", "pretrain")
        run.need(
            self.packs or not (setup.workload.distribution and setup.workload.packing),
            "cannot pack these examples; turn packing off",
            "packing",
        )
        self.fsdp = self.sharding == "fsdp" and self.approach.tuning == "qlora" and stack.offload != "optimizer"
        self.deepspeed = not self.fsdp and (self.sharding != "none" or layout["cp"] > 1)
        self.pure_bf16 = stack.optimizer == "adamw-bf16"
        self.micro_batch = layout["micro_batch"] // setup.stage.sides
        self.recomputes, self.fused = layout["recompute"] == "full", stack.kernels == "fused"
        self.common = {
            "gradient_accumulation_steps": run.accumulation,
            "max_steps": setup.rollouts.steps,
            "bf16": setup.cluster.precision == "bf16",
            "fp16": setup.cluster.precision == "fp16",
            "output_dir": "output",
        }
        self.epochs = None if setup.rollouts.steps else setup.workload.epochs

    def deepspeed_file(self) -> dict[str, str]:
        offload, on_cpu = self.run.setup.stack.offload, {"device": "cpu", "pin_memory": True}
        zero = {
            "stage": _ZERO_STAGES[self.sharding],
            "offload_optimizer": None if offload == "none" else on_cpu,
            "offload_param": on_cpu if offload == "weights" else None,
        }
        pure = (
            dict.fromkeys(("bf16_master_weights_and_grads", "bf16_optimizer_states"), True)
            if self.pure_bf16 and self.sharding != "none"
            else {}
        )
        automatic = dict.fromkeys(
            ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping"),
            "auto",
        )
        settings = {
            "zero_optimization": present(zero),
            "bf16": {"enabled": "auto"} | pure,
            "fp16": {"enabled": "auto"},
        } | automatic
        return {"deepspeed.json": json.dumps(settings, indent=2) + "\n"} if self.deepspeed else {}

    def fsdp_config(self, prefix: str) -> dict[str, Any]:
        own = {
            "auto_wrap_policy": "TRANSFORMER_BASED_WRAP",
            "reshard_after_forward": True,
            "offload_params": self.run.setup.stack.offload == "weights",
            "cpu_ram_efficient_loading": True,
        }
        return {prefix + name: value for name, value in own.items()}

    def accelerate_file(self) -> dict[str, str]:
        run, cp = self.run, self.run.layout["cp"]
        split = (
            {"cp_size": cp, "dp_shard_size": run.dp}
            if self.fsdp
            else {"sp_size": cp, "sp_backend": "deepspeed", "dp_shard_size": run.dp}
        )
        settings = {
            "compute_environment": "LOCAL_MACHINE",
            "distributed_type": "FSDP"
            if self.fsdp
            else "DEEPSPEED"
            if self.deepspeed
            else "MULTI_GPU"
            if run.gpus > 1
            else "NO",
            "deepspeed_config": {"deepspeed_config_file": "deepspeed.json", "zero3_init_flag": self.sharding == "fsdp"}
            if self.deepspeed
            else None,
            "fsdp_config": {"fsdp_version": 2} | self.fsdp_config("fsdp_") if self.fsdp else None,
            "parallelism_config": {f"parallelism_config_{name}": value for name, value in split.items()}
            if cp > 1
            else None,
            "num_machines": run.nodes,
            "num_processes": run.gpus,
            "machine_rank": 0,
            "main_process_ip": f"{FILL_IN}: the first node's address; and set machine_rank on each"
            if run.nodes > 1
            else None,
        }
        return {"accelerate.yaml": as_yaml(settings)}

    def rollouts(self) -> dict[str, Any]:
        setup, drawn = self.run.setup, self.run.setup.rollouts
        self.run.need(
            drawn.turns == 1 and not setup.scoring.others.get("reward_model"),
            "takes turns and reward models only from a script of your own",
            "stage",
        )
        self.run.need(
            drawn.placement == "colocated" or drawn.steps_in_flight == 1,
            "takes turns with its generating server: one step in flight",
            "steps_in_flight",
        )
        own = {
            "num_generations": drawn.samples_per_prompt,
            "beta": 0.001 * bool(drawn.kl_reference),
            "reward_funcs": [f"{FILL_IN}: your reward"],
        }
        return (own if self.method == "grpo" else {}) | {
            "max_completion_length": setup.workload.seq_len - drawn.prompt_len,
            "use_vllm": drawn.generator == "engine",
            "vllm_mode": "server" if drawn.placement == "async" else "colocate",
        }


def trl(run: ToLaunch) -> Launch:
    own, setup = _Trainer(run, ("sft", "dpo", "kto", "grpo", "reward", "distill")), run.setup
    run.need(run.layout["loss"] == "chunked", "works its loss out in chunks, whatever is asked", "loss")
    data, approach = setup.workload, own.approach
    settings: dict[str, Any] = {
        "model_name_or_path": run.model,
        "dataset_name": _DATASET,
        "dtype": "bfloat16" if own.pure_bf16 or setup.has_adapters else "float32",
        "attn_implementation": "eager"
        if setup.stack.attention == "eager"
        else "flash_attention_2"
        if data.packing and own.packs
        else "sdpa",
        "per_device_train_batch_size": own.micro_batch,
        "num_train_epochs": own.epochs,
        "optim": _OPTIMIZERS[setup.stack.optimizer],
        "gradient_checkpointing": own.recomputes,
        "use_liger_kernel": own.fused,
        "activation_offloading": setup.stack.offload_activations or None,
        "precompute_ref_log_probs": setup.scoring.precomputed_reference,
    } | own.common
    if setup.has_adapters:
        settings |= {
            "use_peft": True,
            "lora_r": approach.lora_rank,
            "lora_target_modules": "all-linear" if approach.lora_targets == "all" else _ATTENTION,
            "lora_modules_to_save": _EMBEDDINGS if approach.train_embeddings else None,
            "load_in_4bit": approach.tuning == "qlora",
            "load_in_8bit": bool(approach.base_8bit),
            "bnb_4bit_quant_storage": "bfloat16" if own.sharding == "fsdp" and approach.tuning == "qlora" else None,
        }
    if setup.stage.generates:
        settings |= own.rollouts()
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
    server = f"trl vllm-serve --model {shlex.quote(run.model)}  # first, on the generating GPUs\n" * (
        setup.rollouts.placement == "async"
    )
    command = f"{server}accelerate launch --config_file accelerate.yaml -m trl.scripts.{script} --config {name}"
    return Launch({name: as_yaml(settings)} | own.accelerate_file() | own.deepspeed_file(), command)


def axolotl(run: ToLaunch) -> Launch:
    own, setup = _Trainer(run, ("pretrain", "sft", "dpo", "orpo", "simpo", "kto", "grpo", "reward")), run.setup
    data, approach, layout = setup.workload, own.approach, run.layout
    run.need(
        setup.has_adapters or own.deepspeed or setup.stack.optimizer != "adamw",
        "keeps FP32 master weights only under ZeRO; pin a sharding, or take BF16 state",
        "optimizer",
    )
    chunked, source = layout["loss"] == "chunked", [{"path": _DATASET, "type": f"{FILL_IN}: its format"}]
    settings: dict[str, Any] = {
        "base_model": run.model,
        "pretraining_dataset" if setup.stage.pretrains else "datasets": source,
        "rl": None if own.packs or own.method == "reward" else own.method,
        "reward_model": own.method == "reward" or None,
        "trl": own.rollouts() if setup.stage.generates else None,
        "sequence_len": data.seq_len,
        "sample_packing": own.packs and data.packing is not False,
        "pad_to_sequence_len": data.padding == "fixed" or (own.packs and data.packing is not False),
        "micro_batch_size": own.micro_batch,
        "num_epochs": own.epochs,
        "optimizer": _OPTIMIZERS[setup.stack.optimizer],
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
        settings |= {"max_steps": run.steps, "num_epochs": None}
    if own.fused:
        settings |= {"plugins": ["axolotl.integrations.liger.LigerPlugin"], "liger_fused_linear_cross_entropy": chunked}
        settings |= dict.fromkeys(("liger_rope", "liger_rms_norm", "liger_glu_activation"), True)
    if own.fsdp:
        settings |= {"fsdp_version": 2, "fsdp_config": own.fsdp_config("")}
    if setup.has_adapters:
        settings |= {
            "adapter": approach.tuning,
            "lora_r": approach.lora_rank,
            "lora_alpha": 2 * approach.lora_rank,
            **({"lora_target_linear": True} if approach.lora_targets == "all" else {"lora_target_modules": _ATTENTION}),
            "lora_modules_to_save": _EMBEDDINGS if approach.train_embeddings else None,
            "load_in_4bit": approach.tuning == "qlora",
            "load_in_8bit": bool(approach.base_8bit),
        }
    return Launch(
        {"axolotl.yaml": as_yaml(settings)} | own.deepspeed_file(),
        f"{run.torchrun()} -m axolotl.cli.train axolotl.yaml",
    )


def llama_factory(run: ToLaunch) -> Launch:
    own, setup = _Trainer(run, ("pretrain", "sft", "dpo", "orpo", "simpo", "kto", "reward")), run.setup
    data, approach = setup.workload, own.approach
    run.need(
        (run.layout["loss"] == "chunked") == own.fused, "has a chunked loss with fused kernels, and only so", "kernels"
    )
    run.need(data.padding != "fixed", "pads to the longest example only", "padding")
    run.need(not setup.scoring.precomputed_reference, "cannot precompute the reference", "precomputed_reference")
    settings: dict[str, Any] = {
        "model_name_or_path": run.model,
        "stage": {"pretrain": "pt", "reward": "rm", "orpo": "dpo", "simpo": "dpo"}.get(own.method, own.method),
        "pref_loss": own.method if own.method in ("orpo", "simpo") else None,
        "do_train": True,
        "finetuning_type": "lora" if setup.has_adapters else "full",
        "dataset": _DATASET,
        "template": f"{FILL_IN}: the model's chat template",
        "cutoff_len": data.seq_len,
        "packing": data.packing is not False if own.packs else None,
        "per_device_train_batch_size": own.micro_batch,
        "num_train_epochs": own.epochs,
        "optim": _OPTIMIZERS[setup.stack.optimizer],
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
            "lora_target": "all" if approach.lora_targets == "all" else ",".join(_ATTENTION),
            "additional_target": ",".join(_EMBEDDINGS) if approach.train_embeddings else None,
            "quantization_bit": 4 if approach.tuning == "qlora" else 8 if approach.base_8bit else None,
        }
    files = (
        {"llamafactory.yaml": as_yaml(settings)} | own.deepspeed_file() | (own.accelerate_file() if own.fsdp else {})
    )
    start = "accelerate launch --config_file accelerate.yaml" if own.fsdp else run.torchrun()
    return Launch(files, f"{start} -m llamafactory.launcher llamafactory.yaml")
