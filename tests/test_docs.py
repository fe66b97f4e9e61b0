"""The manual says what the code does."""

import re
import shlex

import pytest

from estimator import estimate
from estimator.cli import main
from estimator.evidence import accuracy
from estimator.presentation import evidence_rows
from tests import reference
from tests.server import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT = {page.name: page.read_text(encoding="utf-8") for page in PAGES}
COMMANDS = re.findall(r"^llm-estimator ((?:estimate|plan) .*)", "\n".join(TEXT.values()), re.M)


def test_the_reference_is_fresh():
    assert TEXT["reference.md"] == reference.fresh(), "run python -m tests.reference"


def test_the_reference_explains_every_result_key():
    keys = {re.sub("_p[19]0$", "", key) for key in estimate().to_dict()}
    assert keys <= set(re.findall(r"`(\w+)`", TEXT["reference.md"].partition("\n## Result")[2]))


def test_the_method_quotes_the_current_fit():
    for row in evidence_rows.errors(next(iter(accuracy.errors().values()))):
        assert f"| {row['Runs']} | {row['Median error']} | {row['90th percentile']} |" in TEXT["method.md"]
    assert " | ".join(map(str, evidence_rows.coverage()[0].values())) in TEXT["method.md"]


@pytest.mark.parametrize("command", COMMANDS)
def test_the_commands_run(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(shlex.split(command)) == 0
    assert "?v=1" in capsys.readouterr().out


def test_the_python_example_runs(capsys):
    exec(re.search(r"```python\n(.*?)```", TEXT["reference.md"], re.S)[1], {})
    assert "/pretraining?v=1" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", TEXT[page.name])
    assert [target for target in targets if not (page.parent / target).exists()] == []
