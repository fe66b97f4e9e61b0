"""What a name in a Python script can stand for, and the few built-in functions whose results are worked out."""

import ast
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from estimator.stacks.base.options import Unknown

LONGEST = 2000  # of a text or a list that is followed
Scope = ChainMap[str, Any]


class Dotted(Unknown):
    """A name that the script imports or never sets, in full, such as torch.bfloat16."""


@dataclass(eq=False)
class Made:
    """The result of a call, which stands for whatever that call would give."""

    callee: str
    arguments: dict[str, Any] = field(default_factory=dict)  # and the attributes that were set on it since
    sources: list[Any] = field(default_factory=list)  # the object whose method gave it
    effects: list["Made"] = field(default_factory=list)  # calls on it, or in functions that it was given
    methods: Mapping[str, Any] = field(default_factory=dict)  # where its class is the script's own


@dataclass(eq=False)
class Function:
    node: ast.FunctionDef | ast.Lambda
    scope: Scope
    was_called: bool = False


@dataclass(eq=False)
class Class:
    name: str  # of the library's class that it extends, or else its own
    members: dict[str, Any]
    is_extension: bool


def is_known(value: Any) -> bool:
    return not isinstance(value, Unknown | Made | Function | Class)


def unknown(value: Any) -> Unknown:
    """Describe a value in a few words, whatever it holds."""
    if isinstance(value, list | dict):
        return Unknown("a collection")
    return Unknown(
        value.callee if isinstance(value, Made) else "code" if isinstance(value, Function | Class) else str(value)[:200]
    )


def as_option(value: Any) -> Any:
    """Return a value as an option holds it. A list is taken one level deep."""
    if isinstance(value, list):
        return [item if is_known(item) and not isinstance(item, list | dict) else unknown(item) for item in value]
    return value if is_known(value) and not isinstance(value, dict) else unknown(value)


def either(one: Any, other: Any) -> Any:
    """Join the values that two branches give, where only a run could tell which is taken."""
    if one is other or (
        type(one) is type(other)
        and not isinstance(one, dict)
        and as_option(one) == as_option(other)
        and not isinstance(one, Made | Function | Class)
    ):
        return one
    if objects := [value for value in (one, other) if isinstance(value, Made | Function | Class)]:
        return objects[0]
    if isinstance(one, dict) and isinstance(other, dict):
        return other | {name: either(_shallow(value), _shallow(other.get(name, value))) for name, value in one.items()}
    return Unknown(f"{unknown(one)} or {unknown(other)}"[:200])


def _shallow(value: Any) -> Any:
    return unknown(value) if isinstance(value, dict) else value


def calls_behind(value: Any, seen: set[int]) -> Iterator[Made]:
    """List every call that leads to a value, the earliest first."""
    if id(value) in seen or not isinstance(value, Made | list | dict):
        return
    seen.add(id(value))
    if not isinstance(value, Made):
        for part in value.values() if isinstance(value, dict) else value:
            yield from calls_behind(part, seen)
        return
    for part in (*value.sources, *value.arguments.values()):
        yield from calls_behind(part, seen)
    yield value
    for effect in value.effects:
        yield from calls_behind(effect, seen)


def _joined_path(*parts: str) -> str:
    return "/".join(parts)


_PURE: dict[str, Callable[..., Any]] = {
    **{one.__name__: one for one in (int, float, bool, len, min, max, abs, range)},
    "round": lambda number: round(number),
    "str": lambda value: format(value, "") if isinstance(value, str | int | float) else Unknown("str"),
    **dict.fromkeys(("list", "tuple", "set"), lambda items=(): items if isinstance(items, range) else list(items)),
    "math.ceil": math.ceil,
    "math.floor": math.floor,
    "os.path.join": _joined_path,
    "pathlib.Path": _joined_path,
    **dict.fromkeys(("os.getenv", "os.environ.get"), lambda _, default=None: default),
    "torch.cuda.is_available": lambda: True,
}
_TEXT_METHODS = ("lower", "upper", "strip", "split", "startswith", "endswith")


def computed(callee: str, positional: list[Any], keywords: dict[str, Any]) -> Any:
    """Work out a call of a built-in function. NotImplemented means that it is none, or that its values are unknown."""
    if callee == "dict" and all(isinstance(one, dict) for one in positional):
        return {name: value for one in (*positional, keywords) for name, value in one.items()}
    flat = [item for one in positional for item in (one if isinstance(one, list) else [one])]
    is_plain = all(is_known(item) and not isinstance(item, list | dict) for item in flat)
    if (
        callee in _PURE
        and is_plain
        and not keywords
        and not (callee in ("min", "max") and any(isinstance(item, range) for item in flat))
    ):
        with suppress(TypeError, ValueError, ArithmeticError):
            result = _PURE[callee](*positional)
            return result[:LONGEST] if isinstance(result, str) and not isinstance(result, Unknown) else result
    return NotImplemented


def method_result(owner: Any, name: str, positional: list[Any], keywords: dict[str, Any]) -> Any:
    """Work out a method of a dict, a list or a text."""
    with suppress(TypeError, ValueError, IndexError):
        if isinstance(owner, dict) and name in ("get", "pop", "setdefault") and is_known(positional[0]):
            return getattr(owner, name)(*[*positional, None][:2])
        if isinstance(owner, dict) and name == "update":
            for given in (*positional, keywords):
                owner.update(given if isinstance(given, dict) else {"**": unknown(given)})
            return None
        if isinstance(owner, dict | list) and name == "copy":
            return owner.copy()
        if isinstance(owner, list) and name in ("append", "add", "extend") and len(owner) < LONGEST:
            owner += positional[0][:LONGEST] if name == "extend" and isinstance(positional[0], list) else positional[:1]
            return None
        if isinstance(owner, str) and name in _TEXT_METHODS and all(map(is_known, positional)):
            return getattr(owner, name)(*positional)
    return Unknown(name)
