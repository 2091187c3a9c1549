"""Metrics of scores bound to their data: sorted once, then reweighted."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._base.threads import map_tasks
from skevalopt._kernels import resampling
from skevalopt.metrics._curve_formulas import running_totals
from skevalopt.metrics._ranking_core import Ranking, rank
from skevalopt.metrics._sweep import level_arrays
from skevalopt.stats._analytic import Spread
from skevalopt.stats._influence import area_gradients, delong_factors
from skevalopt.stats._statistics import Statistic, reweighted

Columns = tuple[Array, int, Array, Array | None]


class _Ranked(Statistic):
    can_reweight = True

    def __init__(self, columns: Columns, keep_rows: bool) -> None:
        """`columns` are the arguments of `rank`. Only `row_spread` works without `keep_rows`."""
        self.order: Ranking = rank(*columns, keep_rows, "y_pred")
        self.rows: Any = self.order.rows

    @cached_property
    def _cells(self) -> Array:
        parts = self.order.ranges
        return np.concatenate([part.levels.cells(part.level_slice.start) for part in parts])

    def support(self, unit_weight: float) -> float:
        return min(self.order.positive, self.order.negative) / unit_weight


class CurveStatistic(_Ranked):
    """Any formula of the running totals."""

    def __init__(self, formula: Callable[[Array, Array], float], columns: Columns) -> None:
        super().__init__(columns, keep_rows=True)
        self.formula = formula
        self.estimate = float(formula(*running_totals(*level_arrays(self.order)[1:])))

    def replicates(self, units: Array, seed: int, n_resamples: int) -> Array:
        def of_levels(sums: Array) -> list[float]:
            lanes = sums[:, 0].T
            return [self.formula(*running_totals(lane[1::2], lane[::2])) for lane in lanes]

        weights = np.ones(len(units)) if self.order.weights is None else self.order.weights
        n_cells, units = 2 * self.order.n_levels, units[self.rows]
        return reweighted(
            self._cells, weights[:, None], n_cells, units, seed, n_resamples, of_levels
        )


class AreaStatistic(_Ranked):
    """ROC AUC or average precision of two classes."""

    has_influence = True

    def __init__(self, name: str, columns: Columns, *, keep_rows: bool, delong: bool) -> None:
        super().__init__(columns, keep_rows)
        self.name, self.delong = name, delong
        self.estimate = getattr(self.order, name)()

    def _map_influence(self, task: Callable[[Any, Array], Any]) -> list[Any]:
        order = self.order
        totals = order.positive, order.negative
        gradient = area_gradients(self.name, order.ranges, *totals, self.estimate)

        def run(position: int) -> Any:
            slopes = gradient(position)
            if self.delong:
                slopes *= delong_factors(*totals)
            return task(order.ranges[position], slopes)

        return map_tasks(run, range(len(order.ranges)))

    def influence(self) -> Array:
        out = np.empty(len(self.rows))
        self._map_influence(
            lambda part, slopes: part.levels.spread(slopes, self.rows[part.row_slice], out)
        )
        return out

    def row_spread(self) -> Spread:
        def spread(part: Any, slopes: Array) -> Spread:
            out = np.empty(part.row_slice.stop - part.row_slice.start)
            part.levels.spread(slopes, None, out)
            return Spread.of(out)

        return sum(self._map_influence(spread), Spread())

    def replicate_sweeps(self, units: Array, seed: int, n_resamples: int) -> tuple[Array, ...]:
        """Return each replicate's metric, positive weight and negative weight."""
        cells, weights, units = self._cells, self.order.weights, units[self.rows]
        is_precision = self.name == "average_precision"

        def batch(first: int) -> Array:
            state = np.zeros((3, resampling.LANES))
            for part in self.order.ranges:
                rows = part.row_slice
                own = None if weights is None else weights[rows]
                resampling.sweep_areas(
                    cells[rows], own, units[rows], is_precision, seed, first, state
                )
            return state

        batches = map_tasks(batch, range(0, n_resamples, resampling.LANES))
        positive, negative, area = np.concatenate(batches, axis=1)[:, :n_resamples]
        with np.errstate(invalid="ignore"):
            values = area / (positive if is_precision else positive * negative)
        return np.minimum(values, 1), positive, negative

    def replicates(self, units: Array, seed: int, n_resamples: int) -> Array:
        return self.replicate_sweeps(units, seed, n_resamples)[0]


class AveragedAreas(Statistic):
    """The mean area of each class against the rest, or against each other class."""

    has_influence = can_reweight = True

    def __init__(
        self,
        name: str,
        estimate: float,
        classes: Array,
        scores: Array,
        weights: Array | None,
        *,
        pairwise: bool,
        weighted: bool,
    ) -> None:
        self.name, self.estimate, self.pairwise, self.weighted = name, estimate, pairwise, weighted
        self.classes, self.scores = classes, scores
        self.weights = np.ones(len(classes)) if weights is None else weights

    def _areas(self) -> Iterator[tuple[AreaStatistic, Any, Array]]:
        """Yield each area, its rows, and which of those count towards its share."""
        present = np.flatnonzero(np.bincount(self.classes)).tolist()
        for own in present:
            for other in [j for j in present if j != own] if self.pairwise else [None]:
                rows = slice(None) if other is None else np.isin(self.classes, (own, other))
                columns = self.classes[rows], own, self.scores[rows, own], self.weights[rows]
                area = AreaStatistic(self.name, columns, keep_rows=True, delong=False)
                yield area, rows, (columns[0] == own) | self.pairwise

    def _share(self, positive: Any, negative: Any) -> Any:
        return positive + self.pairwise * negative if self.weighted else 1.0

    def influence(self) -> Array:
        out, total = np.zeros(len(self.classes)), 0.0
        for area, rows, counted in self._areas():
            share = self._share(area.order.positive, area.order.negative)
            if share and not math.isnan(area.estimate):
                out[rows] += share * area.influence()
                if self.weighted:
                    out[rows] += self.weights[rows] * counted * (area.estimate - self.estimate)
            total += share
        return out / total

    def support(self, unit_weight: float) -> float:
        sizes = np.bincount(self.classes, self.weights)
        return sizes[sizes > 0].min() / unit_weight

    def replicates(self, units: Array, seed: int, n_resamples: int) -> Array:
        sums, total = np.zeros(n_resamples), np.zeros(n_resamples)
        for area, rows, _ in self._areas():
            values, positive, negative = area.replicate_sweeps(units[rows], seed, n_resamples)
            share = self._share(positive, negative)
            sums += np.where(share == 0, 0, share * values)
            total += share
        with np.errstate(invalid="ignore"):
            return sums / total
