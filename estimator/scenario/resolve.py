"""From a scenario to its setup: catalog look-ups, defaults, and the checks that span several keys."""

from estimator import catalog
from estimator.base.errors import InputError
from estimator.base.lengths import Lengths
from estimator.catalog.constants import ASSUMED
from estimator.scenario.gaps import Gaps
from estimator.scenario.keys import MAX_LENGTH, PILOT, Approach, Cluster, Margins, Rollouts, Scoring, Stack, Workload
from estimator.scenario.model import model_of, other_models
from estimator.scenario.scenario import Scenario
from estimator.scenario.setup import ASSUMPTION, CATALOG, DERIVED, Setup

DEFAULT_GPU = "h100-sxm"
DEFAULT_EXAMPLE_LEN = 600
CHINCHILLA_TOKENS_PER_PARAM = 20
_USUAL_GAIN = {"fp8": 2, "mxfp8": 2, "nvfp4": 4}


def resolve(scenario: Scenario) -> Setup:
    gaps = Gaps(scenario)
    gaps.fill(later=("model", "tokens", "epochs", "generator"))
    if gaps.stage.pretrains and gaps["tuning"] != "full":
        raise InputError(
            f"{gaps['tuning']} tunes a trained model; set stage to sft or another kind of post-training", "tuning"
        )
    model, cluster = model_of(gaps), _cluster(gaps)
    distribution = _rollouts(gaps) if gaps.stage.generates else _dataset(gaps)
    if (gaps["attended_len"] or 0) > gaps["seq_len"]:
        raise InputError(f"cannot be above the sequence length of {gaps['seq_len']:,}", "attended_len")
    if gaps["global_batch"]:
        gaps.ignore("accumulation_steps", "beside a typed global batch")
    # FlashAttention came with the cards that have BF16.
    gaps.choose("attention", "eager" if cluster.accelerator and not cluster.accelerator.has_bf16 else "flash")
    _measurement(gaps, cluster)
    return Setup(
        scenario,
        gaps.stage,
        gaps.record(Approach),
        model,
        gaps.record(Workload, distribution=distribution),
        cluster,
        gaps.record(Stack, behaviours=gaps.framework),
        gaps.record(Margins),
        gaps.record(Scoring, others=other_models(gaps)),
        gaps.record(Rollouts),
        gaps.values,
        gaps.origins,
        tuple(gaps.unused),
    )


def _cluster(gaps: Gaps) -> Cluster:
    if gaps["peak_tflops"]:
        if gaps["gpu"]:
            raise InputError("give an accelerator or a peak, not both", "gpu", "peak_tflops")
        if not gaps["mfu_pct"]:
            raise InputError("type one: speed cannot be predicted from peak_tflops alone", "mfu_pct")
        gaps.choose("precision", "bf16")
        return gaps.record(Cluster)
    gpu = catalog.accelerator(gaps.choose("gpu", DEFAULT_GPU))

    def origin(column: str) -> str:
        return ASSUMPTION if column in gpu.assumed else CATALOG

    gaps.choose("peak_tflops", gpu.bf16_tflops, origin("bf16_tflops"))
    if not gpu.peak_tflops(gaps.choose("precision", "bf16" if gpu.has_bf16 else "fp16")):
        raise InputError(f"{gpu.name} has no {gaps['precision']} hardware", "precision")
    node = gaps.choose("gpus_per_node", gpu.gpus_per_node, origin("gpus_per_node"))
    gaps.choose("network_gbit_per_node", gpu.network_gbit_per_gpu * node, origin("network_gbit_per_gpu"))
    if not gaps["owned"]:
        listed = catalog.list_prices().get(gpu.id)
        gaps.choose("price", listed and listed.median, CATALOG)
    return gaps.record(Cluster, accelerator=gpu)


def _dataset(gaps: Gaps) -> Lengths | None:
    if gaps["examples"] and gaps["tokens"]:
        raise InputError("give the dataset as tokens or as examples, not both", "tokens", "examples")
    distribution = None
    if gaps["lengths"]:
        gaps.ignore("example_len", "beside a file of lengths")
        distribution = Lengths.parse(gaps["lengths"])
        if not gaps["tokens"]:
            gaps.choose("examples", distribution.examples / gaps.stage.sides, DERIVED)
    elif gaps["examples"] or gaps["example_len"] or gaps["packing"] is False:
        distribution = Lengths(((gaps.choose("example_len", DEFAULT_EXAMPLE_LEN), 1),))
    if gaps["steps"] and any(gaps[name] or name in gaps.scenario.auto for name in ("tokens", "epochs")):
        gaps.ignore("steps", "beside tokens or epochs")
    if gaps["steps"]:  # the tokens follow from the batch
        return distribution
    gaps.choose("epochs", gaps.defaults["epochs"])
    if not gaps["examples"]:
        gaps.choose("tokens", gaps.defaults.get("tokens", CHINCHILLA_TOKENS_PER_PARAM * gaps["active_params"]))
    return distribution


def _rollouts(gaps: Gaps) -> Lengths | None:
    if gaps.scenario.tokens:
        instead = "set steps, prompts and response_len instead"
        raise InputError(f"{gaps.stage.label} generates its own tokens; {instead}", "tokens")
    cap, observed = gaps["seq_len"], (gaps["turns"] - 1) * (gaps["observation_len"] or 0)
    prompt = gaps.choose("prompt_len", min(128, cap // 2 or 1) if cap else 128)
    response = gaps.choose("response_len", min(3072, max(1, 4 * (cap - prompt - observed) // 5)) if cap else 3072)
    mean = prompt + observed + response
    with_a_tail = min(MAX_LENGTH, prompt + observed + round(ASSUMED.cap_over_mean * response))
    if gaps.choose("seq_len", with_a_tail) < mean:
        raise InputError(f"the cap is below the mean prompt and response, {mean:,} tokens", "seq_len")
    # A pool that only generates is a serving engine, in every stack.
    gaps.choose("generator", "engine" if gaps["placement"] == "async" else gaps.defaults["generator"], CATALOG)
    return None


def _measurement(gaps: Gaps, cluster: Cluster) -> None:
    gpu, precision = cluster.accelerator, cluster.precision
    gain = (gpu.peak_tflops(precision) or 0) / gpu.bf16_tflops if gpu else _USUAL_GAIN.get(precision, 1)
    for name in ("mfu_pct", "vendor_mfu_pct"):
        if gaps.scenario.typed.get(name, 0) > 100 * max(1, gain):
            raise InputError(f"is past the hardware's peak, which at {precision} is {gain:.0%}", name)
    measured = [name for name in PILOT if name != "pilot_gpus" and gaps[name]]
    if len(measured) > 1:
        raise InputError("give one measurement only", *measured)
    if not measured:
        gaps.ignore("pilot_gpus", "without a measurement")
    if (
        gaps["pilot_step_seconds"]
        and not (gaps["global_batch"] or gaps["accumulation_steps"])
        and not gaps.stage.generates
    ):
        raise InputError("a step time needs the global_batch that it was measured at", "pilot_step_seconds")
