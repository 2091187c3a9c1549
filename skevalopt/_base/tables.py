"""Results that hold a table."""

from collections.abc import Mapping, Sequence
from typing import Any

from skevalopt._base.extras import require


class Tabular:
    """Gives ``to_frame`` to a result that defines ``to_dicts``."""

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return the table as one dict a row."""
        raise NotImplementedError

    def to_frame(self) -> Any:
        """Return the table as a pandas DataFrame."""
        return require("pandas", extra=None).DataFrame(self.to_dicts())


def format_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Lay rows out as aligned text: words to the left, numbers to the right."""
    columns = []
    for name in rows[0] if rows else ():
        values = [row[name] for row in rows]
        cells = [name, *(_format_cell(value) for value in values)]
        width = max(map(len, cells))
        align = str.ljust if any(isinstance(value, str) for value in values) else str.rjust
        columns.append([align(cell, width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _format_cell(value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
