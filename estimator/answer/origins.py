"""Where each input of the trail came from. An origin is claimed only if that source holds this very value."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

from estimator.base.trail import Formula
from estimator.calculation import Calculation
from estimator.catalog.constants import ASSUMED, ASSUMPTIONS, SOURCES
from estimator.scenario.setup import ASSUMPTION, CATALOG, DERIVED, FITTED, SEARCHED, TYPED, Chosen
from estimator.step.correction import correction_for

EARLIER = "an earlier step"
_ASSUMED = {name: ASSUMPTION if one.source == "assumed" else CATALOG for name, one in ASSUMPTIONS.items()}
_CITED = {name: f"{source.title}, {source.url}" if source.url else source.title for name, source in SOURCES.items()}
# The accelerator's column behind each of a job's hardware figures.
_COLUMNS = {
    "capacity_bytes": "driver_memory_mib",
    "peak_flops": "bf16_tflops",
    "memory_bytes_per_s": "memory_gb_s",
    "scale_up_bytes_per_s": "scale_up_gb_s",
}


def inputs_of(worked: Calculation) -> dict[str, Chosen]:
    """By key: the setup's values, and those that only the calculation could choose."""
    origins = worked.setup.origins
    return _late(worked) | {name: Chosen(v, origins[name]) for name, v in worked.setup.values.items() if v is not None}


def _late(worked: Calculation) -> dict[str, Chosen]:
    setup, tokens = worked.setup, worked.work.tokens
    late = {"attended_len": Chosen(tokens.attended_len, DERIVED)}
    if not setup.stage.generates:
        late["tokens"] = Chosen(tokens.per_epoch, DERIVED)
        late["epochs"] = Chosen(tokens.epochs, DERIVED)
    if outlook := worked.outlook:
        late |= {"planning_factor_pct": outlook.planning_factor} | (
            {"upkeep_pct": outlook.upkeep} if outlook.upkeep else {}
        )
        late["checkpoint_gb"] = Chosen(outlook.reliability.checkpoint_gb, DERIVED)
        late["save_seconds"] = Chosen(outlook.reliability.save_seconds, DERIVED)
    if worked.speed and worked.speed.measured:
        late["pilot_gpus"] = Chosen(worked.speed.measured.gpus, ASSUMPTION)
    return late


class _Known(NamedTuple):
    """By name: the value that was last given to it, and where that came from."""

    values: dict[str, Any]
    origins: dict[str, str]

    def add(self, record: Any, origin: str) -> None:
        self.values.update(zip(record._fields, record, strict=True))
        self.origins.update(dict.fromkeys(record._fields, origin))


@lru_cache(maxsize=64)
def _of_constants(*fitted: Any) -> _Known:
    known = _Known(dict(vars(ASSUMED)), dict(_ASSUMED))
    for record in fitted:
        known.add(record, FITTED)
    return known


def _sources(worked: Calculation) -> _Known:
    setup, stage, placement = worked.setup, worked.stage, worked.placement
    constants = _of_constants(stage.constants, stage.rl_constants) if stage else _of_constants()
    values, origins = known = _Known(constants.values.copy(), constants.origins.copy())
    known.add(worked.work.model, CATALOG if setup.model.entry else ASSUMPTION if setup.model.params else TYPED)
    single: dict[str, tuple[Any, str]] = {"gpus": (worked.gpus, SEARCHED)}
    single["total_params"] = setup.model.total_params, CATALOG if setup.model.entry else TYPED
    if stage and placement:
        known.add(placement.layout, SEARCHED)
        single["correction"] = correction_for(stage.fit, stage.traits(worked.gpus)), FITTED
        for name, column in _COLUMNS.items():
            single[name] = getattr(placement.job.hardware, name), ASSUMPTION if column in stage.gpu.assumed else CATALOG
    for name, pair in (single | _late(worked)).items():
        values[name], origins[name] = pair
    values |= setup.values
    origins |= setup.origins
    return known


@cache
def _blanks(formula: Formula) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its entry, and its inputs' origins where none is known. A dict is quicker to copy than to grow."""
    working = dict.fromkeys(("inputs", "origins", "value"))
    described = {"unit": formula.unit, "source": _CITED[formula.source]}
    entry = {"name": formula.name, "formula": formula.expression} | working | described
    return entry, dict.fromkeys(formula.arguments, DERIVED)


def trail_of(worked: Calculation) -> list[dict[str, Any]]:
    """Every formula that ran, in order."""
    (values, sources), trail = _sources(worked), []
    for formula, arguments, value in worked.calls:
        blank, derived = _blanks(formula)
        entry, inputs, origins = blank.copy(), derived.copy(), derived.copy()
        for name, argument in zip(derived, arguments):  # noqa: B905  (`strict` would slow the trail by a fifth)
            inputs[name] = argument
            if values.get(name) == argument:
                origins[name] = sources[name]
        entry["inputs"], entry["origins"], entry["value"] = inputs, origins, value
        trail.append(entry)
        values[formula.name], sources[formula.name] = value, EARLIER
    return trail
