"""One step of an update rule on any array."""

from cython cimport floating

from skevalopt._kernels.lanes cimport flush_subnormals, restore_subnormals
from skevalopt._kernels.rules cimport (
    ADADELTA, ADAGRAD, ADAM, AMSGRAD, MOMENTUM, NESTEROV, RMSPROP, SGD,
    Block, Gains, Rule, begin_step, count_slots, decay_weights, step_block,
)

RULES = {
    "sgd": SGD, "momentum": MOMENTUM, "nesterov": NESTEROV, "adagrad": ADAGRAD,
    "adadelta": ADADELTA, "rmsprop": RMSPROP, "adam": ADAM, "amsgrad": AMSGRAD,
}

cdef enum:
    BLOCK = 512


def slots_of(int kind):
    return count_slots(kind)


def step(
    Rule rule, double rate, floating[::1] params, const floating[::1] gradient,
    double[:, ::1] slots, Py_ssize_t start, Py_ssize_t stop,
):
    """Step params[start:stop] in place, computing in float64."""
    cdef Py_ssize_t size = params.shape[0], j
    if not (
        0 <= start <= stop <= size == gradient.shape[0] == slots.shape[1]
        and slots.shape[0] == count_slots(rule.kind)
    ):
        raise ValueError("params, gradient and slots do not match.")
    cdef double wide_params[BLOCK]
    cdef double wide_gradient[BLOCK]
    cdef Gains gains = begin_step(&rule)
    cdef Block block = Block(
        0, rate, &wide_params[0], &wide_params[0], size, &wide_gradient[0], 1, NULL, NULL
    )
    cdef unsigned int mode
    with nogil:
        mode = flush_subnormals()
        while start < stop:
            block.size = min(<Py_ssize_t>BLOCK, stop - start)
            if slots.shape[0]:
                block.slots = &slots[0, start]
            for j in range(block.size):
                wide_params[j] = params[start + j]
                wide_gradient[j] = gradient[start + j]
            decay_weights(&rule, rate, wide_params, block.size)
            step_block(&rule, gains, &block)
            for j in range(block.size):
                params[start + j] = <floating>wide_params[j]
            start += block.size
        restore_subnormals(mode)
