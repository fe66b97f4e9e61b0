"""An edit as a person means it: a value that was set for something else gives way, and the workload stays."""

from contextlib import suppress
from typing import Any, NamedTuple

from estimator.answer.result import Estimate, edited
from estimator.base.errors import InputError
from estimator.scenario.keys import PILOT_SPEEDS
from estimator.scenario.resolve import resolve
from estimator.scenario.scenario import KEYS, Scenario
from estimator.scenario.stages import stage_of

_DATASET = ("tokens", "epochs", "seq_len")


class Edit(NamedTuple):
    scenario: Scenario
    gave_way: dict[str, Any]
    notes: list[str]


def edit_of(scenario: Scenario, shown: Estimate | None, changes: dict[str, Any]) -> Edit:
    """`shown` is the estimate that the person was looking at."""
    before, after = dict(shown.setup.values) if shown else scenario.typed, scenario.but(**changes).typed
    changed = [name for name in changes if after.get(name) not in (before.get(name), scenario.typed.get(name))]
    stale = {
        name: value
        for name, value in scenario.typed.items()
        if name not in changes and {*changed} & {*KEYS[name].set_for}
    }
    if shown and shown.verified and scenario.gpus and stale.keys() & {"tp", "ep"} and not scenario.owned:
        stale["gpus"] = scenario.gpus  # it came with the recipe
    if changes.keys() & {*PILOT_SPEEDS}:
        piloted = any(name in after for name in PILOT_SPEEDS)
        changes = {"pilot_gpus": (scenario.pilot_gpus or (shown and shown.gpus)) if piloted else None} | changes
    result, notes = edited(scenario, dict.fromkeys(stale) | changes)
    if [*changes] == ["tuning"]:  # another way to tune, on the same data
        kept = {name: value for name, value in scenario.auto.items() if name in _DATASET}
        result = Scenario.parse(result.typed | {"auto": result.auto | kept})
    if stale:
        cause = next(KEYS[name].title for name in changed if any(name in KEYS[one].set_for for one in stale))
        notes.append(f"Cleared, as set before {cause} changed: {', '.join(KEYS[name].title for name in stale)}.")
    return Edit(result, stale, notes)


def for_its_method(scenario: Scenario, hidden: dict[str, Any]) -> tuple[Scenario, dict[str, Any]]:
    """Hide the keys that were typed for another method, and bring back the hidden ones that apply again. Return the
    scenario, and the keys that are now hidden."""
    fields, stage = hidden | scenario.typed, stage_of(scenario.typed)
    unused = (["tokens"] if stage.generates else []) + (["tuning"] if stage.pretrains else [])
    with suppress(InputError):
        unused += [
            one.name for one in resolve(Scenario.parse(fields | dict.fromkeys(unused))).unused if one.of_another_method
        ]
    hidden = {name: fields[name] for name in unused if name in fields}
    return scenario.but(**fields | dict.fromkeys(hidden)), hidden
