"""Generating one GRPO step's responses: prefill, then decode, on inference engines of one or more GPUs."""

from typing import NamedTuple

from estimator.base.arrays import ceil, floor, log2, maximum, minimum
from estimator.base.trail import Topic, formulas_of
from estimator.catalog.constants import ASSUMED
from estimator.catalog.fitted import RlConstants
from estimator.scenario.setup import Setup
from estimator.step.job import Job

formula = formulas_of(Topic.STEP)


class Generation(NamedTuple):
    gpus: float
    engine_gpus: float
    engine_bytes: float  # the weights
    concurrency: float
    waves: float
    needed_bytes: float  # on one GPU: its share of the weights and of one sequence at the cap
    fits: bool
    longest_len: float
    floor_seconds: float
    bulk_seconds: float


@formula("Weights in an engine", "byte", "derived")
def engine_bytes(total_params: float, weight_bytes: float, matmul_bits: float) -> float:
    return total_params * minimum(weight_bytes, maximum(1, matmul_bits / 8))


@formula("GPUs in an engine", "GPU", "derived")
def engine_gpus(
    engine_bytes: float,
    capped_cache_bytes: float,
    capacity_bytes: float,
    engine_weight_share: float,
    engine_card_share: float,
    generation_gpus: float,
) -> float:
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


@formula("Sequences for each engine", "sequence", "derived")
def engine_sequences(global_batch: float, generation_gpus: float, engine_gpus: float) -> float:
    return maximum(1, global_batch / floor(generation_gpus / engine_gpus))


@formula("Sequences that an engine decodes at once", "sequence", "derived")
def concurrency(
    engine_sequences: float,
    engine_gpus: float,
    capacity_bytes: float,
    engine_card_share: float,
    engine_bytes: float,
    mean_cache_bytes: float,
) -> float:
    """As many as the KV or state cache holds."""
    return minimum(
        engine_sequences,
        maximum(1, (engine_gpus * capacity_bytes * engine_card_share - engine_bytes) / mean_cache_bytes),
    )


@formula("The longest response", "token", "derived")
def longest_len(seq_len: float, prompt_len: float, response_len: float, longest_over_mean: float) -> float:
    return minimum(seq_len - prompt_len, longest_over_mean * response_len)


@formula("Context of the average decoded token", "token", "derived")
def context_len(prompt_len: float, response_len: float, longest_len: float, length_variance: float) -> float:
    """Long responses hold more than their share of the tokens, as far as the cap lets lengths vary."""
    return prompt_len + response_len / 2 * (1 + length_variance * (1 - response_len / longest_len))


@formula("Reading an engine's weights once", "s", "derived")
def weights_read_seconds(
    engine_bytes: float, engine_gpus: float, memory_bytes_per_s: float, decode_efficiency: float
) -> float:
    return engine_bytes / (engine_gpus * memory_bytes_per_s * decode_efficiency)


@formula("Decoding one token of a lone sequence", "s", "derived")
def token_seconds(
    blocks: float,
    decode_block_seconds: float,
    engine_gpus: float,
    gpus_per_node: float,
    cross_node_decode: float,
    weights_read_seconds: float,
    active_share: float,
) -> float:
    """A smooth maximum of the blocks' latency and of reading the weights that the token meets."""
    return (
        (blocks * decode_block_seconds * (1 + (engine_gpus > gpus_per_node) * cross_node_decode)) ** 2
        + (weights_read_seconds * active_share) ** 2
    ) ** 0.5


@formula("Generation's floor", "s", "derived")
def floor_seconds(longest_len: float, token_seconds: float) -> float:
    """The longest response comes a token at a time, however many GPUs wait for it."""
    return longest_len * token_seconds


@formula("Further weights that a batch meets", "share", "derived")
def batch_share(active_share: float, concurrency: float, chosen_experts: float, experts: float) -> float:
    """The experts that its other sequences choose."""
    return (1 - active_share) * (1 - (1 - minimum(1, chosen_experts / experts)) ** (concurrency - 1))


@formula("Decoding in waves", "s", "derived")
def waves_seconds(
    response_len: float,
    engine_sequences: float,
    concurrency: float,
    token_seconds: float,
    weights_read_seconds: float,
    batch_share: float,
) -> float:
    """What the cache cannot hold at once waits its turn. The first wave's latency is in the floor."""
    return response_len * (
        engine_sequences / concurrency * (token_seconds + weights_read_seconds * batch_share) - token_seconds
    )


@formula("Reading the cache", "s", "derived")
def cache_seconds(
    engine_sequences: float,
    response_len: float,
    mean_cache_bytes: float,
    engine_gpus: float,
    memory_bytes_per_s: float,
    decode_efficiency: float,
) -> float:
    return engine_sequences * response_len * mean_cache_bytes / (engine_gpus * memory_bytes_per_s * decode_efficiency)


@formula("Matmuls of prefill and decode", "s", "derived")
def inference_seconds(
    engine_sequences: float,
    prompt_len: float,
    response_len: float,
    active_params: float,
    engine_gpus: float,
    peak_flops: float,
    precision_gain: float,
    generation_mfu: float,
) -> float:
    return (
        engine_sequences
        * (prompt_len + response_len)
        * 2
        * active_params
        / (engine_gpus * peak_flops * precision_gain * generation_mfu)
    )


@formula("Generation that more GPUs shorten", "s", "derived")
def bulk_seconds(waves_seconds: float, cache_seconds: float, inference_seconds: float) -> float:
    return waves_seconds + cache_seconds + inference_seconds


def generation_of(setup: Setup, job: Job, gpus: float, fitted: RlConstants) -> Generation:
    model, options, hardware, shape = job.model, job.options, job.hardware, setup.model.architecture
    prompt, response, card = setup.rollouts.prompt_len, setup.rollouts.response_len, ASSUMED.engine_card_share
    capacity, bandwidth = hardware.capacity_bytes, hardware.memory_bytes_per_s
    longest = longest_len(setup.workload.seq_len, prompt, response, fitted.longest_over_mean)
    capped_cache = shape.cache_bytes(setup.workload.seq_len)
    mean_cache = max(1, shape.cache_bytes(context_len(prompt, response, longest, fitted.length_variance)))
    active = shape.active_params / shape.total_params

    weights = engine_bytes(setup.model.total_params, options.weight_bytes, options.matmul_bits)
    size = engine_gpus(weights, capped_cache, capacity, ASSUMED.engine_weight_share, card, gpus)
    sequences = engine_sequences(job.batch.sequences, gpus, size)
    at_once = concurrency(sequences, size, capacity, card, weights, mean_cache)
    read = weights_read_seconds(weights, size, bandwidth, fitted.decode_efficiency)
    token = token_seconds(
        model.blocks,
        fitted.decode_block_seconds,
        size,
        setup.cluster.gpus_per_node,
        fitted.cross_node_decode,
        read,
        active,
    )
    further = batch_share(active, at_once, model.chosen_experts, model.experts)
    bulk = bulk_seconds(
        waves_seconds(response, sequences, at_once, token, read, further),
        cache_seconds(sequences, response, mean_cache, size, bandwidth, fitted.decode_efficiency),
        inference_seconds(
            sequences,
            prompt,
            response,
            setup.model.active_params,
            size,
            hardware.peak_flops,
            hardware.precision_gain,
            fitted.generation_mfu,
        ),
    )
    needed = (weights + capped_cache) / size
    fits = needed <= card * capacity
    return Generation(
        gpus, size, weights, at_once, sequences / at_once, needed, fits, longest, floor_seconds(longest, token), bulk
    )
