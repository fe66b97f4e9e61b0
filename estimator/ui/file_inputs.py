"""The drop zone, and what was made of each file."""

import io
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import streamlit as st

from estimator.base.errors import InputError, quoted
from estimator.presentation.rows import Marked, shown
from estimator.readers.datasets import MAX_TOKENIZER_BYTES
from estimator.readers.dropped import Dropped
from estimator.readers.files import counting_from
from estimator.readers.formats import head_of, is_export
from estimator.readers.hub import fetch
from estimator.readers.records import read_saved
from estimator.scenario import links
from estimator.scenario.keys import MODEL
from estimator.scenario.scenario import KEYS
from estimator.ui import widgets
from estimator.ui.draft import Draft, draft_of
from estimator.ui.elements import folded, literal, row, say

TAKES = (
    "A training config (Axolotl, LLaMA-Factory, TRL, torchtune, torchtitan, Megatron, DeepSpeed, accelerate), a "
    "dataset or its lengths, a tokenizer.json, a log, a model's config.json, or an export. Only the values are kept."
)
FILES = "job"  # the field under which a refused file is marked


def _reapply(draft: Draft, change: Callable[[Dropped], None], unless: tuple[str, ...] = ()) -> None:
    """What was typed stays, but for the keys in `unless`."""
    dropped, faults = draft.dropped, None
    typed = {name: value for name, value in dropped.by_hand(draft.scenario).items() if name not in unless}
    draft.address.edited, draft.notes, draft.gave_way = True, [], {}
    try:
        change(dropped)
    except InputError as error:
        faults = error
    scenario = dropped.applied(typed, draft.page) if dropped.readings or dropped.taken else draft.scenario
    target = draft_of(links.page_of(scenario))
    if target is not draft:
        draft.dropped = Dropped()
        draft.scenario = draft.scenario.parse(links.PAGE_DEFAULTS.get(draft.page, {}) | typed)
        target.load(scenario)
        target.dropped = dropped
        target.visit()
    target.scenario = scenario
    target.rejected.pop(FILES, None)
    target.rejected |= {FILES: (None, faults)} if faults else {}


def _add(files: list[Any], dropped: Dropped) -> None:
    """One bad file loses none of the others."""
    faults = []
    for file in files:
        try:
            dropped.add(file.name, file)
        except InputError as error:
            faults.append(str(error))
    if faults:
        raise InputError("; ".join(faults))


def _dropped(draft: Draft, files: list[Any]) -> None:
    exports = [file for file in files if is_export(head_of(file))]
    target = draft
    for file in exports[-1:]:
        try:
            scenario, notes = read_saved(file.getvalue(), from_visitor=True)
        except InputError as error:
            draft.rejected[FILES] = (None, InputError(f"{quoted(file.name)}: {error}"))
            continue
        (target := draft_of(links.page_of(scenario))).load(scenario, notes)
        target.address.edited = True
    if others := [file for file in files if file not in exports]:
        _reapply(target, partial(_add, others))
    if target is not draft:
        target.visit()


def drop_zone(draft: Draft) -> None:
    widgets.uploader(
        "Your files: a config, a dataset, a log", f"{draft.page}.files", partial(_dropped, draft), help=TAKES
    )
    draft.drawn.add(FILES)
    say("error", draft.fault(FILES))
    dropped = draft.dropped
    names = {name: reading.format for name, reading in dropped.readings.items()}
    names |= {dropped.tokenizer[0]: "Tokenizer"} if dropped.tokenizer else {}
    with st.container():
        for number, (name, kind) in enumerate(names.items()):
            with row(wrap=False):
                say("small", (Marked(name[:60]), f": {kind}"))
                remove = partial(_reapply, draft, partial(Dropped.remove, name=name))
                st.button("Remove", key=f"{draft.page}.remove.{number}.{len(names)}", type="tertiary", on_click=remove)
    with (
        (section := folded("Paste a log, or name a tokenizer", f"{draft.page}.more_files")) if names else nullcontext()
    ):
        if names and section.open:
            paste_log(draft)
            _hub_tokenizer(draft)


def paste_log(draft: Draft) -> None:
    def pasted(text: str) -> None:
        _reapply(draft, lambda dropped: dropped.add("Pasted text", io.BytesIO(text.encode(errors="replace"))))

    if "log" not in draft.drawn:
        st.text_area("A log, or part of one", **widgets.bound(draft, "log", "", pasted))


def _hub_tokenizer(draft: Draft) -> None:
    def named(name: str) -> None:
        def count(dropped: Dropped) -> None:
            dropped.count_with(name, counting_from(fetch(name, "tokenizer.json", MAX_TOKENIZER_BYTES, "tokenizer")))

        _reapply(draft, count)

    fetches = "This host fetches its tokenizer.json, and counts the dataset with it."
    st.text_input(
        "A tokenizer on Hugging Face",
        placeholder="Qwen/Qwen3-8B",
        help=fetches,
        **widgets.bound(draft, "tokenizer", "", named),
    )


def _listed(draft: Draft, names: list[str]) -> str:
    values = {name: draft.scenario.typed.get(name) for name in names if name not in ("lengths", "arch")}
    return ", ".join(f"{KEYS[name].title} {shown(name, value)}" for name, value in values.items() if value is not None)


def blocked(draft: Draft) -> InputError | None:
    """A model that a config names and the catalog lacks is asked for, never guessed."""
    typed = draft.scenario.typed
    missing = [
        name
        for name, keys in (("model", MODEL), ("teacher", ("teacher",)))
        if name in draft.dropped.needed and not typed.keys() & {*keys}
    ]
    return InputError(draft.dropped.needed[missing[0]], missing[0]) if missing else None


def summary(draft: Draft) -> None:
    """What was taken, assumed, overruled and left out, and what is still needed."""
    dropped, typed = draft.dropped, draft.scenario.typed
    if not (readings := list(dropped.readings.values())):
        return
    has_data = typed.keys() & {"tokens", "examples", "steps"}
    needed = [
        why
        for name, why in dropped.needed.items()
        if name not in (*typed, "model") and not (name == "tokens" and has_data)
    ]
    ignored = ", ".join(name for reading in readings for name in reading.ignored)
    say(
        "warning",
        *(f"Still needed: {why}." for why in needed),
        ignored and f"In your files, and not modelled: {ignored}.",
    )
    in_use = [name for name, value in dropped.taken.items() if typed.get(name) == value]
    assumed = [
        name
        for name in in_use
        if any(name in one.assumed or name not in one.keys for one in readings)
        and not any(name in one.keys and name not in one.assumed for one in readings)
    ]
    lines = {
        "From your files": [name for name in in_use if name not in assumed],
        "Assumed, as the stack has it": assumed,
    }
    draft.drawn |= {*in_use}
    say(
        "small",
        *((Marked(f"{lead}: "), f"{text}.") for lead, names in lines.items() if (text := _listed(draft, names))),
        *(note for reading in readings for note in reading.notes),
    )
    if dropped.overruled:
        titles = ", ".join(KEYS[name].title for name in dropped.overruled)
        clear = (
            *dropped.overruled,
            *(MODEL if {*MODEL} & {*dropped.overruled} else ()),
            *(("tokens",) if "examples" in dropped.overruled else ()),
        )
        st.button(
            literal(f"What you set wins. Use the files' instead: {titles}"),
            size="small",
            on_click=_reapply,
            args=(draft, lambda _: None, clear),
        )
