"""Coordinate descent on a quadratic plus an L1 penalty, given as a matrix or as sparse columns."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport copysign, fabs
from libc.stdint cimport INT32_MAX, int32_t, int64_t

from skevalopt._kernels.fitting.blas cimport Potrf, Trsv, routine
from skevalopt._kernels.common.columns cimport require
from skevalopt._kernels.fitting.quadratic cimport Quadratic, descend
from skevalopt._kernels.fitting.rows cimport Rows, column_at, row_start, rows_of, value_at

cdef Potrf dpotrf = <Potrf>routine("dpotrf")
cdef Trsv dtrsv = <Trsv>routine("dtrsv")


def minimise(
    const double[:, ::1] matrix not None, const double[::1] thresholds not None,
    double[::1] point not None, double[::1] slopes not None, double enough,
):
    """Move `point` until a sweep gains at most `enough`, or a tiny share of what has been gained.

    `matrix` is the quadratic's symmetric curvature, and `slopes` its gradient at `point`, which is
    kept up to date.
    """
    cdef Py_ssize_t n = point.shape[0]
    require(0 < n == matrix.shape[0] == matrix.shape[1] < INT32_MAX)
    require(n == thresholds.shape[0] == slopes.shape[0])
    cdef double[::1] work = np.empty(n * (n + 4))
    cdef Quadratic q = Quadratic(
        n, &matrix[0, 0], &thresholds[0], &point[0], &slopes[0], dpotrf, dtrsv
    )
    with nogil:
        descend(q, enough, &work[0])


def penalty_sums(
    const double[:, ::1] params not None, const double[:, ::1] gradient not None,
    const double[:, ::1] ridge not None, const double[:, ::1] lasso,
):
    """Return what the duality gap needs, over the rows of `params` that have a penalty.

    That is the penalty; the product of the parameters with the loss's gradient, which is `gradient`
    less the ridge's part; the penalty's conjugate there; and the largest ratio of that to `lasso`.
    """
    cdef Py_ssize_t j, k, n = params.shape[0]
    require(n == gradient.shape[0] == ridge.shape[0] and params.shape[1] == gradient.shape[1])
    require(ridge.shape[1] == 1 and (lasso is None or (lasso.shape[0], lasso.shape[1]) == (n, 1)))
    cdef double penalty = 0, along = 0, conjugate = 0, ratio = 0, bound, slope, excess, value
    with nogil:
        for j in range(n):
            bound = 0 if lasso is None else lasso[j, 0]
            for k in range(params.shape[1] if bound or ridge[j, 0] else 0):
                value = params[j, k]
                slope = gradient[j, k] - ridge[j, 0] * value
                penalty += fabs(value) * (bound + 0.5 * ridge[j, 0] * fabs(value))
                along += slope * value
                excess = fabs(slope) - bound
                if not excess <= 0:
                    conjugate += 0.5 * excess * excess / ridge[j, 0]
                    ratio = max(ratio, fabs(slope) / bound)
    return penalty, along, conjugate, ratio


cdef class SparseColumns:
    """Some columns of a CSR matrix, stored by column, each times its scale; then an intercept."""

    cdef int64_t[::1] starts
    cdef int32_t[::1] rows
    cdef double[::1] values
    cdef Py_ssize_t n_rows, n

    def __cinit__(self, X, const int64_t[::1] columns not None, const double[::1] scale not None):
        cdef Rows rows = rows_of(X)
        cdef Py_ssize_t i, j, entry, n = columns.shape[0]
        require(rows.indptr != NULL and max(rows.n_rows, n) < INT32_MAX and scale.shape[0] >= n)
        cdef int32_t[::1] places = np.zeros(rows.n_columns, np.int32)
        cdef int64_t[::1] ends = np.zeros(n + 2, np.int64)
        self.n_rows, self.n = rows.n_rows, n
        for j in range(n):
            require(0 <= columns[j] < rows.n_columns)
            places[columns[j]] = j + 1
        with nogil:
            for entry in range(row_start(&rows, rows.n_rows)):
                j = places[column_at(&rows, entry)]
                if j:
                    ends[j] += 1
        self.starts = np.cumsum(ends[:n + 1])
        ends[:n + 1] = self.starts
        self.rows, self.values = np.empty(ends[n] + 1, np.int32), np.empty(ends[n] + 1)
        with nogil:
            for i in range(rows.n_rows):
                for entry in range(row_start(&rows, i), row_start(&rows, i + 1)):
                    j = places[column_at(&rows, entry)] - 1
                    if j >= 0:
                        self.rows[ends[j]] = i
                        self.values[ends[j]] = value_at(&rows, entry) * scale[j]
                        ends[j] += 1

    cdef inline double dot(self, Py_ssize_t j, const double* by_row) noexcept nogil:
        cdef Py_ssize_t entry
        cdef const int32_t* rows = &self.rows[0]
        cdef const double* values = &self.values[0]
        cdef double a = 0, b = 0, c = 0, d = 0  # in turn, so that no addition waits for another
        for entry in range(self.starts[j], self.starts[j + 1]):
            a, b, c, d = b, c, d, a + values[entry] * by_row[rows[entry]]
        return (a + b) + (c + d)

    def multiply(self, const double[::1] params not None):
        """Return each row's product with the parameters of the columns."""
        require(params.shape[0] >= self.n)
        cdef double[::1] outputs = (result := np.zeros(self.n_rows))
        cdef Py_ssize_t j, entry
        with nogil:
            for j in range(self.n):
                for entry in range(self.starts[j], self.starts[j + 1] if params[j] else 0):
                    outputs[self.rows[entry]] += params[j] * self.values[entry]
        return result

    def newton_step(
        self, const double[::1] slopes not None, const double[::1] curvatures not None,
        const double[::1] ridge not None, const double[::1] lasso not None,
        const double[::1] params not None, bint has_intercept, double share, double enough,
        Py_ssize_t most_sweeps,
    ):
        """Return the proximal Newton step for rows with these weighted slopes and curvatures.

        Also return how it moves each row's output. The sweeps end with one that gains at most
        `enough`, or `share` of what the first did. The intercept follows each move to its best
        value, which centres the columns without making them dense.
        """
        cdef Py_ssize_t j, entry, sweep, n = self.n, work = 0
        require(0 < self.n_rows == slopes.shape[0] == curvatures.shape[0])
        require(n + 1 == ridge.shape[0] == lasso.shape[0] == params.shape[0])
        cdef double[::1] point = (goal := np.array(params))
        cdef double[::1] pulls = np.array(slopes)  # of the quadratic, but for the intercept's move
        cdef double[::1] means = np.zeros(n + 1), bends = np.empty(n + 1)
        cdef double weight = np.sum(curvatures) + 1e-300, pull = np.sum(slopes)
        cdef double best, change, gain, first = 0, square, value
        cdef bint reads_zeros = True
        cdef const int32_t* rows = &self.rows[0]
        cdef const double* values = &self.values[0]
        with nogil:
            for j in range(n):
                square = value = 0
                for entry in range(self.starts[j], self.starts[j + 1]):
                    value += values[entry] * curvatures[rows[entry]]
                    square += values[entry] * values[entry] * curvatures[rows[entry]]
                means[j] = value / weight if has_intercept else 0
                bends[j] = max(square - means[j] * value, 1e-12 * square) + ridge[j] + 1e-300
            for sweep in range(most_sweeps):
                gain = 0
                for j in range(n):
                    if not (reads_zeros or point[j]):
                        continue
                    best = self.dot(j, &pulls[0]) - means[j] * pull + ridge[j] * point[j]
                    best = point[j] * bends[j] - best
                    best = copysign(max(fabs(best) - lasso[j], 0.0), best) / bends[j]
                    change, point[j] = best - point[j], best
                    if change:
                        gain += bends[j] * change * change
                        pull += change * means[j] * weight
                        for entry in range(self.starts[j], self.starts[j + 1]):
                            pulls[rows[entry]] += change * values[entry] * curvatures[rows[entry]]
                first = first if sweep else max(gain, enough / share)
                if reads_zeros and not gain > share * first:
                    break
                reads_zeros = not gain > share * first  # Most zeros stay, so they are read seldom.
                work += self.starts[n]
                if work >> 26:
                    work = 0
                    with gil:
                        PyErr_CheckSignals()
            point[n] -= pull / weight if has_intercept else 0
        goal -= params
        return goal, self.multiply(goal) + goal[n]
