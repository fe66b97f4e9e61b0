"""The named choices that scenarios and catalogs share."""

import re
from enum import IntEnum
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator

_SYNONYMS = {
    "pretrain": ("pretraining", "pt"),
    "sft": ("finetune", "finetuning", "supervised"),
    "reward": ("rm", "rewardmodel", "rewardmodelling", "rewardmodeling"),
    "distill": ("distillation", "distil"),
    "fsdp": ("fsdp2", "fullshard"),
    "zero3": ("zerostage3",),
    "fp32": ("float32", "float", "torch.float32"),
    "sdpa": ("xformers", "memoryefficient"),
    "zero2": ("zerostage2", "shardgradop"),
    "zero1": ("zerostage1",),
    "none": ("no", "off", "false", "ddp", "zero0", "noshard"),
    "layers": ("devicemap",),
    "bf16": ("bfloat16", "torch.bfloat16"),
    "fp16": ("float16", "half", "torch.float16"),
    "fp8": ("float8",),
    "adamw": ("adam", "adamwtorch", "adamwtorchfused"),
    "adamw-8bit": ("adamwbnb8bit", "pagedadamw8bit", "adam8bit"),
    "all": ("alllinear",),
    "flash": ("flashattention", "flashattention2", "flashattention3"),
    "fused": ("liger",),
    "engine": ("vllm", "sglang"),
    "async": ("asynchronous",),
    "colocated": ("colocate",),
}


_SEPARATORS = re.compile(r"[\s_-]")


class _Spelt:
    """Marks a choice that is accepted in every spelling that can mean nothing else among its fellows."""

    def __get_pydantic_core_schema__(self, choices: Any, handler: Any) -> Any:
        return _spellings(choices).__get_pydantic_core_schema__(choices, handler)


SPELT = _Spelt()


def _spellings(choices: Any) -> BeforeValidator:
    known = {
        spelling: choice
        for choice in get_args(choices)
        for spelling in (choice.replace("-", ""), *_SYNONYMS.get(choice, ()))
    }
    return BeforeValidator(
        lambda value: (
            known.get(_SEPARATORS.sub("", value.lower()), value.strip().lower()) if isinstance(value, str) else value
        )
    )


StageName = Annotated[Literal["pretrain", "sft", "dpo", "grpo", "reward", "ppo", "distill"], SPELT]
Tuning = Annotated[Literal["full", "lora", "qlora"], SPELT]
Targets = Annotated[Literal["all", "attention", "qv"], SPELT]
FlopCount = Annotated[Literal["exact", "6nd", "palm"], SPELT]
Precision = Annotated[Literal["bf16", "fp16", "fp8", "mxfp8", "nvfp4", "fp32"], SPELT]
WeightsDtype = Annotated[Literal["fp32", "bf16", "fp16"], SPELT]
ExpertKernels = Annotated[Literal["loop", "grouped"], SPELT]
Pricing = Annotated[Literal["on-demand", "spot"], SPELT]
Experience = Annotated[Literal["first-attempt", "usual", "expert"], SPELT]
Sharding = Annotated[Literal["none", "zero1", "zero2", "zero3", "fsdp", "layers"], SPELT]
Offload = Annotated[Literal["none", "optimizer", "weights"], SPELT]
Kernels = Annotated[Literal["stock", "fused"], SPELT]
AttentionKernel = Annotated[Literal["flash", "sdpa", "eager"], SPELT]
Padding = Annotated[Literal["longest", "fixed", "none"], SPELT]
Generator = Annotated[Literal["engine", "plain"], SPELT]
PreferenceLoss = Annotated[Literal["dpo", "orpo", "simpo", "kto"], SPELT]
TeacherMode = Annotated[Literal["online", "precomputed", "on-policy", "writes-data"], SPELT]
Recompute = Annotated[Literal["none", "selective", "full"], SPELT]
Optimizer = Annotated[Literal["adamw", "adamw-bf16", "adamw-8bit", "muon"], SPELT]
Loss = Annotated[Literal["plain", "chunked"], SPELT]
Routing = Annotated[Literal["real", "balanced"], SPELT]
EnginePlacement = Annotated[Literal["colocated", "async"], SPELT]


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
    ZERO3 = 4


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
    "zero3": "ZeRO-3",
    "fsdp": "FSDP",
    "sdpa": "SDPA",
    "qv": "Query and value",
    "first-attempt": "First attempt",
    "rdna": "AMD RDNA",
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
    **{precision: precision.upper() for precision in ("bf16", "fp16", "fp8", "mxfp8", "nvfp4", "fp32")},
}


def label(choice: str) -> str:
    return LABELS.get(choice, choice.capitalize())
