"""Flat options into the text of a file or a command. No stack's own options stand here."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

import tomli_w
import yaml

from estimator.base.origins import plain
from estimator.stacks.base.launch import FILL_IN, Command, Flags, Script

HEADER = f"# The settings that decide time and memory. Replace each {FILL_IN}, and set your own learning rate.\n"


def _nested(options: Mapping[str, Any]) -> dict[str, Any]:
    """Turn dotted names into tables, and leave out what is None."""
    tree: dict[str, Any] = {}
    for name, value in options.items():
        if value is not None:
            *tables, last = name.split(".")
            table = tree
            for part in tables:
                table = table.setdefault(part, {})
            table[last] = plain(value)
    return tree


def _phrases(flags: Flags) -> list[str]:
    given = {name: value for name, value in flags.options.items() if value is not None and value is not False}
    options = [f"--{name}" if value is True else f"--{name} {shlex.quote(str(value))}" for name, value in given.items()]
    return [shlex.join(flags.program), *options]


def command_text(command: Command, wrapped: bool = False) -> str:
    """Write a command on one line, or with a line for each option of its last program."""
    *launchers, (program, *options) = map(_phrases, command.programs)
    start = " ".join([*(phrase for launcher in launchers for phrase in launcher), program])
    text = (" \\\n  " if wrapped else " ").join([start, *options])
    return f"{text}  # {command.remark}" if command.remark else text


def file_text(name: str, content: Mapping[str, Any] | Script) -> str:
    if isinstance(content, Script):
        return f"#!/usr/bin/env bash\n{HEADER}" + "".join(f"{command_text(one, True)}\n" for one in content.commands)
    if name.endswith(".json"):
        return json.dumps(_nested(content), indent=2) + "\n"
    if name.endswith(".toml"):
        return f"{HEADER}\n{tomli_w.dumps(_nested(content))}"
    return HEADER + yaml.safe_dump(_nested(content), sort_keys=False, allow_unicode=True)
