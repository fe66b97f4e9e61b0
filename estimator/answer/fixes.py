"""The smallest changes that make a job fit, and those that would speed it up. Each has been estimated, and fits."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from estimator import catalog
from estimator.answer.alternatives import WORTH_SHOWING, Alternative
from estimator.answer.result import Estimate, estimate_all
from estimator.base.vocabulary import label
from estimator.scenario.keys import LAYOUT, OF_THE_CARD, PILOT, PROGRESS
from estimator.stages import sizing

SHORTEST_LENGTH = 256


class Fix(NamedTuple):
    label: str
    changes: dict[str, Any]  # to the scenario; None clears a field


def fixes_for(result: Estimate) -> list[Fix]:
    """Of each kind of change, the least that fits."""
    found = []
    for ladder in _ladders(result) if result.fits is False else ():
        scenarios = [result.scenario.but(**fix.changes) for fix in ladder]
        fitting = [other.setup.scenario for other in estimate_all(scenarios) if other.fits]
        found += [ladder[scenarios.index(scenario)] for scenario in fitting[:1]]
    return found


def speedups(result: Estimate) -> list[Alternative]:
    """The changes that the step model says would gain most, best first. A measurement has no say in the gain."""
    setup, base = result.setup, result.scenario.but(gpus=result.gpus, **dict.fromkeys((*PILOT, *PROGRESS)))
    gpu, stack = setup.cluster.accelerator, setup.stack
    changes: dict[str, dict[str, Any]] = {
        "Search the layout": dict.fromkeys(LAYOUT),
        "Fused kernels": {"kernels": "fused"},
        "No offload": {"offload": "none", "offload_activations": False},
        "Twice the batch": {"global_batch": 2 * stack.global_batch}
        if stack.global_batch and not setup.rollouts.steps
        else {},
        "Packing": {"packing": True, "padding": None}
        if setup.workload.packing is False and not setup.rollouts.steps
        else {},
        "Flash attention": {"attention": "flash"} if gpu and gpu.has_bf16 else {},
        "FP8": {"precision": "fp8"} if gpu and gpu.fp8_tflops and not setup.has_adapters else {},
        "A serving engine": {"generator": "engine"} if setup.stage.generates else {},
        "Today's software": {"software_date": None},
    }
    scenarios = {label: base.but(**change) for label, change in changes.items()}
    first, *others = estimate_all([base, *scenarios.values()])
    hours = {id(other.setup.scenario): _steady_hours(other) for other in others if other.fits}
    found = [
        Alternative(
            label, changes[label] | dict.fromkeys((*PILOT, *PROGRESS)), 1 - hours[id(scenario)] / _steady_hours(first)
        )
        for label, scenario in scenarios.items()
        if id(scenario) in hours
    ]
    return sorted((one for one in found if one.saved_share >= WORTH_SHOWING / 2), key=lambda one: -one.saved_share)


def _steady_hours(result: Estimate) -> float:
    return result.calculation.trained_tokens / (result.benchmark_tokens_per_s_per_gpu or 1)


def _ladders(result: Estimate) -> Iterator[list[Fix]]:
    setup, stage = result.setup, result.calculation.stage
    if not stage:
        return
    if setup.stack.recompute in ("none", "selective"):
        yield [Fix(f"{label(kind)} recomputation", {"recompute": kind}) for kind in ("selective", "full")]
    if setup.stack.loss == "plain":
        yield [Fix("Chunked loss", {"loss": "chunked"})]
    if any(name in setup.values for name in LAYOUT if name not in ("recompute", "loss")):
        yield [Fix("Search the layout", dict.fromkeys(LAYOUT))]
    if setup.cluster.gpus and (more := sizing.next_that_fits(stage, result.gpus)):
        yield [Fix(f"{more:,} GPUs", {"gpus": more})]
    if not setup.stage.pretrains and setup.approach.tuning != "qlora":
        workload = {
            name: setup.values[name] for name in ("tokens", "epochs", "seq_len") if name in result.scenario.auto
        }
        yield [Fix(label(tuning), workload | {"tuning": tuning}) for tuning in ("lora", "qlora")]
    if setup.approach.tuning == "full":
        yield [Fix("8-bit optimizer", {"optimizer": "adamw-8bit"})]
    if setup.stack.offload != "weights":
        kinds = ("optimizer", "weights")
        yield [Fix(f"Offload the {kind}", {"offload": kind}) for kind in kinds if kind != setup.stack.offload]
    if not setup.stack.offload_activations:
        yield [Fix("Offload activations", {"offload_activations": True})]
    lengths = [2**power for power in range(24, 0, -1) if SHORTEST_LENGTH <= 2**power < setup.workload.seq_len]
    yield [Fix(f"Length {length:,}", {"seq_len": length}) for length in lengths]
    listed = [gpu for gpu in catalog.accelerators().values() if gpu.id in catalog.list_prices()]
    larger = [gpu for gpu in listed if gpu.memory_gb > stage.gpu.memory_gb and gpu.generation != "tpu"]
    larger.sort(key=lambda gpu: (gpu.memory_gb, catalog.list_prices()[gpu.id].median))
    yield [Fix(gpu.name, dict.fromkeys(OF_THE_CARD) | {"gpu": gpu.id, "gpus": result.gpus}) for gpu in larger]
