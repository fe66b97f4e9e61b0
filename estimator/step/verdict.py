"""How likely a job is to fit, given our tested error in the memory that it needs."""

from estimator.base.arrays import Num, exp, log2, minimum
from estimator.base.trail import Topic, formulas_of

SURE = 0.9
LIKELY = 0.75  # the least chance of a fit at which we choose or advise a job


@formulas_of(Topic.MEMORY)("Chance that it fits", "probability", "derived")
def fit_probability(*, card_share: Num, transient_share: Num, resident_scale: Num, transient_scale: Num) -> Num:
    """Our error in the logarithm of the need is logistic, and wider the more of it is activations and buffers. The
    scales are fitted to runs and failures that the memory model had not seen."""
    return 1 / (1 + exp(minimum(50, log2(card_share) / 1.4427 / (resident_scale + transient_scale * transient_share))))


def in_words(probability: float) -> str:
    if probability >= 0.5:
        return "Fits in memory" if probability >= SURE else "Likely to fit"
    return "Unlikely to fit" if probability > 1 - SURE else "Does not fit"
