"""The calculation knows nothing of pages or charts."""

import ast
import subprocess
import sys

import pytest

import estimator
from tests.server import ROOT

ALLOWED = {
    "streamlit": ("ui/", "launcher.py"),
    "plotly": ("charts/", "exports/", "ui/"),
    "estimator.ui": ("ui/",),
    "estimator.charts": ("charts/", "exports/", "ui/"),
    "estimator.exports": ("exports/", "ui/", "cli.py"),
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (
                f"{node.module}.{name.name}." if isinstance(node, ast.ImportFrom) else f"{name.name}."
                for name in node.names
            )


@pytest.mark.parametrize("package", ALLOWED)
def test_only_these_modules_import_it(package):
    paths = [
        path
        for path in (ROOT / "estimator").rglob("*.py")
        if any(name.startswith(f"{package}.") for name in imports(path))
    ]
    names = [path.relative_to(ROOT / "estimator").as_posix() for path in paths]
    assert names
    assert [name for name in names if not name.startswith(ALLOWED[package])] == []


def test_an_estimate_loads_no_heavy_library():
    script = "import sys; from estimator.cli import main; main(['estimate']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT, check=True).stdout
    assert {"streamlit", "plotly", "pandas", "scipy", "huggingface_hub"}.isdisjoint(loaded.split())


def test_the_public_interface():
    assert estimator.__all__ == ["Estimate", "InputError", "Scenario", "estimate", "plan"]
