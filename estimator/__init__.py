"""How many GPUs, how long and how much it takes to train a language model.

The names below are the whole public interface. Every submodule is internal.
"""

from estimator.errors import InputError
from estimator.planning.options import plan
from estimator.result import Estimate, estimate
from estimator.scenario import Scenario

__all__ = ["Estimate", "InputError", "Scenario", "estimate", "plan"]
