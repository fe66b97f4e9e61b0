"""How wrong the out-of-sample predictions are: what `validate` prints and the Calibration page shows."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from statistics import NormalDist, fmean
from typing import NamedTuple

from estimator import catalog
from estimator.base.vocabulary import label
from estimator.base.weighing import quantile
from estimator.catalog.frameworks import TYPICAL, Framework
from estimator.catalog.schema import FinishedRun, Run
from estimator.evidence.predictions import SHUFFLES, stored

BASELINE_MFU = 0.4
FINE_TUNING = "Speed in fine-tuning stacks"


class Error(NamedTuple):
    """Of predicted over measured, with each (framework, model, GPU) weighed once."""

    name: str
    runs: int
    median: float
    p90: float
    baseline_median: float | None = None  # of 6ND at 40% MFU
    baseline_p90: float | None = None


class Coverage(NamedTuple):
    name: str
    runs: int
    bias: float  # the median of estimated over spent
    median: float
    p90: float
    under_p90: int  # runs, by plain count
    in_range: int


class Finished(NamedTuple):
    """GPU-hours."""

    run: FinishedRun
    spent: float
    predicted: float
    p10: float
    p90: float


def _quantiles(ratios: Sequence[float], groups: Sequence[Hashable]) -> tuple[float, float]:
    errors = [abs(ratio - 1) for ratio in ratios]
    return quantile(errors, groups, 0.5), quantile(errors, groups, 0.9)


def kind_of(run: Run) -> str:
    return catalog.model(run.model).architecture.kind


def gpu_generation(run: Run | FinishedRun) -> str:
    return catalog.accelerator(run.gpu or "").generation


def _baseline_speed(run: Run) -> float:
    peak_flops = catalog.accelerator(run.gpu).bf16_tflops * 1e12
    return BASELINE_MFU * peak_flops / (6 * catalog.model(run.model).architecture.active_params)


def _speed_error(name: str, columns: Sequence[str], keep: Callable[[Run], bool] = lambda _: True) -> Error:
    """In time per token."""
    timed = [
        (i, run)
        for i, run in enumerate(catalog.runs())
        if run.is_timed and ("runs", i, columns[0]) in stored() and keep(run)
    ]
    rows = [(run, run.tokens_per_s_per_gpu or 0, stored()["runs", i, column]) for i, run in timed for column in columns]
    groups = [run.group for run, _, _ in rows]
    ours = _quantiles([measured / predicted for _, measured, predicted in rows], groups)
    baseline = _quantiles([measured / _baseline_speed(run) for run, measured, _ in rows], groups)
    return Error(name, len(timed), *ours, *baseline)


def _split(columns: Sequence[str], by: Callable[[Run], str]) -> list[Error]:
    names = sorted({by(run) for run in catalog.runs() if run.is_benchmark})
    return [_speed_error(name, columns, lambda run, name=name: by(run) == name) for name in names]  # type: ignore[misc]


@cache
def speed_error(named_framework: bool) -> Error:
    if named_framework:
        return _speed_error("Speed, whole groups left out (five folds)", SHUFFLES)
    return _speed_error("Speed, one family of frameworks left out, as typical", ["new_framework"])


@cache
def speed_error_on(framework: Framework, sparse: bool, pretrains: bool) -> Error:
    """On jobs of one kind: with experts or without, and in a fine-tuning stack, a tuned one or an unnamed one.

    Pretraining and post-training count apart, except in fine-tuning stacks, whose pretraining is hardly measured.
    """
    ordinary = framework.evidence == "ordinary"

    def alike(run: Run) -> bool:
        same_use = is_fine_tuning(run) == ordinary and (ordinary or run.pretrains == pretrains)
        return same_use and bool(catalog.model(run.model).architecture.moes) == sparse

    return _speed_error("Speed on such jobs", ["new_framework"] if framework.id == TYPICAL else SHUFFLES, alike)


@cache
def grpo_error() -> Error:
    runs = catalog.rl_runs()
    ratios = [stored()["rl_runs", index, "predicted"] / run.step_seconds for index, run in enumerate(runs)]
    return Error("RL step time, one model left out", len(runs), *_quantiles(ratios, [run.group for run in runs]))


def is_fine_tuning(run: Run) -> bool:
    """In a stack that people fine-tune in, whose evidence is ordinary use."""
    return run.has_row and catalog.framework(run.framework).evidence == "ordinary"


@cache
def layout_ranking() -> tuple[int, float]:
    """The sweep's jobs, and the mean share of each one's best measured speed that the layout ranked first reaches."""
    jobs = defaultdict(list)
    for index, run in enumerate(catalog.layout_sweep()):
        for column in SHUFFLES:
            jobs[run.model, run.gpus, column].append(
                (stored()["layout_sweep", index, column], -(run.tokens_per_s_per_gpu or 0))
            )
    return len(jobs) // len(SHUFFLES), fmean(max(job)[1] / min(speed for _, speed in job) for job in jobs.values())


def error_of(selection: Sequence[tuple[Run, float]]) -> tuple[float, float]:
    """The median and 90th percentile over some runs, each with its predicted speed."""
    return _quantiles(
        [(run.tokens_per_s_per_gpu or 0) / ours for run, ours in selection], [run.group for run, _ in selection]
    )


@cache
def memory_error(
    name: str = "Peak memory, whole groups left out", keep: Callable[[Run], bool] = lambda _: True
) -> Error:
    rows = [
        (run.group, stored()[table, index, "memory_gib"] / (run.peak_memory_gib or 0))
        for table, runs in (("runs", catalog.runs()), ("layout_sweep", catalog.layout_sweep()))
        for index, run in enumerate(runs)
        if run.states_memory and keep(run)
    ]
    groups, ratios = zip(*rows, strict=True)
    return Error(name, len(rows), *_quantiles(ratios, groups))


@cache
def errors() -> dict[str, list[Error]]:
    """Tables by title."""
    return {
        "What was left out of the fit": [
            speed_error(named_framework=True),
            speed_error(named_framework=False),
            _speed_error(
                "Speed, one GPU generation left out", ["new_generation"], lambda r: gpu_generation(r) != "tpu"
            ),
            _speed_error("Speed, all TPUs left out", ["new_generation"], lambda r: gpu_generation(r) == "tpu"),
            grpo_error(),
            memory_error(),
        ],
        "By kind of stack, five folds": [
            _speed_error(FINE_TUNING, SHUFFLES, is_fine_tuning),
            memory_error("Peak memory in fine-tuning stacks", is_fine_tuning),
            _speed_error("Speed in the other stacks", SHUFFLES, lambda run: not is_fine_tuning(run)),
            _speed_error("Speed in pretraining", SHUFFLES, lambda run: run.pretrains),
        ],
        "Speed by kind of model, five folds": _split(SHUFFLES, lambda run: label(kind_of(run))),
        "Speed by GPU, five folds": _split(SHUFFLES, lambda run: catalog.accelerator(run.gpu).name),
        "Speed by generation, when it is left out": _split(["new_generation"], lambda run: label(gpu_generation(run))),
    }


@cache
def finished() -> list[Finished]:
    return [
        Finished(run, run.gpu_hours or 0, *(stored()["finished_runs", i, name] for name in ("predicted", "p10", "p90")))
        for i, run in enumerate(catalog.finished_runs())
        if run.is_complete and not run.covers
    ]


def _coverage(name: str, rows: Sequence[Finished]) -> Coverage:
    groups, ratios = [row.run.group for row in rows], [row.predicted / row.spent for row in rows]
    under, within = sum(row.spent <= row.p90 for row in rows), sum(row.p10 <= row.spent <= row.p90 for row in rows)
    return Coverage(name, len(rows), quantile(ratios, groups, 0.5), *_quantiles(ratios, groups), under, within)


def finished_of(pretraining: bool) -> list[Finished]:
    return [row for row in finished() if row.run.pretrains == pretraining]


@cache
def coverage_of(pretraining: bool) -> Coverage:
    """The one count that every page and document quotes."""
    return _coverage("Pretraining" if pretraining else "Post-training", finished_of(pretraining))


@cache
def coverage() -> list[Coverage]:
    """Of both kinds of finished run, then of pretraining by generation, and of its MoE models."""
    rows = finished_of(pretraining=True)
    parts = {
        f"… on {label(name)}": [row for row in rows if gpu_generation(row.run) == name] for name in ("ampere", "hopper")
    }
    parts["… of MoE models"] = [row for row in rows if row.run.params != row.run.active_params]
    return [coverage_of(True), *(_coverage(name, some) for name, some in parts.items()), coverage_of(False)]


def came_under(rows: Sequence[Finished], promised: float) -> float:
    """The share of runs that came in under the quantile that promised this share."""
    deviations = NormalDist().inv_cdf(promised) / NormalDist().inv_cdf(0.9)
    limits = [
        row.predicted * ((row.p90 if deviations > 0 else row.p10) / row.predicted) ** abs(deviations) for row in rows
    ]
    return fmean(row.spent <= limit for row, limit in zip(rows, limits, strict=True))
