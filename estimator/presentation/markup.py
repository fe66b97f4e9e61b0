"""Rows as HTML or as aligned text. Every string is escaped, and only web addresses and the app's own become links."""

from collections.abc import Sequence
from html import escape
from typing import Any

from estimator.presentation.rows import Code, Link, Marked, Rows
from estimator.presentation.trail_rows import Part

TABLE_CSS = """
.rows { overflow-x: auto; }
.rows table { border-collapse: collapse; width: 100%; font-size: .875rem; font-variant-numeric: tabular-nums; }
.rows th, .rows td { text-align: left; vertical-align: top; padding: .3rem .6rem .3rem 0; }
.rows th { font-weight: 600; vertical-align: bottom; }
.rows tr { border-bottom: 1px solid rgba(128, 128, 128, .25); break-inside: avoid; }
.rows td div + div { opacity: .8; font-size: .8rem; }
.trail summary { cursor: pointer; padding: .35rem 0; border-bottom: 1px solid rgba(128, 128, 128, .25); }
.rows code { font-size: .75rem; overflow-wrap: anywhere; background: none; color: inherit; padding: 0; }
"""


def html(cell: Any, base: str | None = "") -> str:
    """`base` is the app's address; with None, links into the app are left as text."""
    if isinstance(cell, Link):
        inside = bool(cell.url and cell.url.startswith("/"))
        if not cell.url or (inside and base is None):
            return escape(cell.text)
        address = escape(f"{base}{cell.url}" if inside else cell.url)
        where = f'data-go="{escape(cell.url)}"' if inside else 'target="_blank" rel="noopener noreferrer"'
        return f'<a href="{address}" {where}>{escape(cell.text)}</a>'
    if isinstance(cell, list):
        return "".join(f"<div>{html(line, base)}</div>" for line in cell if line)
    tag = "code" if isinstance(cell, Code) else "strong" if isinstance(cell, Marked) else None
    return f"<{tag}>{escape(cell)}</{tag}>" if tag else escape(cell)


def html_table(rows: Rows, base: str | None = "") -> str:
    if not rows:
        return ""
    head = "".join(f'<th scope="col">{escape(name)}</th>' for name in rows[0])
    body = "".join(f"<tr>{''.join(f'<td>{html(cell, base)}</td>' for cell in row.values())}</tr>" for row in rows)
    return f'<div class="rows" tabindex="0"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def html_trail(parts: Sequence[Part]) -> str:
    """Plain steps, each of which unfolds into its formulas."""
    steps = (
        f"<details><summary>{escape(part.title)}: "
        f"<strong>{escape(part.outcome)}</strong></summary>{html_table(part.rows)}</details>"
        for part in parts
    )
    return f'<div class="trail">{"".join(steps)}</div>'


def text(cell: Any) -> str:
    if isinstance(cell, Link):
        return cell.text
    return "; ".join(text(line) for line in cell if line) if isinstance(cell, list) else str(cell)


def text_table(rows: Rows) -> str:
    lines = [list(rows[0]), *([text(cell) for cell in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
