"""torchtitan 0.2.1."""

import math
import re
from itertools import islice
from typing import Any

from estimator import catalog
from estimator.base.vocabulary import label
from estimator.stacks import torchrun
from estimator.stacks.base.launch import FILL_IN, Command, Flags, JobToLaunch, Launch, layers_of_chunks
from estimator.stacks.base.logs import (
    last_number,
    log_reading,
    numbers,
    steady,
)
from estimator.stacks.base.options import Claim, OptionReader, Options, names
from estimator.stacks.base.reading import Reading

# Options that change neither time nor memory.
HARMLESS = names("""
    job.description job.dump_folder job.print_config job.print_args lr_scheduler metrics profiling checkpoint
    model.hf_assets_path model.tokenizer_path optimizer.lr optimizer.eps optimizer.beta1 optimizer.beta2
    optimizer.weight_decay training.dataset training.dataset_path training.gc_freq training.max_norm
    training.warmup_steps training.seed training.mixed_precision_param training.mixed_precision_reduce
    activation_checkpoint.selective_ac_option parallelism.pipeline_parallel_schedule float8 quantize
""")


def claims(options: Options) -> Claim:
    return (
        Claim.LIKELY
        if options.has_any("model.flavor", "model.name", "training.steps", "training.seq_len", "parallelism")
        else Claim.NONE
    )


# Catalog ids by torchtitan's model name and flavor.
TITAN_MODELS = {
    ("llama3", "8B"): "llama-3.1-8b",
    ("llama3", "70B"): "llama-3.1-70b",
    ("llama3", "405B"): "llama-3.1-405b",
    ("llama4", "17bx16e"): "llama-4-scout",
    ("llama4", "17bx128e"): "llama-4-maverick",
    ("deepseek_v3", "16B"): "deepseek-v2-lite",
    ("deepseek_v3", "671B"): "deepseek-v3",
    **{
        ("qwen3", size): f"qwen3-{size.lower()}"
        for size in ("0.6B", "1.7B", "4B", "8B", "14B", "32B", "30B-A3B", "235B-A22B")
    },
}


