"""The value of an expression in a Python script, worked out from its syntax tree. Nothing in it is run."""

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from estimator.base.errors import InputError
from estimator.readers.carriers._arithmetic import LARGEST, applied
from estimator.readers.carriers._python_values import (
    LONGEST,
    Class,
    Dotted,
    Function,
    Made,
    Scope,
    either,
    is_known,
    unknown,
)
from estimator.stacks.base.options import Unknown

MAX_STEPS = 400_000  # expressions and values visited, with each function followed at each of its calls
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    **dict.fromkeys((ast.Eq, ast.Is), operator.eq),
    **dict.fromkeys((ast.NotEq, ast.IsNot), operator.ne),
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


def truth(value: Any) -> bool | None:
    return bool(value) if is_known(value) else None


def attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Dotted):
        return Dotted(f"{owner}.{name}"[-200:])
    members = (
        {**owner.methods, **owner.arguments}
        if isinstance(owner, Made)
        else owner.members
        if isinstance(owner, Class)
        else {}
    )
    return members.get(name, Unknown(name))


def _text(parts: list[Any]) -> str:
    text = "".join(str(part) if isinstance(part, str | int | float) else "$" for part in parts)[:LONGEST]
    return text if all(isinstance(part, str | int | float) and is_known(part) for part in parts) else Unknown(text)


def combined(sign: ast.operator, left: Any, right: Any) -> Any:
    if isinstance(left, str) and isinstance(right, str) and isinstance(sign, ast.Add | ast.Div):
        return _text([left, "/" if isinstance(sign, ast.Div) else "", right])
    if isinstance(left, list) and isinstance(right, list) and isinstance(sign, ast.Add):
        return (left + right)[:LONGEST]
    if isinstance(left, dict) and isinstance(right, dict) and isinstance(sign, ast.BitOr):
        return left | right
    result = applied(sign, left, right)
    return Unknown("a sum") if result is None else result


def _compared(sign: ast.cmpop, left: Any, right: Any) -> Any:
    if is_known(left) and is_known(right) and not isinstance(left, list | dict) and not isinstance(right, range):
        with suppress(TypeError):
            return _COMPARISONS[type(sign)](left, right)
    return Unknown("a test")


def _item(owner: Any, index: Any) -> Any:
    """A part of an object, such as a dataset's split, stands for that object."""
    if isinstance(owner, Made):
        return owner.arguments.get(index, owner) if isinstance(index, str) and not index.isdecimal() else owner
    if is_known(owner) and is_known(index):
        with suppress(LookupError, TypeError):
            return owner[index]
    return Unknown("an item")


class Expressions(ABC):
    def __init__(self) -> None:
        self.steps = 0

    @abstractmethod
    def call(self, node: ast.Call, scope: Scope) -> Any: ...

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise InputError(f"following the script takes more than the limit of {MAX_STEPS:,} steps")

    def items(self, nodes: list[ast.expr], scope: Scope) -> list[Any]:
        found: list[Any] = []
        for node in nodes[:LONGEST]:
            value = self.value(node.value if isinstance(node, ast.Starred) else node, scope)
            found += (
                value[: LONGEST - len(found)] if isinstance(node, ast.Starred) and isinstance(value, list) else [value]
            )
        return found

    def entries(self, pairs: list[tuple[Any, ast.expr]], scope: Scope) -> dict[Any, Any]:
        """Build a dict, or a call's keywords. A pair with no name spreads another, which is `**` where it is
        unknown."""
        found: dict[Any, Any] = {}
        for name, node in pairs:
            value = self.value(node, scope)
            if name is None:
                found |= value if isinstance(value, dict) else {"**": unknown(value)}
            elif isinstance(name, str | int):
                found[name] = value
        self.spend(len(found))
        return found

    def value(self, node: ast.expr, scope: Scope) -> Any:
        self.spend()
        match node:
            case ast.Constant(value=constant):
                is_plain = constant is None or (isinstance(constant, int | float) and abs(constant) < LARGEST)
                return (
                    constant[:LONGEST] if isinstance(constant, str) else constant if is_plain else Unknown("a constant")
                )
            case ast.Name(id=name):
                return scope.get(name, Dotted(name))
            case ast.Attribute(value=owner, attr=name):
                return attribute(self.value(owner, scope), name)
            case ast.Subscript(value=owner, slice=index):
                return _item(self.value(owner, scope), self.value(index, scope))
            case ast.Call():
                return self.call(node, scope)
            case ast.List(elts=nodes) | ast.Tuple(elts=nodes) | ast.Set(elts=nodes):
                return self.items(nodes, scope)
            case ast.Dict(keys=keys, values=nodes):
                return self.entries(
                    [(key and self.value(key, scope), one) for key, one in zip(keys, nodes, strict=True)], scope
                )
            case ast.JoinedStr(values=nodes):
                return _text(self.items(nodes, scope))
            case ast.FormattedValue(value=inner) | ast.Await(value=inner):
                return self.value(inner, scope)
            case ast.Lambda():
                return Function(node, scope)
            case ast.ListComp(elt=inner) | ast.GeneratorExp(elt=inner):
                return Made("a list", sources=[self.value(inner, scope)])
        return self._operation(node, scope)

    def _operation(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.BinOp(left=left, op=sign, right=right):
                return combined(sign, self.value(left, scope), self.value(right, scope))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return Unknown("a test") if (holds := truth(self.value(operand, scope))) is None else not holds
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return combined(ast.Sub(), 0, self.value(operand, scope))
            case ast.Compare(left=left, ops=[comparison], comparators=[right]):
                return _compared(comparison, self.value(left, scope), self.value(right, scope))
            case ast.BoolOp(op=connective, values=nodes):
                values = self.items(nodes, scope)
                decisive = isinstance(connective, ast.Or)
                open_ones = [one for one in values if truth(one) is not (not decisive)]
                if any(one is decisive for one in values):
                    return decisive
                return open_ones[0] if open_ones else values[-1]
            case ast.IfExp(test=test, body=body, orelse=other):
                if (holds := truth(self.value(test, scope))) is None:
                    return either(self.value(body, scope), self.value(other, scope))
                return self.value(body if holds else other, scope)
        return Unknown("an expression")
