"""One optimizer step at benchmark speed, from a micro-batch's compute and communication."""

from typing import NamedTuple

from estimator.arrays import Num, log2, maximum, where
from estimator.catalog.constants import ASSUMED
from estimator.layout.communication import communication_of
from estimator.layout.compute import compute_of
from estimator.layout.job import Job, Layout
from estimator.layout.share import Share
from estimator.trail import formula


class StepTime(NamedTuple):
    """Seconds. The first six are per micro-batch."""

    matmul: Num
    attention: Num
    traffic: Num
    exposed: Num
    launched: Num  # the four above, and waiting for the host
    micro: Num  # that, and waiting for gathers
    micro_batches: Num
    slots: Num
    synced: Num  # all slots, and gradient reduction
    optimizer: Num
    modelled: Num

    def parts(self) -> dict[str, float]:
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
        }
        return {name: max(0, value) / (self.synced + self.optimizer) for name, value in seconds.items()}


@formula("A micro-batch, with the host's delays", "s", "step-model")
def launched_seconds(
    matmul_seconds: Num, attention_seconds: Num, traffic_seconds: Num, exposed_seconds: Num, launch_seconds: Num
) -> Num:
    """A smooth maximum of the GPU's time and the host's."""
    return ((matmul_seconds + attention_seconds + traffic_seconds + exposed_seconds) ** 2 + launch_seconds**2) ** 0.5


@formula("A micro-batch", "s", "step-model")
def micro_seconds(launched_seconds: Num, gather_seconds: Num, gather_exposed: Num) -> Num:
    """A smooth maximum against the gathers, of which a share is never hidden."""
    return (launched_seconds**2 + gather_seconds**2) ** 0.5 + gather_exposed * gather_seconds


@formula("Micro-batch slots in a step", "slot", "step-model")
def slots(micro_batches: Num, pp: Num, vp: Num, bubble_share: Num, stage_stalls: Num) -> Num:
    """The pipeline must fill and drain, no micro-batch can skip a stage, and stages stall on one another."""
    return maximum(micro_batches + bubble_share * (pp - 1) / vp, pp) * (1 + (pp > 1) * stage_stalls)


@formula("All slots, with gradients reduced", "s", "step-model")
def synced_seconds(
    micro_seconds: Num,
    slots: Num,
    reduce_seconds: Num,
    reduce_exposed: Num,
    regather_seconds: Num,
    regather_exposed: Num,
) -> Num:
    """Reduction hides behind the last micro-batch, as far as that lasts."""
    return (
        micro_seconds * (slots - 1)
        + (micro_seconds**2 + reduce_seconds**2) ** 0.5
        + reduce_exposed * reduce_seconds
        + regather_exposed * regather_seconds
    )


@formula("Optimizer update", "s", "step-model")
def optimizer_seconds(
    sharding: Num,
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
        where(sharding >= 1, sharded_trained, held_trained)
        * (2 + gradient_bytes + master_bytes + moment_bytes)
        * optimizer_reads
        / memory_bytes_per_s
        + step_overhead_seconds
    )


@formula("Slowdown common to every layout", "factor", "step-model")
def slowdown(
    stack_factor: Num,
    gpus: Num,
    straggling: Num,
    software_age_years: Num,
    ageing: Num,
    moe_layers: Num,
    moe_ageing: Num,
    real_routing: Num,
    real_routing_slowdown: Num,
) -> Num:
    """From the framework and GPU, the slowest of many GPUs, older software, and uneven load on experts."""
    return (
        stack_factor
        * (1 + straggling * log2(gpus))
        * (1 + software_age_years * (ageing + (moe_layers > 0) * moe_ageing))
        * (1 + real_routing * real_routing_slowdown)
    )


@formula("Modelled step time", "s", "step-model")
def modelled_seconds(synced_seconds: Num, optimizer_seconds: Num, slowdown: Num) -> Num:
    return (synced_seconds + optimizer_seconds) * slowdown


def step_of(job: Job, layout: Layout, share: Share) -> StepTime:
    method, cluster, k = job.method, job.cluster, job.constants
    compute = compute_of(job, layout, share)
    exposed, gather, reduce, regather = communication_of(job, layout, share, compute)
    busy = (compute.matmul_seconds, compute.attention_seconds, compute.traffic_seconds, exposed)
    launched = launched_seconds(*busy, compute.launch_seconds)
    micro = micro_seconds(launched, gather, k.gather_exposed)
    count = slots(share.micro_batches, layout.pp, layout.vp, k.bubble_share, k.stage_stalls)
    synced = synced_seconds(micro, count, reduce, k.reduce_exposed, regather, k.regather_exposed)
    update = optimizer_seconds(
        layout.sharding,
        share.held_trained,
        share.sharded_trained,
        method.gradient_bytes,
        method.master_bytes,
        method.moment_bytes,
        k.optimizer_reads,
        cluster.memory_bytes_per_s,
        k.step_overhead_seconds,
    )
    factor = slowdown(
        k.stack_factor,
        cluster.gpus,
        k.straggling,
        method.software_age_years,
        k.ageing,
        job.body.moe_layers,
        k.moe_ageing,
        method.real_routing,
        ASSUMED.real_routing_slowdown,
    )
    modelled = modelled_seconds(synced, update, factor)
    return StepTime(*busy, launched, micro, share.micro_batches, count, synced, update, modelled)
