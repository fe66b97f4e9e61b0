"""The fit in use on this host, and the measured runs that an estimate leans on."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache, lru_cache
from math import log2
from typing import NamedTuple

import numpy as np

from estimator import catalog
from estimator.architecture.model import Architecture
from estimator.base.errors import InputError
from estimator.budget.schedule import mfu_pct
from estimator.calculation import Calculation, prepare
from estimator.catalog.files import CatalogError
from estimator.catalog.fitted import Fit, OwnRun, shipped
from estimator.catalog.frameworks import TYPICAL
from estimator.catalog.schema import RlRun, Run
from estimator.evidence.conventions import source_flops_per_token
from estimator.evidence.measured import anchor, complete, setup_of, speed_on
from estimator.evidence.predictions import stored
from estimator.step.correction import Neighbours

MAX_TEAM_RUNS = 1000
MOST_OF_A_GROUP = 2
# What makes a run near, for display only: by trait, the cost of a different name or of each doubling.
NEARNESS = np.array([0.1, 1, 1, 1, 1.5, 0.5, 2, 0.5, 0.6, 0.3, 0.3, 0.15, 0.1])


class Benchmark(NamedTuple):
    """Speeds are tokens/s per GPU. The source's own figures are None where it gives too little."""

    run: Run
    predicted: float  # by a fit that left the run out
    source_flops_per_token: float | None
    reproduced: float | None  # from the source's MFU or TFLOP/s and its own FLOP count
    our_mfu_pct: float


@cache
def team_runs() -> list[tuple[Run, float]]:
    """The team's benchmarks, each with the speed that the shipped fit predicts for it."""
    predicted: list[float] = []

    def check(run: Run) -> None:
        if len(predicted) == MAX_TEAM_RUNS:
            raise CatalogError(f"runs.csv: the file is past the limit of {MAX_TEAM_RUNS:,} runs")
        speed = speed_on(run.fields, shipped())
        if (run.tokens_per_s_per_gpu or 0) > speed.peak:
            raise InputError("is past the hardware's peak; give the speed of one GPU", "tokens_per_s_per_gpu")
        predicted.append(speed.benchmark)

    runs = catalog.team_rows("runs.csv", Run, check)
    return list({run: speed for run, speed in zip(runs, predicted, strict=True) if run.is_benchmark}.items())


@cache
def current_fit() -> Fit:
    """A team's runs change no constant. One decides the speed of its own job, and moves estimates near it through
    the residual correction."""
    if not team_runs():
        return shipped()
    fit = shipped()
    own = tuple(OwnRun(run.fields, run.tokens_per_s_per_gpu or 0, predicted) for run, predicted in team_runs())
    return replace(
        fit, anchors=[*fit.anchors, *map(anchor, complete([run for run, _ in _believed()], fit))], own_runs=own
    )


def check_team_folder() -> None:
    """Raise CatalogError if any of the team's files has a fault."""
    catalog.models(), catalog.accelerators(), catalog.list_prices(), current_fit()


def _believed() -> list[tuple[Run, float]]:
    return [(run, ours) for run, ours in team_runs() if OwnRun({}, run.tokens_per_s_per_gpu or 0, ours).is_believed]


@cache
def benchmarks() -> list[tuple[Run, float]]:
    """Every tuned run with its out-of-sample speed, in the order of the fit's anchors."""
    own = [(run, stored()["runs", index, "predicted"]) for index, run in enumerate(catalog.runs()) if run.is_benchmark]
    return own + _believed()


@cache
def _by_job() -> dict[tuple[object, ...], list[Run]]:
    found: dict[tuple[object, ...], list[Run]] = defaultdict(list)
    for run in catalog.runs():
        if run.tokens_per_s_per_gpu and run.is_stated and run.has_row:
            found[run.stage, run.tuning, run.model, run.gpu, run.gpus, run.seq_len].append(run)
    return found


