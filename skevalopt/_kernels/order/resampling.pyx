"""Bootstrap replicates by Poisson weights, one replicate to a vector lane.

A hash of the seed and the unit (a row or a cluster) picks a place in a shuffled pool of Poisson
weights, and 64 replicates read theirs from there on. The next 64 use another hash. So nothing is
stored, the rows may come in any order, and two models see the same replicates. Within a replicate
the units' weights are independent. Two replicates correlate as the pool does with itself a few
places on, which is by less than 0.01.

With `leave_out` the replicates are a jackknife instead: each gives weight 0 to one of BLOCKS random
blocks of units. A negative unit is never redrawn, and has weight 1 in every replicate.
"""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy, memset

from skevalopt._kernels.common.columns cimport count_scopes, require
from skevalopt._kernels.order.entries cimport precision_term, roc_term
from skevalopt._kernels.common.hashing cimport golden, mix

cdef enum:
    WIDTH = 64
    N_BLOCKS = 128
    POOL = 16380  # weights: one less than a prime, and half of a small first-level cache
    # Its powers run through the pool. Of all such, they correlate least with the next 63.
    ROOT = 6517
    # Weights are at most 7, so the area of this many rows is at most (7 * 32)**2 and fits 16 bits.
    SHORT_RUN = 64

LANES = WIDTH
BLOCKS = N_BLOCKS

cdef uint8_t pool[POOL + WIDTH]


cdef fill_pool():
    """Each weight from 0 to 7 has its Poisson(1) share, rounded so that the mean is exactly 1."""
    cdef bytes ascending = b"".join([
        bytes([weight]) * count
        for weight, count in enumerate([6026, 6026, 3013, 1004, 251, 50, 8, 2])
    ])
    cdef Py_ssize_t i, power = 1
    for i in range(POOL):
        pool[i] = ascending[power - 1]
        power = power * ROOT % (POOL + 1)
    memcpy(&pool[POOL], pool, WIDTH)  # As a ring, it gives every lane the same shares.


fill_pool()

# Lanes that do not start at a multiple of WIDTH replicates reach into a second hash's weights.
cdef struct Streams:
    uint64_t seed, first_replicate
    uint64_t hash_seeds[2]
    bint leave_out


