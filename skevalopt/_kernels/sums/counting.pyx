"""Counting pairs of true and predicted labels."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from skevalopt._kernels.common.columns cimport (
    BLOCK, Column, block_at, column_of, read_doubles, read_integers, require
)

cnp.import_array()

cdef enum:
    WIDTH = 32
    CELLS = WIDTH * WIDTH
    # Consecutive rows go to different copies of the table, so that a frequent cell is no queue.
    COPIES = 4

WINDOW_LOW = -1
WINDOW_WIDTH = WIDTH

ctypedef fused total_t:
    int64_t
    double


cdef inline const total_t* read_amounts(
    const Column* weights, Py_ssize_t start, Py_ssize_t n, total_t* buffer
) noexcept nogil:
    if weights.data == NULL:
        return NULL
    if total_t is double:
        return read_doubles(weights, start, n, buffer)
    else:
        return read_integers(weights, start, n, buffer)


cdef inline bint count_zeros_and_ones(
    const int64_t* true, const int64_t* predicted, Py_ssize_t n, total_t* table
) noexcept nogil:
    cdef uint64_t any_bits = 0, n_true = 0, n_predicted = 0, n_both = 0
    cdef Py_ssize_t i
    for i in range(n):
        any_bits |= true[i] | predicted[i]
        n_true += true[i]
        n_predicted += predicted[i]
        n_both += true[i] & predicted[i]
    if any_bits > 1:
        return False
    table[WIDTH + 1] += n - n_true - n_predicted + n_both
    table[WIDTH + 2] += n_predicted - n_both
    table[2 * WIDTH + 1] += n_true - n_both
    table[2 * WIDTH + 2] += n_both
    return True


cdef inline uint64_t labels_of(uint32_t cell) noexcept nogil:
    return (<uint64_t>1 << cell // WIDTH) | (<uint64_t>1 << cell % WIDTH)


cdef uint64_t fill_window(
    const Column* y_true, const Column* y_pred, const Column* weights, total_t* out
) noexcept nogil:
    cdef total_t table[COPIES * CELLS]
    cdef total_t weight_buffer[BLOCK]
    cdef int64_t true_buffer[BLOCK]
    cdef int64_t predicted_buffer[BLOCK]
    cdef uint32_t cells[BLOCK]
    cdef const int64_t* true
    cdef const int64_t* predicted
    cdef const total_t* amounts
    cdef uint64_t seen = 0, any_bits = 0, row, column
    cdef Py_ssize_t at = 0, i, n, copy
    cdef bint binary = weights.data == NULL
    memset(table, 0, sizeof(table))
    while at < y_true.size:
        n = block_at(at, y_true.size)
        true = read_integers(y_true, at, n, true_buffer)
        predicted = read_integers(y_pred, at, n, predicted_buffer)
        amounts = read_amounts(weights, at, n, &weight_buffer[0])
        at += n
        binary = binary and count_zeros_and_ones(true, predicted, n, &table[0])
        if binary:
            continue
        for i in range(n):
            row = <uint64_t>true[i] + 1
            column = <uint64_t>predicted[i] + 1
            any_bits |= row | column
            cells[i] = <uint32_t>(row * WIDTH + column) + (<uint32_t>i & (COPIES - 1)) * CELLS
        if any_bits >= WIDTH:
            return 0
        if amounts:
            for i in range(n):
                table[cells[i]] += amounts[i]
                seen |= labels_of(cells[i] % CELLS)  # A label of no weight is there all the same.
        else:
            for i in range(n):
                table[cells[i]] += 1
    for copy in range(1, COPIES):
        for i in range(CELLS):
            table[i] += table[copy * CELLS + i]
    for i in range(CELLS):
        out[i] = table[i]
        if table[i]:
            seen |= labels_of(i)
    return seen


def count_window(
    cnp.ndarray y_true not None, cnp.ndarray y_pred not None, cnp.ndarray weights, bint whole,
    Py_ssize_t start, Py_ssize_t stop,
):
    """Count labels from -1 to 30 in one pass, without knowing them beforehand.

    Return the flat table, int64 if `whole`, and a mask of the labels seen: 0 if one lay outside.
    """
    cdef Column true = column_of(y_true, start, stop), predicted = column_of(y_pred, start, stop)
    cdef Column amounts = column_of(weights, start, stop)
    cdef cnp.npy_intp size = CELLS
    cdef cnp.ndarray table = cnp.PyArray_EMPTY(
        1, &size, cnp.NPY_INT64 if whole else cnp.NPY_FLOAT64, 0
    )
    cdef void* out = cnp.PyArray_DATA(table)
    cdef uint64_t seen
    with nogil:
        if whole:
            seen = fill_window(&true, &predicted, &amounts, <int64_t*>out)
        else:
            seen = fill_window(&true, &predicted, &amounts, <double*>out)
    return table, seen


cdef void fill_pairs(
    const int32_t[::1] true, const int32_t[::1] predicted, const Column* weights,
    total_t[:, ::1] out, bint dense,
) noexcept nogil:
    cdef total_t buffer[BLOCK]
    cdef const total_t* amounts
    cdef total_t amount
    cdef Py_ssize_t at = 0, i, n, row, column, n_classes = out.shape[0]
    while at < true.shape[0]:
        n = block_at(at, true.shape[0])
        amounts = read_amounts(weights, at, n, &buffer[0])
        for i in range(n):
            row, column = true[at + i], predicted[at + i]
            if 0 <= row < n_classes and 0 <= column < n_classes:
                amount = amounts[i] if amounts else 1
                if dense:
                    out[row, column] += amount
                else:
                    out[row, 2 * (row != column)] += amount
                    out[column, 1] += amount * (row != column)
        at += n


def add_pairs(
    const int32_t[::1] true not None, const int32_t[::1] predicted not None,
    cnp.ndarray weights, cnp.ndarray out not None, bint dense,
):
    """Add rows, given as class positions, to a square table if `dense`.

    Otherwise add them to each class's true positives, false positives and false negatives.
    Rows with a position of -1 are left out.
    """
    cdef Column amounts = column_of(weights, 0, true.shape[0])
    cdef int64_t[:, ::1] whole
    cdef double[:, ::1] real
    require(true.shape[0] == predicted.shape[0] and cnp.PyArray_NDIM(out) == 2)
    require(out.shape[1] == (out.shape[0] if dense else 3))
    if cnp.PyArray_ISINTEGER(out):
        whole = out
        with nogil:
            fill_pairs(true, predicted, &amounts, whole, dense)
    else:
        real = out
        with nogil:
            fill_pairs(true, predicted, &amounts, real, dense)


cdef void fill_totals(const total_t* table, Py_ssize_t size, total_t* out) noexcept nogil:
    cdef Py_ssize_t row, column
    for row in range(size):
        for column in range(size):
            if row == column:
                out[3 * row] = table[row * size + column]
            else:
                out[3 * column + 1] += table[row * size + column]
                out[3 * row + 2] += table[row * size + column]


def class_totals(cnp.ndarray table not None):
    """Return each class's true positives, false positives and false negatives, by addition only."""
    require(cnp.PyArray_NDIM(table) == 2 and table.shape[0] == table.shape[1])
    require(cnp.PyArray_ISCARRAY_RO(table) and cnp.PyArray_ITEMSIZE(table) == 8)
    require(cnp.PyArray_ISSIGNED(table) or cnp.PyArray_ISFLOAT(table))
    cdef cnp.npy_intp[2] shape = [table.shape[0], 3]
    cdef cnp.ndarray totals = cnp.PyArray_ZEROS(2, shape, cnp.PyArray_TYPE(table), 0)
    cdef void* cells = cnp.PyArray_DATA(table)
    cdef void* out = cnp.PyArray_DATA(totals)
    cdef bint whole = cnp.PyArray_ISSIGNED(table)
    with nogil:
        if whole:
            fill_totals(<const int64_t*>cells, shape[0], <int64_t*>out)
        else:
            fill_totals(<const double*>cells, shape[0], <double*>out)
    return totals
