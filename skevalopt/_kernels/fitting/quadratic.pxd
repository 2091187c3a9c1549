# The minimum of a quadratic plus an L1 penalty.
#
# Coordinate descent finds which parameters are zero, but crawls where columns are correlated. So it
# alternates with exact steps on the parameters that are not zero, which keep their signs.

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport copysign, fabs, sqrt
from libc.stdint cimport int64_t

from skevalopt._kernels.fitting.blas cimport Potrf, Trsv
from skevalopt._kernels.common.lanes cimport unaliased

cdef enum:
    MOST_ROUNDS = 200


cdef struct Quadratic:
    Py_ssize_t n
    const double* matrix
    const double* thresholds
    double* point
    double* slopes  # of the quadratic at the point
    Potrf dpotrf
    Trsv dtrsv


cdef inline void add_multiple(
    Py_ssize_t n, unaliased total, double factor, const double* vector
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        total[i] += factor * vector[i]


cdef inline void move(Quadratic q, Py_ssize_t j, double value) noexcept nogil:
    add_multiple(q.n, q.slopes, value - q.point[j], q.matrix + j * q.n)
    q.point[j] = value


cdef inline double sweep(Quadratic q) noexcept nogil:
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


cdef inline void remove(double* root, Py_ssize_t k, Py_ssize_t gone) noexcept nogil:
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


cdef inline double solve_keeping_signs(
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
        q.dpotrf("L", &k, root, &k, &failed)
        damping *= 100
    for i in range(k):
        point[i] = q.point[free[i]]
        pull[i] = -q.slopes[free[i]] - copysign(q.thresholds[free[i]], point[i])
    while True:
        for i in range(k):
            step[i] = pull[i]
        q.dtrsv("L", "N", "N", &k, root, &k, step, &one)
        q.dtrsv("L", "T", "N", &k, root, &k, step, &one)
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


cdef inline int descend(Quadratic q, double enough, double* work) except -1 nogil:
    """Move the point until a sweep gains at most `enough`, or a tiny share of what has been gained.

    `work` has room for n * (n + 4) numbers.
    """
    cdef Py_ssize_t j, k, _round, _sweep, n = q.n
    cdef int64_t* free = <int64_t*>work
    cdef double last, gain, total = 0
    for _round in range(MOST_ROUNDS):
        last = gain = sweep(q)
        if not gain > max(enough, 1e-12 * total) and total:
            break
        for _sweep in range(2 + n // 32):  # about as long as an exact step takes
            last = sweep(q)
            gain += last
            if not last > max(enough / 100, 1e-14 * (total + gain)):
                break
        k = 0
        for j in range(n):
            free[k] = j
            k += (q.point[j] != 0 or not q.thresholds[j]) and q.matrix[j * n + j] > 0
        if k and last > max(enough / 100, 1e-14 * (total + gain)):
            gain += solve_keeping_signs(q, free, k, work + 4 * n, work + n)
        total += gain
        if not gain > 0:
            break
        if n > 256:
            with gil:
                PyErr_CheckSignals()
    return 0
