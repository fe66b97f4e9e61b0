"""The answer: four cards, one sentence, the warnings, and what would make a job fit or go faster."""

from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st

from estimator.answer.alternatives import fewer_gpus, safe_layout, tight_layout
from estimator.answer.fixes import fixes_for, speedups
from estimator.answer.result import Estimate, verifying_recipe
from estimator.base.errors import InputError
from estimator.base.figures import count, duration, percent
from estimator.charts.time_lines import progress_chart
from estimator.layout import recipes
from estimator.presentation import evidence_rows, rows, sentences
from estimator.presentation.rows import Link, Marked, between
from estimator.scenario.keys import LAYOUT, PATHS
from estimator.ui import widgets
from estimator.ui.draft import FIELDS, Draft, labelled
from estimator.ui.elements import card, chart, literal, row, say, table

WELL_BELOW = 0.8  # a measured speed, over the predicted one


def _likely(low: float | None, high: float | None, show: Callable[[float], str]) -> str:
    return f"Likely {between(low, high, show)}" if high else ""


def cards(draft: Draft, result: Estimate) -> None:
    setup, money, placement = result.setup, result.setup.money, result.calculation.placement
    with st.container(key="cards"):
        gpus, time, hours, cost = st.columns([1.15, 1.05, 1.05, 1.2], border=True, gap="xsmall")
    with gpus:
        title = "GPUs" if setup.cluster.gpus or setup.stage.pretrains else "GPUs needed"
        rule = "Unless you type it: a round count that fits and takes about a month."
        if not setup.stage.pretrains:
            rule = "Unless you type it: the fewest that fit with memory to spare, or a published recipe's."
        roomy = placement and placement.has_headroom
        fit = {True: "Fits in memory" if roomy else "Fits, tightly", False: "Does not fit", None: "Fit not checked"}
        judges = f"and {setup.rollouts.reward_gpus:,} for rewards" if setup.rollouts.reward_gpus else ""
        card(title, f"{result.gpus:,}", rule, judges, Marked(fit[result.fits]), sentences.memory(result))
    with time:
        spread = _likely(result.wall_hours_p10, result.wall_hours_p90, duration)
        meaning = f"{sentences.NOT_A_QUOTE} {sentences.range_meaning(result)}"
        card("Wall time", duration(result.wall_hours), meaning, spread, f"Speed {sentences.speed_source(result)}")
    with hours:
        meaning = "GPUs × the time they are held. MFU is the share of their dense BF16 peak that goes into the model."
        spread = _likely(result.gpu_hours_p10, result.gpu_hours_p90, count)
        card(
            "GPU-hours",
            count(result.gpu_hours),
            meaning,
            spread,
            f"MFU {percent(result.mfu_pct / 100)}",
            sentences.own_peak(result),
        )
    with cost:
        spread = _likely(result.cost_usd_p10, result.cost_usd_p90, money.amount)
        card("Cost", money.amount(result.cost_usd), f"{sentences.RENTAL_ONLY} {sentences.NOT_A_QUOTE}", spread)
        hidden = "visible" if result.price is None or result.scenario.price is not None else "collapsed"
        title = f"Your rate, {money.code} a GPU-hour"
        widgets.text(draft, "price", title, "such as 2.50", "Your rate ({})", label_visibility=hidden)


def show(draft: Draft, result: Estimate) -> None:
    say("title", sentences.title(result))
    cards(draft, result)
    say("lead", f"{sentences.verdict(result)} {sentences.finish(result)}")
    bill = sentences.whole_bill(result) or ("GPU rental only." if result.cost_usd else "")
    say("small", f"{sentences.buffers(result)} {sentences.price_basis(result)} {bill}")
    say("plain", sentences.against_prediction(result), evidence_rows.reported(result))
    say("error" if result.fits is False else "warning", *result.warnings)
    with st.container():
        if result.calculation.totals.spent:
            table(rows.progress(result))
            chart(progress_chart(result), "progress", "Progress so far against the plan, and the forecast")
        _changes(draft, result)
        _setting(draft, result)


def _buttons(draft: Draft, lead: str, key: str, changes: Sequence[tuple[str, dict[str, Any]]]) -> None:
    with row(key=key):
        st.markdown(lead, width="content")
        for number, (label, change) in enumerate(changes):
            st.button(literal(label), key=f"{key}{number}", on_click=draft.edit, kwargs=change, size="small")


def _changes(draft: Draft, result: Estimate) -> None:
    if result.fits is False:
        fixes = fixes_for(result)
        _buttons(draft, "**Each of these fits:**" if fixes else "No single change makes it fit.", "fixes", fixes)
        return
    measured = result.calculation.measurement
    found = speedups(result)[:4] if measured and measured.speed < WELL_BELOW * measured.predicted else []
    found += filter(None, (fewer_gpus(result.calculation), tight_layout(result.calculation)))
    for title, some in (("Faster", found), ("Safer", [*filter(None, [safe_layout(result.calculation)])])):
        if some:
            _buttons(draft, f"**{title}:**", title.lower(), [(f"{one.label}: {one.gain}", one.changes) for one in some])
    shape, model = result.setup.model.architecture, result.setup.model
    if shape.mtp_layers and not (model.mtp_depth or model.entry) and result.scenario.mtp_depth is None:
        st.button("Train its MTP layers too", size="small", on_click=lambda: draft.edit(mtp_depth=shape.mtp_layers))


def _setting(draft: Draft, result: Estimate) -> None:
    """The layout, and the published recipe that verifies it or could."""
    setup, recipe = result.setup, verifying_recipe(result.calculation)
    if not result.calculation.placement:
        return
    source = (" Verified by ", Link("a published run", recipe.url), ", which fitted in memory.") if recipe else ()
    say("small", (f"{sentences.layout(result)} {sentences.stack(result)}", *source))
    if not recipe and (covering := recipes.covering(setup)):
        changes = dict.fromkeys(LAYOUT) | recipes.axes_of(covering[0]) | {"gpus": covering[0].gpus}
        use = literal(f"Use the verified recipe: {covering[0].gpus:,} × {setup.gpu_name}")
        st.button(use, help=sentences.recipe_setting(covering[0]), on_click=draft.edit, kwargs=changes, size="small")


def messages(draft: Draft) -> None:
    """Notes on the last edit or link, and any value that is not used. Call it after the inputs are drawn."""
    say("warning", *draft.notes)
    with st.container():
        if draft.gave_way:
            st.button("Put back", size="small", on_click=draft.edit, kwargs=draft.gave_way)
        if names := [name for name in draft.rejected if name not in PATHS]:
            say("error", sentences.left_out([str(FIELDS[name].title) for name in names]))
            widgets.grid(draft, [name for name in names if name != "price"])


def refusal(draft: Draft, error: InputError) -> None:
    """In place of an answer. A field at fault that is out of sight is brought here, and each can be cleared."""
    say("error", f"No estimate. {labelled(error)}")
    names = [
        name for name in error.fields if name in FIELDS and name not in (*PATHS, "arch", "lengths", "model", "gpu")
    ]
    draft.refusal = None
    widgets.grid(draft, names)
    with row():
        for name in [
            name for name in error.fields if name in draft.scenario.typed | draft.scenario.auto | draft.terms.typed
        ]:
            st.button(f"Clear {FIELDS[name].title}", key=f"clear.{name}", on_click=draft.edit, kwargs={name: None})
