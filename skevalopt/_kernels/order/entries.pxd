# A row of a ranking is one uint64 "entry": its key without the top bit, then its label.
# Keys ascend as scores descend. The top bit is the score's sign, which whole buckets share.

from libc.stdint cimport int64_t, uint64_t

from skevalopt._kernels.common.columns cimport bits_of, double_of


cdef inline uint64_t flip_if_positive(uint64_t bits) noexcept nogil:
    return bits ^ (~<uint64_t>(<int64_t>bits >> 63) >> 1)


cdef inline uint64_t key_of(double score) noexcept nogil:
    return flip_if_positive(bits_of(score + 0.0))  # Adding zero turns -0.0 into 0.0.


cdef inline double score_of(uint64_t entry, bint negative) noexcept nogil:
    return double_of(flip_if_positive((entry >> 1) | (<uint64_t>negative << 63)))


cdef inline bint tied(uint64_t entry, uint64_t other) noexcept nogil:
    return (entry ^ other) <= 1


# What one level adds to the unnormalised areas, given the weight of the levels above it.

cdef inline double roc_term(double positive, double negative, double tp) noexcept nogil:
    return negative * (tp + 0.5 * positive)


cdef inline double precision_of(double tp, double fp) noexcept nogil:
    return tp / (tp + fp + (tp + fp == 0))


cdef inline double precision_term(
    double positive, double negative, double tp, double fp
) noexcept nogil:
    return positive * precision_of(tp + positive, fp + negative)
