"""Files whose folders, or whose table, give columns that they lack."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from skevalopt.offline._libraries import pa
from skevalopt.offline._names import fold_name
from skevalopt.offline._read._batch import Batch, Piece, Reading

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Partition:
    """`values` has an array of one value for each folded name."""

    piece: Piece
    values: dict[str, Any]
    names: Sequence[str] = ()  # All the columns, if a table gives them and their types.

    def column_names(self, reading: Reading) -> list[str]:
        if self.names:
            return list(self.names)
        own = self.piece.column_names(self._with_values(reading))
        folded = set(map(fold_name, own))
        return own and [*own, *(name for name in self.values if name not in folded)]

    def _with_values(self, reading: Reading) -> Reading:
        named = {name: self.values.get(fold_name(name)) for name in reading.columns}
        return replace(reading, optional={k: v for k, v in named.items() if v is not None})

    def batches(self, reading: Reading) -> Iterator[Batch]:
        reading = self._with_values(reading)
        for batch in self.piece.batches(reading):
            zeros = np.zeros(len(batch), np.int32)
            added = {
                name: pa.DictionaryArray.from_arrays(zeros, value)
                if value.type == pa.string() and not value.null_count
                else value.take(zeros)
                for name, value in reading.optional.items()
                if name not in batch.columns
            }
            untyped = batch.untyped.union(() if self.names else added)
            yield replace(batch, columns=batch.columns | added, untyped=untyped)


def in_folders(piece: Piece, path: str) -> Piece:
    """Add the columns that folders named ``column=value`` stand for."""
    folders = (folder.split("=", 1) for folder in Path(path).parent.parts if "=" in folder)
    values = {
        fold_name(unquote(name)): pa.array(
            [None if value == _NULL_PARTITION else unquote(value)], pa.string()
        )
        for name, value in folders
    }
    return Partition(piece, values) if values else piece