cdef void open_streams(
    Streams* streams, uint64_t seed, uint64_t first, bint leave_out
) noexcept nogil:
    streams.seed = mix(seed + golden())
    streams.first_replicate, streams.leave_out = first, leave_out
    streams.hash_seeds[0] = mix(~streams.seed + first // WIDTH * golden())
    streams.hash_seeds[1] = mix(~streams.seed + (first // WIDTH + 1) * golden())


cdef inline uint64_t hash_unit(uint64_t seed, uint64_t unit) noexcept nogil:
    return mix(seed + unit * 0xD1B54A32D192ED03ULL)  # Any odd number with well-mixed bits.


cdef inline const uint8_t* place_in_pool(uint64_t seed, uint64_t unit) noexcept nogil:
    return &pool[(hash_unit(seed, unit) >> 32) * POOL >> 32]


cdef inline const uint8_t* draw_weights(
    const Streams* streams, uint64_t unit, Py_ssize_t width, uint8_t* buffer
) noexcept nogil:
    """Return a unit's weights in the first `width` lanes. `buffer` has room for 2 * WIDTH."""
    cdef Py_ssize_t lane, skipped = streams.first_replicate % WIDTH
    cdef const uint8_t* weights
    cdef uint64_t block
    if <int64_t>unit < 0:
        memset(buffer, 1, WIDTH)
        return buffer
    if streams.leave_out:
        block = hash_unit(streams.seed, unit) % N_BLOCKS
        for lane in range(width):
            buffer[lane] = block != streams.first_replicate + lane
        return buffer
    weights = place_in_pool(streams.hash_seeds[0], unit)
    if skipped + width <= WIDTH:
        return weights + skipped
    memcpy(buffer, weights, WIDTH)
    memcpy(buffer + WIDTH, place_in_pool(streams.hash_seeds[1], unit), WIDTH)
    return buffer + skipped


cdef inline void widen(const uint8_t* drawn, uint16_t* weights) noexcept nogil:
    """Bytes may alias any sum, which would keep the compiler from vectorising the callers."""
    cdef Py_ssize_t lane
    for lane in range(WIDTH):
        weights[lane] = drawn[lane]


def add_cells(
    const int64_t[::1] cells not None, const double[:, ::1] values not None,
    const int64_t[::1] units not None, uint64_t seed, uint64_t first,
    double[:, :, ::1] out not None, bint leave_out=False,
):
    """Add each row's values, reweighted, to `out[cell, value, replicate - first]`."""
    cdef Streams streams
    cdef uint8_t buffer[2 * WIDTH]
    cdef uint16_t weights[WIDTH]
    cdef double* sums
    cdef double value
    cdef Py_ssize_t i, j, lane, width = out.shape[2]
    require(cells.shape[0] == values.shape[0] == units.shape[0])
    require(out.shape[1] == values.shape[1] and 0 < width <= WIDTH)
    with nogil:
        open_streams(&streams, seed, first, leave_out)
        for i in range(cells.shape[0]):
            if not 0 <= cells[i] < out.shape[0]:
                continue
            widen(draw_weights(&streams, units[i], WIDTH, buffer), weights)
            for j in range(values.shape[1]):
                sums, value = &out[cells[i], j, 0], values[i, j]
                for lane in range(width):
                    sums[lane] += value * weights[lane]


cdef inline void sweep_short_run(
    const Streams* streams, const int64_t* cells, const int64_t* units, Py_ssize_t n,
    double* tp, double* fp, double* area,
) noexcept nogil:
    """Add untied, unweighted rows to the ROC sums, in 16 bits: a quarter of the work."""
    cdef uint8_t buffer[2 * WIDTH]
    cdef uint16_t weights[WIDTH]
    cdef uint16_t sums[3][WIDTH]
    cdef uint16_t mask, positive, negative
    cdef Py_ssize_t i, lane
    memset(sums, 0, sizeof(sums))
    for i in range(n):
        widen(draw_weights(streams, units[i], WIDTH, buffer), weights)
        mask = -(cells[i] & 1)  # A branch on the label would often be mispredicted.
        for lane in range(WIDTH):
            positive, negative = weights[lane] & mask, weights[lane] & ~mask
            sums[2][lane] += negative * sums[0][lane]
            sums[0][lane] += positive
            sums[1][lane] += negative
    for lane in range(WIDTH):
        area[lane] += sums[2][lane] + sums[1][lane] * tp[lane]
        tp[lane] += sums[0][lane]
        fp[lane] += sums[1][lane]


cdef inline Py_ssize_t count_untied(const int64_t* cells, Py_ssize_t left) noexcept nogil:
    """Return how many rows, up to SHORT_RUN, are each a whole level. The first begins one."""
    cdef Py_ssize_t n = 0
    # Levels count up by one, so without ties the run's last row shows it.
    if left > SHORT_RUN and (cells[SHORT_RUN] >> 1) - (cells[0] >> 1) == SHORT_RUN:
        return SHORT_RUN
    while n < min(left, SHORT_RUN) and (n + 1 == left or cells[n + 1] >> 1 != cells[n] >> 1):
        n += 1
    return n


cdef inline void sweep_levels(
    Streams streams, const int64_t* cells, const double* values, const int64_t* units,
    Py_ssize_t start, Py_ssize_t stop, bint precision, double* sums, Py_ssize_t step,
) noexcept nogil:
    """`sums` brings each lane's tp, fp and area, `step` apart, and takes them at the end."""
    cdef double tp[WIDTH]
    cdef double fp[WIDTH]
    cdef double area[WIDTH]
    cdef uint8_t buffer[2 * WIDTH]
    cdef uint16_t weights[WIDTH]
    cdef double level[2][WIDTH]
    cdef double value, positive, negative
    cdef Py_ssize_t i, lane, label, n_untied, following = start
    cdef bint closes, is_open = False
    for lane in range(WIDTH):
        tp[lane], fp[lane], area[lane] = sums[lane], sums[step + lane], sums[2 * step + lane]
        level[0][lane] = level[1][lane] = 0
    while following < stop:
        i, following = following, following + 1
        if not (values or precision or is_open):
            n_untied = count_untied(cells + i, stop - i)
            if n_untied > 2:
                sweep_short_run(&streams, cells + i, units + i, n_untied, tp, fp, area)
                following = i + n_untied
                continue
        widen(draw_weights(&streams, units[i], WIDTH, buffer), weights)
        value = values[i] if values else 1.0
        label = cells[i] & 1
        closes = i + 1 == stop or cells[i + 1] >> 1 != cells[i] >> 1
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
        sums[lane], sums[step + lane], sums[2 * step + lane] = tp[lane], fp[lane], area[lane]


def sweep_blocks(
    const int64_t[::1] cells not None, const double[::1] values, const int64_t[::1] units not None,
    const int64_t[::1] bounds not None, bint precision, uint64_t seed, uint64_t first,
    bint leave_out, double[:, :, ::1] out not None,
):
    """Sweep blocks of whole levels of sorted rows, whose cells are `2 * level + label`.

    `out[:, bound, replicate - first]` gets the positive weight, the negative weight and the area
    above each bound, and brings them for the first. The area is under the precision curve if
    `precision`, else under the ROC curve.
    """
    cdef Streams streams
    cdef Py_ssize_t n = cells.shape[0], n_blocks = count_scopes(bounds, n), block, part, at = 0
    require(0 < n == units.shape[0] and (values is None or values.shape[0] == n))
    require(out.shape[0] == 3 and out.shape[1] == n_blocks + 1 and out.shape[2] % WIDTH == 0)
    cdef const double* weights = NULL
    if values is not None:
        weights = &values[0]
    with nogil:
        while at < out.shape[2]:
            open_streams(&streams, seed, first + at, leave_out)
            for block in range(1, n_blocks + 1):
                for part in range(3):
                    memcpy(&out[part, block, at], &out[part, block - 1, at], WIDTH * sizeof(double))
                sweep_levels(
                    streams, &cells[0], weights, &units[0], bounds[block - 1], bounds[block],
                    precision, &out[0, block, at], out.shape[1] * out.shape[2],
                )
            at += WIDTH


def sweep_pieces(
    const int64_t[::1] cells not None, const double[::1] values, const int64_t[::1] units not None,
    const int64_t[:, ::1] bounds not None, const int64_t[::1] replicates not None, uint64_t seed,
    bint leave_out, double[:, :, ::1] out not None,
):
    """Like `sweep_blocks` for the ROC area, where each replicate has its own column of bounds."""
    cdef Streams streams
    cdef Py_ssize_t n = cells.shape[0], column, block, i, stop
    cdef double level[2]
    cdef double tp, fp, area
    cdef uint8_t drawn
    cdef uint8_t buffer[2 * WIDTH]
    require(units.shape[0] == n and (values is None or values.shape[0] == n))
    require(out.shape[0] == 3 and out.shape[1] == bounds.shape[0] > 0)
    require(out.shape[2] == bounds.shape[1] == replicates.shape[0])
    cdef bint weighted = values is not None
    level[0] = level[1] = 0
    with nogil:
        for column in range(bounds.shape[1]):
            open_streams(&streams, seed, replicates[column], leave_out)
            tp, fp, area = out[0, 0, column], out[1, 0, column], out[2, 0, column]
            for block in range(1, bounds.shape[0]):
                stop = min(bounds[block, column], n)
                for i in range(max(bounds[block - 1, column], 0), stop):
                    drawn = draw_weights(&streams, units[i], 1, buffer)[0]
                    level[cells[i] & 1] += drawn * values[i] if weighted else drawn
                    if i + 1 == stop or cells[i + 1] >> 1 != cells[i] >> 1:
                        area += roc_term(level[1], level[0], tp)
                        tp, fp = tp + level[1], fp + level[0]
                        level[0] = level[1] = 0
                out[0, block, column], out[1, block, column], out[2, block, column] = tp, fp, area
