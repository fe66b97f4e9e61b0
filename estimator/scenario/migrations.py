"""Bring a scenario from a stored link or export up to date, so that its inputs mean what they did when it was made."""

from estimator.scenario.scenario import Scenario


def migrated(scenario: Scenario) -> Scenario:
    """A scenario that turns packing off and names no padding is older than that key, when padding was always fixed."""
    if scenario.packing is False and not scenario.padding and "padding" not in scenario.auto:
        return scenario.but(padding="fixed")
    return scenario
