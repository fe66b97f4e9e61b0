"""A measured run as a job, beside what the step model makes of it."""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

from estimator.calculation import prepare
from estimator.catalog.schema import Run
from estimator.correction import Anchor
from estimator.fitted import Fit
from estimator.layout.search import search
from estimator.layout.share import share_of
from estimator.layout.step import step_of
from estimator.scenario import Scenario
from estimator.sizing import placements
from estimator.stages.training import Placement, Training, step_tokens

MAX_RESIDUAL = 0.5  # so that one odd run does not pull its neighbours far


class Completed(NamedTuple):
    """A run, with what its source left unstated chosen by search."""

    run: Run
    stage: Training
    placement: Placement

    @property
    def measured_seconds(self) -> float:
        method = self.placement.job.method
        tokens = step_tokens(self.placement.layout.global_batch, method.seq_len, method.filled_share)
        return tokens / ((self.run.tokens_per_s_per_gpu or 0) * self.run.gpus)


def complete(runs: Sequence[Run], fit: Fit) -> list[Completed]:
    stages = [stage for run in runs if (stage := prepare(Scenario.parse(run.fields), fit).stage)]
    search([stage.job(run.gpus, stage.pins) for run, stage in zip(runs, stages, strict=True)])
    return [
        Completed(run, stage, placements(stage, [run.gpus], stage.pins)[0])
        for run, stage in zip(runs, stages, strict=True)
    ]


def anchor(row: Completed) -> Anchor:
    job, layout = row.placement.job, row.placement.layout
    modelled = step_of(job, layout, share_of(job, layout)).modelled
    residual = log(row.measured_seconds / modelled)
    return Anchor(row.stage.traits(row.run.gpus), min(max(residual, -MAX_RESIDUAL), MAX_RESIDUAL))
