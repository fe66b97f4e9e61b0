"""Small changes that would make a job that fits faster or safer, each with its gain."""

from functools import partial
from typing import Any, NamedTuple

from estimator.base.figures import digits, gib, percent
from estimator.base.trail import recording
from estimator.calculation import Calculation
from estimator.catalog.schema import GIB
from estimator.scenario.keys import LAYOUT
from estimator.stages.sizing import placements
from estimator.stages.training import Placement, Training

WORTH_SHOWING = 0.1  # the least share of the time that a change must save
WORTH_FREEING = 0.02  # and of the card, that a slower layout must free
FEWEST_KEPT = 0.75  # of an awkward count


class Alternative(NamedTuple):
    label: str
    changes: dict[str, Any]  # to the scenario
    saved_share: float  # of the time; below nothing for one that is slower

    @property
    def gain(self) -> str:
        return f"{percent(abs(self.saved_share))} {'less' if self.saved_share > 0 else 'more'} time"


def _seconds_per_token(stage: Training, placement: Placement) -> float:
    with recording(None):
        step = stage.step(placement)
    return step.seconds / step.tokens


def _layout_under(calculation: Calculation, kind: str, stage: Training | None) -> tuple[Alternative, Placement] | None:
    """Find what the search picks on the same GPUs for `stage`, which is the job's own under other rules."""
    own = calculation.placement
    if not (stage and own and own.fits) or calculation.setup.margins.mfu_pct:
        return None
    with recording(None):
        found = placements(stage, [own.gpus], stage.pins)
    if not (found and (other := found[0]).needed_bytes <= other.job.hardware.capacity_bytes):
        return None
    changes = {name: value for name, value in other.layout.fields().items() if name in LAYOUT} | {"gpus": other.gpus}
    pools = {"generation_gpus": other.gpus - other.job.packages} if other.job.packages < other.gpus else {}
    used = f"{digits(other.needed_bytes / GIB)} of {gib(other.job.hardware.capacity_bytes / GIB)}"
    saved = 1 - _seconds_per_token(stage, other) / _seconds_per_token(stage, own)
    return Alternative(f"A {kind} layout, {used}", changes | pools, saved), other


def tight_layout(calculation: Calculation) -> Alternative | None:
    """The layout that gives up what headroom is left, where that is much faster."""
    kind = "tight" if calculation.placement and calculation.placement.has_headroom else "tighter"
    found = _layout_under(calculation, kind, calculation.stage and calculation.stage.with_headroom(0))
    return found[0] if found and found[0].saved_share >= WORTH_SHOWING else None


def safe_layout(calculation: Calculation) -> Alternative | None:
    """The fastest with headroom, where the search gave some of that up for speed."""
    own = calculation.placement
    if not (own and own.can_spare) or own.has_headroom:
        return None
    found = _layout_under(
        calculation,
        "safe",
        calculation.stage and calculation.stage.with_limits(own.job.limits._replace(allows_tight=False)),
    )
    most_needed = own.needed_bytes - WORTH_FREEING * own.job.hardware.capacity_bytes
    return found[0] if found and found[1].has_headroom and found[1].needed_bytes <= most_needed else None


def fewer_gpus(calculation: Calculation) -> Alternative | None:
    """A rounder count a little below an awkward one, where that finishes sooner."""
    stage, own, gpus = calculation.stage, calculation.placement, calculation.setup.cluster.gpus
    if not (stage and own and gpus) or gpus // (gpus & -gpus) <= 3 or calculation.setup.margins.mfu_pct:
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
