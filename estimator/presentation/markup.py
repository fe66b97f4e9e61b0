"""HTML, from templates that escape every string. Only web addresses and the app's own become links."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from estimator.presentation.rows import Code, Link, Marked

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
)
_TEMPLATES.tests |= {
    name: lambda value, kind=kind: isinstance(value, kind)
    for name, kind in {"link": Link, "lines": list, "code": Code, "marked": Marked}.items()
}


def part(name: str, /, *arguments: Any) -> str:
    """Render one of the macros of templates/parts.html."""
    return str(getattr(_TEMPLATES.get_template("parts.html").module, name)(*arguments))


def document(name: str, /, **values: Any) -> bytes:
    return _TEMPLATES.get_template(name).render(**values).encode()
