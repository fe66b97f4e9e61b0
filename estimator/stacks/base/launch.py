"""What a stack is given to write its launch settings, and the flat options that it gives back."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from estimator.base.errors import InputError
from estimator.scenario.setup import Setup

FILL_IN = "FILL_IN"


class Flags(NamedTuple):
    """One program of a command line, with its options. True is a bare flag, and None or False leaves one out."""

    program: tuple[str, ...]
    options: Mapping[str, Any]


class Command(NamedTuple):
    """A program after the launchers that start it."""

    programs: tuple[Flags, ...]
    remark: str = ""


class Script(NamedTuple):
    commands: tuple[Command, ...]


class Launch(NamedTuple):
    files: Mapping[str, Mapping[str, Any] | Script]  # by name, whose ending says which carrier writes it
    commands: tuple[Command, ...]  # to be run in their folder


class JobToLaunch:
    """A job on its layout, in the terms that stacks ask for."""

    def __init__(self, setup: Setup, layout: Mapping[str, Any], gpus: int, node_gpus: int, steps: int) -> None:
        self.setup, self.layout, self.steps = setup, layout, steps
        self.gpus, self.node_gpus = gpus, node_gpus  # that train
        self.nodes = math.ceil(self.gpus / self.node_gpus)
        self.dp = self.gpus // (self.layout["tp"] * self.layout["pp"] * self.layout["cp"])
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


def layers_of_chunks(layers: int, chunks: int) -> list[int]:
    """As even as can be, with the fewest at the end, which holds the head."""
    return [layers // chunks + (chunk < layers % chunks) for chunk in range(chunks)]
