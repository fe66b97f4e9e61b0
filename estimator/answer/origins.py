"""Where each input of the trail came from. An origin is claimed only if that source holds this very value."""

from itertools import repeat
from typing import Any

from estimator.calculation import Calculation
from estimator.catalog.constants import ASSUMPTIONS, SOURCES
from estimator.scenario.setup import ASSUMPTION, CATALOG, DERIVED, FITTED, SEARCHED, TYPED, Chosen
from estimator.step.correction import correction_for

EARLIER = "an earlier step"
_ASSUMED = {
    name: Chosen(one.value, ASSUMPTION if one.source == "assumed" else CATALOG) for name, one in ASSUMPTIONS.items()
}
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
    return late | {name: Chosen(v, setup.origins[name]) for name, v in setup.values.items() if v is not None}


def _sources(worked: Calculation) -> dict[str, tuple[Any, str]]:
    setup, stage, placement = worked.setup, worked.stage, worked.placement
    shape = CATALOG if setup.model.entry else ASSUMPTION if setup.model.params else TYPED
    found: dict[str, tuple[Any, str]] = {**_ASSUMED, "gpus": (worked.gpus, SEARCHED)}
    found["total_params"] = setup.model.total_params, CATALOG if setup.model.entry else TYPED

    def add(record: Any, origin: str) -> None:
        found.update(zip(record._fields, zip(record, repeat(origin)), strict=True))

    add(worked.work.model, shape)
    if stage and placement:
        add(placement.layout, SEARCHED)
        add(stage.constants, FITTED)
        add(stage.rl_constants, FITTED)
        found["correction"] = correction_for(stage.fit, stage.traits(worked.gpus)), FITTED
        for name, column in _COLUMNS.items():
            found[name] = getattr(placement.job.hardware, name), ASSUMPTION if column in stage.gpu.assumed else CATALOG
    return found | inputs_of(worked)


def trail_of(worked: Calculation) -> list[dict[str, Any]]:
    """Every formula that ran, in order."""
    sources, nowhere = _sources(worked), (None, DERIVED)
    results: dict[str, list[float]] = {}
    trail = []
    for formula, arguments, value in worked.steps:
        inputs, origins = dict(zip(formula.arguments, arguments, strict=True)), {}
        for name, given in inputs.items():
            if name in results and given in results[name]:
                origins[name] = EARLIER
            else:
                held, origin = sources.get(name, nowhere)
                origins[name] = origin if held == given else DERIVED
        trail.append(
            {
                "name": formula.name,
                "formula": formula.expression,
                "inputs": inputs,
                "origins": origins,
                "value": value,
                "unit": formula.unit,
                "source": _CITED[formula.source],
            }
        )
        results.setdefault(formula.name, []).append(value)
    return trail
