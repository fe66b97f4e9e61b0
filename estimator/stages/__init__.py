"""A stage is a number of steps, the tokens in one, and that step's timed phases."""

from estimator.stages.grpo import Grpo
from estimator.stages.training import Preference, Pretraining, Training

PHASES: dict[str, type[Training]] = {"pretrain": Pretraining, "sft": Training, "dpo": Preference, "grpo": Grpo}
