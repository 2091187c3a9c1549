"""Coordinate descent on a quadratic with an L1 penalty."""

from libc.math cimport copysign, fabs


def sweep(
    const double[:, ::1] matrix, const double[::1] thresholds, double[::1] point,
    double[::1] slopes, Py_ssize_t most_sweeps, double enough,
):
    """Move each coordinate of `point` in turn to its best value, until a sweep gains little.

    `matrix` is the quadratic's symmetric curvature, and `slopes` its gradient at `point`, which is
    kept up to date. Return the last sweep's gain, which is little if it is at most `enough`.
    """
    cdef Py_ssize_t i, j, _, n = point.shape[0]
    cdef double free, change, gain = 0
    cdef const double* row
    if not n == matrix.shape[0] == matrix.shape[1] == thresholds.shape[0] == slopes.shape[0]:
        raise ValueError("matrix, thresholds, point and slopes do not match.")
    with nogil:
        for _ in range(most_sweeps):
            gain = 0
            for j in range(n):
                row = &matrix[j, 0]
                free = point[j] * row[j] - slopes[j]
                free = copysign(max(fabs(free) - thresholds[j], 0.0), free) / row[j]
                change, point[j] = free - point[j], free
                if change:
                    gain += 0.5 * row[j] * change * change
                    for i in range(n):
                        slopes[i] += change * row[i]
            if gain <= enough:
                break
    return gain
