# The training losses of one row, as functions of the model's outputs.

from libc.math cimport copysign, exp, fabs, log


cdef enum:
    SQUARED_ERROR, HUBER, EPSILON_INSENSITIVE, SQUARED_EPSILON_INSENSITIVE, QUANTILE
    LOG_LOSS, HINGE, SQUARED_HINGE, MODIFIED_HUBER


cdef struct Loss:
    int kind
    double parameter  # epsilon, or the quantile
    double gain  # multiplies the loss


cdef inline double residual_loss(const Loss* loss, double residual, double* slope) noexcept nogil:
    cdef double excess
    if loss.kind == SQUARED_ERROR:
        slope[0] = residual
        return 0.5 * residual * residual
    if loss.kind == HUBER:
        slope[0] = min(max(residual, -loss.parameter), loss.parameter)
        return slope[0] * (residual - 0.5 * slope[0])
    if loss.kind == QUANTILE:
        slope[0] = (residual > 0) * (1 - loss.parameter) - (residual < 0) * loss.parameter
        return slope[0] * residual
    excess = max(fabs(residual) - loss.parameter, 0.0)
    if loss.kind == EPSILON_INSENSITIVE:
        slope[0] = copysign(excess > 0, residual)
        return excess
    slope[0] = copysign(2 * excess, residual)
    return excess * excess


cdef inline double margin_loss(int kind, double margin, double* slope) noexcept nogil:
    cdef double odds, shortfall
    if kind == LOG_LOSS:
        odds = exp(-fabs(margin))
        slope[0] = -(odds if margin > 0 else 1.0) / (1 + odds)
        # log1p(odds), from the faster log and the part of `odds` that the sum rounds away.
        return log(1 + odds) + (odds - ((1 + odds) - 1)) / (1 + odds) + max(-margin, 0.0)
    shortfall = max(1 - margin, 0.0)
    if kind == HINGE:
        slope[0] = -1.0 * (margin <= 1)
        return shortfall
    if kind == MODIFIED_HUBER and margin < -1:
        slope[0] = -4
        return -4 * margin
    slope[0] = -2 * shortfall
    return shortfall * shortfall


cdef inline double softmax_loss(double* outputs, Py_ssize_t n, double target) noexcept nogil:
    cdef Py_ssize_t k
    cdef double top = outputs[0], total = 0, own = 0
    for k in range(1, n):
        top = max(top, outputs[k])
    for k in range(n):
        if k == target:
            own = outputs[k] - top
        outputs[k] = exp(outputs[k] - top)
        total += outputs[k]
    for k in range(n):
        outputs[k] = outputs[k] / total - (k == target)
    return log(total) - own


cdef inline double row_loss(
    const Loss* loss, double* outputs, Py_ssize_t n, double target
) noexcept nogil:
    """Return the loss, and replace each of the n outputs with the loss's slope in it.

    A class is given by its number. One output stands for class 1; several are one a class.
    """
    cdef Py_ssize_t k
    cdef double sign, total = 0
    if loss.kind < LOG_LOSS:
        return residual_loss(loss, outputs[0] - target, outputs)
    if loss.kind == LOG_LOSS and n > 1:
        return softmax_loss(outputs, n, target)
    for k in range(n):
        sign = 2.0 * (target == k + (n == 1)) - 1
        total += margin_loss(loss.kind, sign * outputs[k], outputs + k)
        outputs[k] *= sign
    return total
