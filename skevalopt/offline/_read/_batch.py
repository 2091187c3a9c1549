"""What every reader yields: some rows of the needed columns, and where they came from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Protocol

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt.offline._libraries import pa
from skevalopt.offline._names import fold_name, list_names
from skevalopt.offline._options import Clock, Condition, Dialect

# A row's place is one integer: the number of its origin, above this many bits for its own number.
ROW_BITS = 40


@dataclass(frozen=True)
class Reading:
    """What to read and within what bounds."""

    columns: tuple[str, ...]
    batch_rows: int
    encoding: str | None
    dialect: Dialect
    clock: Clock
    condition: Condition | None = None  # A reader may skip rows that cannot meet it.
    numeric: tuple[str, ...] = ()  # Columns that may hold numbers with decimal commas.
    repetitive: tuple[str, ...] = ()  # Columns that are cheaper to read as dictionaries.
    nullable: tuple[str, ...] = ()  # Columns whose key a part in JSON may never have.
    # Columns that a file may lack, since its folder or table gives their one value.
    optional: dict[str, Any] = field(default_factory=dict)
    may_repeat: bool = False  # Whether the rows may be asked for again.
    # What readers keep open from file to file. Whoever reads closes it.
    connections: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Batch:
    """Arrow columns under the names that the user gave."""

    origin: str
    row_numbers: Sequence[int] | Array
    columns: dict[str, Any]
    is_delimited: bool = False  # Then words such as NA are missing values.
    untyped: frozenset[str] = frozenset()  # Columns that are text only for want of a type.
    n_skipped: int = 0  # Rows before these, which the reader knew not to meet the condition.
    notes: dict[str, str] = field(default_factory=dict)  # For the report, one for each topic.
    lacking: dict[str, str] = field(default_factory=dict)  # By column: the error if all lack it.
    # After a join, by column: the column of its rows' places, and its name in its own table.
    homes: dict[str, tuple[str, str]] = field(default_factory=dict)
    origins: Sequence[str] = ()
    width: int = 1  # Values in a row, where lists were flattened.

    def __len__(self) -> int:
        return len(self.row_numbers)

    def take(self, positions: Array) -> "Batch":
        """Return some of the rows."""
        numbers = self.row_numbers
        is_run = isinstance(numbers, range)
        return replace(
            self,
            row_numbers=positions + numbers[0] if is_run else np.take(numbers, positions),
            columns={name: column.take(positions) for name, column in self.columns.items()},
        )

    def compact(self) -> "Batch":
        """Return a copy to pickle, since a slice would take along all that it is cut from."""
        return replace(self, columns={k: pa.concat_arrays([v]) for k, v in self.columns.items()})

    def locate(self, column: str, position: int) -> tuple[str, str, int]:
        """Return a value's origin, and its column and row there."""
        if column not in self.homes:
            return self.origin, column, self.row_numbers[position // self.width]
        places, name = self.homes[column]
        origin, row = divmod(self.columns[places][position // self.width].as_py(), 1 << ROW_BITS)
        return self.origins[origin], name, row

    def describe(self, column: str, position: int) -> str:
        """Say where a value is."""
        return "{}, column {!r}, row {}".format(*self.locate(column, position))

    def refuse(self, column: str, position: int, problem: str) -> NoReturn:
        """Stop at a bad value."""
        raise ValueError(f"{self.describe(column, position)}: {problem}")

    def refuse_type(self, column: str, problem: str) -> NoReturn:
        """Stop at a column of the wrong type."""
        origin, name, _ = self.locate(column, 0)
        raise ValueError(f"{origin}, column {name!r} has type {self.columns[column].type}{problem}")


class Piece(Protocol):
    """A part of a log that can be read alone: a file, some of its row groups, or a table."""

    def column_names(self, reading: Reading) -> list[str]:
        """Return the names of all its columns, without reading its rows; none if it is empty."""

    def batches(self, reading: Reading) -> Iterator[Batch]:
        """Yield all the rows, in order."""


@dataclass(frozen=True)
class ReadRows:
    """Rows that were read already, as a piece. Their columns may be in chunks."""

    batch: Batch

    def column_names(self, reading: Reading) -> list[str]:
        return list(self.batch.columns)

    def batches(self, reading: Reading) -> Iterator[Batch]:
        start, whole = 0, self.batch
        for rows in pa.table(whole.columns).to_batches(reading.batch_rows):
            numbers = whole.row_numbers[start : (start := start + len(rows))]
            columns = dict(zip(whole.columns, rows.columns, strict=True))
            yield replace(whole, row_numbers=numbers, columns=columns)


def matching_columns(name: str, present: Sequence[str]) -> list[int]:
    """Return the positions of a name. An exact one beats a loosely equal one."""
    exact = [i for i, other in enumerate(present) if other == name]
    return exact or [i for i, other in enumerate(present) if fold_name(other) == fold_name(name)]


def find_columns(
    wanted: Sequence[str], present: Sequence[str], origin: str, optional: Any = ()
) -> dict[str, int]:
    """Return the position of each wanted column."""
    positions = {}
    for name in wanted:
        if not (matches := matching_columns(name, present)) and name in optional:
            continue
        if not matches:
            raise ValueError(
                f"{origin} has no column {name!r}. Its columns are: {list_names(present)}."
            )
        if len(matches) > 1:
            raise ValueError(f"{origin} has {len(matches)} columns named {name!r}; rename one.")
        positions[name] = matches[0]
    return positions
