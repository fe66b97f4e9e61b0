"""Pretraining, SFT and DPO: a step is one batch through the model, after DPO's reference pass."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from estimator.arrays import Num, maximum, minimum
from estimator.catalog.schema import Accelerator
from estimator.correction import Traits, traits_of
from estimator.fitted import Fit
from estimator.layout.job import Batch, Job, Layout, cluster_of, pins_of
from estimator.layout.memory import Memory, memory_of
from estimator.layout.search import Found
from estimator.layout.share import share_of
from estimator.layout.step import StepTime, step_of
from estimator.resolve import Setup
from estimator.stages.workload import Workload
from estimator.trail import formula

POST_TRAINING_BATCH = 128
SPARE_SHARE = 0.1  # of the card, which post-training keeps free where it can


class Placement(NamedTuple):
    """A job on a number of GPUs. `job` is the part that trains."""

    gpus: int
    job: Job
    layout: Layout
    fits: bool
    roomy: bool  # it also leaves the job's spare share of the card
    needed_bytes: float


class Step(NamedTuple):
    """All that schedule and cost know of a stage, and the parts that pages show."""

    tokens: float
    seconds: float
    phases: dict[str, float]  # shares of the step
    memory: Memory
    training: StepTime
    generation: Any = None  # estimator.stages.generation.Generation


@formula("Default batch", "token", "deepseek-llm")
def batch_tokens(total_flops: Num) -> Num:
    """DeepSeek's rule, but no more than the 16M tokens that Llama 3.1 405B used."""
    return minimum(0.292 * total_flops**0.3271, 2**24)


@formula("Tokens in a step", "token")
def step_tokens(global_batch: Num, seq_len: Num, filled_share: Num) -> Num:
    return global_batch * seq_len * filled_share


@formula("A step at the hardware's peak", "s")
def peak_step_seconds(
    step_tokens: Num, exact_flops_per_token: Num, gpus: Num, peak_flops: Num, precision_gain: Num
) -> Num:
    return step_tokens * exact_flops_per_token / (gpus * peak_flops * precision_gain)


@formula("Predicted step time", "s", "step-model")
def predicted_seconds(modelled_seconds: Num, correction: Num, peak_step_seconds: Num) -> Num:
    """Corrected by what the model misses on similar measured runs, and never past the hardware's peak."""
    return maximum(modelled_seconds * correction, peak_step_seconds)


class Training:
    def __init__(self, setup: Setup, work: Workload, gpu: Accelerator, fit: Fit) -> None:
        self.setup, self.work, self.gpu, self.fit = setup, work, gpu, fit
        self.constants = fit.constants_for(setup.framework, gpu)
        self.pins = pins_of(setup)
        self.batch = self._batch()
        hand_set = setup.gpus and any(pin is not None for pin in self.pins)
        self.spare_share = 0 if setup.stage == "pretrain" or hand_set else SPARE_SHARE

    def _batch(self) -> Batch:
        """Both sides of a DPO pair share a micro-batch."""
        setup = self.setup
        least = 2 if setup.stage == "dpo" else 1
        if setup.global_batch:
            return Batch(setup.global_batch, "pinned", least)
        if setup.stage == "pretrain":
            return Batch(max(1, round(batch_tokens(self.work.total_flops) / setup.seq_len)), "about")
        return Batch(POST_TRAINING_BATCH, "about", least)

    def job(self, gpus: int, pins: Layout) -> Job:
        cluster = cluster_of(self.setup, self.gpu, gpus)
        return Job(self.work.body, self.work.method, cluster, self.constants, self.batch, pins, self.spare_share)

    def jobs(self, gpus: int, pins: Layout) -> list[Job]:
        """The searches that it takes to place this stage on so many GPUs."""
        return [self.job(gpus, pins)]

    def place(self, gpus: int, searched: Sequence[tuple[Job, Found]]) -> Placement:
        ((job, found),) = searched
        return Placement(gpus, job, *found)

    def traits(self, gpus: int) -> Traits:
        return traits_of(self.setup, gpus, self.work.method.software_age_years)

    def _tokens_and_floor(self, placement: Placement) -> tuple[float, float]:
        _, method, cluster, *_ = placement.job
        tokens = step_tokens(placement.layout.global_batch, method.seq_len, method.filled_share)
        exact = self.work.exact_flops_per_token
        return tokens, peak_step_seconds(tokens, exact, placement.gpus, cluster.peak_flops, cluster.precision_gain)

    def step(self, placement: Placement) -> Step:
        job, layout = placement.job, placement.layout
        share = share_of(job, layout)
        memory, time = memory_of(job, layout, share), step_of(job, layout, share)
        tokens, floor = self._tokens_and_floor(placement)
        seconds = predicted_seconds(time.modelled, self.fit.correction(self.traits(placement.gpus)), floor)
        reference = forward_share(job)
        phases = {"Reference pass": reference, "Training": 1 - reference} if reference else {"Training": 1.0}
        return Step(tokens, seconds, phases, memory, time)


def forward_share(job: Job) -> float:
    """Of the passes over a token, the share that only scores it."""
    method = job.method
    return method.reference_passes / (3 - method.frozen + method.reference_passes)
