"""Generating one GRPO step's responses: prefill, then decode, on inference engines of one or more GPUs."""

from typing import Any, NamedTuple

from estimator.arrays import Num, ceil, floor, log2, maximum, minimum
from estimator.catalog.constants import ASSUMED
from estimator.layout.job import Job
from estimator.resolve import Setup
from estimator.trail import formula


class Generation(NamedTuple):
    gpus: int
    engine_gpus: int
    engine_bytes: float  # the weights
    concurrency: float
    waves: float
    needed_bytes: float  # on one GPU: its share of the weights and of one sequence at the cap
    fits: bool
    longest_len: float
    floor_seconds: float
    bulk_seconds: float


@formula("Weights in an engine", "byte", "rl-model")
def engine_bytes(total_params: Num, weight_bytes: Num, matmul_bits: Num) -> Num:
    return total_params * minimum(weight_bytes, maximum(1, matmul_bits / 8))


@formula("GPUs in an engine", "GPU", "rl-model")
def engine_gpus(
    engine_bytes: Num,
    capped_cache_bytes: Num,
    capacity_bytes: Num,
    engine_weight_share: Num,
    engine_card_share: Num,
    generation_gpus: Num,
) -> Num:
    """The least power of two that holds the weights, with room for the cache of the longest sequence."""
    return minimum(
        generation_gpus,
        2
        ** maximum(
            0,
            ceil(
                log2(
                    maximum(engine_bytes / engine_weight_share, (engine_bytes + capped_cache_bytes) / engine_card_share)
                    / capacity_bytes
                )
            ),
        ),
    )


@formula("Sequences for each engine", "sequence", "rl-model")
def engine_sequences(global_batch: Num, generation_gpus: Num, engine_gpus: Num) -> Num:
    return maximum(1, global_batch / floor(generation_gpus / engine_gpus))


@formula("Sequences that an engine decodes at once", "sequence", "rl-model")
def concurrency(
    engine_sequences: Num,
    engine_gpus: Num,
    capacity_bytes: Num,
    engine_card_share: Num,
    engine_bytes: Num,
    mean_cache_bytes: Num,
) -> Num:
    """As many as the KV or state cache holds."""
    return minimum(
        engine_sequences,
        maximum(1, (engine_gpus * capacity_bytes * engine_card_share - engine_bytes) / mean_cache_bytes),
    )


@formula("The longest response", "token", "rl-model")
def longest_len(seq_len: Num, prompt_len: Num, response_len: Num, longest_over_mean: Num) -> Num:
    return minimum(seq_len - prompt_len, longest_over_mean * response_len)


@formula("Context of the average decoded token", "token", "rl-model")
def context_len(prompt_len: Num, response_len: Num, longest_len: Num, length_variance: Num) -> Num:
    """Long responses hold more than their share of the tokens, as far as the cap lets lengths vary."""
    return prompt_len + response_len / 2 * (1 + length_variance * (1 - response_len / longest_len))


@formula("Reading an engine's weights once", "s", "rl-model")
def weights_read_seconds(engine_bytes: Num, engine_gpus: Num, memory_bytes_per_s: Num, decode_efficiency: Num) -> Num:
    return engine_bytes / (engine_gpus * memory_bytes_per_s * decode_efficiency)


@formula("Decoding one token of a lone sequence", "s", "rl-model")
def token_seconds(
    blocks: Num,
    decode_block_seconds: Num,
    engine_gpus: Num,
    gpus_per_node: Num,
    cross_node_decode: Num,
    weights_read_seconds: Num,
    active_share: Num,
) -> Num:
    """A smooth maximum of the blocks' latency and of reading the weights that the token meets."""
    return (
        (blocks * decode_block_seconds * (1 + (engine_gpus > gpus_per_node) * cross_node_decode)) ** 2
        + (weights_read_seconds * active_share) ** 2
    ) ** 0.5


@formula("Generation's floor", "s", "rl-model")
def floor_seconds(longest_len: Num, token_seconds: Num) -> Num:
    """The longest response comes a token at a time, however many GPUs wait for it."""
    return longest_len * token_seconds


