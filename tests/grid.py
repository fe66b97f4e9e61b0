"""A seeded grid of jobs with no pins, in each stack that we write settings for."""

from functools import cache
from itertools import cycle
from random import Random

from estimator import InputError, estimate, stacks
from estimator.stacks.torchtitan import FLAVORS
from estimator.stages.limits import refused

MODELS = ("llama-3.2-1b", "llama-3.1-8b", "llama-3.1-70b", "qwen2.5-1.5b", "qwen3-8b", "qwen3-32b", "qwen3-30b-a3b")
MODELS += ("mistral-7b", "gemma-2-9b", "gpt-oss-20b")
# Megatron-LM's flags cannot say these shapes, nor adapters. Megatron-Bridge has them, in Python.
NOT_WRITTEN = {"megatron": {"gemma-2-9b", "gpt-oss-20b"}, "torchtitan": set(MODELS) - set(FLAVORS.values())}
CARDS = ("h100-sxm", "h100-sxm", "a100-80gb", "a100-40gb", "l40s", "rtx-4090", "t4", "b200")
_TUNING = [{"stage": "sft"}] * 3 + [{"stage": "dpo"}, {"stage": "reward"}, {"stage": "dpo", "preference_loss": "kto"}]
_GRPO = [{"stage": "grpo", "response_len": 512}, {"stage": "grpo", "response_len": 512, "placement": "async"}]
METHODS = {
    **dict.fromkeys(("trl", "axolotl", "ms-swift"), _TUNING + _GRPO),
    "llama-factory": [*_TUNING, {"stage": "dpo", "preference_loss": "orpo"}, {"stage": "pretrain"}],
    "unsloth": _TUNING + _GRPO[:1],
    "verl": [*_GRPO[:1] * 3, {"stage": "ppo", "response_len": 512}],
    **{name: [{"stage": "pretrain"}] * 2 + [{"stage": "sft"}] for name in ("megatron", "torchtitan")},
}


def _drawn(random, framework):
    job = {"framework": framework, **random.choice(METHODS[framework])}
    models = [one for one in MODELS if one not in NOT_WRITTEN.get(framework, ())]
    job |= {
        "model": random.choice(models),
        "gpu": random.choice(CARDS),
        "gpus": random.choice((1, 1, 2, 4, 8, 8, 16, 64)),
    }
    job |= (
        {}
        if job["stage"] == "pretrain" or framework == "megatron"
        else {"tuning": random.choice(("full", "lora", "qlora"))}
    )
    if "response_len" not in job:
        job |= {"tokens": 1e9, "seq_len": random.choice((2048, 4096, 16384))}
        job |= random.choice(({}, {"example_len": 700})) if job["stage"] != "pretrain" else {}
    return job


@cache
def grid(size):
    """List jobs that fit, and that our catalog does not say their stack lacks something for."""
    random, found, frameworks = Random(25), [], cycle(stacks.writers())
    while len(found) < size:
        framework, before = next(frameworks), len(found)
        while len(found) == before:
            try:
                result = estimate(**(job := _drawn(random, framework)))
            except InputError:  # such as async on one GPU
                continue
            found += [job] if result.fits and not refused(result.setup, None, None) and job not in found else []
    return found


def name_of(job):
    return "-".join(f"{value:g}" if isinstance(value, float) else str(value) for value in job.values())
