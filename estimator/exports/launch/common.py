"""What every writer of launch settings starts from."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import yaml

from estimator.answer.result import Estimate
from estimator.base.errors import InputError
from estimator.stages.training import Placement, Step

FILL_IN = "FILL_IN"
HEADER = f"# The settings that decide time and memory. Replace each {FILL_IN}, and set your own learning rate.\n"


class Launch(NamedTuple):
    files: dict[str, str]  # by name
    command: str  # run in their folder


class ToLaunch:
    """An estimate, in the terms that stacks ask for."""

    def __init__(self, result: Estimate) -> None:
        self.setup, self.layout, self.tokens = result.setup, result.layout or {}, result.working.work.tokens
        placement = cast(Placement, result.working.placement)
        self.gpus = int(placement.job.hardware.gpus)  # that train
        self.node_gpus = int(placement.job.hardware.node_gpus)
        self.nodes = math.ceil(self.gpus / self.node_gpus)
        self.dp = self.gpus // (self.layout["tp"] * self.layout["pp"] * self.layout["cp"])
        self.steps = max(1, round(self.tokens.trained / cast(Step, result.working.step).tokens))
        entry = self.setup.model.entry
        self.model = (entry and entry.hub_id) or f"{FILL_IN}: the model's Hub id or path"
        self.accumulation, odd = divmod(self.layout["global_batch"], self.dp * self.layout["micro_batch"])
        self.need(
            not odd and self.accumulation > 0,
            f"cannot split a batch of {self.layout['global_batch']:,} into micro-batches of "
            f"{self.layout['micro_batch']} on {self.dp:,} replicas",
            "micro_batch",
        )
        self.need(self.gpus % self.node_gpus == 0, "needs the same number of GPUs on every node", "gpus")
        self.need(
            self.layout["vp"] == 1 or 1 < self.layout["pp"] <= self.setup.model.architecture.layers / self.layout["vp"],
            "cannot interleave so many chunks",
            "vp",
        )

    def need(self, holds: object, otherwise: str, key: str) -> None:
        if not holds:
            raise InputError(f"{self.setup.stack.behaviours.name} {otherwise}", key)

    def torchrun(self) -> str:
        others = f" --node_rank {FILL_IN} --master_addr {FILL_IN}" * (self.nodes > 1)
        return f"torchrun --nproc_per_node {self.node_gpus} --nnodes {self.nodes}{others}"


def present(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def as_yaml(settings: Mapping[str, Any]) -> str:
    return HEADER + yaml.safe_dump(present(settings), sort_keys=False, allow_unicode=True)
