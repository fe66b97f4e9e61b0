"""The named choices that scenarios and catalogs share."""

from enum import IntEnum
from typing import Annotated, Literal, Self

from estimator.base.parsing import LOWER

StageName = Annotated[Literal["pretrain", "sft", "dpo", "grpo", "reward", "ppo", "distill"], LOWER]
Tuning = Annotated[Literal["full", "lora", "qlora"], LOWER]
Targets = Annotated[Literal["all", "attention"], LOWER]
FlopCount = Annotated[Literal["exact", "6nd", "palm"], LOWER]
Precision = Annotated[Literal["bf16", "fp16", "fp8", "mxfp8", "nvfp4"], LOWER]
Sharding = Annotated[Literal["none", "zero1", "zero2", "fsdp", "layers"], LOWER]
Offload = Annotated[Literal["none", "optimizer", "weights"], LOWER]
Kernels = Annotated[Literal["stock", "fused"], LOWER]
AttentionKernel = Annotated[Literal["flash", "eager"], LOWER]
Padding = Annotated[Literal["longest", "fixed"], LOWER]
Generator = Annotated[Literal["engine", "plain"], LOWER]
PreferenceLoss = Annotated[Literal["dpo", "orpo", "simpo", "kto"], LOWER]
TeacherMode = Annotated[Literal["online", "precomputed", "on-policy", "writes-data"], LOWER]
Recompute = Annotated[Literal["none", "selective", "full"], LOWER]
Optimizer = Annotated[Literal["adamw", "adamw-bf16", "adamw-8bit", "muon"], LOWER]
Loss = Annotated[Literal["plain", "chunked"], LOWER]
Routing = Annotated[Literal["real", "balanced"], LOWER]
Placement = Annotated[Literal["colocated", "async"], LOWER]


class Code(IntEnum):
    """A choice as a number, so that a search can hold a column of them. Later members take less memory."""

    @property
    def word(self) -> str:
        return self.name.lower()

    @classmethod
    def of(cls, word: str) -> Self:
        return cls[word.upper()]


class ShardingCode(Code):
    LAYERS = -1  # spread over the cards, so there are no replicas to shard among
    NONE = 0
    ZERO1 = 1
    ZERO2 = 2
    FSDP = 3


class RecomputeCode(Code):
    NONE = 0
    SELECTIVE = 1
    FULL = 2


class LossCode(Code):
    PLAIN = 0
    CHUNKED = 1


LABELS = {
    "lora": "LoRA",
    "qlora": "QLoRA",
    "zero1": "ZeRO-1",
    "zero2": "ZeRO-2",
    "fsdp": "FSDP",
    "layers": "Layers over cards",
    "dpo": "DPO",
    "orpo": "ORPO",
    "simpo": "SimPO",
    "kto": "KTO",
    "writes-data": "Writes the data",
    "6nd": "6ND",
    "palm": "PaLM",
    "moe": "MoE",
    "tpu": "TPU",
    "cdna": "AMD CDNA",
    "adamw": "AdamW",
    "adamw-bf16": "AdamW, BF16 state",
    "adamw-8bit": "AdamW, 8-bit state",
    **{precision: precision.upper() for precision in ("bf16", "fp16", "fp8", "mxfp8", "nvfp4")},
}


def label(choice: str) -> str:
    return LABELS.get(choice, choice.capitalize())
