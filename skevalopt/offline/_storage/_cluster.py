"""Logs and shards on a Dask cluster. Only summaries come back to the client."""

import operator
import sys
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._base.extras import require
from skevalopt._summaries import Block, Each, Rows, Shards, Task, join_blocks
from skevalopt.offline._libraries import dask, dd, distributed
from skevalopt.offline._names import first_line, model_key, segment_key
from skevalopt.offline._read import (
    Batch,
    Guess,
    NotAClassError,
    Piece,
    Reading,
    Survey,
    Table,
    decode,
    find_columns,
    find_pieces,
)
from skevalopt.offline._request import Kind, Request
from skevalopt.offline._status import Status
from skevalopt.offline._storage._loading import NO_ROWS, Log, check_shard_count, read_batches
from skevalopt.offline._storage._memory import default_limit

_FAN_IN = 8
_SHARE_OF_WORKER = 0.25  # The rest is for the shards at rest and the shuffle's buffers.
_FEWEST_SHARD_ROWS = 1000
_SECONDS_TO_CONNECT = 10


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """Yield a client of the scheduler at `address`, and put its failures in one line."""
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {address} ({first_line(error)}); check --scheduler."
        ) from error
    try:
        yield client
    except (distributed.KilledWorker, CancelledError) as error:
        raise ConnectionError(
            f"The Dask cluster gave up ({first_line(error)}); see its logs, and if workers ran "
            "out of memory pass a lower --memory-limit."
        ) from error
    finally:
        client.close()


def is_dask_frame(data: Any) -> bool:
    """Say whether `data` is a Dask DataFrame, without importing Dask."""
    return isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ()))


@contextmanager
def working_client(client: Any, data: Any) -> Iterator[Any]:
    """Yield the given client or, for a Dask DataFrame, the current one; else None."""
    is_in_task = False
    if "distributed" in sys.modules and (client is not None or is_dask_frame(data)):
        with suppress(ValueError):  # Each raises it where there is none.
            client = distributed.get_client() if client is None else client
            is_in_task = distributed.get_worker() is not None
    # A task that waits for other tasks must hand its thread back to the worker meanwhile.
    with distributed.worker_client() if is_in_task else nullcontext():
        yield client


@dataclass(frozen=True)
class _LazyTable:
    partition: Any
    origin: str

    def column_names(self, reading: Reading) -> list[str]:
        return Table(self.partition.compute()).column_names(reading)

    def batches(self, reading: Reading) -> Iterator[Batch]:
        return Table(self.partition.compute(), self.origin).batches(reading)


def _partitions(frame: Any, request: Request) -> Iterator[tuple[Any, str]]:
    labels = list(frame.columns)
    positions = find_columns(request.columns, list(map(str, labels)), "data").values()
    needed = frame[[labels[position] for position in sorted(set(positions))]]
    for number, partition in enumerate(needed.to_delayed()):
        yield partition, f"partition {number} of data"


def local_pieces(frame: Any, request: Request) -> list[Piece]:
    """Return a Dask DataFrame's partitions, to be computed one at a time with no cluster."""
    return [_LazyTable(*partition) for partition in _partitions(frame, request)]


class ClusterShards(Shards):
    """Shards on the workers. Dask computes again whatever a lost worker held.

    A part is a future and its item for each of the pending `_tasks`. They run as one Dask task.
    """

    def __init__(self, client: Any, sources: Iterable[Any]) -> None:
        super().__init__((source, ()) for source in sources)
        self._client = client
        self._tasks: tuple[Task, ...] = ()

    def transform(self, task: Task, each: Each = None) -> "ClusterShards":
        shards = super().transform(task, each)
        shards._tasks = *self._tasks, task
        return shards

    def _applier(self, task: Task) -> Task:
        return lambda part, *item: (part[0], (*part[1], item))

    def _submit(self) -> list[Any]:
        functions = (getattr(task, "func", task) for task in self._tasks)
        name = ".".join(getattr(each, "__name__", "task").strip("_<>") for each in functions)
        tasks = self._client.submit(partial(_identity, self._tasks), pure=False)  # Sent only once.
        # Inside a `partial`, Dask does not search the items. The key is what the dashboard shows.
        return [
            self._client.submit(
                partial(_run, items), tasks, source, key=f"{name}-{uuid.uuid4().hex}"
            )
            for source, items in self.parts
        ]

    def collect(self, task: Task, each: Each = None) -> Iterator[Any]:
        return iter(self._client.gather(self.transform(task, each)._submit()))

    def total(self, task: Task, each: Each = None, merge: Task = operator.add) -> Any:
        terms = self.transform(task, each)._submit()
        while len(terms) > _FAN_IN:
            bunches = (terms[i : i + _FAN_IN] for i in range(0, len(terms), _FAN_IN))
            terms = [self._client.submit(reduce, merge, bunch, pure=False) for bunch in bunches]
        return reduce(merge, self._client.gather(terms))

    def kept(self, futures: Iterable[Any] | None = None) -> "ClusterShards":
        """Return the shards, or these futures in their place, as the workers keep them."""
        shards = ClusterShards(self._client, self._submit() if futures is None else futures)
        shards.capacity = self.capacity
        return shards

    def shuffle(self, n_parts: int) -> tuple["ClusterShards", Array]:
        frames = self.transform(_to_frame)
        (empty,) = frames.select([0]).collect(lambda frame: frame[:0].copy())
        with self._client.as_current():
            frame = dd.from_delayed(frames._submit(), meta=empty, verify_meta=False)
            shuffled = frame.set_index("part", divisions=list(range(n_parts + 1)))
            parts = self.kept(self._client.compute(shuffled.to_delayed()))
        sizes = np.array(list(parts.collect(len)))
        return parts.select(np.flatnonzero(sizes)).transform(_to_block), sizes

    def release(self) -> None:
        self.parts = []


