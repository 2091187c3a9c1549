"""Formulas over levels: the distinct scores, descending, with their positive and negative weight.

Each works on one range of levels, given the weight above it (`tp`, `fp`), so that threads, files
and workers can each take a range. With `bounds`, one object holds a range for each of many scopes,
and the arguments and results have one value a scope.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from skevalopt._kernels.columns cimport BLOCK, block_at, block_sum, count_scopes, require
from skevalopt._kernels.entries cimport precision_of, precision_term, roc_term, score_of, tied
from skevalopt._kernels.simd cimport prefetch

import numpy as np

cnp.import_array()

cpdef enum Sum:
    WEIGHTS  # the positive weight, the negative weight and the number of levels
    ROC_AREA  # the weight of the rightly ordered pairs, times a scale; ties count half
    PRECISION_AREA  # the sum of precision times positive weight
    PRECISION_SLOPES  # how that sum changes with tp and with fp

cdef struct Cursor:
    Py_ssize_t at, stop
    double positive[BLOCK]
    double negative[BLOCK]


cdef class Levels:
    """Levels that are read block by block."""

    cdef Py_ssize_t size, n_scopes
    cdef const int64_t* edges
    cdef int64_t whole[2]
    cdef object bounds

    cdef divide(self, Py_ssize_t size, const int64_t[::1] bounds):
        self.size, self.n_scopes, self.edges = size, 1, self.whole
        self.whole[1] = size
        if bounds is not None:
            self.n_scopes = count_scopes(bounds, size)
            self.bounds, self.edges = bounds, &bounds[0]

    cdef by_scope(self, tuple values):
        table = np.empty((len(values), self.n_scopes))
        for row, value in enumerate(values):
            table[row] = value
        return table

    cdef Py_ssize_t read(self, Cursor* cursor) noexcept nogil:
        """Load up to BLOCK levels, advance, and return how many were loaded."""
        return 0

    def sweep(self, Sum kind, tp=0.0, fp=0.0, scale=1.0):
        """Return three sums, of which `kind` says how many have a meaning."""
        cdef double[3] sums = [0, 0, 0]
        cdef double[:, ::1] table
        cdef Py_ssize_t scope
        if self.bounds is None:
            sums[0], sums[1], sums[2] = tp, fp, scale
            with nogil:
                self.sweep_scope(kind, 0, sums, 1)
            return sums[0], sums[1], sums[2]
        table = result = self.by_scope((tp, fp, scale))
        with nogil:
            for scope in range(self.n_scopes):
                self.sweep_scope(kind, scope, &table[0, scope], self.n_scopes)
        return result

    cdef void sweep_scope(
        self, Sum kind, Py_ssize_t scope, double* sums, Py_ssize_t step
    ) noexcept nogil:
        """`sums` brings tp, fp and the scale, and takes the results."""
        cdef Cursor c
        cdef double above[2][BLOCK]
        cdef double tp = sums[0], fp = sums[step], scale = sums[2 * step], share, precision
        cdef double first = 0, second = 0
        cdef Py_ssize_t i, n, n_levels = 0
        c.at, c.stop = self.edges[scope], self.edges[scope + 1]
        while c.at < c.stop:
            n = self.read(&c)
            n_levels += n
            if kind == WEIGHTS:
                first += block_sum(c.positive, NULL, n)
                second += block_sum(c.negative, NULL, n)
            elif kind == ROC_AREA:
                tp = accumulate(c.positive, n, tp, above[0])
                for i in range(n):
                    above[0][i] = roc_term(
                        scale * c.positive[i], c.negative[i], scale * above[0][i]
                    )
                first += block_sum(above[0], NULL, n)
            elif kind == PRECISION_AREA:
                tp = accumulate(c.positive, n, tp, above[0])
                fp = accumulate(c.negative, n, fp, above[1])
                for i in range(n):
                    above[0][i] = precision_term(
                        c.positive[i], c.negative[i], above[0][i], above[1][i]
                    )
                first += block_sum(above[0], NULL, n)
            else:
                for i in range(n):
                    tp += c.positive[i]
                    fp += c.negative[i]
                    share, precision = share_of(c.positive[i], tp + fp), precision_of(tp, fp)
                    first += share * (1 - precision)
                    second -= share * precision
        sums[0], sums[step], sums[2 * step] = first, second, n_levels

    def write(self, double[::1] positives not None, double[::1] negatives not None):
        """Write each level's weights."""
        cdef Cursor c
        cdef Py_ssize_t scope, written = 0, n
        require(positives.shape[0] == negatives.shape[0])
        with nogil:
            for scope in range(self.n_scopes):
                c.at, c.stop = self.edges[scope], self.edges[scope + 1]
                while c.at < c.stop and written < positives.shape[0]:
                    n = min(self.read(&c), positives.shape[0] - written)
                    memcpy(&positives[written], c.positive, n * sizeof(double))
                    memcpy(&negatives[written], c.negative, n * sizeof(double))
                    written += n

    def steps(self, Py_ssize_t n_levels, *tp_fp_scale):
        """Return each level's tp, fp, positive weight, negative weight and ROC area, scaled."""
        require(len(tp_fp_scale) == 3)
        result = np.zeros((5, n_levels))
        cdef double[:, ::1] out = result, given = self.by_scope(tp_fp_scale)
        cdef Cursor c
        cdef Py_ssize_t scope, i, level = 0
        cdef double tp, fp, scale, positive, negative
        with nogil:
            for scope in range(self.n_scopes):
                c.at, c.stop, scale = self.edges[scope], self.edges[scope + 1], given[2, scope]
                tp, fp = scale * given[0, scope], scale * given[1, scope]
                while c.at < c.stop:
                    for i in range(min(self.read(&c), n_levels - level)):
                        positive, negative = scale * c.positive[i], scale * c.negative[i]
                        out[0, level], out[1, level] = tp, fp
                        out[2, level], out[3, level] = positive, negative
                        out[4, level] = roc_term(positive, negative, tp)
                        tp, fp, level = tp + positive, fp + negative, level + 1
        return result

    def gradient(self, Sum kind, Py_ssize_t n_levels, *constants):
        """Return an area's slope in each level's weights, as rows of (negative, positive).

        The constants are tp and fp, the two PRECISION_SLOPES of all the levels below, the metric,
        one over the positive and the negative total, and a factor on each class's slopes.
        """
        require(len(constants) == 9)
        result = np.empty((n_levels, 2))
        cdef double[:, ::1] out = result, given = self.by_scope(constants).T.copy()
        cdef Cursor c
        cdef Py_ssize_t scope, i, first, level = 0
        cdef double tp, fp, by_tp, by_fp, area, per_positive, per_negative, share, precision
        cdef double on_positive, on_negative
        with nogil:
            for scope in range(self.n_scopes):
                c.at, c.stop, first = self.edges[scope], self.edges[scope + 1], level
                tp, fp, by_tp = given[scope, 0], given[scope, 1], given[scope, 2]
                by_fp, area = given[scope, 3], given[scope, 4]
                per_positive, per_negative = given[scope, 5], given[scope, 6]
                on_positive = per_positive * given[scope, 7]
                on_negative = per_negative * given[scope, 8]
                while c.at < c.stop:
                    for i in range(min(self.read(&c), n_levels - level)):
                        if kind == ROC_AREA:
                            share = roc_term(c.positive[i], per_positive, tp)
                            out[level, 0] = (share - area) * on_negative
                            share = 1 - roc_term(c.negative[i], per_negative, fp)
                            out[level, 1] = (share - area) * on_positive
                        tp, fp = tp + c.positive[i], fp + c.negative[i]
                        if kind != ROC_AREA:
                            out[level, 0] = share_of(c.positive[i], tp + fp)
                            out[level, 1] = precision_of(tp, fp)
                        level += 1
                # A level's weight moves the precision of its own level and of all below it.
                for i in range(level - 1, level - 1 if kind == ROC_AREA else first - 1, -1):
                    share, precision = out[i, 0], out[i, 1]
                    by_tp += share * (1 - precision)
                    by_fp -= share * precision
                    out[i, 0] = by_fp * on_positive
                    out[i, 1] = (by_tp + precision - area) * on_positive
        return result


