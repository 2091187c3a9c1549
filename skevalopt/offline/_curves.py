"""A few exact points of each model's curves, kept for the HTML page."""

from collections.abc import Sequence

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt.metrics._calibration import bin_sums, curve_of_bins
from skevalopt.metrics._curve_formulas import precisions
from skevalopt.metrics._ranking_core import LevelRange
from skevalopt.offline._blocks import Block
from skevalopt.offline._plan import Model
from skevalopt.offline._report import Curves

_POINTS = 400
# Where ranges are so many that their ends draw a smooth line, only the steep start needs more.
_MANY_RANGES = 64
_STEEP_SHARE = 0.1


def curve_points(ranges: Sequence[LevelRange], total_weight: float) -> Array:
    """Return rows of (tp, fp) at evenly spaced levels."""
    points = []
    for part in ranges:
        share = (part.positive + part.negative) / total_weight
        if share * _MANY_RANGES < 1 and part.tp + part.fp > _STEEP_SHARE * total_weight:
            points.append(np.array([[part.tp + part.positive, part.fp + part.negative]]))
            continue
        weights = np.empty((2, part.level_slice.stop - part.level_slice.start))
        part.levels.write(*weights)
        step = max(1, weights.shape[1] // (1 + int(share * _POINTS)))
        sums = np.add.reduceat(weights, np.arange(0, weights.shape[1], step), axis=1)
        points.append(sums.cumsum(axis=1).T + np.array([part.tp, part.fp]))
    return np.concatenate(points)


def calibration_sums(model: Model, block: Block) -> Array | float:
    """Return a block's calibration bins, which add up; 0 if it has no weight."""
    weights = block.get("weight")
    if not model.has_probabilities or (weights is not None and not weights.any()):
        return 0.0
    return bin_sums(block["label"], block[model.key], weights, pos_label=1)


def make_curves(points: Array, bins: Array | float) -> Curves:
    """Return the curves from the points of all ranges, in order."""
    tp, fp = points[points.any(axis=1)].T
    with np.errstate(invalid="ignore"):
        recall, false_rate = np.r_[0, tp] / tp[-1], np.r_[0, fp] / fp[-1]
    # Steps, as average precision counts them: a line between thresholds would flatter.
    steps = recall.repeat(2)[1:-1], precisions(tp, fp).repeat(2)
    calibration = curve_of_bins(bins)[::-1] if isinstance(bins, np.ndarray) else None
    return Curves((false_rate, recall), steps, calibration)
