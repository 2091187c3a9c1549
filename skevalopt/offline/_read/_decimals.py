"""Decimal commas in delimited text, told from thousands separators by the rest of the file."""

from typing import Any

from skevalopt.offline._libraries import pc
from skevalopt.offline._read._batch import Batch
from skevalopt.offline._read._texts import bytes_of


class DecimalMarks:
    """What one file's numbers show about its decimal mark."""

    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._certain: set[str] = set()
        self._doubtful: dict[str, str] = {}  # Where each mark first stands as in 1,234 or 1.234.

    def respell(self, batch: Batch, name: str) -> Any:
        """Return a column with points for its decimal commas."""
        column = batch.columns[name]
        has_commas = b"," in bytes_of(column).tobytes()
        if has_commas:
            self._observe(batch, name, ",")
        if has_commas or self._separator != "," or "." not in self._certain:
            self._observe(batch, name, ".")
        return pc.replace_substring(column, ",", ".") if has_commas else column

    def _observe(self, batch: Batch, name: str, mark: str) -> None:
        column = batch.columns[name]
        marked = pc.match_substring(column, mark)
        if not pc.any(marked).as_py():
            return
        doubtful = pc.match_substring_regex(column, rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")
        if pc.any(pc.and_not(marked, doubtful)).as_py():
            self._certain.add(mark)
        if (position := pc.index(doubtful, True).as_py()) >= 0:
            place = f"{batch.describe(name, position)}: {column[position].as_py()!r}"
            self._doubtful.setdefault(mark, place)

    def check(self) -> None:
        """Refuse a value such as 1,234 unless the whole file settles its meaning."""
        usual = {","} if self._separator == ";" else {"."}
        for mark, place in self._doubtful.items():
            if (self._certain or usual) != {mark}:
                raise ValueError(
                    f"{place} may have a decimal mark or a thousands separator; "
                    "save the file as comma-separated, with decimal points and no such separators."
                )
