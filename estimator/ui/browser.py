"""What only the visitor's browser can do: change page in one history entry, copy, save a file, keep the programme."""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import Any
from uuid import uuid4

import streamlit as st

_SCRIPT = Path(__file__).with_name("browser.js").read_text(encoding="utf-8")


def _ask(**command: Any) -> None:
    st.session_state.setdefault("_commands", []).append(command | {"id": uuid4().hex})


def go(link: str, replace: bool = False) -> None:
    """`st.switch_page` would first push the old path with the new query, which Back then opens."""
    _ask(go=link, replace=replace)


def show_address(link: str) -> None:
    """In place of the current entry."""
    _ask(show=link)


def save(name: str, data: bytes) -> None:
    """A download button would be built before a title that was typed just now had arrived."""
    _ask(name=name, base64=base64.b64encode(data).decode())


def mount(programme: dict[str, Any], kept: Callable[[Any], None]) -> None:
    """Once in each run, last. `kept` is given the browser's own programme, where that differs."""
    component = st.components.v2.component("browser", js=_SCRIPT)
    data = {"commands": st.session_state.get("_commands", []), "programme": programme}
    component(key="browser", data=data, on_kept_change=lambda: kept(st.session_state["browser"].get("kept")))
    st.session_state["_commands"] = []
