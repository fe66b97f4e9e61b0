"""The answer: flat figures, with warnings, trail and link worked out when first read."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from estimator.answer.cautions import warnings_of
from estimator.answer.origins import trail_of
from estimator.base.errors import InputError, quoted
from estimator.calculation import Calculation, calculate, finish, prepare, search_together
from estimator.catalog.frameworks import TYPICAL
from estimator.catalog.schema import GIB, Recipe
from estimator.evidence.benchmarks import current_fit
from estimator.layout import recipes
from estimator.scenario import links
from estimator.scenario.resolve import resolve
from estimator.scenario.scenario import Scenario
from estimator.scenario.setup import Setup


@dataclass(frozen=True)
class Estimate:
    """Unrounded figures, None where one does not apply. docs/reference.md gives their meanings."""

    total_params: float
    active_params: float
    forward_matmul_flops_per_token: float
    flops_per_token: float
    total_flops: float
    petaflop_days: float
    tokens_per_param: float
    chinchilla_tokens: float | None
    inference_flops_per_token: float
    gpu: str | None
    gpus: int
    layout: dict[str, Any] | None
    verified: bool
    memory_gib: float | None
    memory_reserved_gib: float | None
    fits: bool | None
    benchmark_tokens_per_s_per_gpu: float | None
    step_seconds: float | None
    tokens_per_s_per_gpu: float
    mfu_pct: float
    achieved_tflops_per_gpu: float
    cluster_tflops: float
    interruptions: float | None
    price: float | None
    wall_hours: float
    wall_hours_p10: float | None
    wall_hours_p90: float | None
    gpu_hours: float
    gpu_hours_p10: float | None
    gpu_hours_p90: float | None
    cost_usd: float | None
    cost_usd_p10: float | None
    cost_usd_p90: float | None
    working: Calculation = field(repr=False, compare=False)  # for this package's own use; no part of the public API
    notes: Sequence[str] = field(default=(), repr=False)  # on the link that it was opened from
    framework: str = TYPICAL
    trained_params: float | None = None
    host_memory_gib: float | None = None

    @property
    def setup(self) -> Setup:
        """Like `working`, no part of the public API."""
        return self.working.setup

    @cached_property
    def warnings(self) -> list[str]:
        return [*self.notes, *warnings_of(self.working)]

    @cached_property
    def scenario(self) -> Scenario:
        """With its chosen defaults frozen, as its link carries it."""
        return self.working.setup.frozen()

    @cached_property
    def link(self) -> str:
        return links.write(self.scenario)

    @cached_property
    def trail(self) -> list[dict[str, Any]]:
        """Every formula that ran, in order, with where each of its inputs came from."""
        return trail_of(self.working)

    def noting(self, notes: Sequence[str]) -> "Estimate":
        return replace(self, notes=notes) if notes else self

    def figures(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIGURES}

    def to_dict(self) -> dict[str, Any]:
        """The JSON object that the command line prints."""
        return self.figures() | {"warnings": self.warnings, "trail": self.trail, "link": self.link}


_FIGURES = [one.name for one in fields(Estimate) if one.repr]


def verifying_recipe(working: Calculation) -> Recipe | None:
    placement = working.placement
    if not (placement and placement.fits):
        return None
    return next(
        (
            r
            for r in recipes.covering(working.setup)
            if recipes.verifies(r, working.setup, working.gpus, placement.layout)
        ),
        None,
    )


def result_of(worked: Calculation, notes: Sequence[str] = ()) -> Estimate:
    model, work, totals = worked.setup.model, worked.work, worked.totals
    known = worked.scale._asdict() | {
        "total_params": model.total_params,
        "active_params": model.active_params,
        "forward_matmul_flops_per_token": 2 * model.active_params
        if model.params
        else model.architecture.forward_matmul_flops_per_token,
        "flops_per_token": work.flops_per_token,
        "total_flops": work.total_flops,
        "gpu": worked.setup.cluster.gpu,
        "gpus": worked.gpus,
        "framework": worked.setup.stack.framework,
        "trained_params": work.options.adapter_params if work.options.frozen else model.total_params,
        "verified": verifying_recipe(worked) is not None,
        "tokens_per_s_per_gpu": totals.tokens_per_s_per_gpu,
        "mfu_pct": totals.mfu_pct,
        "achieved_tflops_per_gpu": totals.achieved_tflops,
        "cluster_tflops": totals.cluster_tflops,
        "interruptions": worked.interruptions,
        "price": worked.setup.cluster.price,
    }
    for suffix, amounts in (("", totals.expected), ("_p10", worked.p10), ("_p90", worked.p90)):
        known |= {name + suffix: value for name, value in amounts._asdict().items()} if amounts else {}
    if worked.placement and worked.step and worked.speed:
        memory = worked.step.memory
        known |= {
            "layout": worked.placement.layout.fields(),
            "fits": worked.placement.fits,
            "memory_gib": memory.allocated / GIB,
            "memory_reserved_gib": (memory.allocated + memory.slack) / GIB,
            "host_memory_gib": memory.host / GIB,
            "benchmark_tokens_per_s_per_gpu": worked.speed.benchmark,
            "step_seconds": worked.speed.step_seconds,
        }
    values: dict[str, Any] = dict.fromkeys(_FIGURES) | known
    return Estimate(**values, working=worked, notes=notes)


def scenario_of_call(start: Scenario | str | None, fields: Mapping[str, Any]) -> tuple[Scenario, list[str]]:
    """The scenario that a public function was given, with notes on its link."""
    if start is None:
        return Scenario.parse(fields), []
    if not isinstance(start, Scenario | str):
        raise InputError(f"start from a Scenario or a link, not {quoted(start)}", "scenario")
    scenario, notes = links.read_strictly(start) if isinstance(start, str) else (start, [])
    return scenario.but(**fields) if fields else scenario, notes


def estimate(scenario: Scenario | str | None = None, /, **fields: Any) -> Estimate:
    """Estimate a scenario, a link, or fields alone. Fields edit the scenario or link. Bad input raises InputError."""
    scenario, notes = scenario_of_call(scenario, fields)
    return result_of(calculate(resolve(scenario), current_fit()), notes)


def estimate_all(scenarios: Sequence[Scenario]) -> list[Estimate]:
    """Those that can be estimated, with their layouts searched in one pass."""
    prepared, results = [], []
    for scenario in scenarios:
        with suppress(InputError):
            prepared.append(prepare(resolve(scenario), current_fit()))
    search_together(prepared)
    for one in prepared:
        with suppress(InputError):
            results.append(result_of(finish(one)))
    return results
