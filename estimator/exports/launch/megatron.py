"""A launch script for Megatron-LM's pretrain_gpt.py, with the flags of megatron-core 0.21.0."""

import shlex
from typing import Any

from estimator.architecture.blocks import Attention, LatentAttention, Mlp
from estimator.exports.launch.common import FILL_IN, HEADER, Launch, ToLaunch, present
from estimator.readers.megatron import modelled_expert_tp


def layers_of_chunks(layers: int, chunks: int) -> list[int]:
    """As even as can be, with the fewest at the end, which holds the head."""
    return [layers // chunks + (chunk < layers % chunks) for chunk in range(chunks)]


def _shape(run: ToLaunch) -> dict[str, Any]:
    shape = run.setup.model.architecture
    mixers, mlps = [b for b in shape.blocks if b.mixes_tokens], [b for b in shape.blocks if isinstance(b, Mlp)]
    mixer = mixers[0]
    plain = (isinstance(mixer, Attention) and not (mixer.window or mixer.chunk or mixer.gated)) or (
        isinstance(mixer, LatentAttention) and not mixer.index_heads
    )
    run.need(
        plain and len(mixers) == 1 and len(mlps) <= 1 and len(shape.moes) <= 1 and mixer.count == shape.layers,
        "flags are written only for layers of one kind of full attention, and this model has others",
        "model",
    )
    feed = mlps[0] if mlps else shape.moes[0]
    flags: dict[str, Any] = {
        "num-layers": shape.layers,
        "hidden-size": shape.hidden,
        "num-attention-heads": shape.heads,
        "ffn-hidden-size": feed.width,
        "swiglu": feed.gated,
        "vocab-size": shape.vocab,
        "untie-embeddings-and-output-weights": not shape.tied_embeddings,
        "normalization": "RMSNorm" if shape.final_norms == 1 else "LayerNorm",
        "position-embedding-type": "rope",
        "disable-bias-linear": not feed.bias,
        "mtp-num-layers": run.setup.model.mtp_depth or None,
    }
    if isinstance(mixer, Attention):
        flags |= {"group-query-attention": True, "num-query-groups": mixer.kv_heads, "kv-channels": mixer.head_dim}
        flags |= {"qk-layernorm": mixer.qk_norm != "none", "add-qkv-bias": mixer.bias == "qkv"}
    elif isinstance(mixer, LatentAttention):
        flags |= {
            "multi-latent-attention": True,
            "q-lora-rank": mixer.query_rank or None,
            "kv-lora-rank": mixer.kv_rank,
        }
        flags |= {
            "qk-head-dim": mixer.nope_dim,
            "qk-pos-emb-head-dim": mixer.rope_dim,
            "v-head-dim": mixer.value_dim,
            "qk-layernorm": True,
        }
    for moe in shape.moes:
        flags |= {"num-experts": moe.experts, "moe-router-topk": moe.chosen, "moe-ffn-hidden-size": moe.width}
        flags |= {
            "moe-shared-expert-intermediate-size": moe.shared_width or None,
            "moe-grouped-gemm": True,
            "moe-token-dispatcher-type": "alltoall",
        }
        flags |= {"moe-layer-freq": f"([0]*{shape.layers - moe.count}+[1]*{moe.count})" if mlps else None}
        flags |= {"expert-tensor-parallel-size": modelled_expert_tp(run.layout["tp"], run.layout["ep"])}
    return flags


def _pipeline(run: ToLaunch) -> dict[str, Any]:
    layers, pp, vp = run.setup.model.architecture.layers, run.layout["pp"], run.layout["vp"]
    if layers % (pp * vp) == 0:
        return {"num-virtual-stages-per-pipeline-rank": vp if vp > 1 else None}
    stages = "|".join(f"t*{count}" for count in layers_of_chunks(layers, pp * vp))
    return {"pipeline-model-parallel-layout": f"E{stages}{'m' * run.setup.model.mtp_depth}L"}


def write(run: ToLaunch) -> Launch:
    setup, layout, stack, precision = run.setup, run.layout, run.setup.stack, run.setup.cluster.precision
    run.need(
        setup.stage.name in ("pretrain", "sft") and not setup.has_adapters,
        "takes flags for full pretraining and SFT; the rest is Megatron-Bridge's, in Python",
        "stage",
    )
    run.need(layout["loss"] == "plain", "has no chunked loss; give it more GPUs or a shorter length", "loss")
    run.need(stack.optimizer in ("adamw", "muon"), "keeps FP32 master weights in these settings", "optimizer")
    run.need(
        stack.offload != "weights" and not stack.offload_activations,
        "offloads only the optimizer in these settings",
        "offload",
    )
    run.need(setup.workload.packing is not False, "takes packed sequences in these settings", "packing")
    flags = _shape(run) | {
        "seq-length": setup.workload.seq_len,
        "max-position-embeddings": setup.workload.seq_len,
        "micro-batch-size": layout["micro_batch"],
        "global-batch-size": layout["global_batch"],
        "train-iters": run.steps,
        "sft": not setup.stage.pretrains,
        "tensor-model-parallel-size": layout["tp"],
        "sequence-parallel": layout["tp"] > 1,
        "pipeline-model-parallel-size": layout["pp"],
        **_pipeline(run),
        "context-parallel-size": layout["cp"],
        "expert-model-parallel-size": layout["ep"],
        "use-distributed-optimizer": layout["sharding"] != "none",
        "overlap-grad-reduce": True,
        "overlap-param-gather": layout["sharding"] != "none",
        "use-megatron-fsdp": layout["sharding"] == "fsdp",
        "ckpt-format": "fsdp_dtensor" if layout["sharding"] == "fsdp" else None,
        "recompute-granularity": None if layout["recompute"] == "none" else layout["recompute"],
        **({"recompute-method": "uniform", "recompute-num-layers": 1} if layout["recompute"] == "full" else {}),
        "fp16" if precision == "fp16" else "bf16": True,
        **{
            "fp8": {"fp8-format": "hybrid"},
            "mxfp8": {"fp8-format": "e4m3", "fp8-recipe": "mxfp8"},
            "nvfp4": {"fp4-format": "e2m1"},
        }.get(precision, {}),
        "optimizer": "muon" if stack.optimizer == "muon" else None,
        "optimizer-cpu-offload": stack.offload == "optimizer",
        "use-precision-aware-optimizer": stack.offload == "optimizer",
        "tokenizer-type": "HuggingFaceTokenizer",
        "tokenizer-model": run.model,
        "data-path": f"{FILL_IN}: your indexed dataset",
        "lr": "3e-4",
    }
    words = [
        f"--{name}" + ("" if value is True else f" {shlex.quote(str(value))}")
        for name, value in present(flags).items()
        if value is not False
    ]
    script = " \\\n  ".join([f"{run.torchrun()} pretrain_gpt.py", *words])
    return Launch(
        {"megatron.sh": f"#!/usr/bin/env bash\n{HEADER}{script}\n"},
        "bash megatron.sh  # from a checkout of Megatron-LM",
    )
