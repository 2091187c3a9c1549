"""A metric bound to its data, ready to give influence values and bootstrap replicates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from skevalopt._base.arrays import Array
from skevalopt._base.factorize import factorize
from skevalopt._base.labels import Labels, class_indices
from skevalopt._base.threads import CHUNK_ROWS, map_chunks, map_tasks
from skevalopt._base.warn import silenced
from skevalopt._kernels import resampling
from skevalopt.metrics._catalog import Metric
from skevalopt.metrics._counting import count_table, count_totals
from skevalopt.stats._analytic import Spread, count_support, size_sums, unit_weight_of
from skevalopt.stats._influence import (
    MAX_GRADIENT_CLASSES,
    count_formula,
    count_slopes,
    gradient_of,
)

# The sums of a batch of replicates stay below this many numbers, or eight replicates' worth.
_BATCH_CELLS = 1 << 20
_SMALL_TABLE_CLASSES = 256


class Statistic:
    """The base knows only the estimate: it is resampled by calling the metric again."""

    has_influence = False
    can_reweight = False

    def __init__(self, estimate: float) -> None:
        self.estimate = estimate

    def influence(self) -> Array:
        """Return each row's influence value."""
        raise NotImplementedError

    def row_spread(self) -> Spread:
        """Return the spread of independent rows."""
        return Spread.of(self.influence())

    def support(self, unit_weight: float) -> float | None:
        """Return how many units the estimate rests on, if it is a rate."""
        return None

    def replicates(self, units: Array, seed: int, n_resamples: int) -> Array:
        """Return the metric under Poisson weights, which rows of one unit share."""
        raise NotImplementedError


