"""Exact weighted quantiles of one number a row.

A quantile is the mean of the two values on either side of its share of the weight. They differ only
where that share ends exactly between two rows, as for the median of an even number of rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.threads import map_chunks
from skevalopt._kernels.order import selection
from skevalopt._summaries._protocol import Draws, Summary
from skevalopt._summaries._ranking import Place, Steps
from skevalopt._summaries._redrawn import SortedDraws
from skevalopt._summaries._routing import ordered_by
from skevalopt._summaries._rows import Rows
from skevalopt._summaries._shards import Shards
from skevalopt._summaries._sums import RowFunction, refuse_overflow

# Sums of weights that differ by less than this share are taken to be equal.
_ROUNDING = 1e-12
_SAMPLE_ROWS, _CHUNK_ROWS = 1 << 15, 1 << 17
# A sample brackets the quantile within this many standard errors. A miss costs only time.
_BRACKET_ERRORS = 4


def _depths(share: float, weight: Any) -> Floats:
    """Return the weight at or above each of the two values, shaped (2, scope)."""
    shares = np.minimum((1 - share) * np.array([[1 - _ROUNDING], [1 + _ROUNDING]]), 1 - _ROUNDING)
    return shares * weight


def quantiles(shards: Shards, values_of: RowFunction, share: float) -> Floats:
    """Return each scope's quantile of `values_of(truth, predicted)`."""
    if len(shards) == 1:
        return shards.total(partial(_in_memory, values_of, share))
    with ordered_by(shards.transform(partial(_as_values, values_of)), "predicted") as ordered:
        weights = np.concatenate(list(ordered.collect(Rows.total_weight)))
        filled, depths = np.flatnonzero(weights), _depths(share, weights.sum())
        ends = weights[filled].cumsum()
        places = np.searchsorted(ends[:-1], depths[:, 0])
        within = depths[:, 0] - np.r_[0, ends][places]
        found = ordered.select(filled[places]).collect(
            lambda rows, depth: _select(rows, np.full((2, 1), depth))[0], within.tolist()
        )
        return np.mean(list(found), axis=0)


def _as_values(values_of: RowFunction, rows: Rows, whole: Rows | None = None) -> Rows:
    values = values_of(rows.truth, rows.predicted)
    if not np.isfinite(values.max()):
        refuse_overflow((whole or rows).truth, (whole or rows).predicted)
    return rows.having({"predicted": values}).only(["predicted", "weight"])


def _select(rows: Rows, depths: Floats) -> Floats:
    return selection.select(rows.predicted, rows.weights, rows.bounds, depths)


def _in_memory(values_of: RowFunction, share: float, rows: Rows) -> Floats:
    depths = _depths(share, rows.total_weight())
    if rows.n_scopes == 1 and rows.size > 4 * _SAMPLE_ROWS:
        above, middle = _bracketed(values_of, share, rows)
        if middle.size and above <= depths[0, 0] <= depths[1, 0] <= above + middle.total_weight():
            return _select(middle, depths - above).mean(axis=0)
    return _select(_as_values(values_of, rows), depths).mean(axis=0)


def _bracketed(values_of: RowFunction, share: float, rows: Rows) -> tuple[float, Rows]:
    """Return the few rows near the quantile, and the weight above them, from one pass."""
    picked = np.random.default_rng(0).integers(rows.size, size=_SAMPLE_ROWS)
    sample = _as_values(values_of, rows.only(["truth", "predicted", "weight"]).take(picked), rows)
    shares = np.array([1 - share]) + np.array([[-0.5], [0.5]]) * _BRACKET_ERRORS / np.sqrt(
        _SAMPLE_ROWS if sample.weights is None else _effective_size(sample.weights)
    )
    ends = _select(sample, shares * sample.total_weight())[:, 0]
    high, low = np.where((shares[:, 0] > 0) & (shares[:, 0] < 1), ends, [np.inf, -np.inf])

    def of_chunk(start: int, stop: int) -> tuple[float, Floats, Any]:
        values = values_of(rows.truth[start:stop], rows.predicted[start:stop])
        weights = None if rows.weights is None else rows.weights[start:stop]
        above, kept = selection.bracket(values, weights, low, high)
        return above, values[kept], None if weights is None else weights[kept]

    above, values, weights = zip(*map_chunks(of_chunk, rows.size, _CHUNK_ROWS), strict=True)
    middle = Rows({"predicted": np.concatenate(values)})
    joined = None if rows.weights is None else np.concatenate(weights)
    return sum(above), middle.having({"weight": joined})


