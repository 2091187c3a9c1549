"""Reading, joining and checking a log's rows on the workers of a Dask cluster."""

import operator
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._summaries import Block, Rows, join_blocks
from skevalopt.offline._libraries import dask
from skevalopt.offline._names import feature_key, model_key, segment_key
from skevalopt.offline._read import (
    Account,
    Batch,
    Batches,
    DaskFrame,
    Guess,
    Join,
    Manifest,
    MemoryTable,
    NotAClassError,
    Parcel,
    Piece,
    Provenance,
    ReadRows,
    ReadStats,
    Source,
    Survey,
    account_for,
    decode,
    find_units,
    gather,
    identifiers,
    plan_join,
    reading_for,
    settle,
    unpack,
)
from skevalopt.offline._request import Input, Kind, Request
from skevalopt.offline._status import Status
from skevalopt.offline._storage._cluster import ClusterShards, identity
from skevalopt.offline._storage._joining import by_key, by_place, count_parts, unpacked
from skevalopt.offline._storage._loading import Log, check_shard_count
from skevalopt.offline._storage._memory import default_limit

_SHARE_OF_WORKER = 0.25  # The rest is for the shards at rest and the shuffle's buffers.
_FEWEST_SHARD_ROWS = 1000

Decoded = tuple[Block, Survey, ReadStats, list[Batch]]


def load_on_cluster(
    sources: Sequence[Source], status: Status, client: Any, request: Request, kind: Kind | None
) -> Log:
    """Read and check every row on the workers, which keep them."""
    status.begin("Reading rows on the cluster")
    limit, joined = request.memory_limit or _limit_for_a_task(client), None
    if request.on:
        pieces, joined = _join(sources, request, limit, client)
        request = joined.request
    max_rows = request.rows_within(limit)
    if joined is None:
        pieces = ClusterShards(client, _send(sources[0], request, None, max_rows, client))
    guess = Guess(request)
    for position in range(0 if kind else len(pieces)):
        if guess.rows_left:
            (guess,) = pieces.select([position]).collect(partial(_judge, guess, max_rows))
    kind = kind or guess.kind()
    decoded = pieces.transform(partial(_decode_piece, request, kind, max_rows)).kept()
    pieces.release()
    found = list(decoded.collect(_count_decoded))
    sizes, read_stats = [size for size, _ in found], sum((x for _, x in found), ReadStats())
    account = account_for(request, read_stats, joined, sum(sizes))
    decoded = decoded.select(position for position, size in enumerate(sizes) if size)
    survey = decoded.total(operator.itemgetter(1))
    if kind == "binary" and len(survey.classes) > 2:  # No one piece had them all.
        raise NotAClassError(f"scores need two classes, but the log has {survey.list_classes()}.")
    # Shards no larger than the log's own pieces, so that no worker ends up with all the rows.
    decoded.capacity = min(max_rows, max(_FEWEST_SHARD_ROWS, *sizes))
    check_shard_count(survey.n_rows, decoded.capacity)
    named = decoded.transform(operator.itemgetter(3)).kept()
    find = partial(_find, request, named, list(filter(None, sizes)))
    rows = decoded.transform(partial(_recode, request, kind, survey))
    return Log(kind, survey, rows, account, find)


def _send(
    source: Source, request: Request, table: Input | None, max_rows: int, client: Any
) -> list[Any]:
    """Return a future for each piece. What only this machine can read is sent a batch at a time."""
    if source.is_shared:
        return [client.submit(partial(identity, x), pure=False) for x in source.split(max_rows)]
    with reading_for(request, table, max_rows) as reading:
        if isinstance(frame := source.pieces[0], DaskFrame):
            return client.compute(
                [dask.delayed(MemoryTable)(*x) for x in frame.partitions(reading)]
            )
        whole = replace(reading, condition=None)
        batches = (batch for piece in source.pieces for batch in piece.batches(whole) if len(batch))
        return [client.scatter([ReadRows(batch.compact())], hash=False)[0] for batch in batches]


def _find(request: Request, named: ClusterShards, sizes: list[int], marks: set[int]) -> Any:
    starts = np.cumsum([0, *sizes[:-1]]).tolist()
    return named.total(partial(find_units, request, marks), starts, lambda a, b: b | a)


