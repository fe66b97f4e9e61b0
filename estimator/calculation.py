"""The one way through: work, layout, step, speed, hours, money. It composes formulas and does no arithmetic."""

from collections.abc import Sequence
from math import log2
from typing import NamedTuple

from estimator.base.trail import Calls, recording
from estimator.base.trail import Step as TrailStep
from estimator.budget.bill import Extras, extras_of
from estimator.budget.outlook import Outlook, outlook_of
from estimator.budget.reliability import interruptions
from estimator.budget.speed import Speed, done_share, speed_of
from estimator.budget.totals import Amounts, Totals, range_of, totals_of
from estimator.catalog.fitted import Fit
from estimator.layout.search import search
from estimator.scenario.keys import MAX_GPUS
from estimator.scenario.setup import Setup
from estimator.stages import PHASES, sizing
from estimator.stages.training import Placement, Step, Training
from estimator.stages.workload import Work, work_of
from estimator.step import work as flops

GPUS_WITH_A_PEAK_ALONE = 8  # post-training, where no card is known to size the job by


class Prepared(NamedTuple):
    """As far as the search. With a typed peak there is no stage."""

    setup: Setup
    work: Work
    stage: Training | None
    calls: Calls


class Scale(NamedTuple):
    petaflop_days: float
    inference_flops_per_token: float
    tokens_per_param: float
    chinchilla_tokens: float | None


class Calculation(NamedTuple):
    """Everything worked out on the way. With a typed peak there is no stage; with a typed MFU, no outlook or range."""

    setup: Setup
    work: Work
    scale: Scale
    gpus: int
    stage: Training | None
    placement: Placement | None
    step: Step | None
    speed: Speed | None
    outlook: Outlook | None
    totals: Totals
    interruptions: float | None
    p10: Amounts | None
    p90: Amounts | None
    done_share: float
    extras: Extras
    calls: Calls

    @property
    def steps(self) -> list[TrailStep]:
        return [*map(TrailStep._make, self.calls)]


def prepare(setup: Setup, fit: Fit, global_batch: float | None = None) -> Prepared:
    phases, gpu = PHASES[setup.stage.phases], setup.cluster.accelerator
    calls: Calls = []
    with recording(calls):
        tokens = phases.tokens(setup, global_batch)
        work = work_of(setup, fit, tokens, phases.passes(setup, tokens))
        return Prepared(setup, work, phases(setup, work, gpu, fit) if gpu else None, calls)


def calculate(setup: Setup, fit: Fit) -> Calculation:
    return finish(prepare(setup, fit))


def search_together(prepared: Sequence[Prepared]) -> None:
    """Where GPU counts are typed, search the layouts in one pass. `finish` then finds them cached."""
    typed = [(stage, gpus) for setup, _, stage, _ in prepared if stage and (gpus := setup.cluster.gpus)]
    search([job for stage, gpus in typed for job in stage.jobs(gpus, stage.pins)])


def finish(prepared: Prepared) -> Calculation:
    setup, work, stage, _ = prepared
    with recording(None):
        placement = sizing.place(stage) if stage else None
    if stage and placement and setup.rollouts.steps:  # its tokens follow from the batch, which is now settled
        setup, work, stage, _ = prepared = prepare(setup, stage.fit, placement.layout.global_batch)
    gpus = placement.gpus if placement else setup.cluster.gpus or _gpus_for_a_peak(setup, work)
    speed = outlook = stops = p10 = p90 = None
    with recording(calls := list(prepared.calls)):
        scale = _scale(setup, work)
        step = stage.step(placement) if stage and placement else None
        batch_tokens = step.tokens if step else (setup.stack.global_batch or 0) * setup.workload.seq_len
        done = done_share(setup, work.tokens.trained, batch_tokens)
        if stage and placement and step:
            speed = speed_of(stage, placement, step, done)
            outlook = None if setup.margins.mfu_pct else outlook_of(stage, gpus, speed, done)
        totals = totals_of(setup, work, gpus, outlook.mfu_pct if outlook else setup.margins.mfu_pct or 0, done)
        extras = extras_of(setup, work, totals.expected)
        if outlook:
            stops = interruptions(totals.running_hours, outlook.reliability.mtbf_hours)
            p10, p90 = range_of(totals, outlook.spread)
    return Calculation(
        setup, work, scale, gpus, stage, placement, step, speed, outlook, totals, stops, p10, p90, done, extras, calls
    )


def _gpus_for_a_peak(setup: Setup, work: Work) -> int:
    if not setup.stage.pretrains:
        return GPUS_WITH_A_PEAK_ALONE
    return min(MAX_GPUS, 2 ** round(log2(max(1, sizing.month_gpus(setup, work)))))


def _scale(setup: Setup, work: Work) -> Scale:
    active, from_scratch = setup.model.active_params, setup.stage.pretrains and not setup.workload.from_checkpoint
    return Scale(
        flops.petaflop_days(work.total_flops),
        flops.inference_flops_per_token(active),
        flops.tokens_per_param(work.tokens.per_epoch, active),
        flops.chinchilla_tokens(active) if from_scratch else None,
    )
