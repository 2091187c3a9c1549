"""Tables in memory, and Dask's frames of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from skevalopt.offline._libraries import pa
from skevalopt.offline._names import first_line
from skevalopt.offline._read._batch import Batch, Reading, find_columns

# Arrow keeps these pandas types as bare numbers, which would name nothing.
_SPANS = ("interval", "period")


@dataclass(frozen=True)
class MemoryTable:
    """A pandas, Polars or Arrow table, or a dict of columns."""

    table: Any
    origin: str
    first_row: int = 0

    def _labels(self) -> list[Any]:
        table = self.table
        is_arrow = hasattr(type(table), "column_names")  # A frame may have a column of that name.
        return list(table.column_names if is_arrow else getattr(table, "columns", table))

    def column_names(self, reading: Reading) -> list[str]:
        return list(map(str, self._labels()))

    def batches(self, reading: Reading) -> Iterator[Batch]:
        table, labels = self.table, self._labels()
        positions = find_columns(
            reading.columns, self.column_names(reading), self.origin, reading.optional
        )
        columns = {
            name: to_arrow(table[labels[i]], name, self.origin) for name, i in positions.items()
        }
        if len({len(column) for column in columns.values()}) > 1:
            raise ValueError(f"The columns of {self.origin} differ in length.")
        whole = pa.table(columns)
        untyped = frozenset(name for name, i in positions.items() if _is_wide(table[labels[i]]))
        for start in range(0, len(whole), reading.batch_rows):
            rows = whole.slice(start, reading.batch_rows)
            yield Batch(
                self.origin,
                range(self.first_row + start, self.first_row + start + len(rows)),
                {name: _in_one_chunk(rows[name]) for name in columns},
                untyped=untyped,
            )


@dataclass(frozen=True)
class DaskFrame:
    """A Dask DataFrame. With no cluster, its partitions are computed one at a time."""

    frame: Any
    origin: str

    def column_names(self, reading: Reading) -> list[str]:
        return list(map(str, self.frame.columns))

    def partitions(self, reading: Reading) -> Iterator[tuple[Any, str]]:
        """Yield each delayed partition of the needed columns, and its origin."""
        positions = find_columns(reading.columns, self.column_names(reading), self.origin).values()
        needed = self.frame[[self.frame.columns[position] for position in sorted(set(positions))]]
        for number, partition in enumerate(needed.to_delayed()):
            yield partition, f"partition {number} of {self.origin}"

    def batches(self, reading: Reading) -> Iterator[Batch]:
        for partition, origin in self.partitions(reading):
            yield from MemoryTable(partition.compute(), origin).batches(reading)


def to_arrow(column: Any, name: str, origin: str) -> Any:
    """Return a column of any library as Arrow's. Types of pandas' own become their text."""
    if isinstance(column, (pa.Array, pa.ChunkedArray)):
        if not getattr(column.type, "extension_name", "").startswith("pandas."):
            return _without_views(column)
        column = column.to_pandas()
    if str(getattr(column, "dtype", "")) == "Object":  # Polars would hand over addresses.
        column = column.to_list()
    elif _is_wide(column):
        column = column.cast(str)
    elif hasattr(column, "iloc") and _holds_spans(column):
        column = column.astype("category").cat.rename_categories(str)
    try:
        if hasattr(column, "to_arrow"):
            return column.to_arrow()
        if isinstance(column, np.ndarray) and column.ndim == 2 and column.size:
            return pa.FixedSizeListArray.from_arrays(column.ravel(), column.shape[1])
        try:
            return pa.array(column, from_pandas=True)
        except OverflowError:  # Integers beyond int64 keep their digits as text.
            return pa.array([str(x) if isinstance(x, int) else x for x in column], from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise ValueError(
            f"{origin}, column {name!r} cannot be read ({first_line(error)}); give it one value a "
            "row, all text or all numbers."
        ) from error


def _is_wide(column: Any) -> bool:
    """Arrow has no type for Polars' widest integers, so they become their digits."""
    return str(getattr(column, "dtype", "")) in ("Int128", "UInt128")


def _without_views(column: Any) -> Any:
    """Few of Arrow's functions take views of text, and Arrow 17 cannot even cast them."""
    plain = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
    is_coded = pa.types.is_dictionary(column.type)
    if (kind := plain.get(str(column.type.value_type if is_coded else column.type))) is None:
        return column
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array(map(_without_views, column.chunks or [column.combine_chunks()]))
    if is_coded:
        return pa.DictionaryArray.from_arrays(column.indices, _without_views(column.dictionary))
    try:
        return column.cast(kind)
    except NotImplementedError:
        return pa.array(column.to_numpy(zero_copy_only=False), kind)


def _holds_spans(series: Any) -> bool:
    return str(getattr(series.dtype, "categories", series).dtype).startswith(_SPANS)


def _in_one_chunk(column: Any) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
