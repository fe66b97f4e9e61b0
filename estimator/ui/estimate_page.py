"""The Pretraining and Post-training pages: a few inputs on the left, the answer on the right."""

from contextlib import suppress

import streamlit as st

from estimator.answer.fixes import OF_THE_CARD
from estimator.answer.origins import inputs_of
from estimator.answer.result import Estimate, estimate
from estimator.base.errors import InputError
from estimator.planning import terms as plans
from estimator.scenario import links
from estimator.scenario.keys import LAYOUT
from estimator.scenario.resolve import resolve
from estimator.ui import advanced, answer, compare_page, details, job_inputs, model_inputs, router, sharing, widgets
from estimator.ui.draft import Draft, draft_of
from estimator.ui.elements import say

PLAN_CHOOSES = ("gpu", "peak_tflops", "gpus", "mfu_pct", "generation_gpus", *OF_THE_CARD, *LAYOUT)


def show(page: str) -> None:
    draft = draft_of(page)
    draft.follow_url()
    if (home := links.page_of(draft.scenario)) != page:
        _move(draft, home)
    result = _estimated(draft)
    draft.address.write(links.query(draft.scenario))
    inputs, output = st.columns([1, 2.25], gap="medium")
    with inputs:
        _inputs(draft)
        advanced.show(draft)
    with output:
        say("error", *draft.messages())
        if isinstance(result, InputError):
            answer.refusal(draft, result)
        else:
            answer.show(draft, result)
            _actions(draft, result)
    with inputs:
        advanced.out_of_sight(draft)
    with output:
        if isinstance(result, Estimate):
            details.show(page, result)
        details.how_to_use(page)


def _move(draft: Draft, home: str) -> None:
    """A link or file may hold a scenario of the other page."""
    draft_of(home).load(draft.scenario, draft.notes)
    draft.start_over()
    router.go(home, {})


def _estimated(draft: Draft) -> Estimate | InputError:
    try:
        result = estimate(draft.scenario)
    except InputError as error:
        draft.setup, draft.chosen = None, {}
        with suppress(InputError):
            draft.setup = resolve(draft.scenario)
        return error
    draft.scenario, draft.setup = result.scenario, result.setup
    late = {name: one.value for name, one in inputs_of(result.working).items()}
    draft.chosen = late | (result.layout or {}) | {"gpus": result.gpus, "mfu_pct": round(result.mfu_pct)}
    return result


def _inputs(draft: Draft) -> None:
    model_inputs.show(draft)
    if draft.page == links.POST_TRAINING:
        job_inputs.method(draft)
        job_inputs.accelerator(draft)
        widgets.switch(draft, "owned")
        if draft.scenario.owned:
            widgets.text(draft, "gpus", "How many you have")
        job_inputs.workload(draft)
        return
    job_inputs.workload(draft)
    job_inputs.chinchilla(draft)
    left, right = st.columns(2, wrap=False)
    with left:
        job_inputs.accelerator(draft, typed_peak=True)
    with right:
        widgets.text(draft, "gpus")
    left, right = st.columns(2, wrap=False)
    with left:
        widgets.text(draft, "mfu_pct")
    with right:
        job_inputs.preset(draft)


def _actions(draft: Draft, result: Estimate) -> None:
    with st.container(horizontal=True, gap="xsmall"):
        sharing.copy_link(result.link, sharing.without_price(result))
        sharing.export_one(result)
        sharing.open_saved(draft)
        if st.button(
            "Plan this job", icon=":material/event:", help="Search every GPU and count for a deadline or a budget."
        ):
            own = {result.gpu: result.price} if result.gpu and result.scenario.price is not None else {}
            terms = draft_of(plans.PAGE).terms
            asked = terms.typed | {"question": None, "prices": terms.own_prices | own}
            router.go(plans.PAGE, plans.query(result.scenario.but(**dict.fromkeys(PLAN_CHOOSES)), terms.parse(asked)))
        if st.button("Add to Compare", icon=":material/add:"):
            compare_page.comparison().add(result)
            router.go(compare_page.PAGE, {})
