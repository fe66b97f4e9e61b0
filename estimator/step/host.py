"""The host's time to launch one micro-batch. In a small step it sets the pace, and the GPU waits."""

from estimator.base.arrays import Num, anywhere, where
from estimator.base.trail import Topic, formulas_of
from estimator.step.job import Job, Layout
from estimator.step.share import Share

formula = formulas_of(Topic.STEP)


@formula("Launching the blocks' kernels", "s", "derived")
def block_seconds(
    *, blocks: Num, block_launch_seconds: Num, tp: Num, tp_launch_share: Num, moe_layers: Num, moe_launch_seconds: Num
) -> Num:
    """For one pass. Each block takes a fixed time, and tensor parallelism and routing add to it."""
    return blocks * block_launch_seconds * (1 + (tp > 1) * tp_launch_share) + moe_layers * moe_launch_seconds


@formula("Launching adapters and dequantization", "s", "derived")
def adapter_seconds(
    *,
    adapted_matrices: Num,
    adapter_launch_seconds: Num,
    quantized: Num,
    matrices: Num,
    quantized_launch_seconds: Num,
    int8: Num,
    int8_launch_seconds: Num,
) -> Num:
    """For one pass. Each adapter and each quantized matrix runs Python code and small kernels of its own."""
    return adapted_matrices * adapter_launch_seconds + matrices * (
        quantized * quantized_launch_seconds + int8 * int8_launch_seconds
    )


@formula("Modules that are gathered one by one", "module", "transformers")
def gathered_modules(*, zero3: Num, matrices: Num, layers: Num, wraps_adapters: Num, adapted_matrices: Num) -> Num:
    """ZeRO-3 hooks every matrix, and FSDP every layer. Each half of an adapter may be a module of its own."""
    return where(zero3, matrices + 2 * adapted_matrices, layers + wraps_adapters * 2 * adapted_matrices)


@formula("Looping over experts", "s", "transformers")
def loop_seconds(
    *,
    moe_layers: Num,
    experts: Num,
    ep: Num,
    frozen: Num,
    expert_loop_seconds: Num,
    zero3_gathers: Num,
    expert_gather_seconds: Num,
) -> Num:
    """For one pass. Each expert runs by itself, with a third less to launch if it is frozen. ZeRO-3 then gathers each
    by itself too, where FSDP gathers the whole layer."""
    return moe_layers * experts / ep * (expert_loop_seconds * (1 - frozen / 3) + zero3_gathers * expert_gather_seconds)


@formula("Stalls beside a blocking pipeline", "s", "derived")
def stall_seconds(
    *, stage_share: Num, passes: Num, blocks: Num, tp: Num, pp: Num, gpus: Num, domain: Num, hop_stall_seconds: Num
) -> Num:
    """As measured on nanotron: once its pipeline crosses the network, each hop of each TP collective holds up the
    host, whatever its size. Inside a node, or without TP, nothing is lost."""
    return (pp > 1) * (gpus > domain) * blocks * stage_share * (passes - 1) * 2 * (tp - 1) * hop_stall_seconds


@formula("The host's time", "s", "derived")
def launch_seconds(
    *,
    stage_share: Num,
    passes: Num,
    block_seconds: Num,
    adapter_seconds: Num,
    gathered_modules: Num,
    gather_launch_seconds: Num,
    loop_seconds: Num,
    host_pace: Num,
    stall_seconds: Num,
) -> Num:
    """Every pass launches the same kernels and hooks, at a pace that goes with the stack and the machine."""
    return (
        stage_share
        * passes
        * host_pace
        * (block_seconds + adapter_seconds + gathered_modules * gather_launch_seconds + loop_seconds)
        + stall_seconds
    )


def host_delay_of(job: Job[Num], layout: Layout[Num], share: Share, stage_share: Num, passes: Num) -> Num:
    model, options, hardware, fitted = job.model, job.options, job.hardware, job.constants
    blocks = block_seconds(
        blocks=model.blocks,
        block_launch_seconds=fitted.block_launch_seconds,
        tp=layout.tp,
        tp_launch_share=fitted.tp_launch_share,
        moe_layers=model.moe_layers,
        moe_launch_seconds=fitted.moe_launch_seconds,
    )
    adapters: Num = 0
    modules: Num = 0
    loops: Num = 0
    stalls: Num = 0
    if anywhere(options.frozen):
        adapters = adapter_seconds(
            adapted_matrices=options.adapted_matrices,
            adapter_launch_seconds=fitted.adapter_launch_seconds,
            quantized=options.quantized,
            matrices=model.matrices,
            quantized_launch_seconds=fitted.quantized_launch_seconds,
            int8=options.int8,
            int8_launch_seconds=fitted.int8_launch_seconds,
        )
    if anywhere(hooked := options.transformers * share.gathers_weights):
        modules = hooked * gathered_modules(
            zero3=share.zero3,
            matrices=model.matrices,
            layers=model.layers,
            wraps_adapters=options.wraps_adapters,
            adapted_matrices=options.adapted_matrices,
        )
    if anywhere(options.loops_experts):
        loops = options.loops_experts * loop_seconds(
            moe_layers=model.moe_layers,
            experts=model.experts,
            ep=layout.ep,
            frozen=options.frozen,
            expert_loop_seconds=fitted.expert_loop_seconds,
            zero3_gathers=share.zero3 * share.gathers_weights,
            expert_gather_seconds=fitted.expert_gather_seconds,
        )
    if anywhere(options.blocks_on_sends):
        stalls = options.blocks_on_sends * stall_seconds(
            stage_share=stage_share,
            passes=passes,
            blocks=model.blocks,
            tp=layout.tp,
            pp=layout.pp,
            gpus=hardware.gpus,
            domain=hardware.domain,
            hop_stall_seconds=fitted.hop_stall_seconds,
        )
    return launch_seconds(
        stage_share=stage_share,
        passes=passes,
        block_seconds=blocks,
        adapter_seconds=adapters,
        gathered_modules=modules,
        gather_launch_seconds=fitted.gather_launch_seconds,
        loop_seconds=loops,
        host_pace=fitted.host_pace,
        stall_seconds=stalls,
    )
