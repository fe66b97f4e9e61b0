"""What one token costs: the model's blocks summed into the numbers that every later formula reads."""

from functools import lru_cache
from typing import NamedTuple

from estimator.architecture.blocks import Attending, Block, Matrix, Moe, Scanning
from estimator.architecture.model import Architecture
from estimator.arrays import Num
from estimator.catalog.constants import ASSUMED
from estimator.resolve import Setup
from estimator.trail import formula

# Bytes per trained parameter: gradient, master weight, moments.
OPTIMIZER_BYTES = {"adamw": (4, 4, 8), "adamw-bf16": (2, 0, 4), "adamw-8bit": (2, 0, 2), "muon": (4, 4, 4)}
MATMUL_BITS = {"bf16": 16, "fp16": 16, "fp8": 8, "mxfp8": 8, "nvfp4": 4}


class Body(NamedTuple):
    """A model with its MTP modules. FLOPs and bytes are per token of a forward pass, over all layers."""

    layers: Num
    blocks: Num
    hidden: Num
    heads: Num
    vocab: Num
    output_heads: Num  # one, and one for each MTP module
    dense_params: Num  # in blocks, outside routed experts
    expert_params: Num
    embedding_params: Num
    dense_flops: Num
    expert_flops: Num
    head_flops: Num
    attention_flops: Num
    scan_flops: Num
    dense_width: Num  # the mean inner width of a block's matmuls, which TP divides
    keys_seen: Num
    head_dim: Num
    attention_layers: Num
    kv_bytes: Num
    activation_bytes: Num
    expert_activation_bytes: Num
    scan_bytes: Num
    moe_layers: Num
    experts: Num
    chosen_experts: Num
    expert_width: Num
    routed_bytes: Num  # sent to experts, one way


class Method(NamedTuple):
    """How the model is trained. Flags are 0 or 1."""

    seq_len: Num
    filled_share: Num  # of a sequence's slots, those that are computed
    frozen: Num
    quantized: Num
    adapter_params: Num
    adapter_flops: Num
    adapter_bytes: Num  # read and written by the adapters' matmuls
    reference_passes: Num
    reference_copy: Num
    weight_bytes: Num
    gradient_bytes: Num
    master_bytes: Num
    moment_bytes: Num
    matmul_bits: Num
    block_scaled: Num
    real_routing: Num
    software_age_years: Num


def _blocks(architecture: Architecture, mtp_depth: int) -> list[tuple[int, Block]]:
    extra = [(mtp_depth * block.count, block) for block in architecture.mtp_module if mtp_depth]
    return [(block.count, block) for block in architecture.blocks] + extra


@lru_cache(maxsize=1024)
def body_of(architecture: Architecture, mtp_depth: int, attended_len: float) -> Body:
    """Each MTP module is its blocks, a projection from twice the width, and one more pass through the head."""
    hidden, blocks = architecture.hidden, _blocks(architecture, mtp_depth)
    attending = [(n, block) for n, block in blocks if isinstance(block, Attending)]
    scanning = [(n, block) for n, block in blocks if isinstance(block, Scanning)]
    moes = [(n, block) for n, block in blocks if isinstance(block, Moe)]
    projections = mtp_depth * 2 * hidden**2
    expert_params = sum(n * moe.experts * moe.expert_params(hidden) for n, moe in moes)
    dense_weights = projections + sum(n * _params(block.matrices(hidden)) for n, block in blocks)
    attention_flops = sum(n * block.core_flops(attended_len) for n, block in attending)
    per_key = sum(n * block.flops_per_key() for n, block in attending)
    widest = max((moe for _, moe in moes), key=lambda moe: moe.count, default=None)
    with_matmuls = sum(n for n, block in blocks if not isinstance(block, Moe) or block.shared_width)
    return Body(
        layers=architecture.layers + mtp_depth,
        blocks=sum(n for n, _ in blocks),
        hidden=hidden,
        heads=architecture.heads,
        vocab=architecture.vocab,
        output_heads=1 + mtp_depth,
        dense_params=projections + sum(n * block.params(hidden) for n, block in blocks) - expert_params,
        expert_params=expert_params,
        embedding_params=architecture.embedding_params,
        dense_flops=2 * dense_weights,
        expert_flops=2 * sum(n * moe.chosen * _params(moe.expert_matrices(hidden)) for n, moe in moes),
        head_flops=2 * (1 + mtp_depth) * architecture.vocab * hidden,
        attention_flops=attention_flops,
        scan_flops=sum(n * block.scan_flops() for n, block in scanning),
        dense_width=dense_weights / (2 * hidden * max(1, with_matmuls)),
        keys_seen=attention_flops / per_key if per_key else 1,
        head_dim=per_key / (4 * sum(n * block.heads for n, block in attending)) if per_key else 1,
        attention_layers=sum(n for n, _ in attending),
        kv_bytes=sum(n * block.kv_bytes() for n, block in attending),
        activation_bytes=sum(n * block.activation_bytes(hidden) for n, block in blocks),
        expert_activation_bytes=sum(n * moe.expert_activation_bytes(hidden) for n, moe in moes),
        scan_bytes=sum(n * block.activation_bytes(hidden) for n, block in scanning),
        moe_layers=sum(n for n, _ in moes),
        experts=architecture.experts,
        chosen_experts=widest.chosen if widest else 1,
        expert_width=widest.width if widest else 1,
        routed_bytes=sum(n * 2 * moe.chosen * (moe.latent or hidden) for n, moe in moes),
    )


def _params(matrices: list[Matrix]) -> int:
    return sum(matrix.params for matrix in matrices)


