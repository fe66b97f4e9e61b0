"""The model: from the catalog, as a size, as a typed shape, or from its own config.json."""

from collections.abc import Callable

import streamlit as st

from estimator import catalog
from estimator.architecture.configs import MAX_CONFIG_BYTES, read_config
from estimator.architecture.packing import pack, unpack
from estimator.base.errors import InputError
from estimator.base.figures import count
from estimator.base.tables import MB
from estimator.readers.hub import fetch_config
from estimator.scenario.keys import MODEL, SHAPE, SIZE
from estimator.scenario.stages import stage_of
from estimator.ui import widgets
from estimator.ui.draft import Draft
from estimator.ui.elements import say

CATALOG, BY_SIZE, BY_SHAPE, BY_CONFIG = WAYS = ("Catalog", "Size", "Shape", "Config")
STARTS: dict[str, dict[str, float]] = {
    BY_SIZE: {"params": 7e9},
    BY_SHAPE: {"layers": 32, "hidden": 4096, "heads": 32, "vocab": 128_256},
}
FIRST_FOR_TUNING = (
    "nemotron-3-nano-30b",
    "nemotron-3.5-lightning-30b",
    "nemotron-3-super-120b",
    "nemotron-3-ultra-550b",
)


def _way(draft: Draft) -> str:
    typed = draft.scenario.typed.keys()
    if "config" in draft.awaiting or "arch" in typed:
        return BY_CONFIG
    return BY_SIZE if typed & {*SIZE} else BY_SHAPE if typed & {*SHAPE} else CATALOG


def _switch(draft: Draft, way: str) -> None:
    if way == BY_CONFIG:
        draft.awaiting.add("config")
    else:
        draft.awaiting.discard("config")
        draft.edit(**dict.fromkeys(MODEL) | STARTS.get(way, {}))


def show(draft: Draft) -> None:
    way = _way(draft)
    widgets.ways(draft, "Model", WAYS, way, lambda new: _switch(draft, new))
    if way == CATALOG:
        current, first = draft.value("model"), FIRST_FOR_TUNING * (not stage_of(draft.scenario.typed).pretrains)
        listed = [model for model in catalog.models().values() if model.listed or model.id == current]
        listed.sort(
            key=lambda model: (not model.team, first.index(model.id) if model.id in first else len(first), model.id)
        )
        widgets.pick(draft, "model", {model.id: model.name for model in listed}, current, label_visibility="collapsed")
    elif way == BY_CONFIG:
        _config(draft)
    else:
        widgets.grid(draft, SIZE if way == BY_SIZE else SHAPE)


def _load(draft: Draft, read: Callable[[], bytes]) -> None:
    draft.address.edited = True
    try:
        draft.edit(**dict.fromkeys(MODEL) | {"arch": pack(read_config(read()))})
    except InputError as error:
        draft.rejected["config"] = (None, str(error))


def _config(draft: Draft) -> None:
    def loading(name: str, read: Callable) -> dict:
        key = f"{draft.page}.config_{name}"

        def changed() -> None:
            if given := st.session_state[key]:
                _load(draft, lambda: read(given))

        return {"key": key, "on_change": changed}

    upload, paste, hub = st.tabs(["Upload", "Paste", "Hugging Face"])
    limit = MAX_CONFIG_BYTES // MB
    upload.file_uploader(
        "The model's config.json", max_upload_size=limit, **loading("file", lambda file: file.getvalue())
    )
    paste.text_area("The text of its config.json", **loading("text", str.encode))
    fetches = "This host fetches that one file. Links carry the architecture, not the id."
    hub.text_input("Repository", placeholder="openai-community/gpt2", help=fetches, **loading("id", fetch_config))
    if draft.scenario.arch:
        draft.drawn.add("arch")
        shape = unpack(draft.scenario.arch)
        size = f"{count(shape.total_params)} parameters, {count(shape.active_params)} active"
        say("small", f"Understood as {shape.family}: {size}.", shape.describe())
    else:
        say("prompt", "Until a config is loaded, the answer is for the previous model.")
