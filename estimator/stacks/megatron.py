"""Megatron-LM, with the arguments of megatron-core 0.21.0: as a launch script's flags, or as its log prints them."""

import math
import re
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from estimator import catalog
from estimator.architecture.blocks import Attention, LatentAttention, Mlp, Moe
from estimator.architecture.model import Architecture
from estimator.architecture.packing import pack
from estimator.base.errors import InputError, describe
from estimator.stacks import torchrun
from estimator.stacks.base.launch import FILL_IN, Command, Flags, JobToLaunch, Launch, Script, layers_of_chunks
from estimator.stacks.base.logs import (
    last_number,
    log_reading,
    numbers,
    steady,
)
from estimator.stacks.base.options import Claim, OptionReader, Options, names
from estimator.stacks.base.reading import Reading
from estimator.stacks.hf_trainer import optimizer_of

# Options that change neither time nor memory.
HARMLESS = names("""
    lr min_lr lr_decay_style lr_decay_iters lr_decay_samples lr_warmup_iters lr_warmup_samples lr_warmup_fraction
    lr_wsd_decay_style weight_decay start_weight_decay end_weight_decay weight_decay_incr_style clip_grad adam_beta1
    adam_beta2 adam_eps sgd_momentum muon_momentum init_method_std seed loss_scale initial_loss_scale min_loss_scale
    loss_scale_window hysteresis save load save_interval ckpt_format no_load_optim no_load_rng finetune data_path
    data_cache_path mock_data split vocab_file merge_file tokenizer_type num_workers dataloader_type mmap_bin_files
    no_mmap_bin_files num_dataset_builder_threads create_attention_mask_in_dataloader
    no_create_attention_mask_in_dataloader eod_mask_loss log_interval log_throughput log_params_norm
    log_num_zeros_in_grad log_timers_to_tensorboard log_memory_to_tensorboard log_validation_ppl_to_tensorboard
    tensorboard_dir tensorboard_log_interval tensorboard_queue_size timing_log_option wandb_project wandb_exp_name
    wandb_save_dir eval_interval eval_iters exit_interval exit_duration_in_mins distributed_backend
    distributed_timeout_minutes max_position_embeddings position_embedding_type add_position_embedding
    no_position_embedding use_rotary_position_embeddings rotary_base rotary_percent rotary_scaling_factor
    rope_scaling_factor use_rope_scaling normalization norm_epsilon apply_layernorm_1p disable_bias_linear
    add_bias_linear add_qkv_bias make_vocab_size_divisible_by use_mcore_models use_flash_attn transformer_impl
    attention_backend attention_softmax_in_fp32 accumulate_allreduce_grads_in_fp32 sequence_parallel overlap_grad_reduce
    overlap_param_gather apply_rope_fusion bias_swiglu_fusion bias_gelu_fusion bias_dropout_fusion masked_softmax_fusion
    no_masked_softmax_fusion gradient_accumulation_fusion cross_entropy_loss_fusion cross_entropy_fusion_impl manual_gc
    manual_gc_interval moe_grouped_gemm moe_permute_fusion moe_token_dispatcher_type moe_aux_loss_coeff
    moe_router_load_balancing_type moe_router_dtype moe_router_score_function moe_router_pre_softmax
    fp8_amax_history_len fp8_amax_compute_algo fp8_wgrad fp4_recipe cp_comm_type
""")

# A log prints these too, though they follow from others or belong to features that are off.
_PRINTED_REGARDLESS = names("""
    data_parallel_size transformer_pipeline_model_parallel_size params_dtype main_params_dtype exp_avg_dtype
    exp_avg_sq_dtype optimizer_offload_fraction num_layers_at_start_in_bf16 num_layers_at_end_in_bf16 kv_lora_rank
    qk_head_dim qk_pos_emb_head_dim v_head_dim num_query_groups moe_layer_freq moe_router_topk mamba_head_dim
    mamba_state_dim mamba_num_groups linear_num_key_heads dino_head_hidden_size error_injection_type fim_eod_token
    grpo_group_size grpo_iterations grpo_kl_beta grpo_prompts_per_step indexer_batch_size inference_max_batch_size
    inference_max_seq_length inprocess_active_world_size iter_per_epoch peak_gpu_tflops rank local_rank
""")


