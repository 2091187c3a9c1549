"""Column sums of a feature matrix. A NaN or an infinity anywhere shows in the sums."""

import numpy as np

from libc.math cimport fabs
from libc.stdint cimport int64_t

from skevalopt._kernels.lanes cimport unaliased
from skevalopt._kernels.rows cimport (
    Rows, column_at, gather_rows, read_row, row_start, rows_of, value_at,
)
from skevalopt._kernels.simd cimport prefetch

cdef enum:
    GATHERED = 32  # rows of a strided matrix that are read together


cdef inline void add_value(
    double offset, double weight, double* total, double* squares, double* reach
) noexcept nogil:
    total[0] += weight * offset
    squares[0] += weight * offset * offset
    reach[0] = max(reach[0], fabs(offset) * (weight > 0))


cdef void add_row(
    const double* x, double weight, Py_ssize_t width,
    unaliased origin, unaliased total, unaliased squares, unaliased reach,
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(width):
        add_value(x[j] - origin[j], weight, total + j, squares + j, reach + j)


cdef check_span(const Rows* rows, const double[::1] weights, Py_ssize_t start, Py_ssize_t stop):
    if not 0 <= start <= stop <= rows.n_rows:
        raise ValueError("start and stop are outside X.")
    if weights is not None and weights.shape[0] != rows.n_rows:
        raise ValueError("weights do not match X.")


def dense_sums(X, const double[::1] weights, origin, Py_ssize_t start, Py_ssize_t stop):
    """Return the weighted sum, sum of squares and largest size of X[start:stop] - origin."""
    cdef Rows rows = rows_of(X)
    check_span(&rows, weights, start, stop)
    cdef Py_ssize_t i, count, width = (rows.n_columns + 7) // 8 * 8
    cdef bint weighted = weights is not None
    cdef int64_t numbers[GATHERED]
    cdef const double* x
    height = 4 + (max(1, min(GATHERED, stop - start)) if rows.strided else 1)
    padded = np.zeros(height * width + 8)
    table = padded[-padded.ctypes.data % 64 // 8:][:height * width].reshape(height, width)
    table[3, :rows.n_columns] = origin
    cdef double[:, ::1] sums = table
    cdef double* block = &sums[4, 0]
    with nogil:
        while start < stop:
            count = min(<Py_ssize_t>GATHERED, stop - start)
            if rows.strided:
                for i in range(count):
                    numbers[i] = start + i
                gather_rows(&rows, numbers, count, width, block)
            for i in range(count):
                if rows.strided:
                    x = block + i * width
                else:
                    x = read_row(&rows, start + i, width, block)
                add_row(
                    x, weights[start + i] if weighted else 1, width,
                    &sums[3, 0], &sums[0, 0], &sums[1, 0], &sums[2, 0],
                )
            start += count
    return table[:3, :rows.n_columns].copy()


def add_sparse_sums(
    X, const double[::1] weights, double[:, ::1] sums, Py_ssize_t start, Py_ssize_t stop
):
    """Add the stored values to `sums`, whose row for a column is the three sums and the origin."""
    cdef Rows rows = rows_of(X)
    check_span(&rows, weights, start, stop)
    if rows.indptr == NULL or sums.shape[0] != rows.n_columns or sums.shape[1] != 4:
        raise ValueError("sums do not match X.")
    cdef Py_ssize_t row, entry, last = row_start(&rows, stop) - 1
    cdef bint weighted = weights is not None
    cdef double weight
    cdef double* column
    cdef double* table = &sums[0, 0]
    with nogil:
        for row in range(start, stop):
            weight = weights[row] if weighted else 1
            for entry in range(row_start(&rows, row), row_start(&rows, row + 1)):
                prefetch(table + 4 * column_at(&rows, min(entry + 32, last)))
                column = table + 4 * column_at(&rows, entry)
                add_value(
                    value_at(&rows, entry) - column[3], weight, column, column + 1, column + 2
                )


def full_columns(X):
    """Return a mask of the columns that every row of a CSR matrix stores exactly once."""
    cdef Rows rows = rows_of(X)
    if rows.indptr == NULL:
        raise ValueError("X must be CSR.")
    streaks = np.zeros(rows.n_columns, dtype=np.int64)
    cdef int64_t[::1] streak = streaks
    cdef Py_ssize_t row, entry, j
    cdef bint alive
    with nogil:
        for row in range(rows.n_rows):
            alive = False
            for entry in range(row_start(&rows, row), row_start(&rows, row + 1)):
                j = column_at(&rows, entry)
                streak[j] = row + 1 if streak[j] == row else -1
                alive |= streak[j] > 0
            if not alive:
                break
    return streaks == rows.n_rows
