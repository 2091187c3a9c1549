"""The memory of a wide, sparse stream, of which a chunk reads and writes only its own columns.

A chunk is cut down to the columns that it stores, and the trainer sees a narrow problem. A column
that sits chunks out is stamped with how far the stream had got. When it is next read, it takes in
the zeros and pays the penalty that it missed. So that this never takes long, each chunk also brings
along its share of the other columns that the stream has seen, in turn.
"""

from math import prod
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt.linear_model._features import Model, csr_of
from skevalopt.linear_model._problem import Memory
from skevalopt.linear_model._table import Moments, Table

_STATISTICS = "mean", "variance", "reach", "origin"
# A record holds the statistics, these three stamps, and then the rule's state.
_WEIGHT, _CLOCK, _AVERAGED, _STATE = 4, 5, 6, 7
_INTERCEPT, _FIRST_COLUMN = 1, 2  # Record 0 stays zero, and stands for any unseen column.
_LEAST_TURN = 1024  # columns that a chunk brings along, if the stream has seen as many


class Journal:
    """Changes rows of arrays in place, and can undo that."""

    def __init__(self) -> None:
        self._entries: list[tuple[Array, Array, Array]] = []

    def overwrite(self, array: Array, index: Array, values: Array) -> None:
        if array.ndim == 2:  # NumPy moves a row faster if it is a single item.
            row = f"V{array.strides[0]}"
            array, values = array.view(row)[:, 0], values.view(row)[:, 0]
        self._entries.append((array, index, array.take(index)))
        array[index] = values

    def undo(self) -> None:
        for array, index, values in reversed(self._entries):
            array[index] = values


