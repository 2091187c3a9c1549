"""The result of :func:`skevalopt.evaluate`."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.tables import Tabular, format_table
from skevalopt.offline._display import describe_segment, shown_scopes
from skevalopt.offline._html import render_html
from skevalopt.offline._temporary import write_atomically

FORMAT_VERSION = 1

_CSV_COLUMNS = ["model", "baseline", "segment", "metric", "estimate", "low", "high", "pvalue", "n"]
_FORMULA_STARTS = ("=", "+", "-", "@")
_SEGMENTS_IN_REPR = 10

Path = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Curves:
    """One model's curves on the whole log, thinned for drawing. Each is an ``(x, y)`` pair."""

    roc: tuple[Floats, Floats]
    precision_recall: tuple[Floats, Floats]
    calibration: tuple[Floats, Floats] | None


@dataclass(frozen=True, eq=False)
class Numbers:
    """A report's numbers as arrays. Scope 0 is the whole log; the segments follow in order."""

    segments: list[tuple[str | None, ...]]
    n_rows: Array
    cells: list[tuple[str, str]]  # Model and metric.
    estimates: Floats  # By scope and cell: estimate, low, high.
    pairs: list[tuple[str, str]]
    differences: Floats  # By scope and pair: estimate, low, high, p-value.
    curves: dict[str, Curves]


class Differences(list[dict[str, Any]], Tabular):
    """A list of dicts that also has ``to_dicts()`` and ``to_frame()``."""

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return the rows as a plain list."""
        return list(self)

    def to_frame(self) -> Any:
        """Return the rows as a pandas DataFrame, with a column for each ``by`` column."""
        return _with_segment_columns(super().to_frame())


@dataclass(frozen=True, eq=False, repr=False)
class Report(Tabular):
    """Metrics by model and segment, with intervals and differences from a baseline.

    :func:`evaluate` makes it. A number that is undefined, such as the AUC of a segment with one
    class, is None in every form.

    Attributes
    ----------
    label : str
        The column of true values.
    by : tuple of str
        The columns that define the segments.
    weight, groups : str or None
        The columns of weights and of clusters.
    baseline : str or None
        The model that the others are compared with.
    confidence_level : float or None
        The level of the intervals; None if they were skipped.
    notes : tuple of str
        What was assumed or left out, such as the positive label and the threshold.
    """

    label: str
    by: tuple[str, ...]
    weight: str | None
    groups: str | None
    baseline: str | None
    confidence_level: float | None
    notes: tuple[str, ...]
    _numbers: Numbers

    @property
    def differences(self) -> Differences:
        """Each model minus the baseline, one dict a segment, model and metric.

        The keys are ``model``, ``baseline``, ``segment``, ``metric``, ``estimate``, ``low``,
        ``high`` and ``pvalue``. The list also has ``to_frame()``.
        """
        return Differences(self._difference_rows(self._all_scopes()))

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return one dict a segment, model and metric.

        The keys are ``model``, ``segment`` (None for the whole log, else a dict from column to
        name), ``metric``, ``estimate``, ``low``, ``high`` and ``n``, the number of rows.
        """
        return list(self._result_rows(self._all_scopes()))

    def to_frame(self) -> Any:
        """Return :meth:`to_dicts` as a pandas DataFrame, with a column for each ``by`` column."""
        return _with_segment_columns(super().to_frame())

    def to_json(self, path: Path | None = None) -> str:
        """Return the results and differences as JSON, and write them to `path` if given."""
        return _deliver("".join(self._json_pieces()), path)

    def to_csv(self, path: Path | None = None) -> str:
        """Return the results, then the differences, as CSV, and write them to `path` if given.

        Differences are the rows with a ``baseline``. A name that a spreadsheet would run as a
        formula gets a leading apostrophe.
        """
        return _deliver("".join(self._csv_pieces()), path)

    def to_html(self, path: Path | None = None) -> str:
        """Return a self-contained page of tables and plots, and write it to `path` if given."""
        return _deliver(render_html(self), path)

    def __repr__(self) -> str:
        scopes, left_out = shown_scopes(self, _SEGMENTS_IN_REPR)
        tables = [
            format_table([{**row, "segment": describe_segment(row["segment"])} for row in rows])
            for rows in (self._result_rows(scopes), self._difference_rows(scopes))
        ]
        return "\n\n".join(filter(None, [*tables, "\n".join([*self.notes, *left_out])]))

    def _all_scopes(self) -> range:
        return range(len(self._numbers.n_rows))

    def _segment(self, scope: int) -> dict[str, str | None] | None:
        return dict(zip(self.by, self._numbers.segments[scope - 1], strict=True)) if scope else None

    def _result_rows(self, scopes: Iterable[int]) -> Iterator[dict[str, Any]]:
        numbers = self._numbers
        for scope in scopes:
            values, n_rows = _with_nulls(numbers.estimates[scope]), int(numbers.n_rows[scope])
            for (model, metric), (estimate, low, high) in zip(numbers.cells, values, strict=True):
                yield {
                    "model": model,
                    "segment": self._segment(scope),
                    "metric": metric,
                    "estimate": estimate,
                    "low": low,
                    "high": high,
                    "n": n_rows,
                }

    def _difference_rows(self, scopes: Iterable[int]) -> Iterator[dict[str, Any]]:
        numbers = self._numbers
        for scope in scopes if numbers.pairs else ():
            values = _with_nulls(numbers.differences[scope])
            for (model, metric), row in zip(numbers.pairs, values, strict=True):
                yield {
                    "model": model,
                    "baseline": self.baseline,
                    "segment": self._segment(scope),
                    "metric": metric,
                    **dict(zip(("estimate", "low", "high", "pvalue"), row, strict=True)),
                }

    def _json_pieces(self) -> Iterator[str]:
        """Yield the JSON a row at a time, so that the command never holds all of it."""
        yield f'{{"format_version": {FORMAT_VERSION}'
        for key, rows in ("results", self._result_rows), ("differences", self._difference_rows):
            yield f',\n "{key}": ['
            for position, row in enumerate(rows(self._all_scopes())):
                yield (",\n  " if position else "\n  ") + json.dumps(row)
            yield "]"
        yield "}\n"

    def _csv_pieces(self) -> Iterator[str]:
        yield ",".join(_CSV_COLUMNS) + "\n"
        line = io.StringIO()
        # The writer quotes the characters of its line end, so it must be given both.
        writer = csv.writer(line, lineterminator="\r\n")
        for rows in self._result_rows, self._difference_rows:
            for row in rows(self._all_scopes()):
                row["segment"] = row["segment"] and describe_segment(row["segment"])
                writer.writerow([_as_cell(row.get(column)) for column in _CSV_COLUMNS])
                yield line.getvalue()[:-2] + "\n"
                line.seek(0)
                line.truncate()


def _with_nulls(values: Floats) -> list[list[Any]]:
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def _as_cell(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def _with_segment_columns(frame: Any) -> Any:
    segments = list(frame.get("segment", ()))
    for column in (segments[-1] if segments else None) or ():
        if column not in frame:
            names = [segment and segment[column] for segment in segments]
            frame.insert(frame.columns.get_loc("metric"), column, names)
    for column in {"estimate", "low", "high", "pvalue"}.intersection(frame):
        frame[column] = frame[column].astype(float)
    return frame


def _deliver(text: str, path: Path | None) -> str:
    if path is not None:
        write_atomically(path, [text])
    return text
