# The SplitMix64 generator, whose output function also serves as a hash.

from libc.stdint cimport uint64_t


cdef inline uint64_t golden() noexcept nogil:
    """Return 2**64 over the golden ratio, whose multiples spread evenly."""
    return 0x9E3779B97F4A7C15ULL


cdef inline uint64_t mix(uint64_t value) noexcept nogil:
    """A bijection in which every input bit moves every output bit."""
    value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9ULL
    value = (value ^ (value >> 27)) * 0x94D049BB133111EBULL
    return value ^ (value >> 31)


cdef inline uint64_t next_random(uint64_t* state) noexcept nogil:
    state[0] += golden()
    return mix(state[0])
