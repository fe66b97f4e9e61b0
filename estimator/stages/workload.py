"""How many tokens a scenario trains on, and what each costs."""

from typing import NamedTuple

from estimator.architecture.model import Architecture
from estimator.base.lengths import Lengths
from estimator.base.origins import all_sourced
from estimator.base.trail import Topic, formulas_of, recording
from estimator.catalog.constants import ASSUMED
from estimator.catalog.fitted import Fit
from estimator.scenario.setup import Setup
from estimator.step.work import (
    FP32_MOMENT_BYTES,
    MATMUL_BITS,
    OPTIMIZER_BYTES,
    SPARE_EMBEDDINGS,
    Adapted,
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


TRANSFORMERS_5 = "2026-02"  # the first whole month of it: 5.0.0 was built on 26 January


class Tokens(NamedTuple):
    per_epoch: float
    trained: float  # over all epochs, padding included
    attended_len: float
    padding: float = 1  # token slots for each real token
    longest_len: float = 0  # by default the sequence length
    filled_share: float = 1  # of that, the mean sequence
    lengths: Lengths | None = None  # where each micro-batch is padded to its longest

    @property
    def epochs(self) -> float:
        return self.trained / self.padding / self.per_epoch


class Passes(NamedTuple):
    """Forward passes over each token, besides training's own."""

    scoring: float = 0
    frozen_copies: float = 0  # of the model, held to score with
    generating: float = 0
    trained_copies: float = 1
    logit_sets: float = 1  # none under a scalar head


class Work(NamedTuple):
    model: ModelWork
    options: TrainingOptions
    tokens: Tokens
    flops_per_token: float  # by the chosen count
    exact_flops_per_token: float
    total_flops: float


@formula("Tokens in the dataset", "token")
def tokens(*, examples: float, sides: float, kept_len: float) -> float:
    """Each example is cut at the sequence length. A pair has two sides."""
    return examples * sides * kept_len


@formula("Attended length", "token", "nvidia-calculator")
def attended_len(*, kept_len_squared: float, kept_len: float) -> float:
    """Packed examples attend only to themselves."""
    return kept_len_squared / kept_len


@formula("Token slots for each real token", "factor")
def padding(*, seq_len: float, kept_len: float) -> float:
    """Fixed padding fills each example out to the sequence length."""
    return seq_len / kept_len


@formula("Tokens trained on", "token")
def trained_tokens(*, tokens: float, epochs: float, padding: float) -> float:
    return tokens * epochs * padding


@formula("Tokens in so many steps", "token")
def stepped_tokens(*, steps: float, global_batch: float, mean_len: float) -> float:
    return steps * global_batch * mean_len


def dataset_tokens(setup: Setup, global_batch: float) -> Tokens:
    """Tokens and attended length follow from the examples' lengths, where those are known."""
    data = setup.workload
    per_epoch, attended, slots, mean_len = data.tokens or 0, data.attended_len, 1.0, float(data.seq_len)
    if lengths := data.distribution:
        kept = lengths.mean(data.seq_len)
        if data.image_tokens and per_epoch:  # typed tokens count the text alone
            per_epoch = tokens(examples=per_epoch / (lengths.mean() - data.image_tokens), sides=1, kept_len=kept)
        per_epoch = per_epoch or (
            tokens(examples=data.examples, sides=setup.stage.sides, kept_len=kept) if data.examples else 0
        )
        mean_len = kept if data.padding == "longest" else mean_len
        if data.padding == "fixed":
            slots = padding(seq_len=data.seq_len, kept_len=kept)
        elif not attended:
            attended = attended_len(kept_len_squared=lengths.mean(data.seq_len, 2), kept_len=kept)
    steps = setup.rollouts.steps
    trained = (
        stepped_tokens(steps=steps, global_batch=global_batch, mean_len=mean_len)
        if steps
        else trained_tokens(tokens=per_epoch, epochs=data.epochs, padding=slots)
    )
    counted = Tokens(per_epoch or trained / slots, trained, attended or data.seq_len, slots)
    if lengths and data.padding == "longest":
        cut = lengths.cut(data.seq_len)
        return counted._replace(longest_len=cut.longest, filled_share=cut.mean() / cut.longest, lengths=cut)
    return counted


def _forward_flops(shape: Architecture, mtp_depth: int, attended_len: float) -> float:
    work = model_work(shape, mtp_depth, attended_len)
    return work.dense_flops + work.expert_flops + work.head_flops + work.attention_flops + work.scan_flops


def relative_to_model(setup: Setup, other: Architecture, attended_len: float) -> tuple[float, float]:
    """Another model's forward FLOPs, and its size, as shares of this one's."""
    own = setup.model.architecture
    flops = _forward_flops(other, 0, attended_len) / _forward_flops(own, setup.model.mtp_depth, attended_len)
    return flops, other.total_params / own.total_params


def _with_the_tower(setup: Setup, counted: Tokens, passes: Passes) -> Passes:
    """A tower's work is spread over the example's tokens, and counted as so many more passes of the language model."""
    data, shape = setup.workload, setup.model.architecture
    if not (shape.vision and data.images_per_example and data.distribution):
        return passes
    slots = data.distribution.mean(data.seq_len) * counted.padding
    per_token = data.images_per_example * shape.vision.forward_flops(data.image_px or 0) / slots
    flops, size = (
        per_token / _forward_flops(shape, setup.model.mtp_depth, counted.attended_len),
        shape.vision.total_params / shape.total_params,
    )
    backward = (2 - setup.has_adapters) * bool(data.train_vision)
    fully_trained = bool(data.train_vision) and not setup.has_adapters
    return passes._replace(
        scoring=passes.scoring + flops * (1 + backward + bool(passes.scoring)),
        frozen_copies=passes.frozen_copies + size * (not fully_trained),
        trained_copies=passes.trained_copies + size * fully_trained,
    )


def work_of(setup: Setup, fit: Fit, counted: Tokens, passes: Passes) -> Work:
    passes = _with_the_tower(setup, counted, passes)
    model = model_work(setup.model.architecture, setup.model.mtp_depth, counted.attended_len)
    if not passes.logit_sets:
        model = model._replace(head_flops=0, embedding_params=model.vocab * model.hidden)
    model = all_sourced(model, setup.model.origin)
    options = options_of(setup, fit, model, counted, passes)
    exact = per_token = count_flops(setup, model, options, setup.workload.flops)
    if setup.workload.flops != "exact":
        with recording(None):
            exact = count_flops(setup, model, options, "exact")
    return Work(
        model=model,
        options=options,
        tokens=counted,
        flops_per_token=per_token,
        exact_flops_per_token=exact,
        total_flops=total_flops(flops_per_token=per_token, trained_tokens=counted.trained),
    )


def loops_over_experts(setup: Setup) -> bool:
    """transformers 4 holds each expert as layers of its own. So bitsandbytes quantizes them, and each runs by
    itself."""
    old = (setup.stack.software_date or TRANSFORMERS_5) < TRANSFORMERS_5
    return old and setup.stack.behaviours.runs_transformers and bool(setup.model.architecture.moes)


def _frozen_bytes(setup: Setup) -> tuple[float, float, float]:
    """For each weight of the layers, the experts and the embeddings."""
    stack = setup.stack.behaviours
    if setup.approach.tuning != "qlora" and not setup.approach.base_8bit:
        return 2, 2, 2
    four_bits = ASSUMED.double_quantized_bytes if stack.double_quantization else ASSUMED.quantized_bytes
    layers = 1 if setup.approach.base_8bit else four_bits
    return (
        layers,
        layers if stack.quantizes_experts or loops_over_experts(setup) else 2,
        4 if stack.upcasts_quantized else 2,
    )


def _optimizer(setup: Setup) -> str:
    """PyTorch's AdamW keeps its state in each weight's own type, so 16-bit adapters have 16-bit state."""
    stack, behaviours = setup.stack, setup.stack.behaviours
    is_known = behaviours.runs_transformers and "fp32_adapters" not in behaviours.assumed
    cast_down = setup.has_adapters and setup.approach.tuning not in behaviours.fp32_adapters
    in_bf16 = is_known and cast_down and setup.cluster.precision == "bf16"
    return "adamw-bf16" if in_bf16 and stack.optimizer == "adamw" else stack.optimizer


def options_of(setup: Setup, fit: Fit, model: ModelWork, counted: Tokens, passes: Passes) -> TrainingOptions:
    approach, shape, stack, precision = setup.approach, setup.model.architecture, setup.stack, setup.cluster.precision
    frozen, rank, behaviours = setup.has_adapters, approach.lora_rank or 0, stack.behaviours
    adapted = Adapted(0, 0, 0)
    if frozen:
        adapted = adapted_widths(shape, setup.model.mtp_depth, approach.lora_targets, behaviours.adapts_each_expert)
    embeddings = model.embedding_params if approach.train_embeddings or not frozen else 0
    trained = embeddings + (rank * adapted.held if frozen else model.dense_params + model.expert_params)
    gradient_bytes, master_bytes, moment_bytes = OPTIMIZER_BYTES[_optimizer(setup)]
    embedding_moments = FP32_MOMENT_BYTES if stack.optimizer in SPARE_EMBEDDINGS else moment_bytes
    frozen_bytes = layer_bytes, expert_bytes, embedding_bytes = _frozen_bytes(setup)
    sizes = model.dense_params, model.expert_params, model.embedding_params
    return TrainingOptions(
        seq_len=counted.longest_len or setup.workload.seq_len,
        filled_share=counted.filled_share,
        frozen=int(frozen),
        quantized=int(layer_bytes < 2),
        adapter_params=trained if frozen else 0,
        # A trained head adds its own gradient: one pass, where adapters count three.
        adapter_flops=2 * rank * adapted.met + (model.head_flops / 3 if approach.train_embeddings else 0),
        adapter_bytes=2 * adapted.met,
        adapter_copy_bytes=2 * adapted.copied if approach.tuning in behaviours.fp32_adapters else 0,
        reference_passes=passes.scoring,
        reference_copy=passes.frozen_copies,
        generation_passes=passes.generating,
        trained_copies=passes.trained_copies,
        logit_sets=passes.logit_sets,
        weight_bytes=layer_bytes,
        expert_weight_bytes=expert_bytes,
        embedding_weight_bytes=embedding_bytes,
        mean_weight_bytes=sum(size * each for size, each in zip(sizes, frozen_bytes, strict=True)) / sum(sizes),
        gradient_bytes=gradient_bytes,
        master_bytes=master_bytes,
        moment_bytes=moment_bytes + (embedding_moments - moment_bytes) * embeddings / max(1, trained),
        matmul_bits=MATMUL_BITS[precision],
        block_scaled=int(precision in ("mxfp8", "nvfp4")),
        unfused=int(stack.kernels == "stock"),
        autocast=int(behaviours.runs_transformers and not frozen and master_bytes > 0),
        upcast=int(embedding_bytes == 4),
        eager_attention=int(stack.attention == "eager"),
        loops_experts=int(loops_over_experts(setup)),
        blocks_on_sends=int(behaviours.blocks_on_sends),
        blocks_on_zero1=int(behaviours.blocks_on_zero1),
        offloads_optimizer=int(stack.offload != "none"),
        offloads_weights=int(stack.offload == "weights"),
        offloads_activations=int(stack.offload_activations),
        real_routing=int(stack.routing == "real"),
        software_age_years=fit.software_age_years(stack.software_date),
    )


def count_flops(setup: Setup, model: ModelWork, options: TrainingOptions, convention: str) -> float:
    """Training FLOPs per token by `exact`, `6nd` or `palm`."""
    if convention == "exact":
        weights = weight_flops(
            dense_flops=model.dense_flops, expert_flops=model.expert_flops, head_flops=model.head_flops
        )
        weightless = weightless_flops(attention_flops=model.attention_flops, scan_flops=model.scan_flops)
    else:
        weights, weightless = inference_flops_per_token(active_params=setup.model.active_params), 0
    if convention == "palm":
        length = setup.workload.seq_len
        trunk = model_work(setup.model.architecture, 0, length)
        weightless = unmasked_attention_flops(
            attention_layers=trunk.attention_layers, heads=trunk.heads, head_dim=trunk.head_dim, seq_len=length
        )
    adapters = options.adapter_flops if convention == "exact" else 0
    extra_passes = options.reference_passes + options.generation_passes
    return flops_per_token(
        weight_flops=weights,
        weightless_flops=weightless,
        adapter_flops=adapters,
        frozen=options.frozen,
        extra_passes=extra_passes,
    )