@formula("Further weights that a batch meets", "share", "rl-model")
def batch_share(active_share: Num, concurrency: Num, chosen_experts: Num, experts: Num) -> Num:
    """The experts that its other sequences choose."""
    return (1 - active_share) * (1 - (1 - minimum(1, chosen_experts / experts)) ** (concurrency - 1))


@formula("Decoding in waves", "s", "rl-model")
def waves_seconds(
    response_len: Num,
    engine_sequences: Num,
    concurrency: Num,
    token_seconds: Num,
    weights_read_seconds: Num,
    batch_share: Num,
) -> Num:
    """What the cache cannot hold at once waits its turn. The first wave's latency is in the floor."""
    return response_len * (
        engine_sequences / concurrency * (token_seconds + weights_read_seconds * batch_share) - token_seconds
    )


@formula("Reading the cache", "s", "rl-model")
def cache_seconds(
    engine_sequences: Num,
    response_len: Num,
    mean_cache_bytes: Num,
    engine_gpus: Num,
    memory_bytes_per_s: Num,
    decode_efficiency: Num,
) -> Num:
    return engine_sequences * response_len * mean_cache_bytes / (engine_gpus * memory_bytes_per_s * decode_efficiency)


@formula("Matmuls of prefill and decode", "s", "rl-model")
def inference_seconds(
    engine_sequences: Num,
    prompt_len: Num,
    response_len: Num,
    active_params: Num,
    engine_gpus: Num,
    peak_flops: Num,
    precision_gain: Num,
    generation_mfu: Num,
) -> Num:
    return (
        engine_sequences
        * (prompt_len + response_len)
        * 2
        * active_params
        / (engine_gpus * peak_flops * precision_gain * generation_mfu)
    )


@formula("Generation that more GPUs shorten", "s", "rl-model")
def bulk_seconds(waves_seconds: Num, cache_seconds: Num, inference_seconds: Num) -> Num:
    return waves_seconds + cache_seconds + inference_seconds


def generation_of(setup: Setup, job: Job, gpus: int, k: Any) -> Generation:
    """`k` holds the fitted GRPO constants."""
    body, method, cluster, shape = job.body, job.method, job.cluster, setup.architecture
    prompt, response, card = setup.prompt_len, setup.response_len, ASSUMED.engine_card_share
    capacity, bandwidth = cluster.capacity_bytes, cluster.memory_bytes_per_s
    longest = longest_len(setup.seq_len, prompt, response, k.longest_over_mean)
    capped_cache = shape.cache_bytes(setup.seq_len)
    mean_cache = max(1, shape.cache_bytes(context_len(prompt, response, longest, k.length_variance)))
    active = shape.active_params / shape.total_params

    weights = engine_bytes(setup.total_params, method.weight_bytes, method.matmul_bits)
    size = engine_gpus(weights, capped_cache, capacity, ASSUMED.engine_weight_share, card, gpus)
    sequences = engine_sequences(job.batch.sequences, gpus, size)
    at_once = concurrency(sequences, size, capacity, card, weights, mean_cache)
    read = weights_read_seconds(weights, size, bandwidth, k.decode_efficiency)
    token = token_seconds(
        body.blocks, k.decode_block_seconds, size, setup.gpus_per_node, k.cross_node_decode, read, active
    )
    further = batch_share(active, at_once, body.chosen_experts, body.experts)
    bulk = bulk_seconds(
        waves_seconds(response, sequences, at_once, token, read, further),
        cache_seconds(sequences, response, mean_cache, size, bandwidth, k.decode_efficiency),
        inference_seconds(
            sequences,
            prompt,
            response,
            setup.active_params,
            size,
            cluster.peak_flops,
            cluster.precision_gain,
            k.generation_mfu,
        ),
    )
    needed = (weights + capped_cache) / size
    fits = needed <= card * capacity
    return Generation(
        gpus, size, weights, at_once, sequences / at_once, needed, fits, longest, floor_seconds(longest, token), bulk
    )
