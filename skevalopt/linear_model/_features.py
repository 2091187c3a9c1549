"""The feature matrix: checked, and in a form that the kernels read."""

from typing import Any, NoReturn

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.utils.validation import validate_data

from skevalopt._base.arrays import Array, Floats, check_finite

Matrix = Any  # a C-ordered array or a CSR matrix, of float32 or float64

LARGEST_VALUE = 1e140  # Sums of squares must stay finite.
_BLOCK_VALUES = 1 << 17


def as_features(model: Any, X: Any, *, reset: bool, order: str | None = "C") -> Matrix:
    """Return X for the kernels, and record or check its column names. NaN is found later."""
    if issparse(X):
        _check_structure(X)
    elif np.ma.is_masked(X):
        raise ValueError("X has masked values; remove or fill them.")
    X = validate_data(
        model,
        X,
        reset=reset,
        accept_sparse="csr",
        dtype=[np.float64, np.float32],
        order=order,
        ensure_all_finite=False,
    )
    if not issparse(X):
        return np.require(X, requirements="A")
    index_type = np.int32 if X.indices.dtype == X.indptr.dtype == np.int32 else np.int64
    readable = csr_array(X.shape, dtype=X.dtype)  # The constructor would narrow, and so copy.
    readable.data = np.require(X.data, requirements=["C", "A"])
    readable.indices = np.require(X.indices, index_type, ["C", "A"])
    readable.indptr = np.require(X.indptr, index_type, ["C", "A"])
    return readable


def _check_structure(X: Any) -> None:
    """Refuse a compressed matrix that points outside itself; SciPy does not look."""
    if X.format not in ("csr", "csc") or X.ndim != 2:
        return
    n_major, n_minor = X.shape if X.format == "csr" else X.shape[::-1]
    indptr, indices = X.indptr, X.indices
    if not (
        indptr.dtype.kind == indices.dtype.kind == "i"
        and indptr.shape == (n_major + 1,)
        and indices.ndim == X.data.ndim == 1
        and indptr[0] == 0
        and indptr[-1] <= min(len(indices), len(X.data))
        and (indptr[1:] >= indptr[:-1]).all()
    ):
        raise ValueError(
            f"X.indptr must be {n_major + 1} integers that rise from 0 to the number of stored "
            "values, and it is not; build the sparse matrix again."
        )
    stored = indices[: indptr[-1]]
    if len(stored) and not 0 <= stored.min() <= stored.max() < n_minor:
        raise ValueError(
            f"X.indices runs from {stored.min()} to {stored.max()}, outside 0 to {n_minor - 1}; "
            "build the sparse matrix again with the right shape."
        )


def check_values(X: Matrix) -> None:
    """Refuse NaN and infinity, naming the row."""
    if not issparse(X):
        check_finite(X, "X")
    elif not (finite := np.isfinite(X.data[: X.nnz])).all():
        row = int(np.searchsorted(X.indptr, finite.argmin(), side="right")) - 1
        raise ValueError(f"X contains NaN or infinity at row {row}; remove or replace it.")


def raise_too_large(name: str) -> NoReturn:
    """Refuse finite values whose squares overflow."""
    raise ValueError(f"{name} has values beyond ±{LARGEST_VALUE:g}; change their unit.")


def is_lazy(X: Matrix) -> bool:
    """Say whether X is so sparse that a step should touch only the stored columns."""
    return issparse(X) and X.shape[1] > 32 + 16 * X.nnz / X.shape[0]


def dense_rows(X: Matrix, rows: Array | slice) -> Array:
    """Return a float64 copy of some rows."""
    return X[rows].astype(np.float64).toarray() if issparse(X) else X[rows].astype(np.float64)


def linear_outputs(X: Matrix, model: tuple[Floats, Floats], rows: Array | None = None) -> Floats:
    """Return ``X[rows] @ coef.T + intercept`` in float64, without a float64 copy of all of X."""
    coef, intercept = model
    if rows is None and X.dtype == np.float64:
        return X @ coef.T + intercept
    outputs = np.empty((X.shape[0] if rows is None else len(rows), len(coef)))
    columns = np.ascontiguousarray(coef.T)
    size = max(1, _BLOCK_VALUES * X.shape[0] // max(X.size, 1))
    for start in range(0, len(outputs), size):
        span = slice(start, start + size)
        outputs[span] = X[span if rows is None else rows[span]] @ columns + intercept
    return outputs
