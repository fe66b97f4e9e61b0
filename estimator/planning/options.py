"""The accelerators and counts on which a job fits and meets a deadline and a budget at P90.

Each accelerator climbs a ladder of doublings, all in one search per rung. Around the rung that first meets the
deadline, and the one that first passes the budget, the counts in between are tried too.
"""

from collections.abc import Iterator
from typing import NamedTuple

from estimator import catalog
from estimator.answer.cautions import assumed_figures
from estimator.answer.result import Estimate, estimate, estimate_all
from estimator.base.errors import InputError
from estimator.base.figures import duration, usd
from estimator.calculation import prepare
from estimator.evidence.benchmarks import current_fit
from estimator.planning.reservation import NEEDED
from estimator.planning.terms import Terms
from estimator.scenario.keys import PILOT
from estimator.scenario.resolve import resolve
from estimator.scenario.scenario import Scenario
from estimator.stages import sizing
from estimator.stages.training import Training

FASTER_RUNGS = 2  # shown past the first that meets the deadline, where no budget ends the climb
LEAST_GAIN = 0.9  # a doubling must bring the time below this share, or the climb ends
MOST_BETWEEN, FEW_NODES = 7, 8
BEST_P90_MFU = 0.6  # of the precision's peak. No estimate reaches it, so fewer GPUs than it needs are not tried


class Plan(NamedTuple):
    options: list[Estimate]  # cheapest first, those without a price last
    nearest_miss: Estimate | None  # only where there are no options
    advice: str  # what would have to give


def safe_hours(result: Estimate) -> float:
    """At P90. A typed MFU has no range, so its central figure stands in."""
    return result.wall_hours_p90 or result.wall_hours


def safe_cost(result: Estimate) -> float | None:
    return result.cost_usd_p90 or result.cost_usd


def is_thin(result: Estimate) -> bool:
    return bool((result.working.outlook and result.working.outlook.spread.thin) or assumed_figures(result.working))


def frontier(options: list[Estimate]) -> list[Estimate]:
    """The priced options that no other beats on both time and cost, fastest first."""
    found: list[Estimate] = []
    for option in sorted(options, key=safe_hours):
        if (dollars := safe_cost(option)) is not None and (not found or dollars < (safe_cost(found[-1]) or 0)):
            found.append(option)
    return found


def _overruns(result: Estimate, terms: Terms) -> tuple[float, float]:
    """Time and cost over their limits."""
    time = safe_hours(result) / (24 * terms.deadline_days) if terms.deadline_days else 0
    return time, (safe_cost(result) or 0) / terms.budget_usd if terms.budget_usd else 0


