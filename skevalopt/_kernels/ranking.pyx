"""Formulas over levels: the distinct scores, descending, with their positive and negative weight.

Each works on one range of levels, given the weight above it (`tp`, `fp`), so that threads, files
and workers can each take a range.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from skevalopt._kernels.columns cimport BLOCK, block_at, block_sum, require
from skevalopt._kernels.entries cimport precision_of, precision_term, roc_term, score_of, tied
from skevalopt._kernels.simd cimport prefetch

import numpy as np

cnp.import_array()


cdef class Levels:
    """A range of levels that is read block by block."""

    cdef Py_ssize_t size

    cdef Py_ssize_t read(self, Py_ssize_t* at, double* positive, double* negative) noexcept nogil:
        """Write up to BLOCK levels, advance `at`, and return how many were written."""
        return 0

    def roc_area(self, double tp, double scale):
        """Return the weight of the rightly ordered pairs times `scale`; ties count half."""
        cdef double positive[BLOCK]
        cdef double negative[BLOCK]
        cdef double above[BLOCK]
        cdef double area = 0
        cdef Py_ssize_t at = 0, i, n
        with nogil:
            while at < self.size:
                n = self.read(&at, positive, negative)
                tp = accumulate(positive, n, tp, above)
                for i in range(n):
                    above[i] = roc_term(scale * positive[i], negative[i], scale * above[i])
                area += block_sum(above, NULL, n)
        return area

    def precision_area(self, double tp, double fp):
        """Return the sum of precision times positive weight."""
        cdef double positive[BLOCK]
        cdef double negative[BLOCK]
        cdef double above[2][BLOCK]
        cdef double area = 0
        cdef Py_ssize_t at = 0, i, n
        with nogil:
            while at < self.size:
                n = self.read(&at, positive, negative)
                tp = accumulate(positive, n, tp, above[0])
                fp = accumulate(negative, n, fp, above[1])
                for i in range(n):
                    above[0][i] = precision_term(positive[i], negative[i], above[0][i], above[1][i])
                area += block_sum(above[0], NULL, n)
        return area

    def precision_slopes(self, double tp, double fp):
        """Return how `precision_area` changes with `tp` and with `fp`."""
        cdef double positive[BLOCK]
        cdef double negative[BLOCK]
        cdef double by_tp = 0, by_fp = 0, share, precision
        cdef Py_ssize_t at = 0, i
        with nogil:
            while at < self.size:
                for i in range(self.read(&at, positive, negative)):
                    tp += positive[i]
                    fp += negative[i]
                    share = share_of(positive[i], tp + fp)
                    precision = precision_of(tp, fp)
                    by_tp += share * (1 - precision)
                    by_fp -= share * precision
        return by_tp, by_fp

    def write(self, double[::1] positives not None, double[::1] negatives not None):
        """Write each level's weights."""
        cdef double positive[BLOCK]
        cdef double negative[BLOCK]
        cdef Py_ssize_t at = 0, written = 0, n
        require(positives.shape[0] == negatives.shape[0])
        with nogil:
            while at < self.size and written < positives.shape[0]:
                n = min(self.read(&at, positive, negative), positives.shape[0] - written)
                memcpy(&positives[written], positive, n * sizeof(double))
                memcpy(&negatives[written], negative, n * sizeof(double))
                written += n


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

    def __cinit__(self, const double[::1] positives not None, const double[::1] negatives not None):
        require(positives.shape[0] == negatives.shape[0])
        self.positives, self.negatives, self.size = positives, negatives, positives.shape[0]

    cdef Py_ssize_t read(self, Py_ssize_t* at, double* positive, double* negative) noexcept nogil:
        cdef Py_ssize_t n = block_at(at[0], self.size)
        memcpy(positive, &self.positives[at[0]], n * sizeof(double))
        memcpy(negative, &self.negatives[at[0]], n * sizeof(double))
        at[0] += n
        return n

    def roc_gradient(
        self, double tp, double fp, double all_positive, double all_negative, double auc
    ):
        """Return the slope of AUC in each level's weights, as rows of (negative, positive)."""
        result = np.empty((self.size, 2))
        cdef double[:, ::1] out = result
        cdef double per_positive = 1 / all_positive, per_negative = 1 / all_negative
        cdef Py_ssize_t i
        with nogil:
            for i in range(self.size):
                out[i, 0] = (roc_term(self.positives[i], per_positive, tp) - auc) * per_negative
                out[i, 1] = (1 - roc_term(self.negatives[i], per_negative, fp) - auc) * per_positive
                tp += self.positives[i]
                fp += self.negatives[i]
        return result

    def precision_gradient(
        self, double tp, double fp, double by_tp, double by_fp, double all_positive, double average
    ):
        """Like `roc_gradient`, for average precision.

        `by_tp` and `by_fp` are the `precision_slopes` of all the levels below this range.
        """
        result = np.empty((self.size, 2))
        cdef double[:, ::1] out = result
        cdef double per_positive = 1 / all_positive, share, precision
        cdef Py_ssize_t i
        with nogil:
            for i in range(self.size):
                tp += self.positives[i]
                fp += self.negatives[i]
                out[i, 0] = share_of(self.positives[i], tp + fp)
                out[i, 1] = precision_of(tp, fp)
            for i in range(self.size - 1, -1, -1):
                share, precision = out[i, 0], out[i, 1]
                by_tp += share * (1 - precision)
                by_fp -= share * precision
                out[i, 0] = by_fp * per_positive
                out[i, 1] = (by_tp + precision - average) * per_positive
        return result


