"""The two-loop recursion of L-BFGS, on pairs of a step and its change of gradient."""

import numpy as np

from libc.math cimport isfinite

from skevalopt._kernels.common.columns cimport require


cdef extern from "lanes.h" nogil:
    double narrow_dot "lanes_narrow_dot"(const float* a, const float* b, Py_ssize_t n)


cdef inline void add_multiple(
    float* total, float factor, const float* vector, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        total[i] += factor * vector[i]


def curvature(const float[:, ::1] pair not None):
    """Return the product of a pair's step and its change, and the change's square."""
    require(pair.shape[0] == 2 and pair.shape[1] > 0)
    cdef double crossed, square
    with nogil:
        crossed = narrow_dot(&pair[0, 0], &pair[1, 0], pair.shape[1])
        square = narrow_dot(&pair[1, 0], &pair[1, 0], pair.shape[1])
    return (crossed, square) if isfinite(crossed + square) else (0.0, 0.0)


def step(const float[:, :, ::1] pairs not None, list history, gradient):
    """Return the next step. `history` has each pair's place and `curvature`, oldest first."""
    result = np.negative(gradient, dtype=np.float32)
    cdef float[::1] direction = result
    cdef Py_ssize_t i, count = len(history), n = direction.shape[0]
    if not count:
        return result
    cdef double[:, ::1] rows = np.array(history, np.float64)
    cdef double[::1] shares = np.empty(count)
    cdef double size, back
    require(pairs.shape[1] == 2 and 0 < n == pairs.shape[2] and rows.shape[1] == 3)
    for i in range(count):
        require(0 <= rows[i, 0] < pairs.shape[0])
    with nogil:
        for i in range(count - 1, -1, -1):
            shares[i] = narrow_dot(&pairs[<int>rows[i, 0], 0, 0], &direction[0], n) / rows[i, 1]
            add_multiple(&direction[0], -shares[i], &pairs[<int>rows[i, 0], 1, 0], n)
        size = rows[count - 1, 1] / rows[count - 1, 2]
        for i in range(n):
            direction[i] *= <float>size
        for i in range(count):
            back = narrow_dot(&pairs[<int>rows[i, 0], 1, 0], &direction[0], n) / rows[i, 1]
            add_multiple(&direction[0], shares[i] - back, &pairs[<int>rows[i, 0], 0, 0], n)
    return result
