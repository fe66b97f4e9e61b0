"""The Calibration page: every prediction against its measurement, out of sample."""

import pandas as pd
import streamlit as st

from estimator import catalog
from estimator.base.figures import percent
from estimator.base.vocabulary import label
from estimator.charts.scatters import agreement_chart, finished_chart
from estimator.evidence import accuracy
from estimator.evidence import benchmarks as evidence
from estimator.evidence.accuracy import kind_of
from estimator.presentation import evidence_rows
from estimator.presentation.evidence_rows import named
from estimator.ui.elements import chart, say, table


def show() -> None:
    error = accuracy.speed_error(named_framework=True)
    say("title", "How wrong are we?")
    say(
        "lead",
        f"On {error.runs} measured runs, each predicted by a fit that never saw it, our error in training speed is "
        f"{percent(error.median)} at the median and {percent(error.p90)} at the 90th percentile, where the "
        f"framework is named. The usual rule, 6ND at 40% MFU, has {percent(error.baseline_median)} and "
        f"{percent(error.baseline_p90)}.",
    )
    tabs = {
        "Training speed": _speed,
        "Errors": _errors,
        "Finished runs": _finished,
        "GRPO": _grpo,
        "Where we are weak": _weak,
    }
    for tab, draw in zip(st.tabs(list(tabs), key="calibration.tab", on_change="rerun"), tabs.values(), strict=True):
        if tab.open:
            with tab:
                draw()


def _speed() -> None:
    runs = evidence.benchmarks()
    traits = {
        "Kind of model": lambda run: label(kind_of(run)),
        "GPU": lambda run: catalog.accelerator(run.gpu).name,
        "Framework": lambda run: run.framework,
        "Tuning": lambda run: label(run.tuning),
    }
    for column, (title, trait) in zip(st.columns(len(traits)), traits.items(), strict=True):
        chosen = column.multiselect(title, sorted({trait(run) for run, _ in evidence.benchmarks()}), placeholder="All")
        runs = [(run, predicted) for run, predicted in runs if not chosen or trait(run) in chosen]
    if not runs:
        return say("prompt", "No measured run matches all of these.")
    series: dict[str, list] = {}
    for run, predicted in runs:
        name = "Your team's" if run.team else label(kind_of(run))
        series.setdefault(name, []).append((run.tokens_per_s_per_gpu, predicted, f"{named(run)}, {run.framework}"))
    left, right = st.columns([2, 3])
    with left:
        chart(
            agreement_chart(dict(sorted(series.items())), "tokens/s per GPU"),
            "agreement",
            "Predicted against measured speed",
        )
    frame = pd.DataFrame(
        {
            "Run": ("Your team's: " if run.team else "") + named(run),
            "Framework": run.framework,
            "Length": run.seq_len,
            "Measured": round(run.tokens_per_s_per_gpu or 0),
            "Predicted": float(f"{predicted:.3g}"),
            "Error, %": round(100 * ((run.tokens_per_s_per_gpu or 0) / predicted - 1)),
            "Source": run.url,
        }
        for run, predicted in runs
    )
    numbers = {name: st.column_config.NumberColumn(format="localized") for name in ("Length", "Measured", "Predicted")}
    right.dataframe(
        frame,
        hide_index=True,
        height=440,
        column_config=numbers | {"Source": st.column_config.LinkColumn(display_text="Open")},
    )
    return say(
        "small", "Speeds are tokens/s per GPU, and errors are in time per token: positive where we predicted too long."
    )


def _errors() -> None:
    say(
        "small",
        "A group is one framework, model and GPU. Its runs are near-copies, so they are weighed once and left out "
        "together. 6ND at 40% gives the usual rule's median and 90th percentile.",
    )
    for title, errors in accuracy.errors().items():
        table([{title: row.pop("")} | row for row in evidence_rows.errors(errors)])


def _finished() -> None:
    left, right = st.columns(2)
    with left:
        ordinary = [row for row in accuracy.finished() if not row.run.covers]
        chart(finished_chart(ordinary), "finished", "GPU-hours that finished runs spent, against our ranges")
    with right:
        table(evidence_rows.coverage())
        say("small", "Each run is estimated with a planning factor and a range that were fitted without it.")
    table(evidence_rows.reference_runs())
    say("small", evidence_rows.IMPLIED)


def _grpo() -> None:
    series: dict[str, list] = {}
    for run, predicted in evidence.rl_benchmarks():
        series.setdefault(label(run.placement), []).append((run.step_seconds, predicted, named(run)))
    chart(agreement_chart(series, "seconds a step"), "grpo", "Predicted against measured GRPO step time")
    say("small", "Each run is predicted by a fit that left out its model.")
    table(evidence_rows.grpo_runs(evidence.rl_benchmarks()))


def _weak() -> None:
    moe = next(error for errors in accuracy.errors().values() for error in errors if error.name == "MoE")
    typical, whole = accuracy.speed_error(named_framework=False), accuracy.coverage()[0]
    unmeasured = [gpu.name for gpu in catalog.accelerators().values() if not evidence.current_fit().has_measured(gpu)]
    weaknesses = {
        "Mixtures of experts": f"The median error is {percent(moe.median)}, and {percent(moe.p90)} at the 90th "
        "percentile. Custom stacks, such as DeepSeek's, run much faster than we predict.",
        "An unnamed framework": f"The default, typical, has a median error of {percent(typical.median)}. Name yours "
        "under Advanced, or enter a pilot run.",
        "Whole projects": f"Only {whole.runs} finished runs can be used, none on Blackwell or AMD, and the median "
        f"error in their GPU-hours is {percent(whole.median)}. Post-training's planning factor rests on one run.",
        "GRPO": "Every measured step is from NeMo RL with full tuning, and only one has a cap above 8,192 tokens.",
        "DPO": "No speed was measured. It is derived from SFT.",
        "Unmeasured GPUs": ", ".join(unmeasured) + ".",
        "Not modelled": "CPU offload, the choice of kernels, storage, and experiments that are thrown away.",
    }
    table([{"Where": where, "What we know": what} for where, what in weaknesses.items()])
