"""PyTorch's own launcher."""

from estimator.stacks.base.launch import FILL_IN, Flags, JobToLaunch
from estimator.stacks.base.options import Claim, OptionReader, Options, names
from estimator.stacks.base.reading import Reading

# Options that change neither time nor memory.
HARMLESS = names("""
    node_rank master_addr master_port rdzv_id rdzv_backend rdzv_endpoint rdzv_conf standalone max_restarts
    monitor_interval role tee redirects log_dir local_ranks_filter local_addr start_method no_python
""")

PROGRAMS = LAUNCHERS = ("torchrun", "torch.distributed.run", "torch.distributed.launch")


def claims(options: Options) -> Claim:
    return Claim.CERTAIN if options.runs(*LAUNCHERS) else Claim.NONE


def read(options: Options) -> Reading:
    config = OptionReader("torchrun command", options)
    each, nodes = config.number("nproc_per_node"), config.number("nnodes")
    if each and (nodes or "nnodes" not in options.values):
        config.put("gpus", each * (nodes or 1))
    return config.done(HARMLESS)


def launcher(job: JobToLaunch) -> Flags:
    others = {"node_rank": FILL_IN, "master_addr": FILL_IN} if job.nodes > 1 else {}
    return Flags(("torchrun",), {"nproc_per_node": job.node_gpus, "nnodes": job.nodes} | others)
