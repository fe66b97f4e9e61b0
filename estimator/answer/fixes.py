"""The smallest changes that make a job fit. Each has been estimated, and fits."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from estimator import catalog
from estimator.answer.result import Estimate, estimate_all
from estimator.base.vocabulary import label
from estimator.scenario.keys import LAYOUT, PILOT
from estimator.stages import sizing

SHORTEST_LENGTH = 256
# A price, a cluster or a measurement belongs to the card that it was given for.
OF_THE_CARD = ("price", "owned", "gpus_per_node", "network_gbit_per_node", *PILOT)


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


def _ladders(result: Estimate) -> Iterator[list[Fix]]:
    setup, stage = result.setup, result.working.stage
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
    lengths = [2**power for power in range(24, 0, -1) if SHORTEST_LENGTH <= 2**power < setup.workload.seq_len]
    yield [Fix(f"Length {length:,}", {"seq_len": length}) for length in lengths]
    listed = [gpu for gpu in catalog.accelerators().values() if gpu.id in catalog.list_prices()]
    larger = [gpu for gpu in listed if gpu.memory_gb > stage.gpu.memory_gb and gpu.generation != "tpu"]
    larger.sort(key=lambda gpu: (gpu.memory_gb, catalog.list_prices()[gpu.id].median))
    yield [Fix(gpu.name, dict.fromkeys(OF_THE_CARD) | {"gpu": gpu.id, "gpus": result.gpus}) for gpu in larger]
