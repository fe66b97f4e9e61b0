"""A job against a vendor's offer of so many GPUs for so many days."""

from typing import NamedTuple

from estimator.arrays import Num
from estimator.errors import InputError
from estimator.planning.terms import Terms
from estimator.result import Estimate, estimate
from estimator.scenario import Scenario
from estimator.trail import formula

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
def reserved_hours(reserved_gpus: Num, spare_nodes: Num, gpus_per_node: Num, reserved_days: Num) -> Num:
    return (reserved_gpus + spare_nodes * gpus_per_node) * reserved_days * 24


@formula("Committed bill", "USD")
def bill_usd(reserved_hours: Num, reserved_price: Num) -> Num:
    return reserved_hours * reserved_price


@formula("Share of the bill that the job uses", "share")
def used_share(gpu_hours: Num, reserved_hours: Num) -> Num:
    return gpu_hours / reserved_hours


@formula("Days left over", "day")
def days_left(reserved_days: Num, wall_hours: Num) -> Num:
    return reserved_days - wall_hours / 24


@formula("Days left over at P90", "day")
def days_left_p90(reserved_days: Num, wall_hours_p90: Num) -> Num:
    return reserved_days - wall_hours_p90 / 24


@formula("Utilisation at which it beats on-demand", "share")
def break_even(bill_usd: Num, reserved_gpus: Num, reserved_days: Num, price: Num) -> Num:
    """Of the working GPUs. On demand, no spares are paid for."""
    return bill_usd / (reserved_gpus * reserved_days * 24 * price)


def reservation_of(scenario: Scenario, terms: Terms) -> Reservation:
    if missing := [name for name in NEEDED if name not in terms.typed]:
        raise InputError("a reservation needs its GPUs, days and rate", *missing)
    gpus, days = terms.reserved_gpus or 0, terms.reserved_days
    judges = (scenario.reward_gpus or 0) if scenario.stage == "grpo" else 0
    if gpus <= judges:
        raise InputError(f"leaves none to train beside the {judges:,} reward GPUs", "reserved_gpus")
    result = estimate(scenario, gpus=gpus - judges)
    if terms.spare_nodes and not result.working.setup.gpus_per_node:
        raise InputError("is needed to bill spare nodes", "gpus_per_node")
    hours = reserved_hours(gpus, terms.spare_nodes or 0, result.working.setup.gpus_per_node or 0, days)
    bill = bill_usd(hours, terms.reserved_price)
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
