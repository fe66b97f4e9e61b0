"""A stage is a number of steps, the tokens in one, and that step's timed phases."""

from estimator.stages import distillation, preference, rl, training

# A stage's record names its class, so a class added to one of these modules needs no entry here.
PHASES: dict[str, type[training.Training]] = {
    name: phases
    for module in (training, preference, rl, distillation)
    for name, phases in vars(module).items()
    if isinstance(phases, type) and issubclass(phases, training.Training)
}
