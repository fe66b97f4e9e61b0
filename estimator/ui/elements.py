"""Output. Whatever may hold a user's text is written as escaped HTML, since Markdown would act on it."""

import re
from pathlib import Path
from typing import Any, Literal

import plotly.graph_objects as go
import streamlit as st

from estimator.presentation import markup
from estimator.presentation.rows import Rows

CSS = """
[data-testid="stMainBlockContainer"] { padding: 4.4rem 2rem 4rem; max-width: 1500px; }
[data-testid="stMainBlockContainer"] [data-testid="stVerticalBlock"] { gap: .65rem; }
[data-testid="stElementContainer"]:has(> .stHtml > .nothing) { display: none; }
.stHtml a { color: inherit; text-decoration: underline; text-decoration-color: #3d85d1; text-underline-offset: .2em; }
[data-testid="stCode"] div:has(button) { opacity: 1; visibility: visible; }
[data-testid="stCode"] pre { padding-right: 3rem; }
.say { overflow-wrap: anywhere; }
.say p { margin: 0; font-size: inherit; }
.say p + p { margin-top: .25rem; }
.say.title p { font-size: 1.1rem; font-weight: 600; }
.say.lead p { font-size: 1.05rem; }
.say.small { font-size: .86rem; opacity: .8; }
.say.warning, .say.error, .say.prompt { font-size: .9rem; padding: .4rem .7rem; border-left: 4px solid; }
.say.warning { border-color: #d97b1f; background: rgba(217, 123, 31, .11); }
.say.error { border-color: #d9534f; background: rgba(217, 83, 79, .13); }
.say.prompt { border-color: #3d85d1; background: rgba(61, 133, 209, .12); }
@media (min-width: 641px) { [data-testid="stLayoutWrapper"]:has(> .st-key-phone-pages) { display: none; } }
@media (max-width: 640px) {
  [data-testid="stMainBlockContainer"] { padding: 4rem .9rem 3rem; }
  .stHtml .rows table { font-size: .8rem; }
  .stHtml .rows :is(td, th) { padding-right: .4rem; }
  .rows table:has(th:nth-child(8)), .rows table:has(code) { min-width: 40rem; }
  [data-testid="stSidebar"], [data-testid="stExpandSidebarButton"] { display: none; }
  .st-key-phone-pages { justify-content: space-between; margin-bottom: .5rem; }
  .st-key-phone-pages a { padding: 0 .2rem; }
  .st-key-phone-pages p { font-size: .9rem; }
  .st-key-cards [data-testid="stColumn"] { flex: 1 1 40%; min-width: 40%; }
  .st-key-cards [data-testid="stMetricValue"] { font-size: 1.5rem; }
}
"""
Kind = Literal["title", "lead", "plain", "small", "warning", "error", "prompt"]


def style() -> None:
    st.logo(Path(__file__).with_name("logo.svg"))
    st.html(f"<style>{CSS}{markup.TABLE_CSS}</style>")


def base_url() -> str:
    """The app's address, with any prefix that a proxy adds."""
    return str(st.context.url or "").rstrip("/").rpartition("/")[0]


def say(kind: Kind, *paragraphs: Any) -> None:
    """Each paragraph is text, a link, or a tuple of those. With none, it still holds its place on the page."""
    parts = [part if type(part) is tuple else (part,) for part in paragraphs if part]
    body = "".join(f"<p>{''.join(markup.html(cell, base_url()) for cell in part)}</p>" for part in parts)
    role = {"error": ' role="alert"', "title": ' role="heading" aria-level="1"'}.get(kind, "")
    st.html(f'<div class="say {kind}"{role}>{body}</div>' if body else '<div class="nothing"></div>')


def table(rows: Rows) -> None:
    if rows:
        st.html(markup.html_table(rows, base_url()))


def chart(figure: go.Figure, key: str, alt: str) -> None:
    st.plotly_chart(figure, key=key, alt=alt, config={"displayModeBar": False})


def literal(text: str) -> str:
    """For the labels that Streamlit reads as Markdown."""
    return re.sub(r"([\\`*_{}\[\]()<>#!|~$:])", r"\\\1", text)


def folded(label: str, key: str) -> Any:
    """An expander whose body is computed only while `.open`."""
    return st.expander(label, key=key, on_change="rerun")
