"""How many GPUs, how long and how much it takes to train a language model.

The names below are the whole public interface. Every submodule is internal.
"""

from estimator.answer.result import Estimate, estimate
from estimator.base.errors import InputError
from estimator.planning.questions import plan
from estimator.scenario.scenario import Scenario

__all__ = ["Estimate", "InputError", "Scenario", "estimate", "plan"]
