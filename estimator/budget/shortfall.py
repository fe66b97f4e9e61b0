"""The share of benchmark speed that a team's steady state keeps. It is the team's, whichever option it picks."""

from functools import lru_cache
from math import exp, log
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from estimator.base.origins import FITTED, TYPED, sourced
from estimator.catalog.constants import ASSUMED
from estimator.catalog.fitted import Fit
from estimator.stages.training import Training
from estimator.step.correction import Neighbours

EXPERT_DEVIATIONS = NormalDist().inv_cdf(7 / 8)  # the middle of the best quarter of teams


class Kept(NamedTuple):
    share: float
    basis: Literal["experience", "team", "pilot", "measured"]
    explained: float = 0  # the share of the variance in it that the team's own runs have removed


def usual_share(fit: Fit, pretrains: bool, experience: str) -> float:
    projects = fit.projects(pretrains)
    if experience == "expert":
        return min(1, projects.steady_share * exp(EXPERT_DEVIATIONS * projects.team_spread))
    if experience == "first-attempt":
        return min(projects.steady_share, 1 / fit.constants["first_attempt_slowdown"])
    return projects.steady_share


class _Team:
    """A Gaussian process over a team's runs, with one part that all its jobs share and one that near jobs do."""

    def __init__(self, fit: Fit) -> None:
        self.runs = [run for run in fit.own_runs if run.is_believed]
        self.neighbours = Neighbours([run.traits for run in self.runs])
        self.shared = max(fit.pretraining.team_spread, fit.post_training.team_spread) ** 2
        self.local = fit.spreads.named_framework**2
        among = [self.shared + self.local * self.neighbours.likeness(run.traits) for run in self.runs]
        self.inverse = np.linalg.inv(np.array(among) + ASSUMED.run_spread**2 * np.eye(len(self.runs)))


@lru_cache(maxsize=4)
def _team(fit: Fit) -> _Team | None:
    return _Team(fit) if any(run.is_believed for run in fit.own_runs) else None


def kept_by(stage: Training, gpus: int) -> Kept:
    """Go by a pilot of another job if there is one, else by the team's own runs, else by its experience alone."""
    margins, fit = stage.setup.margins, stage.fit
    if margins.pilot_share_pct:
        return Kept(sourced(margins.pilot_share_pct / 100, TYPED), "pilot")
    experience = margins.experience or "usual"
    usual = usual_share(fit, stage.setup.stage.pretrains, experience)
    if not (team := _team(fit)):
        return Kept(sourced(usual, FITTED), "experience")
    covariance = team.shared + team.local * team.neighbours.likeness(stage.traits(gpus))
    weights = covariance @ team.inverse
    surprises = [
        log(run.speed / run.predicted / usual_share(fit, run.keys["stage"] == "pretrain", experience))
        for run in team.runs
    ]
    explained = float(weights @ covariance) / (team.shared + team.local)
    return Kept(sourced(usual * exp(weights @ surprises), FITTED), "team", explained)