def _titan_chunks(config: OptionReader, pp: float) -> float:
    if pp == 1:
        return 1
    if isinstance(parts := config.get("parallelism.module_fqns_per_model_part"), list):
        return max(1, len(parts) // int(pp))
    each, model = config.number("parallelism.pipeline_parallel_layers_per_stage"), config.reading.keys.get("model")
    if each and model:  # the embeddings and the head count as a layer each
        return max(1, math.ceil((catalog.model(model).architecture.layers + 2) / each) // pp)
    return 1 if config.word("parallelism.pipeline_parallel_schedule") in ("", "1f1b", "gpipe") else 2


def read(options: Options) -> Reading:
    config = OptionReader("torchtitan config", options)
    config.reading.keys |= {"framework": "torchtitan", "stage": "pretrain"}
    name, flavor = config.word("model.name") or "llama3", str(config.get("model.flavor") or "debugmodel")
    config.model(TITAN_MODELS.get((name, flavor.partition("_")[0]), f"{name} {flavor} flavor"))

    def degree(axis: str) -> float | None:
        return config.number(*(f"{table}.{axis}_degree" for table in ("parallelism", "training", "experimental")))

    axes = {"tp": "tensor", "pp": "pipeline", "cp": "context", "ep": "expert"}
    tp, pp, cp, _ = (config.put(key, degree(f"{axis}_parallel"), 1) for key, axis in axes.items())
    config.put("vp", _titan_chunks(config, pp))
    shards, replicas = degree("data_parallel_shard"), degree("data_parallel_replicate") or 1
    config.put("gpus", shards and shards * replicas * tp * pp * cp)
    config.put("sharding", "none" if shards == 1 and cp == 1 else "fsdp")
    if replicas > 1 and shards != 1:
        config.unmodelled("hybrid sharding, which is taken as over all the GPUs")
    local = config.number("training.local_batch_size", "training.batch_size") or 8
    micro = config.put(
        "micro_batch", (config.number("parallelism.pipeline_parallel_microbatch_size") or 1) if pp > 1 else local
    )
    if not config.put("global_batch", config.number("training.global_batch_size")):
        config.put("accumulation_steps", max(1, local // micro))
    config.put("seq_len", config.number("training.seq_len"), 2048)
    config.put("steps", config.number("training.steps"), 10_000)
    mode = config.word("activation_checkpoint.mode")
    config.put("recompute", {"memory_budget": "selective", "": None}.get(mode, mode), "selective")
    converters = config.word("model.converters")
    precision = (
        "fp8"
        if "float8" in converters or config.on("float8.enable_float8_linear")
        else "mxfp8"
        if "mx" in converters
        else None
    )
    config.put("precision", precision, "bf16")
    config.put("optimizer", "adamw-bf16" if config.word("training.dtype") == "bfloat16" else None)
    config.put("offload", "weights" if config.on("training.enable_cpu_offload") else None)
    if not config.on("compile.enable", "training.compile"):
        config.unmodelled("running without torch.compile, which is slower")
    return config.done(HARMLESS)


def read_log(text: str) -> Reading | None:
    """Its tps is per GPU."""
    if not (lines := re.findall(r"step: *(\d+) +loss:[^\n]*?[tw]ps: *(\d[\d,]*)", text)):
        return None
    reading = log_reading(
        "torchtitan log",
        max(numbers(r"memory: *#GiB", text), default=None),
        done_steps=int(lines[-1][0]),
        steps=last_number(r"total steps #", text),
        pilot_tokens_per_s_per_gpu=steady((int(step), float(tps.replace(",", ""))) for step, tps in lines),
        global_batch=last_number(r"global batch size #", text),
        seq_len=last_number(r"sequence length #", text),
    )
    if not reading.keys.keys() & {"steps", "global_batch"}:
        reading.fallback["done_steps"] = reading.keys.pop("done_steps", None)
    return reading


def _stages(job: JobToLaunch) -> list[list[str]] | None:
    """The modules of each chunk of a pipeline."""
    if job.layout["pp"] == 1:
        return None
    layers = iter(range(job.setup.model.architecture.layers))
    counts = layers_of_chunks(job.setup.model.architecture.layers, job.layout["pp"] * job.layout["vp"])
    parts = [[f"layers.{index}" for index in islice(layers, count)] for count in counts]
    return [["tok_embeddings", *parts[0]], *parts[1:-1], [*parts[-1], "norm", "output"]]


def write(job: JobToLaunch) -> Launch:
    setup, layout, stack, precision = job.setup, job.layout, job.setup.stack, job.setup.cluster.precision
    named = next((name for name, model in TITAN_MODELS.items() if model == setup.model.model), ("", ""))
    job.need(all(named), f"has no flavor for this model; it has {', '.join(TITAN_MODELS.values())}", "model")
    job.need(setup.stage.pretrains, "takes a config file for pretraining alone", "stage")
    job.need(
        layout["loss"] == "plain", "has no chunked loss in this release; give it more GPUs or a shorter length", "loss"
    )
    job.need(stack.optimizer in ("adamw", "adamw-bf16"), "has AdamW alone", "optimizer")
    job.need(
        stack.offload != "optimizer" and not stack.offload_activations,
        "offloads only the weights and optimizer together",
        "offload",
    )
    job.need(precision in ("bf16", "fp8", "mxfp8"), f"has no {label(precision)}", "precision")
    sharded, pipelined = layout["sharding"] == "fsdp", layout["pp"] > 1
    job.need(sharded or layout["cp"] == 1, "shards the weights under context parallelism; pin FSDP", "sharding")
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
            "local_batch_size": layout["micro_batch"] * (job.accumulation if pipelined else 1),
            "global_batch_size": layout["global_batch"],
            "steps": job.steps,
            "dtype": "bfloat16" if stack.optimizer == "adamw-bf16" else "float32",
            "enable_cpu_offload": stack.offload == "weights",
        },
        "parallelism": {
            "data_parallel_shard_degree": job.dp if sharded else 1,
            "data_parallel_replicate_degree": 1 if sharded else job.dp,
            "tensor_parallel_degree": layout["tp"],
            "context_parallel_degree": layout["cp"],
            "expert_parallel_degree": layout["ep"],
            "pipeline_parallel_degree": layout["pp"],
            "pipeline_parallel_microbatch_size": layout["micro_batch"] if pipelined else None,
            "pipeline_parallel_schedule": "Interleaved1F1B" if layout["vp"] > 1 else "1F1B" if pipelined else None,
            "module_fqns_per_model_part": _stages(job),
        },
        "activation_checkpoint": {"mode": layout["recompute"], "selective_ac_option": "op"},
        "compile": {"enable": True},
    }
    options = {f"{table}.{name}": value for table, own in sections.items() for name, value in own.items()}
    train = Flags(("-m", "torchtitan.train"), {"job.config_file": "torchtitan.toml"})
    return Launch({"torchtitan.toml": options}, (Command((torchrun.launcher(job), train)),))
