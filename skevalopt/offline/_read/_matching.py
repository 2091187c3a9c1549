"""Joining rows that fit in memory, and finding what is wrong with them. DuckDB finds the pairs."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._base.config import thread_count
from skevalopt._base.threads import map_tasks
from skevalopt.offline._libraries import pa, pc
from skevalopt.offline._read._identity import class_key, name_keys, spelled
from skevalopt.offline._read._parcels import PLACE, Parcel, Side, by_side, in_one_type, key_name
from skevalopt.offline._read._sql import connect, fetch, interruptible, sandbox
from skevalopt.offline._read._values import is_bytes
from skevalopt.offline._request import Request

N_EXAMPLES = 3

_THREAD_ROWS = 1 << 17
_RUN_ROWS = 1 << 20

# What is wrong ("repeated", "unmatched" or "disagrees"), on which side, with which other side,
# and in which column.
Fault = tuple[str, Side, Side, str]
Example = tuple[int, tuple[Any, ...], str]  # A row's place, its key, and perhaps more words.


@dataclass
class Tally:
    """What joining found."""

    faults: dict[Fault, tuple[int, list[Example]]] = field(default_factory=dict)
    n_joined: int = 0
    n_excused: int = 0  # Rows of the first side whose partner `where` may have left out.
    # Columns of a long table that `explore` must leave out, since each model has its own values.
    per_model: set[str] = field(default_factory=set)

    def __add__(self, other: "Tally") -> "Tally":
        faults = dict(self.faults)
        for fault, (count, examples) in other.faults.items():
            known, earlier = faults.get(fault, (0, []))
            faults[fault] = known + count, sorted(earlier + examples)[:N_EXAMPLES]
        counts = self.n_joined + other.n_joined, self.n_excused + other.n_excused
        return Tally(faults, *counts, self.per_model | other.per_model)


@dataclass(frozen=True)
class Join:
    """What is needed to join any share of the keys."""

    request: Request
    sides: Sequence[Side]
    key_types: Sequence[Any]

    def place_name(self, side: Side) -> str:
        """Return the name of the joined column that has a side's places."""
        return f"{PLACE}{self.sides.index(side)}"

    def names(self, side: Side) -> dict[str, str]:
        """Return the joined name of each column that a side gives."""
        request = self.request
        stored = request.inputs[side.table].columns
        own = {name: name for name in request.values if request.column_of(name) in stored}
        if not side.model:
            return own
        shared = own if side == self._first_model else {}
        renamed = request.columns_of_model(side.model)
        return {name: name for name in shared if name not in renamed} | renamed

    @property
    def _first_model(self) -> Side | None:
        return next((side for side in self.sides if side.model), None)

    def match(self, parcels: Iterable[Parcel], *, is_final: bool = False) -> tuple[Any, Tally]:
        """Return the joined rows, in the first side's order; None if there are none.

        With `is_final` they are to be read as they are, and not stored or sent.
        """
        tables, tally = by_side(parcels, self.key_types), Tally()
        n_threads = min(
            thread_count(), 1 + max(map(len, tables.values()), default=0) // _THREAD_ROWS
        )
        own = sandbox() if n_threads == 1 else closing(connect(n_threads, keeps_order=False))
        with interruptible(), own as database:
            partners = self._find_partners(database, tables, tally)
        if tally.faults:
            return None, tally
        chosen = self._choose(tables, partners, tally)
        if not tally.n_joined:
            return None, tally
        self._compare_models(tables, chosen, tally)
        columns = {
            new: _take(tables[side][name], chosen[side])
            for side in self.sides
            for name, new in self.names(side).items()
        }
        if self.request.groups is None:  # The keys name the rows that decide a result.
            first = self.sides[0]
            names = map(key_name, range(len(self.key_types)))
            columns |= {name: _take(tables[first][name], chosen[first]) for name in names}
        for side, rows in chosen.items():
            places = tables[side][PLACE]
            if side == self.sides[0] or not is_final:
                places = _take(places, rows)
            else:  # Only a message needs these, so they are not gathered until then.
                places = pa.DictionaryArray.from_arrays(rows, places.combine_chunks(), safe=False)
            columns[self.place_name(side)] = places
        return pa.table(columns), tally

    def _find_partners(
        self, database: Any, tables: dict[Side, Any], tally: Tally
    ) -> dict[Side, Array]:
        """Return, for each row of the first side, its row in each other side or else -1."""
        first, *others = self.sides
        n_first = len(tables.get(first, ()))
        keys = ", ".join(f"key{position}" for position in range(len(self.key_types)))
        partners, in_doubt = {}, set(tables)
        for side in others:
            partners[side] = np.full(n_first, -1, np.int32)
            if not (n_first and side in tables):
                continue
            # Past this many pairs some key repeats, and there could be no end of them.
            most = min(n_first, len(tables[side]))
            pairs = self._query(
                database,
                f"SELECT a.row, b.row FROM a JOIN b USING ({keys}) LIMIT {most + 1}",
                a=tables[first],
                b=tables[side],
            )
            is_used = np.zeros(len(tables[side]), bool)
            map_tasks(partial(_mark, partners[side], is_used), pairs.to_batches())
            if len(pairs) == np.count_nonzero(partners[side] >= 0) == np.count_nonzero(is_used):
                in_doubt -= {x for x in (first, side) if len(tables[x]) == len(pairs)}
        for side in in_doubt:
            repeated = self._query(
                database,
                f"SELECT min(row) AS first, count(*) FROM a GROUP BY {keys} HAVING count(*) > 1 "
                "ORDER BY first",
                a=tables[side],
            )
            times = [f"{count:,} times" for count in repeated[1][:N_EXAMPLES].to_pylist()]
            self._note(tally, ("repeated", side, side, ""), tables, repeated[0].to_numpy(), times)
        return partners

    def _query(self, database: Any, query: str, **tables: Any) -> Any:
        for name, table in tables.items():
            keys = {f"key{i}": table.column(i) for i in range(len(self.key_types))}
            numbered = pa.table(keys | {"row": np.arange(len(table), dtype=np.int32)})
            # Each of DuckDB's threads takes a whole batch.
            database.register(name, pa.Table.from_batches(numbered.to_batches(_THREAD_ROWS)))
        return fetch(database, query)

    def _choose(
        self, tables: dict[Side, Any], partners: dict[Side, Array], tally: Tally
    ) -> dict[Side, Array | None]:
        """Return each side's joined rows, None for all in order, and note the unmatched ones."""
        first = self.sides[0]

        def excuses(lacking: Side, side: Side) -> bool:
            is_filtered = self.request.inputs[lacking.table].condition is not None
            return is_filtered and lacking.table != side.table

        is_excused = np.zeros(len(tables.get(first, ())), bool)
        is_joined = ~is_excused
        for side, rows in partners.items():
            is_joined &= rows >= 0
            if excuses(side, first):
                is_excused |= rows < 0
        tally.n_joined, tally.n_excused = map(int, map(np.count_nonzero, (is_joined, is_excused)))
        for side, rows in partners.items():
            lonely = np.flatnonzero((rows < 0) & ~is_excused)
            self._note(tally, ("unmatched", first, side, ""), tables, lonely)
            if not excuses(first, side) and len(tables.get(side, ())) > np.count_nonzero(rows >= 0):
                is_lonely = np.ones(len(tables[side]), bool)
                is_lonely[rows[rows >= 0]] = False
                self._note(tally, ("unmatched", side, first, ""), tables, np.flatnonzero(is_lonely))
        if is_joined.all():
            return {first: None, **partners}
        return {first: np.flatnonzero(is_joined), **{k: v[is_joined] for k, v in partners.items()}}

    def _compare_models(
        self, tables: dict[Side, Any], chosen: dict[Side, Array | None], tally: Tally
    ) -> None:
        """The rows of one example must agree in all but the model's own columns."""
        if (first := self._first_model) is None:
            return
        own, request = self.request.columns_of_model(first.model), self.request
        needed = replace(request, explore=()).values if request.explores_all else request.values
        for name in (name for name in self.names(first) if name not in own):
            expected = _take(tables[first][name], chosen[first]).combine_chunks()
            for side in (side for side in self.sides if side.model and side != first):
                found = _take(tables[side][name], chosen[side]).combine_chunks()
                if name not in needed:
                    is_odd = pa.types.is_nested(found.type) or is_bytes(found.type)
                    if is_odd or len(_differing(found, expected, False)):
                        tally.per_model.add(name)
                    continue
                rows = _differing(found, expected, name == request.label)
                words = [
                    f"has {found[row].as_py()!r:.40} against {expected[row].as_py()!r:.40}"
                    for row in rows[:N_EXAMPLES].tolist()
                ]
                places = np.take(chosen[side], rows)  # type: ignore[arg-type]
                self._note(tally, ("disagrees", side, first, name), tables, places, words)

    def _note(
        self, tally: Tally, fault: Fault, tables: dict[Side, Any], rows: Array, words: Any = ()
    ) -> None:
        if len(rows):
            shown = pa.concat_tables(
                tables[fault[1]].slice(x, 1) for x in rows[:N_EXAMPLES].tolist()
            )
            keys = (shown.column(i).to_pylist() for i in range(len(self.key_types)))
            places, words = shown[PLACE].to_pylist(), words or [""] * len(shown)
            examples = zip(places, zip(*keys, strict=True), words, strict=True)
            tally.faults[fault] = len(rows), sorted(examples)


