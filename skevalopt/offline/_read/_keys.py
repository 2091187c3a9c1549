"""The keys that tables are joined on, in a form that does not depend on their files."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt.offline._libraries import pa, pc
from skevalopt.offline._read._batch import Batch
from skevalopt.offline._read._identity import name_keys, spelled
from skevalopt.offline._read._values import as_text, hash_texts, is_bytes, refuse_missing

_UNITS = "s", "ms", "us", "ns"
_WHOLE = {"whole", "negative", "huge"}  # Both 64-bit types hold the first; one holds each other.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def read_key(batch: Batch, name: str) -> tuple[Any, str, str | None]:
    """Return a key column, its form, and what its type says it holds: None if it has no type."""
    column = batch.columns[name]
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    kind, holds = column.type, "text"
    if pa.types.is_floating(kind):
        sizes = abs(column.to_numpy(zero_copy_only=False))
        if (is_coarse := sizes >= 2.0 ** (np.finfo(sizes.dtype).nmant + 1)).any():
            problem = "the key is a float too large to be exact; store keys as integers or text."
            batch.refuse(name, int(is_coarse.argmax()), problem)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        holds = "numbers"
    elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        holds = "times"
        column = column.cast(pa.timestamp(getattr(kind, "unit", "s")))
    elif is_bytes(kind):
        holds, column = "bytes", column.cast(pa.large_binary())
    if not (pa.types.is_integer(kind) or holds in ("times", "bytes")):
        column = _as_whole_if_plain(name_keys(as_text(batch, name, column)))
    is_missing = column.is_null()
    if column.type in (pa.large_string(), pa.large_binary()):
        is_missing = pc.equal(pc.binary_length(column).fill_null(0), 0)
    if pc.any(is_missing).as_py():
        refuse_missing(batch, name, pc.index(is_missing, True).as_py())
    form = getattr(column.type, "unit", "bytes" if holds == "bytes" else "text")
    if pa.types.is_integer(column.type):
        lowest, highest = pc.min_max(column).as_py().values()
        form = "negative" if lowest < 0 else "huge" if highest >= 2**63 else "whole"
    return column, form, None if name in batch.untyped else holds


def _as_whole_if_plain(texts: Any) -> Any:
    """Integers join faster than their digits. But 007 is not 7."""
    for kind in pa.int64(), pa.uint64():
        with suppress(pa.ArrowInvalid):
            texts[:1].cast(kind)  # A cast that fails is slow, as it goes on to the end.
            if (numbers := texts.cast(kind)).cast(pa.large_string()).equals(texts):
                return numbers
    return texts


def common_type(forms: Collection[str]) -> Any:
    """Return a type that holds keys of all these forms."""
    if _WHOLE.issuperset(forms) and not {"negative", "huge"}.issubset(forms):
        return pa.uint64() if "huge" in forms else pa.int64()
    if {*_UNITS}.issuperset(forms):
        return pa.timestamp(max(forms, key=_UNITS.index))
    return pa.large_binary() if "bytes" in forms else pa.large_string()


def as_type(key: Any, kind: Any) -> Any:
    """Return a column from `read_key` in the common type."""
    if pa.types.is_timestamp(key.type) and not pa.types.is_timestamp(kind):
        key = spelled(key)
    elif pa.types.is_integer(key.type) and not pa.types.is_integer(kind):
        key = key.cast(pa.large_string())
    return key.cast(kind)


def hash_keys(keys: Sequence[Any]) -> Array:
    """Return 32 bits for each row of columns in their common types."""
    hashes = np.zeros(len(keys[0]), np.uint64)
    for key in keys:
        is_text = key.type in (pa.large_string(), pa.large_binary())
        hashes ^= hash_texts(key)[0] if is_text else key.to_numpy().view(np.uint64)
        for _ in range(2):
            hashes *= _MIXER
            hashes ^= hashes >> np.uint64(29)
    return hashes >> np.uint64(32)