def reweighted(
    cells: Array,
    values: Array,
    n_cells: int,
    units: Array,
    seed: int,
    n_resamples: int,
    formula: Callable[[Array], Any],
) -> Array:
    """Apply `formula` to sums shaped (cell, value, replicate), a batch of replicates at a time."""
    width = resampling.LANES if n_cells * values.shape[1] * resampling.LANES <= _BATCH_CELLS else 8

    def batch(first: int) -> Array:
        sums = np.zeros((n_cells, values.shape[1], width))
        for start in range(0, len(cells), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            resampling.add_cells(cells[rows], values[rows], units[rows], seed, first, sums)
        with silenced(), np.errstate(all="ignore"):
            return np.where(sums.any(axis=(0, 1)), formula(sums), np.nan)

    return np.concatenate(map_tasks(batch, range(0, n_resamples, width)))[:n_resamples]


@dataclass
class SumStatistic(Statistic):
    """A formula of sums shaped (cell, value), to which each row adds its weighted `values`."""

    estimate: float
    formula: Callable[[Array], Any]
    values: list[Array]
    weights: Array | None
    cells: Array | None = None
    is_rate: bool = False
    has_influence: bool = True
    can_reweight = True

    def _weighted(self, rows: slice) -> list[Array]:
        weights = self.weights
        return [
            part[rows] if weights is None else part[rows] * weights[rows] for part in self.values
        ]

    def influence(self) -> Array:
        out = np.empty(len(self.values[0]))
        parts = map_chunks(
            lambda a, b: [part.sum() for part in self._weighted(slice(a, b))], len(out)
        )
        sums = np.sum(parts, axis=0)
        sizes = [
            total or np.abs(part if self.weights is None else part * self.weights).max()
            for total, part in zip(sums, self.values, strict=True)
        ]
        slopes = gradient_of(self.formula, sums[None], np.array(sizes))[0]

        def write(start: int, stop: int) -> None:
            terms = zip(slopes, self._weighted(slice(start, stop)), strict=True)
            out[start:stop] = sum(slope * part for slope, part in terms)

        map_chunks(write, len(out))
        return out

    def support(self, unit_weight: float) -> float | None:
        total = len(self.values[0]) if self.weights is None else self.weights.sum()
        return total / unit_weight if self.is_rate else None

    def replicates(self, units: Array, seed: int, n_resamples: int) -> Array:
        cells = np.zeros(len(units), np.int64) if self.cells is None else self.cells
        values = np.column_stack(self._weighted(slice(None)))
        return reweighted(cells, values, cells.max() + 1, units, seed, n_resamples, self.formula)


class GroupMean(SumStatistic):
    """A mean of one bounded value a group: its rows are the groups."""

    def support(self, unit_weight: float) -> float:
        assert self.weights is not None
        return float(self.weights.sum() / unit_weight_of(size_sums(self.weights)))


class CountStatistic(Statistic):
    """A formula of per-class totals."""

    can_reweight = True

    def __init__(
        self,
        metric: Metric,
        estimate: float,
        true: Labels,
        predicted: Labels,
        weights: Array | None,
    ) -> None:
        self.metric, self.estimate, self.weights = metric, estimate, weights
        self.columns = true, predicted
        self.totals = count_totals(true, predicted, weights)
        self.n_classes = len(self.totals.labels)
        self.has_influence = self.n_classes <= MAX_GRADIENT_CLASSES

    def _gradient(self) -> Array:
        return gradient_of(count_formula(self.metric, self.totals.labels), self.totals.counts)

    def _positions(self) -> list[Array]:
        return [class_indices(column, self.totals.labels) for column in self.columns]

    def influence(self) -> Array:
        gradient, (true, predicted) = self._gradient(), self._positions()
        parts = map_chunks(
            lambda a, b: count_slopes(gradient, true[a:b], predicted[a:b]), len(true)
        )
        slopes = np.concatenate(parts)
        return slopes if self.weights is None else slopes * self.weights

    def row_spread(self) -> Spread:
        if self.weights is not None or self.n_classes > _SMALL_TABLE_CLASSES:
            return super().row_spread()
        table = count_table(*self.columns, None)[1]
        squares = count_slopes(self._gradient(), *np.indices(table.shape)) ** 2
        return Spread(int(table.sum()), (table * squares).sum(), (table * squares**2).sum())

    def support(self, unit_weight: float) -> float:
        return count_support(self.metric, self.totals, unit_weight)

    @cached_property
    def cells(self) -> tuple[Array, csr_array]:
        """Each row's (true, predicted) pair, and the map from the pairs to per-class counts."""
        true, predicted = self._positions()
        codes, pairs = factorize(true.astype(np.int64) * self.n_classes + predicted, "y_pred")
        true, predicted = np.divmod(pairs, self.n_classes)
        wrong = np.flatnonzero(true != predicted)
        rows = np.concatenate([3 * true + 2 * (true != predicted), 3 * predicted[wrong] + 1])
        places = rows, np.concatenate([np.arange(len(pairs)), wrong])
        shape = 3 * self.n_classes, len(pairs)
        return codes.astype(np.int64), csr_array((np.ones(len(rows)), places), shape=shape)

    def of_cells(self, sums: Array) -> Array:
        """Return the metric of each column of (pair, replicate) sums."""
        counts, options = (self.cells[1] @ sums).reshape(self.n_classes, 3, -1), self.metric.options
        defaults: dict[str, Any] = {}
        if self.metric.accepts("zero_division"):
            if options.get("average", "binary") in ("binary", "micro"):
                defaults["zero_division"] = np.nan  # A lone 0 / 0 makes the replicate undefined.
            elif options.get("labels") is None:
                # As in a new call of the metric, a class that was not drawn leaves the average.
                weightless = ~self.totals.counts.any(axis=1, keepdims=True)
                defaults["weights"] = counts.any(axis=1) | weightless
        with silenced(), np.errstate(all="ignore"):
            return count_formula(self.metric, self.totals.labels, **defaults)(counts)

    def replicates(self, units: Array, seed: int, n_resamples: int) -> Array:
        codes, to_counts = self.cells
        values = (np.ones(len(codes)) if self.weights is None else self.weights)[:, None]
        return reweighted(
            codes,
            values,
            to_counts.shape[1],
            units,
            seed,
            n_resamples,
            lambda sums: self.of_cells(sums[:, 0]),
        )
