"""Catalog look-ups and defaults. Each value remembers whether it was typed, looked up or assumed."""

from typing import Any

from pydantic import ValidationError

from estimator import catalog
from estimator.architecture.configs import MAX_CONFIG_BYTES, read_config
from estimator.architecture.model import Architecture
from estimator.architecture.packing import pack, unpack
from estimator.architecture.shapes import dense_shape, typical_shape
from estimator.catalog.constants import ASSUMED
from estimator.catalog.schema import Accelerator, Model
from estimator.errors import InputError, describe
from estimator.figures import count
from estimator.scenario import DATASET, FAILURES, FROZEN, PILOT, ROLLOUTS, SHAPE, SIZE, Scenario
from estimator.stages.lengths import Lengths
from estimator.tables import read_bytes

TYPED, FROM_LINK, CATALOG, ASSUMPTION, DERIVED = "typed", "kept by the link", "catalog", "assumed", "derived"
FITTED = "fitted"

DEFAULT_MODELS = {"pretrain": "llama-3.1-8b", "post": "nemotron-3-nano-30b"}
DEFAULT_GPU = "h100-sxm"
DEFAULT_EXAMPLE_LEN = 600
CHINCHILLA_TOKENS_PER_PARAM = 20
MAX_SPARSITY = 200  # total over active parameters, for a size alone

_GRPO_ONLY = (
    *ROLLOUTS,
    "placement",
    "steps_in_flight",
    "generation_gpus",
    "kl_reference",
    "reward_seconds",
    "reward_gpus",
)


class Setup:
    """A scenario with its gaps filled. Every scenario field is an attribute, None where it is left to a search."""

    architecture: Architecture
    entry: Model | None = None
    accelerator: Accelerator | None = None
    total_params: float
    dataset: Lengths | None = None

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.origins: dict[str, str] = dict.fromkeys(scenario.typed, TYPED)
        self.ignored: dict[str, list[str]] = {}  # by reason
        self.__dict__.update(scenario.typed)

    def __getattr__(self, name: str) -> Any:
        if name in _FIELDS:
            return None
        raise AttributeError(name)

    def choose(self, name: str, default: Any, origin: str = ASSUMPTION) -> Any:
        """The typed value, else the link's frozen one, else this default."""
        if name not in self.__dict__:
            frozen = self.scenario.auto.get(name)
            self.__dict__[name] = default if frozen is None else frozen
            self.origins[name] = origin if frozen in (None, default) else FROM_LINK
        return self.__dict__[name]

    def derive(self, name: str, value: Any) -> None:
        """A value that follows from others, whatever a link froze."""
        self.__dict__[name], self.origins[name] = value, DERIVED

    def ignore(self, names: tuple[str, ...], reason: str) -> None:
        for name in names:
            if self.origins.get(name) == TYPED:
                del self.__dict__[name], self.origins[name]
                self.ignored.setdefault(reason, []).append(name)

    def frozen(self) -> Scenario:
        """The scenario as its link carries it: chosen defaults frozen, and a config's architecture for its path."""
        chosen = [name for name in FROZEN if self.origins.get(name) in (FROM_LINK, CATALOG, ASSUMPTION)]
        auto = {name: self.__dict__[name] for name in chosen if self.__dict__[name]}
        packed = {"config": None, "arch": pack(self.architecture)} if self.config else {}
        return Scenario.model_validate(self.scenario.typed | packed | {"auto": auto})

    @property
    def model_name(self) -> str:
        if self.entry:
            return self.entry.name
        kind = {"typical": "model", "typed": "typed shape"}.get(self.architecture.family)
        return f"{count(self.total_params)} {kind or self.architecture.family + ' model'}"

    @property
    def gpu_name(self) -> str:
        return self.accelerator.name if self.accelerator else f"{count(self.peak_tflops)} TFLOP/s GPUs"


_FIELDS = frozenset(Scenario.model_fields)


def resolve(scenario: Scenario) -> Setup:
    setup = Setup(scenario)
    _method(setup)
    _model(setup)
    _hardware(setup)
    if setup.stage == "grpo":
        _rollouts(setup)
    else:
        _workload(setup)
    if (setup.attended_len or 0) > setup.seq_len:
        raise InputError(f"cannot be above the sequence length of {setup.seq_len:,}", "attended_len")
    _margins(setup)
    return setup


