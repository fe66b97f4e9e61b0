"""One optimizer step at benchmark speed, from a micro-batch's compute and communication."""

from typing import Any, Generic, NamedTuple, cast

from estimator.base.arrays import N, Num, log2, maximum, sqrt, where
from estimator.base.trail import Topic, formulas_of
from estimator.catalog.constants import ASSUMED
from estimator.step.communication import communication_of
from estimator.step.compute import compute_of
from estimator.step.job import Job, Layout
from estimator.step.offload import offload_of
from estimator.step.share import Share, share_of

formula = formulas_of(Topic.STEP)


class StepTime(NamedTuple, Generic[N]):
    """Seconds. The first six are per micro-batch."""

    matmul: N
    attention: N
    traffic: N
    exposed: N
    launched: N  # the four above, and waiting for the host
    micro: N  # that, and waiting for gathers
    micro_batches: N
    slots: N
    synced: N  # all slots, and gradient reduction
    optimizer: N
    host: N
    modelled: N

    def parts(self: "StepTime[Any]") -> dict[str, float]:
        """Shares of the step, which sum to one."""
        busy = self.matmul + self.attention + self.traffic + self.exposed
        seconds = {
            "Weight matmuls": self.matmul * self.micro_batches,
            "Attention": self.attention * self.micro_batches,
            "Memory-bound work": self.traffic * self.micro_batches + self.optimizer,
            "Kernel launches": (self.launched - busy) * self.micro_batches,
            "Model-parallel traffic": self.exposed * self.micro_batches,
            "Data-parallel traffic": (self.micro - self.launched) * self.micro_batches
            + (self.synced - self.micro * self.slots),
            "Pipeline bubble": self.micro * (self.slots - self.micro_batches),
            "Optimizer on the host": self.host,
        }
        return {name: max(0, value) / (self.synced + self.optimizer + self.host) for name, value in seconds.items()}


@formula("A micro-batch, with the host's delays", "s", "derived")
def launched_seconds(
    matmul_seconds: Num, attention_seconds: Num, traffic_seconds: Num, exposed_seconds: Num, launch_seconds: Num
) -> Num:
    """A smooth maximum of the GPU's time and the host's."""
    return ((matmul_seconds + attention_seconds + traffic_seconds + exposed_seconds) ** 2 + launch_seconds**2) ** 0.5


@formula("A micro-batch", "s", "derived")
def micro_seconds(launched_seconds: Num, gather_seconds: Num, streaming_seconds: Num, gather_exposed: Num) -> Num:
    """A smooth maximum against the gathers and what offload streams. A share of the gathers is never hidden."""
    return sqrt(launched_seconds**2 + (gather_seconds + streaming_seconds) ** 2) + gather_exposed * gather_seconds


@formula("Micro-batch slots in a step", "slot", "derived")
def slots(micro_batches: Num, pp: Num, vp: Num, bubble_share: Num) -> Num:
    """The pipeline must fill and drain, and no micro-batch can skip a stage."""
    return maximum(micro_batches + bubble_share * (pp - 1) / vp, pp)


@formula("All slots, with gradients reduced", "s", "derived")
def synced_seconds(
    micro_seconds: Num,
    slots: Num,
    reduce_seconds: Num,
    reduce_exposed: Num,
    regather_seconds: Num,
    regather_exposed: Num,
    blocking: Num,
) -> Num:
    """Reduction hides behind the last micro-batch, as far as that lasts, unless the stack blocks on it."""
    return micro_seconds * (slots - 1) + where(
        blocking,
        micro_seconds + reduce_seconds + regather_seconds,
        (micro_seconds**2 + reduce_seconds**2) ** 0.5
        + reduce_exposed * reduce_seconds
        + regather_exposed * regather_seconds,
    )


@formula("Optimizer update", "s", "derived")
def optimizer_seconds(
    shards_optimizer: Num,
    held_trained: Num,
    sharded_trained: Num,
    gradient_bytes: Num,
    master_bytes: Num,
    moment_bytes: Num,
    optimizer_reads: Num,
    memory_bytes_per_s: Num,
    step_overhead_seconds: Num,
) -> Num:
    return (
        where(shards_optimizer, sharded_trained, held_trained)
        * (2 + gradient_bytes + master_bytes + moment_bytes)
        * optimizer_reads
        / memory_bytes_per_s
        + step_overhead_seconds
    )


@formula("Slowdown common to every layout", "factor", "derived")
def slowdown(
    stack_factor: Num,
    gpus: Num,
    straggling: Num,
    software_age_years: Num,
    ageing: Num,
    routed_share: Num,
    moe_ageing: Num,
    real_routing: Num,
    real_routing_slowdown: Num,
) -> Num:
    """From the framework and GPU, the slowest of many GPUs, older software, and uneven load on experts."""
    return (
        stack_factor
        * (1 + straggling * log2(gpus))
        * (1 + software_age_years * (ageing + routed_share * moe_ageing))
        * (1 + real_routing * routed_share * real_routing_slowdown)
    )


@formula("Modelled step time", "s", "derived")
def modelled_seconds(synced_seconds: Num, optimizer_seconds: Num, host_seconds: Num, slowdown: Num) -> Num:
    return (synced_seconds + optimizer_seconds) * slowdown + host_seconds


def step_of(job: Job[Num], layout: Layout[Num], share: Share) -> StepTime[Num]:
    options, hardware, fitted = job.options, job.hardware, job.constants
    compute = compute_of(job, layout, share)
    exposed, gather, reduce, regather, blocking = communication_of(job, layout, share, compute)
    busy = (compute.matmul_seconds, compute.attention_seconds, compute.traffic_seconds, exposed)
    launched = launched_seconds(*busy, compute.launch_seconds)
    streaming, host = offload_of(job, layout, share, compute)
    micro = micro_seconds(launched, gather, streaming, fitted.gather_exposed)
    count = slots(share.micro_batches, layout.pp, share.vp, fitted.bubble_share)
    synced = synced_seconds(micro, count, reduce, fitted.reduce_exposed, regather, fitted.regather_exposed, blocking)
    update = optimizer_seconds(
        share.shards_optimizer,
        share.held_trained,
        share.sharded_trained,
        options.gradient_bytes,
        options.master_bytes,
        options.moment_bytes,
        fitted.optimizer_reads,
        hardware.memory_bytes_per_s,
        fitted.step_overhead_seconds,
    )
    factor = slowdown(
        fitted.stack_factor,
        hardware.gpus,
        fitted.straggling,
        options.software_age_years,
        fitted.ageing,
        job.model.routed_share,
        fitted.moe_ageing,
        options.real_routing,
        ASSUMED.real_routing_slowdown,
    )
    modelled = modelled_seconds(synced, update, host, factor)
    return StepTime(*busy, launched, micro, share.micro_batches, count, synced, update, host, modelled)


def time_of(job: Job, layout: Layout) -> StepTime:
    """Of one layout, in plain numbers."""
    return cast(StepTime, step_of(job, layout, share_of(job, layout)))
