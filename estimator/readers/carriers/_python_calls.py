"""A call in a Python script. The script's own functions and classes are followed, and any other call is recorded."""

import ast
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from estimator.readers.carriers._python_expressions import Expressions, attribute
from estimator.readers.carriers._python_values import (
    Class,
    Dotted,
    Function,
    Made,
    Scope,
    computed,
    is_known,
    method_result,
)
from estimator.stacks.base.options import Unknown

DEEPEST = 8  # of calls within calls
_CALLED_BY_A_TRAINER = ("__getitem__", "__call__")  # of a dataset and a collator


def _as_typed(text: Any) -> Any:
    """Read a command line's word as the number or the truth that it spells."""
    if isinstance(text, str) and is_known(text):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            value = ast.literal_eval(text[:30].capitalize())
            return value if isinstance(value, int | float) else text
    return text


class Calls(Expressions):
    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__()
        self.given = {name: _as_typed(value) for name, value in given.items()}  # on the script's command line
        self.made: list[Made] = []  # in order
        self.following: list[Function] = []

    @abstractmethod
    def result_of(self, body: list[ast.stmt], scope: Scope) -> Any: ...

    @abstractmethod
    def note(self, made: Made) -> None: ...

    def call(self, node: ast.Call, scope: Scope) -> Any:
        name = node.func.attr if isinstance(node.func, ast.Attribute) else ""
        owner = self.value(node.func.value, scope) if isinstance(node.func, ast.Attribute) else None
        called = attribute(owner, name) if name else self.value(node.func, scope)
        positional = self.items(node.args, scope)
        keywords = {
            str(key): one for key, one in self.entries([(one.arg, one.value) for one in node.keywords], scope).items()
        }
        if isinstance(called, Function):
            return self.follow(
                called,
                [owner, *positional] if isinstance(owner, Made) and name in owner.methods else positional,
                keywords,
            )
        if isinstance(called, Class):
            return self._instance(called, positional, keywords)
        if isinstance(called, Dotted):
            return self._library_call(called, positional, keywords)
        if name and is_known(owner):
            self.spend(len(owner) if isinstance(owner, list | dict) else 0)
            return method_result(owner, name, positional, keywords)
        if isinstance(owner, Made) and name.startswith("parse_"):
            return self._parsed(owner, name)
        return self._recorded(name or "__call__", positional, keywords, [owner if name else called])

    def _library_call(self, callee: Dotted, positional: list[Any], keywords: dict[str, Any]) -> Any:
        match callee, positional:
            case "getattr", [owner, str() as name, *default] if is_known(name):
                found = attribute(owner, name)
                return default[0] if default and isinstance(owner, Class) and name not in owner.members else found
            case "vars" | "dataclasses.asdict", [Made() as made]:
                return dict(made.arguments)
            case "dataclasses.field" | "field", []:
                factory = keywords.get("default_factory")
                return (
                    self.follow(factory)
                    if isinstance(factory, Function)
                    else keywords.get("default", Unknown("a field"))
                )
        self.spend(sum(len(one) for one in positional if isinstance(one, list | dict)))
        result = computed(callee, positional, keywords)
        return self._recorded(str(callee), positional, keywords, []) if result is NotImplemented else result

    def _recorded(self, callee: str, positional: list[Any], keywords: dict[str, Any], sources: list[Any]) -> Made:
        """A function that is handed to a call, as to a dataset's map, is taken to be called by it."""
        made = Made(callee, {str(place): value for place, value in enumerate(positional)} | keywords, sources)
        handed = made.arguments.get("fn_kwargs", keywords if callee.endswith("partial") else {})
        for function in made.arguments.values():
            if isinstance(function, Function):
                self._follow_for(made, function, [], handed if isinstance(handed, dict) else {})
        self.made.append(made)
        self.note(made)
        return made

    def _follow_for(self, made: Made, function: Function, positional: list[Any], keywords: dict[str, Any]) -> None:
        before = len(self.made)
        self.follow(function, positional, keywords)
        self.spend(len(self.made) - before)
        made.effects += self.made[before:]

    def follow(
        self, function: Function, positional: list[Any] | None = None, keywords: dict[str, Any] | None = None
    ) -> Any:
        if function in self.following or len(self.following) >= DEEPEST:
            return Unknown("a call")
        signature, positional, keywords = function.node.args, positional or [], keywords or {}
        names = [one.arg for one in (*signature.posonlyargs, *signature.args)]
        defaults = [*zip(reversed(names), reversed(signature.defaults), strict=False)]
        defaults += [
            (one.arg, node) for one, node in zip(signature.kwonlyargs, signature.kw_defaults, strict=True) if node
        ]
        own: dict[str, Any] = {name: Unknown(name) for name in (*names, *(one.arg for one in signature.kwonlyargs))}
        own |= {name: self.value(node, function.scope) for name, node in defaults}
        if signature.kwarg:
            own[signature.kwarg.arg] = {name: value for name, value in keywords.items() if name not in own}
        own |= dict(zip(names, positional, strict=False)) | keywords
        self.spend(len(own))
        function.was_called = True
        self.following.append(function)
        body, scope = function.node.body, function.scope.new_child(own)
        result = self.result_of(body, scope) if isinstance(body, list) else self.value(body, scope)
        self.following.pop()
        return result

    def _instance(self, kind: Class, positional: list[Any], keywords: dict[str, Any]) -> Made:
        """A dataclass holds its fields. A class that extends a library's is taken as that one, given the same
        arguments."""
        fields = {name: value for name, value in kind.members.items() if not isinstance(value, Function)}
        methods = {name: value for name, value in kind.members.items() if isinstance(value, Function)}
        self.spend(len(kind.members))
        if not kind.is_extension and "__init__" not in methods:
            fields |= dict(zip(fields, positional, strict=False))
        made = self._recorded(kind.name, positional, fields | keywords, [])
        made.methods = {name: one for name, one in methods.items() if not (kind.is_extension and name == "train")}
        for name in ("__init__", "__post_init__", *_CALLED_BY_A_TRAINER):
            if name in methods:
                self._follow_for(
                    made,
                    methods[name],
                    [made, *positional] if name == "__init__" else [made],
                    keywords if name == "__init__" else {},
                )
        return made

    def _parsed(self, parser: Made, method: str) -> Any:
        """Give a command line's options their defaults, as argparse or a parser of dataclasses would."""
        if kinds := parser.arguments.get("0") if "argparse" not in parser.callee else None:
            return [
                self._instance(
                    kind,
                    [],
                    {name: value for name, value in self.given.items() if name in kind.members or kind.is_extension},
                )
                if isinstance(kind, Class)
                else Unknown("the command line")
                for kind in (kinds if isinstance(kinds, list) else [kinds])
            ]
        values = {}
        self.spend(len(parser.effects))
        for option in (one.arguments for one in parser.effects if one.callee == "add_argument"):
            flags = [str(option[place]) for place in "012" if isinstance(option.get(place), str)]
            name = max(flags, key=len, default="").lstrip("-").replace("-", "_")
            action, is_needed = (
                option.get("action"),
                option.get("required") is True or not "".join(flags).startswith("-"),
            )
            default = (
                Unknown(name)
                if is_needed
                else False
                if action == "store_true"
                else True
                if action == "store_false"
                else None
            )
            given = False if action == "store_false" and name in self.given else self.given.get(name)
            dest = option.get("dest")
            values[dest if isinstance(dest, str) else name] = option.get("default", default) if given is None else given
        arguments = Made("arguments", values)
        return [arguments, []] if "known" in method else arguments
