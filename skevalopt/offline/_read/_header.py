"""Where a delimited file's rows begin, what separates their cells, and what those are called."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from skevalopt.offline._names import fold_name
from skevalopt.offline._options import Dialect
from skevalopt.offline._read._batch import Reading
from skevalopt.offline._read._streams import NAME_THE_ENCODING, open_text

ROW_BYTES = 2 << 20
_HEADER_LINES = 100
# Spaces also part the words of a title, so they are tried last.
_DELIMITERS = ",;\t|", " "
_UNDECODED = re.compile("[\0\udc80-\udcff]")


@dataclass(frozen=True)
class Header:
    """`names` has one entry a column, perhaps with a first one for R's row names."""

    dialect: Dialect
    names: list[str]
    n_lines: int  # Down to the header's end.
    n_cells: int  # In a row, with any empty ones at its end; 0 if there are no rows.


def split_cells(lines: Sequence[str], dialect: Dialect) -> Iterator[tuple[list[str], int]]:
    """Yield the cells of each row, and the number of lines read so far."""
    rows = csv.reader(
        lines,
        delimiter=dialect.delimiter or ",",
        quotechar=dialect.quote,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar=dialect.escape,
        skipinitialspace=dialect.delimiter != " ",
    )
    try:
        yield from ((cells, rows.line_num) for cells in rows)
    except csv.Error:  # A cell beyond the module's limit, which no header has.
        return


def find_header(path: str, reading: Reading) -> Header | None:
    """Return the first line that has the wanted names, else the most likely one; None if empty.

    Knowing the names tells a header from a title above it, and settles the delimiter.
    """
    with open_text(path, reading.encoding) as file:
        lines = list(islice(iter(lambda: file.readline(ROW_BYTES), ""), _HEADER_LINES + 1))
    lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
    wanted = {fold_name(name) for name in reading.columns if name not in reading.optional}
    candidates = []
    for delimiters in [reading.dialect.delimiter] if reading.dialect.delimiter else _DELIMITERS:
        for number, line in enumerate(lines[:_HEADER_LINES]):
            for delimiter in delimiters if line.strip() else ():
                if delimiter in (reading.dialect.quote, reading.dialect.escape):
                    continue
                dialect = reading.dialect._replace(delimiter=delimiter)
                # A quoted name may hold line breaks.
                names, n_lines = next(split_cells(lines[number:], dialect), ([], 0))
                n_found = len(wanted.intersection(map(fold_name, names)))
                if names and n_found == len(wanted):
                    return _with_first_row(dialect, names, lines, number + n_lines)
                rank = n_found, delimiters != " ", sum(map(bool, names)), -number
                candidates.append((rank, Header(dialect, names, 0, 0)))
    if any(map(_UNDECODED.search, lines)):
        raise ValueError(f"{path} is not UTF-8 text; {NAME_THE_ENCODING}.")
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _with_first_row(dialect: Dialect, names: list[str], lines: list[str], n_lines: int) -> Header:
    below = lines[n_lines:]
    rows = [cells for cells, _ in islice(split_cells(below, dialect), 10) if any(cells)]
    if not rows or len(rows[0]) <= len(names):
        return Header(dialect, names, n_lines, len(names) if below else 0)
    if not any(cell.strip() for row in rows for cell in row[len(names) :]):
        return Header(dialect, names, n_lines, len(rows[0]))
    # R writes row names without a heading. In a file of commas, a decimal comma looks the same
    # unless they are quoted.
    is_marked = dialect.delimiter != "," or below[0].startswith(dialect.quote or '"')
    are_names = len({row[0] for row in rows}) == len(rows) and len(rows[0]) == len(names) + 1
    names = ["", *names] if is_marked and are_names else names
    return Header(dialect, names, n_lines, len(names))
