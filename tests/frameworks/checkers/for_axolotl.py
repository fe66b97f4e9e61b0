"""Axolotl's schema with all of its validators, told of the job's cards."""

from axolotl.utils.schemas.config import AxolotlConfigWCapabilities, AxolotlInputConfig
from checkers.common import check_deepspeed, settings


def check(job):
    given = settings("axolotl.yaml")
    unknown = [name for name in given if name not in AxolotlInputConfig.model_fields]
    assert not [name for name in unknown if not name.startswith(("liger", "cut_cross"))], unknown  # its plugins' own
    check_deepspeed()
    cards = {"bf16": job.has_bf16, "n_gpu": job.gpus, "compute_capability": "sm_90" if job.has_bf16 else "sm_75"}
    config = AxolotlConfigWCapabilities(**given, capabilities=cards, env_capabilities={"torch_version": "2.13.0"})
    return config.micro_batch_size, config.micro_batch_size * config.gradient_accumulation_steps * job.gpus // job.split
