"""The geometry of the page's plots, which its template draws as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt.offline._render._summary import Summary

CURVE_SIDE = 280
TIME_WIDTH, TIME_HEIGHT = 330, 150


@dataclass(frozen=True)
class Axis:
    """Round numbers that enclose some values."""

    ticks: list[float]

    @classmethod
    def around(cls, values: Any) -> "Axis":
        known = np.asarray(values)[np.isfinite(values)]
        low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 1.0)
        least_span = max(abs(low), abs(high)) * 1e-4 or 1.0
        rough = max(high / 5 - low / 5, least_span / 5, 1e-300)
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= rough)
        first = math.floor(low / step)
        return cls([step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)])

    def share(self, values: Any) -> Any:
        """Return how far along the axis some values lie, from 0 to 1."""
        return (np.asarray(values, float) - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    @property
    def labels(self) -> list[str]:
        return [f"{tick:,.6g}" for tick in self.ticks]


def curve_plots(summary: Summary, _: int) -> list[list[dict[str, Any]]]:
    """Return the ROC, precision and calibration curves that the report has, as one block."""
    report = summary.report
    calibration = "Calibration", "Mean predicted probability", "Share of positives"
    if len(report._numbers.classes) > 2:
        calibration = "Calibration of the top class", "Its mean probability", "Share that is right"
    plots = []
    for kind, title, x_title, y_title in [
        ("roc", "ROC", "False positive rate", "True positive rate"),
        ("precision_recall", "Precision and recall", "Recall", "Precision"),
        ("calibration", *calibration),
    ]:
        lines = {
            model: _points(*getattr(curves, kind))
            for model, curves in report._numbers.curves.items()
            if getattr(curves, kind) is not None
        }
        if lines:
            plots.append({"kind": kind, "title": title, "x": x_title, "y": y_title, "lines": lines})
    return [plots] if plots else []


def _points(xs: Floats, ys: Floats) -> list[tuple[float, float]]:
    return [
        (round(x * CURVE_SIDE, 1), round((1 - y) * CURVE_SIDE, 1))
        for x, y in zip(xs.tolist(), ys.tolist(), strict=True)
        if math.isfinite(x + y)
    ]


def time_plot(
    periods: Sequence[str], models: Sequence[str], values: Floats, is_apart: Array, outcomes: Any
) -> dict[str, Any]:
    """Return a line and a band a model. `values` holds estimate, low and high by period and model.

    Periods that are set apart are hollow points beside the line, unless little else is left.
    `outcomes` is None for results; for differences it marks the clear ones, and adds a zero line.
    """
    is_defined = np.isfinite(values[:, :, 0])
    is_sound = is_defined & ~is_apart
    on_line = is_sound if is_sound.sum() >= is_defined.sum() / 2 else is_defined
    extent = [*values[is_sound].ravel(), *values[on_line, 0]] + [0.0] * (outcomes is not None)
    axis, times = Axis.around(extent), np.array([_start_of(name) for name in periods], float)
    xs = (TIME_WIDTH * (times - times[0]) / (times[-1] - times[0])).round(1)
    ys = (TIME_HEIGHT * (1 - axis.share(values))).round(1)
    lines = []
    for place, model in enumerate(models):
        (middle, lower, upper), drawn = ys[:, place].T, on_line[:, place]
        banded = is_sound[:, place] & np.isfinite(lower + upper)
        runs = np.split(np.arange(len(xs)), np.flatnonzero(np.diff(banded)) + 1)
        bands = (
            _path(np.r_[xs[run], xs[run][::-1]], np.r_[lower[run], upper[run][::-1]]) + "Z"
            for run in runs
            if banded[run[0]]
        )
        tones = np.where(is_apart[:, place], "hollow", "")
        if outcomes is not None:
            tones = np.where(
                tones == "", np.take(["", "better", "worse"], outcomes[:, place]), tones
            )
        marked = np.flatnonzero((tones != "") & (middle >= 0) & (middle <= TIME_HEIGHT))
        marks = [(xs[i], middle[i], tones[i], periods[i]) for i in marked.tolist()]
        line = _path(xs[drawn], middle[drawn])
        lines.append({"model": model, "line": line, "band": "".join(bands), "marks": marks})
    # A date in the middle is left out if it would run into one at an end.
    off_centre = abs(xs / xs[-1] - 0.5)
    named = [0, *[int(off_centre.argmin())] * bool(off_centre.min() < 0.08), len(xs) - 1]
    heights = (TIME_HEIGHT * (1 - axis.share(axis.ticks))).round(1)
    return {
        "lines": lines,
        "levels": list(zip(heights, axis.labels, strict=True)),
        "dates": [(xs[i], periods[i]) for i in named],
        "zero": None if outcomes is None else round(TIME_HEIGHT * (1 - float(axis.share(0))), 1),
    }


def _start_of(period: str) -> int:
    year, _, quarter = period.partition("-Q")
    start = f"{year}-{3 * int(quarter) - 2:02}" if quarter else period
    return int(np.datetime64(start, "h" if ":" not in start else "m").astype("M8[h]").astype(int))


def _path(xs: Floats, ys: Floats) -> str:
    points = "L".join(f"{x} {y}" for x, y in zip(xs.tolist(), ys.tolist(), strict=True))
    return points and f"M{points}"