def _method(setup: Setup) -> None:
    setup.choose("stage", "pretrain")
    if setup.choose("tuning", "full") == "full":
        setup.ignore(("lora_rank", "lora_targets"), "without LoRA")
    elif setup.stage == "pretrain":
        raise InputError(f"{setup.tuning} tunes a trained model; set stage to sft, dpo or grpo", "tuning")
    else:
        setup.choose("lora_rank", 16)
        setup.choose("lora_targets", "all")
    if setup.stage != "dpo":
        setup.ignore(("precomputed_reference",), "outside DPO")
    if setup.stage != "grpo":
        setup.ignore(_GRPO_ONLY, "outside GRPO")
    setup.choose("optimizer", "adamw")
    setup.choose("framework", "typical")
    setup.choose("routing", "real")


def _model(setup: Setup) -> None:
    typed = setup.scenario.typed
    ways = [
        found[0]
        for way in (("model",), SIZE, SHAPE, ("config",), ("arch",))
        if (found := [*filter(typed.__contains__, way)])
    ]
    if len(ways) > 1:
        raise InputError("give the model in one way only: a catalog id, a size, a shape or a config", *ways)
    if setup.config:
        setup.architecture = read_config(_config_bytes(setup.config))
    elif setup.arch:
        setup.architecture = unpack(setup.arch)
    elif ways and ways[0] in SIZE:
        setup.architecture = _sized(setup)
    elif ways and ways[0] in SHAPE:
        setup.architecture = _shaped(setup)
    else:
        default = DEFAULT_MODELS["pretrain" if setup.stage == "pretrain" else "post"]
        setup.entry = catalog.model(setup.choose("model", default))
        setup.architecture = setup.entry.architecture
    setup.total_params = setup.params or setup.architecture.total_params
    setup.choose("active_params", setup.architecture.active_params, CATALOG if setup.entry else DERIVED)
    setup.choose("mtp_depth", setup.entry.mtp_depth if setup.entry else 0, CATALOG if setup.entry else ASSUMPTION)
    setup.choose("flops", "6nd" if setup.params else "exact")


def _config_bytes(path: str) -> bytes:
    try:
        return read_bytes(path, MAX_CONFIG_BYTES)
    except InputError as error:
        raise InputError(str(error), "config") from None


def _sized(setup: Setup) -> Architecture:
    if not setup.params:
        raise InputError("needs the total, params, beside it", "active_params")
    active = setup.choose("active_params", setup.params)
    if not 1 <= setup.params / active <= MAX_SPARSITY:
        raise InputError(f"must be between 1/{MAX_SPARSITY} and all of the {count(setup.params)}", "active_params")
    try:
        return typical_shape(setup.params, active)
    except ValidationError:
        raise InputError("no typical shape is that large; type the shape", "params") from None


