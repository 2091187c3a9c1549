# Working memory for the kernels of linear models.

cdef enum:
    HUGE_PAGE = 1 << 21


cdef inline object aligned_vector(size):
    """Return float64 zeros that begin on a cache line or, if they are many, on a huge page."""
    import numpy as np
    unit = HUGE_PAGE // 8 if size >= HUGE_PAGE // 16 else 8
    padded = np.zeros(size + 2 * unit)
    return padded[-(padded.ctypes.data // 8) % unit:][:size]
