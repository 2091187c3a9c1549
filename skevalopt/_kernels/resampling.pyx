"""Bootstrap replicates by Poisson weights, one replicate to a vector lane.

A unit's weight is a hash of the unit (a row or a cluster), the replicate and the seed. Nothing is
stored, the rows may come in any order, and two models see the same replicates.
"""

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from skevalopt._kernels.columns cimport require
from skevalopt._kernels.entries cimport precision_term, roc_term
from skevalopt._kernels.hashing cimport golden, mix

cdef enum:
    WIDTH = 64

LANES = WIDTH

cdef struct Streams:
    uint64_t seed
    uint32_t first[WIDTH]
    uint32_t second[WIDTH]


cdef void open_streams(Streams* streams, uint64_t seed, uint64_t first) noexcept nogil:
    cdef uint64_t key
    cdef Py_ssize_t lane
    streams.seed = mix(seed + golden())
    for lane in range(WIDTH):
        key = mix(~streams.seed + (first + lane) * golden())
        streams.first[lane], streams.second[lane] = <uint32_t>key, <uint32_t>(key >> 32)


cdef inline void draw_weights(
    const Streams* streams, uint64_t unit, Py_ssize_t width, int32_t* out
) noexcept nogil:
    cdef uint64_t key = mix(streams.seed + unit * 0xD1B54A32D192ED03ULL)
    cdef uint32_t first = <uint32_t>key, second = <uint32_t>(key >> 32), bits
    cdef int32_t uniform
    cdef Py_ssize_t lane
    for lane in range(width):
        bits = (streams.first[lane] ^ first) * 0x7FEB352DU
        bits = ((bits ^ (bits >> 15)) + (streams.second[lane] ^ second)) * 0x846CA68BU
        uniform = <int32_t>(bits >> 1)
        # The Poisson(1) distribution function times 2^31. One draw in a million is cut to 8.
        out[lane] = (
            (uniform > 790015083) + (uniform > 1580030168) + (uniform > 1975037710)
            + (uniform > 2106706891) + (uniform > 2139624186) + (uniform > 2146207645)
            + (uniform > 2147304888) + (uniform > 2147461637)
        )


def add_cells(
    const int64_t[::1] cells not None, const double[:, ::1] values not None,
    const int64_t[::1] units not None, uint64_t seed, uint64_t first,
    double[:, :, ::1] out not None,
):
    """Add each row's values, reweighted, to `out[cell, value, replicate - first]`."""
    cdef Streams streams
    cdef int32_t weights[WIDTH]
    cdef double* sums
    cdef double value
    cdef Py_ssize_t i, j, lane, width = out.shape[2]
    require(cells.shape[0] == values.shape[0] == units.shape[0])
    require(out.shape[1] == values.shape[1] and 0 < width <= WIDTH)
    with nogil:
        open_streams(&streams, seed, first)
        for i in range(cells.shape[0]):
            if not 0 <= cells[i] < out.shape[0]:
                continue
            draw_weights(&streams, units[i], width, weights)
            for j in range(values.shape[1]):
                sums, value = &out[cells[i], j, 0], values[i, j]
                for lane in range(width):
                    sums[lane] += value * weights[lane]


def sweep_areas(
    const int64_t[::1] cells not None, const double[::1] values, const int64_t[::1] units not None,
    bint precision, uint64_t seed, uint64_t first, double[:, ::1] state not None,
):
    """Sweep whole levels of sorted rows, whose cells are `2 * level + label`.

    `state` holds each replicate's positive weight, negative weight and area: under the precision
    curve if `precision`, else under the ROC curve.
    """
    cdef Streams streams
    cdef int32_t weights[WIDTH]
    cdef double tp[WIDTH]
    cdef double fp[WIDTH]
    cdef double area[WIDTH]
    cdef double level[2][WIDTH]
    cdef double value, positive, negative
    cdef Py_ssize_t i, lane, label, n = cells.shape[0]
    cdef bint weighted = values is not None, closes, is_open = False
    require(units.shape[0] == n and (not weighted or values.shape[0] == n))
    require(state.shape[0] == 3 and state.shape[1] == WIDTH)
    with nogil:
        open_streams(&streams, seed, first)
        for lane in range(WIDTH):
            tp[lane], fp[lane], area[lane] = state[0, lane], state[1, lane], state[2, lane]
            level[0][lane] = level[1][lane] = 0
        for i in range(n):
            draw_weights(&streams, units[i], WIDTH, weights)
            value = values[i] if weighted else 1.0
            label = cells[i] & 1
            closes = i + 1 == n or cells[i + 1] >> 1 != cells[i] >> 1
            if closes and not is_open and not label:
                for lane in range(WIDTH):
                    negative = value * weights[lane]
                    if not precision:
                        area[lane] += roc_term(0, negative, tp[lane])
                    fp[lane] += negative
            elif closes and not is_open and not precision:
                for lane in range(WIDTH):
                    tp[lane] += value * weights[lane]
            else:
                for lane in range(WIDTH):
                    level[label][lane] += value * weights[lane]
                is_open = not closes
                if is_open:
                    continue
                for lane in range(WIDTH):
                    negative, positive = level[0][lane], level[1][lane]
                    if precision:
                        area[lane] += precision_term(positive, negative, tp[lane], fp[lane])
                    else:
                        area[lane] += roc_term(positive, negative, tp[lane])
                    tp[lane] += positive
                    fp[lane] += negative
                    level[0][lane] = level[1][lane] = 0
        for lane in range(WIDTH):
            state[0, lane], state[1, lane], state[2, lane] = tp[lane], fp[lane], area[lane]
