"""A framework as a row of behaviours. Nothing in the calculation asks which one it is."""

import tomllib
from functools import cache
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict

from estimator.base import vocabulary as words
from estimator.base.paths import CATALOGS

TYPICAL = "typical"
Axis = Literal["tp", "pp", "cp", "ep"]


class Framework(BaseModel):
    """The defaults are those of an ideal tuned stack."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: str
    name: str
    source: str  # the package and version that was read
    assumed: tuple[str, ...] = ()
    based_on: str | None = None
    available: bool = True  # to others than its makers
    evidence: Literal["tuned", "ordinary"] = "tuned"  # benchmarks, or people's everyday runs

    # What it can run. None is all.
    stages: tuple[words.StageName, ...] | None = None
    tunings: tuple[words.Tuning, ...] = ("full", "lora", "qlora")
    only_generations: tuple[str, ...] | None = None
    lacks_generations: tuple[str, ...] = ()
    trains_experts: bool = True
    axes: tuple[Axis, ...] = get_args(Axis)
    shardings: tuple[words.Sharding, ...] = ("none", "zero1", "zero2", "fsdp")
    recomputes: tuple[words.Recompute, ...] = ("none", "selective", "full")

    # What it does unless told otherwise.
    loss: words.Loss | None = None  # None is searched
    recompute: words.Recompute | None = None  # what a config that is silent means; an estimate searches it
    kernels: words.Kernels = "fused"
    padding: words.Padding = "longest"
    optimizer: words.Optimizer = "adamw"
    offload_activations: bool = False
    generator: words.Generator = "engine"
    steps_in_flight: int = 2  # with a pool that generates; 1 takes turns with the trainer

    blocks_on_sends: bool = False  # its pipeline stages wait for each send and receive, rather than overlap them
    blocks_on_zero1: bool = False  # it then reduces whole gradients and gathers weights, with no work beside either

    # How it holds a model.
    runs_transformers: bool = False  # that library's model code, under autocast
    fp32_adapters: tuple[words.Tuning, ...] = ()  # under these; each adapter then keeps its own copy of its input
    upcasts_quantized: bool = False  # what is not quantized goes to FP32
    adapts_each_expert: bool = False  # rather than one adapter for all of a layer's experts
    quantizes_experts: bool = True
    double_quantization: bool = True

    @property
    def family(self) -> str:
        return self.based_on or self.id

    def runs_on(self, generation: str) -> bool:
        return generation not in self.lacks_generations and generation in (self.only_generations or (generation,))


@cache
def shipped_frameworks() -> dict[str, Framework]:
    paths = sorted((CATALOGS / "stacks").glob("*.toml"), key=lambda path: (path.stem != TYPICAL, path.stem))
    rows = {path.stem: tomllib.loads(path.read_text(encoding="utf-8")) for path in paths}
    return {name: Framework(**rows.get(row.get("based_on", ""), {}) | row | {"id": name}) for name, row in rows.items()}
