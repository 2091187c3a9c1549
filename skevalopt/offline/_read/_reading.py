"""From pieces to the batches of rows that a request wants."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from skevalopt.offline._read._batch import Batch, Piece, Reading
from skevalopt.offline._read._counts import with_counts
from skevalopt.offline._read._filter import keep_rows
from skevalopt.offline._request import Input, Request

_BATCH_ROWS = 1 << 20


@dataclass
class ReadStats:
    """What reading a table showed, of the rows that were left out too."""

    n_read: int = 0
    n_kept: int = 0
    notes: dict[str, str] = field(default_factory=dict)
    lacking: dict[str, str] | None = None  # As in `Batch`, for the columns that all so far lack.

    def __add__(self, other: "ReadStats") -> "ReadStats":
        lacking = other.lacking if self.lacking is None else self.lacking
        if self.lacking is not None and other.lacking is not None:
            lacking = {name: x for name, x in self.lacking.items() if name in other.lacking}
        counts = self.n_read + other.n_read, self.n_kept + other.n_kept
        return ReadStats(*counts, other.notes | self.notes, lacking)

    def check(self) -> None:
        """Refuse a column that no part of the table has."""
        for error in (self.lacking or {}).values():
            raise ValueError(error)


@contextmanager
def reading_for(request: Request, table: Input | None, max_rows: int) -> Iterator[Reading]:
    """Provide what to read of the log, or of one of the tables that are joined to make it."""

    def stored(*names: str | None) -> tuple[str, ...]:
        own = (x for x in names if x and (table is None or x in table.columns))
        return tuple(dict.fromkeys(own if table is None else (table.columns[x] for x in own)))

    condition = request.condition if table is None else table.condition
    operands = condition.operands.values() if condition else ()
    tested = [operand.column for operand in operands]
    numeric = [operand.column for operand in operands if operand.role not in ("text", "time")]
    shares = (x for own in request.probabilities.values() if own.columns[1:] for x in own.columns)
    outcomes = *_outcomes(request), *shares
    named = [x for x in (*request.dimensions, *request.explore) if x == request.column_of(x)]
    features = [request.column_of(x) for x in request.features if x not in request.periods]
    numeric += stored(*(name for name in features if name not in request.dimensions))
    ranked = request.scores if request.query is not None else ()
    nullable = stored(*map(request.column_of, (*request.dimensions, *request.features)), *ranked)
    reading = Reading(
        columns=tuple(dict.fromkeys([*stored(*request.columns), *tested, *request.on])),
        batch_rows=min(_BATCH_ROWS, max_rows // 4),  # A small share of the room.
        encoding=request.encoding,
        dialect=request.dialect,
        clock=request.clock,
        condition=condition,
        numeric=tuple(
            {*stored(*outcomes, request.weight, request.count, request.out_of), *numeric}
        ),
        repetitive=stored(request.label, request.model_column, *named),
        nullable=nullable,
        may_repeat=request.kind is None or request.allows_grades or bool(request.explore),
    )
    try:
        yield reading
    finally:
        for connection in reading.connections:
            connection.close()


def _outcomes(request: Request) -> tuple[str, ...]:
    labelled = request.label, *request.scores, *request.predictions
    return tuple(request.measurements.values()) or labelled


def column_names(pieces: Sequence[Piece], request: Request) -> list[str]:
    """Return the columns of the first piece that has any."""
    # These tell a header from a title above it.
    known = request.on or _outcomes(request)
    with reading_for(request, None, 4) as reading:
        reading = replace(reading, columns=known)
        return next(filter(None, (piece.column_names(reading) for piece in pieces)), [])


class Batches:
    """The batches of some pieces that meet the condition, with the `read_stats` so far."""

    def __init__(
        self, pieces: Sequence[Piece], request: Request, max_rows: int, table: Input | None = None
    ) -> None:
        self.read_stats = ReadStats()
        self._batches = self._read(pieces, request, max_rows, table)

    def __iter__(self) -> Iterator[Batch]:
        return self._batches

    def close(self) -> None:
        self._batches.close()

    def _read(
        self, pieces: Sequence[Piece], request: Request, max_rows: int, table: Input | None
    ) -> Generator[Batch, None, None]:
        with reading_for(request, table, max_rows) as reading:
            for batch in (batch for piece in pieces for batch in piece.batches(reading)):
                self.read_stats.n_read += len(batch) + batch.n_skipped
                if not len(batch):
                    continue
                if reading.condition:
                    batch = keep_rows(batch, reading.condition, reading.clock)
                self.read_stats += ReadStats(0, len(batch), batch.notes, batch.lacking)
                if len(batch) and table is None and request.is_counted:
                    batch = with_counts(batch, request)
                if len(batch):
                    yield batch
