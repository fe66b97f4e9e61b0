"""The commands that answer for a job, a plan, a programme or a file."""

import json
import shlex
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from estimator.answer.alternatives import safe_layout, tight_layout
from estimator.answer.result import Estimate, estimate, scenario_of_call
from estimator.base import tables
from estimator.base.errors import InputError, quoted
from estimator.base.figures import duration, usd
from estimator.base.parsing import money
from estimator.cli.output import export, lines, say, warn
from estimator.exports.data import Named, named, runs_of, to_csv, to_json, totals_of
from estimator.planning import programme as programmes
from estimator.planning import size
from estimator.planning.budget import budget_of, of_one_job
from estimator.planning.options import plan_for, safe_cost, safe_hours
from estimator.planning.reservation import Reservation, reservation_of
from estimator.planning.terms import Terms, read_link, split
from estimator.presentation import evidence_rows, plan_rows, programme_rows, rows, sentences
from estimator.presentation.markup import text_table
from estimator.readers import files, records
from estimator.scenario.scenario import Scenario

PAST_THE_LIMIT = 1


def _given(words: Sequence[str]) -> tuple[Scenario, Terms, list[str]]:
    scenario, terms, notes = Scenario.parse({}), Terms.parse({}), list[str]()
    if (
        words
        and ("?" in words[0].partition("=")[0] or words[0].strip("/").endswith(("pretraining", "post-training")))
        and "=" not in words[0].partition("?")[0]
    ):
        (scenario, terms, notes), words = read_link(words[0]), words[1:]
    elif words and "=" not in words[0] and words[0].lower().endswith((".json", ".csv")):
        (scenario, notes), words = records.read_saved(tables.read_bytes(words[0], records.MAX_FILE_BYTES)), words[1:]
    fields: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise InputError(f"{quoted(word)} is not key=value, a link, or an exported .json or .csv file")
        if (key := key.strip().lower()) == "job" and key in fields:
            fields[key] += f",{value}"
        elif fields.setdefault(key, value) != value:
            raise InputError("is given twice, with different values", key[:40])
    job, more = split(fields)
    scenario, of_edits = scenario_of_call(scenario, job)
    return scenario, Terms.parse(terms.typed | more.typed), notes + of_edits


def _data(entries: Sequence[Named]) -> dict[str, Callable[[], bytes]]:
    return {".json": lambda: to_json(entries), ".csv": lambda: to_csv(entries)}


def _export_job(arguments: Namespace, result: Estimate, offer: Reservation | None) -> None:
    from estimator.exports.memo import to_memo
    from estimator.exports.report import to_report
    from estimator.exports.workbook import to_workbook

    name = arguments.name
    documents = {
        ".xlsx": lambda: to_workbook(result, name, offer),
        ".memo.html": lambda: to_memo(of_one_job(result, name, [offer.quote] if offer else [])),
        ".html": lambda: to_report(result, name, offer),
    }
    export(arguments.export, _data([named(result, name, offer)]) | documents)


def _limit(arguments: Namespace, name: str) -> float | None:
    if (given := getattr(arguments, name, None)) is None:
        return None
    try:
        return money(given)
    except ValueError as error:
        raise InputError(str(error), f"--{name.replace('_', '-')}") from None


def _past_limits(arguments: Namespace, result: Estimate) -> Iterator[str]:
    """A limit that cannot be checked is bad input, not a pass."""
    if getattr(arguments, "require_fit", False):
        if result.fits is None:
            raise InputError("needs an accelerator, not a peak alone", "--require-fit")
        yield "The job does not fit in memory." * (not result.fits)
    if (dollars := _limit(arguments, "max_cost_usd")) is not None:
        if (cost := safe_cost(result)) is None:
            raise InputError("needs a price", "--max-cost-usd")
        yield f"At P90 it costs {usd(cost)}, past the limit of {usd(dollars)}." * (cost > dollars)
    if (hours := _limit(arguments, "max_hours")) is not None:
        yield f"At P90 it takes {duration(safe_hours(result))}, past the limit of {hours:g} hours." * (
            safe_hours(result) > hours
        )


def _other_layouts(result: Estimate) -> str:
    return lines(
        *(
            f"{one.label}, takes {one.gain}: {' '.join(f'{name}={value}' for name, value in one.changes.items())}"
            for one in filter(None, (tight_layout(result.working), safe_layout(result.working)))
        )
    )


