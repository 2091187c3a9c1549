"""Streaming delimited text through Arrow, and naming what it cannot read."""

import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import numpy as np

from skevalopt._base.config import thread_count
from skevalopt.offline._libraries import pa, pcsv
from skevalopt.offline._names import first_line
from skevalopt.offline._read._header import ROW_BYTES, Header, split_cells
from skevalopt.offline._read._streams import NAME_THE_ENCODING, open_bytes, open_text
from skevalopt.offline._read._texts import bytes_of

_NAME_THE_QUOTE = "if quotes are ordinary characters there, pass quote=None (--quote none)"
_NAME_THE_ESCAPE = "a backslash stands before a quote; if it escapes it, pass --escape '\\'"


class Parser:
    """Yields blocks of all the columns as bytes, and watches for rows that quotes swallow."""

    def __init__(self, path: str, header: Header, encoding: str | None) -> None:
        self.path, self.header, self.encoding = path, header, encoding
        self.notes: dict[str, str] = {}
        self._problem = ""
        self._mended: deque[tuple[int, list[str]]] = deque()  # By their lines.
        self._has_escapes = self._ends_in_lines = False

    def blocks(self) -> Any:
        if not self.header.n_cells:
            return
        with open_bytes(self.path, self.encoding) as file:
            try:
                with self._open(file) as reader:
                    yield from _ahead(self._in_order(reader))
            except pa.ArrowInvalid as error:
                self._refuse(error)
        self._check_quotes()

    def _open(self, file: Any) -> Any:
        dialect, names = self.header.dialect, list(map(str, range(self.header.n_cells)))
        return pcsv.open_csv(
            file,
            pcsv.ReadOptions(
                use_threads=False,  # Only then does Arrow number the rows that it hands back.
                block_size=ROW_BYTES,
                skip_rows=self.header.n_lines,
                column_names=names,
                encoding=self.encoding or "utf8",
            ),
            pcsv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quote or False,
                escape_char=dialect.escape or False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=self._mend,
            ),
            pcsv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
        )

    def _mend(self, row: Any) -> str:
        """Keep a blank row, or one with stray delimiters at its end or spaces before a quote."""
        width, quote = len(self.header.names), self.header.dialect.quote
        cells, _ = next(split_cells([row.text], self.header.dialect), ([row.text], 0))
        is_blank = not "".join(cells).strip()
        if is_blank or (len(cells) >= width and not "".join(cells[width:]).strip()):
            self._mended.append((row.number, cells))
            return "skip"
        if len(cells) > width:
            problem = too_many_cells(width)
        elif quote and row.text.count(quote) % 2:
            problem = _open_quote()
        else:
            problem = (
                f"the row has {row.actual_columns} of the header's {width} columns; complete or "
                "remove it, and check that the file is not cut off."
            )
        if quote and not self.header.dialect.escape and f"\\{quote}" in row.text:
            problem = f"{_NAME_THE_ESCAPE}."
        self._problem = f"line {row.number}: {problem}"
        return "error"

    def _in_order(self, reader: Any) -> Iterator[Any]:
        """Yield Arrow's blocks with the mended rows back in their places."""
        self._next_line = self.header.n_lines + 1
        for block in reader:
            yield self._watched(self._with_mended(block))
        if self._mended:
            yield self._with_mended(pa.RecordBatch.from_pylist([], reader.schema))

    def _with_mended(self, block: Any) -> Any:
        first = self._next_line
        own: list[tuple[int, list[str]]] = []
        while self._mended and self._mended[0][0] <= first + len(block) + len(own):
            own.append(self._mended.popleft())
        self._next_line += len(block) + len(own)
        if not own:
            return block
        is_mended = np.isin(np.arange(first, self._next_line), [line for line, _ in own])
        order = is_mended.argsort(kind="stable").argsort()
        padded = [(cells + [""] * block.num_columns)[: block.num_columns] for _, cells in own]
        columns = zip(block.columns, zip(*padded, strict=True), strict=True)
        joined = [pa.concat_arrays([x, pa.array(more, pa.binary())]) for x, more in columns]
        return pa.RecordBatch.from_arrays(joined, schema=block.schema).take(order)

    def _watched(self, block: Any) -> Any:
        if not (len(block) and (quote := self.header.dialect.quote)):
            return block
        for column in block.columns:
            if (data := bytes_of(column)).min(initial=255) > max(ord(quote), ord("\r")):
                continue
            text = data.tobytes()
            self._has_escapes |= b"\\" in text and quote.encode() in text
            if (b"\n" in text or b"\r" in text) and not self.notes:
                self.notes = {
                    "lines": f"In {self.path}, some rows span several lines within quotes; "
                    f"{_NAME_THE_QUOTE}."
                }
        self._ends_in_lines = bool(re.search(b"[\r\n]", block.columns[-1][-1].as_py()))
        return block

    def _check_quotes(self) -> None:
        """Arrow takes a stray quote for text, and a quote that never closes for a long cell."""
        delimiter, quote, escape = self.header.dialect
        if not (quote and (self._ends_in_lines or (self._has_escapes and not escape))):
            return
        d, q = re.escape(str(delimiter)), re.escape(quote)
        escaped = re.compile(rf"(?:^|{d}){q}(?:[^{q}\\]|{q}{q}|\\[^{q}])*+\\{q}[^{q}{d}\n]", re.M)
        last = ""
        with open_text(self.path, self.encoding) as file:
            while text := file.read(ROW_BYTES) + file.readline(ROW_BYTES):
                if not escape and f"\\{quote}" in text and escaped.search(text):
                    raise ValueError(f"{self.path}: {_NAME_THE_ESCAPE}.")
                last = text.rstrip()[-1:] or last
        if self._ends_in_lines and last != quote:
            raise ValueError(f"{self.path}, line {self._next_line - 1}: {_open_quote()}")

    def _refuse(self, error: Exception) -> NoReturn:
        if self._problem:
            raise ValueError(f"{self.path}, {self._problem}") from error
        if "columns, got" in str(error):  # A ragged row reaches `_mend` unless it fails to decode.
            raise ValueError(f"{self.path} is not UTF-8 text; {NAME_THE_ENCODING}.") from error
        raise ValueError(
            f"{self.path} cannot be read ({first_line(error)[:120]}). A row may have at most "
            f"{ROW_BYTES >> 20} MiB, and the text must be in its encoding; {_NAME_THE_QUOTE}."
        ) from error


def _ahead(blocks: Iterator[Any]) -> Iterator[Any]:
    """Parse the next block on a second thread while the caller works on this one."""
    if thread_count() == 1:
        yield from blocks
        return
    with ThreadPoolExecutor(1) as helper:
        block = next(blocks, None)
        while block is not None:
            coming = helper.submit(next, blocks, None)
            yield block
            block = coming.result()


def too_many_cells(width: int) -> str:
    """Return the problem of a row that is wider than the header."""
    return (
        f"the row has more than the header's {width} columns; put quotes around values that hold "
        "the delimiter, and name every column."
    )


def _open_quote() -> str:
    return f"a quoted value does not end; close it, check for a cut-off file or, {_NAME_THE_QUOTE}."
