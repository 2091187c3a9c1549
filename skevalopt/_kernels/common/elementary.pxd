# The logarithm and the exponential, written so that loops over them vectorise. The C library's do
# not, but they are sooner done with a single number.

from libc.math cimport INFINITY, exp, log
from libc.stdint cimport uint64_t

from skevalopt._kernels.common.columns cimport bits_of, double_of


cdef inline double logarithm(double x) noexcept nogil:
    """Return the log of a positive, normal number."""
    # x = 2^exponent * mantissa, with the mantissa from sqrt(1/2) to sqrt(2).
    cdef uint64_t shifted = bits_of(x) + 0x00095F619980C433ULL
    cdef double exponent = double_of(0x4330000000000000ULL | (shifted >> 52)) - 4503599627371519.0
    cdef double mantissa = double_of((shifted & 0x000FFFFFFFFFFFFFULL) + 0x3FE6A09E667F3BCDULL)
    cdef double ratio = (mantissa - 1) / (mantissa + 1), z = ratio * ratio
    cdef double series = 1 / 17.0 + z * (1 / 19.0)
    series = 1 / 11.0 + z * (1 / 13.0 + z * (1 / 15.0 + z * series))
    series = 1 / 3.0 + z * (1 / 5.0 + z * (1 / 7.0 + z * (1 / 9.0 + z * series)))
    return exponent * 0.6931471805599453 + 2 * (ratio + ratio * z * series)


cdef inline double exponential(double x) noexcept nogil:
    """Return exp(x); 0 below -708 and infinity above 709, where normal numbers end."""
    # x = n log(2) + r. Adding 1.5 * 2^52 rounds n to a whole number and leaves it in the low bits.
    cdef double rounded = x * 1.4426950408889634 + 6755399441055744.0
    cdef double n = rounded - 6755399441055744.0
    cdef double r = x - n * 0.6931471803691238 - n * 1.9082149292705877e-10
    cdef double series = 1 / 39916800.0 + r * (1 / 479001600.0)
    series = 1 / 362880.0 + r * (1 / 3628800.0 + r * series)
    series = 1 / 120.0 + r * (1 / 720.0 + r * (1 / 5040.0 + r * (1 / 40320.0 + r * series)))
    series = 1 + r * (1 + r * (0.5 + r * (1 / 6.0 + r * (1 / 24.0 + r * series))))
    series *= double_of((bits_of(rounded) + 1023) << 52)
    return 0.0 if x < -708 else INFINITY if x > 709 else series


cdef inline double log_of(double x, bint in_lanes) noexcept nogil:
    return logarithm(x) if in_lanes else log(x)


cdef inline double exp_of(double x, bint in_lanes) noexcept nogil:
    return exponential(x) if in_lanes else exp(x)
