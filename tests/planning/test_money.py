"""Amounts as people type them, and one total in every document."""

import html
import io
import re

import openpyxl
import pytest

from estimator import InputError, Scenario, estimate
from estimator.base.figures import usd
from estimator.base.parsing import cost_lines
from estimator.exports import programme_workbook, workbook
from estimator.exports.memo import assumptions, to_memo
from estimator.exports.report import to_report
from estimator.planning.budget import budget_of, of_one_job
from estimator.planning.programme import Entry, Programme, ProgrammeSettings, Quote
from estimator.planning.reservation import reservation_of
from estimator.planning.terms import Terms
from tests.samples import WORKED, WORKED_GPU_HOURS, WORKED_LINK

EUROS = {"currency": "EUR", "usd_per_currency": 1.25}


@pytest.mark.parametrize("between", [", ", ",", "; ", "\n", " "])
def test_named_costs_are_told_apart(between):
    assert cost_lines(f"Data, cleaned: 5,000{between}Evaluation: 12K") == {"Data, cleaned": 5000, "Evaluation": 12_000}


@pytest.mark.parametrize(
    ("fields", "name", "value"),
    [
        ({"currency": "EUR", "usd_per_currency": "1,085"}, "usd_per_currency", 1.085),
        (EUROS | {"price": "€2.90"}, "price", 2.9),
        (EUROS | {"price": "2,90 EUR/h"}, "price", 2.9),
        (EUROS | {"price": "$2.90"}, "price", 2.32),
        (EUROS | {"other_costs": "Data: $1,000, Staff: €500"}, "other_costs", "Data: 800; Staff: 500"),
        ({"price": "$2.90 per GPU-hour"}, "price", 2.9),
    ],
)
def test_an_amount_is_read_rightly(fields, name, value):
    assert Scenario(**fields).typed[name] == value


@pytest.mark.parametrize(
    ("fields", "asked"),
    [
        ({"price": "€2.90"}, "set the currency to EUR"),
        ({"price": "2,900"}, "ambiguous"),
        ({"currency": "CAD", "usd_per_currency": 0.7, "price": "$2.90"}, "may be in CAD or in US dollars"),
    ],
)
def test_or_else_it_is_asked_about(fields, asked):
    with pytest.raises(InputError, match=asked):
        Scenario(**fields)


def text_of(document):
    return html.unescape(re.sub(r"<script.*?</script>|<[^>]+>", " ", document.decode(), flags=re.S))


def totals_in(data, sheet):
    rows = openpyxl.load_workbook(io.BytesIO(data), data_only=True)[sheet].iter_rows(values_only=True)
    return next(row[1] for row in rows if row[0] == "Total")


def test_the_memo_gives_what_it_takes_to_check_a_reservation():
    """The job takes 15.2 days on 512 GPUs. For ten days, two spare nodes are all that stands idle."""
    quote = Quote(kind="reserved", price=1.5, gpus=512, days=10, spare_nodes=2, overrun_price=3)
    budget = budget_of(Programme((Entry("Run", WORKED_LINK),), (quote,)))
    idle = next(dollars for dollars, text in assumptions(budget) if "idle" in text)
    assert idle == pytest.approx(16 * 240 * 1.5)
    said = text_of(to_memo(budget))
    assert [
        part for part in (f"commits {usd(528 * 240 * 1.5)}", "$3.00 a GPU-hour", "2 spare nodes") if part not in said
    ] == []
    assert " lost " not in text_of(to_memo(of_one_job(estimate())))


def test_a_job_has_one_total():
    result, total = estimate(**WORKED, other_costs="Data: 100K"), 2 * WORKED_GPU_HOURS + 100_000
    assert totals_in(workbook.to_workbook(result), "Estimate") == pytest.approx(total) == result.total_usd
    assert f"In all, expect {usd(total)}" in text_of(to_report(result))
    assert f"Expected: {usd(total)}" in text_of(to_memo(of_one_job(result)))


def test_a_reservations_documents_lead_with_its_own_total():
    offer = reservation_of(Scenario(**WORKED), Terms(reserved_gpus=512, reserved_days=10, reserved_price=1))
    total = 512 * 240 + 2 * (WORKED_GPU_HOURS - 512 * 240)
    assert re.search(r"\$[\d.]+K", text_of(to_report(offer.result, offer=offer)))[0] == usd(total)
    assert totals_in(workbook.to_workbook(offer.result, offer=offer), "Estimate") == pytest.approx(total)
    assert f"Expected: {usd(total)}" in text_of(to_memo(of_one_job(offer.result, "", [offer.quote])))


def test_a_programmes_workbook_has_the_chosen_quote_and_the_other_costs():
    settings = ProgrammeSettings(chosen=2, other_costs="Staff: 50K")
    budget = budget_of(Programme((Entry("Run", WORKED_LINK),), (Quote(price=1), Quote(price=3)), settings))
    assert totals_in(programme_workbook.to_workbook(budget), "Total") == pytest.approx(3 * WORKED_GPU_HOURS + 50_000)