def _shaped(setup: Setup) -> Architecture:
    if missing := [name for name in ("layers", "hidden", "heads", "vocab") if not getattr(setup, name)]:
        raise InputError("a typed shape needs layers, hidden, heads and vocab", *missing)
    if setup.heads % setup.choose("kv_heads", setup.heads):
        raise InputError(f"{setup.kv_heads} does not divide the {setup.heads} heads", "kv_heads")
    if not setup.head_dim and setup.hidden % setup.heads:
        raise InputError(f"{setup.heads} does not divide the hidden size of {setup.hidden}; give head_dim", "heads")
    setup.choose("head_dim", setup.hidden // setup.heads)
    setup.choose("ffn_hidden", 4 * setup.hidden)
    setup.choose("gated_mlp", True)
    setup.choose("tied_embeddings", False)
    try:
        return dense_shape(*(getattr(setup, name) for name in SHAPE))
    except ValidationError as error:
        raise InputError(describe(error), "layers", "hidden") from None


def _hardware(setup: Setup) -> None:
    if setup.peak_tflops:
        if setup.gpu:
            raise InputError("give an accelerator or a peak, not both", "gpu", "peak_tflops")
        if not setup.mfu_pct:
            raise InputError("type one: speed cannot be predicted from peak_tflops alone", "mfu_pct")
        setup.choose("precision", "bf16")
        return
    gpu = setup.accelerator = catalog.accelerator(setup.choose("gpu", DEFAULT_GPU))
    setup.choose("peak_tflops", gpu.bf16_tflops, ASSUMPTION if "bf16_tflops" in gpu.assumed else CATALOG)
    if not gpu.peak_tflops(setup.choose("precision", "bf16" if gpu.has_bf16 else "fp16")):
        raise InputError(f"{gpu.name} has no {setup.precision} hardware", "precision")
    setup.choose("gpus_per_node", gpu.gpus_per_node, ASSUMPTION if "gpus_per_node" in gpu.assumed else CATALOG)
    network = gpu.network_gbit_per_gpu * setup.gpus_per_node
    setup.choose("network_gbit_per_node", network, ASSUMPTION if "network" in gpu.assumed else CATALOG)
    if not setup.owned:
        listed = catalog.list_prices().get(gpu.id)
        setup.choose("price", listed and listed.median, CATALOG)


def _workload(setup: Setup) -> None:
    if setup.stage == "pretrain":
        setup.ignore(DATASET, "in pretraining")
        tokens, epochs, seq_len = CHINCHILLA_TOKENS_PER_PARAM * setup.active_params, 1, 4096
    else:
        tokens, epochs, seq_len = (400e6, 2, 8192) if setup.tuning == "full" else (10e6, 2, 4096)
    setup.choose("epochs", epochs)
    setup.choose("seq_len", seq_len)
    if setup.lengths:
        setup.ignore(("example_len",), "beside a file of lengths")
        setup.dataset = Lengths.parse(setup.lengths)
    elif setup.examples or setup.example_len or setup.packing is False:
        setup.dataset = Lengths(((setup.choose("example_len", DEFAULT_EXAMPLE_LEN), 1),))
    if setup.examples and setup.tokens:
        raise InputError("give the dataset as tokens or as examples, not both", "tokens", "examples")
    if setup.dataset and setup.lengths and not setup.tokens:
        setup.choose("examples", setup.dataset.examples / (2 if setup.stage == "dpo" else 1), DERIVED)
    if not setup.examples:
        setup.choose("tokens", tokens)
    if setup.stage != "pretrain":
        setup.choose("packing", True)


def _rollouts(setup: Setup) -> None:
    if setup.tokens:
        raise InputError("GRPO generates its own tokens; set steps, prompts and response_len instead", "tokens")
    setup.ignore((*DATASET, "epochs", "global_batch"), "in GRPO")
    for name, default in zip(ROLLOUTS[:3], (50, 16, 16), strict=True):
        setup.choose(name, default)
    cap = setup.scenario.seq_len
    prompt = setup.choose("prompt_len", min(128, cap // 2 or 1) if cap else 128)
    response = setup.choose("response_len", min(3072, max(1, 4 * (cap - prompt) // 5)) if cap else 3072)
    if setup.choose("seq_len", max(4096, prompt + response)) < prompt + response:
        raise InputError(f"the cap is below the mean prompt and response, {prompt + response:,} tokens", "seq_len")
    if setup.choose("placement", "colocated") == "async":
        setup.choose("steps_in_flight", 2)
    else:
        setup.ignore(("steps_in_flight", "generation_gpus"), "when colocated")
    setup.choose("kl_reference", False)
    setup.choose("reward_seconds", 0)
    setup.choose("reward_gpus", 0)


def _margins(setup: Setup) -> None:
    for name in ("runtime_buffer_pct", "cost_buffer_pct"):
        setup.choose(name, 0 if setup.stage == "pretrain" else 10)
    gpu = setup.accelerator
    gain = (gpu.peak_tflops(setup.precision) or 0) / gpu.bf16_tflops if gpu else _USUAL_GAIN.get(setup.precision, 1)
    for name in ("mfu_pct", "vendor_mfu_pct"):
        if (getattr(setup, name) or 0) > 100 * gain:
            raise InputError(f"is past the hardware's peak, which at {setup.precision} is {gain:.0%}", name)
    if setup.mfu_pct:
        setup.ignore(("planning_factor_pct", *FAILURES, *PILOT), "beside a typed MFU, which is end to end")
        return
    measured = [name for name in PILOT[1:] if getattr(setup, name)]
    if len(measured) > 1:
        raise InputError("give one measurement only", *measured)
    if not measured:
        setup.ignore(("pilot_gpus",), "without a measurement")
    if setup.pilot_step_seconds and not setup.global_batch and setup.stage != "grpo":
        raise InputError("a step time needs the global_batch that it was measured at", "pilot_step_seconds")
    for name in ("mtbf_gpu_hours", "restart_minutes", "startup_minutes"):
        setup.choose(name, getattr(ASSUMED, name))


_USUAL_GAIN = {"fp8": 2, "mxfp8": 2, "nvfp4": 4}
