"""Adapters, as peft 0.22.0 has them. Each stack has its own names for the rank and the targets."""

import re
from typing import Any

from estimator.stacks.base.options import OptionReader

ATTENTION_MODULES = ["q_proj", "k_proj", "v_proj", "o_proj"]
EMBEDDING_MODULES = ["embed_tokens", "lm_head"]


def lora_targets(modules: Any) -> str | None:
    if not modules:
        return None
    return "all" if re.search(r"all|mlp|gate|up_|down_|fc|w[123]|h_to", str(modules).lower()) else "attention"


def read_adapters(
    config: OptionReader, adapted: bool, bits: float | None, rank: tuple[Any, int], targets: tuple[Any, str], saved: Any
) -> None:
    """`rank` and `targets` are each the file's value and the stack's default."""
    config.put("tuning", "full" if not adapted else "qlora" if bits == 4 else "lora")
    if not adapted:
        return
    if bits not in (None, 4, 8):
        config.unmodelled(f"a {bits}-bit base, which is taken as 16 bits")
    config.put("lora_rank", *rank)
    config.put("lora_targets", *targets)
    config.put("base_8bit", bits == 8 or None)
    config.put("train_embeddings", bool(re.search("embed|lm_head", str(saved))) or None)
