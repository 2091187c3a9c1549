# The losses of row_losses.pxd on a block of rows at once, in vector lanes.

from libc.math cimport INFINITY, fabs
from libc.string cimport memset

from skevalopt._kernels.common.elementary cimport exponential
from skevalopt._kernels.common.lanes cimport unaliased
from skevalopt._kernels.fitting.row_losses cimport (
    LOG_LOSS, TWEEDIE, Loss, barrier_curvature, is_of_residual, logistic_loss, margin_loss,
    residual_loss, sign_of, softmax_slopes, subtract_top, tweedie_loss,
)


cdef inline double least_curvature(double value, double slope) noexcept nogil:
    """Return a floor for the curvature of a row whose loss has this value and slope.

    Where a loss runs straight its second derivative is 0, and a Newton step would be endless. With
    this floor, the step goes at most four times as far as the tangent needs to reach 0.
    """
    return slope * slope / (4 * value + 1e-300)


cdef inline double logistic_curvature(double value, double slope) noexcept nogil:
    return max(fabs(slope) * (1 - fabs(slope)), least_curvature(value, slope))


cdef inline void logistic_block(
    double barrier, Py_ssize_t count, unaliased outputs, unaliased targets, unaliased values,
    unaliased curvatures,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double sign, slope, curvature
    for i in range(count):
        sign = sign_of(targets[i], 0, 1)
        values[i] = logistic_loss(barrier, sign * outputs[i], &slope, &curvature, True)
        curvatures[i] = max(curvature, least_curvature(values[i], slope))
        outputs[i] = sign * slope


cdef inline void tweedie_block(
    double power, double offset, Py_ssize_t count, unaliased outputs, unaliased targets,
    unaliased values, unaliased curvatures,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double slope, curvature
    for i in range(count):
        values[i] = tweedie_loss(power, outputs[i] + offset, targets[i], &slope, &curvature, True)
        outputs[i], curvatures[i] = slope, curvature


cdef inline void residual_block(
    Loss loss, Py_ssize_t count, unaliased outputs, unaliased targets, unaliased values,
    unaliased curvatures,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double slope, curvature
    for i in range(count):
        values[i] = residual_loss(&loss, outputs[i] - targets[i], &slope, &curvature)
        outputs[i], curvatures[i] = slope, max(curvature, least_curvature(values[i], slope))


cdef inline void softmax_block(
    double barrier, Py_ssize_t count, Py_ssize_t n, Py_ssize_t stride, unaliased outputs,
    unaliased targets, unaliased values, unaliased curvatures,
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef double nearest
    for i in range(count):
        values[i] = -subtract_top(outputs + i * stride, n, targets[i])
    memset(curvatures, 0, count * stride * sizeof(double))
    for i in range(count if barrier else 0):
        # An output's slack is how far it is below the top. The top's is that of the runner-up.
        nearest = INFINITY
        for k in range(i * stride, i * stride + n):
            nearest = min(nearest, -outputs[k]) if outputs[k] else nearest
        for k in range(i * stride, i * stride + n):
            curvatures[k] = barrier_curvature(barrier, max(-outputs[k], nearest), 0.25)
    for i in range(count * stride):
        outputs[i] = exponential(outputs[i])
    for i in range(count):
        values[i] += softmax_slopes(outputs + i * stride, n, targets[i])
        for k in range(i * stride, (i + 1) * stride):
            curvatures[k] = max(
                curvatures[k], logistic_curvature(max(values[i], fabs(outputs[k])), outputs[k])
            )


cdef inline void margin_block(
    Loss loss, Py_ssize_t count, Py_ssize_t n, Py_ssize_t stride, unaliased outputs,
    unaliased targets, unaliased values, unaliased curvatures,
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef double sign, value, slope, curvature
    for i in range(count):
        values[i] = 0
        for k in range(n):
            sign = sign_of(targets[i], k, n)
            value = margin_loss(&loss, sign * outputs[i * stride + k], &slope, &curvature)
            values[i] += value
            outputs[i * stride + k] = sign * slope
            curvatures[i * stride + k] = max(curvature, least_curvature(value, slope))


cdef inline void block_losses(
    const Loss* loss, Py_ssize_t count, Py_ssize_t n, Py_ssize_t stride, double* outputs,
    double* targets, double* values, double* curvatures,
) noexcept nogil:
    """Set each row's loss in `values`, and turn its n outputs into the loss's slopes.

    `outputs` and `curvatures` have `stride` numbers a row; those past the first n mean nothing.
    A curvature means something only for a smooth loss.
    """
    if is_of_residual(loss.kind):
        residual_block(loss[0], count, outputs, targets, values, curvatures)
    elif loss.kind == TWEEDIE and loss.parameter == 1:  # As a constant, it saves an exponential.
        tweedie_block(1, loss.offset, count, outputs, targets, values, curvatures)
    elif loss.kind == TWEEDIE:
        tweedie_block(loss.parameter, loss.offset, count, outputs, targets, values, curvatures)
    elif loss.kind != LOG_LOSS:
        margin_block(loss[0], count, n, stride, outputs, targets, values, curvatures)
    elif n == 1:
        logistic_block(loss.barrier, count, outputs, targets, values, curvatures)
    else:
        softmax_block(loss.barrier, count, n, stride, outputs, targets, values, curvatures)
