"""The commands of a shell script, with its variables filled in. The script is parsed, and nothing in it is run.

What only a run could tell, such as another command's output, stays in the text as `Unknown`.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from estimator.base.errors import InputError
from estimator.readers.carriers._arithmetic import calculated
from estimator.stacks.base.options import Unknown

MAX_EXPANDED_CHARACTERS = 5 * 10**6
_BASH = Language(tree_sitter_bash.language())
_HOLE = "\ue000"  # marks the place of something unknown in a word
_EXPANSIONS = ("simple_expansion", "expansion")


class ShellCommand(NamedTuple):
    words: list[str]
    environment: dict[str, str]


def _text(node: Node) -> str:
    return (node.text or b"").decode()


def _word(text: str) -> str:
    return Unknown(text.replace(_HOLE, "")) if _HOLE in text else text


class _Shell:
    def __init__(self) -> None:
        self.variables: dict[str, list[str]] = {"@": [], "*": []}  # a plain variable is an array of one
        self.commands: list[ShellCommand] = []
        self.expanded = 0

    def walk(self, node: Node) -> None:
        if node.type == "variable_assignment":
            self.variables |= self._assigned(node)
        elif node.type == "command":
            self._command(node)
        elif node.type in ("if_statement", "elif_clause"):
            self._branch([node, *(one for one in node.children if one.type in ("elif_clause", "else_clause"))])
        elif node.type == "case_statement":
            self._case(node)
        elif node.type == "comment" and (words := _text(node).split())[0] == "#SBATCH":
            self._directive(words[1:])
        else:
            for child in node.named_children:
                self.walk(child)

    def _directive(self, words: list[str]) -> None:
        """Slurm's directives are the options of the sbatch command that submits the script."""
        if not (self.commands and self.commands[0].words[0] == "sbatch"):
            self.commands.insert(0, ShellCommand(["sbatch"], {}))
        own = words[: next((n for n, word in enumerate(words) if word.startswith("#")), len(words))]
        self.commands[0].words.extend(re.sub(r"^-(\w)(?=\d|$)", r"--\1=", word).removesuffix("=") for word in own)

    def _assigned(self, node: Node) -> dict[str, list[str]]:
        name, value = _text(node.children[0]), node.child_by_field_name("value")
        appends = any(child.type == "+=" for child in node.children)
        before = self.variables.get(name, []) if appends else []
        if value and value.type == "array":
            return {name: before + [word for child in value.named_children for word in self._words(child)]}
        return {name: ["".join(before) + (self._joined(value) if value else "")]}

    def _command(self, node: Node) -> None:
        own = [child for child in node.named_children if child.type == "variable_assignment"]
        variables = self.variables | {name: value for child in own for name, value in self._assigned(child).items()}
        parts = [child for child in node.named_children if child not in own and not child.type.endswith("redirect")]
        words = [word for part in parts for word in self._words(part)]
        if words[:1] == ["eval"] or (words[-2:-1] == ["-c"] and words[-3:-2] in (["bash"], ["sh"])):
            self.commands.append(ShellCommand([*map(_word, words[:-2])] or ["eval"], {}))
            self.walk(_parsed(" ".join(words[1:]) if words[0] == "eval" else words[-1]))
        elif words:
            self.expanded += len(variables)
            environment = {name: _word(" ".join(value)) for name, value in variables.items() if name.isupper()}
            self.commands.append(ShellCommand([*map(_word, words)], environment))

    def _branch(self, clauses: list[Node]) -> None:
        """Follow the branch that the conditions choose. If one cannot be judged, follow all that are left."""
        bodies: list[list[Node]] = []
        for clause in clauses:
            parts = [child for child in clause.children if child.type not in ("elif_clause", "else_clause")]
            then = next((n for n, child in enumerate(parts) if child.type == "then"), 0)
            tests = [child for child in parts[:then] if child.is_named]
            holds = clause.type == "else_clause" or (self._holds(tests[0]) if len(tests) == 1 else None)
            if holds is not False:
                bodies.append([child for child in parts[then:] if child.is_named])
            if holds:
                return self._either(bodies)
        return self._either([*bodies, []])

    def _case(self, node: Node) -> None:
        word = self._joined(node.named_children[0])
        items = [child for child in node.named_children if child.type == "case_item"]
        bodies = []
        for item in items:
            patterns = item.children_by_field_name("value")
            if _HOLE in word or any(fnmatchcase(word, self._joined(pattern)[:200]) for pattern in patterns):
                bodies.append([child for child in item.named_children if child not in patterns])
        self._either(bodies if _HOLE in word else bodies[:1])

    def _either(self, bodies: list[list[Node]]) -> None:
        """Walk each body from the same start. A variable on which they disagree is unknown afterwards."""
        before, outcomes = self.variables, []
        for body in bodies:
            self.variables, self.expanded = dict(before), self.expanded + len(before)
            for node in body:
                self.walk(node)
            if not any(_text(node).startswith("exit") for node in body):
                outcomes.append(self.variables)
        self.variables = dict(before)
        for name in {name for outcome in outcomes for name in outcome}:
            values = [outcome.get(name, []) for outcome in outcomes]
            shared = [word for word, *others in zip(*values, strict=False) if all(one == word for one in others)]
            is_extended = all(value[: len(shared)] == shared for value in values) and len(shared) > 1
            agreed = all(value == values[0] for value in values)
            self.variables[name] = values[0] if agreed else shared if is_extended else [f"{_HOLE}${name}"]

    def _holds(self, node: Node) -> bool | None:
        """Judge a test of words or numbers. A variable that the script never sets counts as empty."""
        if node.type in ("test_command", "parenthesized_expression") and len(node.named_children) == 1:
            return self._holds(node.named_children[0])
        if node.type not in ("unary_expression", "binary_expression"):
            return None
        sign = _text(node.children[-2])
        operands = [child for n, child in enumerate(node.children) if n != len(node.children) - 2]
        unset = [re.fullmatch(r'"?\$\{?(\w+)\}?"?', _text(one)) for one in operands]
        sides = [
            "" if name and name[1] not in self.variables else self._joined(one)
            for one, name in zip(operands, unset, strict=True)
        ]
        if any(_HOLE in side for side in sides):
            return None
        if sign in ("-z", "-n"):
            return bool(sides[0]) == (sign == "-n")
        if sign in ("=", "==", "!=", "-eq", "-ne"):
            return (sides[0] == sides[-1]) == (sign in ("=", "==", "-eq"))
        if sign in ("-gt", "-lt") and all(side.isdecimal() and len(side) < 20 for side in sides):
            return int(sides[0]) > int(sides[-1]) if sign == "-gt" else int(sides[0]) < int(sides[-1])
        return None

    def _words(self, node: Node) -> list[str]:
        """Expand one argument. An array gives its words, and an unquoted variable is split at its spaces."""
        inner = node.named_children[0] if node.type == "command_name" else node
        quoted = inner.type == "string" and len(inner.named_children) == 1
        expansion = inner.named_children[0] if quoted else inner
        if expansion.type in _EXPANSIONS and (not quoted or "@" in _text(expansion)):
            values = self._values(expansion)
            return values if quoted else [word for value in values for word in value.split() if word != "\\"]
        return (
            []
            if inner.type == "comment"
            else [word for word in [self._joined(inner)] if word.strip() or inner.type != "word"]
        )

    def _joined(self, node: Node) -> str:
        text = "".join(self._pieces(node))
        self.expanded += len(text)
        if self.expanded > MAX_EXPANDED_CHARACTERS:
            raise InputError(f"its variables come to more than the limit of {MAX_EXPANDED_CHARACTERS:,} characters")
        return text

    def _pieces(self, node: Node) -> Iterator[str]:
        if node.type in _EXPANSIONS:
            yield " ".join(self._values(node))
        elif node.type == "raw_string":
            yield _text(node)[1:-1]
        elif node.type == "string":
            start, source = 1, node.text or b""
            for child in (one for one in node.named_children if one.type != "string_content"):
                lead = len(_text(child)) - len(_text(child).lstrip())
                yield _unescaped(source[start : child.start_byte - node.start_byte + lead].decode())
                yield self._joined(child)
                start = child.end_byte - node.start_byte
            yield _unescaped(source[start:-1].decode())
        elif node.type == "concatenation":
            yield from map(self._joined, node.children)
        elif node.type == "arithmetic_expansion":
            yield self._arithmetic(_text(node).strip()[3:-2])
        elif found := node.type == "command_substitution" and re.fullmatch(
            r"\s*(?:\$\(|`)expr ([^`]{1,200})[)`]", _text(node)
        ):
            yield self._arithmetic(found[1].replace("\\", ""))
        elif node.type in ("command_substitution", "process_substitution"):
            yield _HOLE + "".join(_text(node).split())[:40]
        else:
            yield _unescaped(_text(node))

    def _values(self, node: Node) -> list[str]:
        """Expand $NAME, ${NAME}, ${NAME[@]} or ${NAME:-default}."""
        found = re.match(r"\s*\$\{?(\w+|[@*])(\[[@*]\])?(:?[-=+?]|\}?$)", _text(node))
        if not found:
            return [_HOLE + _text(node).strip()[:40]]
        values, sign = self.variables.get(found[1]), found[3].lstrip(":")
        self.expanded += sum(map(len, values or ())) + len(values or ())
        given = node.named_children[1:]
        if sign in ("-", "=") and not any(values or ()):
            values = ["".join(map(self._joined, given))]
            self.variables |= {found[1]: values} if sign == "=" else {}
        elif sign == "+":
            return [word for one in given for word in self._words(one)] if any(values or ()) else []
        if self.expanded > MAX_EXPANDED_CHARACTERS:
            raise InputError(f"its variables come to more than the limit of {MAX_EXPANDED_CHARACTERS:,} characters")
        return [f"{_HOLE}${found[1]}"] if values is None else values

    def _arithmetic(self, text: str) -> str:
        def value(name: re.Match[str]) -> str:
            return " ".join(self.variables.get(name[1], ["?"]))[:40]

        filled = re.sub(r"\$?\{?([A-Za-z_]\w*)\}?", value, text[:400]).replace("/", "//")
        with suppress(SyntaxError, ValueError):
            if isinstance(result := calculated(ast.parse(filled.strip(), mode="eval").body), int):
                return str(result)
        return f"{_HOLE}$(({''.join(text.split())[:40]}))"


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: "" if found[1] == "\n" else found[1], text, flags=re.S)


def _parsed(text: str) -> Node:
    return Parser(_BASH).parse(text.encode(errors="replace")).root_node


def commands_in(text: str) -> list[ShellCommand]:
    shell = _Shell()
    try:
        shell.walk(_parsed(re.sub(r"\\[ \t]+\n", "\\\\\n", text)))  # a pasted command often has spaces after a \
    except RecursionError:
        raise InputError("the script is nested too deeply") from None
    return shell.commands
