"""One step of an update rule on any array."""

cimport cython

from skevalopt._kernels.common.lanes cimport flush_subnormals, restore_subnormals
from skevalopt._kernels.fitting.rules cimport (
    Block, BlockStep, Gains, Rule, adapts, begin_step, decay_weights, rule_tag, slots_of,
    step_block,
)

cdef enum:
    BLOCK = 512


def are_finite(
    const cython.floating[::1] params, const cython.floating[::1] gradient, Py_ssize_t start,
    Py_ssize_t stop,
):
    """Say whether both are finite from `start` to `stop`."""
    if not 0 <= start <= stop <= params.shape[0] == gradient.shape[0]:
        raise ValueError("params and gradient do not match.")
    cdef Py_ssize_t j
    cdef int faults = 0
    with nogil:
        for j in range(start, stop):  # Only NaN and infinity differ from themselves by anything.
            faults |= (params[j] - params[j] != 0) | (gradient[j] - gradient[j] != 0)
    return not faults


cdef class Stepper:
    """The compiled step of the rule whose struct in rules.pxd has this name."""

    cdef readonly Py_ssize_t n_slots
    cdef readonly bint adapts
    cdef BlockStep step_block

    def __cinit__(self, str name):
        _compile[name](self, None)

    def step(
        self, Rule rule, double rate, cython.floating[::1] params,
        const cython.floating[::1] gradient, double[:, ::1] slots, Py_ssize_t start,
        Py_ssize_t stop,
    ):
        """Step params[start:stop] in place, computing in float64."""
        cdef Py_ssize_t size = params.shape[0], j
        if not (
            0 <= start <= stop <= size == gradient.shape[0] == slots.shape[1]
            and slots.shape[0] == self.n_slots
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
                self.step_block(NULL, &rule, gains, &block)
                for j in range(block.size):
                    params[start + j] = <cython.floating>wide_params[j]
                start += block.size
            restore_subnormals(mode)


def _compile(Stepper stepper, rule_tag[::1] unused):
    """Cython makes one of these for each rule, and finds it by the struct's name."""
    cdef rule_tag* tag = NULL
    stepper.n_slots, stepper.adapts = slots_of(tag), adapts(tag)
    stepper.step_block = <BlockStep>step_block[rule_tag]
