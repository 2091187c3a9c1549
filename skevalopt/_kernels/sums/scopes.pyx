"""Sums over consecutive runs of rows, called scopes, such as the segments of a log.

Cells, values and weights may each be None, which stands for cell 0 or the number 1 on every row.
"""

from libc.math cimport fabs, frexp, ldexp
from libc.stdint cimport int32_t, int64_t, uint64_t

from skevalopt._kernels.common.columns cimport (
    add_powers, bits_of, block_at, block_sum, count_scopes, double_of, require
)
from skevalopt._kernels.common.hashing cimport golden, mix
from skevalopt._kernels.common.simd cimport prefetch

import numpy as np

ctypedef fused item:
    int32_t
    double


cdef const item* start_of(const item[::1] column, const int64_t[::1] bounds) except? NULL:
    if column is None:
        return NULL
    count_scopes(bounds, column.shape[0])
    if not column.shape[0]:
        return NULL
    return &column[0]


def add_values(
    const int32_t[::1] cells, const double[::1] values, const double[::1] weights,
    const int64_t[::1] bounds not None, double[:, :] out not None,
):
    """Add each row's weighted value to `out[cell, scope]`."""
    cdef const int32_t* cell = start_of(cells, bounds)
    cdef const double* first = start_of(values, bounds)
    cdef const double* second = start_of(weights, bounds)
    cdef Py_ssize_t scope, i, n, stop
    require(out.shape[0] > 0 and out.shape[1] == bounds.shape[0] - 1)
    if not first:
        first, second = second, first
    with nogil:
        for scope in range(out.shape[1]):
            i, stop = bounds[scope], bounds[scope + 1]
            while i < stop and not cell:
                n = block_at(i, stop)
                out[0, scope] += (
                    block_sum(first + i, second + i if second else NULL, n) if first else n
                )
                i += n
            for i in range(i, stop):
                if out.shape[0] > 4096 and i + 16 < stop:  # The cells outgrow the cache.
                    prefetch(<void*>(<size_t>&out[0, scope] + out.strides[0] * cell[i + 16]))
                if 0 <= cell[i] < out.shape[0]:
                    out[cell[i], scope] += (first[i] if first else 1) * (second[i] if second else 1)


def add_slopes(
    const int32_t[::1] cells, const double[::1] values, const int64_t[::1] bounds not None,
    const double[:, :] slopes not None, double[::1] out not None,
):
    """Add each row's value times `slopes[cell, scope]` to `out`."""
    cdef const int32_t* cell = start_of(cells, bounds)
    cdef const double* value = start_of(values, bounds)
    cdef Py_ssize_t scope, i
    cdef double slope
    require(slopes.shape[0] > 0 and slopes.shape[1] == count_scopes(bounds, out.shape[0]))
    with nogil:
        for scope in range(slopes.shape[1]):
            slope = slopes[0, scope]
            for i in range(bounds[scope], bounds[scope + 1]):
                if cell:
                    slope = slopes[cell[i], scope] if 0 <= cell[i] < slopes.shape[0] else 0
                out[i] += slope * value[i] if value else slope


def power_sums(const double[::1] values not None, const int64_t[::1] bounds not None):
    """Return each scope's unit, its count of values other than 0, and their powers 1 to 4.

    The powers are summed in that unit, a power of two near the largest value, so that they neither
    overflow nor underflow.
    """
    result = np.zeros((6, count_scopes(bounds, values.shape[0])))
    cdef double[:, ::1] out = result
    cdef double sums[4]
    cdef double scale
    cdef uint64_t largest
    cdef Py_ssize_t scope, at, stop, i, n, count
    cdef int exponent
    with nogil:
        for scope in range(out.shape[1]):
            at, stop, largest, count = bounds[scope], bounds[scope + 1], bits_of(1e-300), 0
            for i in range(at, stop):
                largest = max(largest, bits_of(fabs(values[i])))  # As bits, this vectorises.
                count += values[i] != 0
            frexp(double_of(min(largest, bits_of(1e300))), &exponent)
            scale = ldexp(1, -exponent)
            out[0, scope], out[1, scope] = 1 / scale, count
            sums[0] = sums[1] = sums[2] = sums[3] = 0
            while at < stop:
                n = block_at(at, stop)
                add_powers(&values[at], scale, n, sums)
                at += n
            for i in range(4):
                out[2 + i, scope] = sums[i]
    return result


def largest(const double[::1] keys not None, const int64_t[::1] bounds not None, Py_ssize_t count):
    """Return the rows of each scope's largest keys above 0, in descending order, and then -1."""
    require(count > 0)
    result = np.full((count_scopes(bounds, keys.shape[0]), count), -1, np.int64)
    cdef int64_t[:, ::1] rows = result
    cdef Py_ssize_t scope, i, place, filled
    cdef double least
    with nogil:
        for scope in range(rows.shape[0]):
            filled, least = 0, 0
            for i in range(bounds[scope], bounds[scope + 1]):
                if not keys[i] > least:
                    continue
                place, filled = min(filled, count - 1), min(filled + 1, count)
                while place and keys[rows[scope, place - 1]] < keys[i]:
                    rows[scope, place] = rows[scope, place - 1]
                    place -= 1
                rows[scope, place] = i
                if filled == count:
                    least = keys[rows[scope, count - 1]]
    return result


def add_to_hashes(const double[::1] values not None, uint64_t[::1] hashes not None):
    """Mix each row's value into its hash. Both zeros count as one."""
    cdef Py_ssize_t i
    require(values.shape[0] == hashes.shape[0])
    with nogil:
        for i in range(values.shape[0]):
            hashes[i] = mix((hashes[i] + golden()) ^ bits_of(values[i] + 0.0))
