"""The answer: four cards, one sentence, the warnings, and what would make a job fit."""

from collections.abc import Callable

import streamlit as st

from estimator.answer.fixes import fixes_for
from estimator.answer.result import Estimate, verifying_recipe
from estimator.base.errors import InputError
from estimator.base.figures import count, days, duration, percent, usd
from estimator.layout import recipes
from estimator.presentation import sentences
from estimator.presentation.rows import Link, Marked, between
from estimator.scenario.keys import LAYOUT
from estimator.ui import widgets
from estimator.ui.draft import Draft
from estimator.ui.elements import literal, say


def _card(title: str, value: str, meaning: str, *lines: str) -> None:
    st.metric(title, literal(value), help=literal(meaning))
    say("small", *lines)


def _likely(low: float | None, high: float | None, show: Callable[[float], str]) -> str:
    return f"Likely {between(low, high, show)}" if high else ""


def cards(draft: Draft, result: Estimate) -> None:
    setup, ranged = result.setup, result.wall_hours_p90 is not None
    with st.container(key="cards"):
        gpus, time, hours, cost = st.columns([1, 1.1, 1.1, 1.25], border=True, gap="xsmall")
    with gpus:
        title = "GPUs" if setup.cluster.gpus or setup.stage.pretrains else "GPUs needed"
        rule = "Unless you type it: a round count that fits and takes about a month."
        if not setup.stage.pretrains:
            rule = "Unless you type it: the fewest that fit with a tenth of the card to spare, or a published recipe's."
        fit = {True: "Fits in memory", False: Marked("Does not fit"), None: "Fit not checked"}[result.fits]
        judges = f"and {setup.rollouts.reward_gpus:,} for rewards" if setup.rollouts.reward_gpus else ""
        _card(title, f"{result.gpus:,}", rule, judges, setup.gpu_name, fit)
    with time:
        beside = f"{count(result.wall_hours)} hours" if result.wall_hours >= 48 else days(result.wall_hours)
        spread = _likely(result.wall_hours_p10, result.wall_hours_p90, duration)
        _card(
            "Wall time",
            duration(result.wall_hours),
            f"{sentences.NOT_A_QUOTE} {sentences.RANGE}",
            spread,
            beside * (result.wall_hours >= 12),
        )
    with hours:
        mfu = f"MFU {percent(result.mfu_pct / 100)}, {'predicted' if ranged else 'as typed'}"
        meaning = "GPUs × wall time. MFU is the share of the GPUs' dense BF16 peak that goes into the model."
        spread = _likely(result.gpu_hours_p10, result.gpu_hours_p90, count)
        _card("GPU-hours", count(result.gpu_hours), meaning, spread, mfu, sentences.own_peak(result))
    with cost:
        spread = _likely(result.cost_usd_p10, result.cost_usd_p90, usd)
        _card("Cost", usd(result.cost_usd), f"{sentences.RENTAL_ONLY} {sentences.NOT_A_QUOTE}", spread)
        hidden = "visible" if result.price is None or result.scenario.price is not None else "collapsed"
        title = "Your rate, $/GPU-hour"
        widgets.text(draft, "price", title, "such as 2.50", "Your rate per GPU-hour ({})", label_visibility=hidden)


def show(draft: Draft, result: Estimate) -> None:
    say("title", sentences.title(result))
    cards(draft, result)
    say("lead", sentences.verdict(result))
    say("small", f"{sentences.price_basis(result)} {'GPU rental only.' * bool(result.cost_usd)}")
    say("error" if result.fits is False else "warning", *result.warnings)
    with st.container():
        _fixes(draft, result)
        _setting(draft, result)


def _fixes(draft: Draft, result: Estimate) -> None:
    if result.fits is not False:
        return
    fixes = fixes_for(result)
    with st.container(horizontal=True, vertical_alignment="center", key="fixes", gap="xsmall"):
        st.markdown("**Each of these fits:**" if fixes else "No single change makes it fit.", width="content")
        for number, fix in enumerate(fixes):
            st.button(literal(fix.label), key=f"fix{number}", on_click=draft.edit, kwargs=fix.changes, size="small")


def _setting(draft: Draft, result: Estimate) -> None:
    """The layout, and the published recipe that verifies it or could."""
    setup, placement = result.setup, result.working.placement
    if not placement or setup.stage.pretrains:
        return
    recipe = verifying_recipe(result.working)
    source = Link("a published run", recipe.url) if recipe else ""
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        state = " · **verified**" if recipe else ""
        st.markdown(
            f"Training setting: {sentences.axes(placement.layout)}{state}",
            help=f"{sentences.AXES} {sentences.VERIFIED}",
            width="content",
        )
        if not recipe and (covering := recipes.covering(setup)):
            changes = dict.fromkeys(LAYOUT) | recipes.axes_of(covering[0]) | {"gpus": covering[0].gpus}
            use = f"Use the verified recipe: {covering[0].gpus:,} × {setup.gpu_name}"
            st.button(
                literal(use),
                help=sentences.recipe_setting(covering[0]),
                on_click=draft.edit,
                kwargs=changes,
                size="small",
            )

    vouched = (" Verified by ", source, ": a starting point that fitted in memory.") if recipe else ()
    say("small", (f"With {sentences.settings(placement.layout)}.", *vouched))


def refusal(draft: Draft, error: InputError) -> None:
    """In place of an answer, with a way back for each field at fault."""
    say("error", f"No estimate: {error}")
    with st.container(horizontal=True):
        for name in [name for name in error.fields if name in draft.scenario.typed or name in draft.scenario.auto]:
            st.button(
                f"Clear {widgets.FIELDS[name].title}", key=f"clear.{name}", on_click=draft.edit, kwargs={name: None}
            )