@lru_cache(maxsize=1024)
def _adapted_widths(architecture: Architecture, mtp_depth: int, targets: str) -> tuple[int, int]:
    """Inputs plus outputs, summed over the adapted matrices: as held, and as one token meets them."""
    held = met = 0
    for n, block in _blocks(architecture, mtp_depth):
        if targets == "all" or block.mixes_tokens:
            routed = isinstance(block, Moe)
            own = sum(map(sum, block.matrices(architecture.hidden)[routed:]))  # the router is never adapted
            expert = sum(map(sum, block.expert_matrices(architecture.hidden))) if isinstance(block, Moe) else 0
            held += n * (own + expert)
            met += n * (own + expert * getattr(block, "chosen", 0))
    return held, met


def method_of(setup: Setup, software_age_years: float) -> Method:
    frozen, rank = setup.tuning != "full", setup.lora_rank or 0
    held, met = _adapted_widths(setup.architecture, setup.mtp_depth, setup.lora_targets) if frozen else (0, 0)
    passes, reference = 0.0, False
    if setup.stage == "dpo":
        passes = 1 / max(1, setup.epochs) if setup.precomputed_reference else 1
        reference = not setup.precomputed_reference
    elif setup.stage == "grpo":
        passes, reference = 1 + setup.kl_reference, setup.kl_reference
    gradient_bytes, master_bytes, moment_bytes = OPTIMIZER_BYTES[setup.optimizer]
    return Method(
        seq_len=setup.seq_len,
        filled_share=(setup.prompt_len + setup.response_len) / setup.seq_len if setup.stage == "grpo" else 1,
        frozen=int(frozen),
        quantized=int(setup.tuning == "qlora"),
        adapter_params=rank * held,
        adapter_flops=2 * rank * met,
        adapter_bytes=2 * met,
        reference_passes=passes,
        reference_copy=int(reference and not frozen),
        weight_bytes=ASSUMED.quantized_weight_bytes if setup.tuning == "qlora" else 2,
        gradient_bytes=gradient_bytes,
        master_bytes=master_bytes,
        moment_bytes=moment_bytes,
        matmul_bits=MATMUL_BITS[setup.precision],
        block_scaled=int(setup.precision in ("mxfp8", "nvfp4")),
        real_routing=int(setup.routing == "real" and bool(setup.architecture.moes)),
        software_age_years=software_age_years,
    )


@formula("Forward FLOPs in weights", "FLOP/token", "megatron-flops")
def weight_flops(dense_flops: Num, expert_flops: Num, head_flops: Num) -> Num:
    """Two for each weight that a token meets, MTP included. The input table is only looked up."""
    return dense_flops + expert_flops + head_flops


@formula("Forward FLOPs outside weights", "FLOP/token", "megatron-flops")
def weightless_flops(attention_flops: Num, scan_flops: Num) -> Num:
    """Attention is causal, so its masked half is not work; windowed layers see only their window."""
    return attention_flops + scan_flops


@formula("Forward FLOPs outside weights, unmasked", "FLOP/token", "palm-flops")
def unmasked_attention_flops(attention_layers: Num, heads: Num, head_dim: Num, seq_len: Num) -> Num:
    """A third of PaLM's 12 x layers x heads x head size x length."""
    return 4 * attention_layers * heads * head_dim * seq_len


@formula("Inference FLOPs per token", "FLOP/token")
def inference_flops_per_token(active_params: Num) -> Num:
    """2N: the forward third of 6ND."""
    return 2 * active_params


@formula("Training FLOPs per token", "FLOP/token", "nvidia-calculator")
def flops_per_token(
    weight_flops: Num, weightless_flops: Num, adapter_flops: Num, frozen: Num, extra_passes: Num
) -> Num:
    """Backward costs twice forward, less the gradient of frozen weights. Recomputation is never counted.

    Extra forward passes are DPO's reference, and GRPO's generation and log-probabilities.
    """
    return (3 - frozen + extra_passes) * weight_flops + (3 + extra_passes) * (weightless_flops + adapter_flops)


@formula("Total FLOPs", "FLOP")
def total_flops(flops_per_token: Num, trained_tokens: Num) -> Num:
    return flops_per_token * trained_tokens


@formula("Petaflop/s-days", "PFLOP/s-day")
def petaflop_days(total_flops: Num) -> Num:
    return total_flops / (1e15 * 86400)


@formula("Tokens per parameter", "token/parameter")
def tokens_per_param(tokens: Num, active_params: Num) -> Num:
    return tokens / active_params


@formula("Chinchilla tokens", "token", "chinchilla")
def chinchilla_tokens(active_params: Num) -> Num:
    """A rough reference for dense models."""
    return 20 * active_params


def count_flops(setup: Setup, body: Body, method: Method, convention: str) -> float:
    """Training FLOPs per token by `exact`, `6nd` or `palm`."""
    if convention == "exact":
        weights = weight_flops(body.dense_flops, body.expert_flops, body.head_flops)
        weightless = weightless_flops(body.attention_flops, body.scan_flops)
    else:
        weights, weightless = inference_flops_per_token(setup.active_params), 0
    if convention == "palm":
        trunk = body_of(setup.architecture, 0, setup.seq_len)
        weightless = unmasked_attention_flops(trunk.attention_layers, trunk.heads, trunk.head_dim, setup.seq_len)
    adapters = method.adapter_flops if convention == "exact" else 0
    extra_passes = method.reference_passes + (setup.stage == "grpo")
    return flops_per_token(weights, weightless, adapters, method.frozen, extra_passes)
