# The training losses of one row, as functions of the model's outputs.
#
# A loss has a number, a name, and a branch in the function of its family, which gives its value and
# its first two derivatives. No other kernel lists the losses. One that lacks its branch gives NaN.

from libc.math cimport NAN, copysign, exp, fabs, log

from skevalopt._kernels.common.elementary cimport exp_of, log_of


cdef enum:  # Losses of the residual come before TWEEDIE, and those of classes after it.
    SQUARED_ERROR, HUBER, EPSILON_INSENSITIVE, SQUARED_EPSILON_INSENSITIVE, QUANTILE
    TWEEDIE
    LOG_LOSS, HINGE, SQUARED_HINGE, MODIFIED_HUBER


cdef inline dict loss_numbers():
    return {
        "squared_error": SQUARED_ERROR,
        "huber": HUBER,
        "epsilon_insensitive": EPSILON_INSENSITIVE,
        "squared_epsilon_insensitive": SQUARED_EPSILON_INSENSITIVE,
        "quantile": QUANTILE,
        "tweedie": TWEEDIE,
        "log_loss": LOG_LOSS,
        "hinge": HINGE,
        "squared_hinge": SQUARED_HINGE,
        "modified_huber": MODIFIED_HUBER,
    }


cdef struct Loss:
    int kind
    double parameter  # epsilon, the quantile or Tweedie's power
    double gain  # multiplies the loss
    double offset  # added to the output under a log link
    double steepest  # see `tamed_tweedie_loss`
    double barrier  # see `barrier_curvature`


cdef inline bint is_of_residual(int kind) noexcept nogil:
    return kind < TWEEDIE


cdef inline bint is_of_classes(int kind) noexcept nogil:
    return kind > TWEEDIE


cdef inline double barrier_curvature(double barrier, double slack, double most) noexcept nogil:
    """Return a floor for the curvature of a row that is `slack` away from where its loss bends.

    A Newton step does not see such a row, and can run far past it. With this floor, which is that
    of a logarithmic barrier, a step moves each row by about its slack at most.
    """
    return min(barrier / (slack * slack + 1e-300), most)


cdef inline double residual_loss(
    const Loss* loss, double residual, double* slope, double* curvature
) noexcept nogil:
    cdef double excess = fabs(residual) - loss.parameter
    if loss.kind == SQUARED_ERROR:
        slope[0], curvature[0] = residual, 1
        return 0.5 * residual * residual
    if loss.kind == HUBER:
        slope[0], curvature[0] = min(max(residual, -loss.parameter), loss.parameter), excess <= 0
        return slope[0] * (residual - 0.5 * slope[0])
    if loss.kind == QUANTILE:
        slope[0] = (residual > 0) * (1 - loss.parameter) - (residual < 0) * loss.parameter
        curvature[0] = 0
        return slope[0] * residual
    if loss.kind == EPSILON_INSENSITIVE:
        slope[0], curvature[0] = copysign(excess > 0, residual), 0
        return max(excess, 0.0)
    if loss.kind == SQUARED_EPSILON_INSENSITIVE:
        curvature[0] = 2.0 if excess > 0 else barrier_curvature(loss.barrier, excess, 2)
        excess = max(excess, 0.0)
        slope[0] = copysign(2 * excess, residual)
        return excess * excess
    slope[0] = curvature[0] = NAN
    return NAN


cdef inline double tweedie_loss(
    double power, double output, double target, double* slope, double* curvature, bint in_lanes
) noexcept nogil:
    """Return half the deviance of the mean exp(output), less the part that only y decides."""
    cdef double rising = exp_of((2 - power) * output, in_lanes)
    cdef double falling = target if power == 1 else target * exp_of((1 - power) * output, in_lanes)
    falling = falling if target else 0.0  # Zero times an overflow is still zero.
    slope[0] = rising - falling
    # The second derivative or, where that is smaller, its expected value.
    curvature[0] = rising + (power - 1) * max(falling - rising, 0.0)
    return (
        (output if power == 2 else rising * (1 / (2 - power)))
        - (output if power == 1 else 1 / (1 - power)) * falling
    )


