"""64-bit hashes of names, the same on every machine. A whole number has the hash of its digits."""

from libc.stdint cimport UINT64_MAX, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from skevalopt._kernels.common.columns cimport require
from skevalopt._kernels.common.hashing cimport golden, mix

cdef enum:
    MOST_DIGITS = 20
    LONGEST_WORD = 5  # Such as FALSE.

# Whether a byte may be part of a number or of a time.
cdef uint8_t is_numeric[256]
for letter in bytearray(b"0123456789.+-eE: TZUC"):
    is_numeric[letter] = 1


cdef inline uint64_t hash_whole(uint64_t size, bint is_negative) noexcept nogil:
    return mix(mix(size + golden()) + is_negative)


cdef inline bint read_whole(const uint8_t* text, Py_ssize_t n, uint64_t* hashed) noexcept nogil:
    """Hash a whole number of up to 64 bits, if the text is its one plain spelling."""
    cdef bint is_negative = n > 1 and text[0] == c"-"
    cdef uint64_t size = 0, digit
    cdef Py_ssize_t i
    if not 0 < n - is_negative <= MOST_DIGITS or (text[is_negative] == c"0" and n > 1):
        return False
    for i in range(is_negative, n):
        digit = <uint8_t>(text[i] - c"0")
        if digit > 9 or (i >= MOST_DIGITS - 1 and size > (UINT64_MAX - digit) // 10):
            return False
        size = 10 * size + digit
    hashed[0] = hash_whole(size, is_negative)
    return True


def hash_wholes(const int64_t[::1] values not None, bint is_signed, uint64_t[::1] out not None):
    """Write the hash of each whole number."""
    cdef Py_ssize_t i
    cdef uint64_t is_negative
    require(values.shape[0] == out.shape[0])
    with nogil:
        for i in range(out.shape[0]):
            is_negative = is_signed & (values[i] < 0)
            out[i] = hash_whole((<uint64_t>values[i] ^ -is_negative) + is_negative, is_negative)


def hash_texts(
    const uint8_t[::1] text not None, const int64_t[::1] offsets not None,
    uint64_t[::1] out not None, uint8_t[::1] has_variants not None,
):
    """Write the hash of each string of an Arrow column.

    Also mark those that may have other spellings: any that is not ASCII, could be a number or a
    time, or is short and begins as True or False do.
    """
    cdef Py_ssize_t row, i, n
    cdef uint64_t state, piece, bits
    cdef const uint8_t* own
    cdef const uint8_t* first = NULL
    cdef bint is_inside = True
    require(offsets.shape[0] - 1 == out.shape[0] == has_variants.shape[0])
    if text.shape[0]:
        first = &text[0]
    with nogil:
        for row in range(out.shape[0]):
            is_inside = 0 <= offsets[row] <= offsets[row + 1] <= text.shape[0]
            if not is_inside:
                break
            own, n = first + offsets[row] if first else first, offsets[row + 1] - offsets[row]
            has_variants[row] = False
            if n <= MOST_DIGITS + 1 and read_whole(own, n, &out[row]):
                continue
            state, bits, piece = mix(<uint64_t>n + 1), 0, 0
            for i in range(0, n - 7, 8):
                memcpy(&piece, own + i, 8)
                state, bits = mix(state ^ piece), bits | piece
            if n >= 8:
                memcpy(&piece, own + n - 8, 8)
            for i in range(n if n < 8 else 0):
                piece = piece << 8 | own[i]
            out[row] = mix(state ^ piece)
            # Eight bytes at once tell most text apart, without a branch on each.
            i = 0
            while i + 8 <= n and (
                is_numeric[own[i]] & is_numeric[own[i + 1]] & is_numeric[own[i + 2]]
                & is_numeric[own[i + 3]] & is_numeric[own[i + 4]] & is_numeric[own[i + 5]]
                & is_numeric[own[i + 6]] & is_numeric[own[i + 7]]
            ):
                i += 8
            while n - 8 < i < n and is_numeric[own[i]]:
                i += 1
            has_variants[row] = i == n or (bits | piece) & 0x8080808080808080ULL != 0 or (
                n <= LONGEST_WORD and (own[0] == c"T" or own[0] == c"F")
            )
    require(is_inside)
