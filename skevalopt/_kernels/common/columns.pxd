cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

from skevalopt._kernels.common.simd cimport prefetch


cdef extern from "columns.h" nogil:
    enum:
        BLOCK
    const int64_t NOT_A_LABEL

    ctypedef struct Column:
        const char* data
        Py_ssize_t size, stride
        char kind
        int itemsize, swapped

    const int64_t* read_integers(const Column*, Py_ssize_t start, Py_ssize_t n, int64_t* buffer)
    const double* read_doubles(const Column*, Py_ssize_t start, Py_ssize_t n, double* buffer)
    double block_sum(const double* values, const double* weights, Py_ssize_t n)
    void add_powers(const double* values, double scale, Py_ssize_t n, double* sums)
    uint64_t bits_of(double)
    double double_of(uint64_t)


cdef inline int require(bint condition) except -1:
    if not condition:
        raise ValueError("A kernel was given arrays whose shapes or types do not fit together.")
    return 0


cdef inline Column column_of(cnp.ndarray array, Py_ssize_t start, Py_ssize_t stop) except *:
    """Return rows start to stop of a real array's first column; no data for None."""
    cdef Column column = Column(NULL, stop - start, 0, 0, 0, 0)
    require(0 <= start <= stop)
    if array is None:
        return column
    require(1 <= cnp.PyArray_NDIM(array) <= 2 and stop <= cnp.PyArray_DIM(array, 0))
    require(cnp.PyArray_TYPE(array) <= cnp.NPY_DOUBLE)
    require(cnp.PyArray_NDIM(array) == 1 or cnp.PyArray_DIM(array, 1) > 0)
    column.stride = cnp.PyArray_STRIDE(array, 0)
    column.data = cnp.PyArray_BYTES(array) + start * column.stride
    column.kind = array.descr.kind
    column.itemsize = cnp.PyArray_ITEMSIZE(array)
    column.swapped = cnp.PyArray_ISBYTESWAPPED(array)
    return column


cdef inline const double* read_weights(
    const Column* weights, Py_ssize_t start, Py_ssize_t n, double* buffer
) noexcept nogil:
    return read_doubles(weights, start, n, buffer) if weights.data else NULL


cdef inline void prefetch_row(const Column* column, Py_ssize_t row) noexcept nogil:
    """Ask for a row of the next block: the processor stops fetching ahead while a block is used."""
    prefetch(<void*>(<size_t>column.data + row * column.stride))


cdef inline void prefetch_rows(const Column* column, Py_ssize_t first) noexcept nogil:
    """Like `prefetch_row` for a whole block."""
    cdef Py_ssize_t row
    for row in range(first, first + BLOCK, 8):
        prefetch_row(column, row)


cdef inline void prefetch_next_block(const void* block) noexcept nogil:
    """Like `prefetch_row` for all that follows a block of 8-byte values."""
    cdef size_t offset
    for offset in range(8 * BLOCK, 16 * BLOCK, 64):
        prefetch(<void*>(<size_t>block + offset))


cdef inline Py_ssize_t block_at(Py_ssize_t start, Py_ssize_t size) noexcept nogil:
    return min(<Py_ssize_t>BLOCK, size - start)


cdef inline Py_ssize_t count_scopes(const int64_t[::1] bounds, Py_ssize_t n_rows) except -1:
    """Check bounds that cut rows into consecutive scopes, and return the number of scopes."""
    cdef Py_ssize_t i, n_scopes = bounds.shape[0] - 1
    cdef bint ascend = n_scopes >= 0 and 0 <= bounds[0] and bounds[n_scopes] <= n_rows
    for i in range(n_scopes):
        ascend &= bounds[i] <= bounds[i + 1]
    require(ascend)
    return n_scopes