cdef inline double tamed_tweedie_loss(
    const Loss* loss, double* output, double target
) noexcept nogil:
    """Return the same, but go on in a straight line once the slope is far above any target's.

    A row that is far off has an exponentially large slope. One such step wrecks a rule's state.
    """
    cdef double curvature, limit = loss.steepest * max(target, 1.0)
    cdef double value = tweedie_loss(
        loss.parameter, output[0] + loss.offset, target, output, &curvature, False
    )
    if fabs(output[0]) > limit:
        value = limit * (1 + log(min(fabs(output[0]) / limit, 1e300)))
        output[0] = copysign(limit, output[0])
    return value


cdef inline double logistic_loss(
    double barrier, double margin, double* slope, double* curvature, bint in_lanes
) noexcept nogil:
    cdef double odds = exp_of(-fabs(margin), in_lanes), share = 1 / (1 + odds)
    slope[0] = -(odds if margin > 0 else 1.0) * share
    curvature[0] = odds * share * share
    if barrier:
        curvature[0] = max(curvature[0], barrier_curvature(barrier, margin, 0.25))
    # log1p(odds), from the faster log and the part of `odds` that the sum rounds away.
    return log_of(1 + odds, in_lanes) + (odds - ((1 + odds) - 1)) * share + max(-margin, 0.0)


cdef inline double margin_loss(
    const Loss* loss, double margin, double* slope, double* curvature
) noexcept nogil:
    cdef double shortfall = max(1 - margin, 0.0)
    if loss.kind == LOG_LOSS:
        return logistic_loss(loss.barrier, margin, slope, curvature, False)
    if loss.kind == HINGE:
        slope[0], curvature[0] = -1.0 * (margin <= 1), 0
        return shortfall
    if loss.kind == MODIFIED_HUBER and margin < -1:
        slope[0], curvature[0] = -4, 0
        return -4 * margin
    if loss.kind == SQUARED_HINGE or loss.kind == MODIFIED_HUBER:
        slope[0] = -2 * shortfall
        curvature[0] = 2.0 if margin < 1 else barrier_curvature(loss.barrier, margin - 1, 2)
        return shortfall * shortfall
    slope[0] = curvature[0] = NAN
    return NAN


cdef inline double sign_of(double target, Py_ssize_t output, Py_ssize_t n) noexcept nogil:
    """Return 1 if the row is of the output's class, else -1. A lone output stands for class 1."""
    return 1.0 if target == output + (n == 1) else -1.0


cdef inline double subtract_top(double* outputs, Py_ssize_t n, double target) noexcept nogil:
    """Make the largest output 0, so that no exponential overflows. Return the row's own class's."""
    cdef Py_ssize_t k
    cdef double top = outputs[0], own = 0
    for k in range(1, n):
        top = max(top, outputs[k])
    for k in range(n):
        outputs[k] -= top
        own = outputs[k] if k == target else own
    return own


cdef inline double softmax_slopes(double* odds, Py_ssize_t n, double target) noexcept nogil:
    """Turn the outputs' exponentials into the loss's slopes, and return the log of their sum."""
    cdef Py_ssize_t k
    cdef double own = 0, others = 0  # Summed apart, the others keep their digits when tiny.
    for k in range(n):
        own = odds[k] if k == target else own
        others += 0.0 if k == target else odds[k]
    cdef double share = 1 / (own + others)
    for k in range(n):
        odds[k] = (-others if k == target else odds[k]) * share
    return log(own + others)


cdef inline double row_loss(
    const Loss* loss, double* outputs, Py_ssize_t n, double target
) noexcept nogil:
    """Return the loss, and replace each of the n outputs with the loss's slope in it.

    A class is given by its number.
    """
    cdef Py_ssize_t k
    cdef double sign, own, curvature, total = 0
    if is_of_residual(loss.kind):
        return residual_loss(loss, outputs[0] - target, outputs, &curvature)
    if loss.kind == TWEEDIE:
        return tamed_tweedie_loss(loss, outputs, target)
    if loss.kind == LOG_LOSS and n > 1:
        own = subtract_top(outputs, n, target)
        for k in range(n):
            outputs[k] = exp(outputs[k])
        return softmax_slopes(outputs, n, target) - own
    for k in range(n):
        sign = sign_of(target, k, n)
        total += margin_loss(loss, sign * outputs[k], outputs + k, &curvature)
        outputs[k] *= sign
    return total
