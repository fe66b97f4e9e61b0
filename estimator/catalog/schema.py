"""One class per catalog file; one instance per row."""

from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from estimator.architecture.stored import Stored
from estimator.base import vocabulary as words
from estimator.base.errors import InputError, describe
from estimator.base.origins import ASSUMPTION, CATALOG, sourced
from estimator.base.parsing import LOWER, Count, Day, Month, Number, Switch, Usd
from estimator.base.vocabulary import (
    EnginePlacement,
    Loss,
    Optimizer,
    Precision,
    Recompute,
    Routing,
    Sharding,
    StageName,
    Tuning,
)
from estimator.catalog.frameworks import shipped_frameworks

Id = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9._-]{0,59}$"), LOWER]
Text = Annotated[str, Field(min_length=1, max_length=200)]
Source = Annotated[str, Field(min_length=1, max_length=2000)]  # addresses with spaces between, or plain words
Positive = Annotated[Number, Field(ge=1e-3, le=1e27)]
Rating = Annotated[Number, Field(ge=0.1, le=1e6)]
Whole = Annotated[Count, Field(ge=1, le=2**24)]
Depth = Annotated[Count, Field(ge=0, le=8)]

_SWITCH: TypeAdapter[bool] = TypeAdapter(Switch)
GIB = 2**30
OFFERED_SHARE = 0.97  # of the nameplate in GiB: the middle of the cards whose driver figure is known


