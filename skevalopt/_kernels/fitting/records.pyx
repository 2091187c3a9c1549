"""Reads and writes of scattered rows of a table, which wait on memory unless they look ahead."""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from skevalopt._kernels.common.columns cimport require
from skevalopt._kernels.common.simd cimport prefetch

ctypedef fused item:
    int32_t
    double

cdef enum:
    AHEAD = 16


cdef check(Py_ssize_t n_rows, Py_ssize_t width, const int64_t[::1] rows):
    cdef Py_ssize_t i
    cdef bint inside = width > 0
    for i in range(rows.shape[0]):
        inside &= 0 <= rows[i] < n_rows
    require(inside)


cdef inline void fetch(const item* row, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(0, width - 1, 8):
        prefetch(row + j)
    prefetch(row + width - 1)


def gather(const item[:, ::1] table not None, const int64_t[::1] rows not None):
    """Return ``table[rows].T``, in C order."""
    cdef Py_ssize_t i, j, n = rows.shape[0], width = table.shape[1]
    check(table.shape[0], width, rows)
    result = np.empty((width, n), np.float64 if item is double else np.int32)
    cdef item[:, ::1] fields = result
    with nogil:
        for i in range(n):
            fetch(&table[rows[min(i + AHEAD, n - 1)], 0], width)
            for j in range(width):
                fields[j, i] = table[rows[i], j]
    return result


def exchange(
    item[:, ::1] table not None, const int64_t[::1] rows not None, item[:, ::1] fields,
    list log not None,
):
    """Swap ``table[rows].T`` with `fields`, and log the arguments, with no Ctrl-C in between."""
    cdef Py_ssize_t i, j, n = rows.shape[0], width = table.shape[1]
    check(table.shape[0], width, rows)
    require(fields is not None and fields.shape[0] == width and fields.shape[1] == n)
    log.append((table, rows, fields))
    with nogil:
        for i in range(n):
            fetch(&table[rows[min(i + AHEAD, n - 1)], 0], width)
            for j in range(width):
                fields[j, i], table[rows[i], j] = table[rows[i], j], fields[j, i]
