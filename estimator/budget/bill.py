"""The rest of the bill: energy, storage and other costs. Each cost is off until the user gives its price."""

from typing import NamedTuple

from estimator.base.parsing import cost_lines
from estimator.budget import cost
from estimator.budget.reliability import checkpoint_size
from estimator.budget.totals import Amounts
from estimator.scenario.setup import Setup
from estimator.stages.workload import Work


class Extras(NamedTuple):
    energy_kwh: float | None
    co2_kg: float | None
    electricity_usd: float | None
    storage_usd: float | None
    other_usd: dict[str, float]
    total_usd: float | None  # None where the GPUs are rented at an unknown price, or nothing has one


def extras_of(setup: Setup, work: Work, amounts: Amounts) -> Extras:
    bill, gpu, each = setup.bill, setup.cluster.accelerator, setup.money.usd_each
    energy = emitted = electricity = storage = total = None
    if gpu and gpu.board_watts:
        energy = cost.energy_kwh(amounts.gpu_hours, gpu.board_watts, bill.pue)
        emitted = cost.co2_kg(energy, bill.grid_g_per_kwh)
        if bill.electricity_per_kwh is not None:
            electricity = cost.electricity_usd(energy, bill.electricity_per_kwh, each)
    if bill.storage_per_tb_month is not None:
        size = checkpoint_size(setup, work.options)
        storage = cost.storage_usd(
            bill.checkpoints_kept or 0, size, amounts.wall_hours, bill.storage_per_tb_month, each
        )
    other = {name: amount * each for name, amount in cost_lines(bill.other_costs or "").items()}
    if amounts.cost_usd is not None or (setup.cluster.owned and (electricity is not None or storage or other)):
        total = cost.total_usd(amounts.cost_usd or 0, electricity or 0, storage or 0, sum(other.values()))
    return Extras(energy, emitted, electricity, storage, other, total)