def estimate_job(arguments: Namespace) -> int:
    scenario, terms, notes = _given(arguments.words)
    if not terms.is_reservation and (
        unused := [name for name in terms.typed if name not in ("spare_nodes", "question")]
    ):
        raise InputError("belongs to the plan command", unused[0])
    offer = reservation_of(scenario, terms) if terms.typed else None
    result = (offer.result if offer else estimate(scenario)).noting(notes)
    past = list(filter(None, _past_limits(arguments, result)))
    if arguments.export:
        _export_job(arguments, result, offer)
    if arguments.json:
        print(json.dumps(result.to_dict() | (offer.figures() if offer else {})))
    else:
        say(
            lines(sentences.title(result), sentences.verdict(result), sentences.finish(result)),
            text_table(rows.answer(result)),
            text_table(rows.reservation(offer)) if offer else "",
            lines(
                f"MFU: {result.mfu_pct:.3g}%, {sentences.speed_source(result)}",
                f"Memory: {sentences.memory(result)}" * bool(result.layout),
                sentences.layout(result),
                sentences.stack(result),
                _other_layouts(result),
                sentences.against_prediction(result),
                evidence_rows.reported(result),
                sentences.price_basis(result),
                sentences.whole_bill(result) or sentences.RENTAL_ONLY,
            ),
            lines(*(f"Warning: {warning}" for warning in result.warnings)),
            result.link,
        )
    warn(past)
    return PAST_THE_LIMIT if past else 0


def plan(arguments: Namespace) -> int:
    scenario, terms, notes = _given(arguments.words)
    if terms.is_reservation:
        return estimate_job(arguments)
    lead = ""
    if terms.question == "size":
        bought = size.purchases(scenario, terms)
        results, table = [one.result for one in bought], plan_rows.purchases(bought)
        notes += results[0].notes
    elif terms.served_tokens or terms.law:
        raise InputError("set it to size to use served_tokens or law", "question")
    else:
        results, miss, advice, cautions = plan_for(scenario, terms)
        table = plan_rows.options(results, arguments.all)
        notes += [*cautions, advice, miss.link if miss else ""]
        leads = plan_rows.leads(results) if results else []
        lead = lines(*(f"{title}: {sentences.cluster(option)}. {said}" for title, option, said in leads))
    warn(notes)
    export(arguments.export, _data([named(result, arguments.name) for result in results]))
    if arguments.json:
        print(json.dumps([result.to_dict() for result in results]))
    elif results:
        say(lead, text_table([row | {"Link": next(iter(row.values())).url} for row in table]))
    return 0


def programme(arguments: Namespace) -> None:
    from estimator.exports.memo import to_memo
    from estimator.exports.programme_workbook import to_workbook

    if programmes.is_link(arguments.file):
        given, notes = programmes.open_link(arguments.file)
    else:
        given, notes = programmes.read_saved(tables.read_bytes(arguments.file, records.MAX_FILE_BYTES))
    titled = given.settings.typed | ({"title": arguments.name} if arguments.name else {})
    budget = budget_of(given._replace(settings=programmes.Settings.parse(titled)))
    chosen, offers = budget.chosen, [budget.entered, *budget.offers]
    warn([*notes, *budget.faults, programme_rows.unfit(chosen)])
    documents = {
        ".csv": lambda: to_csv(runs_of(budget), offers),
        ".xlsx": lambda: to_workbook(budget),
        ".html": lambda: to_memo(budget),
    }
    export(arguments.export, _data(runs_of(budget)) | documents)
    if arguments.json:
        quotes = [{"name": offer.name, "chosen": offer is chosen} | totals_of(offer) for offer in budget.offers]
        print(json.dumps({"total": totals_of(budget.entered), "quotes": quotes, "link": budget.link}))
        return
    totals = programme_rows.totals(chosen, budget.money)
    say(
        lines(f"Total, on: {chosen.name}", programme_rows.dates(budget)),
        text_table(
            [{"Figure": name, "Expected": value, "P10 to P90": spread} for name, (value, spread) in totals.items()]
        ),
        text_table(programme_rows.runs(chosen, budget.money)),
        text_table(programme_rows.quotes(budget)) if budget.offers else "",
        programme_rows.flips(budget),
    )


def read(arguments: Namespace) -> None:
    reading = files.read_path(arguments.file, files.counting_of(arguments.tokenizer) if arguments.tokenizer else None)
    told = {"format": reading.format, "keys": Scenario.parse(reading.keys).typed, "assumed": reading.assumed}
    print(json.dumps(told | {"ignored": reading.ignored, "needed": reading.needed, "notes": reading.notes}))


def launch(arguments: Namespace) -> None:
    from estimator.exports.launch import launch_of, write_into

    scenario, terms, notes = _given(arguments.words)
    if terms.typed:
        raise InputError("belongs to the plan command", next(iter(terms.typed)))
    result = estimate(scenario).noting(notes)
    write_into(Path(arguments.folder), settings := launch_of(result), arguments.force)
    warn(f"Warning: {warning}" for warning in result.warnings)
    print(f"cd {shlex.quote(arguments.folder)} && {settings.command}")
