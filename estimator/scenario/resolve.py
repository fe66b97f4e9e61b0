"""From a scenario to its setup: catalog look-ups, defaults, and the checks that span several keys."""

from dataclasses import replace

from estimator import catalog
from estimator.architecture.model import Architecture
from estimator.base.errors import InputError
from estimator.base.lengths import Lengths
from estimator.catalog.constants import ASSUMED
from estimator.scenario.gaps import Gaps
from estimator.scenario.keys import (
    MAX_LENGTH,
    PILOT,
    PILOT_SPEEDS,
    Approach,
    Bill,
    Cluster,
    Margins,
    Progress,
    Rollouts,
    Scoring,
    Stack,
    Workload,
)
from estimator.scenario.model import model_of, other_models
from estimator.scenario.scenario import Scenario
from estimator.scenario.setup import ASSUMPTION, CATALOG, DERIVED, TYPED, Setup

DEFAULT_GPU = "h100-sxm"
DEFAULT_EXAMPLE_LEN = 600
DEFAULT_IMAGE_PX = 896  # Gemma 3's own size
CHINCHILLA_TOKENS_PER_PARAM = 20
_USUAL_GAIN = {"fp8": 2, "mxfp8": 2, "nvfp4": 4}


def resolve(scenario: Scenario) -> Setup:
    gaps = Gaps(scenario)
    gaps.fill(later=("model", "tokens", "epochs", "generator"))
    if gaps.stage.pretrains and gaps["tuning"] != "full":
        raise InputError(
            f"{gaps['tuning']} tunes a trained model; set stage to sft or another kind of post-training", "tuning"
        )
    _bill(gaps)
    model, cluster = model_of(gaps), _cluster(gaps)
    distribution = _rollouts(gaps) if gaps.stage.generates else _dataset(gaps)
    if (image_tokens := _image_tokens(gaps, model.architecture)) and distribution:
        distribution = Lengths(tuple((length + image_tokens, examples) for length, examples in distribution.bins))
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
        gaps.record(Workload, distribution=distribution, image_tokens=image_tokens),
        cluster,
        gaps.record(Stack, behaviours=gaps.framework),
        gaps.record(Margins),
        gaps.record(Progress),
        gaps.record(Bill),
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
        return _in_dollars(gaps, gaps.record(Cluster))
    gpu = catalog.accelerator(gaps.choose("gpu", DEFAULT_GPU))
    gaps.values["gpu"] = gpu.id  # however it was spelt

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
    return _in_dollars(gaps, gaps.record(Cluster, accelerator=gpu))


def _in_dollars(gaps: Gaps, cluster: Cluster) -> Cluster:
    """A typed price is in the scenario's currency; a listed or frozen one is in dollars already."""
    typed, each = gaps.scenario.price, gaps["usd_per_currency"]
    return replace(cluster, price=typed * each) if typed and each else cluster


def _bill(gaps: Gaps) -> None:
    if gaps["currency"] in (None, "USD"):
        gaps.ignore("usd_per_currency", "without another currency")
    elif not gaps["usd_per_currency"]:
        raise InputError(f"give the dollars that one {gaps['currency']} buys", "usd_per_currency", "currency")
    if gaps["storage_per_tb_month"] is None:
        gaps.ignore("checkpoints_kept", "without a price for storage")
    else:
        gaps.choose("checkpoints_kept", 1)


def _dataset(gaps: Gaps) -> Lengths | None:
    if gaps["examples"] and gaps["tokens"]:
        raise InputError("give the dataset as tokens or as examples, not both", "tokens", "examples")
    distribution = None
    if gaps["lengths"]:
        gaps.ignore("example_len", "beside a file of lengths")
        distribution = Lengths.parse(gaps["lengths"])
        if not gaps["tokens"]:
            gaps.choose("examples", distribution.examples / gaps.stage.sides, DERIVED)
    elif gaps["examples"] or gaps["example_len"] or gaps["packing"] is False or gaps["images_per_example"]:
        distribution = Lengths(((gaps.choose("example_len", DEFAULT_EXAMPLE_LEN), 1),))
    if gaps["steps"] and any(gaps[name] or name in gaps.scenario.auto for name in ("tokens", "epochs")):
        gaps.ignore("steps", "beside tokens or epochs")
    if gaps["steps"]:  # the tokens follow from the batch
        return distribution
    gaps.choose("epochs", gaps.defaults["epochs"])
    if not gaps["examples"]:
        gaps.choose("tokens", gaps.defaults.get("tokens", CHINCHILLA_TOKENS_PER_PARAM * gaps["active_params"]))
    return distribution


def _image_tokens(gaps: Gaps, shape: Architecture) -> float:
    if not gaps["images_per_example"]:
        return 0
    if not shape.vision:
        raise InputError(
            "this model has no vision tower; pick one that has, or load its config.json", "images_per_example"
        )
    if shape.vision.image_tokens:
        gaps.ignore("image_px", "by this model, which resizes every image")
    return gaps["images_per_example"] * shape.vision.tokens(gaps.choose("image_px", DEFAULT_IMAGE_PX))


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
    if gaps.origins["prompts_per_step"] == TYPED:
        gaps.ignore("accumulation_steps", "beside typed prompts per step")
    elif gaps["accumulation_steps"]:  # the batch follows the GPUs that train
        pool = (gaps["generation_gpus"] or 1) * (gaps["placement"] == "async")
        sequences = gaps["accumulation_steps"] * (gaps["micro_batch"] or 1) * (gaps.choose("gpus", 1 + pool) - pool)
        gaps.values["prompts_per_step"] = max(1, sequences // gaps["samples_per_prompt"])
        gaps.origins["prompts_per_step"] = DERIVED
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
    if not any(map(gaps.values.__contains__, PILOT_SPEEDS)):
        gaps.ignore("pilot_gpus", "without a measurement")
    if gaps["planning_factor_pct"]:
        gaps.ignore("upkeep_pct", "beside a typed planning factor, which stands for it too")
    if gaps["done_tokens"] is not None:
        gaps.ignore("done_steps", "beside the tokens done")
    if not (gaps["done_tokens"] or gaps["done_steps"]):
        gaps.ignore("elapsed_hours", "without the tokens or steps done")
    if gaps["done_steps"] and not any(gaps[name] for name in ("steps", "global_batch", "accumulation_steps")):
        raise InputError("needs the steps in all, or the global_batch", "done_steps")
    if gaps["pilot_step_seconds"] and not any(gaps[name] for name in ("steps", "global_batch", "accumulation_steps")):
        raise InputError("a step time needs the global_batch that it was measured at", "pilot_step_seconds")