def _join(
    sources: Sequence[Source], request: Request, limit: int, client: Any
) -> tuple[ClusterShards, Account]:
    """Dask's shuffle brings equal keys together, and each worker joins its share."""
    max_rows = request.rows_within(limit)
    sent = [
        (position, future)
        for position, (source, table) in enumerate(zip(sources, request.inputs, strict=True))
        for future in _send(source, request, table, max_rows, client)
    ]
    numbers = [(number, position) for number, (position, _) in enumerate(sent)]
    pieces = ClusterShards(client, [future for _, future in sent])
    gathered = pieces.transform(partial(_gather, request, max_rows), numbers).kept()
    pieces.release()
    del sent
    manifest = gathered.total(operator.itemgetter(1)) if len(gathered) else Manifest()
    join = plan_join(request, manifest)
    homes = Provenance.of(join, manifest)
    n_busy = min(sum(client.nthreads().values()), len(gathered))
    boundaries = manifest.boundaries(n_parts := max(count_parts(manifest, limit), n_busy))
    parts = gathered.transform(partial(_by_key, join, n_parts)).exchange(n_parts)
    gathered.release()
    matched = parts.transform(partial(_match, join)).kept()
    parts.release()
    account = settle(join, manifest, matched.total(operator.itemgetter(1)))
    runs = matched.transform(partial(_by_place, homes, boundaries)).exchange(len(boundaries) + 1)
    return runs.transform(partial(_as_piece, homes)), account


def _gather(
    request: Request, max_rows: int, piece: Piece, numbers: tuple[int, int]
) -> tuple[list[Parcel], Manifest]:
    (origin, position), manifest, parcels, n_rows = numbers, Manifest(), [], 0
    for parcel in gather([piece], request, position, max_rows, manifest, origin):
        parcels.append(parcel)
        _check_size(piece, manifest.origins[origin], n_rows := n_rows + len(parcel.rows), max_rows)
    return parcels, manifest


def _by_key(join: Join, n_parts: int, gathered: tuple[list[Parcel], Any]) -> list[tuple[int, Any]]:
    return list(by_key(join, n_parts, gathered[0]))


def _match(join: Join, packed: Iterable[Any]) -> Any:
    return join.match(unpacked(packed))


def _by_place(homes: Provenance, boundaries: Array, matched: Any) -> list[tuple[int, Any]]:
    return list(by_place(homes, boundaries, matched[0]))


def _as_piece(homes: Provenance, packed: Iterable[bytes]) -> Piece:
    return homes.piece(list(map(unpack, packed)))


def _limit_for_a_task(client: Any) -> int:
    threads = client.nthreads()
    if not threads:
        return default_limit()
    limits = client.run(_worker_limit, on_error="ignore")
    shares = [limit / threads[worker] for worker, limit in limits.items() if worker in threads]
    return int(min(shares, default=default_limit()) * _SHARE_OF_WORKER)


def _worker_limit(dask_worker: Any) -> int:
    return dask_worker.memory_manager.memory_limit or default_limit()


def _judge(guess: Guess, max_rows: int, piece: Piece) -> Guess:
    guess = replace(guess, keys=set(guess.keys))  # Dask may run a task again.
    with closing(Batches([piece], guess.request, max_rows)) as batches:
        any(map(guess.is_settled_by, batches))
    return guess


def _decode_piece(request: Request, kind: Kind, max_rows: int, piece: Piece) -> Decoded:
    survey, blocks, named = Survey(), [], []
    with closing(Batches([piece], request, max_rows)) as batches:
        for batch in batches:
            blocks.append(decode(batch, request, kind, survey))
            named.append(identifiers(batch, request).compact())
            _check_size(piece, batch.origin, batches.read_stats.n_kept, max_rows)
    return join_blocks(blocks) if blocks else {}, survey, batches.read_stats, named


def _check_size(piece: Piece, origin: str, n_rows: int, max_rows: int) -> None:
    if n_rows > max_rows and not isinstance(piece, (MemoryTable, ReadRows)):
        raise ValueError(
            f"{origin} does not fit memory_limit ({max_rows:,} rows), and a worker reads a text "
            "file or a Parquet row group whole; split it or raise the limit."
        )


def _count_decoded(decoded: Decoded) -> tuple[int, ReadStats]:
    return decoded[1].n_rows, decoded[2]


def _recode(request: Request, kind: Kind, whole: Survey, decoded: Decoded) -> Rows:
    """Replace a piece's own codes by those of the whole log."""
    block, own = dict(decoded[0]), decoded[1]
    for slicing, segments in own.segments.items():
        key = segment_key(slicing)
        block[key] = whole.code_segments(slicing, list(segments)).take(block[key])
    for position, name in enumerate(request.features):
        if whole.features[name].form == "names" and (keys := list(own.features[name].codes)):
            codes = np.nan_to_num(block[feature_key(position)], nan=-1).astype(np.int32)
            block[feature_key(position)] = whole.features[name].code([*keys, None]).take(codes)
    if kind == "classes":
        table = whole.code_classes(list(own.classes))
        for key in ["label", *map(model_key, range(len(request.models)))]:
            block[key] = table.take(block[key])
    return Rows(block)