cdef inline double accumulate(
    const double* weights, Py_ssize_t n, double total, double* above
) noexcept nogil:
    """Write the total before each weight, and return that after the last."""
    cdef Py_ssize_t i
    cdef double two, three
    for i in range(0, n - 3, 4):  # Four weights wait for one addition to the total.
        two = weights[i] + weights[i + 1]
        three = two + weights[i + 2]
        above[i], above[i + 1] = total, total + weights[i]
        above[i + 2], above[i + 3] = total + two, total + three
        total += three + weights[i + 3]
    for i in range(n & ~3, n):
        above[i] = total
        total += weights[i]
    return total


cdef inline double share_of(double part, double whole) noexcept nogil:
    return part / (whole + (whole == 0))


@cython.final
cdef class LevelTable(Levels):
    """Levels that are stored as two arrays."""

    cdef const double[::1] positives, negatives

    def __cinit__(
        self, const double[::1] positives not None, const double[::1] negatives not None,
        const int64_t[::1] bounds=None,
    ):
        require(positives.shape[0] == negatives.shape[0])
        self.positives, self.negatives = positives, negatives
        self.divide(positives.shape[0], bounds)

    cdef Py_ssize_t read(self, Cursor* cursor) noexcept nogil:
        cdef Py_ssize_t n = block_at(cursor.at, cursor.stop)
        memcpy(cursor.positive, &self.positives[cursor.at], n * sizeof(double))
        memcpy(cursor.negative, &self.negatives[cursor.at], n * sizeof(double))
        cursor.at += n
        return n


