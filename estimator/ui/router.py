"""Shared chrome and navigation.

A `pages/` folder makes a freshly started server run a linked page directly, skipping the entry script. Each page
therefore calls `ensure` first, which routes the visit if that has happened.
"""

import streamlit as st

from estimator import catalog
from estimator.base.parsing import name
from estimator.base.paths import ROOT
from estimator.catalog.files import CatalogError
from estimator.evidence import benchmarks as evidence
from estimator.scenario import links
from estimator.scenario.stages import PRETRAIN
from estimator.ui import elements

PAGES = (links.PRETRAINING, links.POST_TRAINING, "plan", "compare", "calibration")


def page(url_path: str) -> st.Page:
    return st.Page(ROOT / "pages" / f"{url_path}.py", title=url_path.capitalize())


def go(url_path: str, keys: dict[str, str]) -> None:
    st.switch_page(page(url_path), query_params=keys)


def _root() -> None:
    """The default page lives only at `/`, so it is a hidden one that forwards."""
    keys = st.query_params.to_dict()
    go(links.PRETRAINING if name(keys.get("stage", PRETRAIN.name)) == PRETRAIN.name else links.POST_TRAINING, keys)


def run() -> None:
    st.set_page_config(page_title="LLM Training Estimator", page_icon=":material/speed:", layout="wide")
    pages = [st.Page(_root, default=True, visibility="hidden"), *map(page, PAGES)]
    chosen = st.navigation(pages, position="top")
    elements.style()
    with st.container(horizontal=True, gap="xxsmall", key="phone-pages"):  # there, Streamlit folds its own bar away
        for listed in pages[1:]:
            st.page_link(listed)
    try:
        catalog.models(), catalog.accelerators(), catalog.list_prices(), evidence.current_fit()
    except CatalogError as error:
        elements.say(
            "error", "This host's catalog folder has faults, so nothing is estimated.", *str(error).splitlines()
        )
        st.stop()
    st.session_state["_routed"] = True
    chosen.run()


def ensure() -> None:
    if not st.session_state.pop("_routed", False):
        run()
        st.stop()
