"""The shape of the scaled rows, which sets the batch size and the directions of the steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import ThreadpoolController

from skevalopt._base.arrays import Array, Floats
from skevalopt._kernels import descent
from skevalopt.linear_model._coordinates import Coordinates, sample_rows
from skevalopt.linear_model._features import Matrix, dense_rows
from skevalopt.linear_model._losses import LOSSES
from skevalopt.linear_model._options import Options

MAX_DECORRELATED_COLUMNS = 512
_MIN_DECORRELATED_EPOCHS = 50  # A shorter run does not repay the two extra passes.
_USUAL_BATCH = 32
_BLOCK_VALUES = 1 << 16
_TINY = 1e-290

_thread_pools = cache(ThreadpoolController)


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
    basis: Floats | None  # steps along its rows are uncorrelated


def plan_steps(
    X: Matrix,
    weights: Floats | None,
    coordinates: Coordinates,
    options: Options,
    *,
    lazy: bool,
    streaming: bool,
) -> Plan:
    """Measure the rows, and choose the batch size and whether to decorrelate the columns."""
    n_rows, n_columns = X.shape
    usual = 1 if lazy else int(np.clip(n_rows // 16, 1, _USUAL_BATCH))
    batch_size = min(options.batch_size or usual, n_rows)
    if (
        options.precondition
        and not (lazy or streaming or options.l1)
        and n_columns <= MAX_DECORRELATED_COLUMNS
        and (options.tol is not None or options.max_iter >= _MIN_DECORRELATED_EPOCHS)
    ):
        with _one_blas_thread():
            if plan := _decorrelated_plan(X, weights, coordinates, options, usual):
                return plan

    row_size = X.nnz // n_rows + 1 if lazy else n_columns
    size = max(64, min(1024, _BLOCK_VALUES // row_size), min(batch_size, (1 << 19) // row_size))
    rows = sample_rows(n_rows, weights, size)
    sample = _lazy_sample(X, rows, coordinates) if lazy else _scaled(X, rows, coordinates)
    norms = np.asarray((sample * sample).sum(axis=1)).ravel() + _TINY
    mean_weight, row_weights = 1.0, np.ones(1)
    if weights is not None:
        mean_weight = float(weights.mean()) / coordinates.mean_weight
        row_weights = weights[rows] / coordinates.mean_weight
    geometry = Geometry(
        norm=mean_weight * float(norms.mean()),
        heavy_norm=float((row_weights * norms * (norms / norms.sum())).sum()),
        top=mean_weight * _top_eigenvalue(sample) if batch_size > 1 else 0.0,
        entries=max(1, sample.size / len(rows)),
        columns=max(1, np.count_nonzero(coordinates.scale)) if lazy else sample.shape[1],
    )
    if options.batch_size is None and batch_size > 1:
        # Beyond this, a larger batch allows no larger step, and only makes the steps fewer.
        batch_size = int(np.clip(2 * geometry.heavy_norm / (geometry.top + _TINY), 1, batch_size))
    return Plan(geometry, batch_size, None)


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Keep the rounding of matrix products the same for any number of threads."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


def _scaled(X: Matrix, rows: Array | slice, coordinates: Coordinates) -> Floats:
    """Return rows as the kernel reads them, with the intercept's column last."""
    block, n = dense_rows(X, rows), X.shape[1]
    scaled = np.empty((len(block), n + 1))
    np.multiply(block, coordinates.scale[:n], out=scaled[:, :n])
    scaled[:, n] = 0
    scaled += coordinates.shift[: n + 1]
    return scaled


def _lazy_sample(X: Matrix, rows: Array, coordinates: Coordinates) -> Matrix:
    """Return the same as `_scaled`, but sparse and without the columns that the rows lack."""
    block = X[rows]
    values = block.data * coordinates.scale[block.indices] + coordinates.shift[block.indices]
    used, columns = np.unique(block.indices, return_inverse=True)
    ends = block.indptr[1:]
    return csr_array(
        (
            np.insert(values, ends, coordinates.shift[X.shape[1]]),
            np.insert(columns, ends, len(used)),
            block.indptr + np.arange(len(rows) + 1),
        ),
        shape=(len(rows), len(used) + 1),
    )


