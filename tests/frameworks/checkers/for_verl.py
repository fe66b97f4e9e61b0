"""verl's own Hydra config, which refuses an unknown option, and its checks of a job."""

import sys
from pathlib import Path
from unittest.mock import MagicMock

import hydra
import verl
from checkers.common import words_after
from verl.trainer.ppo.utils import need_critic, need_reference_policy
from verl.utils.config import validate_config

sys.modules["verl.workers.rollout.vllm_rollout.utils"] = MagicMock()  # it imports vLLM, to round an adapter's rank up


def check(job):
    words = words_after("verl.trainer.main_ppo", "verl.sh")
    words = [f"{word.partition('=')[0]}={job.tiny / 'model'}" if "model.path=" in word else word for word in words]
    with hydra.initialize_config_dir(str(Path(verl.__file__).parent / "trainer/config"), version_base=None):
        config = hydra.compose("ppo_trainer", words)
    validate_config(config, need_reference_policy(config), need_critic(config))
    assert config.trainer.nnodes * config.trainer.n_gpus_per_node == job.gpus
    both = config.actor_rollout_ref
    return both.actor.ppo_micro_batch_size_per_gpu, both.actor.ppo_mini_batch_size * both.rollout.n
