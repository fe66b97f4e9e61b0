"""JSON and CSV. Each holds the scenario as its link does, with the format version, so that it opens again."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from estimator.answer.result import Estimate
from estimator.planning.reservation import Reservation
from estimator.readers.records import RESULT_PREFIX
from estimator.scenario import links


class Named(NamedTuple):
    result: Estimate
    name: str = ""
    repeat: int | None = None
    offer: Reservation | None = None

    def beside(self) -> dict[str, Any]:
        return self.offer.figures() if self.offer else {}


def _record(one: Named) -> dict[str, Any]:
    beside = {"name": one.name} | ({"repeat": one.repeat} if one.repeat else {})
    return {"v": links.VERSION} | beside


def _scenario(one: Named) -> Mapping[str, str]:
    return {key: value for key, value in links.query(one.result.scenario).items() if key != "v"}


def to_json(named: Sequence[Named]) -> bytes:
    """One object, or a list of several."""
    records = [
        _record(one) | {"scenario": _scenario(one), "result": one.result.to_dict() | one.beside()} for one in named
    ]
    return json.dumps(records[0] if len(records) == 1 else records, indent=1, allow_nan=False).encode()


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    risky = isinstance(value, str) and (
        value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    )
    return f"'{value}" if risky else value


def to_csv(named: Sequence[Named]) -> bytes:
    """A row each: the scenario's keys, then the result's."""
    inputs = [_record(one) | dict(_scenario(one)) for one in named]
    outputs = []
    for one in named:
        result, figures = one.result, one.result.figures() | one.beside()
        figures |= {f"layout.{name}": value for name, value in (figures.pop("layout") or {}).items()}
        figures |= {"warnings": " ".join(result.warnings), "link": result.link}
        outputs.append({RESULT_PREFIX + name: value for name, value in figures.items()})
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in inputs + outputs for key in row)))
    writer.writeheader()
    writer.writerows({k: _as_text(v) for k, v in (a | b).items()} for a, b in zip(inputs, outputs, strict=True))
    return text.getvalue().encode("utf-8-sig")  # Excel needs the mark to read UTF-8