class Row(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    source: Source
    team: bool = Field(False, exclude=True)  # set by the loader for rows from the team's folder

    @classmethod
    def checked(cls, values: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(describe(error)) from None

    @property
    def url(self) -> str | None:
        return self.citations[0] if self.source.startswith(("https://", "http://")) else None

    @property
    def citations(self) -> list[str]:
        return self.source.split() if self.source.startswith(("https://", "http://")) else [self.source]


class Model(Row):
    id: Id
    name: Text
    hub_id: Text | None = None
    aliases: tuple[Text, ...] = ()  # other models of the same shape
    listed: bool = True  # false for shapes that only measurements use
    rebuilt: bool = False  # from published hyperparameters rather than a config file
    mtp_depth: Depth = 0
    architecture: Stored


def _names_figures(names: str) -> str:
    if unknown := set(names.split()) - Accelerator.model_fields.keys():
        raise ValueError(f"{min(unknown)[:40]!r} is not a column")
    return names


class Accelerator(Row):
    """Peaks are dense. Bandwidths are one way."""

    id: Id
    name: Text
    generation: Id
    chip: Id | None = None  # cards with the same one share what is fitted; by default the card's own id
    memory_gb: Rating
    driver_memory_mib: Positive | None = None
    memory_gb_s: Rating
    bf16_tflops: Rating  # FP16 where `has_bf16` is false
    fp8_tflops: Rating | None = None
    fp4_tflops: Rating | None = None
    fp16_tflops: Rating | None = None  # where it is not the BF16 peak
    has_nvfp4: Switch = True  # false where the FP4 peak is of another format
    devices: Whole = 1  # that software sees in one package; every other figure is the package's
    board_watts: Rating | None = None
    measured_matmul_tflops: Rating | None = None
    has_bf16: Switch = True
    gpus_per_node: Whole
    scale_up_domain: Whole  # how many share the fast link; 1 means PCIe within the node
    scale_up_gb_s: Rating
    network_gbit_per_gpu: Rating
    max_gpus: Whole | None = None  # the most that automatic choices put together
    rentable: Switch = True
    sold_as: Annotated[Literal["machine", "cluster", "slice"], LOWER] = "cluster"  # slices double in size
    current: Switch = True
    assumed: Annotated[str, AfterValidator(_names_figures)] = ""  # columns whose figure has no source

    def figure(self, column: str, scale: float = 1) -> float:
        """Return a column's figure in other units, marked as from the catalog or as assumed."""
        return sourced(getattr(self, column) * scale, self.origin_of(column))

    def origin_of(self, column: str) -> str:
        return ASSUMPTION if column in self.assumed.split() else CATALOG

    @property
    def capacity_bytes(self) -> float:
        return self.driver_memory_mib * 2**20 if self.driver_memory_mib else OFFERED_SHARE * self.memory_gb * GIB

    def peak_tflops(self, precision: str) -> float | None:
        """None where the hardware lacks that precision. Block-scaled FP8 came with FP4."""
        return {
            "bf16": self.bf16_tflops if self.has_bf16 else None,
            "fp16": self.fp16_tflops or self.bf16_tflops,
            "fp8": self.fp8_tflops,
            "mxfp8": self.fp4_tflops and self.fp8_tflops,
            "nvfp4": self.fp4_tflops,
        }[precision]


class Price(Row):
    gpu: Id
    provider: Text
    tier: Text | None = None
    usd_per_gpu_hour: Annotated[Usd, Field(gt=0, le=10_000)]
    kind: Annotated[Literal["on-demand", "spot"], LOWER] = "on-demand"
    as_of: Day | None = None


def _offloaded(value: Any) -> Any:
    """A bare yes says that something was offloaded, and not what."""
    with suppress(ValidationError):
        return "unstated" if _SWITCH.validate_python(value) else "none"
    return value


class StatedJob(Row):
    """A job and as much of its layout as the source states."""

    stage: StageName = "pretrain"
    tuning: Tuning = "full"
    model: Id
    gpu: Id
    gpus: Whole
    seq_len: Whole
    micro_batch: Whole | None = None
    tp: Whole | None = None
    pp: Whole | None = None
    cp: Whole | None = None
    ep: Whole | None = None
    sharding: Sharding | None = None
    recompute: Recompute | None = None
    lora_rank: Whole | None = None
    framework: Id = "typical"
    offload: Annotated[words.Offload | Literal["unstated"], BeforeValidator(_offloaded)] = "none"


class Recipe(StatedJob):
    evidence: Literal["measured", "simulated-group", "documented", "config-default"]

    @property
    def proves_fit(self) -> bool:
        return self.offload == "none" and self.evidence in ("measured", "simulated-group")


class Run(StatedJob):
    """A measured training speed, peak memory or both."""

    mtp_depth: Depth | None = None
    precision: Precision | None = None
    global_batch: Whole | None = None
    vp: Whole | None = None
    optimizer: Optimizer | None = None
    loss: Loss | None = None
    routing: Routing | None = None
    offload_activations: Switch | None = None
    kernels: words.Kernels | None = None
    attention: words.AttentionKernel | None = None
    lora_targets: words.Targets | None = None
    packing: Switch = True  # if not, the length is only a cap and a rate counts real tokens
    example_len: Positive | None = None
    software_date: Month | None = None
    kind: Annotated[Literal["tuned", "untuned", "simulated-group", "sweep"], LOWER] = "tuned"
    tokens_per_s_per_gpu: Positive | None = None
    peak_memory_gib: Positive | None = None
    memory_kind: Annotated[Literal["allocated", "reserved", "driver"], LOWER] | None = None
    reported_tflops: Positive | None = None
    reported_mfu_pct: Positive | None = None
    mfu_peak_tflops: Positive | None = None  # what the source divides by
    flops_convention: Text | None = None  # words that estimator/evidence/conventions.py explains
    second_hand: Switch = False

    @model_validator(mode="after")
    def _measures_a_training_step(self) -> Self:
        if not (self.tokens_per_s_per_gpu or self.peak_memory_gib):
            raise ValueError("tokens_per_s_per_gpu: is missing, and so is peak_memory_gib")
        if self.stage not in (timed := ("pretrain", "sft", "dpo", "reward")):
            raise ValueError(f"stage: a {self.stage} step is not one model's training step; use {', '.join(timed)}")
        return self

    @property
    def group(self) -> tuple[str, str, str]:
        """Rows of one group are near-copies: they are weighed once, and left out of a fit together."""
        return self.framework, self.model, self.gpu

    @property
    def pretrains(self) -> bool:
        return self.stage == "pretrain"

    @property
    def is_stated(self) -> bool:
        """Whether it says enough to be estimated: what it offloaded, and how long its sequences were."""
        return self.offload != "unstated" and self.packing

    @property
    def has_row(self) -> bool:
        """Runs of a stack without one are not fitted. They show how far an unknown stack may lie from typical."""
        return self.team or self.framework in shipped_frameworks()

    @property
    def is_timed(self) -> bool:
        return self.kind == "tuned" and self.is_stated and self.tokens_per_s_per_gpu is not None

    @property
    def is_benchmark(self) -> bool:
        return self.is_timed and self.has_row

    @property
    def states_memory(self) -> bool:
        """A peak with the settings that decide it. In a pipeline it need not be the fullest stage's."""
        return all(
            (self.peak_memory_gib, self.micro_batch, self.recompute, (self.pp or 1) == 1, self.is_stated, self.has_row)
        )

    def comparable_peak(self, allocated_gib: float, reserved_gib: float) -> float:
        """Of our two figures, the one that the source reports; anything between, where it does not say."""
        either = min(max(self.peak_memory_gib or 0, allocated_gib), reserved_gib)
        return {"allocated": allocated_gib, "reserved": reserved_gib, "driver": reserved_gib, None: either}[
            self.memory_kind
        ]

    @cached_property
    def fields(self) -> dict[str, Any]:
        """As scenario fields. A stated layout leaves out the axes that it does not use."""
        names = {*StatedJob.model_fields, "mtp_depth", "precision", "global_batch", "vp", "optimizer", "loss"}
        names |= {"routing", "software_date", "offload_activations", "kernels", "attention", "lora_targets"}
        names -= {
            "source",
            *(["offload"] if self.offload == "unstated" else []),
            *(["framework"] if not self.has_row else []),
        }
        unused = dict.fromkeys(("tp", "pp", "vp", "cp", "ep"), 1) if self.tp or self.sharding else {}
        return unused | self.model_dump(include=names, exclude_none=True) | {"tokens": 1e10}


class RlRun(Row):
    """A measured RL step. In async runs `generation_seconds` is only the exposed wait."""

    stage: StageName = "grpo"
    model: Id
    gpu: Id
    gpus: Whole
    precision: Precision | None = None
    prompts_per_step: Whole
    samples_per_prompt: Whole
    prompt_len: Whole | None = None
    response_len: Whole
    seq_len: Whole | None = None
    placement: EnginePlacement
    steps_in_flight: Whole | None = None
    framework: Id
    step_seconds: Positive
    generation_seconds: Positive | None = None
    training_seconds: Positive | None = None  # log-probabilities included
    refit_seconds: Positive | None = None
    second_hand: Switch = False

    @property
    def group(self) -> tuple[str, str, str]:
        return self.framework, self.model, self.gpu

    @cached_property
    def fields(self) -> dict[str, Any]:
        measured = {name for name in type(self).model_fields if name.endswith("_seconds")}
        others = measured | {
            "source",
            "second_hand",
            *(["framework"] if self.framework not in shipped_frameworks() else []),
        }
        return self.model_dump(exclude=others, exclude_none=True)


class FinishedRun(Row):
    """A whole training run and what it took. Parameter counts are mostly nominal."""

    name: Text
    stage: Literal["pretrain", "sft", "dpo", "rl"]
    model: Id | None = None
    params: Positive | None = None
    active_params: Positive | None = None
    tokens: Positive | None = None
    seq_len: Whole | None = None
    gpu: Id | None = None
    gpus: Whole | None = None
    precision: Precision | None = None
    reported_gpu_hours: Positive | None = None
    reported_days: Positive | None = None
    tuning: Tuning | None = None
    examples: Positive | None = None
    example_len: Positive | None = None
    epochs: Positive | None = None
    packing: Switch | None = None
    micro_batch: Whole | None = None
    global_batch: Whole | None = None
    sharding: Sharding | None = None
    recompute: Recompute | None = None
    kernels: words.Kernels | None = None
    lora_rank: Whole | None = None
    lora_targets: words.Targets | None = None
    attention: words.AttentionKernel | None = None
    train_embeddings: Switch | None = None
    framework: Id | None = None
    reported_hours: Positive | None = None
    covers: Literal["steps-only", "distillation", "doubtful"] | None = None  # such totals are not an ordinary project's
    year: Whole
    second_hand: Switch = False

    @property
    def gpu_hours(self) -> float | None:
        hours = self.reported_hours or 24 * (self.reported_days or 0)
        return self.reported_gpu_hours or hours * (self.gpus or 0) or None

    @property
    def pretrains(self) -> bool:
        return self.stage == "pretrain"

    @property
    def group(self) -> tuple[object, ...]:
        """One team's runs of one recipe, such as a family's sizes or a tutorial's variants, are near-copies."""
        return self.stage, self.name.split()[0].split("-")[0].rstrip("0123456789"), self.gpu

    @property
    def is_complete(self) -> bool:
        """Whether enough is published to estimate it and to compare."""
        data = self.tokens or self.example_len
        return self.stage in ("pretrain", "sft") and all((self.gpu_hours, self.active_params, data, self.gpu))

    @cached_property
    def fields(self) -> dict[str, Any]:
        size = {"model"} if self.model else {"params", "active_params"}
        data = {"examples", "example_len"} if self.example_len else {"tokens"}
        stack = {"framework"} if self.framework in shipped_frameworks() else set()
        names = {"stage", "tuning", "epochs", "seq_len", "packing", "gpu", "gpus", "precision", "micro_batch"}
        names |= {"global_batch", "sharding", "recompute", "kernels", "lora_rank", "lora_targets"}
        names |= {"attention", "train_embeddings"}
        # Those who report a fine-tuning run time its training loop.
        as_spent = {} if self.pretrains else {"epochs": 1, "runtime_buffer_pct": 0, "startup_minutes": 0}
        dated = {"software_date": f"{self.year}-{'01' if self.pretrains else '06'}"}
        return as_spent | self.model_dump(include=names | size | data | stack, exclude_none=True) | dated
