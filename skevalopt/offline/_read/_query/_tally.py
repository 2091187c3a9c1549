"""What a join is made of, and what it finds on the way."""

import itertools
import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, Literal, NamedTuple

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt.offline._read._query._parcels import Manifest, Side, key_name, place_name
from skevalopt.offline._read._schema import Schema
from skevalopt.offline._request import ReadSpec
from skevalopt.offline._roles import Roles

# The places of a key that a table lacks, and of one that `where` removed from it.
ABSENT, REMOVED = -2, -1

_N_EXAMPLES = 3

Example = tuple[int, tuple[Any, ...], str]  # A row's place, its key, and perhaps more words.


@dataclass(frozen=True)
class Join:
    """What is needed to join any share of the keys."""

    schema: Schema
    manifest: Manifest
    roles: Roles  # In the joined rows, where a long table's models have their own columns.

    def name(self, side: Side) -> str:
        if side.model:
            return f"the model {side.model!r}"
        return f"the table {self.schema.tables[side.table].name!r}" if side.table else "the log"

    @cached_property
    def homes(self) -> dict[str, tuple[str | None, str]]:
        """As in `Batch`."""
        found: dict[str, tuple[str | None, str]] = {"": (place_name(0), "")}
        for position, table in enumerate(self.schema.tables):
            found |= {x: (place_name(position), table.stored_name(x)) for x in table.values}
        return found

    @cached_property
    def origins(self) -> list[str]:
        return [self.manifest.origins.get(i, "") for i in range(max(self.manifest.origins) + 1)]

    @cached_property
    def optional(self) -> set[str]:
        """The columns that only ``explore=True`` asked for."""
        roles = self.schema.spec.roles
        return set(roles.explore if roles.explores_all else ()) - {
            *replace(roles, explore=()).values
        }


class Fault(NamedTuple):
    """What is wrong with some rows of one side, with which other side, and in which column."""

    kind: Literal["repeated", "unmatched", "disagrees"]
    side: Side
    other: Side
    column: str = ""

    @property
    def partner(self) -> int:
        """As in `key_name`, but perhaps the position of a table in `join`."""
        return max(self.side.table, self.other.table)


@dataclass
class Tally:
    """What joining found."""

    faults: dict[Fault, tuple[int, list[Example]]] = field(default_factory=dict)
    n_joined: int = 0
    used: Counter[Side] = field(default_factory=Counter)
    lost: Counter[Side] = field(default_factory=Counter)  # For want of a partner.
    # The columns that `explore` must leave out, since an example has no one value there.
    unsuited: set[str] = field(default_factory=set)
    notes: dict[str, str] = field(default_factory=dict)

    def __add__(self, other: "Tally") -> "Tally":
        counts = self.n_joined + other.n_joined, self.used + other.used, self.lost + other.lost
        total = Tally(
            dict(self.faults), *counts, self.unsuited | other.unsuited, other.notes | self.notes
        )
        for fault, found in other.faults.items():
            total._add(fault, *found)
        return total

    def _add(self, fault: Fault, count: int, examples: list[Example]) -> None:
        known, earlier = self.faults.get(fault, (0, []))
        first = sorted(earlier + examples, key=operator.itemgetter(0))[:_N_EXAMPLES]
        self.faults[fault] = known + count, first

    def note(
        self,
        fault: Fault,
        columns: dict[str, Any],
        rows: Array,
        tell: Callable[[int], str] = lambda _: "",
    ) -> None:
        """Count some of the columns' rows as a fault, and keep the first in their table."""
        if not len(rows):
            return
        places = columns[place_name(fault.side.table)].take(rows).to_numpy()
        partner = fault.partner if key_name(0, fault.partner) in columns else 0
        names = takewhile(columns.__contains__, (key_name(i, partner) for i in itertools.count()))
        keys = [columns[name] for name in names]
        first = np.argpartition(places, min(_N_EXAMPLES, len(rows)) - 1)[:_N_EXAMPLES]
        examples = [
            (int(place), tuple(key[row].as_py() for key in keys), tell(row))
            for place, row in zip(places[first], rows[first].tolist(), strict=True)
        ]
        self._add(fault, len(rows), examples)

    def count(self, table: int, is_used: Array, is_lost: Array, models: Any) -> None:
        """Count a table's rows, by their model if it is long."""
        for counts, marks in (self.used, is_used), (self.lost, is_lost):
            if models is None:
                counts[Side(table)] += int(np.count_nonzero(marks))
                continue
            for found in models.filter(marks).value_counts().to_pylist():
                counts[Side(table, found["values"])] += found["counts"]

    def stops(self, spec: ReadSpec) -> bool:
        """Say whether the join will be refused."""
        return any(x.kind != "unmatched" or spec.unmatched == "error" for x in self.faults)
