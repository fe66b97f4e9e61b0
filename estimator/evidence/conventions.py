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
from estimator.scenario.setup import Setup
from estimator.step.work import model_work


def source_flops_per_token(convention: str, setup: Setup) -> float:
    words, shape, length = convention.split(), setup.model.architecture, setup.workload.seq_len
    model = model_work(shape, 0 if "no-mtp" in words else setup.model.mtp_depth, length)
    weights = (model.dense_flops + model.expert_flops + model.head_flops) / 2
    if "embedding" in words and not shape.tied_embeddings:
        weights += shape.vocab * shape.hidden
    if "positions" in words:
        weights += length * shape.hidden
    if "multi-head" in words:
        grouped = [block for block in shape.blocks if isinstance(block, Attention)]
        weights += sum(2 * b.count * shape.hidden * (b.heads - b.kv_heads) * b.head_dim for b in grouped)
    attention = model.attention_flops * (length / model.keys_seen if "unmasked" in words else 1)
    total = (4 if "frozen-weights" in words else 6) * weights + 3 * (attention + model.scan_flops)
    return total * (2 / 3 if "two-thirds" in words else 1)
