"""A self-contained HTML report that prints well: it loads nothing, and its charts are drawn from the file itself."""

from collections.abc import Iterator
from datetime import date
from html import escape

import plotly.graph_objects as go
import plotly.io

from estimator import catalog
from estimator.answer.result import Estimate
from estimator.answer.sweeps import against_gpus
from estimator.catalog.constants import SOURCES
from estimator.charts.bars import memory_bar, step_bar
from estimator.charts.sensitivity import gpus_chart, mfu_chart
from estimator.planning.reservation import Reservation
from estimator.presentation import evidence_rows, markup, rows, sentences, trail_rows
from estimator.presentation.rows import Link, Rows

WIDTH_PX = 680  # fits A4 and Letter
CSS = f"""
body {{ font: 15px/1.45 system-ui, sans-serif; color: #1c2330; max-width: {WIDTH_PX}px; margin: 2rem auto; }}
h1 {{ font-size: 1.6rem; margin-bottom: .2rem; overflow-wrap: anywhere; }}
h2 {{ font-size: 1.15rem; margin: 1.8rem 0 .4rem; break-after: avoid; }}
.verdict {{ font-size: 1.15rem; font-weight: 600; }}
.warning {{ border-left: 3px solid #d97b1f; padding-left: .6rem; }}
a {{ color: #1f62a8; overflow-wrap: anywhere; }}
p:has(+ figure) {{ break-after: avoid; }}
figure {{ margin: .5rem 0; break-inside: avoid; }}
@page {{ margin: 14mm; }}
@media print {{ body {{ margin: 0 auto; }} .rows {{ overflow: visible; }} }}
"""


def _says(*texts: str, kind: str = "") -> str:
    return "".join(f'<p class="{kind}">{escape(text)}</p>' for text in texts if text)


def _chart(figure: go.Figure, with_library: bool = False) -> str:
    figure = go.Figure(figure).update_layout(template=plotly.io.templates["plotly_white"], width=WIDTH_PX)
    drawn = figure.to_html(full_html=False, include_plotlyjs=with_library, config={"displayModeBar": False})
    return f"<figure>{drawn}</figure>"


def _sources(result: Estimate) -> Rows:
    setup = result.setup
    cited = [SOURCES[name] for name in dict.fromkeys(step.formula.source for step in result.working.steps)]
    found = [(source.title, source.url) for source in cited if source.url]
    found += [
        (entry.name, part)
        for entry in (setup.model.entry, setup.cluster.accelerator)
        if entry
        for part in entry.citations
    ]
    return [
        {"For": what, "Source": Link(url, url if url.startswith(("http://", "https://")) else None)}
        for what, url in found
    ]


def _sections(result: Estimate, offer: Reservation | None) -> Iterator[tuple[str, str]]:
    table, placement, step = markup.html_table, result.working.placement, result.working.step
    if offer:
        yield "Reservation", _says(sentences.reservation_verdict(offer)) + table(rows.reservation(offer))
    yield (
        "From benchmark to budget",
        _says(sentences.basis(result)) + table(rows.margins(result)) + _says(sentences.planning_basis(result)),
    )
    yield "Time and cost against MFU", _chart(mfu_chart(result), with_library=True)
    yield "Time and cost against GPU count", _chart(gpus_chart(result, against_gpus(result)))
    if placement and step:
        layout = _says(
            sentences.layout(result),
            sentences.AXES,
            sentences.fabric(result),
        )
        layout += _says(sentences.VERIFIED * result.verified, sentences.pools(result))
        yield "Layout and memory", layout + _chart(memory_bar(step, placement))
        yield "A step's time", _says(sentences.bottleneck(result)) + _chart(step_bar(step, result.step_seconds or 0))
        yield "The nearest measured runs", _says(evidence_rows.NEAREST) + table(evidence_rows.nearest(result))
    yield "More figures", table(rows.details(result))
    yield "Assumptions", table(rows.inputs(result))
    yield "Sources", table(_sources(result))
    yield (
        "Calculation trail",
        _says("Open a step to include its formulas in print.") + markup.html_trail(trail_rows.parts(result)),
    )


def to_report(result: Estimate, name: str = "", offer: Reservation | None = None, base: str = "") -> bytes:
    """`base` is the app's address, where it is known."""
    title = escape(name or "Training estimate")
    link = markup.html(Link(base + result.link, result.link), base or None)
    parts = [
        f'<!doctype html><html lang="en"><head><meta charset="utf-8"><title>{title}</title>',
        f"<style>{CSS}{markup.TABLE_CSS}</style></head><body><h1>{title}</h1>",
        _says(sentences.title(result)),
        _says(sentences.verdict(result), kind="verdict"),
        markup.html_table(rows.answer(result)),
        _says(*result.warnings, kind="warning"),
        _says(
            f"{sentences.price_basis(result)} {sentences.RENTAL_ONLY} {sentences.NOT_A_QUOTE} "
            f"{sentences.range_meaning(result)}"
        ),
        f"<p>Made on {date.today()} with catalogs of {catalog.date()}. Open it in the app: {link}</p>",
        *(f"<h2>{escape(heading)}</h2>{body}" for heading, body in _sections(result, offer)),
        "</body></html>",
    ]
    return "\n".join(parts).encode()