def same_job(calculation: Calculation) -> list[Run]:
    """The published runs of this very job: in the same stack, and alike in whatever else both state."""
    setup, values = calculation.setup, calculation.setup.values
    if setup.stack.framework == TYPICAL or not setup.model.entry:
        return []
    job = setup.stage.name, values["tuning"], setup.model.model, setup.cluster.gpu, calculation.gpus, values["seq_len"]
    usual = {"precision": "bf16"}

    def agrees(run: Run) -> bool:
        stated = usual | run.fields
        return all(
            values.get(name, value) == value
            for name, value in stated.items()
            if name not in ("tokens", "routing", "software_date")
        )

    return list(filter(agrees, _by_job().get(job, [])))


def job_kind(shape: Architecture, pretrains: bool) -> str:
    return f"{'MoE' if shape.moes else 'dense'} {'pretraining' if pretrains else 'post-training'}"


@cache
def overestimates() -> dict[tuple[str, str], list[float]]:
    """By framework and kind of job: predicted over measured speed, out of sample, for every run, tuned or not."""
    found: dict[tuple[str, str], list[float]] = {}
    for index, run in enumerate(catalog.runs()):
        if run.has_row and run.tokens_per_s_per_gpu and (predicted := stored().get(("runs", index, "predicted"))):
            kind = job_kind(catalog.model(run.model).architecture, run.pretrains)
            found.setdefault((run.framework, kind), []).append(predicted / run.tokens_per_s_per_gpu)
    return found


@cache
def rl_benchmarks() -> list[tuple[RlRun, float]]:
    """Every GRPO run with its out-of-sample step time."""
    return [(run, stored()["rl_runs", index, "predicted"]) for index, run in enumerate(catalog.rl_runs())]


@cache
def _neighbours() -> Neighbours:
    return Neighbours([one.traits for one in current_fit().anchors])


@lru_cache(maxsize=2048)
def explained(run: Run, predicted: float) -> Benchmark:
    calculation = prepare(setup_of(run.fields), current_fit())
    setup = calculation.setup
    theirs = source_flops_per_token(run.flops_convention, setup) if run.flops_convention else None
    tflops = (run.reported_mfu_pct or 0) / 100 * (run.mfu_peak_tflops or 0) or run.reported_tflops
    ours = mfu_pct(
        planned_speed=run.tokens_per_s_per_gpu or 0,
        flops_per_token=calculation.work.flops_per_token,
        peak_tflops=setup.cluster.peak_tflops,
    )
    return Benchmark(run, predicted, theirs, tflops * 1e12 / theirs if tflops and theirs else None, ours)


def nearest(calculation: Calculation, most: int = 6) -> list[Benchmark]:
    if not calculation.stage:
        return []
    distances = NEARNESS @ np.sqrt(_neighbours().distances(calculation.stage.traits(calculation.gpus)))
    seen: Counter[object] = Counter()
    found: list[Benchmark] = []
    for index in np.argsort(distances, kind="stable"):
        run, predicted = benchmarks()[index]
        seen[run.group, run.team] += 1
        if seen[run.group, run.team] <= MOST_OF_A_GROUP:
            found.append(explained(run, predicted))
        if len(found) == most:
            break
    return found


def nearest_rl(calculation: Calculation, most: int = 6) -> list[tuple[RlRun, float]]:
    setup = calculation.setup

    def distance(run: RlRun) -> float:
        sizes = (
            catalog.model(run.model).architecture.total_params / setup.model.total_params,
            run.gpus / calculation.gpus,
        )
        doublings = (
            abs(log2(sizes[0]))
            + 0.3 * abs(log2(sizes[1]))
            + 0.3 * abs(log2((run.seq_len or run.response_len) / setup.workload.seq_len))
        )
        return doublings + (run.gpu != setup.cluster.gpu) + (run.placement != setup.rollouts.placement)

    return sorted(rl_benchmarks(), key=lambda row: distance(row[0]))[:most]