def claims(options: Options) -> Claim:
    return (
        Claim.CERTAIN
        if options.has_any("tensor_model_parallel_size", "num_layers") and options.carrier in ("command", "listing")
        else Claim.NONE
    )


GPT2_PADDED_VOCAB = 50_304  # stands in until the real size is given


def _architecture(config: OptionReader, shape: dict[str, Any]) -> Architecture:
    """With experts or latent attention, which the keys of a plain shape cannot say."""
    size, layers = config.number, shape["layers"]
    mixer: Any = Attention(
        count=layers,
        heads=shape["heads"],
        kv_heads=shape["kv_heads"],
        head_dim=shape["head_dim"],
        qk_norm="head" if config.on("qk_layernorm") else "none",
    )
    if config.on("multi_latent_attention"):
        names = {
            "query_rank": "q_lora_rank",
            "kv_rank": "kv_lora_rank",
            "nope_dim": "qk_head_dim",
            "rope_dim": "qk_pos_emb_head_dim",
            "value_dim": "v_head_dim",
        }
        usual = {"query_rank": 0, "kv_rank": 32, "nope_dim": 128, "rope_dim": 64, "value_dim": 128}
        mixer = LatentAttention.model_validate(
            {"count": layers, "heads": shape["heads"]} | {key: size(name) or usual[key] for key, name in names.items()}
        )
    pattern = config.word("moe_layer_freq") or "1"
    dense = sum(
        int(times or 1) * ones.count("0") for ones, times in re.findall(r"\[([01, ]+)\](?: ?\* ?(\d{1,4}))?", pattern)
    )
    sparse = (
        0
        if not size("num_experts")
        else math.ceil(layers / max(1, int(pattern)))
        if pattern.isdecimal()
        else layers - dense
    )
    blocks = [
        mixer,
        *(
            [Mlp(count=max(1, layers - sparse), width=shape["ffn_hidden"], gated=shape["gated_mlp"])]
            if sparse < layers
            else []
        ),
    ]
    if sparse:
        experts = {
            "experts": size("num_experts"),
            "chosen": size("moe_router_topk") or 2,
            "width": size("moe_ffn_hidden_size") or shape["ffn_hidden"],
        }
        shared = {"shared_width": size("moe_shared_expert_intermediate_size") or 0, "gated": shape["gated_mlp"]}
        blocks.append(Moe.model_validate({"count": sparse} | experts | shared))
    return Architecture(
        family="megatron",
        layers=layers,
        hidden=shape["hidden"],
        vocab=shape["vocab"],
        tied_embeddings=shape["tied_embeddings"],
        blocks=tuple(blocks),
    )


def _model(config: OptionReader, text: str) -> None:
    size = config.number
    layers, hidden, heads = size("num_layers", "encoder_num_layers"), size("hidden_size"), size("num_attention_heads")
    if not (layers and hidden and heads):
        return config.model()
    gated, padded = config.on("swiglu"), re.search(r"dummy tokens \(new size: (\d+)\)", text)
    shape: dict[str, Any] = {
        "layers": layers,
        "hidden": hidden,
        "heads": heads,
        "kv_heads": (size("num_query_groups") or 1) if config.on("group_query_attention") else heads,
        "head_dim": size("kv_channels") or hidden // heads,
        "ffn_hidden": size("ffn_hidden_size") or (int(4 * hidden * 2 / 3 / 64) * 64 if gated else 4 * hidden),
        "gated_mlp": gated,
        "vocab": size("padded_vocab_size", "vocab_size") or (padded and int(padded[1])),
        "tied_embeddings": not config.on("untie_embeddings_and_output_weights"),
    }
    named = None
    with suppress(InputError):
        named = catalog.model(config.path("tokenizer_model").lower())
    if not shape["vocab"] and not named:
        config.reading.needed["vocab"] = "the arguments leave the vocabulary to the tokenizer: give its size"
        config.reading.fallback["vocab"] = GPT2_PADDED_VOCAB
    whole = _architecture(
        config, shape | {"vocab": shape["vocab"] or (named.architecture.vocab if named else GPT2_PADDED_VOCAB)}
    )
    if (
        named
        and (named.architecture.layers, named.architecture.hidden) == (layers, hidden)
        and abs(named.architecture.total_params / whole.total_params - 1) < 0.002
    ):
        config.put("model", named.id)
    elif whole.moes or config.on("multi_latent_attention"):
        config.put("arch", pack(whole))
        config.reading.fallback.pop("vocab", None)
    else:
        config.reading.keys |= {key: value for key, value in shape.items() if value is not None} | (
            {"vocab": whole.vocab} if named else {}
        )
    config.put("mtp_depth", size("mtp_num_layers") or (0 if "model" in config.reading.keys else None))
    return None


