# Reading the rows of an array or a CSR matrix of float32 or float64, without copying it.

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from skevalopt._kernels.common.simd cimport prefetch


cdef struct Rows:
    Py_ssize_t n_rows
    Py_ssize_t n_columns
    const char* values
    Py_ssize_t value_size
    bint strided  # a dense matrix that is not in C order, which only `gather_rows` reads
    Py_ssize_t row_stride  # in bytes
    Py_ssize_t column_stride
    const char* indices  # CSR only
    const char* indptr  # NULL for a dense matrix
    Py_ssize_t index_size


cdef inline const char* address_of(array) except? NULL:
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        raise ValueError("A kernel needs contiguous, aligned arrays in native byte order.")
    return <const char*><size_t>array.ctypes.data


cdef inline Rows rows_of(X) except *:
    """Describe X, which the caller keeps alive. The structure of CSR is already checked."""
    cdef Rows rows
    if X.dtype.char not in "fd":
        raise ValueError("X must hold float32 or float64.")
    rows.n_rows, rows.n_columns = X.shape
    rows.value_size = X.dtype.itemsize
    rows.indices = rows.indptr = NULL
    rows.index_size = rows.strided = rows.row_stride = rows.column_stride = 0
    if not hasattr(X, "indptr"):
        rows.strided = not X.flags.c_contiguous
        rows.row_stride, rows.column_stride = X.strides
        rows.values = address_of(X[:1, :1] if rows.strided and X.flags.aligned else X)
        return rows
    rows.index_size = X.indices.itemsize
    if X.indices.dtype != X.indptr.dtype or rows.index_size < 4:
        raise ValueError("X.indices and X.indptr must both be int32 or both int64.")
    rows.values = address_of(X.data)
    rows.indices = address_of(X.indices)
    rows.indptr = address_of(X.indptr)
    return rows


cdef inline Py_ssize_t index_at(const char* array, Py_ssize_t size, Py_ssize_t i) noexcept nogil:
    return (<const int32_t*>array)[i] if size == 4 else (<const int64_t*>array)[i]


cdef inline Py_ssize_t row_start(const Rows* rows, Py_ssize_t row) noexcept nogil:
    return index_at(rows.indptr, rows.index_size, row)


cdef inline Py_ssize_t column_at(const Rows* rows, Py_ssize_t entry) noexcept nogil:
    return index_at(rows.indices, rows.index_size, entry)


cdef inline double value_at(const Rows* rows, Py_ssize_t entry) noexcept nogil:
    if rows.value_size == 4:
        return (<const float*>rows.values)[entry]
    return (<const double*>rows.values)[entry]


cdef inline const double* read_row(
    const Rows* rows, Py_ssize_t row, Py_ssize_t width, double* buffer
) noexcept nogil:
    """Return `width` readable numbers that begin with the row; the rest are arbitrary.

    Reading on into the next row, where there is one, saves the vector loops a scalar tail.
    """
    cdef Py_ssize_t j, first = row * rows.n_columns, size = width
    cdef const float* narrow
    if rows.indptr != NULL:
        memset(buffer, 0, width * sizeof(double))
        for j in range(row_start(rows, row), row_start(rows, row + 1)):
            buffer[column_at(rows, j)] += value_at(rows, j)
        return buffer
    if first + width > rows.n_rows * rows.n_columns:
        size = rows.n_columns
    if rows.value_size == 4:
        narrow = <const float*>rows.values + first
        for j in range(size):
            buffer[j] = narrow[j]
    elif size == width:
        return <const double*>rows.values + first
    else:
        memcpy(buffer, <const double*>rows.values + first, size * sizeof(double))
    return buffer


cdef inline void gather_rows(
    const Rows* rows, const int64_t* numbers, Py_ssize_t count, Py_ssize_t width, double* block
) noexcept nogil:
    """Copy rows of a strided matrix into a block, column by column, as a DataFrame stores them."""
    cdef Py_ssize_t i, j, stride = rows.row_stride
    cdef const char* column
    for j in range(rows.n_columns):
        column = rows.values + j * rows.column_stride
        for i in range(0, count, 8):  # The next block, if the rows come in order.
            prefetch(column + min(numbers[i] + count, rows.n_rows - 1) * stride)
        if rows.value_size == 4:
            for i in range(count):
                block[i * width + j] = (<const float*>(column + numbers[i] * stride))[0]
        else:
            for i in range(count):
                block[i * width + j] = (<const double*>(column + numbers[i] * stride))[0]
