"""What every reader yields: some rows of the needed columns, and where they came from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol

from skevalopt.offline._names import fold_name, list_names
from skevalopt.offline._options import Dialect


@dataclass(frozen=True)
class Reading:
    """What to read and within what bounds."""

    columns: tuple[str, ...]
    repetitive: tuple[str, ...]  # Columns that are cheaper to read as dictionaries.
    encoding: str | None
    dialect: Dialect
    batch_rows: int
    nullable: tuple[str, ...] = ()  # Columns whose key a part in JSON may never have.
    optional: tuple[str, ...] = ()  # Columns that a file may lack, since its folder names them.
    # What readers keep open from file to file. Whoever reads closes it.
    connections: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Batch:
    """Arrow columns under the names that the user gave."""

    origin: str
    row_numbers: Sequence[int]
    columns: dict[str, Any]
    # Set for delimited text, where nothing but the spelling tells what a value is.
    respell_numbers: Callable[["Batch", str], Any] | None = None
    notes: dict[str, str] = field(default_factory=dict)  # For the report, one for each topic.
    lacking: dict[str, str] = field(default_factory=dict)  # By column: the error if all lack it.

    def describe(self, column: str, position: int) -> str:
        """Say where a value is."""
        return f"{self.origin}, column {column!r}, row {self.row_numbers[position]}"

    def refuse(self, column: str, position: int, problem: str) -> NoReturn:
        """Stop at a bad value."""
        raise ValueError(f"{self.describe(column, position)}: {problem}")


class Piece(Protocol):
    """A part of a log that can be read alone: a file, some of its row groups, or a table."""

    def column_names(self, reading: Reading) -> list[str]:
        """Return the names of all its columns, without reading its rows; none if it is empty."""

    def batches(self, reading: Reading) -> Iterator[Batch]:
        """Yield all the rows, in order."""


def find_columns(
    wanted: Sequence[str], present: Sequence[str], origin: str, optional: Sequence[str] = ()
) -> dict[str, int]:
    """Return the position of each wanted column. An exact name beats a loosely equal one."""
    positions = {}
    for name in wanted:
        matches = [i for i, other in enumerate(present) if other == name] or [
            i for i, other in enumerate(present) if fold_name(other) == fold_name(name)
        ]
        if not matches and name in optional:
            continue
        if not matches:
            raise ValueError(
                f"{origin} has no column {name!r}. Its columns are: {list_names(present)}."
            )
        if len(matches) > 1:
            raise ValueError(f"{origin} has {len(matches)} columns named {name!r}; rename one.")
        positions[name] = matches[0]
    return positions
