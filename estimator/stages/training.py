"""The stages that train on a dataset: a step is one batch through the model, after any passes that score it."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

from estimator.base.arrays import maximum, minimum
from estimator.base.trail import Topic, formulas_of
from estimator.catalog.fitted import Fit, Traits
from estimator.catalog.schema import Accelerator
from estimator.layout.search import Found
from estimator.scenario.setup import Setup
from estimator.stages.generation import Generation
from estimator.stages.workload import Passes, Tokens, Work, dataset_tokens
from estimator.step.correction import correction_for
from estimator.step.job import Batch, Job, Layout, Pins, hardware_of
from estimator.step.memory import Memory, memory_of
from estimator.step.share import share_of
from estimator.step.timing import StepTime, step_of

formula = formulas_of(Topic.STEP)

POST_TRAINING_BATCH = 128
HEADROOM_SHARE = 0.1  # of the card, which post-training keeps free where it can


class Placement(NamedTuple):
    """A job on a number of GPUs. `job` is the part that trains."""

    gpus: int
    job: Job
    layout: Layout
    fits: bool
    has_headroom: bool  # it also leaves the job's spare share of the card
    needed_bytes: float


class Step(NamedTuple):
    """All that schedule and cost know of a stage, and the parts that pages show."""

    tokens: float
    seconds: float
    phases: dict[str, float]  # shares of the step
    memory: Memory
    training: StepTime
    generation: Generation | None = None


@formula("Default batch", "token", "deepseek-llm")
def batch_tokens(total_flops: float) -> float:
    """DeepSeek's rule, but no more than the 16M tokens that Llama 3.1 405B used."""
    return minimum(0.292 * total_flops**0.3271, 2**24)


@formula("Tokens in a step", "token")
def step_tokens(global_batch: float, seq_len: float, filled_share: float) -> float:
    return global_batch * seq_len * filled_share


@formula("A step at the hardware's peak", "s")
def peak_step_seconds(
    step_tokens: float, exact_flops_per_token: float, gpus: float, peak_flops: float, precision_gain: float
) -> float:
    return step_tokens * exact_flops_per_token / (gpus * peak_flops * precision_gain)


@formula("Predicted step time", "s", "derived")
def predicted_seconds(modelled_seconds: float, correction: float, peak_step_seconds: float) -> float:
    """Corrected by what the model misses on similar measured runs, and never past the hardware's peak."""
    return maximum(modelled_seconds * correction, peak_step_seconds)


class Training:
    """Supervised tuning. The other stages change what they must of it."""

    def __init__(self, setup: Setup, work: Work, gpu: Accelerator, fit: Fit) -> None:
        self.setup, self.work, self.gpu, self.fit = setup, work, gpu, fit
        self.constants = fit.constants_for(setup.stack.framework, gpu)
        self.pins = Pins.of(setup.stack)
        self.batch = self._batch()
        hand_set = setup.cluster.gpus and any(pin is not None for pin in self.pins)
        self.headroom_share = 0 if setup.stage.pretrains or hand_set else HEADROOM_SHARE

    @classmethod
    def tokens(cls, setup: Setup) -> Tokens:
        return dataset_tokens(setup)

    @classmethod
    def passes(cls, setup: Setup) -> Passes:
        return Passes()

    def _batch(self) -> Batch:
        """Both sides of a pair share a micro-batch."""
        typed, sides = self.setup.stack.global_batch, self.setup.stage.sides
        return Batch(typed, "pinned", sides) if typed else Batch(self._usual_batch(), "about", sides)

    def _usual_batch(self) -> int:
        return POST_TRAINING_BATCH

    def job(self, gpus: int, pins: Pins) -> Job:
        cluster = self.setup.cluster
        hardware = hardware_of(self.gpu, gpus, cluster.precision, cluster.gpus_per_node, cluster.network_gbit_per_node)
        return Job(self.work.model, self.work.options, hardware, self.constants, self.batch, pins, self.headroom_share)

    def jobs(self, gpus: int, pins: Pins) -> list[Job]:
        """The searches that it takes to place this stage on so many GPUs."""
        return [self.job(gpus, pins)]

    def place(self, gpus: int, searched: Sequence[tuple[Job, Found]]) -> Placement:
        ((job, found),) = searched
        return Placement(gpus, job, *found)

    def traits(self, gpus: int) -> Traits:
        """A model is known by its exact size, so that its config.json and its catalog entry are the same model."""
        setup, shape = self.setup, self.setup.model.architecture
        return Traits(
            setup.stack.framework,
            self.gpu.id,
            self.gpu.generation,
            str(shape.total_params),
            shape.kind,
            "bf16" if setup.cluster.precision == "fp16" else setup.cluster.precision,
            setup.approach.tuning,
            math.log2(shape.active_params),
            math.log2(shape.total_params / shape.active_params),
            math.log2(setup.workload.seq_len),
            math.log2(gpus),
            self.work.options.software_age_years,
        )

    def _tokens_and_floor(self, placement: Placement) -> tuple[float, float]:
        options, hardware = placement.job.options, placement.job.hardware
        tokens = step_tokens(placement.layout.global_batch, options.seq_len, options.filled_share)
        exact = self.work.exact_flops_per_token
        return tokens, peak_step_seconds(tokens, exact, placement.gpus, hardware.peak_flops, hardware.precision_gain)

    def step(self, placement: Placement) -> Step:
        memory, time = memory_and_time(placement.job, placement.layout)
        tokens, floor = self._tokens_and_floor(placement)
        seconds = predicted_seconds(time.modelled, correction_for(self.fit, self.traits(placement.gpus)), floor)
        reference = forward_share(placement.job)
        phases = {"Reference pass": reference, "Training": 1 - reference} if reference else {"Training": 1.0}
        return Step(tokens, seconds, phases, memory, time)


class Pretraining(Training):
    def _usual_batch(self) -> int:
        return max(1, round(batch_tokens(self.work.total_flops) / self.setup.workload.seq_len))


class Preference(Training):
    @classmethod
    def passes(cls, setup: Setup) -> Passes:
        """Under adapters the frozen base is the reference, so no copy is held."""
        if setup.scoring.precomputed_reference:
            return Passes(1 / max(1, setup.workload.epochs))
        return Passes(1, int(not setup.has_adapters))


def memory_and_time(job: Job, layout: Layout) -> tuple[Memory, StepTime]:
    """Of one layout, in plain numbers."""
    share = share_of(job, layout)
    return cast(Memory, memory_of(job, layout, share)), cast(StepTime, step_of(job, layout, share))


def forward_share(job: Job) -> float:
    """Of the passes over a token, the share that only scores it."""
    options = job.options
    return options.reference_passes / (3 - options.frozen + options.reference_passes)
