"""Small changes that would make a job that fits faster, each with its gain."""

from functools import partial
from typing import Any, NamedTuple

from estimator.base.figures import digits, gib
from estimator.base.trail import recording
from estimator.calculation import Calculation
from estimator.catalog.schema import GIB
from estimator.scenario.keys import LAYOUT
from estimator.stages.sizing import placements
from estimator.stages.training import Placement, Training

WORTH_SHOWING = 0.1  # the least share of the time that a change must save
FEWEST_KEPT = 0.75  # of an awkward count


class Alternative(NamedTuple):
    label: str
    changes: dict[str, Any]  # to the scenario
    saved_share: float  # of the time


def _seconds_per_token(stage: Training, placement: Placement) -> float:
    with recording(None):
        step = stage.step(placement)
    return step.seconds / step.tokens


def tight_layout(worked: Calculation) -> Alternative | None:
    """The layout that gives up what headroom is left, where that is much faster."""
    stage, safe = worked.stage, worked.placement
    if not (stage and safe and safe.fits) or worked.setup.margins.mfu_pct:
        return None
    with recording(None):
        found = placements(stage.loosened(headroom_share=0), [safe.gpus], stage.pins)
    if (
        not (found and found[0].needed_bytes <= found[0].job.hardware.capacity_bytes)
        or (saved := 1 - _seconds_per_token(stage, found[0]) / _seconds_per_token(stage, safe)) < WORTH_SHOWING
    ):
        return None
    tight = found[0]
    changes = {name: value for name, value in tight.layout.fields().items() if name in LAYOUT} | {"gpus": tight.gpus}
    pools = {"generation_gpus": tight.gpus - tight.job.packages} if tight.job.packages < tight.gpus else {}
    used = f"{digits(tight.needed_bytes / GIB)} of {gib(tight.job.hardware.capacity_bytes / GIB)}"
    return Alternative(f"A tight layout, {used}", changes | pools, saved)


def fewer_gpus(worked: Calculation) -> Alternative | None:
    """A rounder count a little below an awkward one, where that finishes sooner."""
    stage, own, gpus = worked.stage, worked.placement, worked.setup.cluster.gpus
    if not (stage and own and gpus) or gpus // (gpus & -gpus) <= 3 or worked.setup.margins.mfu_pct:
        return None
    rounded = {gpus >> bits << bits for bits in range(gpus.bit_length())}
    counts = sorted(count for count in rounded if FEWEST_KEPT * gpus <= count < gpus)[:3]
    with recording(None):
        found = [
            one for one in placements(stage, counts, stage.pins) if one.fits and one.has_headroom >= own.has_headroom
        ]
    if not (best := min(found, key=partial(_seconds_per_token, stage), default=None)):
        return None
    saved = 1 - _seconds_per_token(stage, best) / _seconds_per_token(stage, own)
    return Alternative(f"{best.gpus:,} GPUs", {"gpus": best.gpus}, saved) if saved > 0.01 else None