def modelled_expert_tp(tp: int, ep: int) -> int:
    """We split an expert only past the EP group. Megatron, unless told this size, splits it as it splits attention."""
    return max(1, tp // ep)


def _chunks(config: OptionReader, pp: float) -> float:
    if layout := config.word("pipeline_model_parallel_layout"):
        spelt = re.sub(r"\(([^()]{0,40})\)\*(\d{1,3})", lambda found: found[1] * int(found[2]), layout)
        return max(1, (spelt.count("|") + 1) // pp)
    each, layers = config.number("num_layers_per_virtual_pipeline_stage"), config.number("num_layers") or 0
    named = config.number("virtual_pipeline_model_parallel_size", "num_virtual_stages_per_pipeline_rank")
    return named or (max(1, layers // (pp * each)) if each else 1)


def read(options: Options) -> Reading:
    config = OptionReader("Megatron arguments", options)
    size = config.number
    config.reading.keys |= {"framework": "megatron", "stage": "sft" if config.on("sft") else "pretrain"}
    try:
        _model(config, options.text)
    except ValidationError as error:
        raise InputError(describe(error)) from None
    axes = {"tp": "tensor_model", "pp": "pipeline_model", "cp": "context", "ep": "expert_model"}
    tp, pp, _, ep = (config.put(key, size(f"{axis}_parallel_size"), 1) for key, axis in axes.items())
    theirs, ours = size("expert_tensor_parallel_size") or tp, modelled_expert_tp(tp, ep)
    if size("num_experts") and theirs != ours:
        config.unmodelled(f"an expert tensor parallel size of {theirs}, which is taken as {ours}")
    config.put("vp", _chunks(config, pp))
    config.put("gpus", size("world_size"))
    config.put("seq_len", size("seq_length", "encoder_seq_length"))
    config.put("micro_batch", size("micro_batch_size"))
    batch = config.put("global_batch", size("global_batch_size"))
    config.put("accumulation_steps", None if batch else 1)
    samples = size("train_samples")
    config.put("steps", size("train_iters") or (samples and batch and max(1, int(samples // batch))))
    selective = "selective" if config.on("recompute_activations") else None
    config.put("recompute", config.word("recompute_granularity") or selective, "none")
    fsdp = config.on("use_torch_fsdp2", "use_megatron_fsdp", "use_custom_fsdp")
    strategy = {"no_shard": "none", "optim": "zero1", "optim_grads": "zero2"}.get(
        config.word("data_parallel_sharding_strategy"), "fsdp"
    )
    config.put("sharding", strategy if fsdp else "zero1" if config.on("use_distributed_optimizer") else "none")
    eight_bits = "mxfp8" if config.word("fp8_recipe") == "mxfp8" else "fp8"
    low = "nvfp4" if config.on("fp4", "fp4_format") else eight_bits if config.on("fp8", "fp8_format") else None
    if not config.put("precision", low or ("fp16" if config.on("fp16") else "bf16" if config.on("bf16") else None)):
        config.unmodelled("training in FP32, which is taken as 16 bits")
    config.put("optimizer", optimizer_of(config.word("optimizer")))
    config.put("offload", "optimizer" if config.on("optimizer_cpu_offload") else None)
    return config.done(HARMLESS | _PRINTED_REGARDLESS if options.carrier == "listing" else HARMLESS)


def read_log(text: str) -> Reading | None:
    if not (
        lines := re.findall(
            r"iteration +(\d+)/ *(\d+) \|[^\n]*?elapsed time per iteration \((ms|s)\): *(\d+(?:\.\d+)?)", text
        )
    ):
        return None
    seconds = steady((int(step), float(time) / (1000 if unit == "ms" else 1)) for step, _, unit, time in lines)
    peak = max(numbers(r"max allocated: *#", text), default=0) / 1024
    done, total = map(int, lines[-1][:2])
    return log_reading(
        "Megatron log",
        peak,
        done_steps=done,
        steps=total,
        pilot_step_seconds=seconds,
        global_batch=last_number(r"global batch size: *#", text),
    )


def _shape(job: JobToLaunch) -> dict[str, Any]:
    shape = job.setup.model.architecture
    mixers, mlps = [b for b in shape.blocks if b.mixes_tokens], [b for b in shape.blocks if isinstance(b, Mlp)]
    mixer = mixers[0]
    plain = (isinstance(mixer, Attention) and not (mixer.window or mixer.chunk or mixer.gated)) or (
        isinstance(mixer, LatentAttention) and not mixer.index_heads
    )
    job.need(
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
        "mtp-num-layers": job.setup.model.mtp_depth or None,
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
        flags |= {"expert-tensor-parallel-size": modelled_expert_tp(job.layout["tp"], job.layout["ep"])}
    return flags


def _pipeline(job: JobToLaunch) -> dict[str, Any]:
    layers, pp, vp = job.setup.model.architecture.layers, job.layout["pp"], job.layout["vp"]
    if layers % (pp * vp) == 0:
        return {"num-virtual-stages-per-pipeline-rank": vp if vp > 1 else None}
    stages = "|".join(f"t*{count}" for count in layers_of_chunks(layers, pp * vp))
    return {"pipeline-model-parallel-layout": f"E{stages}{'m' * job.setup.model.mtp_depth}L"}


def write(job: JobToLaunch) -> Launch:
    setup, layout, stack, precision = job.setup, job.layout, job.setup.stack, job.setup.cluster.precision
    job.need(
        setup.stage.name in ("pretrain", "sft") and not setup.has_adapters,
        "takes flags for full pretraining and SFT; the rest is Megatron-Bridge's, in Python",
        "stage",
    )
    job.need(layout["loss"] == "plain", "has no chunked loss; give it more GPUs or a shorter length", "loss")
    job.need(stack.optimizer in ("adamw", "muon"), "keeps FP32 master weights in these settings", "optimizer")
    job.need(
        stack.offload != "weights" and not stack.offload_activations,
        "offloads only the optimizer in these settings",
        "offload",
    )
    job.need(setup.workload.packing is not False, "takes packed sequences in these settings", "packing")
    flags = _shape(job) | {
        "seq-length": setup.workload.seq_len,
        "max-position-embeddings": setup.workload.seq_len,
        "micro-batch-size": layout["micro_batch"],
        "global-batch-size": layout["global_batch"],
        "train-iters": job.steps,
        "sft": not setup.stage.pretrains,
        "tensor-model-parallel-size": layout["tp"],
        "sequence-parallel": layout["tp"] > 1,
        "pipeline-model-parallel-size": layout["pp"],
        **_pipeline(job),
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
        "tokenizer-model": job.model,
        "data-path": f"{FILL_IN}: your indexed dataset",
        "lr": "3e-4",
    }
    script = Script((Command((torchrun.launcher(job), Flags(("pretrain_gpt.py",), flags))),))
    return Launch(
        {"megatron.sh": script}, (Command((Flags(("bash", "megatron.sh"), {}),), "from a checkout of Megatron-LM"),)
    )
