"""A measured run as a job, beside what the step model makes of it."""

from collections.abc import Mapping, Sequence
from math import log
from typing import Any, NamedTuple, cast

from estimator.budget.speed import Speed
from estimator.calculation import calculate, prepare
from estimator.catalog.fitted import Anchor, Fit
from estimator.catalog.schema import Run
from estimator.layout.search import search
from estimator.scenario.resolve import resolve
from estimator.scenario.scenario import Scenario
from estimator.scenario.setup import Setup
from estimator.stages.sizing import place
from estimator.stages.training import Placement, Training, step_tokens
from estimator.step.timing import time_of

MAX_RESIDUAL = log(2)  # so that one odd run does not pull its neighbours far


class Completed(NamedTuple):
    """A run, with what its source left unstated chosen by search."""

    run: Run
    stage: Training
    placement: Placement

    @property
    def measured_seconds(self) -> float:
        options = self.placement.job.options
        tokens = step_tokens(
            global_batch=self.placement.layout.global_batch, seq_len=options.seq_len, filled_share=options.filled_share
        )
        return tokens / ((self.run.tokens_per_s_per_gpu or 0) * self.run.gpus)


def setup_of(fields: Mapping[str, Any]) -> Setup:
    return resolve(Scenario.parse(fields))


def complete(runs: Sequence[Run], fit: Fit) -> list[Completed]:
    stages = [stage for run in runs if (stage := prepare(setup_of(run.fields), fit).stage)]
    search([stage.job(run.gpus, stage.pins) for run, stage in zip(runs, stages, strict=True)])
    return [Completed(run, stage, place(stage)) for run, stage in zip(runs, stages, strict=True)]


def anchor(row: Completed) -> Anchor:
    job, layout = row.placement.job, row.placement.layout
    residual = log(row.measured_seconds / time_of(job, layout).modelled)
    return Anchor(row.stage.traits(row.run.gpus), min(max(residual, -MAX_RESIDUAL), MAX_RESIDUAL))


def speed_on(fields: Mapping[str, Any], fit: Fit) -> Speed:
    """Of a measured run's job, which always names its accelerator."""
    return cast(Speed, calculate(setup_of(fields), fit).speed)
