"""What a visitor has entered on one page. It is the only state: widgets are set from it, and edit it."""

from contextlib import suppress
from typing import Any

import streamlit as st

from estimator.base.errors import InputError
from estimator.planning import terms as plans
from estimator.planning.terms import Terms
from estimator.scenario import links
from estimator.scenario.resolve import resolve
from estimator.scenario.scenario import Scenario
from estimator.scenario.setup import Setup
from estimator.scenario.stages import stage_of
from estimator.ui.address import Address


class Draft:
    def __init__(self, page: str) -> None:
        self.page, self.address = page, Address()
        self.start_over()

    def start_over(self) -> None:
        self.load(Scenario.parse(links.PAGE_DEFAULTS.get(self.page, {})))
        self.terms = Terms.parse({"deadline_days": 30} if self.page == plans.PAGE else {})

    def load(self, scenario: Scenario, notes: list[str] | None = None) -> None:
        self.scenario, self.notes = scenario, notes or []
        self.setup: Setup | None = None  # the last one resolved, for showing what was chosen
        self.chosen: dict[str, Any] = {}  # what the search and the prediction chose
        self.rejected: dict[str, tuple[Any, str]] = {}  # by field: what was entered, and why it is not used
        self.shelved: dict[str, Any] = {}  # typed for another method, and back when that is picked again
        self.awaiting: set[str] = set()  # files that the visitor has chosen to give, but has not yet
        self.drawn: set[str] = set()

    def follow_url(self) -> None:
        self.drawn = set()
        if not (arrived := self.address.arrived()):
            return
        if self.page == plans.PAGE:
            opened, self.terms = plans.open_keys(*arrived)
        else:
            opened = links.open_keys(self.page, *arrived)
        self.load(opened.scenario, [*opened.notes, *(f"Dropped from the link: {error}" for error in opened.refusals)])

    def typed(self, name: str) -> Any:
        return getattr(self.terms if name in Terms.model_fields else self.scenario, name)

    def default(self, name: str) -> Any:
        return self.chosen.get(name, self.setup.values.get(name) if self.setup else self.scenario.auto.get(name))

    def value(self, name: str) -> Any:
        typed = self.typed(name)
        return self.default(name) if typed is None else typed

    def edit(self, **changes: Any) -> None:
        """A bad value is kept in its widget and named in a message; nothing else changes."""
        self.address.edited, self.notes = True, []
        job = {name: value for name, value in changes.items() if name not in Terms.model_fields}
        try:
            terms = Terms.parse(self.terms.typed | {name: changes[name] for name in changes.keys() - job.keys()})
            self.scenario, self.terms = self.scenario.but(**job), terms
        except InputError as error:
            self.rejected |= {name: (changes.get(name), str(error)) for name in error.fields}
            return
        self.rejected = {name: entry for name, entry in self.rejected.items() if name not in changes}
        if changes.keys() & {"stage", "tuning", "placement"}:
            self._shelve()

    def _shelve(self) -> None:
        fields = self.shelved | self.scenario.typed
        stage = stage_of(self.scenario.typed)
        unused = ["tokens"] * stage.generates + ["tuning"] * stage.pretrains
        with suppress(InputError):
            unused += [
                one.name for one in resolve(Scenario.parse(fields | dict.fromkeys(unused))).unused if one.shelved
            ]
        self.shelved = {name: fields[name] for name in unused if name in fields}
        self.scenario = self.scenario.but(**fields | dict.fromkeys(self.shelved))
        self.rejected = {name: entry for name, entry in self.rejected.items() if name not in unused}

    def messages(self) -> list[str]:
        return [*self.notes, *(f"Not used: {message}" for _, message in self.rejected.values())]


def draft_of(page: str) -> Draft:
    if (key := f"draft.{page}") not in st.session_state:
        st.session_state[key] = Draft(page)
    return st.session_state[key]
