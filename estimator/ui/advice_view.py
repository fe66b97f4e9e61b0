"""What to change: one ranked list, each row of which is applied with one click."""

import streamlit as st

from estimator.advice.ranking import advice_for
from estimator.answer.result import Estimate
from estimator.presentation import advice_rows
from estimator.presentation.rows import Code, Marked
from estimator.state.draft import Draft
from estimator.ui.elements import row, say, table


def show(draft: Draft, result: Estimate) -> None:
    if st.session_state.get("advice", ("",))[0] != result.link:  # a click on a row reruns the page first
        st.session_state["advice"] = result.link, advice_for(result)
    found = st.session_state["advice"][1]
    for heading, alters in ((advice_rows.SAFE, False), (advice_rows.ALTERING, True)):
        some = [(place, one) for place, one in enumerate(found) if one.changes_result == alters]
        say("plain", Marked(heading) if some else "")
        for place, one in some:
            title, settings = advice_rows.title(one), advice_rows.settings(result, one)

            def apply(title: str = title, keys: dict = one.keys) -> None:
                if draft.shown and draft.shown.link == result.link:  # and not a job that was edited in this same click
                    draft.apply(title, keys)

            with row(wrap=False, key=f"advice{place}"):
                st.button("Apply", key=f"apply{place}", size="small", on_click=apply)
                say(
                    "plain",
                    (Marked(f"{title}. "), f"{advice_rows.gain(result, one)}."),
                    Code(settings) if settings else "",
                )
    say("prompt", "" if found else advice_rows.NOTHING_TO_SAVE if result.fits else advice_rows.NOTHING_FITS)
    say(
        "small",
        "Each row is a whole estimate that is likely to fit. The gains of separate rows do not add up."
        if found
        else "",
    )
    table(advice_rows.managed(result))
