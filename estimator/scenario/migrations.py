"""Bring a scenario from a stored link or export up to date, so that its inputs mean what they did when it was made."""

from typing import Any

from estimator.scenario.scenario import Scenario
from estimator.scenario.stages import stage_of

VERSION = 2
VERSIONS = ("1", "2")


def migrated(scenario: Scenario, version: str) -> Scenario:
    return _from_version_1(scenario) if version == "1" else scenario


def _from_version_1(scenario: Scenario) -> Scenario:
    """Type in what format 1 took for granted."""
    implied: dict[str, Any] = {}
    if scenario.packing is False and "padding" not in scenario.auto:
        implied["padding"] = "fixed"
    if not stage_of(scenario.typed).pretrains:
        implied |= {"runtime_buffer_pct": 10, "cost_buffer_pct": 10}
    if scenario.optimizer == "adamw" and scenario.tuning in (None, "full") and scenario.framework:
        implied["weights_dtype"] = "fp32"  # a typed AdamW kept master weights in every stack
    if stage_of(scenario.typed).generates and scenario.examples and not scenario.steps:
        implied["steps"] = scenario.auto.get("steps", 50)  # examples did not set them
    added = {name: value for name, value in implied.items() if name not in scenario.typed}
    return Scenario.parse(scenario.typed | added | {"auto": scenario.auto}) if added else scenario
