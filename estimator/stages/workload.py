"""How many tokens a scenario trains on, and what each costs."""

from typing import NamedTuple

from estimator.arrays import Num
from estimator.errors import InputError, quoted
from estimator.fitted import TYPICAL, Fit
from estimator.resolve import DERIVED, Setup
from estimator.trail import formula, recording
from estimator.work import Body, Method, body_of, count_flops, method_of, total_flops


class Workload(NamedTuple):
    body: Body
    method: Method
    trained_tokens: float  # over all epochs, padding included
    padding: float  # token slots for each real token
    flops_per_token: float  # by the chosen count
    exact_flops_per_token: float
    total_flops: float


@formula("Tokens in the dataset", "token")
def tokens(examples: Num, sides: Num, kept_len: Num) -> Num:
    """Each example is cut at the sequence length. A DPO pair has two sides."""
    return examples * sides * kept_len


@formula("Attended length", "token", "nvidia-calculator")
def attended_len(kept_len_squared: Num, kept_len: Num) -> Num:
    """Packed examples attend only to themselves."""
    return kept_len_squared / kept_len


@formula("Token slots for each real token", "factor")
def padding(seq_len: Num, kept_len: Num) -> Num:
    """Without packing, each example is padded to the sequence length."""
    return seq_len / kept_len


@formula("Tokens trained on", "token")
def trained_tokens(tokens: Num, epochs: Num, padding: Num) -> Num:
    return tokens * epochs * padding


@formula("Tokens generated and trained on", "token")
def rollout_tokens(
    steps: Num, prompts_per_step: Num, samples_per_prompt: Num, prompt_len: Num, response_len: Num
) -> Num:
    return steps * prompts_per_step * samples_per_prompt * (prompt_len + response_len)


def workload_of(setup: Setup, fit: Fit) -> Workload:
    if setup.framework != TYPICAL and setup.framework not in fit.frameworks:
        known = ", ".join([TYPICAL, *fit.frameworks])
        raise InputError(f"{quoted(setup.framework)} is not in the measured runs; choose from {known}", "framework")
    age = fit.software_age_years(setup.choose("software_date", fit.software_dates[1]))
    slots = _read_dataset(setup)
    if setup.stage == "grpo":
        lengths = setup.prompt_len, setup.response_len
        trained = rollout_tokens(setup.steps, setup.prompts_per_step, setup.samples_per_prompt, *lengths)
        setup.choose("attended_len", sum(lengths), DERIVED)
    else:
        trained = trained_tokens(setup.tokens, setup.epochs, slots)
    body = body_of(setup.architecture, setup.mtp_depth, setup.choose("attended_len", setup.seq_len))
    method = method_of(setup, age)
    exact = per_token = count_flops(setup, body, method, setup.flops)
    if setup.flops != "exact":
        with recording(None):
            exact = count_flops(setup, body, method, "exact")
    return Workload(body, method, trained, slots, per_token, exact, total_flops(per_token, trained))


def _read_dataset(setup: Setup) -> float:
    """Derive tokens and attended length from the examples' lengths, where those are known. Returns the padding."""
    if not setup.dataset:
        return 1
    kept = setup.dataset.mean(setup.seq_len)
    if not setup.tokens:
        setup.derive("tokens", tokens(setup.examples, 2 if setup.stage == "dpo" else 1, kept))
    if not setup.packing:
        return padding(setup.seq_len, kept)
    if not setup.attended_len:
        setup.derive("attended_len", attended_len(setup.dataset.mean(setup.seq_len, 2), kept))
    return 1
