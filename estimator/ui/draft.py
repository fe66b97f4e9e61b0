"""What a visitor has entered on one page. It is the only state: widgets are set from it, and edit it."""

import re
from typing import Any

import streamlit as st

from estimator.answer.editing import edit_of, for_its_method
from estimator.answer.result import Estimate
from estimator.base.errors import InputError
from estimator.planning import terms as plans
from estimator.planning.terms import Terms
from estimator.readers.dropped import Dropped
from estimator.scenario import links
from estimator.scenario.form import in_labels
from estimator.scenario.scenario import Scenario
from estimator.scenario.setup import Setup
from estimator.ui import browser
from estimator.ui.address import address_of

FIELDS = Scenario.model_fields | Terms.model_fields
ROW = "row"  # a key of the URL: the run of the programme that is being edited
_METHOD = {"stage", "tuning", "placement", "preference_loss", "teacher_mode", "packing", "turns", "owned"}


def labelled(error: InputError) -> str:
    return in_labels(error, Terms, Scenario)


class Draft:
    def __init__(self, page: str) -> None:
        self.page, self.address = page, address_of(page)
        self.start_over()

    def start_over(self) -> None:
        self.load(Scenario.parse(links.PAGE_DEFAULTS.get(self.page, {})))
        self.terms = Terms.parse({"deadline_days": 30} if self.page == plans.PAGE else {})

    def load(self, scenario: Scenario, notes: list[str] | None = None) -> None:
        self.scenario, self.notes = scenario, notes or []
        self.setup: Setup | None = None  # the last one resolved, for showing what was chosen
        self.shown: Estimate | None = None
        self.chosen: dict[str, Any] = {}  # what the search and the prediction chose
        self.rejected: dict[str, tuple[Any, InputError]] = {}  # by field: what was entered, and why it is not used
        self.refusal: InputError | None = None  # of the scenario as a whole
        self.hidden: dict[str, Any] = {}  # typed for another method, and back when that is picked again
        self.gave_way: dict[str, Any] = {}  # in the last edit
        self.ways: dict[str, dict[str, Any]] = {}  # what was entered in each way of giving the model or the dataset
        self.awaiting_config = False
        self.dropped = Dropped()
        self.row: int | None = None
        self.drawn: set[str] = set()

    def follow_url(self) -> None:
        self.drawn = set()
        if not (arrived := self.address.arrived()):
            return
        row = arrived[0].pop(ROW, "")
        if self.page == plans.PAGE:
            opened, self.terms = plans.open_keys(*arrived)
        else:
            opened = links.open_keys(self.page, *arrived)
        notes = [*opened.notes, *(f"Dropped from the link: {labelled(error)}" for error in opened.refusals)]
        home = self.page if self.page == plans.PAGE else links.page_of(opened.scenario)
        target = draft_of(home)
        target.load(opened.scenario, notes)
        target.row = int(row) if re.fullmatch("[0-9]{1,2}", row) else None
        if target is not self:
            self.address.seen = []
            target.visit(replace=True)

    def keys(self) -> dict[str, str]:
        if self.page == plans.PAGE:
            return plans.query(self.scenario, self.terms)
        return links.query(self.scenario) | ({ROW: str(self.row)} if self.row else {})

    def visit(self, replace: bool = False) -> None:
        """Take the visitor to this page, as it stands."""
        self.address.written, self.address.seen, self.address.edited = self.keys(), [], False
        browser.go(self.address.link, replace)

    def typed(self, name: str) -> Any:
        return getattr(self.terms if name in Terms.model_fields else self.scenario, name)

    def default(self, name: str) -> Any:
        return self.chosen.get(name, self.setup.values.get(name) if self.setup else self.scenario.auto.get(name))

    def value(self, name: str) -> Any:
        typed = self.typed(name)
        return self.default(name) if typed is None else typed

    def edit(self, **changes: Any) -> None:
        """A bad value is kept in its widget and marked there; nothing else changes."""
        self.address.edited = True
        job = {name: value for name, value in changes.items() if name not in Terms.model_fields}
        try:
            terms = Terms.parse(self.terms.typed | {name: changes[name] for name in changes.keys() - job.keys()})
            self.scenario, self.gave_way, self.notes = edit_of(self.scenario, self.shown, job)
        except InputError as error:
            self.rejected |= {name: (changes.get(name), error) for name in error.fields}
            return
        self.terms = terms
        if changes.keys() & _METHOD:
            self.scenario, self.hidden = for_its_method(
                self.scenario, {k: v for k, v in self.hidden.items() if k not in changes}
            )
        self.rejected = {name: one for name, one in self.rejected.items() if name not in changes | self.hidden}

    def switch_way(self, keys: tuple[str, ...], old: str, new: str, start: dict[str, Any]) -> None:
        """To another way of giving one input. What was entered in each is still there on return."""
        if new != old:
            self.ways[old] = {name: value for name, value in self.scenario.typed.items() if name in keys}
            self.edit(**dict.fromkeys(keys) | self.ways.get(new, start))

    def fault(self, name: str) -> str:
        """What is wrong at this field."""
        if name in self.rejected:
            return f"Not used. {labelled(self.rejected[name][1])}"
        return labelled(self.refusal) if self.refusal and name in self.refusal.fields[:1] else ""


def draft_of(page: str) -> Draft:
    if (key := f"draft.{page}") not in st.session_state:
        st.session_state[key] = Draft(page)
    return st.session_state[key]
