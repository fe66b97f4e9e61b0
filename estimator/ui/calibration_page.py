"""The Calibration page: every prediction against its measurement, out of sample."""

from collections.abc import Callable

import pandas as pd
import streamlit as st

from estimator import catalog
from estimator.base.figures import percent
from estimator.base.vocabulary import label
from estimator.catalog.schema import Run
from estimator.charts.scatters import agreement_chart, coverage_chart, finished_chart
from estimator.evidence import accuracy
from estimator.evidence import benchmarks as evidence
from estimator.evidence.accuracy import kind_of
from estimator.presentation import evidence_rows
from estimator.presentation.evidence_rows import named
from estimator.ui.address import address_of
from estimator.ui.elements import chart, say, table

PAGE = "calibration"
# The filters, by their keys in the link.
TRAITS: dict[str, tuple[str, Callable[[Run], str]]] = {
    "kind": ("Kind of model", lambda run: label(kind_of(run))),
    "gpu": ("GPU", lambda run: catalog.accelerator(run.gpu).name),
    "framework": ("Framework", lambda run: run.framework),
    "tuning": ("Tuning", lambda run: label(run.tuning)),
}


def _filters() -> dict[str, list[str]]:
    return st.session_state.setdefault("calibration.filters", {})


def _follow_url() -> None:
    address = address_of(PAGE)
    if arrived := address.arrived():
        _filters().update({key: arrived[0][key].split("|") if key in arrived[0] else [] for key in TRAITS})
    address.write({"v": "1"} | {key: "|".join(chosen) for key, chosen in _filters().items() if chosen})


def _filtered(key: str) -> None:
    address_of(PAGE).edited, _filters()[key] = True, st.session_state[f"{PAGE}.{key}"]


def show() -> None:
    _follow_url()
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
        "RL": _grpo,
        "Where we are weak": _weak,
    }
    for tab, draw in zip(st.tabs(list(tabs), key="calibration.tab", on_change="rerun"), tabs.values(), strict=True):
        if tab.open:
            with tab:
                draw()


def _speed() -> None:
    runs = evidence.benchmarks()
    for column, (key, (title, trait)) in zip(st.columns(len(TRAITS)), TRAITS.items(), strict=True):
        chosen = st.session_state[f"{PAGE}.{key}"] = _filters().get(key, [])
        options = sorted({*chosen, *(trait(run) for run, _ in evidence.benchmarks())})
        column.multiselect(title, options, placeholder="All", key=f"{PAGE}.{key}", on_change=_filtered, args=(key,))
        runs = [(run, predicted) for run, predicted in runs if not chosen or trait(run) in chosen]
    if not runs:
        return say("prompt", "No measured run matches all of these.")
    median, p90 = accuracy.error_of(runs)
    selected = (
        f"On the {len(runs)} runs selected, the error is {percent(median)} at the median and {percent(p90)} at "
        "the 90th percentile."
    )
    say("plain", selected * any(_filters().values()))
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
            "Setting": evidence_rows.setting(run),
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
        chart(finished_chart(accuracy.finished()), "finished", "GPU-hours that finished runs spent, against our ranges")
    with right:
        chart(coverage_chart(), "coverage", "Promised against actual coverage")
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
    typical, whole, tuned = accuracy.speed_error(named_framework=False), *map(accuracy.coverage_of, (True, False))
    stacks = next(
        error for errors in accuracy.errors().values() for error in errors if error.name == accuracy.FINE_TUNING
    )
    unmeasured = [gpu.name for gpu in catalog.accelerators().values() if not evidence.current_fit().has_measured(gpu)]
    weaknesses = {
        "Mixtures of experts": f"The median error is {percent(moe.median)}, and {percent(moe.p90)} at the 90th "
        "percentile. Custom stacks, such as DeepSeek's, run much faster than we predict.",
        "An unnamed framework": f"The default, typical, has a median error of {percent(typical.median)}. Name yours, "
        "or enter a pilot run.",
        "Fine-tuning stacks": (
            f"People's own runs vary: the median error is {percent(stacks.median)}, and {percent(stacks.p90)} at "
            "the 90th percentile."
        ),
        "Whole projects": (
            f"The median error in GPU-hours is {percent(whole.median)} on {whole.runs} finished pretraining runs, "
            f"and {percent(tuned.median)} on {tuned.runs} fine-tuning runs. No finished RL run can be used."
        ),
        "RL": (
            f"The median error of a step is {percent(accuracy.grpo_error().median)}, and "
            f"{percent(accuracy.grpo_error().p90)} at the 90th percentile. Generation without an engine is assumed."
        ),
        "Derived, not measured": "DPO and its variants, reward models, distillation, multi-turn RL, and images.",
        "Unmeasured GPUs": ", ".join(unmeasured) + ".",
        "Not modelled": "Offload to disk, data loading, and the queue before a job starts.",
    }
    table([{"Where": where, "What we know": what} for where, what in weaknesses.items()])
