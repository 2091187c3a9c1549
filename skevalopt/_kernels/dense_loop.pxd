# Steps that move every parameter.

from libc.string cimport memset

from skevalopt._kernels.lanes cimport add_scaled, dot, rescale
from skevalopt._kernels.rows cimport read_row
from skevalopt._kernels.rules cimport Block, Gains, begin_step, decay_weights, step_block
from skevalopt._kernels.simd cimport prefetch
from skevalopt._kernels.training cimport Training, loss_of, prefetch_ahead, row_ahead, weight_of


cdef struct Dense:  # each array has `width` numbers, unless noted
    double* ridge
    double* lasso
    double* raw_row
    double* row
    double* rotated
    double* change
    double* undecayed
    double* gradient  # n_outputs by width
    # The rule steps in the coordinates B, if this matrix is square, or I - B'B, if it has fewer
    # rows. NULL leaves the coordinates as they are.
    double* basis
    Py_ssize_t basis_rows
    Py_ssize_t lookahead  # rows between a prefetch and its use


cdef inline void dense_outputs(Training* job, Dense* work, Py_ssize_t position) noexcept nogil:
    cdef Py_ssize_t k, size = job.rows.value_size, row_size = job.rows.n_columns * size
    cdef const char* later = <const char*>work.row
    prefetch_ahead(job, position)
    if job.rows.indptr == NULL:
        later = job.rows.values + row_ahead(job, position, work.lookahead) * row_size
        prefetch(later + job.width * size - 1)
    job.outputs[0] = rescale(
        work.row, read_row(&job.rows, job.order[position], job.width, work.raw_row),
        job.scale, job.shift, job.state, job.width, later, size,
    )
    for k in range(1, job.n_outputs):
        job.outputs[k] = dot(work.row, job.state + k * job.width, job.width)


cdef inline double dense_gradient(
    Training* job, Dense* work, Py_ssize_t position, bint alone
) noexcept nogil:
    """Add one row to the batch's gradient and return its loss."""
    cdef Py_ssize_t k, row = job.order[position]
    cdef double weight = weight_of(job, row)
    dense_outputs(job, work, position)
    cdef double loss = weight * loss_of(job, row)
    for k in range(job.n_outputs):
        job.outputs[k] *= weight
        if not alone:  # The gradient of a lone row is the row itself, times its slope.
            add_scaled(work.gradient + k * job.width, job.outputs[k], work.row, job.width)
    return loss


cdef inline void add_rotated(
    const Training* job, const Dense* work, double* total, const double* vector
) noexcept nogil:
    cdef Py_ssize_t i, width = job.width
    cdef const double* direction
    if work.basis_rows == width:
        for i in range(job.rows.n_columns + 1):
            total[i] += dot(work.basis + i * width, vector, width)
        return
    add_scaled(total, 1, vector, width)
    for i in range(work.basis_rows):
        direction = work.basis + i * width
        add_scaled(total, -dot(direction, vector, width), direction, width)


cdef inline void step_rotated(
    const Training* job, Dense* work, Gains gains, Block block
) noexcept nogil:
    cdef Py_ssize_t j
    cdef double* params = block.params
    for j in range(job.width):
        work.change[j] = block.factor * block.gradient[j] + work.ridge[j] * params[j]
    memset(work.rotated, 0, job.width * sizeof(double))
    add_rotated(job, work, work.rotated, work.change)
    memset(work.change, 0, job.width * sizeof(double))
    block.params, block.gradient, block.factor, block.ridge = work.change, work.rotated, 1, NULL
    step_block(&job.rule, gains, &block)
    add_rotated(job, work, params, work.change)


cdef inline void decay_block(const Training* job, Dense* work, Block* block) noexcept nogil:
    """Decay the coefficients, but keep the penalty's gradient that of the undecayed ones."""
    cdef Py_ssize_t j
    cdef double lost = block.rate * job.rule.weight_decay
    for j in range(job.width):
        work.undecayed[j] = (
            block.factor * block.gradient[j] + work.ridge[j] * lost * block.params[j]
        )
    block.gradient, block.factor = work.undecayed, 1
    decay_weights(&job.rule, block.rate, block.params, job.rows.n_columns)


cdef inline void dense_step(
    Training* job, Dense* work, Py_ssize_t batch_size, double rate, bint averaging
) noexcept nogil:
    cdef Py_ssize_t k, plane = job.n_outputs * job.width
    cdef Gains gains = begin_step(&job.rule)
    cdef Block block
    block.size, block.rate, block.slot_stride = job.width, rate, plane
    block.ridge = work.ridge
    block.lasso = work.lasso if job.l1_plane else NULL
    for k in range(job.n_outputs):
        block.params = job.state + k * job.width
        block.slots = block.params + plane if job.n_planes > 1 else block.params
        if batch_size == 1:
            block.gradient, block.factor = work.row, job.outputs[k]
        else:
            block.gradient, block.factor = work.gradient + k * job.width, 1.0 / batch_size
        if job.rule.weight_decay:
            decay_block(job, work, &block)
        if work.basis == NULL:
            step_block(&job.rule, gains, &block)
        else:
            step_rotated(job, work, gains, block)
    if batch_size > 1:
        memset(work.gradient, 0, plane * sizeof(double))
    if averaging:
        add_scaled(job.state + job.sum_plane * plane, 1, job.state, plane)
