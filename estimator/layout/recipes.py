"""Published layouts that are known to have fitted, and when they speak for a job."""

from typing import Any

from estimator import catalog
from estimator.catalog.schema import Recipe
from estimator.layout.job import Layout, pins_of
from estimator.resolve import Setup

AXES = ("tp", "pp", "cp", "ep")
# What a recipe is taken to have used where it does not say: the settings that prove least.
UNSTATED = {"micro_batch": 1, "sharding": 1, "recompute": 2, "lora_rank": 16}


def published(setup: Setup) -> list[Recipe]:
    """Those for the same model, GPU, stage and tuning, at this length or more; fewest GPUs first."""
    if not (setup.entry and setup.accelerator) or setup.stage == "pretrain":
        return []
    if setup.entry.team or setup.accelerator.team:
        return []  # an override may be another shape or card under the same id
    recipes = catalog.recipes().get((setup.entry.id, setup.accelerator.id, setup.stage, setup.tuning), [])
    return [recipe for recipe in recipes if recipe.seq_len >= setup.seq_len]


def covering(setup: Setup) -> list[Recipe]:
    return [recipe for recipe in published(setup) if recipe.proves_fit]


def axes_of(recipe: Recipe) -> dict[str, int]:
    return {axis: getattr(recipe, axis) or 1 for axis in AXES}


def verifies(recipe: Recipe, gpus: int, layout: Layout) -> bool:
    return gpus == recipe.gpus and all(getattr(layout, axis) == size for axis, size in axes_of(recipe).items())


def vouches(recipe: Recipe, setup: Setup) -> bool:
    """Whether the user's pins leave room for the recipe's layout, and none of them raises memory."""
    pins, own = pins_of(setup), pins_of(recipe)._asdict() | {"lora_rank": recipe.lora_rank}
    used: dict[str, Any] = {name: default if own[name] is None else own[name] for name, default in UNSTATED.items()}
    return (
        all(getattr(pins, axis) in (None, size) for axis, size in axes_of(recipe).items())
        and (pins.micro_batch or 1) <= used["micro_batch"]
        and (pins.vp or 1) == 1
        and (pins.sharding is None or pins.sharding >= used["sharding"])
        and (pins.recompute is None or pins.recompute >= used["recompute"])
        and pins.loss != 0
        and (setup.lora_rank or 0) <= used["lora_rank"]
        and setup.mtp_depth <= (setup.entry.mtp_depth if setup.entry else 0)
    )
