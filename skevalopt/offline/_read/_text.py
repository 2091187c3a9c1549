"""CSV, TSV and JSON Lines files, parsed by DuckDB into columns of text."""

import bz2
import csv
import glob
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from skevalopt._base.config import thread_count
from skevalopt.offline._libraries import duckdb, pa, pc
from skevalopt.offline._names import first_line, fold_name
from skevalopt.offline._read._batch import Batch, Reading, find_columns
from skevalopt.offline._read._decimals import DecimalMarks
from skevalopt.offline._read._values import refuse_missing
from skevalopt.offline._temporary import temporary_folder

COMPRESSIONS: dict[str, Callable[[str], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
}
_SEPARATORS = ",;\t|"
_HEADER_LINES = 100
_LINE_BYTES = 2 << 20
_EDITABLE_BYTES = 32 << 20
_ONLY_SPACES = re.compile(r"^ +$", re.MULTILINE)
# One line, whose quotes only enclose whole names.
_PLAIN_HEADER = re.compile(r'(?:(?:"[^"\n]*"|[^"\n,;\t|]*)(?:[,;\t|]|\n\Z))*')
_MAX_TEXT_ROWS = 1 << 17
_NAME_THE_ENCODING = "name its encoding, such as --encoding cp1252 or --encoding utf-16"


@dataclass(frozen=True)
class DelimitedFile:
    """A CSV or TSV file. Rows are numbered from the one under the header."""

    path: str

    def batches(self, reading: Reading) -> Iterator[Batch]:
        with self._open(reading) as opened, _connect(self.path, reading) as database:
            plain, separator, n_top_lines, header = opened
            positions = find_columns(reading.columns, header, self.path, reading.optional)
            titles = {name: header[position].strip() for name, position in positions.items()}
            # Columns go by position, so that no name of the user's enters the query.
            types = ", ".join(f"c{position}: 'VARCHAR'" for position in range(len(header)))
            source = (
                f"read_csv($path, auto_detect=false, columns={{{types}}}, header=false, "
                f"skip={n_top_lines}, delim=$separator, quote='\"', escape='\"', comment='', "
                f"compression='none', hive_partitioning=false, buffer_size={4 * _LINE_BYTES})"
            )
            parameters = {"path": _literal_path(plain), "separator": separator}
            needed = [f"c{position}" for position in positions.values()]
            marks, row, has_blank_rows = DecimalMarks(separator), 1, False
            query = f"SELECT {', '.join(needed)} FROM {source}"
            for rows in _stream(database, query, parameters, reading):
                columns = [pc.utf8_trim_whitespace(column) for column in rows.columns]
                numbers: Any = range(row, row + len(rows))
                row += len(rows)
                if (filled := _filled_rows(columns)) is not None:
                    has_blank_rows = True
                    numbers = np.arange(numbers.start, numbers.stop)[filled]
                    columns = [column.filter(filled) for column in columns]
                named = dict(zip(positions, columns, strict=True))
                batch = Batch(self.path, numbers, named, marks.respell)
                _refuse_repeated_header(batch, titles)
                yield batch
            marks.check()
            if has_blank_rows:
                everything = [f"c{position}" for position in range(len(header))]
                (first,) = database.execute(
                    f"SELECT min(n) FROM (SELECT row_number() OVER () AS n, * FROM {source}) "
                    f"WHERE {_is_blank(needed)} AND NOT {_is_blank(everything)}",
                    parameters,
                ).fetchone()
                if first is not None:
                    refuse_missing(Batch(self.path, [first], {}), next(iter(positions)), 0)

    @contextmanager
    def _open(self, reading: Reading) -> Iterator[tuple[str, str, int, list[str]]]:
        """Yield the path of text whose top lines DuckDB can skip, and what `_find_header` says.

        Quotes or other line ends up there can make DuckDB skip rows too, so a copy has neither.
        """
        required = [name for name in reading.columns if name not in reading.optional]
        with ExitStack() as copies:
            plain = copies.enter_context(_as_plain_utf8(self.path, reading.encoding))
            separator, top, header = self._find_header(plain, required)
            if plain == self.path and not _PLAIN_HEADER.fullmatch(top):
                plain = copies.enter_context(_copy_text(self.path, None))
            n_top_lines = len(top.removesuffix("\n").split("\n"))
            if plain != self.path:
                with open(plain, "r+b") as copy:
                    skipped = b"".join(islice(copy, n_top_lines))
                    copy.seek(0)
                    copy.write(skipped.replace(b'"', b"'"))
            yield plain, separator, n_top_lines, header

    def _find_header(self, plain: str, wanted: Sequence[str]) -> tuple[str, str, list[str]]:
        """Return the separator, the text down to the header's end, and the header.

        DuckDB's own guess takes a title padded with separators for the header, and one ragged
        row makes it see a single column. Knowing the wanted names settles both.
        """
        with open(plain, encoding="utf-8-sig", errors="replace") as file:
            lines = list(islice(iter(lambda: file.readline(_LINE_BYTES), ""), _HEADER_LINES))
        names = set(map(fold_name, wanted))
        candidates = []
        for number, line in enumerate(lines):
            for separator in _SEPARATORS if line.strip() else ():
                # A quoted name may hold line breaks.
                rows = csv.reader(lines[number:], delimiter=separator, skipinitialspace=True)
                try:
                    cells = next(rows)
                except csv.Error:
                    continue
                found = len(names.intersection(map(fold_name, cells)))
                if found == len(names):
                    return separator, "".join(lines[: number + rows.line_num]), cells
                candidates.append((found, sum(map(bool, cells)), -number, separator, cells))
        if any("\ufffd" in line or "\0" in line for line in lines):
            raise ValueError(f"{self.path} is not UTF-8 text; {_NAME_THE_ENCODING}.")
        if not candidates:
            raise ValueError(f"{self.path} is empty; it needs a header and rows.")
        *_, separator, cells = max(candidates)
        return separator, "", cells


def _refuse_repeated_header(batch: Batch, titles: dict[str, str]) -> None:
    """Stop where two files were joined, since a header would pass for a row of classes."""
    repeats = pa.scalar(True)
    for name, title in titles.items():
        spellings = pa.array([title, f"\ufeff{title}", f'\ufeff"{title}"'])
        repeats = pc.and_(repeats, pc.is_in(batch.columns[name], spellings))
        if not pc.any(repeats).as_py():
            return
    batch.refuse(
        next(iter(titles)),
        pc.index(repeats, True).as_py(),
        "the row repeats the header; remove it or, if these are values, rename a column.",
    )


def _filled_rows(columns: Sequence[Any]) -> Any:
    """Return which rows have any value, or None if all do."""
    filled = np.zeros(len(columns[0]), bool)
    for column in columns:
        filled |= pc.binary_length(column).fill_null(0).to_numpy() > 0
        if filled.all():
            return None
    return filled


def _is_blank(columns: Sequence[str]) -> str:
    return rf"regexp_full_match(concat({', '.join(columns)}), '[\s\pZ]*')"


@dataclass(frozen=True)
class JsonFile:
    """A file of JSON objects, one a line. Rows are numbered from 1."""

    path: str

    def batches(self, reading: Reading) -> Iterator[Batch]:
        with (
            _as_plain_utf8(self.path, reading.encoding) as plain,
            _connect(self.path, reading) as database,
        ):
            parameters: dict[str, Any] = {"path": _literal_path(plain)}
            options = "compression='uncompressed', hive_partitioning=false"
            found = database.execute(
                "SELECT DISTINCT unnest(json_keys(json)) AS key FROM (SELECT json FROM "
                f"read_json_objects($path, format='auto', {options}) LIMIT 20000) ORDER BY key",
                parameters,
            ).fetchall()
            keys = [key for (key,) in found]
            if not found and not _outer_characters(plain):
                return
            # DuckDB takes an array that ends after a comma for whole.
            if _outer_characters(plain) == b"[,":
                raise ValueError(f"{self.path} is cut off inside an array; export it again.")
            positions = find_columns(reading.columns, keys, self.path, reading.optional)
            stored = list(dict.fromkeys(keys[position] for position in positions.values()))
            parameters["columns"] = dict.fromkeys(stored, "VARCHAR")
            query = (
                "SELECT * FROM read_json($path, format='auto', records=true, columns=$columns, "
                f"{options})"
            )
            row = 1
            for rows in _stream(database, query, parameters, reading):
                columns = {
                    name: pc.utf8_trim_whitespace(rows[stored.index(keys[position])])
                    for name, position in positions.items()
                }
                yield Batch(self.path, range(row, row + len(rows)), columns)
                row += len(rows)


def _outer_characters(path: str) -> bytes:
    """Return the first and the last byte of a file, white space aside."""
    with open(path, "rb") as file:
        first = file.read(_LINE_BYTES).lstrip()[:1]
        file.seek(max(0, os.path.getsize(path) - _LINE_BYTES))
        return first + file.read().rstrip()[-1:]


def _literal_path(path: str) -> str:
    # DuckDB reads a path as a glob, and a relative one perhaps as a URL.
    return glob.escape(os.path.abspath(path))


def _stream(database: Any, query: str, parameters: dict[str, Any], reading: Reading) -> Any:
    rows = database.sql(query, params=parameters)
    open_reader = getattr(rows, "to_arrow_reader", None) or rows.fetch_arrow_reader
    return open_reader(min(reading.batch_rows, _MAX_TEXT_ROWS))


def _as_plain_utf8(path: str, encoding: str | None) -> AbstractContextManager[str]:
    """Provide the path of the file's text: uncompressed, in UTF-8, with one kind of line end.

    DuckDB reads few encodings and compressions, takes a cut-off Zstandard file for whole, and
    refuses the mixed line ends and lines of spaces that editing leaves in small files.
    """
    if not _decompressor(path) and not encoding and os.path.getsize(path) > _EDITABLE_BYTES:
        return nullcontext(path)
    return _copy_text(path, encoding)


def _decompressor(path: str) -> Callable[[str], Any] | None:
    return COMPRESSIONS.get(os.path.splitext(path)[1].lower())


@contextmanager
def _copy_text(path: str, encoding: str | None) -> Iterator[str]:
    decompress = _decompressor(path)
    with (
        temporary_folder() as folder,
        decompress(path) if decompress else open(path, "rb") as raw,
    ):
        # Bytes that are not UTF-8 pass through, since DuckDB can name their line.
        errors = "strict" if encoding else "surrogateescape"
        source = io.TextIOWrapper(raw, encoding or "utf-8", errors)
        with open(folder / "text", "w", encoding="utf-8", errors=errors, newline="") as copy:
            while text := _read_some(source, path):
                copy.write(_ONLY_SPACES.sub("", text) if " \n" in f"{text}\n" else text)
        yield str(folder / "text")


def _read_some(source: io.TextIOWrapper, path: str) -> str:
    try:
        return source.read(1 << 20) + source.readline(_LINE_BYTES)
    except UnicodeError as error:
        raise ValueError(f"{path} is not {source.encoding} text; {_NAME_THE_ENCODING}.") from error
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(
            f"{path} is cut off or damaged ({first_line(error)}); copy or export it again."
        ) from error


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
    line = re.search(r"(?:on Line:|in line|in record/value) (\d+)", message)
    place = f"{path}, line {line[1]}" if line else path
    if re.search(r"Invalid unicode|invalid UTF-8|UTF-(16|32)", message):
        return f"{place}: the text is not UTF-8; {_NAME_THE_ENCODING}."
    if cells := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        if int(cells[2]) < int(cells[1]):
            return (
                f"{place}: the row has {cells[2]} of the header's {cells[1]} columns; "
                "complete or remove it, and check that the file is not cut off."
            )
        return (
            f"{place}: the row has more than the header's {cells[1]} columns; "
            "put quotes around values that hold the separator, and name every column."
        )
    if "unterminated quote" in message:
        return f"{place}: a quoted value does not end; close it, or check for a cut-off file."
    if "Malformed JSON" in message:
        near = f"{path}, near line {line[1]}" if line else path
        return f"{near}: the JSON is malformed or cut off; write one whole object a line, in UTF-8."
    if "Expected OBJECT" in message:
        return f"{place}: the line is not a JSON object; write one object a line."
    if key := re.search(r'has duplicate key (".*")', message):
        return f"{place}: the object has the key {key[1]} twice; remove one."
    if "state machine" in message:
        return f"{place}: line ends or quotes are mixed; save the file again with one kind."
    return f"{place} cannot be read ({first_line(ValueError(message))})."
