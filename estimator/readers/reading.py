"""What a file gave, and a config's settings as they are being read."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from estimator import catalog
from estimator.base.errors import InputError, quoted
from estimator.base.parsing import number

# Settings that change neither time nor memory, by the words in their names.
_HARMLESS = re.compile(
    r"lr|learning.rate|warmup|decay|schedul|betas?$|eps|seed|log|wandb|report|tensorboard|mlflow|swanlab|hub|output|dump|name$|path|dir$|dirs$|folder"
    r"|token(izer|s?$)|template|tag$|revision|remote.code|strict|debug|alpha|norm$|clip|timeout|worker|overwrite|plot|shuffle|descr|model.type"
    r"|dataset|split|resume|metric|best|better|checkpointer|checkpointing.kwargs|tf32|prefetch|pin.memory|cache|comment|rdzv|rank$|same.network"
    r"|main.|environment|print|temperature|top.[pk]|host|port|reward.func|train.on|device$|init|steps?$|interval|freq|save|profil|_component_"
)


@dataclass
class Reading:
    format: str
    keys: dict[str, Any] = field(default_factory=dict)  # of a scenario
    assumed: list[str] = field(default_factory=list)  # those of them that the file leaves to its framework's default
    ignored: list[str] = field(default_factory=list)  # settings that may affect time or memory, and are not modelled
    needed: dict[str, str] = field(default_factory=dict)  # by the key that is still to be given: why
    notes: list[str] = field(default_factory=list)
    fallback: dict[str, Any] = field(default_factory=dict)  # keys that hold unless another file says otherwise


class Settings:
    """A config, flattened to dotted names. It remembers which were asked for, so that the rest can be named."""

    def __init__(self, format: str, tree: Mapping[Any, Any]) -> None:
        self.reading, self.values, self.asked = Reading(format), dict(_flattened(tree)), set[str]()

    def get(self, *names: str) -> Any:
        """The first of these that is set. `auto` leaves a setting to another file."""
        self.asked.update(names)
        return next((value for name in names if (value := self.values.get(name)) not in (None, "", "auto")), None)

    def has(self, prefix: str) -> bool:
        return any(name == prefix or name.startswith(f"{prefix}.") for name, value in self.values.items() if value)

    def on(self, *names: str) -> bool:
        self.asked.update(names)
        return any(
            self.values.get(name) and str(self.values[name]).lower() not in ("false", "no", "none", "off", "0")
            for name in names
        )

    def word(self, *names: str) -> str:
        value = self.get(*names)
        return "" if value is None else str(value).strip().lower()

    def number(self, *names: str) -> float | None:
        """None for one that is absent, or not above zero, which these formats take as unset."""
        if (value := self.get(*names)) is None:
            return None
        try:
            found = number(value)
        except ValueError as error:
            raise InputError(f"{next(name for name in names if self.values.get(name) is value)}: {error}") from None
        return (int(found) if found.is_integer() else found) if found > 0 else None

    def put(self, key: str, value: Any, default: Any = None) -> Any:
        """The file's value, or else its framework's default."""
        if value is None and default is not None:
            value = default
            self.reading.assumed.append(key)
        if value is not None:
            self.reading.keys[key] = value
        return value

    def switch(self, *names: str) -> bool | None:
        return None if self.get(*names) is None else self.on(*names)

    def model(self, *names: object, key: str = "model") -> None:
        """The catalog's entry for the first of these names that it knows. An unknown one is asked for."""
        for name in filter(None, names):
            with suppress(InputError):
                self.reading.keys[key] = catalog.model(str(name).lower()).id
                return
        named = next(
            (
                f"names {quoted(str(name).rstrip('/').rpartition('/')[2])}, which is not in the catalog"
                for name in names
                if name
            ),
            "names none",
        )
        self.reading.needed[key] = f"the config {named}: give the {key}, its size or its config.json"

    def unmodelled(self, what: str) -> None:
        self.reading.ignored.append(what)

    def done(self, only: str = "") -> Reading:
        """`only` is a pattern for a format that prints every setting: of those not asked for, the ones to name."""
        left = [
            name
            for name, value in self.values.items()
            if name not in self.asked and value and str(value).lower() not in ("auto", "none", "no", "false")
        ]
        self.reading.ignored += [
            name[:60] for name in left if (re.search(only, name) if only else not _HARMLESS.search(name.lower()))
        ][:40]
        return self.reading


def _flattened(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
