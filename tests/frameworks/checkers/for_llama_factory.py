"""All of LLaMA-Factory's checks of a training job, but for those of which packages are installed."""

from unittest.mock import patch

from checkers.common import batch_of, check_deepspeed, on_its_gpus, settings
from llamafactory.hparams import parser


def check(job):
    check_deepspeed()
    given = settings("llamafactory.yaml") | {"model_name_or_path": str(job.tiny / "model")}
    with on_its_gpus(job), patch.object(parser, "_check_extra_dependencies"):
        return batch_of(parser.get_train_args(given)[2], job.gpus // job.split)
