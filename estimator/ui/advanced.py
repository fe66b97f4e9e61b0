"""The folded inputs, one group at a time; and a line that names whatever is set out of sight."""

import streamlit as st

from estimator.planning import terms as plans
from estimator.presentation.rows import shown
from estimator.scenario.keys import GROUPS, MEASUREMENT, MODEL
from estimator.scenario.resolver import unmet
from estimator.scenario.scenario import KEYS
from estimator.scenario.stages import stage_of
from estimator.ui import file_inputs, widgets
from estimator.ui.draft import FIELDS, Draft
from estimator.ui.elements import folded, say

NETWORKS_GBIT = {
    "InfiniBand, 8 × 800 Gbit/s": 6400,
    "InfiniBand, 8 × 400 Gbit/s": 3200,
    "InfiniBand, 8 × 200 Gbit/s": 1600,
    "RDMA over Ethernet, 4 × 100 Gbit/s": 400,
    "Ethernet, 100 Gbit/s": 100,
    "Ethernet, 25 Gbit/s": 25,
    "Plain Ethernet, 10 Gbit/s": 10,
}
NOTES = {
    "Layout": "Whatever you leave blank is searched.",
    "Under way": "Give one measured speed, the progress so far, or both. A log gives them too.",
    "Bill": "Each cost is off until you give its price.",
}


def _groups(draft: Draft) -> dict[str, list[str]]:
    """The keys that apply, and any others that are typed."""
    typed = draft.scenario.typed
    stage, values = stage_of(typed), {"tuning": "full"} | (dict(draft.setup.values) if draft.setup else typed)
    names = [name for name in KEYS if name in typed or not unmet(name, stage, values)]
    groups = {group: [name for name in names if KEYS[name].group == group] for group in GROUPS}
    return {group: some for group, some in groups.items() if some}


def show(draft: Draft) -> None:
    with (section := folded("Advanced", f"{draft.page}.advanced")):
        if section.open:
            groups = _groups(draft)
            group = (
                st.pills(
                    "Group",
                    groups,
                    default="General",
                    required=True,
                    label_visibility="collapsed",
                    size="small",
                    key=f"{draft.page}.group",
                )
                or "General"
            )
            say("small", NOTES.get(group))
            if group == "Cluster":
                _network_preset(draft)
            widgets.grid(draft, groups.get(group, ()))
            if group == MEASUREMENT and draft.page != plans.PAGE:
                file_inputs.paste_log(draft)


def _network_preset(draft: Draft) -> None:
    current = next((name for name, gbit in NETWORKS_GBIT.items() if gbit == draft.scenario.network_gbit_per_node), None)
    state = widgets.bound(
        draft, "network", current, lambda name: draft.edit(network_gbit_per_node=NETWORKS_GBIT.get(name))
    )
    st.selectbox("Network", NETWORKS_GBIT, None, placeholder="The accelerator's usual one", **state)


def out_of_sight(draft: Draft) -> None:
    """Call it after every input is drawn."""
    hidden = {
        name: value for name, value in draft.scenario.typed.items() if name not in draft.drawn | {"stage", "price"}
    }
    if draft.awaiting_config:
        hidden = {name: value for name, value in hidden.items() if name not in MODEL}
    listed = ", ".join(f"{FIELDS[name].title} {shown(name, value)}" for name, value in hidden.items())
    say("small", f"Also set: {listed}." if hidden else "")

    def start_over() -> None:
        draft.start_over()
        draft.address.edited = True

    with st.container(horizontal=True):
        if hidden:
            st.button("Clear these", type="tertiary", on_click=lambda: draft.edit(**dict.fromkeys(hidden)))
        st.button("Start over", type="tertiary", on_click=start_over)