def _top_eigenvalue(sample: Matrix) -> float:
    """Estimate the largest eigenvalue of the sample's Gram matrix by power iteration."""

    def times(matrix: Matrix, vector: Floats) -> Floats:
        is_dense = isinstance(matrix, np.ndarray)  # einsum, unlike BLAS, uses no threads.
        return np.einsum("ij,j->i", matrix, vector) if is_dense else matrix @ vector

    vector = np.cos(np.arange(sample.shape[1]) ** 2.0) + 0.5
    for _ in range(8):
        vector /= abs(vector).max() + _TINY
        length = np.square(vector).sum()
        outputs = times(sample, vector)
        vector = times(sample.T, outputs)
    return float(np.square(outputs).mean() / (length + _TINY))


def _blocks(
    X: Matrix, weights: Floats | None, coordinates: Coordinates, rows: Array | None = None
) -> Iterator[Floats]:
    """Yield scaled rows: all of them times the roots of their weights, or the sampled `rows`."""
    size = _BLOCK_VALUES // X.shape[1]
    for start in range(0, X.shape[0] if rows is None else len(rows), size):
        span = slice(start, start + size)
        block = _scaled(X, span if rows is None else rows[span], coordinates)
        if rows is None and weights is not None:
            block *= np.sqrt(weights[span] / coordinates.mean_weight)[:, None]
        yield block


def _decorrelated_plan(
    X: Matrix, weights: Floats | None, coordinates: Coordinates, options: Options, usual: int
) -> Plan | None:
    """Return a plan that steps along uncorrelated directions, if that is worth its cost."""
    n_rows, n = X.shape[0], X.shape[1] + 1
    ridge = coordinates.l2 * coordinates.scale[:n] ** 2 / LOSSES[options.loss].settled_curvature

    def spectrum(rows: Array | None) -> tuple[Floats, Floats]:
        gram = sum(block.T @ block for block in _blocks(X, weights, coordinates, rows))
        size = n_rows if rows is None else len(rows)
        values, vectors = np.linalg.eigh(gram / size + np.diag(ridge))
        real = values > 1e-13 * values[-1]  # The rest is rounding error: no step goes there.
        return values[real], vectors[:, real]

    size = max(2048, 8 * n)
    rows = sample_rows(n_rows, weights, size) if n_rows > size else None
    values, vectors = spectrum(rows)
    batch_size = min(options.batch_size or max(usual, min(n, n_rows // 8)), n_rows)
    step_cost = 1 + n / batch_size
    if len(values) == 0 or values[-1] < 5 * step_cost * values[0]:
        return None
    if rows is not None:
        values, vectors = spectrum(None)
    # Of all bases that whiten, the symmetric one stays closest to the user's columns.
    basis = (vectors / np.sqrt(values)) @ vectors.T
    unused = (coordinates.scale[:n] == 0) & (coordinates.shift[:n] == 0)
    basis[unused] = basis[:, unused] = 0

    # Whitening can make a few rows very long, so a sample will not do here.
    norms = np.concatenate(
        [np.square(block @ basis).sum(axis=1) for block in _blocks(X, weights, coordinates)]
    )
    heavy_norm = max(np.square(norms).sum() / (norms.sum() + _TINY), norms.max() / 3)
    if options.batch_size is None:
        batch_size = max(batch_size, int(min(heavy_norm / 2, n_rows // 16)))
    padded = descent.aligned_zeros(len(coordinates.scale), len(coordinates.scale))
    padded[:n, :n] = basis
    return Plan(Geometry(float(norms.mean()), float(heavy_norm), 1.0, n, n), batch_size, padded)
