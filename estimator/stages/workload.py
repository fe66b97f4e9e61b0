"""How many tokens a scenario trains on, and what each costs."""

from typing import NamedTuple

from estimator.base.errors import InputError, quoted
from estimator.base.trail import Topic, formulas_of, recording
from estimator.catalog.constants import ASSUMED
from estimator.catalog.fitted import TYPICAL, Fit
from estimator.scenario.setup import Setup
from estimator.step.work import (
    MATMUL_BITS,
    OPTIMIZER_BYTES,
    ModelWork,
    TrainingOptions,
    adapted_widths,
    flops_per_token,
    inference_flops_per_token,
    model_work,
    total_flops,
    unmasked_attention_flops,
    weight_flops,
    weightless_flops,
)

formula = formulas_of(Topic.TOKENS)


class Tokens(NamedTuple):
    per_epoch: float
    trained: float  # over all epochs, padding included
    attended_len: float
    padding: float = 1  # token slots for each real token
    filled_share: float = 1  # of a sequence's slots, those that are computed


class Passes(NamedTuple):
    """Forward passes over each token, besides training's own."""

    scoring: float = 0
    frozen_copies: float = 0  # of the model, held to score with
    generating: float = 0


class Work(NamedTuple):
    model: ModelWork
    options: TrainingOptions
    tokens: Tokens
    flops_per_token: float  # by the chosen count
    exact_flops_per_token: float
    total_flops: float


@formula("Tokens in the dataset", "token")
def tokens(examples: float, sides: float, kept_len: float) -> float:
    """Each example is cut at the sequence length. A pair has two sides."""
    return examples * sides * kept_len


@formula("Attended length", "token", "nvidia-calculator")
def attended_len(kept_len_squared: float, kept_len: float) -> float:
    """Packed examples attend only to themselves."""
    return kept_len_squared / kept_len


@formula("Token slots for each real token", "factor")
def padding(seq_len: float, kept_len: float) -> float:
    """Without packing, each example is padded to the sequence length."""
    return seq_len / kept_len


@formula("Tokens trained on", "token")
def trained_tokens(tokens: float, epochs: float, padding: float) -> float:
    return tokens * epochs * padding


def dataset_tokens(setup: Setup) -> Tokens:
    """Tokens and attended length follow from the examples' lengths, where those are known."""
    data = setup.workload
    per_epoch, attended, slots = data.tokens or 0, data.attended_len, 1.0
    if lengths := data.distribution:
        kept = lengths.mean(data.seq_len)
        per_epoch = per_epoch or tokens(data.examples or 0, setup.stage.sides, kept)
        if not data.packing:
            slots = padding(data.seq_len, kept)
        elif not attended:
            attended = attended_len(lengths.mean(data.seq_len, 2), kept)
    return Tokens(per_epoch, trained_tokens(per_epoch, data.epochs, slots), attended or data.seq_len, slots)


def work_of(setup: Setup, fit: Fit, counted: Tokens, passes: Passes) -> Work:
    if (framework := setup.stack.framework) != TYPICAL and framework not in fit.frameworks:
        known = ", ".join([TYPICAL, *fit.frameworks])
        raise InputError(f"{quoted(framework)} is not in the measured runs; choose from {known}", "framework")
    model = model_work(setup.model.architecture, setup.model.mtp_depth, counted.attended_len)
    options = _options(setup, fit, counted, passes)
    exact = per_token = count_flops(setup, model, options, setup.workload.flops)
    if setup.workload.flops != "exact":
        with recording(None):
            exact = count_flops(setup, model, options, "exact")
    return Work(model, options, counted, per_token, exact, total_flops(per_token, counted.trained))


def _options(setup: Setup, fit: Fit, counted: Tokens, passes: Passes) -> TrainingOptions:
    approach, shape, precision = setup.approach, setup.model.architecture, setup.cluster.precision
    frozen, rank = setup.has_adapters, approach.lora_rank or 0
    held, met = adapted_widths(shape, setup.model.mtp_depth, approach.lora_targets) if frozen else (0, 0)
    gradient_bytes, master_bytes, moment_bytes = OPTIMIZER_BYTES[setup.stack.optimizer]
    return TrainingOptions(
        seq_len=setup.workload.seq_len,
        filled_share=counted.filled_share,
        frozen=int(frozen),
        quantized=int(approach.tuning == "qlora"),
        adapter_params=rank * held,
        adapter_flops=2 * rank * met,
        adapter_bytes=2 * met,
        reference_passes=passes.scoring,
        reference_copy=passes.frozen_copies,
        generation_passes=passes.generating,
        weight_bytes=ASSUMED.quantized_weight_bytes if approach.tuning == "qlora" else 2,
        gradient_bytes=gradient_bytes,
        master_bytes=master_bytes,
        moment_bytes=moment_bytes,
        matmul_bits=MATMUL_BITS[precision],
        block_scaled=int(precision in ("mxfp8", "nvfp4")),
        real_routing=int(setup.stack.routing == "real" and bool(shape.moes)),
        software_age_years=fit.software_age_years(setup.stack.software_date),
    )


def count_flops(setup: Setup, model: ModelWork, options: TrainingOptions, convention: str) -> float:
    """Training FLOPs per token by `exact`, `6nd` or `palm`."""
    if convention == "exact":
        weights = weight_flops(model.dense_flops, model.expert_flops, model.head_flops)
        weightless = weightless_flops(model.attention_flops, model.scan_flops)
    else:
        weights, weightless = inference_flops_per_token(setup.model.active_params), 0
    if convention == "palm":
        length = setup.workload.seq_len
        trunk = model_work(setup.model.architecture, 0, length)
        weightless = unmasked_attention_flops(trunk.attention_layers, trunk.heads, trunk.head_dim, length)
    adapters = options.adapter_flops if convention == "exact" else 0
    extra_passes = options.reference_passes + options.generation_passes
    return flops_per_token(weights, weightless, adapters, options.frozen, extra_passes)
