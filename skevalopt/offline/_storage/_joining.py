"""Joining a log's tables, in memory or a share of the keys at a time.

Rows are dealt out by their key, so that each part can be joined alone. The joined rows are dealt
out again by their place, so that they come in the log's order on every engine.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt.offline._libraries import pa
from skevalopt.offline._read import (
    Account,
    Batch,
    Join,
    Manifest,
    Parcel,
    Piece,
    Provenance,
    Reading,
    Side,
    Source,
    Tally,
    by_side,
    deal,
    gather,
    hash_keys,
    pack,
    plan_join,
    settle,
    unpack,
)
from skevalopt.offline._request import Request
from skevalopt.offline._status import Status
from skevalopt.offline._temporary import Spool, temporary_folder

# Each part sends a parcel to each other one.
MAX_PARTS = 3000

_SHARE_OF_LIMIT = 0.6
_SMALLEST_PART = 4 << 20  # In bytes. DuckDB alone takes more.

Packed = tuple[Side, bytes]


def count_parts(manifest: Manifest, memory_limit: int) -> int:
    """Return into how many parts the keys must be divided."""
    n_parts = math.ceil(manifest.cost / _room(memory_limit))
    if n_parts > MAX_PARTS:
        raise ValueError(
            f"The join needs more than {MAX_PARTS:,} times the memory it may use, which is the "
            "limit; raise memory_limit (--memory-limit)."
        )
    return n_parts


def _room(memory_limit: int) -> float:
    return max(_SMALLEST_PART, _SHARE_OF_LIMIT * memory_limit)


def by_key(join: Join, n_parts: int, parcels: Iterable[Parcel]) -> Iterator[tuple[int, Packed]]:
    """Yield the parcels for each share of the keys."""
    for side, rows in by_side(parcels, join.key_types).items():
        hashes = hash_keys([rows.column(i).combine_chunks() for i in range(len(join.key_types))])
        for part, own in deal(rows, hashes * np.uint64(n_parts) >> np.uint64(32), n_parts):
            yield part, (side, pack(own))


def by_place(homes: Provenance, boundaries: Array, rows: Any) -> Iterator[tuple[int, bytes]]:
    """Yield the joined rows for each run of the log. They are in order, so each is a slice."""
    if rows is not None:
        cuts = [0, *rows[homes.order].to_numpy().searchsorted(boundaries).tolist(), len(rows)]
        for part in np.flatnonzero(np.diff(cuts)).tolist():
            yield part, pack(rows[cuts[part] : cuts[part + 1]])


def unpacked(packed: Iterable[Packed]) -> Iterator[Parcel]:
    """Return parcels from `by_key` as tables."""
    return (Parcel(side, unpack(data)) for side, data in packed)


@dataclass(frozen=True)
class _Run:
    """Joined rows in a temporary file, which goes once they are read."""

    spool: Spool
    homes: Provenance

    def column_names(self, reading: Reading) -> list[str]:
        return list(self.homes.homes)

    def batches(self, reading: Reading) -> Iterator[Batch]:
        if self.spool:
            yield from self.homes.piece(list(map(unpack, self.spool.drain()))).batches(reading)


def join_locally(
    sources: Sequence[Source], request: Request, limit: int, status: Status, cleanup: ExitStack
) -> tuple[list[Piece], Account]:
    """Return the joined log's pieces, each to be read once."""
    manifest, held, spilt, cost_spilt = Manifest(), list[Parcel](), None, 0
    n_rows, max_rows = 0, request.rows_within(limit)
    for position, source in enumerate(sources):
        for parcel in gather(source.pieces, request, position, max_rows, manifest):
            held.append(parcel)
            status.advance(n_rows := n_rows + len(parcel.rows))
            if manifest.cost - cost_spilt > _room(limit):
                if spilt is None:
                    spilt = Spool(cleanup.enter_context(temporary_folder()) / "parcels")
                spilt.append([(side, pack(rows)) for side, rows in _drained(held)])
                cost_spilt = manifest.cost
                count_parts(manifest, limit)
    join = plan_join(request, manifest)
    homes = Provenance.of(join, manifest)
    status.begin("Joining rows")
    if spilt is None:
        rows, tally = join.match(_drained(held), is_final=True)
        account = settle(join, manifest, tally)
        return [homes.piece([rows])], account
    spilt.append([(side, pack(rows)) for side, rows in _drained(held)])
    boundaries = manifest.boundaries(n_parts := count_parts(manifest, limit))
    parts = [Spool(spilt.path.with_name(f"keys{i}")) for i in range(n_parts)]
    runs = [Spool(spilt.path.with_name(f"rows{i}")) for i in range(len(boundaries) + 1)]
    for packed in spilt.drain():
        for part, item in by_key(join, n_parts, unpacked(_drained(packed))):
            parts[part].append(item)
    tally = Tally()
    for position, spool in enumerate(parts):
        rows, own = join.match(unpacked(spool.drain()))
        tally += own
        for part, data in by_place(homes, boundaries, rows):
            runs[part].append(data)
        del rows
        pa.default_memory_pool().release_unused()
        status.advance(position + 1, n_parts)
    return [_Run(run, homes) for run in runs], settle(join, manifest, tally)


def _drained(items: list[Any]) -> Iterator[Any]:
    """Yield the items, and let go of each."""
    items.reverse()
    while items:
        yield items.pop()
