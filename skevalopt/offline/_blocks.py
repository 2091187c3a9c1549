"""Blocks of checked rows, as NumPy columns, and their division into parts."""

from collections.abc import Sequence

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._base.threads import map_tasks
from skevalopt._kernels import partitioning

# Keys: "label", one `model_key` a model, and where needed "weight", "cluster", "segment", "row".
Block = dict[str, Array]


def model_key(position: int) -> str:
    """Return the key of a model's predictions. Users' column names never serve as keys."""
    return f"model{position}"


def count_rows(block: Block) -> int:
    """Return the length of a block."""
    return len(next(iter(block.values())))


def slice_rows(block: Block, start: int, stop: int) -> Block:
    """Return a view of consecutive rows."""
    return {key: column[start:stop] for key, column in block.items()}


def join_blocks(blocks: Sequence[Block]) -> Block:
    """Return the rows of all the blocks, in order."""
    if len(blocks) == 1:
        return blocks[0]
    keys = list(blocks[0])
    columns = map_tasks(lambda key: np.concatenate([block[key] for block in blocks]), keys)
    return dict(zip(keys, columns, strict=True))


def count_parts(parts: Array, n_parts: int) -> Array:
    """Return the number of rows in each part."""
    counts = np.zeros(n_parts, np.int64)
    partitioning.count_parts(parts, counts)
    return counts


def group_rows(block: Block, parts: Array, n_parts: int) -> tuple[Block, list[int]]:
    """Return the rows ordered by part, and the bounds of the parts. Rows keep their order."""
    bounds = np.concatenate([[0], count_parts(parts, n_parts).cumsum()])

    def scatter(column: Array) -> Array:
        grouped = np.empty_like(column)
        words = f"u{column.itemsize}"
        partitioning.scatter(column.view(words), parts, bounds[:-1].copy(), grouped.view(words))
        return grouped

    columns = map_tasks(scatter, list(block.values()))
    return dict(zip(block, columns, strict=True)), bounds.tolist()
