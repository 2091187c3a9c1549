"""The minimum of a quadratic plus an L1 penalty.

Coordinate descent finds which parameters are zero, but crawls where columns are correlated. So it
alternates with exact steps on the parameters that are not zero, which keep their signs.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport copysign, fabs, sqrt
from libc.stdint cimport INT32_MAX, int64_t

from skevalopt._kernels.blas cimport Potrf, Trsv, routine
from skevalopt._kernels.columns cimport require
from skevalopt._kernels.lanes cimport unaliased

cdef Potrf dpotrf = <Potrf>routine("dpotrf")
cdef Trsv dtrsv = <Trsv>routine("dtrsv")

cdef enum:
    MOST_ROUNDS = 200


cdef struct Quadratic:
    Py_ssize_t n
    const double* matrix
    const double* thresholds
    double* point
    double* slopes  # of the quadratic at the point


cdef inline void add_multiple(
    Py_ssize_t n, unaliased total, double factor, const double* vector
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        total[i] += factor * vector[i]


cdef inline void move(Quadratic q, Py_ssize_t j, double value) noexcept nogil:
    add_multiple(q.n, q.slopes, value - q.point[j], q.matrix + j * q.n)
    q.point[j] = value


cdef double sweep(Quadratic q) noexcept nogil:
    """Move each coordinate in turn to its best value, and return at least what that has gained."""
    cdef Py_ssize_t j
    cdef double best, curvature, gain = 0
    for j in range(q.n):
        curvature = q.matrix[j * q.n + j]
        best = q.point[j] * curvature - q.slopes[j]
        best = copysign(max(fabs(best) - q.thresholds[j], 0.0), best)
        best = best / curvature if curvature > 0 else q.point[j]
        if best != q.point[j]:
            gain += 0.5 * curvature * (best - q.point[j]) ** 2
            move(q, j, best)
    return gain


cdef inline void rotate(
    Py_ssize_t n, unaliased a, unaliased b, double cosine, double sine
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        a[i], b[i] = cosine * a[i] + sine * b[i], cosine * b[i] - sine * a[i]


cdef void remove(double* root, Py_ssize_t k, Py_ssize_t gone) noexcept nogil:
    """Turn a Cholesky factor into that of its matrix with one row and column of the identity."""
    cdef Py_ssize_t j
    cdef double length
    cdef double* spare = root + gone * k
    cdef double* column
    for j in range(gone + 1, k):
        column = root + j * k
        length = sqrt(column[j] * column[j] + spare[j] * spare[j])
        rotate(k - j, column + j, spare + j, column[j] / length, spare[j] / length)
        spare[j] = 0
    for j in range(gone):
        root[j * k + gone] = 0
    spare[gone] = 1


cdef double solve_keeping_signs(
    Quadratic q, const int64_t* free, int k, double* root, double* vectors
) noexcept nogil:
    """Go towards the minimum for these signs. Each parameter that reaches zero on the way stays."""
    cdef double* pull = vectors
    cdef double* step = vectors + k
    cdef double* point = vectors + 2 * k
    cdef Py_ssize_t i, j, first
    cdef int failed = 1, one = 1
    cdef double share, promise, gain = 0, damping = 1e-12  # for a singular matrix
    while failed:
        if damping > 1:
            return 0
        for i in range(k):
            for j in range(i, k):
                root[i * k + j] = q.matrix[free[i] * q.n + free[j]]
            root[i * k + i] *= 1 + damping
        dpotrf("L", &k, root, &k, &failed)
        damping *= 100
    for i in range(k):
        point[i] = q.point[free[i]]
        pull[i] = -q.slopes[free[i]] - copysign(q.thresholds[free[i]], point[i])
    while True:
        for i in range(k):
            step[i] = pull[i]
        dtrsv("L", "N", "N", &k, root, &k, step, &one)
        dtrsv("L", "T", "N", &k, root, &k, step, &one)
        share, first, promise = 1, -1, 0
        for i in range(k):
            promise += step[i] * pull[i]
            if q.thresholds[free[i]] and point[i] * (point[i] + share * step[i]) < 0:
                share, first = -point[i] / step[i], i
        gain += promise * share * (1 - share / 2)
        for i in range(k):
            point[i] += share * step[i]
            pull[i] *= 1 - share
        if first < 0:
            break
        point[first] = pull[first] = 0
        remove(root, k, first)
    for i in range(k):
        move(q, free[i], point[i])
    return gain


def minimise(
    const double[:, ::1] matrix not None, const double[::1] thresholds not None,
    double[::1] point not None, double[::1] slopes not None, double enough,
):
    """Move `point` until a round gains at most `enough`, or a tiny share of what has been gained.

    `matrix` is the quadratic's symmetric curvature, and `slopes` its gradient at `point`, which is
    kept up to date.
    """
    cdef Py_ssize_t j, k, _, _sweep, n = point.shape[0]
    require(0 < n == matrix.shape[0] == matrix.shape[1] < INT32_MAX)
    require(n == thresholds.shape[0] == slopes.shape[0])
    cdef Quadratic q = Quadratic(n, &matrix[0, 0], &thresholds[0], &point[0], &slopes[0])
    cdef int64_t[::1] free = np.empty(n, np.int64)
    cdef double[::1] work = np.empty(n * (n + 3))
    cdef double last, gain, total = 0
    with nogil:
        for _ in range(MOST_ROUNDS):
            gain = sweep(q)
            if not gain > max(enough, 1e-12 * total) and total:
                break
            for _sweep in range(2 + n // 64):  # about as long as an exact step takes
                last = sweep(q)
                gain += last
                if not last > 1e-14 * (total + gain):
                    break
            k = 0
            for j in range(n):
                free[k] = j
                k += (point[j] != 0 or not thresholds[j]) and matrix[j, j] > 0
            if k and last > 1e-14 * (total + gain):
                gain += solve_keeping_signs(q, &free[0], k, &work[3 * n], &work[0])
            total += gain
            if not gain > 0:
                break
            if n > 256:
                with gil:
                    PyErr_CheckSignals()
