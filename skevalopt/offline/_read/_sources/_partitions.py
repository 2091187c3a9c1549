"""Files whose folders, or whose table, give columns that they lack."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from skevalopt.offline._libraries import pa
from skevalopt.offline._names import fold_name
from skevalopt.offline._read._batch import Batch, Found, Piece, Reading, head_among
from skevalopt.offline._read._cells import with_fields

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Partition:
    """`values` has an array of one value for each folded name."""

    piece: Piece
    values: dict[str, Any]
    types: dict[str, Any] = field(default_factory=dict)  # Of all columns, if a table gives them.

    def column_names(self, reading: Reading) -> list[str]:
        if self.types:
            return list(self.types)
        own = self.piece.column_names(self._with_values(reading))
        folded = set(map(fold_name, own))
        return own and [*own, *(name for name in self.values if name not in folded)]

    def _with_values(self, reading: Reading) -> Reading:
        heads = {name: head_among(name, list(self.values)) for name in reading.needed}
        heads = {x: head for x, head in heads.items() if self.types or head == x}
        optional = {name: self.values[fold_name(head)] for name, head in heads.items() if head}
        found = {x: Found(0, x[len(head) + 1 :]) for x, head in heads.items() if head}
        optional = with_fields(Batch("the table", [0], optional), found, reading).columns
        return replace(reading, optional=optional, declared=self.types)

    def batches(self, reading: Reading) -> Iterator[Batch]:
        reading = self._with_values(reading)
        for batch in self.piece.batches(reading):
            zeros = np.zeros(len(batch), np.int32)
            added = {
                name: pa.DictionaryArray.from_arrays(zeros, value)
                if value.type == pa.string() and not value.null_count
                else value.take(zeros)
                for name, value in reading.optional.items()
                if name in reading.columns and name not in batch.columns
            }
            untyped = batch.untyped.union(() if self.types else added)
            yield replace(batch, columns=batch.columns | added, untyped=untyped)


def in_folders(piece: Piece, path: str) -> Piece:
    """Add the columns that folders named ``column=value`` stand for."""
    folders = (folder.split("=", 1) for folder in Path(path).parent.parts if "=" in folder)
    values = {
        fold_name(unquote(name)): pa.array(
            [None if value in ("", _NULL_PARTITION) else unquote(value)], pa.string()
        )
        for name, value in folders
    }
    return Partition(piece, values) if values else piece
