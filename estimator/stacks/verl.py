"""verl 0.9.1."""

import re

from estimator.stacks.base.logs import last_number, log_reading, numbers, steady
from estimator.stacks.base.reading import Reading


def read_log(text: str) -> Reading | None:
    if not (
        lines := [
            (int(step), line) for step, line in re.findall(r"step:(\d+) - ([^\n]*)", text) if "timing_s/step:" in line
        ]
    ):
        return None

    def usual(name: str) -> float | None:
        return steady((step, found[0]) for step, line in lines if (found := numbers(f"(?<![a-z_]){name}:#", line)))

    lengths = {
        key: round(mean)
        for key, name in (("response_len", "response"), ("prompt_len", "prompt"))
        if (mean := usual(f"{name}_length/mean"))
    }
    total = last_number(r"Total training steps: #", text) or last_number(r"Training Progress:[^\n/]*/#", text)
    reading = log_reading(
        "verl log", None, done_steps=lines[-1][0], steps=total, pilot_step_seconds=usual("timing_s/step"), **lengths
    )
    reading.fallback |= {"stage": "ppo" if "update_critic" in text else "grpo", "framework": "verl"}
    if (
        (tokens := usual("perf/total_num_tokens"))
        and (each := usual("perf/throughput"))
        and (seconds := reading.keys.get("pilot_step_seconds"))
    ):
        reading.fallback["gpus"] = max(1, round(tokens / seconds / each))
        if len(lengths) == 2:
            reading.fallback |= {
                "prompts_per_step": max(1, round(tokens / sum(lengths.values()))),
                "samples_per_prompt": 1,
            }
    if not total:
        reading.needed["steps"] = "the log does not say how many steps the run has in all"
    return reading
