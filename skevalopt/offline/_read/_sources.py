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
from skevalopt.offline._libraries import pa
from skevalopt.offline._names import fold_name
from skevalopt.offline._read._batch import Batch, Piece, Reading
from skevalopt.offline._read._delimited import DelimitedFile
from skevalopt.offline._read._json import JsonFile
from skevalopt.offline._read._parquet import ParquetFile
from skevalopt.offline._read._streams import COMPRESSIONS
from skevalopt.offline._read._table import Table

_PARQUET = (".parquet", ".parq", ".pq")
_JSON = (".jsonl", ".ndjson", ".json")
_DELIMITED = (".csv", ".tsv", ".tab")
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".zip", ".tar", ".feather", ".arrow", ".orc", ".pkl")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Partition:
    """A file in folders named ``column=value``, which stand for columns that it lacks."""

    file: Piece
    values: dict[str, str | None]

    def column_names(self, reading: Reading) -> list[str]:
        own = self.file.column_names(reading)
        return own and [*own, *self.values]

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
        return [piece for path in paths for piece in _file_pieces(path, max_rows, len(paths) > 1)]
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


def _file_pieces(path: str, max_rows: int | None, is_part: bool) -> list[Piece]:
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
        pieces = [JsonFile(path) if suffix in _JSON else DelimitedFile(path, is_part)]
    values = {
        fold_name(unquote(name)): None if value == _NULL_PARTITION else unquote(value)
        for name, value in folders
    }
    return [Partition(piece, values) for piece in pieces] if values else pieces
