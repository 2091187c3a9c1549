"""Reading a log into memory or, past the memory limit, into temporary files."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from skevalopt._summaries import Block, MemoryShard, Rows, Shards, join_blocks
from skevalopt.offline._read import (
    Account,
    Batch,
    Batches,
    Guess,
    Source,
    Survey,
    account_for,
    decode,
    find_units,
    identifiers,
    with_origins,
)
from skevalopt.offline._request import Kind, Request
from skevalopt.offline._status import Status
from skevalopt.offline._storage._disk import DiskShards
from skevalopt.offline._storage._joining import join_locally
from skevalopt.offline._storage._memory import default_limit
from skevalopt.offline._temporary import Spool, temporary_folder

# Each shard adds its sample of scores to what the driver holds in memory.
MAX_SHARDS = 10_000

# With plenty of memory and a log larger still, bigger shards would only delay Ctrl-C.
_LARGEST_SHARD = 1 << 25


@dataclass(frozen=True)
class Log:
    """Checked rows, what they showed, and what became of the others."""

    kind: Kind
    survey: Survey
    rows: Shards
    account: Account
    find_units: Callable[[set[int]], dict[int, Any]]

    def name_units(self, marks: set[int]) -> dict[int, Any]:
        """Return what users know these hashes of clusters, or positions of rows, by."""
        return with_origins(self.find_units(marks), self.survey.origins)


def check_shard_count(n_rows: int, shard_rows: int) -> None:
    """Refuse a log that is too many times the size of the memory limit."""
    if n_rows > MAX_SHARDS * shard_rows:
        raise ValueError(
            f"memory_limit holds {shard_rows:,} rows, and the log has more than {MAX_SHARDS:,} "
            "times as many, which is the limit; raise memory_limit (--memory-limit)."
        )


def load(
    sources: Sequence[Source],
    status: Status,
    cleanup: ExitStack,
    request: Request,
    kind: Kind | None,
) -> Log:
    """Read and check every row. Temporary files last until `cleanup` closes."""
    limit, pieces, joined = request.memory_limit or default_limit(), sources[0].pieces, None
    status.begin("Reading rows")
    if request.on:
        pieces, joined = join_locally(sources, request, limit, status, cleanup)
        request = joined.request
    max_rows = request.rows_within(limit)
    shard_rows = min(max_rows, _LARGEST_SHARD)
    survey, guess, head = Survey(), Guess(request), []
    held: list[Block] = []
    n_held = 0
    shards = None
    named: list[Batch] | Spool = []
    with closing(Batches(pieces, request, max_rows)) as batches:
        del pieces
        for batch in () if kind else batches:
            head.append(batch)
            if guess.is_settled_by(batch):
                break
        kind = kind or guess.kind()
        for batch in chain((head.pop(0) for _ in range(len(head))), batches):
            held.append(decode(batch, request, kind, survey))
            own = identifiers(batch, request)
            named.append(own if shards is None else own.compact())
            n_held += len(batch)
            status.advance(survey.n_rows)
            if shards is None and n_held > max_rows:
                folder = cleanup.enter_context(temporary_folder())
                shards, spool = DiskShards(folder, shard_rows, status), Spool(folder / "names")
                for own in named:
                    spool.append(own.compact())
                named = spool
            while shards is not None and n_held > shard_rows:
                check_shard_count(survey.n_rows, shard_rows)
                n_held -= _spill(held, shards, shard_rows)
    account = account_for(request, batches.read_stats, joined, survey.n_rows)
    find = partial(find_units, request, batches=named)
    if shards is None:
        return Log(kind, survey, MemoryShard(Rows(join_blocks(held))), account, find)
    _spill(held, shards, shard_rows)
    return Log(kind, survey, shards, account, find)


def _spill(held: list[Block], shards: DiskShards, shard_rows: int) -> int:
    """Move the first blocks to one new shard, and return how many rows went."""
    n_blocks = n_rows = 0
    while n_blocks < len(held) and n_rows + len(held[n_blocks]["label"]) <= shard_rows:
        n_rows += len(held[n_blocks]["label"])
        n_blocks += 1
    shards.append(held[:n_blocks])
    del held[:n_blocks]
    return n_rows
