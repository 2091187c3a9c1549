"""Weighted sums of the rows' outer products, on all threads."""

from functools import partial

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.features import Matrix
from skevalopt._base.threads import map_tasks
from skevalopt._kernels import gram
from skevalopt.linear_model._problem import Coordinates

_WORK_A_CALL = 1 << 32  # multiplications between two looks for Ctrl-C
_WORK_A_THREAD = 1 << 23
_PART_VALUES = 1 << 18  # in the partial sums together, unless there are only two
_ENTRY_COST = 40  # of a pair of stored values, in multiplications by BLAS


def reads_entries(X: Matrix, side: int) -> bool:
    """Say whether the stored values alone give the products sooner than dense rows do."""
    return hasattr(X, "nnz") and _ENTRY_COST * (X.nnz / X.shape[0] + 1) ** 2 < side * (side + 40)


def gram_cost(X: Matrix, n_rows: int, side: int) -> float:
    """Return about how many nanoseconds `gram_matrix` takes on one thread."""
    if reads_entries(X, side):
        return n_rows * 0.8 * (X.nnz / X.shape[0] + 4) ** 2 + 4 * side**2
    return n_rows * (side * (0.5 + 0.013 * side) + 10) + 2 * side**2


def gram_matrix(
    X: Matrix, coordinates: Coordinates, rows: Array, roots: Floats | None, dtype: type = np.float64
) -> Array:
    """Return the sum of the outer products of these rows, each row times its root."""
    view, side = coordinates.view(X), len(coordinates.columns) + 1
    shift = coordinates.shift[:side]
    # Centring afterwards would cancel the digits of a column that lies far from zero.
    by_entries = reads_entries(X, side) and abs(shift).max() < 30
    add = view.add_sparse_gram if by_entries else view.add_gram
    most = min(max(_PART_VALUES // side**2, 2), 16, len(rows) * side**2 // _WORK_A_THREAD)
    totals = np.zeros((2 ** int(np.log2(max(most, 1))), side, side), float if by_entries else dtype)

    def add_part(first: int, stop: int, part: int) -> None:
        span = slice(*(first + (stop - first) * i // len(totals) for i in (part, part + 1)))
        add(rows[span], None if roots is None else roots[span], totals[part])

    step = len(totals) * max(_WORK_A_CALL // side**2, 512)
    for first in range(0, len(rows), step):
        map_tasks(partial(add_part, first, min(first + step, len(rows))), range(len(totals)))
    total = totals[0] if len(totals) == 1 else totals.sum(axis=0)
    gram.mirror(total)
    if by_entries:
        sums, weight = total[-1].copy(), total[-1, -1]
        total[-1] = total[:, -1] = sums[-1] = 0
        total += np.outer(shift, half := sums + weight / 2 * shift)
        total += np.outer(half, shift)
    return total.astype(dtype, copy=False)
