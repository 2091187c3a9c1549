"""Rows that stand for many."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from skevalopt._base.arrays import Floats
from skevalopt.offline._libraries import pa
from skevalopt.offline._read._batch import Batch
from skevalopt.offline._read._cells import read_numbers
from skevalopt.offline._roles import Roles

COUNT = "\0count"  # No name of the user's.
MAX_COUNT = 2**53


def with_counts(batches: Iterator[Batch], roles: Roles) -> Iterator[Batch]:
    """Add each row's count, if rows have one, and leave out the rows that stand for none.

    With `out_of`, each row becomes one for its positives and one for its negatives.
    """
    return filter(len, (_counted(x, roles) for x in batches)) if roles.is_counted else batches


def _counted(batch: Batch, roles: Roles) -> Batch:
    if roles.out_of is None:
        counts = _read_counts(batch, str(roles.count), "for importance weights, use weight")
        kept, added = np.flatnonzero(counts), {}
    else:
        totals = _read_counts(batch, roles.out_of, "it is the number of trials")
        hits = _read_counts(batch, roles.label, "with out_of, it is the number of positives")
        if (hits > totals).any():
            position = int((hits > totals).argmax())
            problem = f"{hits[position]:,.0f} is more than the {totals[position]:,.0f} in"
            batch.refuse(roles.label, position, f"{problem} {roles.out_of!r}; correct one.")
        counts = np.column_stack([hits, totals - hits]).ravel()
        kept = np.flatnonzero(counts)
        added = {roles.label: pa.array((1 - kept % 2).astype(np.int8))}
    rows = batch.take(kept // 2 if added else kept)
    return replace(rows, columns=rows.columns | added | {COUNT: pa.array(counts[kept])})


def _read_counts(batch: Batch, name: str, advice: str) -> Floats:
    counts = read_numbers(batch, name)[0]
    if (is_bad := (counts < 0) | (counts >= MAX_COUNT) | (counts != np.floor(counts))).any():
        position = int(is_bad.argmax())
        problem = f"{counts[position]:g} is not a whole number from 0 to 2**53; {advice}."
        batch.refuse(name, position, problem)
    return counts
