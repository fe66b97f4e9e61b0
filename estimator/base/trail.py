"""Formulas that can show their own working.

A formula is a function whose body is a docstring and one `return`. The trail displays that returned expression
itself, so there is no second copy to drift. An argument is named after the formula or input that it comes from,
which is how the trail knows its origin.
"""

import ast
import inspect
import re
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from enum import Enum
from functools import cached_property, partial, wraps
from typing import Any, NamedTuple, Protocol, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class Topic(Enum):
    """The plain steps of the way from tokens to a budget. Each formula belongs to one."""

    TOKENS = "Tokens to train on"
    FLOPS = "Work for each token"
    MEMORY = "Memory on the fullest GPU"
    STEP = "Time of one step"
    SPEED = "Steady speed"
    MARGINS = "What a real project keeps of it"
    TIME = "Wall time"
    COST = "GPU-hours and cost"
    RANGE = "The range"


class Formula:
    def __init__(self, function: Callable[..., Any], topic: Topic, label: str, unit: str, source: str) -> None:
        self.function, self.topic, self.label, self.unit, self.source = function, topic, label, unit, source
        self.name = function.__name__
        self.arguments = function.__code__.co_varnames[: function.__code__.co_argcount]
        self.note = " ".join((function.__doc__ or "").split())
        self.place = f"{function.__module__.replace('.', '/')}.py"

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)

    @cached_property
    def expression(self) -> str:
        definition = cast(ast.FunctionDef, ast.parse(inspect.getsource(self.function)).body[0])
        match definition.body:
            case [ast.Expr(), ast.Return(value=ast.expr() as value)] | [ast.Return(value=ast.expr() as value)]:
                return re.sub(r"\b1(0{4,})\.0\b", lambda power: f"1e{len(power[1])}", ast.unparse(value))
        raise TypeError(f"formula {self.name} must be a single return statement")


class Step(NamedTuple):
    """One recorded call of a formula."""

    formula: Formula
    arguments: tuple[float, ...]
    value: float

    @property
    def inputs(self) -> dict[str, float]:
        return dict(zip(self.formula.arguments, self.arguments, strict=True))

    def substituted(self, show: Callable[[float], str]) -> str:
        """The expression with each argument's number in place of its name."""
        numbers: Mapping[str, float] = self.inputs
        return re.sub(
            r"\b[a-z_]\w*",
            lambda name: show(numbers[name[0]]) if name[0] in numbers else name[0],
            self.formula.expression,
        )


FORMULAS: dict[str, Formula] = {}
Calls = list[tuple[Formula, tuple[float, ...], float]]  # each a Step's fields: a plain tuple is quicker to make
_steps: ContextVar[Calls | None] = ContextVar("steps", default=None)


def _named(name: str) -> Formula:
    return FORMULAS[name]


class Marker(Protocol):
    def __call__(self, label: str, unit: str, source: str = ...) -> Callable[[Function], Function]: ...


def formulas_of(topic: Topic) -> Marker:
    """A module's `@formula`."""
    return partial(_formula, topic)


def _formula(topic: Topic, label: str, unit: str, source: str = "definition") -> Callable[[Function], Function]:
    """Mark a function as a formula. `source` is an id in catalogs/sources.toml. Call it positionally."""

    def decorate(function: Function) -> Function:
        known = FORMULAS[function.__name__] = Formula(function, topic, label, unit, source)
        current = _steps.get

        @wraps(function)
        def call(*arguments: Any) -> Any:
            value = function(*arguments)
            if (steps := current()) is not None:
                steps.append((known, arguments, value))
            return value

        return cast(Function, call)

    return decorate


class recording:
    """Append every formula called inside to `steps`; None suspends the record."""

    def __init__(self, steps: Calls | None) -> None:
        self.steps = steps

    def __enter__(self) -> None:
        self.token = _steps.set(self.steps)

    def __exit__(self, *_: object) -> None:
        _steps.reset(self.token)


def again(calls: Calls) -> None:
    """Record calls that were made earlier, for a result that was cached."""
    if (steps := _steps.get()) is not None:
        steps += calls
