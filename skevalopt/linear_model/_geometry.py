"""The shape of the scaled rows, which sets the batch size and the directions of the steps."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from skevalopt._base.arrays import Floats
from skevalopt._base.blas import one_blas_thread
from skevalopt.linear_model._coordinates import Coordinates
from skevalopt.linear_model._features import Matrix
from skevalopt.linear_model._options import Options
from skevalopt.linear_model._table import Table, sample_rows
from skevalopt.linear_model._target import Target
from skevalopt.linear_model._whitening import Basis, ScaledTable

TINY = 1e-290  # added to divisors that may be zero
_MIN_DECORRELATED_EPOCHS = 50  # A shorter run does not repay the extra passes.
_USUAL_BATCH = 32
_SAMPLE_VALUES = 1 << 16


class Geometry(NamedTuple):
    """Measures of the weighted rows, as the update rule sees them."""

    norm: float  # the mean squared length of a row
    heavy_norm: float  # the same with long rows counting for more: it limits a step on one row
    top: float  # the largest eigenvalue of the Gram matrix: it limits a step on all rows
    entries: float  # the values that a row stores
    columns: float  # the columns in use


class Plan(NamedTuple):
    geometry: Geometry
    batch_size: int
    basis: Floats | None = None  # the matrix of a `Basis`
    flattest: float = np.inf  # the smallest eigenvalue, where it is known and not evened out


def plan_steps(
    table: Table,
    target: Target,
    coordinates: Coordinates,
    options: Options,
    *,
    streaming: bool,
    unread: int,
) -> Plan:
    """Measure the rows, and choose the batch size and whether to decorrelate the columns.

    A stream may have seen more columns than this chunk holds: `unread` more.
    """
    X, weights, lazy = table.X, table.weights, table.lazy
    n_rows, n = X.shape[0], X.shape[1] + 1
    usual = 1 if lazy else int(np.clip(n_rows // 16, 1, _USUAL_BATCH))
    flattest = np.inf
    long_run = options.tol is not None or options.max_iter >= _MIN_DECORRELATED_EPOCHS
    if options.precondition and long_run and not (lazy or streaming):
        ridge = target.l2 * coordinates.scale[:n] ** 2 / options.loss.settled_curvature
        scaled = ScaledTable(X, weights, target.mean_weight, coordinates, ridge)
        wanted = options.batch_size or max(usual, min(scaled.step_cost, n_rows // 8))
        with one_blas_thread():
            values = scaled.spectrum(sampled=True).values
            flattest = float(values.min(initial=np.inf))
            pays = values.max(initial=0) > 5 * (1 + scaled.step_cost / wanted) * flattest
            if pays and not target.l1:  # Exact zeros exist only along the user's own columns.
                return _decorrelated_plan(scaled.basis(), wanted, options.batch_size is None, n)

    batch_size = min(options.batch_size or usual, n_rows)
    geometry = _measure(table, target.mean_weight, coordinates, batch_size)
    geometry = geometry._replace(columns=geometry.columns + unread)
    if options.batch_size is None and batch_size > 1:
        # Beyond this, a larger batch allows no larger step, and only makes the steps fewer.
        batch_size = int(np.clip(2 * geometry.heavy_norm / (geometry.top + TINY), 1, batch_size))
    return Plan(geometry, batch_size, flattest=flattest)


def _decorrelated_plan(basis: Basis, batch_size: int, may_grow: bool, n_columns: int) -> Plan:
    norms = basis.norms
    heavy_norm = float(max(np.square(norms).sum() / (norms.sum() + TINY), norms.max() / 3))
    if may_grow:
        batch_size = max(batch_size, int(min(heavy_norm / basis.top / 2, len(norms) // 16)))
    geometry = Geometry(float(norms.mean()), heavy_norm, basis.top, n_columns, n_columns)
    return Plan(geometry, batch_size, basis.matrix)


def _measure(
    table: Table, unit_weight: float, coordinates: Coordinates, batch_size: int
) -> Geometry:
    """Estimate the geometry from a sample of rows, whose cost is small beside an epoch's."""
    X, weights, lazy = table.X, table.weights, table.lazy
    n_rows = X.shape[0]
    row_size = X.nnz // n_rows + 1 if lazy else X.shape[1]
    size = max(16, min(1024, _SAMPLE_VALUES // row_size))
    size = max(size, min(batch_size, 4 * _SAMPLE_VALUES // row_size))
    rows = sample_rows(n_rows, weights, size)
    if lazy:
        block = X if weights is None and len(rows) == n_rows else X[rows]
        norms, entries = _lazy_norms(block, coordinates), block.nnz / len(rows) + 1
        sample = _lazy_sample(block, coordinates) if batch_size > 1 else None
    else:
        sample = coordinates.scaled_rows(X, rows)
        norms, entries = (sample * sample).sum(axis=1), sample.shape[1]
    norms += TINY
    mean_weight, row_weights = 1.0, np.ones(1)
    if weights is not None:
        mean_weight = float(weights.mean()) / unit_weight
        row_weights = weights[rows] / unit_weight
    return Geometry(
        norm=mean_weight * float(norms.mean()),
        heavy_norm=float((row_weights * norms * (norms / norms.sum())).sum()),
        top=mean_weight * _top_eigenvalue(sample) if batch_size > 1 else 0.0,
        entries=entries,
        columns=max(1, int(np.count_nonzero(coordinates.scale))) if lazy else entries,
    )


def _lazy_values(block: Matrix, coordinates: Coordinates) -> Floats:
    columns = block.indices[: block.nnz]
    return block.data[: block.nnz] * coordinates.scale.take(columns) + coordinates.shift.take(
        columns
    )


def _lazy_norms(block: Matrix, coordinates: Coordinates) -> Floats:
    """Return the squared length of each scaled row."""
    squares = np.append(np.square(_lazy_values(block, coordinates)), 0)
    starts, stops = block.indptr[:-1], block.indptr[1:]
    return np.add.reduceat(squares, starts) * (stops > starts) + coordinates.shift[block.shape[1]]


def _lazy_sample(block: Matrix, coordinates: Coordinates) -> Matrix:
    """Return the same as `scaled_rows`, but sparse and without the columns that the rows lack."""
    n_rows, n_columns = block.shape
    values = _lazy_values(block, coordinates)
    used, columns = np.unique(block.indices[: block.nnz], return_inverse=True)
    ends = block.indptr[1:]
    return csr_array(
        (
            np.insert(values, ends, coordinates.shift[n_columns]),
            np.insert(columns, ends, len(used)),
            block.indptr + np.arange(n_rows + 1),
        ),
        shape=(n_rows, len(used) + 1),
    )


def _top_eigenvalue(sample: Matrix) -> float:
    """Estimate the largest eigenvalue of the sample's Gram matrix by power iteration."""

    def times(matrix: Matrix, vector: Floats) -> Floats:
        is_dense = isinstance(matrix, np.ndarray)  # einsum, unlike BLAS, uses no threads.
        return np.einsum("ij,j->i", matrix, vector) if is_dense else matrix @ vector

    vector = np.cos(np.arange(sample.shape[1]) ** 2.0) + 0.5
    for _ in range(8):
        vector /= abs(vector).max() + TINY
        length = np.square(vector).sum()
        outputs = times(sample, vector)
        vector = times(sample.T, outputs)
    return float(np.square(outputs).mean() / (length + TINY))
