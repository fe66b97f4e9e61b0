"""What the user said, validated once. Field names are the link's keys, the command line's and Python's."""

from collections.abc import Mapping
from difflib import get_close_matches
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from estimator import vocabulary as words
from estimator.architecture.blocks import MAX_LAYERS
from estimator.architecture.model import MAX_PARAMS
from estimator.architecture.packing import unpack
from estimator.errors import InputError, describe, quoted
from estimator.parsing import Count, Length, MeanLength, Month, Name, Number, Percent, Switch, Usd
from estimator.stages.lengths import Lengths

MAX_GPUS = 2**20
MAX_LENGTH = 2**24
MAX_WIDTH = 2**22

SIZE = ("params", "active_params")
SHAPE = ("layers", "hidden", "heads", "kv_heads", "head_dim", "ffn_hidden", "gated_mlp", "vocab", "tied_embeddings")
MODEL = ("model", *SIZE, *SHAPE, "config", "arch")
DATASET = ("examples", "example_len", "lengths", "packing")
ROLLOUTS = ("steps", "prompts_per_step", "samples_per_prompt", "prompt_len", "response_len")
LAYOUT = ("tp", "pp", "vp", "cp", "ep", "micro_batch", "sharding", "recompute", "loss")
FAILURES = ("mtbf_gpu_hours", "checkpoint_gb", "save_seconds", "restart_minutes", "startup_minutes")
PILOT = ("pilot_gpus", "pilot_tokens_per_s", "pilot_step_seconds", "vendor_mfu_pct")

# The defaults that a link freezes, each with the fields whose editing releases it.
_WORKLOAD = ("stage", "tuning", *MODEL, *DATASET)
FROZEN: dict[str, tuple[str, ...]] = {
    "model": MODEL,
    "mtp_depth": MODEL,
    "tokens": _WORKLOAD,
    "epochs": _WORKLOAD,
    "example_len": ("examples", "tokens", "lengths"),
    "seq_len": ("stage", "tuning", "prompt_len", "response_len", "attended_len"),
    **dict.fromkeys(ROLLOUTS[:3], ("stage",)),
    **dict.fromkeys(ROLLOUTS[3:], ("stage", "seq_len")),
    "gpu": ("peak_tflops",),
    "price": ("gpu", "peak_tflops", "owned"),
}


def _unpacks(text: str) -> str:
    unpack(text)
    return text


def field(title: str, description: str, low: float | None = None, high: float | None = None) -> Any:
    return Field(None, title=title, description=description, ge=low, le=high)


