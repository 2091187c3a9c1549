"""Counting, grouping and taking rows, of any container that scikit-learn takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing

from skevalopt._base.arrays import as_array, as_vector, check_length
from skevalopt._base.checks import InvalidOptionError
from skevalopt._base.factorize import as_column, factorize

Rows = NDArray[np.intp]
Split = tuple[Rows, Rows]


def count_rows(data: Any, name: str) -> int:
    """Return the number of rows of an array, table, sparse matrix or list."""
    try:
        return int(data.shape[0]) if getattr(data, "shape", ()) else len(data)
    except TypeError as error:
        raise InvalidOptionError(
            f"{name} must be an array, a table or a list, got {type(data).__name__}."
        ) from error


def as_data(X: Any, y: Any, x_name: str = "X", y_name: str = "y") -> tuple[Any, Any]:
    """Return features and targets of equal length whose rows can be taken."""
    check_length(count_rows(y, y_name), y_name, count_rows(X, x_name), x_name)
    if issparse(X) and X.format not in ("csr", "csc"):
        X = X.tocsr()
    return X, y if hasattr(y, "iloc") else as_array(y, y_name)


def take(data: Any, rows: Rows, axis: int = 0) -> Any:
    """Return the given rows, in the container that they came in."""
    return _safe_indexing(data, rows, axis=axis)


def codes_of(values: Any, name: str) -> Rows:
    """Number the distinct values of a column from 0."""
    return factorize(as_vector(as_column(values, name), name), name)[0]


class Clusters:
    """The rows of each cluster, given each row's cluster number."""

    def __init__(self, codes: Rows, n_clusters: int = 0) -> None:
        self.rows = np.argsort(codes, kind="stable")
        self.sizes = np.bincount(codes, minlength=n_clusters)
        self.starts = np.cumsum(self.sizes) - self.sizes

    def rows_of(self, clusters: Rows) -> Rows:
        """Return the rows of the listed clusters, in that order and with any repeats."""
        sizes = self.sizes[clusters]
        shifts = self.starts[clusters] - (np.cumsum(sizes) - sizes)
        return self.rows[np.repeat(shifts, sizes) + np.arange(sizes.sum())]
