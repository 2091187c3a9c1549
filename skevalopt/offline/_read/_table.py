"""Tables in memory."""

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
class Table:
    """A pandas, Polars or Arrow table, or a dict of columns."""

    table: Any
    origin: str = "data"

    def _labels(self) -> list[Any]:
        table = self.table
        is_arrow = hasattr(type(table), "column_names")  # A frame may have a column of that name.
        return list(table.column_names if is_arrow else getattr(table, "columns", table))

    def column_names(self, reading: Reading) -> list[str]:
        return list(map(str, self._labels()))

    def batches(self, reading: Reading) -> Iterator[Batch]:
        table, labels = self.table, self._labels()
        positions = find_columns(reading.columns, self.column_names(reading), self.origin)
        columns = {
            name: to_arrow(table[labels[i]], name, self.origin) for name, i in positions.items()
        }
        if len({len(column) for column in columns.values()}) > 1:
            raise ValueError(f"The columns of {self.origin} differ in length.")
        whole = pa.table(columns)
        for start in range(0, len(whole), reading.batch_rows):
            rows = whole.slice(start, reading.batch_rows)
            yield Batch(
                self.origin,
                range(start, start + len(rows)),
                {name: _in_one_chunk(rows[name]) for name in columns},
            )


def to_arrow(column: Any, name: str, origin: str) -> Any:
    """Return a column of any library as Arrow's. Types of pandas' own become their text."""
    if isinstance(column, (pa.Array, pa.ChunkedArray)):
        if not getattr(column.type, "extension_name", "").startswith("pandas."):
            return column
        column = column.to_pandas()
    if str(getattr(column, "dtype", "")) == "Object":  # Polars would hand over addresses.
        column = column.to_list()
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


def _holds_spans(series: Any) -> bool:
    return str(getattr(series.dtype, "categories", series).dtype).startswith(_SPANS)


def _in_one_chunk(column: Any) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
