"""Rows as text, for a terminal, a workbook or the manual."""

from typing import Any

from tabulate import tabulate

from estimator.presentation.rows import Link, Rows


def text(cell: Any) -> str:
    if isinstance(cell, Link):
        return cell.text
    return "; ".join(text(line) for line in cell if line) if isinstance(cell, list) else str(cell)


def text_table(rows: Rows, style: str = "plain") -> str:
    """Align rows under their headings. The style `github` gives Markdown."""
    cells = [[text(cell) for cell in row.values()] for row in rows]
    return tabulate(cells, list(rows[0]), tablefmt=style, disable_numparse=True)
