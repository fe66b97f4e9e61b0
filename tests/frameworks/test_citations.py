"""A rule that cites a line of a stack's source finds a refusal there, in the version that is installed."""

import re
import sys
from pathlib import Path

import pytest

from estimator import catalog
from estimator.catalog.frameworks import rules_of

HOMES = {"axolotl": "axolotl", "llamafactory": "llama-factory", "megatron": "megatron", "swift": "ms-swift"}
HOMES |= {"verl": "verl", "unsloth": "unsloth", "torchtitan": "torchtitan/lib/*/site-packages"}
CITED = {
    found.groups()
    for name in catalog.all_frameworks()
    for rule in rules_of(name)
    if rule.is_refusal and (found := re.match(r"([\w/]+\.py):(\d+)", rule.cites))
}


@pytest.mark.parametrize(("file", "line"), sorted(CITED))
def test_the_cited_line_refuses(file, line):
    home = HOMES.get(file.partition("/")[0])
    (path,) = Path(sys.prefix).glob(f"stacks/{home}/{file}" if home else f"lib/*/site-packages/{file}")
    near = path.read_text().splitlines()[int(line) - 4 : int(line) + 8]
    assert re.search(r"\b(raise|assert|does not support)\b", "\n".join(near)), near
