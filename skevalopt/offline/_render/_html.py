"""The report as one HTML page, which loads nothing."""

from importlib.resources import files
from typing import Any

import numpy as np

from skevalopt.metrics import readable_name
from skevalopt.offline._findings import Findings
from skevalopt.offline._gates import FAIL, Verdict
from skevalopt.offline._libraries import jinja2
from skevalopt.offline._names import describe_segment, printable
from skevalopt.offline._render._display import (
    Entry,
    Sheet,
    count_entry,
    describe_method,
    number_entry,
    plural,
)
from skevalopt.offline._render._panels import make_panel
from skevalopt.offline._render._plots import CURVE_SIDE, TIME_HEIGHT, TIME_WIDTH, curve_plots
from skevalopt.offline._render._summary import Summary
from skevalopt.offline._render._tables import class_sheet, confusion_sheets, shown_classes

_SEGMENTS_FIRST, _FAILURES_SHOWN = 8, 12
_CLASSES_IN_TABLE, _CLASSES_IN_MATRIX = 100, 20


def render_html(report: Findings, verdict: Verdict | None) -> str:
    """Return the page. Every name passes through the template's escaping."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(
            lambda name: files(__package__).joinpath(name).read_text("utf-8")
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"printable": printable, "readable": readable_name, "plural": plural}
    environment.globals |= {"side": CURVE_SIDE, "width": TIME_WIDTH, "height": TIME_HEIGHT}
    summary, numbers = Summary(report, verdict, readable_name), report._numbers
    gated = {
        row["metric"] for row in (verdict._rows if verdict is not None else ()) if row["segment"]
    }
    return environment.get_template("report.html").render(
        report=report,
        verdict=verdict,
        summary=summary,
        models=summary.models,
        failures=verdict is not None and _failures(verdict),
        each_model=bool(numbers.pairs) and summary.each_model(),
        changed=bool(numbers.segments) and summary.segments(_SEGMENTS_FIRST),
        slicings=[
            (_heading(report, names), [make_panel(report, names, x) for x in summary.metrics])
            for names, scopes in report._slicings.items()
            if scopes
        ],
        leading={summary.metrics[0], *gated},
        by_class=bool(numbers.classes) and class_sheet(report, _CLASSES_IN_TABLE),
        matrices=_matrices(report) if numbers.classes else [],
        curve_plots=curve_plots(report),
        notes=describe_method(report),
    )


def _heading(report: Findings, names: tuple[str, ...]) -> str:
    units = dict(report._numbers.periods)
    return " and ".join(
        f"{units[name]} of {name.rpartition(':')[0]}" if name in units else name for name in names
    )


def _failures(verdict: Verdict) -> Sheet:
    rows = [row for row in verdict._rows if row["segment"] and row["status"] == FAIL]
    table = [
        [
            Entry(describe_segment(row["segment"])),
            count_entry(row["n"]),
            Entry(f"{row['model']}: {row['gate']}"),
            number_entry(row)._replace(tone=FAIL),
        ]
        for row in rows[:_FAILURES_SHOWN]
    ]
    more = f"The JSON report lists {len(rows) - len(table):,} more." * (len(rows) > len(table))
    return Sheet("Segments that fail a gate", ["segment", "rows", "gate", "measured"], table, more)


def _matrices(report: Findings) -> list[tuple[Sheet, Any]]:
    """Return each confusion matrix, and each cell's share of its true class."""
    shown = shown_classes(report, _CLASSES_IN_MATRIX)[0]
    shares = (
        (table / np.maximum(table.sum(axis=1, keepdims=True), 1e-300))[np.ix_(shown, shown)].round(
            2
        )
        for _, table in report._numbers.confusions
    )
    return list(zip(confusion_sheets(report, _CLASSES_IN_MATRIX), shares, strict=True))
