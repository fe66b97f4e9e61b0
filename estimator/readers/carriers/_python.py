"""The statements of a Python script, followed from its syntax tree up to each trainer. Nothing in it is run."""

import ast
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from estimator import stacks
from estimator.base.errors import InputError
from estimator.readers.carriers._python_calls import Calls
from estimator.readers.carriers._python_expressions import combined, truth
from estimator.readers.carriers._python_values import (
    Class,
    Dotted,
    Function,
    Made,
    Scope,
    as_option,
    calls_behind,
    either,
    unknown,
)
from estimator.stacks.base.options import Unknown
from estimator.stacks.base.script import APPLIED, EARLIER, TRAINER

MOST_TURNS = 6  # of a loop over a list
_RESULT = "<result>"  # the name under which a function's scope gathers what it returns
_PLAIN_BASES = ("object", "NamedTuple", "BaseModel", "Dataset", "IterableDataset", "Module")


@dataclass
class Trainer:
    made: Made
    place: int  # among the calls
    options: dict[str, Any] | None = None  # as they stood when it trained
    parts: list[int] = field(default_factory=list)  # of the script, such as a notebook's cells, in which it trained


class Script(Calls):
    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__(given)
        self.scope: Scope = ChainMap({"__name__": "__main__"})
        self.trainers: list[Trainer] = []
        self.environment: dict[str, str] = {}
        self.part = 0
        self._trainer_pattern = re.compile(rf"(?:^|\.)(?:{'|'.join(stacks.trainers())})$")

    def read(self, parts: list[ast.Module]) -> None:
        """Follow the script. If that leads to no trainer, follow each function that nothing has called."""
        try:
            for self.part, module in enumerate(parts):
                self._block(module.body, self.scope)
            for function in [] if self.trainers else list(self.scope.values()):
                if isinstance(function, Function) and not function.was_called:
                    self.follow(function)
            for trainer in self.trainers:
                trainer.options = trainer.options or self.options_of(trainer)
        except RecursionError:
            raise InputError("the script is nested too deeply") from None

    def note(self, made: Made) -> None:
        if self._trainer_pattern.search(made.callee):
            self.trainers.append(Trainer(made, len(self.made) - 1))
        elif made.callee.endswith("train"):  # its own method, or a function that is handed it
            seen: set[int] = set()
            behind = list(calls_behind([made.sources, made.arguments.get("0")], seen))
            self.spend(len(seen))
            for trainer in [one for one in self.trainers if one.made in behind][-1:]:
                trainer.options = trainer.options or self.options_of(trainer)
                trainer.parts.append(self.part)

    def _flat(self, name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
        self.spend()
        if isinstance(value, dict) and depth < 4:
            for inner, one in value.items():
                yield from self._flat(f"{name}.{inner}", one, depth + 1)
        else:
            yield name, as_option(value)

    def options_of(self, trainer: Trainer | None) -> dict[str, Any]:
        """Name the arguments of each call by the argument of the trainer that it leads to."""
        roles: dict[str, list[Made]] = {TRAINER: [trainer.made]} if trainer else {}
        for role, value in trainer.made.arguments.items() if trainer else ():
            roles[role.replace(":", "")] = list(calls_behind(value, {id(one.made) for one in self.trainers}))
            self.spend(len(self.trainers) + len(roles[role.replace(":", "")]))
        if trainer:
            taking = [made for made in self.made[trainer.place :] if made.arguments.get("0") is trainer.made]
            self.spend(len(self.made))
            roles[APPLIED] = list(calls_behind(taking[-1:], {id(one.made) for one in self.trainers}))
        used = {made for calls in roles.values() for made in calls}
        roles[EARLIER] = [made for made in self.made[: trainer.place if trainer else None] if made not in used]
        self.spend(len(roles[EARLIER]))
        options: dict[str, Any] = {}
        for role, calls in roles.items():
            for callee, made in {made.callee: made for made in calls}.items():
                options[f"{role}:{callee}:"] = True
                for name, value in made.arguments.items():
                    options |= dict(self._flat(f"{role}:{callee}:{name}", value))
        return options

    def result_of(self, body: list[ast.stmt], scope: Scope) -> Any:
        results = scope[_RESULT] = list[Any]()
        self._block(body, scope)
        return reduce(either, results) if results else None

    def _block(self, body: list[ast.stmt], scope: Scope) -> bool:
        """Follow these statements, and tell whether what comes after them is reached."""
        return all(self._statement(node, scope) for node in body)

    def _statement(self, node: ast.stmt, scope: Scope) -> bool:
        self.spend()
        match node:
            case ast.Import(names=names):
                scope.update({one.asname: Dotted(one.name) for one in names if one.asname})
            case ast.ImportFrom(module=module, names=names):
                scope.update({one.asname or one.name: Dotted(f"{module}.{one.name}") for one in names})
            case ast.Assign(targets=targets, value=given):
                value = self.value(given, scope)
                for target in targets:
                    self._assign(target, value, scope)
            case ast.AnnAssign(target=target, value=maybe):
                self._assign(target, self.value(maybe, scope) if maybe else Unknown("a field"), scope)
            case ast.AugAssign(target=target, op=sign, value=given):
                self._assign(target, combined(sign, self.value(target, scope), self.value(given, scope)), scope)
            case ast.Expr(value=given):
                self._for_its_effect(self.value(given, scope))
            case ast.FunctionDef(name=name):
                scope[name] = Function(node, scope)
            case ast.ClassDef(name=name):
                scope[name] = self._class(node, scope)
            case ast.Return(value=maybe):
                value = maybe and self.value(maybe, scope)
                scope.get(_RESULT, []).append(value)
                return False
            case ast.Raise() | ast.Continue() | ast.Break():
                return False
            case _:
                return self._compound(node, scope)
        return True

    def _compound(self, node: ast.stmt, scope: Scope) -> bool:
        match node:
            case ast.If(test=test, body=body, orelse=other):
                holds = truth(self.value(test, scope))
                return self._both(body, other, scope) if holds is None else self._block(body if holds else other, scope)
            case ast.For(target=target, iter=source, body=body):
                items = self.value(source, scope)
                for item in items if isinstance(items, list) and 0 < len(items) <= MOST_TURNS else [unknown(items)]:
                    self._assign(target, item, scope)
                    self._block(body, scope)
            case ast.While(body=body):
                self._block(body, scope)
            case ast.With(items=entered, body=body):
                for one in entered:
                    self._assign(one.optional_vars, self.value(one.context_expr, scope), scope)
                return self._block(body, scope)
            case ast.Try(body=body, orelse=other, finalbody=last):
                return self._block([*body, *other, *last], scope)
        return True

    def _both(self, body: list[ast.stmt], other: list[ast.stmt], scope: Scope) -> bool:
        """Follow each branch from the same start. A name on which they differ is unknown afterwards."""
        branches = [(scope.new_child(), statements) for statements in (body, other)]
        reached = [branch for branch, statements in branches if self._block(statements, branch)]
        for name in {name for branch in reached for name in branch.maps[0]}:
            values = [branch[name] for branch in reached if name in branch]
            self.spend(sum(len(value) for value in values if isinstance(value, dict)))
            scope[name] = reduce(either, values)
        for branch, _ in branches:  # a function that was defined in it goes on seeing the names as they change
            branch.maps[0].clear()
        return bool(reached)

    def _for_its_effect(self, value: Any) -> None:
        """A method that is called for its effect becomes a part of how its object was made."""
        if isinstance(value, Made):
            for owner in value.sources or [value.arguments.get("0")]:
                if isinstance(owner, Made):
                    owner.effects.append(value)

    def _assign(self, target: ast.expr | None, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name(id=name):
                scope[name] = value
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                fits = isinstance(value, list) and len(value) == len(targets)
                for place, one in enumerate(targets):
                    self._assign(
                        one, value[place] if fits else value if isinstance(value, Made) else unknown(value), scope
                    )
            case ast.Attribute(value=given, attr=name):
                if isinstance(owner := self.value(given, scope), Made | Class):
                    (owner.arguments if isinstance(owner, Made) else owner.members)[name] = value
            case ast.Subscript(value=given, slice=index):
                owner, key = self.value(given, scope), self.value(index, scope)
                if isinstance(owner, dict) and isinstance(key, str | int):
                    owner[key] = value
                elif isinstance(owner, Dotted) and owner == "os.environ" and isinstance(value, str):
                    self.environment[unknown(key)] = value

    def _class(self, node: ast.ClassDef, scope: Scope) -> Class:
        inner, base = scope.new_child(), self.value(node.bases[-1], scope) if node.bases else None
        self._block(node.body, inner)
        if isinstance(base, Class):
            self.spend(len(base.members))
            return Class(base.name, base.members | dict(inner.maps[0]), base.is_extension)
        is_extension = isinstance(base, Dotted) and base.rpartition(".")[2] not in _PLAIN_BASES
        return Class(str(base) if is_extension else f"{node.name} instance", dict(inner.maps[0]), is_extension)
