"""The noise in a regression target, estimated from rows with equal or near inputs."""

from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from skevalopt._base.arrays import Floats, as_finite_floats


def neighbor_noise(X_train: Any, y_train: Any, X_test: Any, y_test: Any) -> float:
    """Estimate the variance of y given X, on the training and test rows together."""
    try:
        parts = [_table(X_train, "X_train"), _table(X_test, "X_test")]
    except ValueError as error:
        raise ValueError(
            f"noise='neighbors' needs dense, numeric and finite features, or else pass the "
            f"variance itself as noise. {error}"
        ) from error
    targets = [_table(y_train, "y_train"), _table(y_test, "y_test")]
    # The same rows passed twice would look like repeats without noise.
    n_parts = 1 if all(np.array_equal(train, test) for train, test in (parts, targets)) else 2
    X, y = np.vstack(parts[:n_parts]), np.vstack(targets[:n_parts])

    inputs, cell, sizes = np.unique(X, axis=0, return_inverse=True, return_counts=True)
    cell = cell.ravel()
    means = np.column_stack([np.bincount(cell, column) for column in y.T]) / sizes[:, None]
    partner = np.arange(len(inputs))
    if (alone := sizes == 1).any():
        search = NearestNeighbors(n_neighbors=1).fit(StandardScaler().fit_transform(inputs))
        partner[alone] = search.kneighbors(return_distance=False)[alone, 0]
    # A row lies nearer to a mean that includes it than to the truth, and further from another.
    inflation = np.where(alone, 1 + 1 / sizes[partner], 1 - 1 / sizes)
    return float(np.mean((y - means[partner[cell]]) ** 2 / inflation[cell, None]))


def _table(values: Any, name: str) -> Floats:
    array = as_finite_floats(values, name)
    return array.reshape(len(array), -1)
