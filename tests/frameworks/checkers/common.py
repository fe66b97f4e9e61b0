"""What a stack's checks need to believe that they run on the job's GPUs."""

import json
import shlex
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import PropertyMock, patch

import yaml


def settings(name):
    return yaml.safe_load(Path(name).read_text())


def words_after(program, script):
    text = Path(script).read_text().replace("\\\n", "")
    return shlex.split(text.partition(program)[2])


@contextmanager
def on_its_gpus(job):
    """Give transformers' arguments the job's count of processes, while their device stays the CPU."""
    from transformers import TrainingArguments
    from transformers.training_args import ParallelMode

    mode = ParallelMode.DISTRIBUTED if job.gpus > 1 or job.is_launched else ParallelMode.NOT_PARALLEL
    with (
        patch.object(TrainingArguments, "world_size", PropertyMock(return_value=job.gpus)),
        patch.object(TrainingArguments, "parallel_mode", PropertyMock(return_value=mode)),
        patch("transformers.training_args.is_torch_bf16_gpu_available", return_value=job.has_bf16),
    ):
        yield


def check_deepspeed():
    """Its own schema refuses a name or a value that it does not know."""
    if Path("deepspeed.json").exists():
        from deepspeed.runtime.zero.config import DeepSpeedZeroConfig

        zero = json.loads(Path("deepspeed.json").read_text())["zero_optimization"]
        DeepSpeedZeroConfig(**{name: value for name, value in zero.items() if value != "auto"})


def batch_of(arguments, replicas):
    micro = arguments.per_device_train_batch_size
    return micro, micro * arguments.gradient_accumulation_steps * replicas