@cython.final
cdef class SortedRows(Levels):
    """Levels that are collapsed on the fly from sorted entries of one sign."""

    cdef const uint64_t[::1] entries
    cdef const double[::1] weights
    cdef bint weighted, negative

    def __cinit__(
        self, const uint64_t[::1] entries not None, const double[::1] weights, bint negative,
        const int64_t[::1] bounds=None,
    ):
        self.weighted = weights is not None
        require(not self.weighted or weights.shape[0] == entries.shape[0])
        self.entries, self.weights, self.negative = entries, weights, negative
        self.divide(entries.shape[0], bounds)

    cdef Py_ssize_t read(self, Cursor* cursor) noexcept nogil:
        cdef double* positive = cursor.positive
        cdef double* negative = cursor.negative
        cdef const uint64_t* entries = &self.entries[cursor.at]
        cdef const double* weights = &self.weights[cursor.at] if self.weighted else NULL
        cdef Py_ssize_t left = cursor.stop - cursor.at, n = block_at(cursor.at, cursor.stop)
        cdef Py_ssize_t i, level = 0, n_ties = 0
        cdef double label, weight, same, positive_sum, negative_sum
        for i in range(n):
            label = <int32_t>(entries[i] & 1)
            weight = weights[i] if weights else 1.0
            positive[i] = weight * label
            negative[i] = weight * (1 - label)
        for i in range(1, n):
            n_ties += tied(entries[i - 1], entries[i])
        if n_ties:
            positive_sum, negative_sum = positive[0], negative[0]
            for i in range(1, n):
                same = tied(entries[i - 1], entries[i])
                level += not tied(entries[i - 1], entries[i])
                positive_sum = positive_sum * same + positive[i]
                negative_sum = negative_sum * same + negative[i]
                positive[level], negative[level] = positive_sum, negative_sum
        else:
            level = n - 1
        # The last level may go on beyond the block.
        positive_sum, negative_sum = positive[level], negative[level]
        while n < left and tied(entries[n - 1], entries[n]):
            label = <int32_t>(entries[n] & 1)
            weight = weights[n] if weights else 1.0
            positive_sum += weight * label
            negative_sum += weight * (1 - label)
            n += 1
        positive[level], negative[level] = positive_sum, negative_sum
        cursor.at += n
        return level + 1

    def write_thresholds(self, double[::1] out not None):
        """Write the score of each level of a single scope."""
        cdef Py_ssize_t i, level = 0
        with nogil:
            for i in range(self.size):
                level += i > 0 and not tied(self.entries[i - 1], self.entries[i])
                if level < out.shape[0]:
                    out[level] = score_of(self.entries[i], self.negative)

    def cells(self, int64_t first_level):
        """Return `2 * level + label` for each row of a single scope."""
        result = np.empty(self.size, np.int64)
        cdef int64_t[::1] out = result
        cdef Py_ssize_t i
        with nogil:
            for i in range(self.size):
                first_level += i > 0 and not tied(self.entries[i - 1], self.entries[i])
                out[i] = 2 * first_level + <int64_t>(self.entries[i] & 1)
        return result

    def spread(
        self, const double[:, ::1] values not None, bint weighted, const int64_t[::1] rows,
        double[::1] out not None,
    ):
        """Write `values[level, label]` for each row: at `rows` or, for None, in order."""
        cdef Py_ssize_t scope, start, i, level = -1, row
        cdef bint in_order = rows is None
        require(values.shape[1] == 2 and (in_order or rows.shape[0] == self.size))
        weighted = weighted and self.weighted
        with nogil:
            for scope in range(self.n_scopes):
                start = self.edges[scope]
                for i in range(start, self.edges[scope + 1]):
                    level += i == start or not tied(self.entries[i - 1], self.entries[i])
                    row = i if in_order else rows[i]
                    if not in_order and i + 16 < self.size:
                        prefetch(<void*>(<size_t>&out[0] + 8 * <size_t>rows[i + 16]))
                    if level < values.shape[0] and 0 <= row < out.shape[0]:
                        out[row] = values[level, self.entries[i] & 1] * (
                            self.weights[i] if weighted else 1.0
                        )


def upper_hull(const double[::1] x not None, const double[::1] y not None):
    """Return the positions of the corners of a rising curve's upper convex hull."""
    require(x.shape[0] == y.shape[0])
    result = np.empty(x.shape[0], np.int64)
    cdef int64_t[::1] hull = result
    cdef Py_ssize_t i, n = 0, a, b
    with nogil:
        for i in range(x.shape[0]):
            while n >= 2:
                a, b = hull[n - 2], hull[n - 1]
                if (y[b] - y[a]) * (x[i] - x[b]) > (y[i] - y[b]) * (x[b] - x[a]):
                    break
                n -= 1
            hull[n] = i
            n += 1
    return result[:n]
