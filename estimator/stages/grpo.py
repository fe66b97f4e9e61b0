"""GRPO: a step is generation, log-probabilities, training, and refitting the engines with the new weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from estimator.arrays import Num, maximum
from estimator.layout.job import Batch, Job, Layout
from estimator.layout.memory import memory_of
from estimator.layout.search import Found
from estimator.layout.share import share_of
from estimator.layout.step import step_of
from estimator.stages.generation import Generation, generation_of
from estimator.stages.training import Placement, Step, Training, forward_share, predicted_seconds
from estimator.trail import formula

SPLITS = 8  # async pools are tried at each eighth of the GPUs


class Round(NamedTuple):
    """One step's seconds."""

    generation: Generation
    learning: float
    refit: float
    seconds: float


@formula("Log-probabilities and training", "s", "rl-model")
def learning_seconds(modelled_seconds: Num, rl_training_slowdown: Num, rl_training_overhead_seconds: Num) -> Num:
    return modelled_seconds * rl_training_slowdown + rl_training_overhead_seconds


@formula("Refit and offload", "s", "rl-model")
def refit_seconds(
    engine_bytes: Num, frozen: Num, scale_up_bytes_per_s: Num, refit_link_share: Num, refit_overhead_seconds: Num
) -> Num:
    """Under adapters, the engines keep their base weights."""
    return refit_overhead_seconds + (1 - frozen) * engine_bytes / (scale_up_bytes_per_s * refit_link_share)


@formula("Weight sync between pools", "s", "rl-model")
def sync_seconds(refit_seconds: Num, sync_share: Num) -> Num:
    return refit_seconds * sync_share


@formula("A colocated step", "s", "rl-model")
def colocated_seconds(
    floor_seconds: Num, bulk_seconds: Num, reward_seconds: Num, learning_seconds: Num, refit_seconds: Num
) -> Num:
    """The same GPUs do each phase in turn."""
    return floor_seconds + bulk_seconds + reward_seconds + learning_seconds + refit_seconds


@formula("An async step", "s", "rl-model")
def async_seconds(
    floor_seconds: Num,
    bulk_seconds: Num,
    reward_seconds: Num,
    learning_seconds: Num,
    sync_seconds: Num,
    steps_in_flight: Num,
) -> Num:
    """The busier pool sets the pace, unless the steps in flight are too few to hide one step's whole journey.

    Engines that never pause decode the longest response alongside the rest.
    """
    return maximum(
        maximum(bulk_seconds, learning_seconds + sync_seconds),
        (maximum(floor_seconds, bulk_seconds) + reward_seconds + learning_seconds + sync_seconds) / steps_in_flight,
    )


class Grpo(Training):
    def _batch(self) -> Batch:
        return Batch(self.setup.prompts_per_step * self.setup.samples_per_prompt, "ragged")

    def jobs(self, gpus: int, pins: Layout) -> list[Job]:
        return [self.job(count, pins) for count in self._training_pools(gpus)]

    def _training_pools(self, gpus: int) -> list[int]:
        setup = self.setup
        if setup.placement == "colocated":
            return [gpus]
        if setup.generation_gpus:
            pools = {gpus - setup.generation_gpus}
        else:
            grain = setup.gpus_per_node if gpus >= 2 * setup.gpus_per_node else 1
            pools = {grain * round(gpus * part / SPLITS / grain) for part in range(1, SPLITS)}
            pools.add(self.pins.unit * max(1, round(gpus / 2 / self.pins.unit)))
        return sorted(count for count in pools if 0 < count < gpus)

    def place(self, gpus: int, searched: Sequence[tuple[Job, Found]]) -> Placement:
        """Of the splits between pools, the fastest that fits; if none does, the one that comes closest."""
        ranked = []
        for job, (layout, fits, roomy, needed) in searched:
            timed = self.round(gpus, job, step_of(job, layout, share_of(job, layout)).modelled, self.fit.rl)
            engine = timed.generation
            needed = needed if engine.fits else max(needed, engine.needed_bytes)
            placement = Placement(gpus, job, layout, fits and engine.fits, roomy and engine.fits, needed)
            ranked.append(
                ((not placement.fits, not placement.roomy, timed.seconds if placement.fits else needed), placement)
            )
        return min(ranked, key=lambda entry: entry[0])[1]

    def round(self, gpus: int, job: Job, modelled_seconds: float, k: Any) -> Round:
        """`k` holds the fitted GRPO constants."""
        setup, colocated = self.setup, self.setup.placement == "colocated"
        generation = generation_of(setup, job, gpus if colocated else gpus - job.cluster.gpus, k)
        learning = learning_seconds(modelled_seconds, k.rl_training_slowdown, k.rl_training_overhead_seconds)
        link = job.cluster.scale_up_bytes_per_s
        refit = refit_seconds(
            generation.engine_bytes, job.method.frozen, link, k.refit_link_share, k.refit_overhead_seconds
        )
        phases = generation.floor_seconds, generation.bulk_seconds, setup.reward_seconds, learning
        if colocated:
            return Round(generation, learning, refit, colocated_seconds(*phases, refit))
        sync = sync_seconds(refit, k.sync_share)
        return Round(generation, learning, sync, async_seconds(*phases, sync, setup.steps_in_flight))

    def step(self, placement: Placement) -> Step:
        job, layout = placement.job, placement.layout
        share = share_of(job, layout)
        memory, time = memory_of(job, layout, share), step_of(job, layout, share)
        timed = self.round(placement.gpus, job, time.modelled, self.fit.rl)
        tokens, floor = self._tokens_and_floor(placement)
        seconds = predicted_seconds(timed.seconds, 1, floor)
        return Step(tokens, seconds, self._phases(job, timed), memory, time, timed.generation)

    def _phases(self, job: Job, timed: Round) -> dict[str, float]:
        """In async, generation and reward count only as long as the trainer waits for them."""
        waited = max(0, timed.seconds - timed.learning - timed.refit)
        sources = {
            "Generation: longest response": timed.generation.floor_seconds,
            "Generation: the rest": timed.generation.bulk_seconds,
            "Reward": self.setup.reward_seconds,
        }
        scoring = forward_share(job)
        seconds = {name: waited * value / sum(sources.values()) for name, value in sources.items()} | {
            "Log-probabilities": timed.learning * scoring,
            "Training": timed.learning * (1 - scoring),
            "Weight refit": timed.refit,
        }
        return {name: value / timed.seconds for name, value in seconds.items()}
