"""The fit in use on this host: the shipped one, with what the team's own runs and failures add to it."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

from estimator import catalog
from estimator.base.errors import InputError
from estimator.calculation import Calculation, calculate
from estimator.catalog import prices
from estimator.catalog.files import CatalogError
from estimator.catalog.fitted import Fit, OwnFailure, OwnRun, shipped
from estimator.catalog.measurements import Run
from estimator.evidence.measured import setup_of

MAX_TEAM_RUNS = 1000
PAST_THE_CARD = 1.05  # assumed: how far past its card a job is put once it has run out of memory there
MOST_EXTRA_SLACK = 2  # times a job's transient memory; a failure that takes more had another cause


class TeamRun(NamedTuple):
    """One of the team's runs, with what the shipped fit alone makes of it."""

    run: Run
    calculation: Calculation

    @property
    def predicted(self) -> float:
        """Return the benchmark speed, in tokens a second on each GPU."""
        return self.calculation.speed.benchmark if self.calculation.speed else 0


def compared(run: Run) -> TeamRun:
    """Estimate a run. Raise InputError if it cannot be estimated, or cannot have happened."""
    calculation = calculate(setup_of(run.fields), shipped())
    if calculation.speed and (run.steady_speed or 0) > calculation.speed.peak:
        raise InputError("is past the hardware's peak; give the speed of one GPU", "tokens_per_s_per_gpu")
    return TeamRun(run, calculation)


@cache
def team_runs() -> list[TeamRun]:
    """List the team's runs, each once."""
    found: list[TeamRun] = []

    def check(run: Run) -> None:
        if len(found) == MAX_TEAM_RUNS:
            raise CatalogError(f"runs.csv: the file is past the limit of {MAX_TEAM_RUNS:,} runs")
        found.append(compared(run))

    catalog.team_rows("runs.csv", Run, check)
    return list({one.run: one for one in found}.values())


def timed_team_runs() -> list[TeamRun]:
    """List those that show the team's speed. A functional check or a sweep's bad layout does not."""
    return [one for one in team_runs() if one.run.is_timed and one.run.kind in ("tuned", "ordinary")]


def _own_run(run: Run, calculation: Calculation) -> OwnRun:
    assert calculation.stage
    assert calculation.speed
    return OwnRun(run.fields, calculation.stage.traits(run.gpus), run.steady_speed or 0, calculation.speed.benchmark)


def _own_failure(run: Run, calculation: Calculation) -> OwnFailure:
    assert calculation.stage
    assert calculation.placement
    assert calculation.step
    missed = PAST_THE_CARD * calculation.placement.job.hardware.capacity_bytes - calculation.placement.needed_bytes
    return OwnFailure(calculation.stage.traits(run.gpus), missed / max(1, calculation.step.memory.transient))


@cache
def current_fit() -> Fit:
    """Return the fit for estimates. A team's runs set its shortfall and its failures add slack; no constant moves."""
    if not team_runs():
        return shipped()
    failures = [_own_failure(*one) for one in team_runs() if not one.run.ran]
    return replace(
        shipped(),
        own_runs=tuple(_own_run(*one) for one in timed_team_runs()),
        own_failures=tuple(one for one in failures if 0 < one.extra_slack <= MOST_EXTRA_SLACK),
    )


def check_team_folder() -> None:
    """Raise CatalogError if any of the team's files has a fault."""
    catalog.models(), catalog.accelerators(), prices.providers(), current_fit()
