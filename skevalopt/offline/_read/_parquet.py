"""Parquet files, checked against the counts in their footers."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from skevalopt._base.extras import require
from skevalopt.offline._libraries import pa, pq
from skevalopt.offline._names import first_line
from skevalopt.offline._read._batch import Batch, Reading, find_columns
from skevalopt.offline._read._table import to_arrow


@dataclass(frozen=True)
class ParquetFile:
    """A Parquet file, or some consecutive row groups of one."""

    path: str
    row_groups: range | None = None
    first_row: int = 1

    def column_names(self, reading: Reading) -> list[str]:
        metadata = self._metadata()
        with self._naming_damage("has a damaged footer"):
            return metadata.schema.to_arrow_schema().names

    def batches(self, reading: Reading) -> Iterator[Batch]:
        metadata = self._metadata()
        with self._naming_damage("has a damaged footer"):
            schema = metadata.schema.to_arrow_schema()
            present = schema.names
        positions = find_columns(reading.columns, present, self.path, reading.optional)
        stored = {name: present[position] for name, position in positions.items()}
        marks = (schema.field(i).metadata or {} for i in positions.values())
        if any(b"pandas." in x.get(b"ARROW:extension:name", b"") for x in marks):
            # Arrow knows pandas' periods and intervals only after this import.
            require("pandas.core.arrays.arrow.extension_types", extra=None)
        row, wanted = self.first_row, sorted({*stored.values()})
        texts = (x for x in reading.repetitive if x in stored and _is_text(schema, positions[x]))
        coded = [stored[name] for name in texts]
        for group in self.row_groups or range(metadata.num_row_groups):
            first, declared = row, metadata.row_group(group).num_rows
            read = partial(self._read, metadata, group, wanted, reading.batch_rows)
            with self._naming_damage(f"cannot be read from row {row} on"):
                for rows in _as_dictionaries_if_possible(read, coded):
                    columns = {x: to_arrow(rows[own], x, self.path) for x, own in stored.items()}
                    yield Batch(self.path, range(row, row := row + len(rows)), columns)
            self._check_count(row - first, declared)

    def _read(
        self, metadata: Any, group: int, wanted: list[str], batch_rows: int, coded: list[str]
    ) -> Iterator[Any]:
        with pq.ParquetFile(
            pa.OSFile(os.fsencode(self.path)),
            metadata=metadata,
            read_dictionary=coded,
            pre_buffer=False,
            buffer_size=1 << 20,  # Else a whole column of a row group is read at once.
            page_checksum_verification=True,
        ) as file:
            for rows in file.iter_batches(batch_rows, [group], wanted):
                rows.validate(full=True)
                yield rows

    def _check_count(self, found: int, declared: int) -> None:
        if found != declared:
            raise ValueError(
                f"{self.path} is damaged: its counts of rows disagree ({found:,} and "
                f"{declared:,}); copy or export it again."
            )

    @contextmanager
    def _naming_damage(self, problem: str) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, LookupError, UnicodeError, OverflowError) as error:
            raise ValueError(
                f"{self.path} {problem} ({first_line(error)}); copy or export it again."
            ) from error

    def split(self, max_rows: int) -> list["ParquetFile"]:
        """Return runs of row groups, each of at most `max_rows` rows or else a single group."""
        metadata = self._metadata()
        runs, start, first_row, rows = [], 0, 1, 0
        for group in range(metadata.num_row_groups):
            size = metadata.row_group(group).num_rows
            if rows and rows + size > max_rows:
                runs.append(ParquetFile(self.path, range(start, group), first_row))
                start, first_row, rows = group, first_row + rows, 0
            rows += size
        return [*runs, ParquetFile(self.path, range(start, metadata.num_row_groups), first_row)]

    def _metadata(self) -> Any:
        with (
            pa.OSFile(os.fsencode(self.path)) as file,
            self._naming_damage("is cut off or is not Parquet"),
        ):
            metadata = pq.read_metadata(file)
            sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        self._check_count(sum(sizes), metadata.num_rows)
        return metadata


def _is_text(schema: Any, position: int) -> bool:
    return "string" in str(schema.types[position]).partition("<")[0]


def _as_dictionaries_if_possible(read: Callable[..., Iterator[Any]], coded: list[str]) -> Any:
    """Arrow makes no dictionary of the delta encodings.

    The footer names the encodings, but asking for them aborts the process if it is damaged.
    """
    n_read = 0
    try:
        for rows in read(coded):
            n_read += len(rows)
            yield rows
    except (OSError, NotImplementedError):
        for rows in read([]):
            if n_read < len(rows):
                yield rows.slice(n_read)
            n_read = max(0, n_read - len(rows))
