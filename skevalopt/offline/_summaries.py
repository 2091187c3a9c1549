"""Metrics whose summaries add up over blocks: counts, losses and moments.

The formulas are the catalog's. Here a summary of all the rows gives each block's influence values.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._base.threads import map_chunks
from skevalopt._base.warn import silenced
from skevalopt._kernels import losses
from skevalopt.metrics._catalog import Metric
from skevalopt.metrics._counting import count_totals, label_pairs
from skevalopt.metrics._regression import moment_sums
from skevalopt.metrics._totals import ClassTotals
from skevalopt.offline._blocks import Block, count_rows
from skevalopt.offline._plan import Model
from skevalopt.stats._analytic import count_support
from skevalopt.stats._influence import count_formula, count_slopes, gradient_of, loss_formula


@dataclass
class Summary:
    """One model's metric: `settle` the total of `sums`, then read the estimate and influence."""

    model: Model
    metric: Metric
    n_classes: int
    centres: Any = None
    estimate: float = math.nan
    _total: Any = None
    _gradient: Any = None

    def centre_on(self, block: Block) -> "Summary":
        """Take the centres of moments from a block that has weight."""
        if self.metric.summary == "moments":
            self.centres = moment_sums(*self._as_tables(block), block.get("weight"))[0]
        return self

    def sums(self, block: Block) -> Array:
        """Return the summary of a block."""
        weights = block.get("weight")
        if self.metric.summary == "moments":
            return losses.moment_sums(
                *self._as_tables(block), weights, self.centres, 0, count_rows(block)
            )
        if self.metric.summary == "losses":
            return np.hstack(self._losses(block, weights, None))
        pair = label_pairs(block["label"], self.model.predictions(block, self.metric), None)[:2]
        totals = count_totals(*pair, weights)
        sums = np.zeros((self.n_classes, 4))  # The last column marks the classes that occur.
        sums[totals.labels, :3], sums[totals.labels, 3] = totals.counts, 1
        return sums

    def settle(self, total: Array, n_rows: int, *, with_gradient: bool) -> "Summary":
        """Read the metric, and its gradient, from the summary of all the rows."""
        self._total, metric, sizes = total, self.metric, None
        if metric.summary == "counts":
            totals = self._class_totals()
            formula, sums = count_formula(metric, totals.labels), totals.counts
        elif metric.summary == "losses":
            formula, sums = loss_formula(metric), total
        else:
            formula, sums = self._of_moments, total[:, :, 0]
            sizes = np.array([sums[0], np.sqrt(sums[0] * sums[2]), sums[2]])  # Centred sums cancel.
        with silenced(), np.errstate(all="ignore"):
            self.estimate = math.nan if metric.name == "r2" and n_rows < 2 else float(formula(sums))
        if with_gradient and math.isfinite(self.estimate):
            self._gradient = gradient_of(formula, sums, sizes)
            if metric.summary == "counts":
                slopes, self._gradient = self._gradient, np.zeros((self.n_classes, 3))
                self._gradient[totals.labels] = slopes
        return self

    def influence(self, block: Block) -> Array:
        """Return the influence values of a block's rows."""
        gradient, out = self._gradient, np.empty(count_rows(block))
        true, predicted = block["label"], self.model.predictions(block, self.metric)
        weights = block.get("weight")
        if self.metric.summary == "losses":
            self._losses(block, None, out)

        def write(start: int, stop: int) -> None:
            rows = slice(start, stop)
            if self.metric.summary == "counts":
                slopes = count_slopes(gradient, true[rows], predicted[rows])
            elif self.metric.summary == "losses":
                slopes = gradient[0] * out[rows] + gradient[1]
            else:
                centred = np.array([true[rows], true[rows] - predicted[rows]]) - self.centres
                terms = centred * (gradient[1, :, None] + gradient[2, :, None] * centred)
                slopes = gradient[0].sum() + terms.sum(axis=0)
            out[rows] = slopes if weights is None else slopes * weights[rows]

        map_chunks(write, len(out), 1 << 16)
        return out

    def support(self, unit_weight: float) -> float | None:
        """Return how many units the estimate rests on, if it is a rate."""
        if self.metric.summary != "counts":
            return None
        return count_support(self.metric, self._class_totals(), unit_weight)

    def _class_totals(self) -> ClassTotals:
        labels = np.flatnonzero(self._total[:, 3])
        return ClassTotals(self._total[labels, :3], labels)

    def _of_moments(self, sums: Array) -> Any:
        return self.metric.formula(self.centres[:, 0], sums)

    def _as_tables(self, block: Block) -> tuple[Array, Array]:
        return block["label"][:, None], block[self.model.key][:, None]

    def _losses(self, block: Block, weights: Array | None, out: Array | None) -> Any:
        true, predicted = block["label"], block[self.model.key]
        if weights is not None and not weights.any():
            return 0.0, 0.0
        if self.metric.prediction == "value":
            return self.metric.formula(true, predicted, weights, out)
        # The kernel itself: the catalog's formula asks for both classes, which a block may lack.
        loss = losses.Loss.LOGARITHMIC if self.metric.name == "log_loss" else losses.Loss.SQUARED
        arguments = loss, true, 1, predicted, weights, np.finfo(float).eps, out
        parts = map_chunks(lambda a, b: losses.binary_sums(*arguments, a, b)[:2], len(true))
        return np.sum(parts, axis=0) if parts[1:] else parts[0]
