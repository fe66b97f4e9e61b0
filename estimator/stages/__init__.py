"""A stage is a number of steps, the tokens in one, and that step's timed phases."""

from estimator.stages.distillation import TeacherScored, TeacherScores, TeacherScoresRollouts, TeacherWrites
from estimator.stages.preference import Dpo, Kto, RewardModel
from estimator.stages.rl import Ppo, Rl
from estimator.stages.training import Pretraining, Training

PHASES: dict[str, type[Training]] = {
    "pretraining": Pretraining,
    "supervised": Training,
    "preference": Dpo,
    "kto": Kto,
    "reward": RewardModel,
    "rollouts": Rl,
    "ppo": Ppo,
    "teacher-scores": TeacherScores,
    "teacher-scored": TeacherScored,
    "teacher-writes": TeacherWrites,
    "teacher-scores-rollouts": TeacherScoresRollouts,
}
