"""A job against a vendor's offer of so many GPUs for so many days."""

from typing import NamedTuple

from estimator.answer.result import Estimate, estimate
from estimator.base.errors import InputError
from estimator.base.trail import Topic, formulas_of
from estimator.planning.terms import Terms
from estimator.scenario.scenario import Scenario
from estimator.scenario.stages import stage_of

formula = formulas_of(Topic.COST)

NEEDED = ("reserved_gpus", "reserved_days", "reserved_price")


class Reservation(NamedTuple):
    result: Estimate  # the job on the reserved GPUs, at the on-demand price
    terms: Terms
    reserved_hours: float
    bill_usd: float
    used_share: float
    days_left: float  # negative when short
    days_left_p90: float | None
    break_even: float | None

    def figures(self) -> dict[str, float | None]:
        return {f"reservation_{name.removeprefix('reserved_')}": getattr(self, name) for name in self._fields[2:]}


@formula("Reserved GPU-hours, spares included", "GPU-hour")
def reserved_hours(reserved_gpus: float, spare_nodes: float, gpus_per_node: float, reserved_days: float) -> float:
    return (reserved_gpus + spare_nodes * gpus_per_node) * reserved_days * 24


@formula("Committed bill", "USD")
def bill_usd(reserved_hours: float, reserved_price: float) -> float:
    return reserved_hours * reserved_price


@formula("Share of the bill that the job uses", "share")
def used_share(gpu_hours: float, reserved_hours: float) -> float:
    return gpu_hours / reserved_hours


@formula("Days left over", "day")
def days_left(reserved_days: float, wall_hours: float) -> float:
    return reserved_days - wall_hours / 24


@formula("Days left over at P90", "day")
def days_left_p90(reserved_days: float, wall_hours_p90: float) -> float:
    return reserved_days - wall_hours_p90 / 24


@formula("Utilisation at which it beats on-demand", "share")
def break_even(bill_usd: float, reserved_gpus: float, reserved_days: float, price: float) -> float:
    """Of the working GPUs. On demand, no spares are paid for."""
    return bill_usd / (reserved_gpus * reserved_days * 24 * price)


def reservation_of(scenario: Scenario, terms: Terms) -> Reservation:
    if missing := [name for name in NEEDED if name not in terms.typed]:
        raise InputError("a reservation needs its GPUs, days and rate", *missing)
    gpus, days = terms.reserved_gpus or 0, terms.reserved_days or 0
    judges = (scenario.reward_gpus or 0) if "reward_gpus" in stage_of(scenario.typed).keys else 0
    if gpus <= judges:
        raise InputError(f"leaves none to train beside the {judges:,} reward GPUs", "reserved_gpus")
    result = estimate(scenario, gpus=gpus - judges)
    if terms.spare_nodes and not result.setup.cluster.gpus_per_node:
        raise InputError("is needed to bill spare nodes", "gpus_per_node")
    hours = reserved_hours(gpus, terms.spare_nodes or 0, result.setup.cluster.gpus_per_node or 0, days)
    bill = bill_usd(hours, terms.reserved_price or 0)
    return Reservation(
        result,
        terms,
        hours,
        bill,
        used_share(result.gpu_hours, hours),
        days_left(days, result.wall_hours),
        days_left_p90(days, result.wall_hours_p90) if result.wall_hours_p90 else None,
        break_even(bill, gpus, days, result.price) if result.price else None,
    )
