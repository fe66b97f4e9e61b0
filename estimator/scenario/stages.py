"""Each stage's keys, defaults and wording. Its phases are in `estimator.stages`; nothing else asks which it is."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from estimator.scenario.keys import DATASET, ROLLOUTS


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    label: str
    keys: tuple[str, ...]  # of the keys that only some stages have
    defaults: Mapping[str, Any]
    adapter_defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # laid over those under LoRA
    pretrains: bool = False  # rather than tunes a trained model
    generates: bool = False  # its own data, in rollouts
    sides: int = 1  # sequences in an example
    derived_from: str = ""  # where no run of this stage was measured


_DATA = ("tokens", "epochs", "global_batch")
_GENERATING = (
    *ROLLOUTS,
    "placement",
    "steps_in_flight",
    "generation_gpus",
    "kl_reference",
    "reward_seconds",
    "reward_gpus",
)
_POST_TRAINING = {"model": "nemotron-3-nano-30b", "runtime_buffer_pct": 10, "cost_buffer_pct": 10}

PRETRAIN = Stage(
    "pretrain",
    "Pretraining",
    _DATA,
    {"model": "llama-3.1-8b", "epochs": 1, "seq_len": 4096, "runtime_buffer_pct": 0, "cost_buffer_pct": 0},
    pretrains=True,
)
SFT = Stage(
    "sft",
    "SFT",
    (*_DATA, *DATASET),
    _POST_TRAINING | {"tokens": 400e6, "epochs": 2, "seq_len": 8192},
    {"tokens": 10e6, "seq_len": 4096},
)
DPO = replace(SFT, name="dpo", label="DPO", keys=(*SFT.keys, "precomputed_reference"), sides=2, derived_from="SFT")
GRPO = Stage(
    "grpo",
    "GRPO",
    _GENERATING,
    _POST_TRAINING | {"steps": 50, "prompts_per_step": 16, "samples_per_prompt": 16},
    generates=True,
)

STAGES = {stage.name: stage for stage in (PRETRAIN, SFT, DPO, GRPO)}
STAGE_KEYS = frozenset(name for stage in STAGES.values() for name in stage.keys)


def stage_of(keys: Mapping[str, Any]) -> Stage:
    return STAGES[keys.get("stage") or PRETRAIN.name]
