"""The buffers of an Arrow column of text or bytes, as NumPy sees them."""

from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt.offline._libraries import pc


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


def trimmed(text: Any) -> Any:
    """Return text without white space at its ends. Most columns have none at all."""
    has_none = bytes_of(text).view(np.int8).min(initial=127) > ord(" ")  # Beyond ASCII is negative.
    return text if has_none else pc.utf8_trim_whitespace(text)
