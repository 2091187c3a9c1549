"""How a metric changes with each cell of its summary.

A row's influence value is its weight times the slope at its cell. No metric changes when all
weights are scaled, so influence values sum to zero, and their squares sum to the variance.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._base.threads import map_tasks
from skevalopt._base.warn import silenced
from skevalopt.metrics._catalog import Metric
from skevalopt.metrics._ranking_core import LevelRange
from skevalopt.metrics._totals import ClassTotals

# The gradient of a count metric takes time in the square of the number of classes.
MAX_GRADIENT_CLASSES = 5_000
_STEP = 1e-30
_CELLS_AT_ONCE = 1 << 18


def gradient_of(formula: Callable[[Array], Any], sums: Array, sizes: Array | None = None) -> Array:
    """Return the formula's slope in each sum that has terms, exact to rounding, by complex steps.

    Terms of both signs can cancel, so such sums need the `sizes` of their terms.
    """
    flat, slopes = sums.ravel(), np.zeros(sums.size)
    sizes = np.abs(flat if sizes is None else sizes.ravel())
    filled = np.flatnonzero(sizes)
    width = _CELLS_AT_ONCE // sums.size + 1
    for start in range(0, len(filled), width):
        cells = filled[start : start + width]
        steps = _STEP * sizes[cells]
        stepped = np.repeat(flat[:, None].astype(complex), len(cells), axis=1)
        stepped[cells, np.arange(len(cells))] += 1j * steps
        with silenced(), np.errstate(all="ignore"):
            slopes[cells] = np.imag(formula(stepped.reshape(*sums.shape, -1))) / steps
    return slopes.reshape(sums.shape)


def count_formula(metric: Metric, labels: Array, **defaults: Any) -> Callable[[Array], Any]:
    """Return the metric as a function of per-class counts."""
    options = {**defaults, **metric.options}
    return lambda counts: metric.formula(ClassTotals(counts, labels), **options)


def count_slopes(gradient: Array, true: Array, predicted: Array) -> Array:
    """Return the slope of rows in these class positions, from that of the per-class counts."""
    by_tp, by_fp, by_fn = gradient.T
    return np.where(true == predicted, by_tp[true], by_fn[true] + by_fp[predicted])


def loss_formula(metric: Metric) -> Callable[[Array], Any]:
    """Return the metric as a function of (weighted loss, weight)."""
    return lambda sums: (sums[0] / sums[1]) ** metric.power


def area_gradients(
    name: str,
    ranges: Sequence[LevelRange],
    positive: float,
    negative: float,
    estimate: float,
    slopes_below: tuple[float, float] = (0.0, 0.0),
) -> Callable[[int], Array]:
    """Return a function from a range's position to its levels' (negative, positive) slopes.

    `positive`, `negative` and `estimate` are those of all the data. If more levels follow these
    ranges, average precision needs the sum of their `precision_slopes` as `slopes_below`.
    """
    if name == "roc_auc":
        return lambda i: (
            ranges[i].table().roc_gradient(ranges[i].tp, ranges[i].fp, positive, negative, estimate)
        )
    own = map_tasks(lambda part: part.levels.precision_slopes(part.tp, part.fp), ranges)
    below = np.cumsum([slopes_below, *own[:0:-1]], axis=0)[::-1]

    def precision_gradient(i: int) -> Array:
        part, (by_tp, by_fp) = ranges[i], below[i]
        return part.table().precision_gradient(part.tp, part.fp, by_tp, by_fp, positive, estimate)

    return precision_gradient


def delong_factors(n_positive: float, n_negative: float) -> Array:
    """Return the (negative, positive) factors on AUC's slopes that give DeLong's variance."""
    return np.array(
        [math.sqrt(n / (n - 1)) if n > 1 else math.nan for n in (n_negative, n_positive)]
    )
