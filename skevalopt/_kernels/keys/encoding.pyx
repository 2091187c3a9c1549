"""Finding the distinct values of a column, and numbering its rows by them."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport PyObject
from libc.stdint cimport INT32_MAX, INT64_MAX, INT64_MIN, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from skevalopt._kernels.common.columns cimport (
    BLOCK, Column, block_at, column_of, count_scopes, read_integers, require
)
from skevalopt._kernels.common.hashing cimport golden
from skevalopt._kernels.common.simd cimport prefetch

import numpy as np

cnp.import_array()

cdef enum:
    AHEAD = 16  # how many rows ahead a table's slot is fetched
    CACHE_BITS = 12
    SIGNAL_ROWS = 1 << 20


def survey(cnp.ndarray labels not None, Py_ssize_t start, Py_ssize_t stop):
    """Return the lowest and highest label, and a mask with bit `label % 64` set for each.

    The mask is whole only if the two are less than 64 apart.
    """
    cdef Column column = column_of(labels, start, stop)
    cdef int64_t buffer[BLOCK]
    cdef const int64_t* block
    cdef int64_t low = INT64_MAX, high = INT64_MIN
    cdef uint64_t mask = 0, one = 1
    cdef Py_ssize_t at = 0, i, n
    with nogil:
        while at < column.size:
            n = block_at(at, column.size)
            block = read_integers(&column, at, n, buffer)
            for i in range(n):
                low = min(low, block[i])
                high = max(high, block[i])
            mask |= one << (low & 63) | one << (high & 63)
            if 1 < <uint64_t>high - <uint64_t>low < 64:
                for i in range(n):
                    mask |= one << (block[i] & 63)
            at += n
    return low, high, mask


def mark_present(
    cnp.ndarray labels not None, Py_ssize_t start, Py_ssize_t stop, int64_t low,
    unsigned char[::1] present not None,
):
    """Set `present[label - low]` for each label."""
    cdef Column column = column_of(labels, start, stop)
    cdef int64_t buffer[BLOCK]
    cdef const int64_t* block
    cdef uint64_t offset
    cdef Py_ssize_t at = 0, i, n
    with nogil:
        while at < column.size:
            n = block_at(at, column.size)
            block = read_integers(&column, at, n, buffer)
            for i in range(n):
                offset = <uint64_t>block[i] - <uint64_t>low
                # Threads share the table, and each write would take its line from the others.
                if offset < <uint64_t>present.shape[0] and not present[offset]:
                    present[offset] = 1
            at += n


def look_up(
    cnp.ndarray labels not None, Py_ssize_t start, const int64_t[::1] known, int64_t low,
    const int32_t[::1] positions not None, int32_t[::1] out not None,
):
    """Write the position of each label, or -1 for an unknown one.

    `positions` runs parallel to the sorted labels `known` or, for None, to `low, low + 1, ...`.
    """
    cdef Column column = column_of(labels, start, start + out.shape[0])
    cdef int64_t buffer[BLOCK]
    cdef const int64_t* block
    cdef uint64_t offset
    cdef Py_ssize_t found[BLOCK]
    cdef Py_ssize_t at = 0, i, n, remaining, half, size = positions.shape[0]
    cdef bint direct = known is None
    require(size > 0 and (direct or known.shape[0] == size))
    with nogil:
        while at < column.size:
            n = block_at(at, column.size)
            block = read_integers(&column, at, n, buffer)
            if direct:
                for i in range(n):
                    offset = <uint64_t>block[i] - <uint64_t>low
                    out[at + i] = positions[offset] if offset < <uint64_t>size else -1
            else:
                # A block's searches advance together, so that none waits for its own last step.
                memset(found, 0, sizeof(found))
                remaining = size
                while remaining > 1:
                    half = remaining >> 1
                    for i in range(n):
                        found[i] += half * (known[found[i] + half] <= block[i])
                    remaining -= half
                for i in range(n):
                    out[at + i] = positions[found[i]] if known[found[i]] == block[i] else -1
            at += n


cdef inline uint64_t hash_item(const char* item, Py_ssize_t size) noexcept nogil:
    """Items of up to eight bytes have equal hashes only if they are equal."""
    cdef uint64_t state = 0, word
    cdef uint32_t half
    cdef Py_ssize_t i, start
    for i in range(size >> 3):
        memcpy(&word, item + 8 * i, 8)
        state = (state ^ word ^ (word >> 32) ^ (state >> 32)) * golden()
    if size & 7 == 0:
        return state
    word, start = 0, size & ~7
    if size & 4:  # As an odd number of NumPy's four-byte characters leaves.
        memcpy(&half, item + start, 4)
        word, start = half, start + 4
    for i in range(start, size):
        word = word << 8 | <unsigned char>item[i]
    return (state ^ word) * golden()


cdef packed struct Slot:
    uint64_t hash
    uint32_t number  # The code plus one, so that 0 marks a free slot.


def factorize_bytes(cnp.ndarray items not None):
    """Number fixed-width items by first appearance. Return the codes and each code's first row."""
    require(cnp.PyArray_NDIM(items) == 1 and not items.dtype.hasobject)
    cdef const char* data = cnp.PyArray_BYTES(items)
    cdef Py_ssize_t n_rows = len(items), stride = cnp.PyArray_STRIDE(items, 0)
    code_array, first_array = np.empty(n_rows, np.int32), np.empty(0, np.int64)
    cdef int32_t[::1] codes = code_array
    cdef int64_t[::1] firsts = first_array
    cdef Slot[::1] slots = np.zeros(0, "u8,u4"), old
    cdef Py_ssize_t size = items.itemsize, row = 0, n_codes = 0, i, n, stop
    cdef int shift = 64
    cdef uint64_t hashes[BLOCK]
    cdef uint64_t slot, last = 0
    while row < n_rows:
        if n_codes + BLOCK > firsts.shape[0]:  # The table stays at most half full.
            shift = min(shift - 1, 52)
            if shift < 32:
                raise ValueError(f"A column may have at most {n_codes:,} distinct values.")
            last = (<uint64_t>1 << (64 - shift)) - 1
            old, slots = slots, np.zeros(last + 1, "u8,u4")
            firsts = first_array = np.resize(first_array, (last + 1) // 2)
            with nogil:
                for i in range(old.shape[0]):
                    slot = old[i].hash >> shift
                    while old[i].number and slots[slot].number:
                        slot = (slot + 1) & last
                    if old[i].number:
                        slots[slot] = old[i]
            old = None
        stop = min(n_rows, row + SIGNAL_ROWS)
        with nogil:
            while row < stop and n_codes + BLOCK <= firsts.shape[0]:
                n = block_at(row, stop)
                if size == 8:  # A constant size turns the hash into one step.
                    for i in range(n):
                        hashes[i] = hash_item(data + (row + i) * stride, 8)
                else:
                    for i in range(n):
                        hashes[i] = hash_item(data + (row + i) * stride, size)
                for i in range(min(n, AHEAD)):
                    prefetch(&slots[hashes[i] >> shift])
                for i in range(n):
                    prefetch(&slots[hashes[min(i + AHEAD, n - 1)] >> shift])
                    slot = hashes[i] >> shift
                    while slots[slot].number and (
                        slots[slot].hash != hashes[i] or size > 8 and memcmp(
                            data + row * stride, data + firsts[slots[slot].number - 1] * stride,
                            size,
                        )
                    ):
                        slot = (slot + 1) & last
                    if not slots[slot].number:
                        firsts[n_codes] = row
                        n_codes += 1
                        slots[slot].hash, slots[slot].number = hashes[i], n_codes
                    codes[row] = slots[slot].number - 1
                    row += 1
        PyErr_CheckSignals()
    return code_array, first_array[:n_codes]


def factorize_span(cnp.ndarray items not None, int64_t low, Py_ssize_t span):
    """Like `factorize_bytes`, for integers from `low` on. They are their own slots in the table."""
    cdef Column column = column_of(items, 0, len(items))
    require(0 < span <= INT32_MAX)
    arrays = np.empty(column.size, np.int32), np.empty(span, np.int64)
    cdef int32_t[::1] codes = arrays[0], numbers = np.zeros(span, np.int32)
    cdef int64_t[::1] firsts = arrays[1]
    cdef int64_t buffer[BLOCK]
    cdef const int64_t* block
    cdef uint64_t slot
    cdef Py_ssize_t at = 0, n_codes = 0, i, n
    with nogil:
        while at < column.size:
            n = block_at(at, column.size)
            block = read_integers(&column, at, n, buffer)
            for i in range(n):
                slot = <uint64_t>block[min(i + AHEAD, n - 1)] - <uint64_t>low
                prefetch(<void*>(<size_t>&numbers[0] + 4 * slot))
                slot = min(<uint64_t>block[i] - <uint64_t>low, <uint64_t>span - 1)
                if not numbers[slot]:
                    firsts[n_codes] = at + i
                    n_codes += 1
                    numbers[slot] = n_codes
                codes[at + i] = numbers[slot] - 1
            at += n
    return arrays[0], arrays[1][:n_codes]


def factorize_runs(const uint64_t[::1] keys not None, const int64_t[::1] bounds not None):
    """Like `factorize_bytes`, anew in each scope, if the keys ascend in each. Else return None."""
    cdef Py_ssize_t size = keys.shape[0], n_scopes = count_scopes(bounds, size), scope, i
    cdef Py_ssize_t n_codes = 0, n_descents = 0
    require(bounds[0] == 0 and bounds[n_scopes] == size)
    for i in range(1, min(bounds[min(1, n_scopes)], <int64_t>BLOCK)):
        if keys[i] < keys[i - 1]:
            return None
    if size > INT32_MAX:
        return None
    arrays = np.empty(size, np.int32), np.empty(size + 1, np.int64)
    cdef int32_t[::1] codes = arrays[0]
    cdef int64_t[::1] firsts = arrays[1]
    cdef uint64_t previous
    with nogil:
        for scope in range(n_scopes):
            if bounds[scope] == bounds[scope + 1] or n_descents:
                continue
            firsts[n_codes], previous = bounds[scope], keys[bounds[scope]]
            n_codes += 1
            for i in range(bounds[scope], bounds[scope + 1]):
                firsts[n_codes] = i
                n_codes += (keys[i] != previous) & (i > bounds[scope])
                n_descents += keys[i] < previous
                codes[i], previous = n_codes - 1, keys[i]
    return None if n_descents else (arrays[0], arrays[1][:n_codes])


def factorize_objects(cnp.ndarray items not None):
    """Like `factorize_bytes`, for hashable Python objects."""
    require(cnp.PyArray_NDIM(items) == 1 and cnp.PyArray_TYPE(items) == cnp.NPY_OBJECT)
    code_array = np.empty(len(items), np.int32)
    cdef int32_t[::1] codes = code_array
    cdef dict code_of = {}
    cdef list firsts = []
    # Most columns repeat a few objects, which their address identifies without hashing.
    cdef PyObject* cached_object[1 << CACHE_BITS]
    cdef int32_t cached_code[1 << CACHE_BITS]
    cdef PyObject* item
    cdef Py_ssize_t row
    cdef uint64_t slot
    memset(cached_object, 0, sizeof(cached_object))
    for row in range(codes.shape[0]):
        memcpy(&item, cnp.PyArray_GETPTR1(items, row), sizeof(item))
        if item == NULL:
            item = <PyObject*>None
        slot = (<uint64_t><size_t>item * golden()) >> (64 - CACHE_BITS)
        if cached_object[slot] != item:
            key = <object>item
            code = code_of.get(key)
            if code is None:
                require(len(firsts) < INT32_MAX)
                code = code_of[key] = len(firsts)
                firsts.append(row)
            cached_object[slot] = item
            cached_code[slot] = code
        codes[row] = cached_code[slot]
        if row % SIGNAL_ROWS == 0:
            PyErr_CheckSignals()
    return code_array, np.array(firsts, np.int64)
