"""A job config for torchtitan 0.2.1. Its later releases are configured in Python."""

import json
from itertools import islice
from typing import Any

from estimator.base.vocabulary import label
from estimator.exports.launch.common import FILL_IN, HEADER, Launch, ToLaunch, present
from estimator.exports.launch.megatron import layers_of_chunks
from estimator.readers.torch_configs import TITAN_MODELS


def _stages(run: ToLaunch) -> list[list[str]] | None:
    """The modules of each chunk of a pipeline."""
    if run.layout["pp"] == 1:
        return None
    layers = iter(range(run.setup.model.architecture.layers))
    counts = layers_of_chunks(run.setup.model.architecture.layers, run.layout["pp"] * run.layout["vp"])
    parts = [[f"layers.{index}" for index in islice(layers, count)] for count in counts]
    return [["tok_embeddings", *parts[0]], *parts[1:-1], [*parts[-1], "norm", "output"]]


def write(run: ToLaunch) -> Launch:
    setup, layout, stack, precision = run.setup, run.layout, run.setup.stack, run.setup.cluster.precision
    named = next((name for name, model in TITAN_MODELS.items() if model == setup.model.model), ("", ""))
    run.need(all(named), f"has no flavor for this model; it has {', '.join(TITAN_MODELS.values())}", "model")
    run.need(setup.stage.pretrains, "takes a config file for pretraining alone", "stage")
    run.need(
        layout["loss"] == "plain", "has no chunked loss in this release; give it more GPUs or a shorter length", "loss"
    )
    run.need(stack.optimizer in ("adamw", "adamw-bf16"), "has AdamW alone", "optimizer")
    run.need(
        stack.offload != "optimizer" and not stack.offload_activations,
        "offloads only the weights and optimizer together",
        "offload",
    )
    run.need(precision in ("bf16", "fp8", "mxfp8"), f"has no {label(precision)}", "precision")
    sharded, pipelined = layout["sharding"] == "fsdp", layout["pp"] > 1
    run.need(sharded or layout["cp"] == 1, "shards the weights under context parallelism; pin FSDP", "sharding")
    sections: dict[str, dict[str, Any]] = {
        "model": {
            "name": named[0],
            "flavor": named[1],
            "hf_assets_path": f"{FILL_IN}: the tokenizer's folder",
            "converters": {"fp8": ["quantize.linear.float8"], "mxfp8": ["quantize.linear.mx"]}.get(precision),
        },
        "training": {
            "dataset": f"{FILL_IN}: your dataset",
            "seq_len": setup.workload.seq_len,
            "local_batch_size": layout["micro_batch"] * (run.accumulation if pipelined else 1),
            "global_batch_size": layout["global_batch"],
            "steps": run.steps,
            "dtype": "bfloat16" if stack.optimizer == "adamw-bf16" else "float32",
            "enable_cpu_offload": stack.offload == "weights",
        },
        "parallelism": {
            "data_parallel_shard_degree": run.dp if sharded else 1,
            "data_parallel_replicate_degree": 1 if sharded else run.dp,
            "tensor_parallel_degree": layout["tp"],
            "context_parallel_degree": layout["cp"],
            "expert_parallel_degree": layout["ep"],
            "pipeline_parallel_degree": layout["pp"],
            "pipeline_parallel_microbatch_size": layout["micro_batch"] if pipelined else None,
            "pipeline_parallel_schedule": "Interleaved1F1B" if layout["vp"] > 1 else "1F1B" if pipelined else None,
            "module_fqns_per_model_part": _stages(run),
        },
        "activation_checkpoint": {"mode": layout["recompute"], "selective_ac_option": "op"},
        "compile": {"enable": True},
    }
    # JSON's strings, numbers, booleans and lists are TOML's too.
    lines = [
        line
        for name, keys in sections.items()
        for line in ("", f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in present(keys).items()))
    ]
    return Launch(
        {"torchtitan.toml": HEADER + "\n".join(lines) + "\n"},
        f"{run.torchrun()} -m torchtitan.train --job.config_file torchtitan.toml",
    )
