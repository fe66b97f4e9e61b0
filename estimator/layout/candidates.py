"""The layouts worth trying around what is pinned. Recomputation and loss are left to the search."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from math import gcd

import numpy as np

from estimator.base.errors import InputError
from estimator.base.vocabulary import ShardingCode
from estimator.step.job import Batch, Job, Pins

# Limits on what is searched; a pinned value may pass them.
MAX_TP, MAX_PP, MAX_VP, MAX_CP, MAX_EP = 16, 64, 12, 128, 128
MIN_TOKENS_PER_CP_RANK = 2048
MAX_MICRO_BATCH, MAX_MICRO_TOKENS = 256, 2**16


def check(pins: Pins, gpus: int | None, heads: int, layers: int, experts: int) -> None:
    """Refuse pins that no layout can keep."""
    tp, pp, cp, ep = pins.tp or 1, pins.pp or 1, pins.cp or 1, pins.ep or 1
    if heads % tp:
        raise InputError(f"{tp} does not divide the {heads} heads", "tp")
    if pp > layers:
        raise InputError(f"{pp} stages are more than the {layers} layers", "pp")
    if experts % ep:
        raise InputError(f"{ep} does not divide the {experts} experts" if experts > 1 else "there are no experts", "ep")
    if gpus and gpus % (tp * pp * cp):
        pinned = [name for name in ("tp", "pp", "cp") if (getattr(pins, name) or 1) > 1]
        raise InputError(f"tp x pp x cp = {tp} x {pp} x {cp} does not divide {gpus:,} GPUs", *pinned, "gpus")
    if gpus and gpus // pp % ep:
        raise InputError(f"{ep} does not divide the {gpus // pp:,} GPUs of a pipeline stage", "ep", "gpus")


def candidates(job: Job) -> np.ndarray:
    """One row per candidate, in the columns of Layout. There are none where the pins do not suit the GPU count."""
    model, hardware = job.model, job.hardware
    layers = model.layers - model.output_heads + 1  # without the MTP modules
    shape = (model.heads, layers, model.experts, job.options.seq_len, job.options.frozen)
    return enumerated(hardware.gpus, min(MAX_TP, max(8, hardware.domain)), *shape, job.batch, job.pins)


def _divisors(pin: int | None, number: int, limit: int) -> Iterable[int]:
    return [n for n in ((pin,) if pin else range(1, min(number, limit) + 1)) if number % n == 0]


def _axes(gpus: int, max_tp: int, heads: int, layers: int, experts: int, seq_len: int, pins: Pins) -> Iterator[tuple]:
    for pp in _divisors(pins.pp, gpus, min(layers, MAX_PP)):
        deepest = min(MAX_VP, layers // pp) if pp > 1 else 1
        vps = (pins.vp,) if pins.vp else sorted({1, min(2, deepest), min(4, deepest), deepest})
        eps = _divisors(pins.ep, gcd(experts, gpus // pp), MAX_EP)
        for tp in _divisors(pins.tp, gcd(heads, gpus // pp), max_tp):
            for cp in _divisors(pins.cp, gpus // (pp * tp), max(1, min(MAX_CP, seq_len // MIN_TOKENS_PER_CP_RANK))):
                if pins.cp or cp & (cp - 1) == 0:
                    yield from ((tp, pp, vp, cp, ep) for ep in eps if pins.ep or ep == 1 or ep >= tp for vp in vps)


@lru_cache(maxsize=96)
def enumerated(
    gpus: int, max_tp: int, heads: int, layers: int, experts: int, seq_len: int, frozen: int, batch: Batch, pins: Pins
) -> np.ndarray:
    axes = np.array(list(_axes(gpus, max_tp, heads, layers, experts, seq_len, pins)), dtype=float).reshape(-1, 5)
    least = batch.min_micro_batch
    sizes = [pins.micro_batch] if pins.micro_batch else [least << n for n in range(MAX_MICRO_BATCH.bit_length())]
    shardings = [pins.sharding] if pins.sharding is not None else list(ShardingCode)
    # These broadcast to a grid of micro-batch x axes x sharding. Only the cells that are kept become rows.
    micro_batch, sharding = np.array(sizes)[:, None, None], np.array(shardings)
    tp, pp, _, cp, _ = axes.T[:, :, None]
    dp = gpus / (tp * pp * cp)

    keep = batch.sequences % dp == 0 if batch.rule == "pinned" else dp > 0
    if not pins.micro_batch:
        useful = (
            micro_batch <= np.ceil(batch.sequences / dp)
            if batch.rule == "ragged"
            else micro_batch * dp <= batch.sequences
        )
        keep = keep & ((micro_batch == least) | useful & (micro_batch * seq_len / cp <= MAX_MICRO_TOKENS))
    if pins.sharding is None:  # ZeRO-1 is free wherever there are replicas, and a pipeline can shard no further
        plainest = np.where((dp * cp == 1) | bool(frozen), ShardingCode.NONE, ShardingCode.ZERO1)
        further = sharding >= (ShardingCode.FSDP if frozen else ShardingCode.ZERO2)
        keep = keep & ((sharding == plainest) | further & (pp == 1) & (dp * cp > 1))

    kept_size, kept_axes, kept_sharding = np.nonzero(keep.reshape(len(sizes), len(axes), len(shardings)))
    micro_batches, replicas = micro_batch.flat[kept_size], dp.flat[kept_axes]
    round_of = replicas * micro_batches
    batches = np.maximum(1, batch.sequences // round_of) * round_of if batch.rule == "about" else batch.sequences
    columns = np.broadcast_arrays(*axes[kept_axes].T, micro_batches, sharding[kept_sharding], 0, 0, batches)
    return np.stack(columns, axis=1, dtype=np.float32)
