"""The report as JSON and as CSV."""

import csv
import io
import json
from collections.abc import Iterator
from typing import Any

from skevalopt.offline._findings import Findings
from skevalopt.offline._render._display import describe_segment

FORMAT_VERSION = 1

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
]
_FORMULA_STARTS = ("=", "+", "-", "@")


def json_pieces(report: Findings) -> Iterator[str]:
    """Yield the JSON a row at a time, so that the command never holds all of it."""
    yield f'{{"format_version": {FORMAT_VERSION}'
    for key, rows in ("results", report._result_rows), ("differences", report._difference_rows):
        yield f',\n "{key}": ['
        for position, row in enumerate(rows(report._all_scopes())):
            yield (",\n  " if position else "\n  ") + json.dumps(row)
        yield "]"
    yield f',\n "notes": {json.dumps(report.notes)}}}\n'


def csv_pieces(report: Findings) -> Iterator[str]:
    """Yield the CSV a row at a time."""
    yield ",".join(_CSV_COLUMNS) + "\n"
    line = io.StringIO()
    # The writer quotes the characters of its line end, so it must be given both.
    writer = csv.writer(line, lineterminator="\r\n")
    for rows in report._result_rows, report._difference_rows:
        for row in rows(report._all_scopes()):
            row["segment"] = row["segment"] and describe_segment(row["segment"])
            row["caveats"] = " ".join(row["caveats"])
            writer.writerow([_as_cell(row.get(column)) for column in _CSV_COLUMNS])
            yield line.getvalue()[:-2] + "\n"
            line.seek(0)
            line.truncate()


def _as_cell(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value
