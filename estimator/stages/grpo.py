"""GRPO: a step is generation, log-probabilities, training, and refitting the engines with the new weights."""

from collections.abc import Sequence
from typing import NamedTuple

from estimator.base.arrays import maximum
from estimator.base.trail import Topic, formulas_of
from estimator.catalog.fitted import RlConstants
from estimator.layout.search import Found
from estimator.scenario.setup import Setup
from estimator.stages.generation import Generation, generation_of
from estimator.stages.training import Placement, Step, Training, forward_share, memory_and_time, predicted_seconds
from estimator.stages.workload import Passes, Tokens
from estimator.step.job import Batch, Job, Pins
from estimator.step.timing import time_of

formula = formulas_of(Topic.STEP)

SPLITS = 8  # async pools are tried at each eighth of the GPUs


class Round(NamedTuple):
    """One step's seconds."""

    generation: Generation
    learning: float
    refit: float
    seconds: float


@formula("Log-probabilities and training", "s", "derived")
def learning_seconds(
    modelled_seconds: float, rl_training_slowdown: float, rl_training_overhead_seconds: float
) -> float:
    return modelled_seconds * rl_training_slowdown + rl_training_overhead_seconds


@formula("Refit and offload", "s", "derived")
def refit_seconds(
    engine_bytes: float,
    frozen: float,
    scale_up_bytes_per_s: float,
    refit_link_share: float,
    refit_overhead_seconds: float,
) -> float:
    """Under adapters, the engines keep their base weights."""
    return refit_overhead_seconds + (1 - frozen) * engine_bytes / (scale_up_bytes_per_s * refit_link_share)


@formula("Weight sync between pools", "s", "derived")
def sync_seconds(refit_seconds: float, sync_share: float) -> float:
    return refit_seconds * sync_share


@formula("A colocated step", "s", "derived")
def colocated_seconds(
    floor_seconds: float, bulk_seconds: float, reward_seconds: float, learning_seconds: float, refit_seconds: float
) -> float:
    """The same GPUs do each phase in turn."""
    return floor_seconds + bulk_seconds + reward_seconds + learning_seconds + refit_seconds


@formula("An async step", "s", "derived")
def async_seconds(
    floor_seconds: float,
    bulk_seconds: float,
    reward_seconds: float,
    learning_seconds: float,
    sync_seconds: float,
    steps_in_flight: float,
) -> float:
    """The busier pool sets the pace, unless the steps in flight are too few to hide one step's whole journey.

    Engines that never pause decode the longest response alongside the rest.
    """
    return maximum(
        maximum(bulk_seconds, learning_seconds + sync_seconds),
        (maximum(floor_seconds, bulk_seconds) + reward_seconds + learning_seconds + sync_seconds) / steps_in_flight,
    )


@formulas_of(Topic.TOKENS)("Tokens generated and trained on", "token")
def rollout_tokens(
    steps: float, prompts_per_step: float, samples_per_prompt: float, prompt_len: float, response_len: float
) -> float:
    return steps * prompts_per_step * samples_per_prompt * (prompt_len + response_len)


class Grpo(Training):
    @classmethod
    def tokens(cls, setup: Setup) -> Tokens:
        drawn, data = setup.rollouts, setup.workload
        lengths = drawn.prompt_len, drawn.response_len
        trained = rollout_tokens(drawn.steps, drawn.prompts_per_step, drawn.samples_per_prompt, *lengths)
        return Tokens(trained, trained, data.attended_len or sum(lengths), filled_share=sum(lengths) / data.seq_len)

    @classmethod
    def passes(cls, setup: Setup) -> Passes:
        """The old policy's log-probabilities, and any reference's."""
        reference = setup.rollouts.kl_reference
        return Passes(1 + reference, int(reference and not setup.has_adapters), generating=1)

    def _batch(self) -> Batch:
        return Batch(self.setup.rollouts.prompts_per_step * self.setup.rollouts.samples_per_prompt, "ragged")

    def jobs(self, gpus: int, pins: Pins) -> list[Job]:
        return [self.job(count, pins) for count in self._training_pools(gpus)]

    def _training_pools(self, gpus: int) -> list[int]:
        setup = self.setup
        if setup.rollouts.placement == "colocated":
            return [gpus]
        if setup.rollouts.generation_gpus:
            pools = {gpus - setup.rollouts.generation_gpus}
        else:
            grain = setup.cluster.gpus_per_node if gpus >= 2 * setup.cluster.gpus_per_node else 1
            pools = {grain * round(gpus * part / SPLITS / grain) for part in range(1, SPLITS)}
            pools.add(self.pins.unit * max(1, round(gpus / 2 / self.pins.unit)))
        return sorted(count for count in pools if 0 < count < gpus)

    def place(self, gpus: int, searched: Sequence[tuple[Job, Found]]) -> Placement:
        """Of the splits between pools, the fastest that fits; if none does, the one that comes closest."""
        ranked = []
        for job, (layout, fits, has_headroom, needed) in searched:
            timed = self.round(gpus, job, time_of(job, layout).modelled, self.fit.rl)
            engine = timed.generation
            needed = needed if engine.fits else max(needed, engine.needed_bytes)
            placement = Placement(gpus, job, layout, fits and engine.fits, has_headroom and engine.fits, needed)
            ranked.append(
                (
                    (not placement.fits, not placement.has_headroom, timed.seconds if placement.fits else needed),
                    placement,
                )
            )
        return min(ranked, key=lambda entry: entry[0])[1]

    def round(self, gpus: int, job: Job, modelled_seconds: float, fitted: RlConstants) -> Round:
        setup, colocated = self.setup, self.setup.rollouts.placement == "colocated"
        generation = generation_of(setup, job, gpus if colocated else gpus - job.hardware.gpus, fitted)
        learning = learning_seconds(modelled_seconds, fitted.rl_training_slowdown, fitted.rl_training_overhead_seconds)
        link = job.hardware.scale_up_bytes_per_s
        refit = refit_seconds(
            generation.engine_bytes, job.options.frozen, link, fitted.refit_link_share, fitted.refit_overhead_seconds
        )
        phases = generation.floor_seconds, generation.bulk_seconds, setup.rollouts.reward_seconds, learning
        if colocated:
            return Round(generation, learning, refit, colocated_seconds(*phases, refit))
        sync = sync_seconds(refit, fitted.sync_share)
        return Round(generation, learning, sync, async_seconds(*phases, sync, setup.rollouts.steps_in_flight))

    def step(self, placement: Placement) -> Step:
        job, layout = placement.job, placement.layout
        memory, time = memory_and_time(job, layout)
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
            "Reward": self.setup.rollouts.reward_seconds,
        }
        scoring = forward_share(job)
        seconds = {name: waited * value / sum(sources.values()) for name, value in sources.items()} | {
            "Log-probabilities": timed.learning * scoring,
            "Training": timed.learning * (1 - scoring),
            "Weight refit": timed.refit,
        }
        return {name: value / timed.seconds for name, value in seconds.items()}
