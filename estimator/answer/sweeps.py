"""The same job at other MFUs, on other GPU counts and with other tunings."""

from typing import NamedTuple

from estimator import catalog
from estimator.answer.result import Estimate, estimate_all, on_other_counts
from estimator.answer.stack_cautions import lacks
from estimator.budget.totals import totals_of
from estimator.catalog.frameworks import Framework
from estimator.scenario.keys import DATASET, LAYOUT, MAX_GPUS, PILOT, PROGRESS, ROLLOUTS
from estimator.scenario.setup import Setup
from estimator.stages.sizing import MOST_CHOSEN_GPUS, most_gpus

MFU_MULTIPLES = (0.5, 0.6, 0.75, 0.9, 1, 1.1, 1.25, 1.5)
DOUBLINGS = 3
WORKLOAD = ("tokens", "epochs", "seq_len", "attended_len", "global_batch", *DATASET, *ROLLOUTS)


class AtMfu(NamedTuple):
    mfu_pct: float
    wall_hours: float
    gpu_hours: float
    cost_usd: float | None


def against_mfu(result: Estimate) -> list[AtMfu]:
    """Around the scenario's own MFU, up to the hardware's peak."""
    calculation, setup = result.calculation, result.setup
    peak_pct = 100 * (calculation.placement.job.hardware.precision_gain if calculation.placement else 1)
    mfus = (result.mfu_pct * multiple for multiple in MFU_MULTIPLES)
    points = [
        AtMfu(
            mfu,
            *totals_of(
                setup, calculation.work, result.gpus, mfu, calculation.done_share, calculation.fixed_hours
            ).expected,
        )
        for mfu in mfus
    ]
    return [point for point in points if point.mfu_pct <= max(peak_pct, result.mfu_pct)]


def against_gpus(result: Estimate) -> list[Estimate]:
    """Halvings and doublings of the count, each searched anew. Counts that cannot keep the pins are left out."""
    setup = result.setup
    node, most = setup.cluster.gpus_per_node or 1, most_gpus(setup)
    counts = {round(result.gpus * 2.0**power) for power in range(-DOUBLINGS, DOUBLINGS + 1)}
    counts = {gpus if gpus <= node else node * round(gpus / node) for gpus in counts} - {0, result.gpus}
    limit = MAX_GPUS if most == MOST_CHOSEN_GPUS or result.gpus > most else most
    kept = on_other_counts(result) | {"generation_gpus": None}
    others = estimate_all([setup.scenario.but(gpus=gpus, **kept) for gpus in counts if gpus <= limit])
    return sorted([result, *others], key=lambda other: other.gpus)


def tunings(result: Estimate, same_workload: bool) -> list[Estimate]:
    """Full tuning, LoRA and QLoRA, each on the GPUs and layout that it needs, at its predicted speed."""
    setup, scenario = result.setup, result.scenario
    changes = dict.fromkeys(
        ("gpus", "generation_gpus", *LAYOUT, *PILOT, *PROGRESS, *(["mfu_pct"] if setup.cluster.accelerator else []))
    )
    if same_workload:
        changes |= {name: value for name, value in scenario.auto.items() if name in WORKLOAD}
    else:
        changes |= dict.fromkeys(WORKLOAD)
    auto = {name: value for name, value in scenario.auto.items() if name not in WORKLOAD}
    base = scenario.parse(scenario.typed | changes | {"auto": auto})
    return estimate_all([base.but(tuning=tuning) for tuning in ("full", "lora", "qlora")])


def both_placements(result: Estimate) -> list[Estimate]:
    """GRPO as it is, and with the other placement on the same GPUs."""
    other = "async" if result.setup.rollouts.placement == "colocated" else "colocated"
    return [
        result,
        *estimate_all([result.scenario.but(placement=other, gpus=result.gpus, **dict.fromkeys((*PILOT, *PROGRESS)))]),
    ]


def can_run(framework: Framework, setup: Setup) -> bool:
    return framework.available and not lacks(framework, setup)


def stacks(result: Estimate) -> list[Estimate]:
    """The job in each stack that can run it, with the layout and that stack's settings left to it."""
    setup = result.setup
    if not setup.cluster.accelerator:
        return []
    base = result.scenario.but(
        **dict.fromkeys((*LAYOUT, *PILOT, *PROGRESS, "mfu_pct", "kernels", "offload_activations", "generator"))
    )
    return estimate_all(
        [base.but(framework=one.id) for one in catalog.all_frameworks().values() if can_run(one, setup)]
    )
