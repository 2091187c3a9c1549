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
        X = _checked_sparse(X)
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


def _checked_sparse(X: Any) -> Any:
    """Refuse a matrix that points outside itself; SciPy looks only when it builds one."""
    if X.ndim != 2:
        raise ValueError(f"X must have rows and columns, but its shape is {X.shape}; reshape it.")
    if X.format == "coo":
        if not X.row.shape == X.col.shape == X.data.shape == (X.data.size,):
            _raise_broken("X.row, X.col and X.data must be vectors of one length")
        _check_indices(X.row, "row", X.shape[0])
        _check_indices(X.col, "col", X.shape[1])
    elif X.format == "dia":
        if X.data.ndim != 2 or X.offsets.shape != X.data.shape[:1]:
            _raise_broken("X.offsets must have one number for each row of X.data")
    elif X.format == "lil":
        lengths = list(map(len, X.rows))
        if len(lengths) != X.shape[0] or lengths != list(map(len, X.data)):
            _raise_broken("X.rows and X.data must have lists of equal lengths, one for each row")
    if X.format in ("dia", "lil", "dok"):
        X = X.tocsr()
    if X.format != "coo":
        _check_compressed(X)
    return X


def _raise_broken(fault: str) -> NoReturn:
    raise ValueError(f"{fault}; build the sparse matrix again.")


def _check_indices(indices: Array, name: str, limit: int) -> None:
    if len(indices) and not 0 <= indices.min() <= indices.max() < limit:
        _raise_broken(
            f"X.{name} runs from {indices.min()} to {indices.max()}, outside 0 to {limit - 1}"
        )


def _check_compressed(X: Any) -> None:
    n_major, n_minor = X.shape[::-1] if X.format == "csc" else X.shape
    if X.format == "bsr":
        if X.data.ndim != 3 or not all(X.blocksize) or np.remainder(X.shape, X.blocksize).any():
            _raise_broken("X.data must hold blocks that tile X")
        n_major, n_minor = n_major // X.blocksize[0], n_minor // X.blocksize[1]
    indptr, indices = X.indptr, X.indices
    if not (
        indptr.dtype.kind == indices.dtype.kind == "i"
        and indptr.shape == (n_major + 1,)
        and indices.ndim == 1
        and (X.data.ndim == 1 or X.format == "bsr")
        and indptr[0] == 0
        and indptr[-1] <= min(len(indices), len(X.data))
        and (indptr[1:] >= indptr[:-1]).all()
    ):
        _raise_broken(
            f"X.indptr must be {n_major + 1} integers that rise from 0 to the number of stored "
            "values, and it is not"
        )
    _check_indices(indices[: indptr[-1]], "indices", n_minor)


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
