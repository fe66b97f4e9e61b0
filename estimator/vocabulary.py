"""The named choices that scenarios and catalogs share."""

from typing import Annotated, Literal

from estimator.parsing import LOWER

Stage = Annotated[Literal["pretrain", "sft", "dpo", "grpo"], LOWER]
Tuning = Annotated[Literal["full", "lora", "qlora"], LOWER]
Targets = Annotated[Literal["all", "attention"], LOWER]
FlopCount = Annotated[Literal["exact", "6nd", "palm"], LOWER]
Precision = Annotated[Literal["bf16", "fp16", "fp8", "mxfp8", "nvfp4"], LOWER]
Sharding = Annotated[Literal["none", "zero1", "zero2", "fsdp"], LOWER]
Recompute = Annotated[Literal["none", "selective", "full"], LOWER]
Optimizer = Annotated[Literal["adamw", "adamw-bf16", "adamw-8bit", "muon"], LOWER]
Loss = Annotated[Literal["plain", "chunked"], LOWER]
Routing = Annotated[Literal["real", "balanced"], LOWER]
Placement = Annotated[Literal["colocated", "async"], LOWER]

# Formulas know these three by their position, which runs from most memory to least.
SHARDINGS = ("none", "zero1", "zero2", "fsdp")
RECOMPUTES = ("none", "selective", "full")
LOSSES = ("plain", "chunked")

LABELS = {
    "pretrain": "Pretraining",
    "sft": "SFT",
    "dpo": "DPO",
    "grpo": "GRPO",
    "lora": "LoRA",
    "qlora": "QLoRA",
    "zero1": "ZeRO-1",
    "zero2": "ZeRO-2",
    "fsdp": "FSDP",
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
