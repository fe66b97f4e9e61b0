"""Architectures from less than a config: a typed dense shape, or a size alone."""

from functools import lru_cache
from math import ceil, log2

from estimator.architecture.blocks import Attention, Mlp, Moe
from estimator.architecture.model import Architecture

# A typical shape follows Llama 3.1 8B's proportions, and Qwen3's eight experts per token.
HEAD_DIM = 128
KV_HEADS = 8
HIDDEN_PER_LAYER = 128
PARAMS_PER_LAYER_PER_HIDDEN_SQUARED = 13
VOCAB = 128_256
CHOSEN_EXPERTS = 8
TIED_BELOW_PARAMS = 4e9  # as Llama 3.2 and Qwen3 tie theirs
MAX_EMBEDDING_SHARE = 0.3


@lru_cache(maxsize=256)
def dense_shape(
    layers: int,
    hidden: int,
    heads: int,
    kv_heads: int,
    head_dim: int,
    ffn_hidden: int,
    gated_mlp: bool,
    vocab: int,
    tied_embeddings: bool,
) -> Architecture:
    """RMSNorm and no biases."""
    blocks = (
        Attention(count=layers, heads=heads, kv_heads=kv_heads, head_dim=head_dim),
        Mlp(count=layers, width=ffn_hidden, gated=gated_mlp),
    )
    return Architecture(
        family="typed", layers=layers, hidden=hidden, vocab=vocab, tied_embeddings=tied_embeddings, blocks=blocks
    )


@lru_cache(maxsize=256)
def typical_shape(params: float, active_params: float) -> Architecture:
    """An ordinary decoder of this size. The trunk is sized by the active parameters; MLP widths take up the rest."""
    ideal = (active_params * HIDDEN_PER_LAYER / PARAMS_PER_LAYER_PER_HIDDEN_SQUARED) ** (1 / 3)
    grain = min(1024, 2 ** int(log2(ideal) - 1))
    hidden = grain * round(ideal / grain)
    head_dim = min(HEAD_DIM, grain)
    heads = hidden // head_dim
    tables = 1 if active_params < TIED_BELOW_PARAMS else 2
    vocab = min(VOCAB, int(MAX_EMBEDDING_SHARE * active_params / (tables * hidden)))
    body = active_params - tables * vocab * hidden
    layers = max(1, round(body / (PARAMS_PER_LAYER_PER_HIDDEN_SQUARED * hidden**2)))
    attention = Attention(
        count=layers, heads=heads, kv_heads=heads if heads % KV_HEADS else KV_HEADS, head_dim=head_dim
    )
    active_width = (body / layers - attention.params(hidden)) / (3 * hidden)
    idle_width = (params - active_params) / (layers * 3 * hidden)
    return Architecture(
        family="typical",
        layers=layers,
        hidden=hidden,
        vocab=vocab,
        tied_embeddings=tables == 1,
        blocks=(attention, _feed_forward(layers, active_width, idle_width)),
    )


def _feed_forward(layers: int, active_width: float, idle_width: float) -> Mlp | Moe:
    """The fewest experts, a power of two, that hold the idle width; a shared expert has the active width left over."""
    if idle_width < CHOSEN_EXPERTS:
        return Mlp(count=layers, width=round(active_width))
    experts = 2 ** ceil(log2(CHOSEN_EXPERTS * (1 + idle_width / active_width)))
    width = idle_width / (experts - CHOSEN_EXPERTS)
    shared = max(0, round(active_width - CHOSEN_EXPERTS * width - experts / 3))  # the router is active too
    return Moe(count=layers, experts=experts, chosen=CHOSEN_EXPERTS, width=max(1, round(width)), shared_width=shared)
