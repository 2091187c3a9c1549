"""Rows that are held as many blocks, each small enough for memory, here in temporary files.

`_cluster.py` holds them on Dask workers behind the same methods, so one algorithm serves both.
"""

import operator
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from skevalopt.offline._blocks import Block, count_rows, group_rows, slice_rows
from skevalopt.offline._status import Status

Task = Callable[..., Any]
Layout = dict[str, Any]  # The dtype of each column.


class Shards(ABC):
    """A task gets one shard's block and, if `each` is given, that shard's item of it."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def select(self, positions: Iterable[int]) -> "Shards":
        """Return some of the shards."""

    @abstractmethod
    def transform(self, task: Task, each: Sequence[Any] | None = None) -> "Shards":
        """Return the blocks that the task makes. It runs whenever one of them is read."""

    @abstractmethod
    def collect(self, task: Task, each: Sequence[Any] | None = None) -> Iterator[Any]:
        """Yield the task's results, in order."""

    @abstractmethod
    def total(self, task: Task, each: Sequence[Any] | None = None) -> Any:
        """Return the sum of the task's results."""

    @abstractmethod
    def shuffle(self, n_parts: int, layout: Layout) -> "Shards":
        """Move each row to the shard that its column "part" names, keeping `layout`'s columns."""

    @abstractmethod
    def release(self) -> None:
        """Free the storage of shuffled shards."""


@dataclass
class _File:
    """Runs of rows, each stored as its length and then its columns."""

    path: Path
    layout: Layout
    n_rows: int = 0

    def append(self, block: Block) -> None:
        with open(self.path, "ab") as file:
            file.write(count_rows(block).to_bytes(8))
            for key in self.layout:
                file.write(block[key].data)
        self.n_rows += count_rows(block)

    def read(self) -> Block:
        block = {key: np.empty(self.n_rows, dtype) for key, dtype in self.layout.items()}
        if not self.n_rows:
            return block
        with open(self.path, "rb") as file:
            start = 0
            while start < self.n_rows:
                stop = start + int.from_bytes(file.read(8))
                runs = slice_rows(block, start, stop).values()
                if stop == start or any(file.readinto(run.data) < run.nbytes for run in runs):
                    raise OSError(f"The temporary file {self.path} was cut short while in use.")
                start = stop
        return block


class DiskShards(Shards):
    """Shards in a temporary folder, read one at a time."""

    def __init__(self, folder: Path, status: Status) -> None:
        self._folder = folder
        self._status = status
        self._readers: list[Callable[[], Block]] = []
        self._files: list[_File] = []

    def append(self, blocks: Sequence[Block]) -> None:
        """Store blocks as one more shard."""
        (file,) = self._add_files(1, {key: column.dtype for key, column in blocks[0].items()})
        for block in blocks:
            file.append(block)

    def _add_files(self, count: int, layout: Layout) -> list[_File]:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        files = [_File(folder / str(number), layout) for number in range(count)]
        self._files += files
        self._readers += [file.read for file in files]
        return files

    def _with(self, readers: Iterable[Callable[[], Any]]) -> "DiskShards":
        shards = DiskShards(self._folder, self._status)
        shards._readers = list(readers)
        return shards

    def __len__(self) -> int:
        return len(self._readers)

    def select(self, positions: Iterable[int]) -> "DiskShards":
        return self._with(self._readers[position] for position in positions)

    def transform(self, task: Task, each: Sequence[Any] | None = None) -> "DiskShards":
        return self._with(
            partial(_run, task, read, () if each is None else (each[position],))
            for position, read in enumerate(self._readers)
        )

    def collect(self, task: Task, each: Sequence[Any] | None = None) -> Iterator[Any]:
        for position, run in enumerate(self.transform(task, each)._readers):
            self._status.advance(position + 1, len(self))
            yield run()

    def total(self, task: Task, each: Sequence[Any] | None = None) -> Any:
        return reduce(operator.add, self.collect(task, each))

    def shuffle(self, n_parts: int, layout: Layout) -> "DiskShards":
        shuffled = self._with([])
        files = shuffled._add_files(n_parts, layout)

        def distribute(block: Block) -> None:
            grouped, bounds = group_rows(
                {key: block[key] for key in layout}, block["part"], n_parts
            )
            for file, start, stop in zip(files, bounds, bounds[1:], strict=False):
                if start < stop:
                    file.append(slice_rows(grouped, start, stop))

        list(self.collect(distribute))
        return shuffled

    def release(self) -> None:
        for file in self._files:
            with suppress(FileNotFoundError):
                os.remove(file.path)


def _run(task: Task, read: Callable[[], Block], arguments: tuple[Any, ...]) -> Any:
    return task(read(), *arguments)
