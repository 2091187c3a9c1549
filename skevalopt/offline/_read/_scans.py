"""Queries and streams of other libraries, which hand over a few rows at a time."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

from skevalopt.offline._libraries import pa
from skevalopt.offline._names import first_line, without_secrets
from skevalopt.offline._read._batch import Batch, Reading, find_columns
from skevalopt.offline._read._sql import arrow_reader, interruptible, quoted
from skevalopt.offline._read._table import MemoryTable
from skevalopt.offline._temporary import Spool, temporary_folder

# Each batch has a fixed cost, so shorter ones than this are put together.
_FEWEST_ROWS = 1 << 15
_SCAN_ROWS = 1 << 18
_LIBRARIES = "polars", "duckdb", "_duckdb", "pyarrow", "deltalake", "_internal", "pyiceberg"


@dataclass(frozen=True)
class Scan:
    """`start` takes some of the `names` and a number of rows, and returns tables of them."""

    origin: str
    names: Sequence[str]
    start: Callable[[list[str], int], Iterable[Any]]
    first_row: int = 0

    def column_names(self, reading: Reading) -> list[str]:
        return list(self.names)

    def batches(self, reading: Reading) -> Iterator[Batch]:
        found = find_columns(reading.columns, self.names, self.origin, reading.optional)
        names, row = [self.names[i] for i in sorted(set(found.values()))], self.first_row
        for rows in _in_larger_tables(self._tables(names, reading)):
            yield from MemoryTable(rows, self.origin, row).batches(reading)
            row += len(rows)

    def _tables(self, names: list[str], reading: Reading) -> Iterator[Any]:
        try:
            with interruptible():
                yield from self.start(names, min(reading.batch_rows, _SCAN_ROWS))
        except Exception as error:
            if type(error).__module__.partition(".")[0] not in _LIBRARIES:
                raise
            cause = without_secrets(first_line(error))
            raise ValueError(f"{self.origin} cannot be read ({cause}).") from None


def _in_larger_tables(tables: Iterable[Any]) -> Iterator[Any]:
    held: list[Any] = []
    n_held = 0
    for rows in tables:
        if not isinstance(rows, pa.RecordBatch):
            yield rows
            continue
        held.append(rows)
        if (n_held := n_held + len(rows)) >= _FEWEST_ROWS:
            yield pa.Table.from_batches(held)
            held, n_held = [], 0
    if held:
        yield pa.Table.from_batches(held)


class Stream:
    """An Arrow stream. It gives its rows once, so they are copied if they may be needed again."""

    def __init__(self, reader: Any, origin: str, cleanup: ExitStack) -> None:
        self._reader, self._origin, self._cleanup = reader, origin, cleanup
        self._copy: Spool | None = None

    def column_names(self, reading: Reading) -> list[str]:
        return self._reader.schema.names

    def batches(self, reading: Reading) -> Iterator[Batch]:
        fresh = Scan(self._origin, self.column_names(reading), self._selected)
        if reading.may_repeat and self._copy is None:
            self._copy = Spool(self._cleanup.enter_context(temporary_folder()) / "stream")
        if self._copy is not None:
            fresh = replace(fresh, start=partial(self._copied, self._copy))
        return fresh.batches(reading)

    def _selected(self, names: list[str], batch_rows: int) -> Iterator[Any]:
        return (rows.select(names) for rows in self._reader)

    def _copied(self, copy: Spool, names: list[str], batch_rows: int) -> Iterator[Any]:
        def keep(rows: Any) -> Any:
            copy.append(pack(rows))
            return rows

        fresh = _in_larger_tables(self._selected(names, batch_rows))
        return chain(map(unpack, copy), map(keep, fresh))


def pack(table: Any) -> bytes:
    """Return a table's bytes. Pickling a slice would store the whole of what it is cut from."""
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def unpack(data: bytes) -> Any:
    """Return the table that `pack` was given."""
    return pa.ipc.open_stream(data).read_all()


def is_from(data: Any, module: str, name: str) -> bool:
    """Say whether `data` is of a library's class, without importing the library."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def as_scan(data: Any, origin: str) -> Scan | None:
    """Return a lazy frame, a relation, a dataset or an Iceberg scan as a piece."""
    if is_from(data, "polars", "LazyFrame"):
        return Scan(origin, data.collect_schema().names(), partial(_from_polars, data))
    if is_from(data, "duckdb", "DuckDBPyRelation"):
        return Scan(origin, data.columns, partial(_from_duckdb, data))
    if is_from(data, "pyarrow.dataset", "Dataset"):
        return Scan(origin, data.schema.names, partial(_from_dataset, data))
    if is_from(data, "pyiceberg.table", "Table"):
        data = data.scan()
    if hasattr(type(data), "to_arrow_batch_reader"):
        names = [field.name for field in data.projection().fields]
        return Scan(origin, names, lambda names, _: data.select(*names).to_arrow_batch_reader())
    return None


def _from_polars(frame: Any, names: list[str], batch_rows: int) -> Iterable[Any]:
    if not hasattr(frame, "collect_batches"):
        raise ValueError("This Polars cannot stream a LazyFrame; upgrade it, or pass .collect().")
    by_name = sys.modules["polars.selectors"].by_name
    return frame.select(by_name(names)).collect_batches(chunk_size=batch_rows)


def _from_duckdb(relation: Any, names: list[str], batch_rows: int) -> Iterator[Any]:
    with arrow_reader(relation.project(", ".join(map(quoted, names))), batch_rows) as reader:
        yield from reader


def _from_dataset(dataset: Any, names: list[str], batch_rows: int) -> Iterator[Any]:
    for fragment in dataset.get_fragments():  # A scan of them all would read far ahead.
        yield from fragment.to_batches(schema=dataset.schema, columns=names, batch_size=batch_rows)
