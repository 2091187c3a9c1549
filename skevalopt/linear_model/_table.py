"""What is learned from X and the rows' weights alone, so that many fits can share it."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.threads import map_chunks
from skevalopt._kernels import descent, moments
from skevalopt.linear_model._features import (
    LARGEST_VALUE,
    Matrix,
    check_values,
    dense_rows,
    is_lazy,
    raise_too_large,
)

EXTREME_RATIO = 100  # A value this many times further out than usual slows descent.
_CHUNK_VALUES = 1 << 21
_WEIGHT_RANGE = 1e100
_SAMPLE_ROWS = 128
_SAMPLE_VALUES = 1 << 16


class Moments(NamedTuple):
    """Weighted statistics of each column."""

    n_rows: int
    weight: float
    mean: Floats
    variance: Floats
    reach: Floats  # the largest distance of a value from the column's origin
    origin: Floats  # a value of the column, or 0 where lazy updates cannot centre it

    def then(self, later: "Moments") -> "Moments":
        """Return the statistics of these rows and the later ones together."""
        share = later.weight / (later.weight + self.weight)
        gap = later.mean - self.mean
        return Moments(
            self.n_rows + later.n_rows,
            self.weight + later.weight,
            self.mean + share * gap,
            (1 - share) * (self.variance + share * gap**2) + share * later.variance,
            np.maximum(np.maximum(self.reach, later.reach), abs(later.origin - self.origin)),
            later.origin,
        )


class Extreme(NamedTuple):
    column: int
    ratio: float  # the distance of its furthest value over the usual distance


class Table:
    """X with a weight for each row. Each statistic is computed when it is first asked for."""

    def __init__(self, X: Matrix, weights: Floats | None, lazy: bool | None = None) -> None:
        self.X, self.weights = X, weights
        self.lazy = is_lazy(X) if lazy is None else lazy
        self.learnt: dict[Any, Any] = {}  # what other modules derive from this table alone

    @cached_property
    def moments(self) -> Moments:
        """The columns' statistics, from one read of X that refuses values that are not finite."""
        X, weights, n_rows = self.X, self.weights, self.X.shape[0]
        with np.errstate(over="ignore"):
            weight = float(n_rows if weights is None else weights.sum())
        if not 1 / _WEIGHT_RANGE <= weight / n_rows <= _WEIGHT_RANGE:
            raise ValueError(
                f"sample_weight, times any class_weight, has the mean {weight / n_rows:.3g}, "
                f"outside {1 / _WEIGHT_RANGE:g} to {_WEIGHT_RANGE:g}; divide it and alpha by a "
                "common factor."
            )
        first = 0 if weights is None else int(weights.argmax())
        if self.lazy:
            origin, stored = np.zeros(X.shape[1]), slice(*X.indptr[first : first + 2])
            origin[X.indices[stored]] = X.data[stored] * moments.full_columns(X)[X.indices[stored]]
        else:
            origin = dense_rows(X, slice(first, first + 1))[0]
        with np.errstate(all="ignore"):
            total, squares, reach = self._column_sums(origin)
            largest = reach.max() + max(origin.max(), -origin.min())
            if not (np.isfinite(squares.sum()) and largest <= LARGEST_VALUE):
                check_values(X)
                raise_too_large("X")
        reach, offset = np.ascontiguousarray(reach), total / weight
        variance = np.maximum(squares / weight - offset**2, 0)
        return Moments(n_rows, weight, origin + offset, variance, reach, origin)

    def _column_sums(self, origin: Floats) -> Array:
        X = self.X
        n_rows, n_columns = X.shape
        # Each chunk has sums of its own, so few chunks keep memory independent of the rows.
        if self.lazy:
            n_chunks = 2 if X.nnz > max(_CHUNK_VALUES, 16 * n_columns) else 1
            task, chunk_rows = _sparse_sums, -(-n_rows // n_chunks)
        else:
            task = moments.dense_sums
            chunk_rows = max(_CHUNK_VALUES // n_columns, n_rows // 256, 256)
        parts = map_chunks(partial(task, X, self.weights, origin), n_rows, chunk_rows)
        sums = parts[0]
        for part in parts[1:]:
            sums[:2] += part[:2]
            np.maximum(sums[2], part[2], out=sums[2])
        return sums

    @cached_property
    def extreme(self) -> Extreme:
        """The column whose furthest value is the most unlike its usual ones.

        Such a value sets its column's scale and the step size, yet a row far from the boundary
        hardly bends the loss. The other rows then move so slowly that descent looks settled.
        """
        if self.lazy:
            usual, full = self._usual_stored_sizes(), np.flatnonzero(self.moments.origin)
            if len(full):
                usual[full] = self._usual_distances(full)
        else:
            usual = self._usual_distances()
        reach = self.moments.reach
        ratios = np.divide(reach, usual, out=np.zeros(len(usual)), where=usual > 1e-160)
        return Extreme(int(ratios.argmax()), float(ratios.max()))

    def _usual_distances(self, columns: Array | None = None) -> Floats:
        """Return each column's median distance from its median, in a sample of rows."""
        rows = np.unique(sample_rows(self.X.shape[0], self.weights, _SAMPLE_ROWS))
        sample = dense_rows(self.X, rows, columns)
        distances = np.sort(abs(sample - np.median(sample, axis=0)), axis=0)
        # Ties with the median are left out: a rare flag or count is not an extreme value.
        middle = len(sample) - 1 - np.count_nonzero(distances, axis=0) // 2
        return distances[middle, np.arange(sample.shape[1])]

    def _usual_stored_sizes(self) -> Floats:
        """Return the geometric mean size of each column's stored values, which needs no sort."""
        X, (n_rows, n_columns) = self.X, self.X.shape
        size = max(_SAMPLE_ROWS, _SAMPLE_VALUES // (X.nnz // n_rows + 1))
        sample = X[np.unique(sample_rows(n_rows, self.weights, size))]
        sizes = abs(sample.data).astype(np.float64)
        columns, logs = sample.indices[sizes > 0], np.log(sizes[sizes > 0])
        counts = np.bincount(columns, minlength=n_columns)
        # A column of which the sample has few values is taken to be like all the others.
        usual, known = np.full(n_columns, np.exp(logs.mean()) if len(logs) else 0.0), counts >= 3
        usual[known] = np.exp(np.bincount(columns, logs, n_columns)[known] / counts[known])
        return usual


def _sparse_sums(X: Matrix, weights: Floats | None, origin: Floats, start: int, stop: int) -> Array:
    sums = descent.aligned_zeros(X.shape[1], 4)
    sums[:, 3] = origin
    n_rows = max(1, 8 * _CHUNK_VALUES * X.shape[0] // max(X.nnz, 1))  # between looks for Ctrl-C
    for first in range(start, stop, n_rows):
        moments.add_sparse_sums(X, weights, sums, first, min(first + n_rows, stop))
    return sums.T[:3]


def sample_rows(n_rows: int, weights: Floats | None, size: int) -> Array:
    """Return about `size` rows, drawn in proportion to their weights; the same ones every time."""
    if weights is None and n_rows <= size:
        return np.arange(n_rows)
    size = min(size, 4 * n_rows)
    places = (np.arange(size) + np.random.default_rng(0).random(size)) / size
    if weights is None:
        return np.minimum((places * n_rows).astype(np.int64), n_rows - 1)
    cumulative = np.cumsum(weights)
    return np.minimum(np.searchsorted(cumulative, places * cumulative[-1]), n_rows - 1)
