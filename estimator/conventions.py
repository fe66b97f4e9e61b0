"""FLOPs per token as each benchmark's source counts them, to show that its figures agree with one another.

A run's `flops_convention` is `causal` (the masked half of attention is not counted) or `unmasked`, then any of:

    embedding       an untied input table counts as a matmul
    positions       so does a learned table of positions
    multi-head      K and V count at full multi-head width
    no-mtp          multi-token-prediction modules are left out
    frozen-weights  LoRA: weight matmuls count 2/3
    two-thirds      LoRA: everything counts 2/3

It is blank where the source's figure cannot be reproduced from the model's shape.
"""

from estimator.architecture.blocks import Attention
from estimator.resolve import Setup
from estimator.work import body_of


def source_flops_per_token(convention: str, setup: Setup) -> float:
    words, shape, length = convention.split(), setup.architecture, setup.seq_len
    body = body_of(shape, 0 if "no-mtp" in words else setup.mtp_depth, length)
    weights = (body.dense_flops + body.expert_flops + body.head_flops) / 2
    if "embedding" in words and not shape.tied_embeddings:
        weights += shape.vocab * shape.hidden
    if "positions" in words:
        weights += length * shape.hidden
    if "multi-head" in words:
        grouped = [block for block in shape.blocks if isinstance(block, Attention)]
        weights += sum(2 * b.count * shape.hidden * (b.heads - b.kv_heads) * b.head_dim for b in grouped)
    attention = body.attention_flops * (length / body.keys_seen if "unmasked" in words else 1)
    total = (4 if "frozen-weights" in words else 6) * weights + 3 * (attention + body.scan_flops)
    return total * (2 / 3 if "two-thirds" in words else 1)
