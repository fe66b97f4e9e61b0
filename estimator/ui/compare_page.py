"""The Compare page: up to six scenarios side by side, and their total as one programme."""

from typing import Any

import streamlit as st

from estimator.answer.result import Estimate, estimate
from estimator.base.errors import InputError, quoted
from estimator.exports.data import Named
from estimator.planning import programme
from estimator.planning.programme import MAX_NAME_LENGTH, MAX_STAGES, Entry
from estimator.presentation import plan_rows, sentences
from estimator.scenario import links
from estimator.ui import sharing
from estimator.ui.address import Address
from estimator.ui.elements import say, table

PAGE = "compare"


class Comparison:
    def __init__(self) -> None:
        self.address = Address()
        self.entries: list[Entry] = []
        self.notes: list[str] = []

    def add(self, result: Estimate) -> None:
        self.notes = [*result.notes]
        if len(self.entries) == MAX_STAGES:
            self.notes.append(f"Not added: a comparison holds {MAX_STAGES} scenarios. Remove one first.")
        else:
            name = f"{result.setup.model_name}, {sentences.approach(result)}"
            self.entries.append(Entry(name[:MAX_NAME_LENGTH], result.link))

    def paste(self) -> None:
        self.address.edited = True
        try:
            if link := st.session_state["compare.link"].strip():
                self.add(estimate(link))
                st.session_state["compare.link"] = ""
        except InputError as error:
            self.notes = [f"Not added: {error}"]

    def change(self, position: int, field: str, key: str) -> None:
        self.address.edited, self.notes = True, []
        value = st.session_state[key]
        changes: dict[str, Any] = {field: value.strip() or f"Scenario {position + 1}" if field == "name" else value}
        self.entries[position] = self.entries[position]._replace(**changes)

    def remove(self, position: int) -> None:
        self.address.edited, self.notes = True, []
        del self.entries[position : position + 1]


def comparison() -> Comparison:
    return st.session_state.setdefault("comparison", Comparison())


def show() -> None:
    state = comparison()
    if arrived := state.address.arrived(programme.MAX_LINK_LENGTH):
        state.entries, dropped = programme.open_keys(arrived[0])
        state.notes = arrived[1] + dropped
    state.address.write(programme.query(state.entries))
    entries, results, faults = [], [], []
    for entry in state.entries:
        try:
            results.append(estimate(entry.link))
            entries.append(entry)
        except InputError as error:
            faults.append(f"{quoted(entry.name)} cannot be estimated, so there is no total: {error}")
    inputs, output = st.columns([1, 2.25], gap="medium")
    with inputs:
        _inputs(state)
    with output:
        say("error", *state.notes, *faults)
        if results:
            _comparison(entries, results, whole=not faults)
        else:
            say("prompt", "Paste a scenario's link, or press Add to Compare on the Pretraining or Post-training page.")


def _inputs(state: Comparison) -> None:
    for position, entry in enumerate(state.entries):
        row = st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall", wrap=False)
        bound: dict[str, dict[str, Any]] = {}
        for field in ("name", "repeat"):
            if st.session_state.get(key := f"compare.{field}{position}") != getattr(entry, field):
                st.session_state[key] = getattr(entry, field)
            bound[field] = {"key": key, "on_change": state.change, "args": (position, field, key)}
        row.text_input(f"Scenario {position + 1}", max_chars=MAX_NAME_LENGTH, **bound["name"])
        row.number_input("Repeats", 1, programme.MAX_REPEATS, width=72, **bound["repeat"])
        row.button("✕", key=f"remove{position}", help="Remove", on_click=state.remove, args=(position,))
    st.text_input(
        "Paste a link to add it", key="compare.link", on_change=state.paste, disabled=len(state.entries) == MAX_STAGES
    )


def _comparison(entries: list[Entry], results: list[Estimate], whole: bool) -> None:
    say("title", "Side by side")
    table(plan_rows.side_by_side(entries, results))
    say("small", f"Under each figure is its range. {sentences.RANGE}")
    named = zip(plan_rows.headings(entries), results, strict=True)
    say("warning", *(f"{name}: {' '.join(result.warnings)}" for name, result in named if result.warnings))
    if differing := plan_rows.differences(entries, results):
        say("title", "Inputs that differ")
        table(differing)
    if whole:
        say("title", "As one programme")
        table(plan_rows.programme(entries, results))
        say("small", f"{plan_rows.TOTAL_RANGE} {sentences.RENTAL_ONLY}")
    private = [
        entry._replace(link=sharing.without_price(result)) for entry, result in zip(entries, results, strict=True)
    ]
    frozen = [entry._replace(link=result.link) for entry, result in zip(entries, results, strict=True)]
    with st.container(horizontal=True, gap="xsmall"):
        sharing.copy_link(*(links.address(PAGE, programme.query(some)) for some in (frozen, private)))
        sharing.export_many(PAGE, [Named(result, e.name, e.repeat) for e, result in zip(entries, results, strict=True)])