@cython.final
cdef class SortedRows(Levels):
    """Levels that are collapsed on the fly from sorted entries of one sign."""

    cdef const uint64_t[::1] entries
    cdef const double[::1] weights
    cdef bint weighted, negative

    def __cinit__(
        self, const uint64_t[::1] entries not None, const double[::1] weights, bint negative
    ):
        self.weighted = weights is not None
        require(not self.weighted or weights.shape[0] == entries.shape[0])
        self.entries, self.weights, self.size = entries, weights, entries.shape[0]
        self.negative = negative

    cdef Py_ssize_t read(self, Py_ssize_t* at, double* positive, double* negative) noexcept nogil:
        cdef const uint64_t* entries = &self.entries[at[0]]
        cdef const double* weights = &self.weights[at[0]] if self.weighted else NULL
        cdef Py_ssize_t left = self.size - at[0], n = block_at(at[0], self.size)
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
        at[0] += n
        return level + 1

    def write_thresholds(self, double[::1] out not None):
        """Write each level's score."""
        cdef Py_ssize_t i, level = 0
        with nogil:
            for i in range(self.size):
                level += i > 0 and not tied(self.entries[i - 1], self.entries[i])
                if level < out.shape[0]:
                    out[level] = score_of(self.entries[i], self.negative)

    def cells(self, int64_t first_level):
        """Return `2 * level + label` for each row: its place in a flattened gradient."""
        result = np.empty(self.size, np.int64)
        cdef int64_t[::1] out = result
        cdef Py_ssize_t i
        with nogil:
            for i in range(self.size):
                first_level += i > 0 and not tied(self.entries[i - 1], self.entries[i])
                out[i] = 2 * first_level + <int64_t>(self.entries[i] & 1)
        return result

    def spread(
        self, const double[:, ::1] gradient not None, const int64_t[::1] rows,
        double[::1] out not None,
    ):
        """Write each row's weight times its cell's slope: at `rows` or, for None, in order."""
        cdef Py_ssize_t i, level = 0, row
        cdef bint in_order = rows is None
        require(gradient.shape[1] == 2 and (in_order or rows.shape[0] == self.size))
        with nogil:
            for i in range(self.size):
                level += i > 0 and not tied(self.entries[i - 1], self.entries[i])
                row = i if in_order else rows[i]
                if not in_order and i + 16 < self.size:
                    prefetch(<void*>(<size_t>&out[0] + 8 * <size_t>rows[i + 16]))
                if level < gradient.shape[0] and 0 <= row < out.shape[0]:
                    out[row] = gradient[level, self.entries[i] & 1] * (
                        self.weights[i] if self.weighted else 1.0
                    )

    def add_to_groups(
        self, const int32_t[::1] groups not None, int64_t first_level,
        double[:, ::1] state not None,
    ):
        """Sweep many groups at once. Call for the ranges in order, then `close_groups`."""
        cdef Py_ssize_t i
        cdef GroupSweep* group
        require(groups.shape[0] == self.size and state.shape[1] == GROUP_FIELDS)
        with nogil:
            for i in range(self.size):
                first_level += i > 0 and not tied(self.entries[i - 1], self.entries[i])
                if i + 8 < self.size and 0 <= groups[i + 8] < state.shape[0]:
                    prefetch(&state[groups[i + 8], 0])
                if 0 <= groups[i] < state.shape[0]:
                    group = <GroupSweep*>&state[groups[i], 0]
                    if group.level != first_level:
                        close_level(group)
                        group.level = first_level
                    group.open[self.entries[i] & 1] += self.weights[i] if self.weighted else 1.0


cdef struct GroupSweep:
    double tp, fp, roc_area, precision_area, level
    double open[2]

GROUP_FIELDS = sizeof(GroupSweep) // sizeof(double)


cdef inline void close_level(GroupSweep* group) noexcept nogil:
    group.roc_area += roc_term(group.open[1], group.open[0], group.tp)
    group.precision_area += precision_term(group.open[1], group.open[0], group.tp, group.fp)
    group.tp += group.open[1]
    group.fp += group.open[0]
    group.open[0] = group.open[1] = 0


def close_groups(double[:, ::1] state not None):
    """Finish the sweeps. A row then starts with positive and negative weight and the two areas."""
    cdef Py_ssize_t i
    require(state.shape[1] == GROUP_FIELDS)
    with nogil:
        for i in range(state.shape[0]):
            close_level(<GroupSweep*>&state[i, 0])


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