def _effective_size(weights: Floats) -> float:
    scaled = weights / (weights.max() or 1)
    return max(1.0, float(scaled.sum())) ** 2 / max(1.0, float(np.sum(scaled**2)))


@dataclass(frozen=True)
class LossQuantile(Summary):
    """A quantile of one loss a row, at a `share` above 0 and below 1."""

    loss: RowFunction
    share: float

    def of(self, shards: Shards, formulas: Sequence[Any] = ()) -> Floats:
        return quantiles(shards, self.loss, self.share)

    def read(self, state: Floats, formula: None) -> Floats:
        return state

    def values_at(self, shards: Shards, shares: Floats) -> Floats:
        """Return the losses of one scope that have these shares of the weight below them."""
        values, is_inside = shares.copy(), np.isfinite(shares)
        with ordered_by(shards.transform(partial(_as_values, self.loss)), "predicted") as ordered:
            weights = np.concatenate(list(ordered.collect(Rows.total_weight)))
            above = weights.cumsum() - weights
            depths = (1 - shares[is_inside]) * weights.sum()
            found = ordered.collect(_at_depths, [depths - start for start in above])
            values[is_inside] = np.fmax.reduce(list(found))
        return values

    def replicates(self, shards: Shards, state: Floats, formula: None, draws: Draws) -> Floats:
        values = shards.transform(
            lambda rows: _as_values(self.loss, rows).having({"unit": rows.columns["unit"]})
        )
        with ordered_by(values, "predicted") as ordered:
            drawn = ordered.transform(partial(_sorted_draws, draws))
            places: list[Any] = [None]
            if len(ordered) > 1:
                weights = drawn.collect(lambda shard: shard[1].totals()[:2])
                above = np.cumsum([np.zeros((2, draws.count)), *weights], axis=0)
                places = [Place(own, above[-1]) for own in above[:-1]]
            return drawn.total(self._drawn_piece, places)

    def _drawn_piece(self, shard: tuple[Floats, SortedDraws], place: Place | None) -> Floats:
        """Return half of each of the two values that lies in this shard."""
        levels, drawn = shard

        def settle(steps: Steps, replicates: Array, results: Floats, edges: Array) -> Array:
            depths = _depths(self.share, steps.all_positive)[:, None]
            crossings = ((steps.tp < depths) & (depths <= steps.tp + steps.positive)).sum(axis=0)
            unsettled = (crossings > 0) & (edges[1:] - edges[:-1] > 1)
            halves = np.where(unsettled, 0, crossings / 2 * levels.take(edges[:-1], mode="clip"))
            np.add.at(results, replicates, halves.sum(axis=0))
            results[replicates[steps.all_positive == 0]] = np.nan
            return unsettled

        return drawn.search(place, settle)


def _at_depths(rows: Rows, depths: Floats) -> Floats:
    """Return the highest value with each weight at or above it; NaN if the rows weigh less."""
    order = np.argsort(-rows.predicted)
    weights = np.ones(rows.size) if rows.weights is None else rows.weights[order]
    places = np.searchsorted(weights.cumsum(), np.maximum(depths, np.finfo(float).tiny))
    return np.r_[rows.predicted[order], np.nan][places]


def _sorted_draws(draws: Draws, rows: Rows) -> tuple[Floats, SortedDraws]:
    order = rows.having({"truth": np.ones(rows.size, bool)}).ranking(1, keep_rows=True)
    return order.level_arrays()[0], SortedDraws(order, rows.columns["unit"], draws)
