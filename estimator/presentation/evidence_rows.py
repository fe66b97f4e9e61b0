"""The measured runs and our errors on them, as rows of text."""

from estimator import catalog
from estimator.answer.result import Estimate
from estimator.base.figures import NONE, count, days, digits, percent
from estimator.base.vocabulary import label
from estimator.catalog.schema import FinishedRun, RlRun, Row, Run
from estimator.evidence import accuracy
from estimator.evidence import benchmarks as evidence
from estimator.presentation.rows import Link, Rows, between
from estimator.scenario import links
from estimator.scenario.scenario import Scenario

PRESETS = ("Llama 2 70B", "Llama 3.1 405B", "DeepSeek-V3", "GPT-3 175B")
PRESET_GPUS = 2048  # assumed, where a source gives GPU-hours and no count
NEAREST = (
    "Our prediction comes from a fit that never saw the run, and its error is in time per token. A source's own FLOP "
    "count and utilisation should reproduce its speed; a dash means that it publishes too little to check."
)
IMPLIED = (
    "An implied MFU is 6ND over the reported GPU-hours at the dense BF16 peak. It is an average and validates nothing, "
    "so a preset need not match its reported total. Our estimate is from a fit without the run, with its own "
    "day's software; a preset has today's."
)


def named(run: Run | RlRun) -> str:
    return f"{catalog.model(run.model).name}, {run.gpus:,} × {catalog.accelerator(run.gpu).name}"


def _cited(text: str, row: Row) -> Link:
    whose = "Your team's: " if row.team else ""
    return Link(whose + text + (" (second-hand)" if getattr(row, "second_hand", False) else ""), row.url)


def setting(run: Run) -> str:
    """What tells runs of one model and cluster apart."""
    stated = {
        name: value
        for name, value in run.fields.items()
        if name not in ("model", "gpu", "gpus", "framework", "seq_len", "tokens")
    }
    return ", ".join(f"{name} {value}" for name, value in stated.items() if value != 1 or value is True)


def _differences(run: Run, result: Estimate) -> str:
    setup = result.setup
    same = {
        "model": run.model == setup.model.model,
        "GPU": run.gpu == setup.cluster.gpu,
        "GPU count": run.gpus == result.gpus,
        "length": run.seq_len == setup.workload.seq_len,
        "precision": (run.precision or "bf16") == setup.cluster.precision,
        "tuning": run.tuning == setup.approach.tuning,
    }
    differing = [name for name, equal in same.items() if not equal]
    return f"Differs in {', '.join(differing)}" if differing else "The same job"


def _reported(run: Run) -> str:
    if run.reported_mfu_pct:
        return percent(run.reported_mfu_pct / 100) + (f" of {run.mfu_peak_tflops:,g}" if run.mfu_peak_tflops else "")
    return f"{digits(run.reported_tflops)} TFLOP/s" if run.reported_tflops else NONE


def nearest(result: Estimate) -> Rows:
    if result.setup.stage.generates:
        return grpo_runs(evidence.nearest_rl(result.calculation))
    return [
        {
            "Benchmark": [
                _cited(named(run), run),
                f"{run.framework}, {label(run.tuning)}, {label(run.precision or 'bf16')}, {run.seq_len:,}",
                _differences(run, result),
            ],
            "Reported tokens/s per GPU": count(run.tokens_per_s_per_gpu),
            "Reported MFU": _reported(run),
            "Its FLOPs per token": [count(flops), run.flops_convention or ""],
            "Tokens/s from those two": count(reproduced),
            "MFU our way": percent(mfu / 100),
            "Our prediction": count(predicted),
            "Error in time": percent((run.tokens_per_s_per_gpu or 0) / predicted - 1, signed=True),
        }
        for run, predicted, flops, reproduced, mfu in evidence.nearest(result.calculation)
    ]