class Form(BaseModel):
    """Optional fields that people type. Bounds, titles and help stand on the field, and widgets read them there."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Self:
        """Blank values count as left out. Raises InputError, which names the fields at fault."""
        if unknown := [str(key) for key in fields if key not in cls.model_fields]:
            near = get_close_matches(unknown[0][:40], cls.model_fields, 1)
            raise InputError(f"is not a known field.{f' Did you mean {near[0]}?' if near else ''}", unknown[0][:40])
        try:
            return cls.model_validate({k: v for k, v in fields.items() if not isinstance(v, str) or v.strip()})
        except ValidationError as error:
            refusal = InputError(describe(error))
            refusal.fields = tuple(dict.fromkeys(str(detail["loc"][0]) for detail in error.errors()))
            raise refusal from None

    @cached_property
    def typed(self) -> dict[str, Any]:
        """The fields that were given."""
        values = self.__dict__
        return {name: values[name] for name in type(self).model_fields if values[name] is not None and name != "auto"}


def _frozen_defaults(values: dict[str, Any]) -> dict[str, Any]:
    if unknown := [key for key in values if key not in FROZEN]:
        raise ValueError(f"{quoted(unknown[0])} is not a default that links freeze")
    return Scenario.parse(values).typed


class Scenario(Form):
    """Every field is optional; one left out is chosen, and shown as chosen."""

    stage: words.Stage | None = field(
        "Method", "SFT imitates examples, DPO learns from ranked pairs, GRPO from rewards on its own answers."
    )
    tuning: words.Tuning | None = field(
        "Tuning", "Full trains every weight. LoRA trains small adapters; QLoRA also holds the frozen weights in 4 bits."
    )
    lora_rank: Count | None = field("LoRA rank", "The width of each adapter.", 1, 4096)
    lora_targets: words.Targets | None = field(
        "LoRA targets", "Adapt every matrix, or only attention's. A layer's routed experts share one adapter."
    )

    model: Name | None = field("Model", "A model from the catalog.")
    params: Number | None = field("Parameters", "The total, such as 7B. A typical shape is assumed.", 1e6, MAX_PARAMS)
    active_params: Number | None = field(
        "Active parameters",
        "For a mixture of experts (MoE): those that one token uses. Only a rough guide to its speed.",
        1e6,
        MAX_PARAMS,
    )
    layers: Count | None = field("Layers", "Transformer layers, each attention and an MLP.", 1, MAX_LAYERS)
    hidden: Count | None = field("Hidden size", "The model's width.", 8, MAX_WIDTH)
    heads: Count | None = field("Heads", "Query heads in each layer.", 1, 4096)
    kv_heads: Count | None = field("KV heads", "Key and value heads; by default as many as query heads.", 1, 4096)
    head_dim: Count | None = field("Head size", "By default the hidden size over the heads.", 1, MAX_WIDTH)
    ffn_hidden: Count | None = field("MLP width", "By default four times the hidden size.", 1, MAX_WIDTH)
    gated_mlp: Switch | None = field("Gated MLP", "Three matrices, as in SwiGLU (the default), rather than two.")
    vocab: Count | None = field("Vocabulary", "Tokens in the vocabulary.", 1, MAX_WIDTH)
    tied_embeddings: Switch | None = field("Tied embeddings", "The output head shares the input table.")
    config: Annotated[str, BeforeValidator(str)] | None = field(
        "Config file", "The path of a config.json. Command line and Python only."
    )
    arch: Annotated[str, Field(max_length=3000), AfterValidator(_unpacks)] | None = field(
        "Architecture", "A config's architecture, packed. The app writes it, so that a link needs no file."
    )
    mtp_depth: Count | None = field("MTP depth", "Extra modules that learn to predict later tokens too.", 0, 8)

    tokens: Number | None = field("Tokens", "Tokens per epoch, such as 2T. For DPO, both sides of each pair.", 1, 1e17)
    epochs: Number | None = field("Epochs", "Passes over the data.", 0.001, 10_000)
    seq_len: Length | None = field(
        "Sequence length", "The longest sequence, in tokens; 32K is 32,768. For GRPO, the cap.", 1, MAX_LENGTH
    )
    attended_len: MeanLength | None = field(
        "Attended length", "How far attention reaches in packed samples: sum(len²) / sum(len).", 1, MAX_LENGTH
    )
    examples: Count | None = field("Examples", "Examples in the dataset; for DPO, pairs.", 1, 1e12)
    example_len: MeanLength | None = field(
        "Tokens per example", "The mean, prompt included; for DPO, of one side.", 1, MAX_LENGTH
    )
    lengths: Annotated[str, Field(max_length=2000), AfterValidator(Lengths.checked)] | None = field(
        "Lengths", "A summary of example lengths: 600x90-2000x10 is 90 of 600 tokens and 10 of 2,000."
    )
    packing: Switch | None = field(
        "Packing", "Join examples into full sequences (the default). Off, each is padded to the sequence length."
    )
    from_checkpoint: Switch | None = field("Continuing from a checkpoint", "Hides the Chinchilla comparison.")
    flops: words.FlopCount | None = field(
        "FLOP count", "Exact counts causal attention; 6ND ignores attention; PaLM counts it unmasked."
    )

    gpu: Name | None = field("Accelerator", "A GPU or other accelerator from the catalog.")
    peak_tflops: Number | None = field(
        "Peak TFLOP/s", "Dense BF16, not the sparsity or FP8 figure. It needs a typed MFU.", 0.1, 1e6
    )
    gpus: Count | None = field("GPUs", "Left blank, a count that fits is chosen.", 1, MAX_GPUS)
    price: Usd | None = field(
        "Price, USD per GPU-hour", "Your rate; by default the median on-demand list price.", 0, 10_000
    )
    owned: Switch | None = field("I own these GPUs", "Takes no list price, so gives time alone unless you type a rate.")
    gpus_per_node: Count | None = field("GPUs per node", "By default the accelerator's usual node.", 1, 1024)
    network_gbit_per_node: Number | None = field(
        "Network, Gbit/s per node", "Between nodes, one way, all ports together.", 0.1, 1e6
    )
    precision: words.Precision | None = field("Precision", "The number format of the large matmuls.")

    global_batch: Count | None = field("Global batch", "Sequences in one optimizer step.", 1, 2**24)
    micro_batch: Count | None = field("Micro-batch", "Sequences that a replica works on at once.", 1, 2**16)
    tp: Count | None = field("TP", "Tensor parallelism: GPUs that split each matrix.", 1, 4096)
    pp: Count | None = field("PP", "Pipeline parallelism: stages that split the layers.", 1, MAX_LAYERS)
    vp: Count | None = field("VP", "Interleaved chunks per pipeline stage; more shrink the bubble.", 1, MAX_LAYERS)
    cp: Count | None = field("CP", "Context parallelism: GPUs that split each sequence.", 1, 4096)
    ep: Count | None = field("EP", "Expert parallelism: GPUs that split the experts.", 1, 4096)
    sharding: words.Sharding | None = field(
        "Sharding", "What replicas split: optimizer state (ZeRO-1), gradients too (ZeRO-2), weights too (FSDP)."
    )
    recompute: words.Recompute | None = field("Recomputation", "Redo forward work in the backward pass to save memory.")
    optimizer: words.Optimizer | None = field("Optimizer", "AdamW keeps FP32 master weights and moments.")
    loss: words.Loss | None = field("Loss", "A chunked loss never holds all the logits at once.")
    framework: Name | None = field("Framework", "One from the measured runs, or typical, which has a wider range.")
    software_date: Month | None = field(
        "Software date", "YYYY-MM. Older is slower; later than the evidence is no faster."
    )
    routing: words.Routing | None = field("Expert routing", "Benchmarks often force even load; real routing is slower.")

    mfu_pct: Percent | None = field(
        "MFU, %",
        "Model FLOPs utilisation: the share of the dense BF16 peak (not the sparsity or FP8 figure) spent on the "
        "model. Predicted if blank. A typed one is end to end, and is assumed to hold at every GPU count.",
        0.001,
        1000,
    )
    planning_factor_pct: Percent | None = field(
        "Planning factor, %", "The share of benchmark speed that a real project keeps, failures apart.", 1, 100
    )
    runtime_buffer_pct: Percent | None = field("Runtime buffer, %", "Your own margin on the time.", 0, 1000)
    cost_buffer_pct: Percent | None = field("Cost buffer, %", "Your own margin on the cost.", 0, 1000)
    mtbf_gpu_hours: Number | None = field("GPU-hours per failure", "The mean between interruptions.", 10, 1e9)
    checkpoint_gb: Number | None = field(
        "Checkpoint, GB", "By default the trained weights and their state.", 0.001, 1e7
    )
    save_seconds: Number | None = field("Save, seconds", "How long a checkpoint holds up training.", 0.01, 86_400)
    restart_minutes: Number | None = field("Restart, minutes", "From a failure to training again.", 0, 10_000)
    startup_minutes: Number | None = field("Start-up, minutes", "Loading and compiling before step one.", 0, 10_000)
    pilot_gpus: Count | None = field("Pilot GPUs", "The count it was measured on; by default this job's.", 1, MAX_GPUS)
    pilot_tokens_per_s: Number | None = field("Pilot tokens/s", "Steady state, all its GPUs together.", 1e-3, 1e13)
    pilot_step_seconds: Number | None = field("Pilot step, seconds", "At the global batch that you type.", 1e-4, 1e6)
    vendor_mfu_pct: Percent | None = field(
        "Vendor's MFU, %",
        "Steady state, of the dense BF16 peak. Planning factor, failures and range stay.",
        0.001,
        1000,
    )

    precomputed_reference: Switch | None = field(
        "Precomputed reference", "DPO: score the data once beforehand, so that no frozen copy is held."
    )
    steps: Count | None = field("Steps", "GRPO: rounds of generating and training.", 1, 1e7)
    prompts_per_step: Count | None = field("Prompts per step", "GRPO: prompts drawn in each step.", 1, 2**16)
    samples_per_prompt: Count | None = field("Samples per prompt", "GRPO: responses to each prompt.", 1, 1024)
    prompt_len: Length | None = field("Prompt length", "GRPO: the mean, in tokens.", 1, MAX_LENGTH // 2)
    response_len: Length | None = field("Mean response", "GRPO: the mean, in tokens.", 1, MAX_LENGTH // 2)
    placement: words.Placement | None = field(
        "Placement", "GRPO: colocated GPUs take turns to generate and train; async gives each its own pool."
    )
    steps_in_flight: Count | None = field("Steps in flight", "Async GRPO: steps that overlap.", 1, 64)
    generation_gpus: Count | None = field(
        "Generation GPUs", "Async GRPO: those of the GPUs that generate.", 1, MAX_GPUS
    )
    kl_reference: Switch | None = field("KL reference", "GRPO: also score each response with the frozen model.")
    reward_seconds: Number | None = field("Reward seconds", "GRPO: reward or environment time in each step.", 0, 1e6)
    reward_gpus: Count | None = field(
        "Reward GPUs", "GRPO: extra GPUs for a reward or judge model, billed.", 0, MAX_GPUS
    )

    auto: Annotated[dict[str, Any], AfterValidator(_frozen_defaults)] = Field(default_factory=dict, repr=False)

    def but(self, /, **changes: Any) -> "Scenario":
        """With these fields edited; None clears one. Frozen defaults that depended on them give way."""
        edited = {name for name, value in changes.items() if value != getattr(self, name, None) or name in self.auto}
        auto = {key: value for key, value in self.auto.items() if not edited & {key, *FROZEN[key]}}
        return Scenario.parse(self.typed | changes | {"auto": auto})
