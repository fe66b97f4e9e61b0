"""The browser's URL as a page's state: read when the visitor brings a new one, and written after each edit."""

import streamlit as st

from estimator.base.errors import InputError
from estimator.scenario import links
from estimator.ui import browser


class Address:
    def __init__(self, page: str) -> None:
        self.page = page
        self.written: dict[str, str] = {}
        self.seen: list[tuple[str, str]] = []  # as it arrived: Streamlit goes on sending this until the next edit

    @property
    def link(self) -> str:
        return links.address(self.page, self.written).rstrip("?")

    def arrived(self, max_length: int = links.MAX_LINK_LENGTH) -> tuple[dict[str, str], list[str]] | None:
        """Return the keys of a link that was opened, or reached by Back, with notes on what was dropped."""
        pairs = [(key, value) for key in st.query_params for value in st.query_params.get_all(key)]
        if not pairs or pairs == self.seen or sorted(pairs) == sorted(self.written.items()):
            return None
        self.seen = pairs
        try:
            return links.tidy(pairs, max_length)
        except InputError as error:
            return {}, [f"Nothing was read from the {error}."]

    def expect(self, keys: dict[str, str]) -> None:
        """The browser is about to be sent here, with these keys, which are then no news."""
        self.written, self.seen = keys, []

    def write(self, keys: dict[str, str], is_an_edit: bool) -> None:
        """An edit is an entry in the browser's history, so Back undoes it. Nothing else adds one."""
        self.written = keys
        browser.forget_addresses()
        if is_an_edit:
            self.seen = []
            st.query_params.from_dict(keys)
        elif st.query_params.to_dict() != keys:
            browser.show_address(self.link)


def address_of(page: str) -> Address:
    return st.session_state.setdefault(f"address.{page}", Address(page))