def grpo_runs(runs: list[tuple[RlRun, float]]) -> Rows:
    return [
        {
            "Benchmark": _cited(named(run), run),
            "Placement": run.placement,
            "Responses a step": f"{run.prompts_per_step} × {run.samples_per_prompt}",
            "Mean / cap": f"{run.response_len:,} / {f'{run.seq_len:,}' if run.seq_len else NONE}",
            "Measured step": f"{digits(run.step_seconds)} s",
            "Our prediction": f"{digits(predicted)} s",
            "Error in time": percent(predicted / run.step_seconds - 1, signed=True),
        }
        for run, predicted in runs
    ]


def presets() -> dict[str, FinishedRun]:
    return {run.name: run for run in catalog.finished_runs() if run.name in PRESETS}


def preset_fields(run: FinishedRun) -> dict[str, object]:
    """With today's software, since the question is what it would take now."""
    dropped = ("software_date", *(["active_params"] if run.active_params == run.params else []))
    return {"gpus": PRESET_GPUS} | {name: value for name, value in run.fields.items() if name not in dropped}


def reported(result: Estimate) -> str:
    """Where the job is a finished run: what that run spent, and how far we are from it."""
    values = result.setup.values
    for run in presets().values():
        job = {
            name: value
            for name, value in Scenario.parse(run.fields).typed.items()
            if name not in ("gpus", "software_date")
        }
        if run.gpu_hours and all(values.get(name) == value for name, value in job.items()):
            return (
                f"{run.name} reported {count(run.gpu_hours)} GPU-hours; this estimate is "
                f"{percent(result.gpu_hours / run.gpu_hours - 1, signed=True)} on that. It is for a usual team with "
                "today's software, so it differs from the figure under Finished runs, which is for that run's day."
            )
    return ""


def _implied_mfu(run: FinishedRun, flops: float) -> str:
    gpu = catalog.accelerator(run.gpu or "")
    share = flops / ((run.gpu_hours or 0) * 3600 * gpu.bf16_tflops * 1e12)
    if run.precision == "fp8":
        return f"{percent(share)} of BF16 peak, {percent(share * gpu.bf16_tflops / (gpu.fp8_tflops or 0))} of FP8"
    return percent(share)


def reference_runs() -> Rows:
    rows = []
    for run, spent, predicted, p10, p90 in accuracy.finished_of(pretraining=True):
        if run.tokens:
            flops = 6 * (run.active_params or 0) * (run.tokens or 0)
            gpus, assumed = run.gpus or PRESET_GPUS, "" if run.gpus else " (assumed)"
            rows.append(
                {
                    "Run": [_cited(run.name, run), catalog.accelerator(run.gpu or "").name],
                    "Active parameters × tokens": f"{count(run.active_params)} × {count(run.tokens)}",
                    "6ND FLOPs": count(flops),
                    "Reported GPU-hours": count(spent),
                    "Which come to": f"{days(spent / gpus)} on {gpus:,}{assumed}",
                    "Implied MFU": _implied_mfu(run, flops),
                    "Our estimate": [
                        Link(count(predicted), links.write(Scenario.parse(run.fields))),
                        between(p10, p90, count),
                    ],
                }
            )
    return rows


def errors(table: list[accuracy.Error]) -> Rows:
    return [
        {
            "": error.name,
            "Runs": f"{error.runs:,}",
            "Median error": f"{error.median:.1%}",
            "90th percentile": f"{error.p90:.1%}",
            "6ND at 40%": f"{error.baseline_median:.0%} / {error.baseline_p90:.0%}" if error.baseline_median else NONE,
        }
        for error in table
    ]


def coverage() -> Rows:
    return [
        {
            "": row.name,
            "Runs": str(row.runs),
            "Estimate over spent": f"{row.bias:.2f}",
            "Median error": percent(row.median),
            "90th percentile": percent(row.p90),
            "Under P90": f"{row.under_p90} of {row.runs}",
            "Within P10 to P90": f"{row.in_range} of {row.runs}",
        }
        for row in accuracy.coverage()
    ]
