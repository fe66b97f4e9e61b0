"""A programme and its quotes as sheets whose totals recompute."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

from estimator.exports.workbook import SHADED, new_workbook, write_table
from estimator.planning.budget import Budget
from estimator.planning.quotes import Offer
from estimator.planning.timeline import EXPECTED, P90, summed
from estimator.presentation import programme_rows, sentences

FIRST_ROW = 5  # of figures, as a spreadsheet numbers it


class Live(NamedTuple):
    formula: str  # `#` stands for its own row
    value: float | str


class Typed(NamedTuple):
    value: float | None


def _sheet(book: Any, name: str, heading: Sequence[str], rows: list[dict[str, Any]]) -> None:
    sheet, figure = book.add_worksheet(name), {"num_format": "#,##0.00"}
    for line, text in enumerate(heading):
        sheet.write_string(line, 0, text, book.add_format({} if line else {"bold": True, "font_size": 14}))
    for column, title in enumerate(rows[0]):
        sheet.set_column(column, column, 15 if column > 1 else 32)
        sheet.write_string(
            FIRST_ROW - 2, column, title, book.add_format({"bold": True, "bottom": 1, "text_wrap": True})
        )
        for number, row in enumerate(rows, FIRST_ROW):
            if isinstance(cell := row.get(title), Live):
                formula = "=" + cell.formula.replace("#", str(number))
                sheet.write_formula(number - 1, column, formula, book.add_format(figure | {"bold": True}), cell.value)
            elif isinstance(cell, Typed):
                sheet.write(number - 1, column, cell.value, book.add_format(SHADED))
            else:
                sheet.write(number - 1, column, cell, book.add_format(figure if isinstance(cell, float) else {}))
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)


def _runs(budget: Budget) -> list[dict[str, Any]]:
    each, rows = budget.money.usd_each, list[dict[str, Any]]()
    for run in budget.entered.runs:
        entry, result = run
        hours, cost = summed([run], "gpu_hours"), summed([run], "cost_usd")
        rows.append(
            {
                "Run": entry.name,
                "On": sentences.cluster(result) + (": DOES NOT FIT" if result.fits is False else ""),
                "Repeats": Typed(entry.repeat),
                "Failed attempts, %": Typed(entry.attempts_pct),
                "GPU-hours of one": Typed(result.gpu_hours),
                "P90 over expected": Typed(hours.p90 / hours.central),
                "Rate": Typed(result.price and result.price / each),
                "Cost buffer, %": Typed(result.setup.margins.cost_buffer_pct),
                "GPU-hours": Live("C#*(1+D#/100)*E#", hours.central),
                "GPU-hours at P90": Live("I#*F#", hours.p90),
                "Rental": Live(
                    'IF(G#="","no price",I#*G#*(1+H#/100))', "no price" if result.price is None else cost.central / each
                ),
                "Rental at P90": Live(
                    'IF(G#="","no price",K#*F#)', "no price" if result.price is None else cost.p90 / each
                ),
            }
        )
    total: dict[str, Any] = {"Run": "Total", "On": "" if budget.entered.fits else "A RUN DOES NOT FIT"}
    for column, title in zip("IJKL", list(rows[0])[8:], strict=True):
        cells, values = f"{column}{FIRST_ROW}:{column}{FIRST_ROW + len(rows) - 1}", [row[title].value for row in rows]
        whole = "no price" if "no price" in values else sum(values)
        total[title] = Live(f'IF(COUNT({cells})<{len(rows)},"no price",SUM({cells}))', whole)
    return [*rows, total]


def _quote(offer: Offer, budget: Budget, total_row: int) -> dict[str, Any]:
    """Its GPU-hours are the programme's, times what its accelerator makes of them."""
    each, term, quote = budget.money.usd_each, offer.term, offer.quote
    own, entered = summed(offer.runs, "gpu_hours"), summed(budget.entered.runs, "gpu_hours")
    rate = (quote.price or 0) if quote and quote.kind != "owned" else 0
    buffer = offer.gpus_usd() / (own.central * rate * each) - 1 if rate and not term else 0
    row = {
        "Offer": offer.name,
        "What": programme_rows.described(offer, budget.money) + (": DOES NOT FIT" if not offer.fits else ""),
        "Rate": Typed(rate),
        "Cost buffer, %": Typed(round(100 * buffer, 9)),
        "GPU-hours reserved": Typed(term.gpu_hours if term else 0),
        "Rate past the term": Typed(term.overrun_price / each if term else 0),
    }
    for end, index, source, (hours, within, rest), suffix in (
        (EXPECTED, 1, "I", "GHI", ""),
        (P90, 2, "J", "KLM", " at P90"),
    ):
        past = offer.overrun_gpu_hours(end)
        rental = f"E#*C#+MAX(0,{hours}#-{within}#)*F#" if term else f"{hours}#*C#*(1+D#/100)"
        row |= {
            f"GPU-hours{suffix}": Live(f"Programme!{source}{total_row}*{own[index] / entered[index]!r}", own[index]),
            f"That the term covers{suffix}": Typed((own[index] - past if past else term.gpu_hours) if term else 0),
            f"Rest of the bill{suffix}": Typed(sum(offer.extras_usd(end).values()) / each),
            f"Total{suffix}": Live(f"{rental}+{rest}#", offer.usd(end) / each),
        }
    return row


