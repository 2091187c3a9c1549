"""The same values, laid out in memory in every way that users bring them."""

import numpy as np


def unaligned(array):
    raw = np.empty(array.nbytes + 1, np.uint8)[1:]
    moved = raw.view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def read_only(array):
    copy = array.copy()
    copy.flags.writeable = False
    return copy


LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    lambda array: np.repeat(array, 3, axis=0)[::3],
    lambda array: array[::-1].copy()[::-1],
    lambda array: array.astype(array.dtype.newbyteorder()),
    unaligned,
    read_only,
]
