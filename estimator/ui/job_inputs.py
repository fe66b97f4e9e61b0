"""The visible inputs: method, workload, hardware and stack."""

from typing import Any

import streamlit as st

from estimator import catalog
from estimator.base.figures import count
from estimator.base.lengths import Lengths
from estimator.catalog.frameworks import TYPICAL
from estimator.presentation.evidence_rows import preset_fields, presets
from estimator.scenario.cluster import DEFAULT_GPU
from estimator.scenario.resolve import CHINCHILLA_TOKENS_PER_PARAM
from estimator.scenario.scenario import Scenario
from estimator.scenario.stages import STAGES, stage_of
from estimator.ui import widgets
from estimator.ui.draft import Draft
from estimator.ui.elements import row, say

TOKENS, EXAMPLES, FILE = "Tokens", "Examples", "File"
STARTING_EXAMPLES = 50_000
TYPED_PEAK = "*"  # no id has this form
_AMOUNT = ("tokens", "examples", "example_len", "lengths")


def _methods() -> dict[str, dict[str, Any]]:
    """By label, the edit that picks each. A variant is listed where it goes by a name of its own."""
    found: dict[str, dict[str, Any]] = {}
    for name, stage in STAGES.items():
        if not stage.pretrains:
            found[stage.label] = {"stage": name} | ({stage.variant_key: None} if stage.variant_key else {})
            for value, variant in stage.variants.items():
                found.setdefault(variant.label, {"stage": name, stage.variant_key: value})
    return found


def method(draft: Draft) -> None:
    methods, current = _methods(), stage_of(draft.scenario.typed).label
    common = [stage.label for stage in STAGES.values() if stage.common]

    def picked(label: str | None) -> None:
        if label:
            draft.edit(**methods[label])

    with row(vertical_alignment="bottom", wrap=False):
        state = widgets.bound(draft, "stage", current if current in common else None, picked)
        st.segmented_control("Method", common, size="small", wrap=False, **state)
        key = f"{draft.page}.other_method"
        others = [label for label in methods if label not in common]
        kind: Any = "secondary" if current in common else "primary"
        st.menu_button(
            "More" if current in common else current,
            others,
            key=key,
            size="small",
            type=kind,
            on_click=lambda: picked(st.session_state[key]),
        )
    draft.drawn.add("preference_loss")
    widgets.buttons(draft, "tuning", size="small", wrap=False, label_visibility="collapsed")
    if "teacher" in stage_of(draft.scenario.typed).keys:
        widgets.grid(draft, ("teacher", "teacher_mode"))


def accelerator(draft: Draft, typed_peak: bool = False) -> None:
    listed = sorted(catalog.accelerators().values(), key=lambda gpu: (not gpu.own, gpu.name))
    by_peak = draft.scenario.peak_tflops is not None
    names = {gpu.id: gpu.name for gpu in listed} | (
        {TYPED_PEAK: "Other: type its peak"} if typed_peak or by_peak else {}
    )

    def changed(gpu: str) -> None:
        peak = draft.value("peak_tflops") or catalog.accelerator(DEFAULT_GPU).bf16_tflops
        draft.edit(**{"gpu": None, "peak_tflops": peak} if gpu == TYPED_PEAK else {"gpu": gpu, "peak_tflops": None})

    widgets.pick(draft, "gpu", names, TYPED_PEAK if by_peak else draft.value("gpu") or DEFAULT_GPU, changed)
    if by_peak:
        widgets.text(draft, "peak_tflops")


def hardware(draft: Draft, typed_peak: bool) -> None:
    left, right = st.columns([3, 2], wrap=False)
    with left:
        accelerator(draft, typed_peak)
    with right:
        widgets.text(draft, "gpus")


def framework(draft: Draft) -> None:
    names = {one.id: one.name for one in catalog.all_frameworks().values()}
    listed = dict(sorted(names.items(), key=lambda item: (item[0] != TYPICAL, item[1].lower())))
    widgets.pick(draft, "framework", listed, draft.value("framework") or TYPICAL)


def workload(draft: Draft) -> None:
    stage = stage_of(draft.scenario.typed)
    if stage.generates:
        widgets.grid(draft, ("steps", "response_len"))
    elif stage.pretrains:
        widgets.grid(draft, ("tokens", "seq_len"))
    else:
        _dataset(draft)


def chinchilla(draft: Draft) -> None:
    if draft.setup and draft.scenario.tokens and not draft.scenario.from_checkpoint:
        tokens = CHINCHILLA_TOKENS_PER_PARAM * draft.setup.model.active_params
        rough = "Chinchilla's ratio: a rough reference for dense models."
        st.button(
            "Set 20 tokens per parameter",
            help=rough,
            type="tertiary",
            size="small",
            on_click=lambda: draft.edit(tokens=tokens),
        )


def preset(draft: Draft) -> None:
    def changed(name: str | None) -> None:
        if name:
            fields = preset_fields(presets()[name])
            rate = (
                draft.scenario.price
                if fields.get("gpu") == draft.value("gpu") and not draft.scenario.currency
                else None
            )
            draft.load(Scenario.parse(fields | {"mfu_pct": draft.scenario.mfu_pct, "price": rate}))

    keeps = "Fills in a published run, and shows what it reported."
    st.selectbox(
        "Preset", presets(), None, placeholder="Pick a run", help=keeps, **widgets.bound(draft, "preset", None, changed)
    )


def _dataset(draft: Draft) -> None:
    scenario = draft.scenario
    way = FILE if scenario.lengths else EXAMPLES if scenario.examples else TOKENS

    def changed(new: str) -> None:
        draft.switch_way(_AMOUNT, way, new, {"examples": STARTING_EXAMPLES} if new == EXAMPLES else {})

    widgets.ways(
        draft, "Dataset", [TOKENS, EXAMPLES, *([FILE] if way == FILE or FILE in draft.ways else [])], way, changed
    )
    if way == EXAMPLES:
        widgets.grid(draft, ("examples", "example_len"))
    left, right = st.columns(2, wrap=False)
    with left:
        widgets.text(draft, *(("tokens", "Dataset tokens") if way == TOKENS else ("epochs", "Epochs")))
    with right:
        widgets.text(draft, "seq_len", "Maximum length")
    if scenario.lengths:
        draft.drawn |= {"lengths", "examples"}
        lengths = Lengths.parse(scenario.lengths)
        say(
            "small",
            f"{round(scenario.examples or lengths.examples):,} examples of {count(lengths.mean())} tokens on average.",
        )
