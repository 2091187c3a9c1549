"""The rows of tables that are to be joined, in parcels that can be stored, sent and dealt out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._summaries import group_rows
from skevalopt.offline._libraries import pa
from skevalopt.offline._names import list_names, natural_order
from skevalopt.offline._read._batch import ROW_BITS, Batch, Piece
from skevalopt.offline._read._identity import name_key, spelled
from skevalopt.offline._read._keys import as_type, common_type, read_key
from skevalopt.offline._read._periods import read_periods
from skevalopt.offline._read._probabilities import as_lists
from skevalopt.offline._read._reading import Batches, ReadStats
from skevalopt.offline._read._values import (
    is_text,
    read_names,
    refuse_missing,
    without_missing_words,
)
from skevalopt.offline._request import Request

MAX_MODELS = 1000
PLACE = "\0place"  # No name of the user's.

# DuckDB's hash table, the pairs that it finds, and their order.
_JOIN_BYTES_A_ROW = 48
_SHORT_DICTIONARY = 1000


class Side(NamedTuple):
    """One of the tables, or of a long table the rows of one model."""

    table: int
    model: str = ""


class Parcel(NamedTuple):
    """Some rows of one side, with their keys and their places."""

    side: Side
    rows: Any

    @property
    def cost(self) -> int:
        """The bytes that joining it takes: its columns before and after, and the work."""
        return 2 * self.rows.nbytes + _JOIN_BYTES_A_ROW * len(self.rows)


def key_name(position: int) -> str:
    """Return the name of a key's column in a parcel."""
    return f"\0key{position}"


@dataclass
class Manifest:
    """What the parcels hold."""

    table_stats: dict[int, ReadStats] = field(default_factory=dict)  # By table.
    origins: dict[int, str] = field(default_factory=dict)
    runs: dict[Side, list[tuple[int, int]]] = field(default_factory=dict)  # First place, and size.
    forms: set[tuple[str, str]] = field(default_factory=set)  # Of each key.
    # By key and what it holds: a type and where it was seen.
    types: dict[tuple[str, str], str] = field(default_factory=dict)
    cost: int = 0
    untyped: set[str] = field(default_factory=set)  # Explored columns that may hold numbers.

    def __add__(self, other: "Manifest") -> "Manifest":
        return Manifest(
            {
                table: self.table_stats.get(table, ReadStats())
                + other.table_stats.get(table, ReadStats())
                for table in self.table_stats | other.table_stats
            },
            self.origins | other.origins,
            {x: self.runs.get(x, []) + other.runs.get(x, []) for x in self.runs | other.runs},
            self.forms | other.forms,
            self.types | other.types | self.types,
            self.cost + other.cost,
            self.untyped | other.untyped,
        )

    @property
    def sides(self) -> list[Side]:
        """The first one sets the order of the joined rows."""
        return sorted(self.runs, key=lambda side: (side.table, natural_order(side.model)))

    def size(self, side: Side) -> int:
        return sum(size for _, size in self.runs[side])

    def key_types(self, on: Sequence[str]) -> list[Any]:
        """Return each key's common type, or refuse keys that hold different things."""
        for name in on:
            if (seen := [x for (key, _), x in self.types.items() if key == name])[1:]:
                raise ValueError(
                    f"The key {name!r} has different types: {' but '.join(seen[:2])}. Store it in "
                    "one type, since 7 may or may not be meant by '007'."
                )
        return [common_type({form for key, form in self.forms if key == name}) for name in on]

    def boundaries(self, n_parts: int) -> Array:
        """Return places that cut the first side's rows into about this many even runs."""
        firsts, sizes = np.array(sorted(self.runs[self.sides[0]])).T
        parts = (sizes.cumsum() - sizes) * n_parts // sizes.sum()
        return firsts[1:][np.diff(parts) > 0]


def gather(
    pieces: Sequence[Piece],
    request: Request,
    position: int,
    max_rows: int,
    manifest: Manifest,
    first_origin: int = 0,
) -> Iterator[Parcel]:
    """Yield the rows of one table that meet its condition, and note them in the manifest."""
    table, origin = request.inputs[position], first_origin + len(manifest.origins) - 1
    origin_name = None
    with closing(Batches(pieces, request, max_rows, table)) as batches:
        for batch in batches:
            if batch.origin != origin_name:
                manifest.origins[origin := origin + 1] = origin_name = batch.origin
            columns = _keys(batch, request, manifest) | _values(batch, request, table.columns)
            batches.read_stats.notes |= batch.notes
            explored = (name for name in request.explore if name in table.columns)
            manifest.untyped.update(
                name
                for name in explored
                if batch.is_delimited or table.columns[name] in batch.untyped
            )
            numbers, base = batch.row_numbers, origin << ROW_BITS
            if isinstance(numbers, range):
                columns[PLACE] = np.arange(base + numbers.start, base + numbers.stop)
            else:
                columns[PLACE] = np.add(numbers, base)
            rows = pa.table(columns)
            for model, own in _by_model(batch, rows, table.columns.get(request.model_column)):
                parcel = Parcel(Side(position, model), own)
                manifest.runs.setdefault(parcel.side, []).append((own[PLACE][0].as_py(), len(own)))
                manifest.cost += parcel.cost
                check_models(manifest, request)
                yield parcel
        manifest.table_stats[position] = batches.read_stats


