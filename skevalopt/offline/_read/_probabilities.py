"""From a model's columns of probabilities, or its column of lists, to a checked column a class."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.threads import map_chunks
from skevalopt.offline._libraries import pa, pc
from skevalopt.offline._names import list_names
from skevalopt.offline._options import ClassColumns
from skevalopt.offline._read._batch import Batch
from skevalopt.offline._read._identity import spelled
from skevalopt.offline._read._values import is_text, read_numbers, refuse_missing

# Probabilities that were computed in 16 bits, as on accelerators, can miss 1 by this much.
_ARITHMETIC_GAP = 0.005
# However many classes were rounded, a larger gap than this is a fault.
_LARGEST_GAP = 0.1
_CACHED_NUMBERS = 1 << 17


def read_probabilities(batch: Batch, own: ClassColumns) -> list[Floats]:
    """Return the probabilities of each class, in the order of ``own.classes``."""
    if own.columns[1:]:
        return [_read_shares(batch, name) for name in own.columns]
    (name,), width = own.columns, len(own.classes)
    lists = _as_lists(batch, name)
    lengths = pc.list_value_length(lists).fill_null(-1).to_numpy()
    if (lengths != width).any():
        if lengths[position := int((lengths != width).argmax())] < 0:
            refuse_missing(batch, name, position)
        batch.refuse(
            name,
            position,
            f"the list has {lengths[position]} numbers, but classes (--classes) names {width}; "
            "give one for each class, in that order.",
        )
    rows = _Repeated(batch.row_numbers, width)
    flat = replace(batch, row_numbers=rows, columns={name: lists.flatten()}, respell_numbers=None)
    matrix, columns = _read_shares(flat, name).reshape(-1, width), np.empty((width, len(lists)))
    map_chunks(
        lambda a, b: np.copyto(columns[:, a:b], matrix[a:b].T),
        len(matrix),
        _CACHED_NUMBERS // width,
    )
    return list(columns)


class _Repeated(Sequence[int]):
    """The row number of each value in lists of one length."""

    def __init__(self, row_numbers: Sequence[int], width: int) -> None:
        self._row_numbers, self._width = row_numbers, width

    def __len__(self) -> int:
        return len(self._row_numbers) * self._width

    def __getitem__(self, position: Any) -> Any:
        return self._row_numbers[position // self._width]


def _as_lists(batch: Batch, name: str) -> Any:
    column = batch.columns[name]
    column = column.storage if isinstance(column.type, pa.BaseExtensionType) else column
    if is_text(column):  # As JSON, Python, NumPy and PostgreSQL write a list.
        spaced = pc.replace_substring(spelled(column), ",", " ")
        return pc.ascii_split_whitespace(pc.ascii_trim(spaced, "[]{}() \r\n"))
    if "list" not in str(column.type).partition("<")[0]:
        raise ValueError(
            f"{batch.origin}, column {name!r} has type {column.type}; it needs a list a row, with "
            "a probability for each class."
        )
    return column


def _read_shares(batch: Batch, name: str) -> Floats:
    values, lowest, highest = read_numbers(batch, name)
    if lowest < 0 or highest > 1:
        position = int(((values < 0) | (values > 1)).argmax())
        batch.refuse(
            name,
            position,
            f"{values[position]} is no probability; turn logits or percentages into 0 to 1.",
        )
    return values


def find_top(batch: Batch, own: ClassColumns, columns: list[Floats]) -> tuple[Array, Floats]:
    """Return each row's likeliest column, the first of equals, and its probability.

    Refuse a row whose probabilities do not sum to 1.
    """
    best, top = np.zeros(len(columns[0]), np.int32), columns[0].copy()

    def compare(start: int, stop: int) -> None:
        rows = slice(start, stop)
        total, leader = top[rows].copy(), np.zeros(stop - start, np.int16)
        for position, column in enumerate(columns[1:], start=1):
            np.maximum(leader, (column[rows] > top[rows]) * np.int16(position), out=leader)
            np.maximum(top[rows], column[rows], out=top[rows])
            total += column[rows]
        best[rows] = leader
        if len(off := np.flatnonzero(abs(total - 1) > _ARITHMETIC_GAP) + start):
            _check_sums(batch, own, np.array([column[off] for column in columns]), off)

    map_chunks(compare, len(top), _CACHED_NUMBERS // 4)
    return best, top


def _check_sums(batch: Batch, own: ClassColumns, values: Floats, positions: Array) -> None:
    """Where a row was written with few decimals, each value may be off by half of the last."""
    totals, is_rounded = values.sum(axis=0), np.zeros(len(positions), bool)
    for scale in 100, 1000, 10_000:
        has_no_more = (abs(values * scale - (values * scale).round()) < 1e-3).all(axis=0)
        is_rounded |= has_no_more & (
            abs(totals - 1) < min(len(values) * 0.501 / scale, _LARGEST_GAP)
        )
    if not is_rounded.all():
        first = int(is_rounded.argmin())
        raise ValueError(
            f"{batch.origin}, row {batch.row_numbers[int(positions[first])]}: the probabilities in "
            f"{list_names(own.columns)} sum to {totals[first]:.4g}, not 1. Give every class's "
            "probability, or divide each row by its sum."
        )
