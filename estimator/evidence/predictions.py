"""catalogs/predictions.csv: each measured run as predicted by a fit that left it out.

`table` and `line` point at the run. Figures are in its own unit: tokens/s per GPU, a GRPO step's seconds, or a
finished run's GPU-hours. The last two columns are in sample, and only show whether the fit has gone stale.
"""

import csv
from functools import cache

from estimator.base.paths import CATALOGS

PREDICTIONS = CATALOGS / "predictions.csv"
SHUFFLES = ("predicted", "second_shuffle", "third_shuffle")  # one deal into folds is a noisy measure
COLUMNS = (*SHUFFLES, "new_framework", "new_generation", "memory_gib", "p10", "p90", "fitted_hours", "fitted_bytes")
FIRST_LINE = 2  # under the header
_STAMP = "# inputs_hash "

Cells = dict[tuple[str, int, str], float]  # by table, the run's index in it, and column


def write(cells: Cells, inputs_hash: str) -> None:
    lines = [_STAMP + inputs_hash, ",".join(("table", "line", *COLUMNS))]
    for table, index in sorted({key[:2] for key in cells}):
        figures = [cells.get((table, index, column)) for column in COLUMNS]
        lines.append(",".join([table, str(index + FIRST_LINE), *(f"{x:.5g}" if x else "" for x in figures)]))
    PREDICTIONS.write_text("\n".join(lines) + "\n", encoding="utf-8")


def inputs_hash() -> str:
    return PREDICTIONS.read_text(encoding="utf-8").partition("\n")[0].removeprefix(_STAMP)


@cache
def stored() -> Cells:
    return {
        (row["table"], int(row["line"]) - FIRST_LINE, column): float(row[column])
        for row in csv.DictReader(PREDICTIONS.read_text(encoding="utf-8").splitlines()[1:])
        for column in COLUMNS
        if row.get(column)
    }
