"""Taking a result away: its link, exports, and opening an export again."""

from collections.abc import Callable, Sequence

import streamlit as st

from estimator.answer.result import Estimate
from estimator.base.errors import InputError
from estimator.exports.data import Named, to_csv, to_json
from estimator.exports.report import to_report
from estimator.exports.workbook import to_workbook
from estimator.planning.programme import MAX_NAME_LENGTH
from estimator.planning.reservation import Reservation
from estimator.readers.records import read_saved
from estimator.scenario import links
from estimator.ui.draft import Draft
from estimator.ui.elements import base_url, say

PRIVACY = "Your inputs go to whoever hosts this app, and a link holds them all, the price included."
_TYPES = {
    "html": ("Report (HTML)", "text/html"),
    "xlsx": ("Workbook (Excel)", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    "csv": ("CSV", "text/csv"),
    "json": ("JSON", "application/json"),
}


def copy_link(link: str, without_price: str) -> None:
    with st.popover("Copy link", icon=":material/link:", type="primary"):
        private = link != without_price and st.toggle("Copy without my price")
        st.code(base_url() + (without_price if private else link), language=None, wrap_lines=True)
        say("small", PRIVACY)


def without_price(result: Estimate) -> str:
    """The receiver gets their host's list price."""
    mine = result.setup.origins.get("price") != "catalog"
    return links.write(result.scenario.but(price=None)) if mine else result.link


def _download(kind: str, stem: str, build: Callable[[], bytes]) -> None:
    title, mime = _TYPES[kind]
    st.download_button(title, build, f"{stem}.{kind}", mime, on_click="ignore", width="stretch")


def _data(stem: str, named: Sequence[Named]) -> None:
    _download("csv", stem, lambda: to_csv(named))
    _download("json", stem, lambda: to_json(named))


def export_many(stem: str, named: Sequence[Named]) -> None:
    with st.popover("Export", icon=":material/download:"):
        _data(stem, named)


def export_one(result: Estimate, offer: Reservation | None = None) -> None:
    """Files are built when their button is pressed."""
    with st.popover("Export", icon=":material/download:"):
        name, base = st.text_input("Title", placeholder="Training estimate", max_chars=MAX_NAME_LENGTH), base_url()
        _download("html", "estimate", lambda: to_report(result, name, offer, base))
        _download("xlsx", "estimate", lambda: to_workbook(result, name, offer, base))
        _data("estimate", [Named(result, name, offer=offer)])


def open_saved(draft: Draft) -> None:
    key = f"{draft.page}.saved"

    def changed() -> None:
        draft.address.edited = True
        try:
            if file := st.session_state[key]:
                draft.load(*read_saved(file.getvalue(), from_visitor=True))
        except InputError as error:
            draft.notes = [f"The file was not opened: {error}"]

    with st.popover("Open", icon=":material/folder_open:"):
        st.file_uploader("An exported JSON or CSV file", key=key, on_change=changed)
