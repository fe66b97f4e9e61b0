"""torchtitan's recipe with its config's checks, its mesh for the job's GPUs, and the model on the meta device."""

import runpy

import torch
from torchtitan.distributed import DistributedTopology, ParallelismContext


def check(job):
    config = runpy.run_path("recipe.py")["job"]()
    ParallelismContext.from_config(config.parallelism, DistributedTopology(world_size=job.gpus), dump_folder="output")
    with torch.device("meta"):
        config.model.build()
    training = config.training
    tokens = training.num_tokens_per_microbatch_per_dp_rank, training.num_tokens_per_train_step
    return [count // training.max_context_length for count in tokens]
