"""From the ``data`` argument to the pieces of a log."""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from skevalopt._base.checks import InvalidOptionError
from skevalopt.offline._libraries import pa, pq
from skevalopt.offline._names import first_line, fold_name
from skevalopt.offline._read._batch import Batch, Piece, Reading, find_columns
from skevalopt.offline._read._text import COMPRESSIONS, DelimitedFile, JsonFile

_PARQUET = (".parquet", ".parq", ".pq")
_JSON = (".jsonl", ".ndjson", ".json")
_DELIMITED = (".csv", ".tsv", ".tab")
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".zip", ".tar", ".feather", ".arrow", ".orc", ".pkl")
# Arrow keeps these pandas types as bare numbers, which would name nothing.
_SPANS = ("interval", "period", "timedelta")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Table:
    """A pandas, Polars or Arrow table, or a dict of columns."""

    table: Any
    origin: str = "data"

    def batches(self, reading: Reading) -> Iterator[Batch]:
        table = self.table
        labels = list(getattr(table, "column_names", None) or getattr(table, "columns", table))
        positions = find_columns(reading.columns, list(map(str, labels)), self.origin)
        columns = {name: self._to_arrow(name, table[labels[i]]) for name, i in positions.items()}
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

    def _to_arrow(self, name: str, column: Any) -> Any:
        if isinstance(column, (pa.Array, pa.ChunkedArray)):
            return column
        if str(getattr(column, "dtype", "")) == "Object":  # Polars would hand over addresses.
            column = column.to_list()
        elif hasattr(column, "iloc") and _holds_spans(column):
            column = column.astype("category").cat.rename_categories(str)
        try:
            if hasattr(column, "to_arrow"):
                return column.to_arrow()
            return pa.array(column, from_pandas=True)
        except (pa.ArrowException, TypeError, OverflowError) as error:
            raise ValueError(
                f"{self.origin}, column {name!r} cannot be read ({first_line(error)}); "
                "give it one value a row, all text or all numbers of at most 64 bits."
            ) from error


def _holds_spans(series: Any) -> bool:
    return str(getattr(series.dtype, "categories", series).dtype).startswith(_SPANS)


def _in_one_chunk(column: Any) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


@dataclass(frozen=True)
class ParquetFile:
    """A Parquet file, or some consecutive row groups of one."""

    path: str
    row_groups: range | None = None
    first_row: int = 1

    def batches(self, reading: Reading) -> Iterator[Batch]:
        metadata = self._metadata()
        present = metadata.schema.to_arrow_schema().names
        positions = find_columns(reading.columns, present, self.path, reading.optional)
        stored = {name: present[position] for name, position in positions.items()}
        row = self.first_row
        try:
            with pq.ParquetFile(
                pa.OSFile(os.fsencode(self.path)),
                metadata=metadata,
                read_dictionary=[stored[name] for name in reading.repetitive if name in stored],
                pre_buffer=False,
                buffer_size=1 << 20,  # Else a whole column of a row group is read at once.
                page_checksum_verification=True,
            ) as file:
                for group in self.row_groups or range(metadata.num_row_groups):
                    for rows in file.iter_batches(
                        reading.batch_rows, [group], sorted(set(stored.values()))
                    ):
                        columns = {name: rows[source] for name, source in stored.items()}
                        yield Batch(self.path, range(row, row + len(rows)), columns)
                        row += len(rows)
        except (pa.ArrowInvalid, OSError, KeyError) as error:
            raise ValueError(
                f"{self.path} cannot be read from row {row} on ({first_line(error)})."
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
        with pa.OSFile(os.fsencode(self.path)) as file:
            try:
                return pq.read_metadata(file)
            except (pa.ArrowInvalid, OSError) as error:
                raise ValueError(
                    f"{self.path} is cut off or is not Parquet ({first_line(error)}); "
                    "copy or export it again."
                ) from error


@dataclass(frozen=True)
class Partition:
    """A file in folders named ``column=value``, which stand for columns that it lacks."""

    file: Piece
    values: dict[str, str | None]

    def batches(self, reading: Reading) -> Iterator[Batch]:
        named = tuple(name for name in reading.columns if fold_name(name) in self.values)
        for batch in self.file.batches(replace(reading, optional=named)):
            zeros = np.zeros(len(batch.row_numbers), np.int32)
            for name in set(named).difference(batch.columns):
                value = pa.array([self.values[fold_name(name)]], pa.string())
                batch.columns[name] = pa.DictionaryArray.from_arrays(zeros, value)
            yield batch


def find_pieces(data: Any, *, max_rows: int | None = None) -> list[Piece]:
    """Return the pieces of a table or of files.

    With `max_rows` they are for other processes: Parquet files are split and paths are absolute.
    """
    if isinstance(data, (str, os.PathLike)):
        data = [data]
    if isinstance(data, (list, tuple)) and all(isinstance(p, (str, os.PathLike)) for p in data):
        if not data:
            raise ValueError("data is an empty list; pass at least one path.")
        paths = find_files(data).values()
        return [piece for path in paths for piece in _file_pieces(path, max_rows)]
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):
        raise InvalidOptionError("data is a lazy frame; pass data.collect(), or its files.")
    if isinstance(data, dict) or hasattr(data, "columns"):
        return [Table(data)]
    raise InvalidOptionError(
        "data must be a path, a list of paths, a glob, a pandas, Polars or Arrow table, or a Dask "
        f"DataFrame, got {type(data).__name__}."
    )


