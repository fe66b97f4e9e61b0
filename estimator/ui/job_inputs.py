"""The visible inputs: method, workload and accelerator."""

import streamlit as st

from estimator import catalog
from estimator.base.errors import InputError
from estimator.base.figures import count
from estimator.base.lengths import Lengths, read_lengths
from estimator.presentation.evidence_rows import preset_fields, presets
from estimator.scenario.keys import DATASET
from estimator.scenario.resolve import CHINCHILLA_TOKENS_PER_PARAM, DEFAULT_GPU
from estimator.scenario.scenario import Scenario
from estimator.scenario.stages import STAGES, stage_of
from estimator.ui import widgets
from estimator.ui.draft import Draft
from estimator.ui.elements import say

TOKENS, EXAMPLES, FILE = DATASET_WAYS = ("Tokens", "Examples", "File")
STARTING_EXAMPLES = 50_000
TYPED_PEAK = "*"  # no id has this form


def method(draft: Draft) -> None:
    left, right = st.columns(2, gap="xsmall")
    with left:
        widgets.buttons(
            draft,
            "stage",
            [name for name, stage in STAGES.items() if not stage.pretrains],
            format_func=lambda name: STAGES[name].label,
            size="small",
            wrap=False,
        )
    with right:
        widgets.buttons(draft, "tuning", size="small", wrap=False)


def accelerator(draft: Draft, typed_peak: bool = False) -> None:
    names = {
        gpu.id: gpu.name for gpu in sorted(catalog.accelerators().values(), key=lambda gpu: (not gpu.team, gpu.name))
    }
    by_peak = draft.scenario.peak_tflops is not None
    names |= {TYPED_PEAK: "Other: type its peak"} if typed_peak or by_peak else {}

    def changed(gpu: str) -> None:
        peak = draft.value("peak_tflops") or catalog.accelerator(DEFAULT_GPU).bf16_tflops
        draft.edit(**{"gpu": None, "peak_tflops": peak} if gpu == TYPED_PEAK else {"gpu": gpu, "peak_tflops": None})

    widgets.pick(draft, "gpu", names, TYPED_PEAK if by_peak else draft.value("gpu") or DEFAULT_GPU, changed)
    if by_peak:
        widgets.text(draft, "peak_tflops")


def workload(draft: Draft) -> None:
    stage = stage_of(draft.scenario.typed)
    if stage.generates:
        widgets.grid(draft, ("steps", "prompts_per_step"))
        left, right = st.columns(2, wrap=False)
        with left:
            widgets.text(draft, "response_len")
        with right:
            widgets.text(draft, "seq_len", "Length cap")
        widgets.buttons(draft, "placement", size="small")
    elif stage.pretrains:
        widgets.grid(draft, ("tokens", "seq_len"))
    else:
        _dataset(draft)


def chinchilla(draft: Draft) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        if draft.setup and not draft.scenario.from_checkpoint:
            tokens = CHINCHILLA_TOKENS_PER_PARAM * draft.setup.model.active_params
            rough = "Chinchilla's ratio: a rough reference for dense models."
            st.button(
                "Set 20 tokens per parameter", help=rough, size="small", on_click=lambda: draft.edit(tokens=tokens)
            )
        widgets.switch(draft, "from_checkpoint")


def preset(draft: Draft) -> None:
    def changed(name: str | None) -> None:
        if name:
            kept = {"mfu_pct": draft.scenario.mfu_pct, "price": draft.scenario.price}
            draft.load(Scenario.parse(preset_fields(presets()[name]) | kept))

    keeps = "Fills in a published run, and keeps your MFU and price. It need not match that run's reported total."
    st.selectbox(
        "Preset", presets(), None, placeholder="Pick a run", help=keeps, **widgets.bound(draft, "preset", None, changed)
    )


def _dataset(draft: Draft) -> None:
    scenario = draft.scenario
    way = FILE if "lengths" in draft.awaiting or scenario.lengths else EXAMPLES if scenario.examples else TOKENS

    def changed(new: str) -> None:
        if new == FILE:
            draft.awaiting.add("lengths")
        else:
            draft.awaiting.discard("lengths")
            draft.edit(
                **dict.fromkeys(("tokens", *DATASET)) | {"examples": STARTING_EXAMPLES if new == EXAMPLES else None}
            )

    widgets.ways(draft, "Dataset", DATASET_WAYS, way, changed)
    if way == FILE:
        _lengths_file(draft)
    elif way == EXAMPLES:
        widgets.grid(draft, ("examples", "example_len"))
    left, right = st.columns(2, wrap=False)
    with left:
        widgets.text(draft, *(("tokens", "Dataset tokens") if way == TOKENS else ("seq_len", "Maximum length")))
    with right:
        widgets.text(draft, "epochs")
    if way == TOKENS:
        widgets.text(draft, "seq_len", "Maximum length")
    else:
        widgets.switch(draft, "packing")


def _lengths_file(draft: Draft) -> None:
    key = f"{draft.page}.lengths_file"

    def changed() -> None:
        if file := st.session_state[key]:
            try:
                draft.edit(tokens=None, examples=None, example_len=None, lengths=str(read_lengths(file.getvalue())))
            except InputError as error:
                draft.rejected["lengths"] = (None, str(error))

    column = (
        "One row for each example (for DPO, each side), in a column named length or tokens. Only a summary is kept."
    )
    st.file_uploader("A CSV of lengths in tokens", key=key, on_change=changed, help=column)
    if draft.scenario.lengths:
        draft.drawn.add("lengths")
        lengths = Lengths.parse(draft.scenario.lengths)
        attended = f", attended length {count(draft.value('attended_len'))}" if draft.value("attended_len") else ""
        say("small", f"{lengths.examples:,} examples of {count(lengths.mean())} tokens on average{attended}.")
    else:
        say("prompt", "Until a file is loaded, the answer is for the previous dataset.")