def _mark(partners: Array, is_used: Array, pairs: Any) -> None:
    partners[pairs[0].to_numpy()] = (own := pairs[1].to_numpy())
    is_used[own] = True


def _take(column: Any, rows: Array | None) -> Any:
    if rows is None:
        return column
    runs = np.array_split(rows, 1 + len(rows) // _RUN_ROWS)
    return pa.chunked_array(map_tasks(column.combine_chunks().take, runs))


def _differing(first: Any, second: Any, are_classes: bool) -> Array:
    """Return the rows where two columns have different values, however those are written."""
    columns, rows = in_one_type([first, second]), np.arange(len(first))
    kind = getattr(columns[0].type, "value_type", columns[0].type)
    if (pa.types.is_primitive(kind) and not pa.types.is_null(kind)) or "string" in str(kind):
        is_same = pc.equal(*(x.cast(kind) for x in columns)).fill_null(False)
        rows = np.flatnonzero(~is_same.to_numpy(zero_copy_only=False))
    texts = [name_keys(spelled(column.take(rows)).fill_null("")) for column in columns]
    if are_classes:
        coded = [text.dictionary_encode() for text in texts]
        keys = [pa.array(map(class_key, x.dictionary.to_pylist()), pa.string()) for x in coded]
        texts = [key.take(x.indices) for key, x in zip(keys, coded, strict=True)]
    return rows[pc.not_equal(*texts).to_numpy(zero_copy_only=False)]
