"""What a search is given and what it chooses. Each field is a number, or a column with one per candidate."""

from functools import cache
from math import lcm
from statistics import median
from typing import Any, NamedTuple

from estimator import catalog
from estimator.arrays import Num
from estimator.catalog.schema import Accelerator
from estimator.resolve import Setup
from estimator.vocabulary import LOSSES, RECOMPUTES, SHARDINGS, label
from estimator.work import Body, Method

_NAMED = {"sharding": SHARDINGS, "recompute": RECOMPUTES, "loss": LOSSES}


class Cluster(NamedTuple):
    """Rates are per GPU and one way."""

    gpus: Num
    domain: Num  # GPUs that share the fast link
    capacity_bytes: Num
    peak_flops: Num  # dense BF16
    precision_gain: Num  # the chosen precision's peak over that
    matmul_share: Num  # of the peak, reached by the best measured matmul
    memory_bytes_per_s: Num
    scale_up_bytes_per_s: Num
    network_bytes_per_s: Num


class Layout(NamedTuple):
    """Ranks are ordered TP, CP, DP, PP, innermost first. EP subdivides a stage and is no factor of the GPU count.

    `sharding`, `recompute` and `loss` are positions in the vocabulary's lists.
    """

    tp: Num
    pp: Num
    vp: Num
    cp: Num
    ep: Num
    micro_batch: Num
    sharding: Num
    recompute: Num
    loss: Num
    global_batch: Num

    @property
    def unit(self) -> int:
        """What a GPU count must be a multiple of."""
        tp, pp, cp, ep = (size or 1 for size in (self.tp, self.pp, self.cp, self.ep))
        return pp * lcm(tp * cp, ep)

    def fields(self) -> dict[str, Any]:
        """As scenario fields."""
        return {name: _NAMED[name][value] if name in _NAMED else value for name, value in self._asdict().items()}

    def axes(self) -> str:
        return f"TP {self.tp} · PP {self.pp} · CP {self.cp} · EP {self.ep}"

    def settings(self) -> str:
        parts = [f"{self.vp} chunks a stage"] * (self.vp > 1 and self.pp > 1)
        parts += [label(SHARDINGS[self.sharding]) if self.sharding else "no sharding"]
        parts += [f"{RECOMPUTES[self.recompute]} recomputation"] * (self.recompute > 0)
        parts += ["chunked loss"] * self.loss
        return ", ".join([*parts, f"micro-batch {self.micro_batch} of a batch of {self.global_batch:,}"])


class Batch(NamedTuple):
    """`rule` is `pinned` (it must divide among the replicas), `ragged` (it need not) or `about` (it is rounded)."""

    sequences: int
    rule: str
    min_micro_batch: int = 1


class Job(NamedTuple):
    """All that decides a layout, and so the key of its cache: no price, buffer or MFU."""

    body: Body
    method: Method
    cluster: Cluster
    constants: Any  # estimator.fitted.Constants
    batch: Batch
    pins: Layout  # None where the search is free
    spare_share: float = 0  # of the card, left free if any layout can


def pins_of(fields: Any) -> Layout:
    """From anything with the layout's fields as attributes, such as a setup or a recipe."""
    values = ((name, getattr(fields, name, None)) for name in Layout._fields[:-1])
    return Layout._make([*(_NAMED[name].index(v) if v and name in _NAMED else v for name, v in values), None])


@cache
def _matmul_share(gpu: Accelerator) -> float:
    """Where none was measured, the median of its generation, or of all."""
    measured = [other for other in catalog.accelerators().values() if other.measured_matmul_tflops and not other.team]
    kin = [gpu] if gpu.measured_matmul_tflops else [other for other in measured if other.generation == gpu.generation]
    return median(min(1, (other.measured_matmul_tflops or 0) / other.bf16_tflops) for other in kin or measured)


def cluster_of(setup: Setup, gpu: Accelerator, gpus: int) -> Cluster:
    """The fast link spans the node, or the rack or pod where it reaches past the usual node."""
    if gpu.scale_up_domain > gpu.gpus_per_node:
        domain = gpu.scale_up_domain
    else:
        domain = min(setup.gpus_per_node, gpu.scale_up_domain) if gpu.scale_up_domain > 1 else setup.gpus_per_node
    return Cluster(
        gpus=gpus,
        domain=domain,
        capacity_bytes=gpu.capacity_bytes,
        peak_flops=gpu.bf16_tflops * 1e12,
        precision_gain=(gpu.peak_tflops(setup.precision) or 0) / gpu.bf16_tflops,
        matmul_share=_matmul_share(gpu),
        memory_bytes_per_s=gpu.memory_gb_s * 1e9,
        scale_up_bytes_per_s=gpu.scale_up_gb_s * 1e9,
        network_bytes_per_s=setup.network_gbit_per_node * 1e9 / 8 / setup.gpus_per_node,
    )
