"""The report as CSV."""

import csv
import io
from collections.abc import Iterator
from itertools import chain
from typing import Any

from skevalopt.offline._findings import Findings, describe_dropped
from skevalopt.offline._gates import Verdict
from skevalopt.offline._names import describe_segment

_CSV_COLUMNS = [
    "model",
    "baseline",
    "segment",
    "metric",
    "estimate",
    "low",
    "high",
    "pvalue",
    "n",
    "caveats",
    "n_positive",
    "pvalue_adjusted",
    "outcome",
    "standard_error",
    "method",
]
_FORMULA_STARTS = ("=", "+", "-", "@")


def csv_pieces(report: Findings, verdict: Verdict | None) -> Iterator[str]:
    """Yield the CSV a row at a time. Last columns give any dropped rows, and any verdict."""
    dropped = describe_dropped(report._dropped)
    columns = _CSV_COLUMNS + ["dropped"] * bool(dropped) + ["verdict"] * (verdict is not None)
    statuses = {} if verdict is None else verdict.models
    yield ",".join(columns) + "\n"
    line = io.StringIO()
    # The writer quotes the characters of its line end, so it must be given both.
    writer = csv.writer(line, lineterminator="\r\n")
    found = (row | {"outcome": "found"} for row in (report._explored or {}).get("found", ()))
    scopes = report._all_scopes()
    for row in chain(found, report._result_rows(scopes), report._difference_rows(scopes)):
        row["verdict"] = None if row["segment"] else statuses.get(row["model"])
        row["dropped"] = None if row["segment"] else dropped
        row["segment"] = row["segment"] and (
            row.get("description") or describe_segment(row["segment"])
        )
        row["caveats"] = " ".join(row["caveats"])
        writer.writerow([_as_cell(row.get(column)) for column in columns])
        yield line.getvalue()[:-2] + "\n"
        line.seek(0)
        line.truncate()


def _as_cell(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value