def _identity(value: Any) -> Any:
    return value


def _run(items: tuple[tuple[Any, ...], ...], tasks: tuple[Task, ...], value: Any) -> Any:
    for task, item in zip(tasks, items, strict=True):
        value = task(value, *item)
    return value


def _to_frame(rows: Rows) -> Any:
    columns = dict(sorted(rows.columns.items()))
    return require("pandas", extra="dask").DataFrame(columns, copy=False)


def _to_block(frame: Any) -> Rows:
    return Rows({key: np.ascontiguousarray(frame[key].to_numpy()) for key in frame.columns})


def load_on_cluster(
    data: Any, request: Request, status: Status, client: Any, kind: Kind | None
) -> Log:
    """Read and check every row on the workers, which keep them."""
    status.begin("Reading rows on the cluster")
    max_rows = request.rows_within(request.memory_limit or _limit_for_a_task(client))
    if is_dask_frame(data):
        pieces = client.compute([dask.delayed(Table)(*x) for x in _partitions(data, request)])
    else:
        pieces = [
            client.submit(partial(_identity, piece), pure=False)
            for piece in find_pieces(data, max_rows=max_rows)
        ]
    sources = ClusterShards(client, pieces)
    guess = Guess(request)
    for position in range(0 if kind else len(sources)):
        if guess.rows_left:
            (guess,) = sources.select([position]).collect(partial(_judge, guess, max_rows))
    kind = kind or guess.kind()
    decoded = sources.transform(partial(_decode_piece, request, kind, max_rows)).kept()
    sources.release()
    del pieces
    sizes = list(decoded.collect(_count_decoded))
    if not any(sizes):
        raise ValueError(NO_ROWS)
    decoded = decoded.select(position for position, size in enumerate(sizes) if size)
    survey = decoded.total(operator.itemgetter(1))
    if kind == "binary" and len(survey.classes) > 2:  # No one piece had them all.
        raise NotAClassError(f"scores need two classes, but the log has {survey.list_classes()}.")
    # Shards no larger than the log's own pieces, so that no worker ends up with all the rows.
    decoded.capacity = min(max_rows, max(_FEWEST_SHARD_ROWS, *sizes))
    check_shard_count(survey.n_rows, decoded.capacity)
    return Log(kind, survey, decoded.transform(partial(_recode, request, kind, survey)))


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
    with closing(read_batches([piece], guess.request, max_rows)) as batches:
        any(map(guess.is_settled_by, batches))
    return guess


def _decode_piece(
    request: Request, kind: Kind, max_rows: int, piece: Piece
) -> tuple[Block, Survey]:
    survey, blocks = Survey(), []
    with closing(read_batches([piece], request, max_rows)) as batches:
        for batch in batches:
            blocks.append(decode(batch, request, kind, survey))
            if survey.n_rows > max_rows and not isinstance(piece, Table):
                raise ValueError(
                    f"{batch.origin} does not fit memory_limit ({max_rows:,} rows), and a worker "
                    "reads a text file or a Parquet row group whole; split it or raise the limit."
                )
    return join_blocks(blocks) if blocks else {}, survey


def _count_decoded(decoded: tuple[Block, Survey]) -> int:
    return decoded[1].n_rows


def _recode(request: Request, kind: Kind, whole: Survey, decoded: tuple[Block, Survey]) -> Rows:
    """Replace a piece's own codes by those of the whole log."""
    block, own = dict(decoded[0]), decoded[1]
    for slicing, segments in own.segments.items():
        key = segment_key(slicing)
        block[key] = whole.code_segments(slicing, list(segments)).take(block[key])
    if kind == "classes":
        table = whole.code_classes(list(own.classes))
        for key in ["label", *map(model_key, range(len(request.models)))]:
            block[key] = table.take(block[key])
    return Rows(block)
