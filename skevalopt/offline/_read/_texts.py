"""The buffers of an Arrow column of text or bytes, as NumPy sees them."""

from typing import Any

import numpy as np

from skevalopt._base.arrays import Array


def offsets_of(column: Any) -> Array:
    """Return where each value starts in the column's buffer, and where the last one ends."""
    dtype = np.dtype(np.int64 if str(column.type).startswith("large") else np.int32)
    if not len(column):
        return np.zeros(1, dtype)
    return np.frombuffer(
        column.buffers()[1], dtype, len(column) + 1, column.offset * dtype.itemsize
    )


def buffer_of(column: Any) -> Array:
    """Return the whole buffer that `offsets_of` points into."""
    return np.frombuffer(column.buffers()[2] or b"", np.uint8)


def bytes_of(column: Any) -> Array:
    """Return the bytes of all the values, joined."""
    offsets = offsets_of(column)
    return buffer_of(column)[offsets[0] : offsets[-1]]


def lengths_of(column: Any) -> Array:
    """Return each value's number of bytes."""
    return np.diff(offsets_of(column))