def check_models(manifest: Manifest, request: Request) -> None:
    """Refuse a model column that is likely something else."""
    if len(manifest.runs) > MAX_MODELS + len(request.inputs) - 1:
        models = list_names([side.model for side in manifest.runs if side.model][:3])
        raise ValueError(
            f"model_column={request.model_column!r} names more than {MAX_MODELS:,} models, such as "
            f"{models}, which is the limit; choose some with where (--where)."
        )


def _keys(batch: Batch, request: Request, manifest: Manifest) -> dict[str, Any]:
    keys = {}
    for position, name in enumerate(request.on):
        keys[key_name(position)], form, holds = read_key(batch, name)
        manifest.forms.add((name, form))
        if holds:
            column = batch.columns[name]
            seen = f"{column.type} in {batch.origin}, as in {column[0].as_py()!r:.40},"
            manifest.types.setdefault((name, holds), seen.rstrip(","))
    return keys


def _values(batch: Batch, request: Request, stored: dict[Any, str]) -> dict[str, Any]:
    """Values are checked after the join, since those of rows that are left out do not matter."""
    lists = {own.columns[0] for own in request.probabilities.values() if not own.columns[1:]}
    outcomes, columns = (request.label, *request.predictions), {}
    for name in request.values:
        if (own := stored.get(request.column_of(name))) is None:
            continue
        column = batch.columns[own]
        if name in request.periods:
            column = read_periods(batch, own, request.periods[name][1], request.clock)
        elif name in lists:
            column = as_lists(batch, own)
            with suppress(pa.ArrowException):
                column = column.cast(pa.large_list(pa.float64()))
        elif name in outcomes and batch.is_delimited:
            column = without_missing_words(column)
        if name in (*request.scores, request.weight) and is_text(column):
            with suppress(pa.ArrowInvalid):
                column = column if name in request.dimensions else column.cast(pa.float64())
        # Each parcel would carry the whole of a long dictionary.
        if len(getattr(column, "dictionary", ())) > _SHORT_DICTIONARY:
            column = column.dictionary_decode()
        columns[name] = column.cast(pa.large_string()) if is_text(column) else column
    return columns


def _by_model(batch: Batch, rows: Any, name: str | None) -> Iterator[tuple[str, Any]]:
    if name is None:
        yield "", rows
        return
    codes, texts = read_names(batch, name)
    if None in texts:
        refuse_missing(batch, name, int(np.equal(texts, None).take(codes).argmax()))  # type: ignore
    for code, own in _split(rows, codes, len(texts)):
        yield name_key(str(texts[code])), own


def _split(rows: Any, parts: Array, n_parts: int) -> Iterator[tuple[int, Any]]:
    grouped, bounds = group_rows({"row": np.arange(len(rows))}, parts.astype(np.int32), n_parts)
    for part in np.flatnonzero(np.diff(bounds)).tolist():
        yield part, rows.take(grouped["row"][bounds[part] : bounds[part + 1]])


def deal(rows: Any, parts: Array, n_parts: int) -> Iterator[tuple[int, Any]]:
    """Yield each part that has rows, and those in their order."""
    return _split(rows.combine_chunks(), parts, n_parts) if n_parts > 1 else iter([(0, rows)])


def by_side(parcels: Iterable[Parcel], key_types: Sequence[Any]) -> dict[Side, Any]:
    """Return each side's rows as one table, with the keys in their common types."""
    found: dict[Side, list[Any]] = {}
    for side, rows in parcels:
        for position, kind in enumerate(key_types):
            key = pa.chunked_array([as_type(x, kind) for x in rows.column(position).chunks])
            rows = rows.set_column(position, key_name(position), key)
        found.setdefault(side, []).append(rows)
    return {side: stacked(found.pop(side)) for side in list(found)}


def stacked(tables: Sequence[Any]) -> Any:
    """Return the rows of several tables, in the same chunks."""
    names = tables[0].column_names
    chunks = ([chunk for table in tables for chunk in table[name].chunks] for name in names)
    return pa.table([pa.chunked_array(in_one_type(x)) for x in chunks], names)


def in_one_type(columns: list[Any]) -> list[Any]:
    """Files may give a column different types. It is then spelled out, which loses nothing."""
    kinds = Counter(column.type for column in columns if column.null_count < len(column))
    if len(kinds) > 1 and any("list" in str(kind) for kind in kinds):
        return [column.cast(pa.large_list(pa.large_string())) for column in columns]
    if len(kinds) > 1:
        return list(map(spelled, columns))
    kind = next(iter(kinds), columns[0].type)
    return [column if column.type == kind else pa.nulls(len(column), kind) for column in columns]
