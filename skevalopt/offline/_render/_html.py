"""The report as one HTML page. The geometry is worked out here; the template draws it as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

from skevalopt._base.arrays import Floats
from skevalopt.offline._findings import Findings
from skevalopt.offline._libraries import jinja2
from skevalopt.offline._render._display import (
    Grid,
    describe_method,
    format_result,
    lay_out,
    printable,
    shown_scopes,
)

_SEGMENTS_IN_TABLES = 500
_SEGMENTS_IN_PLOTS = 25
_CURVE_SIDE = 280
_INTERVAL_WIDTH = 270
_MARK_HEIGHT = 9
_NAME_LETTERS = 24


@dataclass
class _IntervalPlot:
    metric: str
    height: float = 0
    zero: float | None = None
    ticks: list[tuple[float, str]] = field(default_factory=list)
    bands: list[dict[str, Any]] = field(default_factory=list)
    marks: list[dict[str, Any]] = field(default_factory=list)


def render_html(report: Findings) -> str:
    """Return the page. Every name passes through the template's escaping."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["printable"] = printable
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    tabled, left_out = shown_scopes(report, _SEGMENTS_IN_TABLES)
    plotted, left_unplotted = shown_scopes(report, _SEGMENTS_IN_PLOTS)
    results = lay_out(report, tabled, differences=False)
    return environment.from_string(template).render(
        report=report,
        n_rows=int(report._numbers.n_rows[0]),
        results=results,
        differences=lay_out(report, tabled, differences=True),
        result_plots=_interval_plots(lay_out(report, plotted, differences=False), zero=False),
        difference_plots=_interval_plots(lay_out(report, plotted, differences=True), zero=True),
        curve_plots=_curve_plots(report),
        notes=describe_method(report),
        left_out=left_out,
        left_unplotted=left_unplotted,
        format_result=format_result,
        side=_CURVE_SIDE,
        width=_INTERVAL_WIDTH,
    )


def _curve_plots(report: Findings) -> list[dict[str, Any]]:
    plots = []
    for kind, title, x_title, y_title in [
        ("roc", "ROC", "False positive rate", "True positive rate"),
        ("precision_recall", "Precision and recall", "Recall", "Precision"),
        ("calibration", "Calibration", "Mean predicted probability", "Share of positives"),
    ]:
        lines = {
            model: _points(*getattr(curves, kind))
            for model, curves in report._numbers.curves.items()
            if getattr(curves, kind) is not None
        }
        if lines:
            plots.append({"kind": kind, "title": title, "x": x_title, "y": y_title, "lines": lines})
    return plots


def _points(xs: Floats, ys: Floats) -> list[tuple[float, float]]:
    return [
        (round(x * _CURVE_SIDE, 1), round((1 - y) * _CURVE_SIDE, 1))
        for x, y in zip(xs.tolist(), ys.tolist(), strict=True)
        if math.isfinite(x + y)
    ]


def _interval_plots(grid: Grid, *, zero: bool) -> list[_IntervalPlot]:
    metrics = grid.sections[0][2] if grid.sections else ()
    plots = (_interval_plot(grid, metric, zero) for metric in metrics)
    return [plot for plot in plots if plot.marks]


def _interval_plot(grid: Grid, metric: str, zero: bool) -> _IntervalPlot:
    plot = _IntervalPlot(metric)
    values = [
        row[key]
        for _, _, by_metric in grid.sections
        for row in by_metric[metric].values()
        for key in ("estimate", "low", "high")
        if row[key] is not None
    ]
    if not values:
        return plot
    ticks = _round_ticks([*values, 0.0] if zero else values)

    def place(value: float | None) -> float | None:
        if value is None:
            return None
        return round((value - ticks[0]) / (ticks[-1] - ticks[0]) * _INTERVAL_WIDTH, 1)

    plot.ticks = [(place(tick) or 0, f"{tick:.6g}") for tick in ticks]
    plot.zero = place(0) if zero else None
    for segment, _, by_metric in grid.sections:
        rows = by_metric[metric]
        height = _MARK_HEIGHT * (len(rows) + 1)
        short = segment if len(segment) <= _NAME_LETTERS else f"…{segment[1 - _NAME_LETTERS :]}"
        plot.bands.append({"y": plot.height, "height": height, "name": segment, "short": short})
        for position, (model, row) in enumerate(rows.items(), start=1):
            if row["estimate"] is not None:
                mark = {key: place(row[key]) for key in ("estimate", "low", "high")}
                y = plot.height + _MARK_HEIGHT * position
                text = " ".join(format_result(row))
                plot.marks.append({**mark, "y": y, "model": model, "text": text})
        plot.height += height
    return plot


def _round_ticks(values: Sequence[float]) -> list[float]:
    """Return a few round numbers that enclose the values."""
    low, high = min(values), max(values)
    least_span = max(abs(low), abs(high)) * 1e-4 or 1.0
    rough = max(high / 4 - low / 4, least_span / 4, 1e-300)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= rough)
    first = math.floor(low / step)
    return [step * count for count in range(first, max(math.ceil(high / step), first + 1) + 1)]
