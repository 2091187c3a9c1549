"""CSV and TSV files, as batches of the wanted columns' text."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt.offline._libraries import pa, pc
from skevalopt.offline._read._batch import Batch, Reading, find_columns
from skevalopt.offline._read._decimals import DecimalMarks
from skevalopt.offline._read._header import Header, find_header
from skevalopt.offline._read._parser import Parser, too_many_cells
from skevalopt.offline._read._streams import NAME_THE_ENCODING
from skevalopt.offline._read._texts import bytes_of, lengths_of
from skevalopt.offline._read._values import refuse_missing


@dataclass(frozen=True)
class DelimitedFile:
    """Rows are numbered from the one under the header. Among several files, one may be empty."""

    path: str
    may_be_empty: bool = False

    def column_names(self, reading: Reading) -> list[str]:
        header = find_header(self.path, reading)
        return header.names if header else []

    def batches(self, reading: Reading) -> Iterator[Batch]:
        if (header := find_header(self.path, reading)) is None:
            if self.may_be_empty:
                return
            raise ValueError(f"{self.path} is empty; it needs a header and rows.")
        positions = find_columns(reading.columns, header.names, self.path, reading.optional)
        titles = {name: header.names[position].strip() for name, position in positions.items()}
        marks = DecimalMarks(str(header.dialect.delimiter))
        parser, row = Parser(self.path, header, reading.encoding), 1
        with closing(parser.blocks()) as blocks:
            for block in blocks:
                for start in range(0, len(block), reading.batch_rows):
                    cells = block.slice(start, reading.batch_rows).columns
                    numbers = range(row, row := row + len(cells[0]))
                    batch = self._batch(cells, positions, numbers, header, marks)
                    _refuse_repeated_header(batch, titles)
                    batch.notes.update(parser.notes)
                    yield batch
        marks.check()

    def _batch(
        self,
        cells: list[Any],
        positions: dict[str, int],
        numbers: Any,
        header: Header,
        marks: DecimalMarks,
    ) -> Batch:
        """Return the wanted columns, trimmed, without the rows that are empty in every column."""
        try:
            columns = {x: _trimmed(cells[i], header.dialect.quote) for x, i in positions.items()}
        except pa.ArrowInvalid as error:
            raise ValueError(f"{self.path} is not UTF-8 text; {NAME_THE_ENCODING}.") from error
        batch = Batch(self.path, numbers, columns, marks.respell)
        if beyond := [x for x in cells[len(header.names) :] if _is_filled([x]).any()]:
            line = header.n_lines + numbers[int(_is_filled(beyond).argmax())]
            raise ValueError(f"{self.path}, line {line}: {too_many_cells(len(header.names))}")
        if not columns or (is_filled := _has_text(list(columns.values()))).all():
            return batch
        if (has_others := _is_filled([column.filter(~is_filled) for column in cells])).any():
            position = int(np.flatnonzero(~is_filled)[has_others.argmax()])
            refuse_missing(batch, next(iter(columns)), position)
        columns = {name: column.filter(is_filled) for name, column in columns.items()}
        numbers = np.asarray(numbers)[is_filled]
        return Batch(self.path, numbers, columns, marks.respell)


def _trimmed(cells: Any, quote: str | None) -> Any:
    """Return text without outer spaces. Arrow leaves the quotes on a cell that starts with one."""
    data = bytes_of(cells).view(np.int8)  # Bytes beyond ASCII are then negative.
    if data.min(initial=127) > ord(" "):
        return cells.view(pa.string())
    text = cells.cast(pa.string())
    if quote and f" {quote}".encode() in data.tobytes():
        q = re.escape(quote)
        is_quoted = pc.match_substring_regex(text, f"^ +{q}.*{q} *$")
        inner = pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(text), 1, -1)
        text = pc.if_else(is_quoted, pc.replace_substring(inner, 2 * quote, quote), text)
    return pc.utf8_trim_whitespace(text)


def _has_text(columns: Sequence[Any]) -> Array:
    is_filled = np.zeros(len(columns[0]), bool)
    for column in columns:
        is_filled |= lengths_of(column) > 0
        if is_filled.all():
            break
    return is_filled


def _is_filled(columns: Sequence[Any]) -> Array:
    """Say which rows of raw cells have more than white space."""
    marks = [pc.match_substring_regex(column, r"[^\s\xc2\xa0]") for column in columns]
    return np.any([mark.to_numpy(zero_copy_only=False) for mark in marks], axis=0)


def _refuse_repeated_header(batch: Batch, titles: dict[str, str]) -> None:
    """Stop where two files were joined, since a header would pass for a row of classes."""
    repeats = pa.scalar(True)
    for name, title in titles.items():
        if lengths_of(batch.columns[name]).max(initial=0) < len(title):
            return
        spellings = pa.array([title, f"\ufeff{title}", f'\ufeff"{title}"'])
        repeats = pc.and_(repeats, pc.is_in(batch.columns[name], spellings))
        if not pc.any(repeats).as_py():
            return
    if titles:
        batch.refuse(
            next(iter(titles)),
            pc.index(repeats, True).as_py(),
            "the row repeats the header; remove it or, if these are values, rename a column.",
        )
