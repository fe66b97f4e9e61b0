"""TRL's parser and configs, accelerate's, and then the trainer, built on a tiny model."""

import dataclasses
from importlib import import_module
from pathlib import Path

import datasets
import trl
from accelerate.commands.config.config_args import load_config_from_file
from checkers.common import batch_of, check_deepspeed, on_its_gpus

TRAINERS = {"sft": "SFT", "dpo": "DPO", "kto": "KTO", "grpo": "GRPO", "reward": "Reward"}


def build(method, arguments, adapters, job):
    """Leave out only what needs a GPU: the engine, Liger's kernels, and the other processes."""
    alone = {"use_cpu": True, "fp16": False, "use_liger_kernel": False, "activation_offloading": False}
    alone |= {"use_vllm": False, "generation_batch_size": None, "steps_per_generation": None}
    alone |= {"per_device_train_batch_size": getattr(arguments, "num_generations", 2), "optim": "adamw_torch"}
    arguments = dataclasses.replace(arguments, **{k: v for k, v in alone.items() if hasattr(arguments, k)})
    data = datasets.Dataset.from_json(str(job.tiny / method / "train.jsonl"), keep_in_memory=True)
    rewards = {"reward_funcs": lambda completions, **_: [0.0] * len(completions)} if method == "grpo" else {}
    trainer = getattr(trl, f"{TRAINERS[method]}Trainer")
    trainer(model=str(job.tiny / "model"), args=arguments, train_dataset=data, peft_config=adapters, **rewards)


def check(job):
    launcher = load_config_from_file("accelerate.yaml")
    check_deepspeed()
    (method,) = {path.stem for path in Path().glob("*.yaml")} - {"accelerate"}
    parser = import_module(f"trl.scripts.{method}").make_parser()
    with on_its_gpus(job):
        _, arguments, model, *_ = parser.parse_args_and_config(["--config", f"{method}.yaml"])
    trl.get_quantization_config(model)
    build(method, arguments, trl.get_peft_config(model), job)
    return batch_of(arguments, launcher.num_processes // job.split)