def _total(budget: Budget, total_row: int) -> list[dict[str, Any]]:
    """List the lines of the bill under the chosen offer. Its rental follows the other sheets."""
    offer, each = budget.chosen, budget.money.usd_each
    row = next((FIRST_ROW + place for place, one in enumerate(budget.offers) if one is offer), None)
    sources = (
        [f"Quotes!J{row}-Quotes!I{row}", f"Quotes!N{row}-Quotes!M{row}"]
        if row
        else [f"N(Programme!{column}{total_row})" for column in "KL"]
    )
    extras = offer.extras_usd()
    lines: list[dict[str, Any]] = [{"Line": name} for name in ("GPUs", *extras, "Total")]
    for title, end, source, column in zip(("Expected", "At P90"), (EXPECTED, P90), sources, "BC", strict=True):
        cells = [
            Live(source, offer.gpus_usd(end) / each),
            *(Typed(dollars / each) for dollars in offer.extras_usd(end).values()),
        ]
        cells.append(Live(f"SUM({column}{FIRST_ROW}:{column}{FIRST_ROW + len(extras)})", offer.usd(end) / each))
        lines = [line | {title: cell} for line, cell in zip(lines, cells, strict=True)]
    return lines


def to_workbook(budget: Budget, base: str = "") -> bytes:
    output, money = io.BytesIO(), budget.money
    title = budget.programme.settings.title or "Training programme"
    how = f"Amounts are in {money.code}. Change the shaded cells and the totals recompute; the timeline does not."
    with new_workbook(output) as book:
        runs = _runs(budget)
        if budget.chosen.is_priced:
            under = f"Under: {programme_rows.described(budget.chosen, money)}. {programme_rows.unfit(budget.chosen)}"
            _sheet(book, "Total", [title, how, under], _total(budget, FIRST_ROW + len(runs) - 1))
        _sheet(book, "Programme", [title, how, programme_rows.unfit(budget.entered)], runs)
        if budget.offers:
            quotes = [_quote(offer, budget, FIRST_ROW + len(runs) - 1) for offer in budget.offers]
            _sheet(book, "Quotes", [title, how, programme_rows.flips(budget)], quotes)
        about = {
            name: " ".join(filter(None, (value, spread and f"({spread})")))
            for name, (value, spread) in programme_rows.totals(budget.chosen, money).items()
        }
        about = (
            {"Offer": budget.chosen.name} | about | {"Range": programme_rows.TOTAL_RANGE, "Link": base + budget.link}
        )
        write_table(book, "About", [{"About": key, "As exported": value} for key, value in about.items()], (16, 140))
    return output.getvalue()
