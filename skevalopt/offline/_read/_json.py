"""JSON Lines files, parsed by DuckDB into columns of text."""

import glob
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from skevalopt._base.config import thread_count
from skevalopt.offline._libraries import duckdb, pa, pc
from skevalopt.offline._names import first_line, fold_name
from skevalopt.offline._read._batch import Batch, Reading, find_columns
from skevalopt.offline._read._streams import NAME_THE_ENCODING, decompressor, open_text
from skevalopt.offline._temporary import temporary_folder

_END_BYTES = 1 << 16
_MAX_TEXT_ROWS = 1 << 17
_OPTIONS = "compression='uncompressed', hive_partitioning=false"


@dataclass(frozen=True)
class JsonFile:
    """A file of JSON objects, one a line. Rows are numbered from 1."""

    path: str

    def column_names(self, reading: Reading) -> list[str]:
        with self._opened(reading) as (database, _, path):
            return _first_keys(database, path)

    @contextmanager
    def _opened(self, reading: Reading) -> Iterator[tuple[Any, str, str]]:
        """Provide a connection, the path of the plain text, and that path as DuckDB needs it."""
        with (
            _as_plain_utf8(self.path, reading.encoding) as plain,
            _connect(self.path, reading) as database,
            ExitStack() as links,
        ):
            yield database, plain, _literal_path(plain, links)

    def batches(self, reading: Reading) -> Iterator[Batch]:
        with self._opened(reading) as (database, plain, path):
            keys = _first_keys(database, path)
            if not keys and not _outer_characters(plain):
                return
            # DuckDB takes an array that ends after a comma for whole.
            if _outer_characters(plain) == b"[,":
                raise ValueError(f"{self.path} is cut off inside an array; export it again.")
            stored, lacking = self._find_keys(reading, keys)
            distinct = list(dict.fromkeys(stored.values()))
            parameters = {"path": path, "columns": dict.fromkeys(distinct, "JSON")}
            # Columns go by position, so that no name of the user's enters the query.
            names = [f"c{position}" for position in range(len(distinct))]
            texts = (f"CASE WHEN {x}::VARCHAR <> 'NaN' THEN {x}->>'$' END" for x in names)
            query = (
                f"SELECT {', '.join(texts)} FROM read_json($path, format='auto', records=true, "
                f"columns=$columns, {_OPTIONS}) AS log({', '.join(names)})"
            )
            row = 1
            for rows in _stream(database, query, parameters, reading):
                columns = {
                    name: pc.utf8_trim_whitespace(rows[distinct.index(key)])
                    for name, key in stored.items()
                }
                absent = {x: lacking[x] for x in lacking if columns[x].null_count == len(rows)}
                yield Batch(self.path, range(row, row + len(rows)), columns, lacking=absent)
                row += len(rows)

    def _find_keys(
        self, reading: Reading, keys: list[str]
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Return each column's key, and the errors of those that the first rows do not have."""
        stored: dict[str, str] = {}
        lacking = {}
        for name in reading.columns:
            try:
                found = find_columns([name], keys, self.path, reading.optional)
                stored |= {own: keys[position] for own, position in found.items()}
            except ValueError as error:
                if name not in reading.nullable or fold_name(name) in map(fold_name, keys):
                    raise
                stored[name], lacking[name] = name, str(error)
        return stored, lacking


def _first_keys(database: Any, path: str) -> list[str]:
    found = database.execute(
        "SELECT DISTINCT unnest(json_keys(json)) AS key FROM (SELECT json FROM "
        f"read_json_objects($path, format='auto', {_OPTIONS}) LIMIT 20000) ORDER BY key",
        {"path": path},
    )
    return [key for (key,) in found.fetchall()]


def _outer_characters(path: str) -> bytes:
    """Return the first and the last byte of a file, white space aside."""
    with open(path, "rb") as file:
        first = file.read(_END_BYTES).lstrip()[:1]
        file.seek(max(0, os.path.getsize(path) - _END_BYTES))
        return first + file.read().rstrip()[-1:]


def _literal_path(path: str, links: ExitStack) -> str:
    """DuckDB reads a path as a glob or a URL, and in UTF-8, so an odd one gets a plain link."""
    if re.fullmatch(r"[\w ./=+-]+", path := os.path.abspath(path), re.ASCII) or os.name == "nt":
        return glob.escape(path)
    link = links.enter_context(temporary_folder()) / "log"
    link.symlink_to(path)
    return glob.escape(str(link))


def _stream(database: Any, query: str, parameters: dict[str, Any], reading: Reading) -> Any:
    rows = database.sql(query, params=parameters)
    open_reader = getattr(rows, "to_arrow_reader", None) or rows.fetch_arrow_reader
    return open_reader(min(reading.batch_rows, _MAX_TEXT_ROWS))


@contextmanager
def _as_plain_utf8(path: str, encoding: str | None) -> Iterator[str]:
    """Provide the path of the file's text, uncompressed and in UTF-8.

    DuckDB reads no other encoding of JSON, and takes a cut-off Zstandard file for whole.
    """
    if not (encoding or decompressor(path)):
        yield path
        return
    with temporary_folder() as folder:
        with (
            open_text(path, encoding) as text,
            open(folder / "text", "w", encoding="utf-8", errors="surrogateescape") as copy,
        ):
            shutil.copyfileobj(text, copy, 1 << 20)
        yield str(folder / "text")


@contextmanager
def _connect(path: str, reading: Reading) -> Iterator[Any]:
    """Yield a DuckDB connection, and put its errors in the user's terms."""
    settings = {
        "threads": thread_count(),
        "autoinstall_known_extensions": False,
        "temp_directory": "",
    }
    if not reading.connections:  # Starting a database takes far longer than reading a small file.
        reading.connections.append(duckdb.connect(config=settings))
        reading.connections[0].execute("SET enable_progress_bar = false")
    try:
        yield reading.connections[0]
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        raise ValueError(_explain(path, str(error))) from error
    except RuntimeError as error:
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise


def _explain(path: str, message: str) -> str:
    line = re.search(r"(?:in line|in record/value) (\d+)", message)
    place = f"{path}, line {line[1]}" if line else path
    if re.search(r"Invalid unicode|invalid UTF-8|UTF-(16|32)", message):
        return f"{place}: the text is not UTF-8; {NAME_THE_ENCODING}."
    if "Malformed JSON" in message:
        near = f"{path}, near line {line[1]}" if line else path
        return f"{near}: the JSON is malformed or cut off; write one whole object a line, in UTF-8."
    if "Expected OBJECT" in message:
        return f"{place}: the line is not a JSON object; write one object a line."
    if key := re.search(r'has duplicate key (".*")', message):
        return f"{place}: the object has the key {key[1]} twice; remove one."
    return f"{place} cannot be read ({first_line(ValueError(message))})."
