"""A few exact points of each model's curves, kept for the HTML page."""

from dataclasses import replace
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._summaries import Ranking, Sweep, SweepFormula
from skevalopt.metrics import CATALOG, curve_of_bins, precisions
from skevalopt.offline._findings import Curves
from skevalopt.offline._plan import Plan
from skevalopt.stats import Cell

_POINTS = 400
# Where ranges are so many that their ends draw a smooth line, only the steep start needs more.
_MANY_RANGES = 64
_STEEP_SHARE = 0.1


class _Points(SweepFormula):
    """Rows of (tp, fp) at evenly spaced levels."""

    def piece(self, order: Ranking) -> Array:
        points, total_weight = [], order.positive + order.negative
        for part in order.ranges:
            share = (part.positive + part.negative) / total_weight
            if share * _MANY_RANGES < 1 and part.tp + part.fp > _STEEP_SHARE * total_weight:
                points.append(np.array([[part.tp + part.positive, part.fp + part.negative]]))
                continue
            part.levels.write(*(weights := np.empty((2, part.n_levels))))
            step = max(1, part.n_levels // (1 + int(share * _POINTS)))
            sums = np.add.reduceat(weights, np.arange(0, part.n_levels, step), axis=1)
            points.append(sums.cumsum(axis=1).T + np.array([part.tp, part.fp]))
        return np.concatenate(points)

    def join(self, pieces: list[Array]) -> Array:
        return np.concatenate(pieces)


def curve_cells(plan: Plan) -> dict[tuple[str, str], Cell]:
    """Return the cells of each model's "points", if its scores are sorted anyway, and "bins"."""
    bins: Any = CATALOG["calibration_error"].bind([0, 1], [0, 1])
    cells = {}
    for (name, _), cell in zip(plan.names, plan.cells, strict=True):
        # A metric with a pos_label of its own may take the other class for positive.
        table = cell.source.truth_table
        positive = 1 if table is None else table.argmax()
        if cell.statistic.summary == Sweep(1) and positive == plan.positive:
            points = replace(cell.statistic, formula=_Points())
            cells[name, "points"] = Cell(cell.source, points, is_curve=True)
    for name, source in plan.calibrated.items():
        if (name, "points") in cells or source.truth != "label":
            cells[name, "bins"] = Cell(source, replace(bins, formula=curve_of_bins), is_curve=True)
    return cells


def make_curves(points: Array | None, bins: tuple[Array, Array] | None) -> Curves:
    """Return the curves from the points of all ranges, in order, and from the bins."""
    calibration = bins and (bins[1], bins[0])
    if points is None:
        return Curves(None, None, calibration)
    tp, fp = points[points.any(axis=1)].T
    with np.errstate(invalid="ignore"):
        recall, false_rate = np.r_[0, tp] / tp[-1], np.r_[0, fp] / fp[-1]
    # Steps, as average precision counts them: a line between thresholds would flatter.
    steps = recall.repeat(2)[1:-1], precisions(tp, fp).repeat(2)
    return Curves((false_rate, recall), steps, calibration)
