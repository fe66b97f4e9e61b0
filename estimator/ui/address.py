"""The browser's URL as a page's state: read when the visitor brings a new one, and written after each edit."""

import streamlit as st

from estimator.base.errors import InputError
from estimator.scenario import links


class Address:
    def __init__(self) -> None:
        self.written: dict[str, str] = {}
        self.edited = False  # in this run, so the browser's URL is out of date whatever it says

    def arrived(self, max_length: int = links.MAX_LINK_LENGTH) -> tuple[dict[str, str], list[str]] | None:
        """The keys of a link that was opened, or reached by Back, with notes on what was dropped."""
        edited, self.edited = self.edited, False
        pairs = [(key, value) for key in st.query_params for value in st.query_params.get_all(key)]
        if edited or not pairs or sorted(pairs) == sorted(self.written.items()):
            return None
        try:
            return links.tidy(pairs, max_length)
        except InputError as error:
            return {}, [f"Nothing was read from the {error}."]

    def write(self, keys: dict[str, str]) -> None:
        """Each write is an entry in the browser's history, so Back undoes an edit."""
        self.written = keys
        if st.query_params.to_dict() != keys or sum(len(st.query_params.get_all(key)) for key in keys) != len(keys):
            st.query_params.from_dict(keys)
