"""The buffers of an Arrow column of text or bytes, as NumPy sees them."""

from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt.offline._libraries import pa, pc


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


def may_be_padded(column: Any) -> bool:
    """Say whether a value starts or ends with white space, or with a letter beyond ASCII."""
    offsets, data = offsets_of(column), buffer_of(column).view(np.int8)  # Those are then negative.
    if data[offsets[0] : offsets[-1]].min(initial=127) > ord(" "):
        return False
    return any(data.take(x, mode="clip").min() <= ord(" ") for x in (offsets[:-1], offsets[1:] - 1))


def trimmed(text: Any) -> Any:
    """Return text without white space at its ends."""
    return pc.utf8_trim_whitespace(text) if may_be_padded(text) else text


def encoded(column: Any) -> Any:
    """Return a column with a dictionary. Labels of one letter need no hash table."""
    if (
        str(column.type) != "string"
        or column.null_count
        or len(letters := bytes_of(column)) != len(column)
        or not lengths_of(column).all()
    ):
        return column.dictionary_encode()
    lowest, highest = int(letters.min(initial=127)), int(letters.max(initial=0))
    words = pa.array(map(chr, range(lowest, highest + 1)), pa.string())
    return pa.DictionaryArray.from_arrays(letters - np.uint8(lowest), words, safe=False)


def decoded(column: Any) -> Any:
    """Return a column without its dictionary, if it has one."""
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
