cdef extern from "simd.h" nogil:
    void prefetch "skevalopt_prefetch"(const void* address)
