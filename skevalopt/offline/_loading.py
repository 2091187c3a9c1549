"""Reading a log into memory or, past the memory limit, into temporary files."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

from skevalopt.offline._batch import Batch, Piece, Reading
from skevalopt.offline._blocks import Block, count_rows, join_blocks
from skevalopt.offline._decoding import Survey, decode, judge_kind
from skevalopt.offline._memory import default_limit
from skevalopt.offline._request import Kind, Request
from skevalopt.offline._shards import DiskShards, Shards
from skevalopt.offline._status import Status
from skevalopt.offline._temporary import temporary_folder

# Every shard sends rows to every other, so the cost of a shuffle grows as their number squared.
MAX_SHARDS = 10_000

NO_ROWS = "The log has no rows; check the files."

_BATCH_ROWS = 1 << 20
# With plenty of memory and a log larger still, bigger shards would only delay Ctrl-C.
_LARGEST_SHARD = 1 << 25


@dataclass(frozen=True)
class Log:
    """Checked rows: one block, or shards of at most `shard_rows` rows."""

    kind: Kind
    survey: Survey
    rows: Block | Shards
    shard_rows: int


def read_batches(
    pieces: Sequence[Piece], request: Request, max_rows: int
) -> Generator[Batch, None, None]:
    """Yield the batches that have rows. Each takes a small share of the room for `max_rows`."""
    reading = Reading(
        request.columns,
        (request.label, *request.by),
        request.encoding,
        min(_BATCH_ROWS, max_rows // 4),
    )
    for piece in pieces:
        yield from (batch for batch in piece.batches(reading) if len(batch.row_numbers))


def check_shard_count(n_rows: int, shard_rows: int) -> None:
    """Refuse a log that is too many times the size of the memory limit."""
    if n_rows > MAX_SHARDS * shard_rows:
        raise ValueError(
            f"memory_limit holds {shard_rows:,} rows, and the log has more than {MAX_SHARDS:,} "
            "times as many, which is the limit; raise memory_limit (--memory-limit)."
        )


def load(pieces: Sequence[Piece], request: Request, status: Status, cleanup: ExitStack) -> Log:
    """Read and check every row. Temporary files last until `cleanup` closes."""
    max_rows = request.rows_within(request.memory_limit or default_limit())
    shard_rows = min(max_rows, _LARGEST_SHARD)
    kind, survey = request.kind, Survey()
    held: list[Block] = []
    n_held = 0
    shards = None
    status.begin("Reading rows")
    with closing(read_batches(pieces, request, max_rows)) as batches:
        for batch in batches:
            kind = kind or judge_kind(request, batch)
            held.append(decode(batch, request, kind, survey))
            n_held += len(batch.row_numbers)
            status.advance(survey.n_rows)
            if shards is None and n_held > max_rows:
                shards = DiskShards(cleanup.enter_context(temporary_folder()), status)
            while shards is not None and n_held > shard_rows:
                check_shard_count(survey.n_rows, shard_rows)
                n_held -= _spill(held, shards, shard_rows)
    if kind is None or not survey.n_rows:
        raise ValueError(NO_ROWS)
    if shards is None:
        return Log(kind, survey, join_blocks(held), max_rows)
    _spill(held, shards, shard_rows)
    return Log(kind, survey, shards, shard_rows)


def _spill(held: list[Block], shards: DiskShards, shard_rows: int) -> int:
    """Move the first blocks to one new shard, and return how many rows went."""
    n_blocks = n_rows = 0
    while n_blocks < len(held) and n_rows + count_rows(held[n_blocks]) <= shard_rows:
        n_rows += count_rows(held[n_blocks])
        n_blocks += 1
    shards.append(held[:n_blocks])
    del held[:n_blocks]
    return n_rows
