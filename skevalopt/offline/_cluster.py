"""Logs and shards on a Dask cluster. Only summaries come back to the client."""

import operator
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from skevalopt._base.extras import require
from skevalopt.offline._batch import Batch, Piece, Reading, find_columns, first_line
from skevalopt.offline._blocks import Block, join_blocks, model_key
from skevalopt.offline._decoding import Survey, decode, judge_kind
from skevalopt.offline._libraries import dask, dd, distributed
from skevalopt.offline._loading import NO_ROWS, Log, check_shard_count, read_batches
from skevalopt.offline._memory import default_limit
from skevalopt.offline._request import Kind, Request
from skevalopt.offline._shards import Layout, Shards, Task
from skevalopt.offline._sources import Table, find_pieces
from skevalopt.offline._status import Status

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


def current_client() -> Any:
    """Return the Dask client in use, or None."""
    try:
        return sys.modules["distributed"].get_client() if "distributed" in sys.modules else None
    except ValueError:
        return None


@dataclass(frozen=True)
class _LazyTable:
    partition: Any
    origin: str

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
    """Shards as Dask tasks. Dask computes again whatever a lost worker held."""

    def __init__(self, client: Any, blocks: Iterable[Any]) -> None:
        self._client = client
        self._blocks = list(blocks)

    def __len__(self) -> int:
        return len(self._blocks)

    def select(self, positions: Iterable[int]) -> "ClusterShards":
        return ClusterShards(self._client, (self._blocks[position] for position in positions))

    def transform(self, task: Task, each: Sequence[Any] | None = None) -> "ClusterShards":
        shared = _constant(task)
        name = getattr(getattr(task, "func", task), "__name__", "task").strip("_<>")
        return ClusterShards(
            self._client,
            (
                dask.delayed(operator.call)(
                    shared,
                    block,
                    *(() if each is None else [_constant(each[position])]),
                    dask_key_name=f"{name}-{uuid.uuid4().hex}",  # As the dashboard shows it.
                )
                for position, block in enumerate(self._blocks)
            ),
        )

    def collect(self, task: Task, each: Sequence[Any] | None = None) -> Iterator[Any]:
        return iter(self._client.compute(self.transform(task, each)._blocks, sync=True))

    def total(self, task: Task, each: Sequence[Any] | None = None) -> Any:
        terms = self.transform(task, each)._blocks
        while len(terms) > 1:
            starts = range(0, len(terms), _FAN_IN)
            terms = [dask.delayed(_add_up)(*terms[start : start + _FAN_IN]) for start in starts]
        return self._client.compute(terms[0], sync=True)

    def shuffle(self, n_parts: int, layout: Layout) -> "ClusterShards":
        columns = {**layout, "part": np.int32}
        to_frame = partial(_to_frame, list(columns))
        empty = to_frame({key: np.empty(0, dtype) for key, dtype in columns.items()})
        with self._client.as_current():
            frame = dd.from_delayed(self.transform(to_frame)._blocks, meta=empty, verify_meta=False)
            shuffled = frame.set_index("part", divisions=list(range(n_parts + 1)))
            parts = self._client.persist(shuffled.to_delayed())
        return ClusterShards(self._client, parts).transform(_to_block)

    def release(self) -> None:
        self._blocks = []


def _constant(value: Any) -> Any:
    """Wrap a value so that Dask sends it once and does not look inside it."""
    return dask.delayed(partial(_identity, value), pure=False)()


def _identity(value: Any) -> Any:
    return value


def _add_up(*terms: Any) -> Any:
    return reduce(operator.add, terms)


def _to_frame(keys: list[str], block: Block) -> Any:
    return require("pandas", extra="dask").DataFrame({key: block[key] for key in keys}, copy=False)


def _to_block(frame: Any) -> Block:
    return {key: np.ascontiguousarray(frame[key].to_numpy()) for key in frame.columns}


def load_on_cluster(data: Any, request: Request, status: Status, client: Any) -> Log:
    """Read and check every row on the workers, which keep them."""
    status.begin("Reading rows on the cluster")
    max_rows = request.rows_within(request.memory_limit or _limit_for_a_task(client))
    if is_dask_frame(data):
        pieces = [dask.delayed(Table)(*partition) for partition in _partitions(data, request)]
    else:
        pieces = [_constant(piece) for piece in find_pieces(data, max_rows=max_rows)]
    sources = ClusterShards(client, pieces)
    judged = (
        next(sources.select([position]).collect(partial(_judge, request, max_rows)))
        for position in range(len(sources))
    )
    kind = request.kind or next(filter(None, judged), None)
    if kind is None:
        raise ValueError(NO_ROWS)
    decoding = sources.transform(partial(_decode_piece, request, kind, max_rows))
    decoded = ClusterShards(client, client.persist(decoding._blocks))
    sizes = list(decoded.collect(_count_decoded))
    if not any(sizes):
        raise ValueError(NO_ROWS)
    decoded = decoded.select(position for position, size in enumerate(sizes) if size)
    survey = decoded.total(operator.itemgetter(1))
    # Shards no larger than the log's own pieces, so that no worker ends up with all the rows.
    shard_rows = min(max_rows, max(_FEWEST_SHARD_ROWS, *sizes))
    check_shard_count(survey.n_rows, shard_rows)
    return Log(kind, survey, decoded.transform(partial(_recode, request, kind, survey)), shard_rows)


def _limit_for_a_task(client: Any) -> int:
    threads = client.nthreads()
    if not threads:
        return default_limit()
    limits = client.run(_worker_limit, on_error="ignore")
    shares = [limit / threads[worker] for worker, limit in limits.items() if worker in threads]
    return int(min(shares, default=default_limit()) * _SHARE_OF_WORKER)


def _worker_limit(dask_worker: Any) -> int:
    return dask_worker.memory_manager.memory_limit or default_limit()


def _judge(request: Request, max_rows: int, piece: Piece) -> Kind | None:
    with closing(read_batches([piece], request, max_rows)) as batches:
        return next((judge_kind(request, batch) for batch in batches), None)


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


def _recode(request: Request, kind: Kind, whole: Survey, decoded: tuple[Block, Survey]) -> Block:
    """Replace a piece's own codes by those of the whole log."""
    block, own = dict(decoded[0]), decoded[1]
    if request.by:
        block["segment"] = whole.code_segments(list(own.segments)).take(block["segment"])
    if kind == "classes":
        table = whole.code_classes(list(own.classes))
        for key in ["label", *map(model_key, range(len(request.models)))]:
            block[key] = table.take(block[key])
    return block
