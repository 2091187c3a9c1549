"""Reading a log into memory or, past the memory limit, into temporary files."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import chain

from skevalopt._summaries import Block, MemoryShard, Rows, Shards, join_blocks
from skevalopt.offline._read import Batch, Guess, Piece, Reading, Survey, decode
from skevalopt.offline._request import Kind, Request
from skevalopt.offline._status import Status
from skevalopt.offline._storage._disk import DiskShards
from skevalopt.offline._storage._memory import default_limit
from skevalopt.offline._temporary import temporary_folder

# Each shard adds its sample of scores to what the driver holds in memory.
MAX_SHARDS = 10_000

NO_ROWS = "The log has no rows; check the files."

_BATCH_ROWS = 1 << 20
# With plenty of memory and a log larger still, bigger shards would only delay Ctrl-C.
_LARGEST_SHARD = 1 << 25


@dataclass(frozen=True)
class Log:
    """Checked rows, and what they showed."""

    kind: Kind
    survey: Survey
    rows: Shards


@contextmanager
def _reading(request: Request, columns: tuple[str, ...], batch_rows: int) -> Iterator[Reading]:
    named = tuple(name for name in request.dimensions if name not in request.periods)
    nullable = tuple(map(request.column_of, request.dimensions))
    nullable += request.scores if request.query is not None else ()
    repetitive = request.label, *named
    reading = Reading(columns, repetitive, request.encoding, request.dialect, batch_rows, nullable)
    try:
        yield reading
    finally:
        for connection in reading.connections:
            connection.close()


def column_names(pieces: Sequence[Piece], request: Request) -> list[str]:
    """Return the columns of the first piece that has any."""
    with _reading(request, (request.label, *request.scores, *request.predictions), 1) as reading:
        return next(filter(None, (piece.column_names(reading) for piece in pieces)), [])


def read_batches(
    pieces: Sequence[Piece], request: Request, max_rows: int
) -> Generator[Batch, None, None]:
    """Yield the batches that have rows. Each takes a small share of the room for `max_rows`."""
    with _reading(request, request.columns, min(_BATCH_ROWS, max_rows // 4)) as reading:
        for piece in pieces:
            yield from (batch for batch in piece.batches(reading) if len(batch.row_numbers))


def check_shard_count(n_rows: int, shard_rows: int) -> None:
    """Refuse a log that is too many times the size of the memory limit."""
    if n_rows > MAX_SHARDS * shard_rows:
        raise ValueError(
            f"memory_limit holds {shard_rows:,} rows, and the log has more than {MAX_SHARDS:,} "
            "times as many, which is the limit; raise memory_limit (--memory-limit)."
        )


def load(
    pieces: Sequence[Piece], request: Request, status: Status, cleanup: ExitStack, kind: Kind | None
) -> Log:
    """Read and check every row. Temporary files last until `cleanup` closes."""
    max_rows = request.rows_within(request.memory_limit or default_limit())
    shard_rows = min(max_rows, _LARGEST_SHARD)
    survey, guess, head = Survey(), Guess(request), []
    held: list[Block] = []
    n_held = 0
    shards = None
    status.begin("Reading rows")
    with closing(read_batches(pieces, request, max_rows)) as batches:
        for batch in () if kind else batches:
            head.append(batch)
            if guess.is_settled_by(batch):
                break
        kind = kind or guess.kind()
        for batch in chain((head.pop(0) for _ in range(len(head))), batches):
            held.append(decode(batch, request, kind, survey))
            n_held += len(batch.row_numbers)
            status.advance(survey.n_rows)
            if shards is None and n_held > max_rows:
                shards = DiskShards(cleanup.enter_context(temporary_folder()), shard_rows, status)
            while shards is not None and n_held > shard_rows:
                check_shard_count(survey.n_rows, shard_rows)
                n_held -= _spill(held, shards, shard_rows)
    if not survey.n_rows:
        raise ValueError(NO_ROWS)
    if shards is None:
        return Log(kind, survey, MemoryShard(Rows(join_blocks(held))))
    _spill(held, shards, shard_rows)
    return Log(kind, survey, shards)


def _spill(held: list[Block], shards: DiskShards, shard_rows: int) -> int:
    """Move the first blocks to one new shard, and return how many rows went."""
    n_blocks = n_rows = 0
    while n_blocks < len(held) and n_rows + len(held[n_blocks]["label"]) <= shard_rows:
        n_rows += len(held[n_blocks]["label"])
        n_blocks += 1
    shards.append(held[:n_blocks])
    del held[:n_blocks]
    return n_rows
