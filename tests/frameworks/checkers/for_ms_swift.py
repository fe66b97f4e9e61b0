"""ms-swift's arguments with all of their checks, down to the trainer's own config, on a tiny model."""

import os
from unittest.mock import patch

from checkers.common import batch_of, check_deepspeed, on_its_gpus, words_after
from swift.arguments import PretrainArguments, RLHFArguments, SftArguments
from swift.utils import parse_args

KINDS = {"sft": SftArguments, "pt": PretrainArguments, "rlhf": RLHFArguments}


def check(job):
    check_deepspeed()
    command, *words = words_after(" swift ", "swift.sh")
    words += ["--model", str(job.tiny / "model"), "--model_type", "llama", "--template", "default"]
    with on_its_gpus(job), patch.dict(os.environ), patch.object(RLHFArguments, "_init_external_vllm"):  # it connects
        arguments, unknown = parse_args(KINDS[command], words)
    assert not unknown, unknown
    return batch_of(arguments.training_args, job.gpus // job.split)
