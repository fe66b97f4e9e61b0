"""The Pretraining and Post-training pages: the answer, a few inputs, and the details."""

from contextlib import suppress

import streamlit as st

from estimator.answer.origins import inputs_of
from estimator.answer.result import Estimate, estimate
from estimator.base.errors import InputError
from estimator.planning import programme
from estimator.planning import terms as plans
from estimator.scenario import links
from estimator.scenario.keys import LAYOUT, OF_THE_CARD
from estimator.scenario.resolve import resolve
from estimator.ui import advanced, answer, browser, details, file_inputs, job_inputs, model_inputs, sharing, widgets
from estimator.ui.draft import Draft, draft_of
from estimator.ui.elements import literal, regions, row
from estimator.ui.open_programme import open_programme

PLAN_CHOOSES = ("gpu", "peak_tflops", "gpus", "mfu_pct", "generation_gpus", *OF_THE_CARD, *LAYOUT)


def show(page: str) -> None:
    draft = draft_of(page)
    draft.follow_url()
    result = _estimated(draft)
    draft.address.write(draft.keys())
    output, inputs, below = regions()
    with inputs:
        _inputs(draft)
        advanced.show(draft)
    with output:
        answer.messages(draft)
        if isinstance(result, InputError):
            answer.refusal(draft, result)
        else:
            answer.show(draft, result)
        with st.container():
            file_inputs.summary(draft)
        if isinstance(result, Estimate):
            _actions(draft, result)
    with inputs:
        advanced.out_of_sight(draft)
    with below:
        if isinstance(result, Estimate):
            details.show(page, result)
        details.how_to_use(page)


def _estimated(draft: Draft) -> Estimate | InputError:
    try:
        if unknown := file_inputs.blocked(draft):
            raise unknown
        result = draft.shown if draft.shown and draft.shown.scenario is draft.scenario else estimate(draft.scenario)
    except InputError as error:
        draft.setup, draft.shown, draft.chosen, draft.refusal = None, None, {}, error
        with suppress(InputError):
            draft.setup = resolve(draft.scenario)
        return error
    draft.scenario, draft.setup, draft.shown, draft.refusal = result.scenario, result.setup, result, None
    late = {name: one.value for name, one in inputs_of(result.calculation).items()}
    draft.chosen = late | (result.layout or {}) | {"gpus": result.gpus, "mfu_pct": round(result.mfu_pct)}
    return result


def _inputs(draft: Draft) -> None:
    pretraining = draft.page == links.PRETRAINING
    model_inputs.show(draft)
    if not pretraining:
        job_inputs.method(draft)
    job_inputs.workload(draft)
    if pretraining:
        job_inputs.chinchilla(draft)
    job_inputs.hardware(draft, typed_peak=pretraining)
    if pretraining:
        left, right = st.columns([3, 2], wrap=False)
        with right:
            job_inputs.preset(draft)
    with left if pretraining else st.container():
        job_inputs.framework(draft)
    if draft.scenario.mfu_pct or draft.scenario.peak_tflops:
        widgets.text(draft, "mfu_pct")
    file_inputs.drop_zone(draft)


def _plan(result: Estimate) -> None:
    draft = draft_of(plans.PAGE)
    own = f",{result.gpu}:{result.scenario.price}" if result.gpu and result.scenario.price is not None else ""
    others = [item for item in (draft.terms.prices or "").split(",") if not (own and item.startswith(f"{result.gpu}:"))]
    draft.terms = draft.terms.parse(
        draft.terms.typed | {"question": None, "prices": (",".join(others) + own).strip(",")}
    )
    draft.load(result.scenario.but(**dict.fromkeys(PLAN_CHOOSES)))
    draft.visit()


def _compare(result: Estimate, position: int | None) -> None:
    if position is None:
        open_programme().add_result(result)
    else:
        open_programme().change(position, link=result.link)
    browser.go(f"/{programme.PAGE}")


def _actions(draft: Draft, result: Estimate) -> None:
    entries = open_programme().programme.entries
    with row():
        sharing.copy_link(result.link, sharing.without_price(result))
        sharing.launch_settings(result)
        sharing.export_one(result)
        st.button(
            "Plan this job",
            help="Search every GPU and count for a deadline or a budget.",
            on_click=_plan,
            args=(result,),
        )
        if draft.row and draft.row <= len(entries):
            label = literal(f"Save to the programme: {entries[draft.row - 1].name}")
            st.button(label, type="primary", on_click=_compare, args=(result, draft.row - 1))
        st.button(
            "Add to Compare",
            help="Total it with other runs, and compare vendors' quotes.",
            on_click=_compare,
            args=(result, None),
        )