def find_files(patterns: Sequence[Any]) -> dict[str, str]:
    """Return the files' paths, by their real paths: a file that two patterns match is one file."""
    return {os.path.realpath(path): path for pattern in patterns for path in _expand(pattern)}


def _expand(pattern: Any) -> list[str]:
    pattern = os.path.expanduser(pattern)
    matches = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
    if not matches:
        raise FileNotFoundError(f"{pattern}: no file or folder matches; check the path.")
    paths: list[str] = []
    typed = Path(pattern).parts
    for match in matches:
        if not any(_is_bookkeeping(part) and part not in typed for part in Path(match).parts):
            paths += _files_under(match) if os.path.isdir(match) else [match]
    if not paths:
        raise FileNotFoundError(f"{pattern} holds no Parquet, CSV, TSV or JSON Lines file.")
    return paths


def _is_bookkeeping(name: str) -> bool:
    return name.startswith(("_", ".")) and "=" not in name


def _files_under(folder: str) -> list[str]:
    paths = []
    for entry in sorted(os.listdir(folder)):
        path = os.path.join(folder, entry)
        if entry == "_delta_log":
            raise ValueError(
                f"{folder} is a Delta table, whose files may hold deleted rows; "
                "load it with a Delta reader and pass the table."
            )
        if _is_bookkeeping(entry):
            continue
        if os.path.isdir(path):
            paths += _files_under(path)
        elif _format_suffix(path) in _PARQUET + _JSON + _DELIMITED or _starts_as_parquet(path):
            paths.append(path)
        elif not entry.lower().startswith("readme") and os.path.getsize(path):
            raise ValueError(
                f"{path} is not named as Parquet, CSV, TSV or JSON Lines; "
                f"pick the files with a glob, such as {os.path.join(folder, '*.parquet')!r}."
            )
    return paths


def _format_suffix(path: str) -> str:
    name = Path(path.lower())
    return (name.with_suffix("") if name.suffix in COMPRESSIONS else name).suffix


def _starts_as_parquet(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(5) == b"PAR1\x15"


def _file_pieces(path: str, max_rows: int | None) -> list[Piece]:
    if not os.path.isfile(path):
        raise ValueError(f"{path} is not a regular file; save the log to a file first.")
    suffix = _format_suffix(path)
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"{path}: {suffix} files are not read; save it as Parquet or CSV.")
    folders = [folder.split("=", 1) for folder in Path(path).parent.parts if "=" in folder]
    path = os.path.abspath(path) if max_rows else path
    pieces: list[Piece]
    if _starts_as_parquet(path) or suffix in _PARQUET:
        pieces = [*ParquetFile(path).split(max_rows)] if max_rows else [ParquetFile(path)]
    else:
        pieces = [JsonFile(path) if suffix in _JSON else DelimitedFile(path)]
    values = {
        fold_name(unquote(name)): None if value == _NULL_PARTITION else unquote(value)
        for name, value in folders
    }
    return [Partition(piece, values) for piece in pieces] if values else pieces