class _Climb:
    """One accelerator's counts."""

    def __init__(self, stage: Training, terms: Terms) -> None:
        setup = stage.setup
        self.scenario, self.terms = setup.scenario, terms
        self.tried: list[Estimate] = []
        usual = [gpus for gpus in sizing.usual_counts(setup) if gpus % stage.pins.unit == 0]
        cap = terms.max_gpus or usual[-1] if usual else 0
        whole_cap = cap - cap % setup.cluster.gpus_per_node if 0 < cap <= sizing.most_gpus(setup) else 0
        self.counts = sorted({gpus for gpus in [*usual, whole_cap] if 0 < gpus <= cap})
        peak = (
            (stage.gpu.peak_tflops(setup.cluster.precision) or 0)
            * 1e12
            * (1 if setup.margins.mfu_pct else BEST_P90_MFU)
        )
        timely = stage.work.total_flops / (peak * 86400 * terms.deadline_days) if terms.deadline_days else 0
        self.least = max(sizing.least_gpus(stage), timely)
        unit, self.few_nodes = stage.pins.unit, FEW_NODES * setup.cluster.gpus_per_node
        rungs = [gpus for gpus in self.counts if (gpus // unit).bit_count() == 1 or gpus == self.counts[-1]]
        self.rungs = [gpus for gpus in rungs if gpus >= self.least] or rungs[-1:]

    def next_rung(self) -> list[int]:
        fitting = [result for result in self.tried if result.fits]
        overruns = [_overruns(result, self.terms) for result in fitting]
        stalled = len(fitting) > 1 and safe_hours(fitting[-1]) > LEAST_GAIN * safe_hours(fitting[-2])
        too_dear = len(fitting) > 1 and overruns[-1][1] > max(1, overruns[-2][1])
        enough = not self.terms.budget_usd and sum(time <= 1 for time, _ in overruns) > FASTER_RUNGS
        rung, self.rungs = self.rungs[:1], self.rungs[1:]
        return [] if stalled or too_dear or enough else rung

    def between(self) -> list[int]:
        """Every count of a few nodes or less, where each changes what fits; and those near a change of verdict."""
        tried = {result.gpus for result in self.tried}
        small = [gpus for gpus in self.counts if self.least <= gpus <= min(self.few_nodes, max(tried, default=0))]
        return sorted({*small, *self._near_a_change()} - tried)

    def _near_a_change(self) -> Iterator[int]:
        below, before = 0, (False, True)
        for result in self.tried:
            time, dollars = _overruns(result, self.terms)
            verdict = (bool(result.fits) and time <= 1, dollars <= 1)
            if verdict != before and (all(verdict) or before[1] > verdict[1]) and (below or all(verdict)):
                hopeful = max(self.least, 0.8 * time * result.gpus)  # halving a cluster gains less than that
                counts = [gpus for gpus in self.counts if below < gpus < result.gpus and gpus >= hopeful]
                yield from sorted(counts, key=lambda gpus: -(gpus & -gpus))[:MOST_BETWEEN]
            below, before = result.gpus, verdict


def _climbs(scenario: Scenario, terms: Terms) -> list[_Climb]:
    if not (terms.deadline_days or terms.budget_usd):
        raise InputError("give a deadline, a budget or both", "deadline_days", "budget_usd")
    if scenario.gpus or scenario.peak_tflops:
        raise InputError(
            "a plan chooses the hardware; narrow it with only and max_gpus", "gpus" if scenario.gpus else "peak_tflops"
        )
    if not scenario.gpu and (own := [name for name in ("price", *PILOT) if name in scenario.typed]):
        raise InputError("belongs to one accelerator: name its gpu, or use prices for rates", own[0])
    for field, names in (("only", terms.only_gpus), ("prices", terms.own_prices)):
        for name in names:
            catalog.accelerator(name, field)
    rentable = [gpu.id for gpu in catalog.accelerators().values() if gpu.rentable]
    prepared, refusals = [], []
    for gpu in [scenario.gpu] if scenario.gpu else terms.only_gpus or rentable:
        try:
            prepared.append(
                prepare(resolve(scenario.but(gpu=gpu, price=terms.own_prices.get(gpu, scenario.price))), current_fit())
            )
        except InputError as error:
            refusals.append(error)
    if not prepared:
        raise refusals[0]
    if terms.budget_usd and not (
        prepared := [working for working in prepared if working.setup.cluster.price is not None]
    ):
        raise InputError("none of these accelerators has a price to hold against the budget; give yours", "prices")
    return [_Climb(working.stage, terms) for working in prepared if working.stage]


def _try(wanted: dict[_Climb, list[int]]) -> None:
    by_gpu = {climb.scenario.gpu: climb for climb in wanted}
    for result in estimate_all([climb.scenario.but(gpus=gpus) for climb, counts in wanted.items() for gpus in counts]):
        by_gpu[result.gpu].tried.append(result)


def plan_for(scenario: Scenario, terms: Terms) -> Plan:
    climbs = _climbs(scenario, terms)
    while wanted := {climb: rung for climb in climbs if (rung := climb.next_rung())}:
        _try(wanted)
    _try({climb: climb.between() for climb in climbs})
    tried = [result for climb in climbs for result in climb.tried]
    if not tried:
        estimate(climbs[0].scenario)  # raises the cause, where the job itself is at fault
        raise InputError("no allowed count keeps what is pinned", "max_gpus")
    fitting = [result for result in tried if result.fits]
    options = [result for result in fitting if max(_overruns(result, terms)) <= 1]
    if options:
        return Plan(sorted(options, key=lambda one: (one.cost_usd is None, one.cost_usd, one.wall_hours)), None, "")
    if not fitting:
        miss = min(tried, key=lambda one: (one.memory_reserved_gib or 0) / catalog.accelerator(one.gpu or "").memory_gb)
        return Plan([], miss, "No allowed count fits the job in memory. Allow more GPUs or larger ones.")
    miss = min(fitting, key=lambda one: sorted(_overruns(one, terms), reverse=True))
    return Plan([], miss, _advice(miss, terms))


def _advice(miss: Estimate, terms: Terms) -> str:
    time, dollars = _overruns(miss, terms)
    needs = [f"a deadline of {duration(safe_hours(miss))}"] * (time > 1)
    needs += [f"a budget of {usd(safe_cost(miss))}"] * (dollars > 1)
    return (
        f"Nothing meets the limits. The nearest miss, {miss.gpus:,} × {miss.setup.gpu_name}, needs "
        f"{' and '.join(needs)}, or a job {max(time, dollars):.2f} times smaller."
    )


def is_reservation(terms: Terms) -> bool:
    return terms.question == "reservation" or any(name in terms.typed for name in NEEDED)
