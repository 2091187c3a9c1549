"""Wording and layout that the terminal table and the HTML page share."""

import math
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from skevalopt._base.tables import format_table
from skevalopt.offline._findings import Findings

UNDEFINED, CAVEAT_MARK = "n/a", "†"
_SEGMENTS_IN_REPR, _CAVEATS_SHOWN = 10, 6

_DIRECTION_OVERRIDES = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


@dataclass(frozen=True)
class Grid:
    """Rows of results, laid out with the models across and the metrics down each segment."""

    models: list[str]
    sections: list[tuple[str, int, dict[str, dict[str, dict[str, Any]]]]]  # Name, size, cells.


def printable(text: str) -> str:
    """Spell out the control characters, which a terminal would obey."""
    return "".join(
        ascii(letter)[1:-1]
        if unicodedata.category(letter) in ("Cc", "Cs") or letter in _DIRECTION_OVERRIDES
        else letter
        for letter in text
    )


def describe_segment(segment: Mapping[str, str | None] | None) -> str:
    """Name a segment as ``column=value``."""
    if segment is None:
        return "all rows"
    return ", ".join(
        f"{printable(column)} is missing" if name is None else printable(f"{column}={name}")
        for column, name in segment.items()
    )


def shown_scopes(report: Findings, limit: int) -> tuple[list[int], list[str]]:
    """Return the whole log and the largest segments, and a note if any are left out."""
    sizes = report._numbers.n_rows[1:]
    if len(sizes) <= limit:
        return list(range(len(sizes) + 1)), []
    largest = np.argsort(-sizes, kind="stable")[:limit] + 1
    note = f"Showing the {limit} largest of {len(sizes):,} segments; JSON and CSV hold them all."
    return [0, *sorted(largest.tolist())], [note]


def lay_out(report: Findings, scopes: Iterable[int], *, differences: bool) -> Grid:
    """Arrange the results, or the differences, of some scopes."""
    numbers = report._numbers
    rows_of = report._difference_rows if differences else report._result_rows
    cells = numbers.pairs if differences else numbers.cells
    sections = []
    for scope in scopes if cells else ():
        by_metric: dict[str, dict[str, dict[str, Any]]] = {}
        for row in rows_of([scope]):
            by_metric.setdefault(row["metric"], {})[row["model"]] = row
        name = describe_segment(report._segment(scope))
        sections.append((name, int(numbers.n_rows[scope]), by_metric))
    return Grid([model for model, _ in groupby(model for model, _ in cells)], sections)


def format_result(row: Mapping[str, Any]) -> tuple[str, str]:
    """Write a result or difference as its estimate, and its interval and p-value."""
    if row["estimate"] is None:
        return UNDEFINED, ""
    values = [row[key] for key in ("estimate", "low", "high") if row[key] is not None]
    size = max(map(abs, values))
    magnitude = math.floor(math.log10(size)) if size not in (0, 1) else -1
    style = f",.{max(0, min(4, 3 - magnitude), 1 - magnitude)}f" if -7 < magnitude < 9 else ".3e"
    style = ("+" if "baseline" in row else "") + style
    estimate, *ends = (format(value, style) for value in values)
    details = [f"[{ends[0]}, {ends[1]}]"] if len(ends) == 2 else []
    if (pvalue := row.get("pvalue")) is not None:
        details.append("p<0.001" if pvalue < 0.001 else f"p={pvalue:.3f}")
    return estimate, " ".join(details + [CAVEAT_MARK] * bool(row["caveats"]))


def describe_method(report: Findings) -> list[str]:
    """Say, in sentences, how the numbers were made."""
    sentences = []
    if report.confidence_level is not None:
        units = "rows" if report.groups is None else f"clusters of {report.groups!r}"
        level = f"{100 * report.confidence_level:g}%"
        sentences.append(f"Brackets are {level} intervals that take {units} to be independent.")
    if report.weight is not None:
        sentences.append(f"Rows are weighted by {report.weight!r}.")
    if caveats := [each for own in report._numbers.caveats for each in own]:
        sentences.append(f"{CAVEAT_MARK} marks an interval that may not hold its level:")
        sentences += caveats[:: -(-len(caveats) // _CAVEATS_SHOWN)]
    return [*sentences, *report.notes]


def _as_text(row: dict[str, Any]) -> dict[str, Any]:
    row = row | {"segment": describe_segment(row["segment"]), "caveats": " ".join(row["caveats"])}
    return {key: printable(x) if isinstance(x, str) else x for key, x in row.items()}


def render_plain(report: Findings) -> str:
    """Return the whole log and the largest segments as plain tables."""
    scopes, left_out = shown_scopes(report, _SEGMENTS_IN_REPR)
    tables = [
        format_table([_as_text(row) for row in rows])
        for rows in (report._result_rows(scopes), report._difference_rows(scopes))
    ]
    return "\n\n".join(
        filter(None, [*tables, "\n".join(map(printable, [*report.notes, *left_out]))])
    )
