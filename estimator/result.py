"""The answer: flat figures, with warnings, trail and link worked out when first read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from estimator import links
from estimator.calculation import Working, calculate, finish_all, prepare
from estimator.catalog.constants import ASSUMPTIONS, PRIORS, SOURCES
from estimator.catalog.schema import GIB, Recipe
from estimator.cautions import warnings_of
from estimator.errors import InputError
from estimator.evidence import current_fit
from estimator.layout import recipes
from estimator.layout.job import Cluster, Layout
from estimator.resolve import ASSUMPTION, CATALOG, DERIVED, FITTED, TYPED
from estimator.scenario import Scenario
from estimator.work import Body

SEARCHED, EARLIER = "searched", "an earlier step"
_ORIGINS = (
    dict.fromkeys((*Cluster._fields, *Body._fields, "total_params"), CATALOG)
    | dict.fromkeys((*Layout._fields, "gpus", "generation_gpus"), SEARCHED)
    | dict.fromkeys((*PRIORS, "correction", "project_spread", "speed_spread"), FITTED)
    | {name: ASSUMPTION if one.source == "assumed" else CATALOG for name, one in ASSUMPTIONS.items()}
)
_CITED = {name: f"{source.title}, {source.url}" if source.url else source.title for name, source in SOURCES.items()}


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
    working: Working = field(repr=False, compare=False)  # for this package's own use; no part of the public API
    notes: Sequence[str] = field(default=(), repr=False)  # on the link that it was opened from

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
        setup = self.working.setup
        origins = _ORIGINS | setup.origins
        if not setup.entry:
            origins |= dict.fromkeys(Body._fields, ASSUMPTION if setup.params else TYPED) | {"total_params": TYPED}
        steps = []
        for formula, arguments, value in self.working.steps:
            names = formula.arguments
            steps.append(
                {
                    "name": formula.name,
                    "formula": formula.expression,
                    "inputs": dict(zip(names, arguments, strict=False)),
                    "origins": {name: origins.get(name, DERIVED) for name in names},
                    "value": value,
                    "unit": formula.unit,
                    "source": _CITED[formula.source],
                }
            )
            origins[formula.name] = EARLIER
        return steps

    def noting(self, notes: Sequence[str]) -> "Estimate":
        return replace(self, notes=notes) if notes else self

    def figures(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIGURES}

    def to_dict(self) -> dict[str, Any]:
        """The JSON object that the command line prints."""
        return self.figures() | {"warnings": self.warnings, "trail": self.trail, "link": self.link}


_FIGURES = [one.name for one in fields(Estimate) if one.repr]


def verifying_recipe(working: Working) -> Recipe | None:
    placement = working.placement
    if not (placement and placement.fits):
        return None
    return next(
        (r for r in recipes.covering(working.setup) if recipes.verifies(r, working.gpus, placement.layout)), None
    )


def result_of(working: Working, notes: Sequence[str] = ()) -> Estimate:
    setup, load, placement, step = working.setup, working.work, working.placement, working.step
    matmul_flops = 2 * setup.active_params if setup.params else setup.architecture.forward_matmul_flops_per_token
    known = working.figures | {
        "total_params": setup.total_params,
        "active_params": setup.active_params,
        "forward_matmul_flops_per_token": matmul_flops,
        "flops_per_token": load.flops_per_token,
        "total_flops": load.total_flops,
        "gpu": setup.gpu,
        "gpus": working.gpus,
        "verified": verifying_recipe(working) is not None,
        "price": setup.price,
    }
    if placement and step:
        known["layout"], known["fits"] = placement.layout.fields(), placement.fits
        known["memory_gib"] = step.memory.allocated / GIB
        known["memory_reserved_gib"] = (step.memory.allocated + step.memory.slack) / GIB
    values: list[Any] = [*map(known.get, _FIGURES), working, notes]
    return Estimate(*values)


def estimate(scenario: Scenario | str | None = None, /, **fields: Any) -> Estimate:
    """Estimate a scenario, a link, or fields alone. Fields edit the scenario or link. Bad input raises InputError."""
    notes: list[str] = []
    if isinstance(scenario, str):
        scenario, notes = links.read_strictly(scenario)
    if scenario is None:
        scenario = Scenario.parse(fields)
    elif fields:
        scenario = scenario.but(**fields)
    return result_of(calculate(scenario, current_fit()), notes)


def estimate_all(scenarios: Sequence[Scenario]) -> list[Estimate]:
    """Those that can be estimated, with their layouts searched in one pass."""
    prepared = []
    for scenario in scenarios:
        try:
            prepared.append(prepare(scenario, current_fit()))
        except InputError:
            continue
    return [result_of(working) for working in finish_all(prepared)]
