"""The result of :func:`skevalopt.evaluate`."""

import os
from dataclasses import dataclass
from typing import Any

from skevalopt._base.tables import Tabular

# Reports that 0.1.0 pickled look for Curves and Numbers in this module.
from skevalopt.offline._findings import Curves, Findings, Numbers  # noqa: F401
from skevalopt.offline._render import csv_pieces, json_pieces, render_html, render_plain
from skevalopt.offline._temporary import write_atomically

Path = str | os.PathLike[str]


class Differences(list[dict[str, Any]], Tabular):
    """A list of dicts that also has ``to_dicts()`` and ``to_frame()``."""

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return the rows as a plain list."""
        return list(self)

    def to_frame(self) -> Any:
        """Return the rows as a pandas DataFrame, with a column for each ``by`` column."""
        return _with_segment_columns(super().to_frame())


@dataclass(frozen=True, eq=False, repr=False)
class Report(Findings, Tabular):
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

    @property
    def differences(self) -> Differences:
        """Each model minus the baseline, one dict a segment, model and metric.

        The keys are ``model``, ``baseline``, ``segment``, ``metric``, ``estimate``, ``low``,
        ``high``, ``pvalue`` and ``caveats``. The list also has ``to_frame()``.
        """
        return Differences(self._difference_rows(self._all_scopes()))

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return one dict a segment, model and metric.

        The keys are ``model``, ``segment`` (None for the whole log, else a dict from column to
        name), ``metric``, ``estimate``, ``low``, ``high``, ``n`` (the number of rows) and
        ``caveats``: a list of sentences on why the interval may not hold its level.
        """
        return list(self._result_rows(self._all_scopes()))

    def to_frame(self) -> Any:
        """Return :meth:`to_dicts` as a pandas DataFrame, with a column for each ``by`` column."""
        return _with_segment_columns(super().to_frame())

    def to_json(self, path: Path | None = None) -> str:
        """Return the results and differences as JSON, and write them to `path` if given."""
        return _deliver("".join(json_pieces(self)), path)

    def to_csv(self, path: Path | None = None) -> str:
        """Return the results, then the differences, as CSV, and write them to `path` if given.

        Differences are the rows with a ``baseline``. A name that a spreadsheet would run as a
        formula gets a leading apostrophe.
        """
        return _deliver("".join(csv_pieces(self)), path)

    def to_html(self, path: Path | None = None) -> str:
        """Return a self-contained page of tables and plots, and write it to `path` if given."""
        return _deliver(render_html(self), path)

    def __repr__(self) -> str:
        return render_plain(self)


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