class Ledger:
    """A record for each column that the stream has seen. Its attributes are what is pickled."""

    def __init__(self, n_columns: int) -> None:
        self.places = np.zeros(n_columns, np.int32)  # of each column's record
        self.seen = np.zeros(_FIRST_COLUMN, np.int64)  # the column of each record
        self.records = np.zeros((_FIRST_COLUMN, _STATE))
        self.count, self.turn, self.clock = _FIRST_COLUMN, 0, 0.0
        self.layout: Any = None
        self.shapes: dict[str, tuple[int, ...]] = {}  # of the parts of one column's rule state

    @classmethod
    def of(cls, memory: Memory | None, model: Model, *, shared: bool) -> "Ledger":
        """Return the ledger of a memory, to write to. If its arrays are `shared`, copy them."""
        if memory and "ledger" in memory:
            ledger = cls(0)
            for name, part in memory["ledger"].items():
                must_copy = isinstance(part, np.ndarray) and (shared or not part.flags.writeable)
                setattr(ledger, name, np.array(part) if must_copy else part)
            return ledger
        ledger = cls(model.coef.shape[1])
        if memory:
            summary = memory["summary"]
            seen = (summary["reach"] > 0) | (summary["origin"] != 0) | model.coef.any(axis=0)
            columns = np.flatnonzero(seen)
            ledger.write(columns, memory, model, Journal(), within=columns)
        return ledger

    def narrow(self, table: Table) -> tuple[Array, Table]:
        """Return the sorted columns that a chunk will read, and the chunk in those alone."""
        X = table.X
        if not table.lazy:
            return np.arange(X.shape[1]), table
        others = self.seen[_FIRST_COLUMN : self.count]
        if (n_others := len(others)) > (size := max(_LEAST_TURN, X.nnz // 32)):
            others = others.take(self.turn + np.arange(size), mode="wrap")
            self.turn = (self.turn + size) % n_others
        if not (n_others or X.nnz):
            others = np.zeros(1, np.int64)  # A table needs a column.
        wanted = np.concatenate([X.indices[: X.nnz], others], dtype=X.indices.dtype)
        columns, ranks = _ranked(wanted, X.shape[1])  # Rows whose columns are in order step faster.
        chunk = csr_of(X.data, ranks[: X.nnz], X.indptr, len(columns))
        return columns, Table(chunk, table.weights, lazy=True)

    def read(self, columns: Array, memory: Memory, model: Model) -> tuple[Memory, Model]:
        """Return the memory of these columns, and bring their model up to date."""
        places = np.append(self.places.take(columns), _INTERCEPT)
        fields = self.records.take(places, axis=0).T
        own, zeros = fields[:, :-1], np.zeros(len(columns))
        missed = memory["summary"]["weight"] - own[_WEIGHT]
        moments = Moments(0, own[_WEIGHT], *own[:_WEIGHT]).then(
            Moments(0, missed, zeros, zeros, zeros, own[_WEIGHT - 1] * (missed == 0))
        )
        narrow: Memory = memory | {
            "summary": memory["summary"] | {name: getattr(moments, name) for name in _STATISTICS},
            "owed": (self.clock - fields[_CLOCK]) * (places > 0),
            "unread": max(self.count - 1 - np.count_nonzero(places), 0),
        }
        first = _STATE
        for name, shape in self.shapes.items():
            narrow[name] = fields[first : first + prod(shape)].reshape(*shape, len(places))
            first += prod(shape)
        coef = model.coef
        if (lead := narrow.pop("lead", None)) is not None:
            narrow["iterate"] = coef + lead[:, :-1], model.intercept + lead[:, -1]
            missed_share = 1 - own[_AVERAGED] / memory["counts"]["averaged"]
            coef = coef + lead[:, :-1] * missed_share
            narrow["missed_steps"] = memory["counts"]["averaged"] - fields[_AVERAGED]
        return narrow, Model(coef, model.intercept)

    def write(
        self,
        columns: Array,
        memory: Memory,
        model: Model,
        journal: Journal,
        within: Array | None = None,
    ) -> Memory:
        """Record `columns`, which are `within` those of the memory and the model.

        Return the memory with this ledger in place of its columns.
        """
        summary, n = memory["summary"], model.coef.shape[1]
        parts = {name: memory[name] for name in ("carried", "responses")}
        if memory["iterate"] is not None:  # how far the parameters are ahead of their average
            parts["lead"] = np.column_stack(memory["iterate"]) - np.column_stack(model)
        parts = {name: part[..., : n + 1] for name, part in parts.items() if part is not None}
        self._lay_out(memory["layout"], {name: part.shape[:-1] for name, part in parts.items()})
        records = np.zeros((n + 1, self.records.shape[1]))
        for field, name in enumerate(_STATISTICS):
            records[:n, field] = summary[name]
        records[:, _WEIGHT:_STATE] = summary["weight"], self.clock, memory["counts"]["averaged"]
        if parts:
            records[:, _STATE:] = np.vstack([part.reshape(-1, n + 1) for part in parts.values()]).T
        if within is not None:
            records = records[np.append(within, n)]
        places = self._place(columns, journal)
        journal.overwrite(self.records, places, records)
        return memory | {
            "summary": {name: part for name, part in summary.items() if name not in _STATISTICS},
            "ledger": vars(self),
            **dict.fromkeys(("carried", "responses", "iterate")),
        }

    def _lay_out(self, layout: Any, shapes: dict[str, tuple[int, ...]]) -> None:
        """Make room for the rule's state. That of another rule is dropped."""
        if (layout, shapes) == (self.layout, self.shapes):
            return
        kept = _STATE
        for (name, shape), other in zip(shapes.items(), self.shapes.items(), strict=False):
            kept += prod(shape) * (layout == self.layout and (name, shape) == other)
        records = np.zeros((len(self.records), _STATE + sum(map(prod, shapes.values()))))
        records[:, :kept] = self.records[:, :kept]
        self.records, self.layout, self.shapes = records, layout, shapes

    def _place(self, columns: Array, journal: Journal) -> Array:
        """Return the places of these columns' records, then the intercept's. New ones get one."""
        places = self.places.take(columns)
        new = np.flatnonzero(places == 0)
        first, self.count = self.count, self.count + len(new)
        if self.count > len(self.seen):
            size = min(2 * self.count, len(self.places) + _FIRST_COLUMN)
            seen, records = np.zeros(size, np.int64), np.zeros((size, self.records.shape[1]))
            seen[:first], records[:first] = self.seen[:first], self.records[:first]
            self.seen, self.records = seen, records
        places[new] = np.arange(first, self.count)
        self.seen[first : self.count] = columns[new]
        journal.overwrite(self.places, columns[new], places[new])
        return np.append(places, _INTERCEPT)


def _ranked(columns: Array, width: int) -> tuple[Array, Array]:
    """Return what ``np.unique(columns, return_inverse=True)`` does, but faster."""
    if width <= 4 * len(columns):  # A table of all the columns costs no more than the chunk.
        is_stored = np.zeros(width, bool)
        is_stored[columns] = True
        return np.flatnonzero(is_stored), (is_stored.cumsum(dtype=columns.dtype) - 1).take(columns)
    # Each column carries its position in its low bits, since a sort is faster than an argsort.
    bits = len(columns).bit_length()
    keys = columns.astype(np.int64) << bits | np.arange(len(columns))
    keys.sort()
    ordered, ranks = keys >> bits, np.empty_like(columns)
    is_first = np.append(True, ordered[1:] != ordered[:-1])
    ranks[keys & ((1 << bits) - 1)] = is_first.cumsum(dtype=columns.dtype) - 1
    return ordered.compress(is_first), ranks
