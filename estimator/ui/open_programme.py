"""The programme in hand. The visitor's own browser keeps it across tabs and reloads; the server stores nothing."""

import time
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import streamlit as st

from estimator.answer.result import Estimate
from estimator.base.errors import InputError
from estimator.planning import programme as programmes
from estimator.planning.programme import MAX_NAME_LENGTH, Entry, Programme
from estimator.presentation import sentences

UNDOS = 20


class Rejected(NamedTuple):
    """What was entered in a field and is not used."""

    entered: Any
    label: str
    reason: str


class OpenProgramme:
    def __init__(self) -> None:
        self.programme = Programme()
        self.earlier: list[Programme] = []
        self.notes: list[str] = []
        self.rejected: dict[str, Rejected] = {}  # by widget; those go by position, so a new programme has none
        self.changed_at = 0.0
        self.opened = False  # from a link, and not changed since
        self.removed: tuple[int, str] | None = None  # the place and name of a run that was removed just now

    def set(self, programme: Programme, notes: list[str] | None = None, opened: bool = False) -> None:
        self.notes, self.rejected, self.removed, self.opened = notes or [], {}, None, opened
        if programme != self.programme:
            self.earlier = [*self.earlier[-UNDOS:], self.programme]
        self.programme, self.changed_at = programme, max(time.time(), self.changed_at + 0.001)

    def undo(self) -> None:
        if self.earlier:
            self.programme = self.earlier.pop()
            self.set(self.programme)

    def add(self, *entries: Entry) -> None:
        try:
            self.set(programmes.with_entries(self.programme, [*self.programme.entries, *entries]))
        except InputError as error:
            self.notes = [f"Not added: {error}."]

    def add_result(self, result: Estimate) -> None:
        self.add(Entry(f"{result.setup.model_name}, {sentences.approach(result)}"[:MAX_NAME_LENGTH], result.link))

    def change(self, position: int, **changes: Any) -> None:
        entries = [one._replace(**changes) if at == position else one for at, one in enumerate(self.programme.entries)]
        self.set(self.programme._replace(entries=tuple(entries)))

    def stamped(self) -> dict[str, Any]:
        query = urlencode(programmes.query(self.programme), quote_via=quote)
        return {"at": self.changed_at, "query": query, "opened": self.opened}

    def meet(self, stored: Any) -> None:
        """The browser's: a later one from another tab or visit, or the one that a link has just replaced."""
        match stored:
            case {"at": int() | float() as at, "query": str(query)}:
                try:
                    theirs, _ = programmes.open_query(query)
                except InputError:
                    theirs = self.programme
                if at > self.changed_at:
                    self.programme, self.changed_at, self.opened, self.rejected = theirs, at, False, {}
                elif theirs.entries and self.earlier == [Programme()]:
                    self.earlier = [theirs]
                    self.notes.append("This link has replaced the programme that you had in hand. Undo brings it back.")


def open_programme() -> OpenProgramme:
    return st.session_state.setdefault("open_programme", OpenProgramme())
