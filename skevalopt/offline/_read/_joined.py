"""What comes of a join: its rows and the account of them, or an error with counts and examples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from skevalopt.offline._read._batch import ROW_BITS, Batch, ReadRows
from skevalopt.offline._read._matching import Example, Join, Tally
from skevalopt.offline._read._parcels import Manifest, Side, check_models, stacked
from skevalopt.offline._read._reading import ReadStats
from skevalopt.offline._request import Request

_FAULTS_SHOWN = 4


def check_kept(read_stats: ReadStats, request: Request, table: str = "The log") -> None:
    """Refuse a table of which no row is left."""
    read_stats.check()
    if not read_stats.n_read:
        raise ValueError(f"{table} has no rows; check the files.")
    if not read_stats.n_kept:
        raise ValueError(
            f"{table} has {read_stats.n_read:,} rows, and where={request.where!r:.200} keeps none "
            "of them; check its values and their case."
        )


def plan_join(request: Request, manifest: Manifest) -> Join:
    """Check what was read, before any of it is joined."""
    for position in range(len(request.inputs)):
        read_stats = manifest.table_stats.get(position, ReadStats())
        check_kept(read_stats, request, _upper(_name(request, Side(position))))
    check_models(manifest, request)
    request.of_joined_rows([side.model for side in manifest.sides if side.model])
    return Join(request, manifest.sides, manifest.key_types(request.on))


@dataclass(frozen=True)
class Account:
    """The joined log's request, and what became of the rows on the way."""

    request: Request
    read_stats: ReadStats  # Of the log itself.
    dropped: tuple[tuple[str, int, int], ...] = ()  # Each table, its unmatched rows and its rows.
    rows_each: int = 1  # The log's rows in a joined one.


def account_for(request: Request, read: ReadStats, joined: Account | None, n_rows: int) -> Account:
    """Return the account once the rows, joined or not, were `read`. Refuse a log with none."""
    check_kept(read, request)
    if not n_rows:
        counts = request.count or request.out_of
        raise ValueError(f"The counts in {counts!r} are all zero, so the log stands for no rows.")
    if joined is None:
        return Account(request, read)
    n_left_out = joined.rows_each * (read.n_read - read.n_kept)
    return replace(joined, read_stats=joined.read_stats + ReadStats(0, -n_left_out, read.notes))


def settle(join: Join, manifest: Manifest, tally: Tally) -> Account:
    """Refuse a join with faults."""
    request, sides = join.request, join.sides
    for kind, remedy in {
        "repeated": "Remove the copies, or name more columns in on (--on)."
        + " For a row a model, pass model_column (--model-column)." * (not request.model_column),
        "disagrees": "Correct those rows, or name more columns in on (--on).",
        "unmatched": "Check the keys, or leave such rows out with unmatched='drop' (--unmatched "
        "drop)."
        if tally.n_joined
        else "No row is left; check that the tables write their keys in the same way.",
    }.items():
        faults = sorted(fault for fault in tally.faults if fault[0] == kind)
        if faults and (kind != "unmatched" or request.unmatched == "error" or not tally.n_joined):
            told = [_tell(join, manifest, x, *tally.faults[x]) for x in faults[:_FAULTS_SHOWN]]
            more = [f"There are {len(faults) - len(told):,} more such."] * (len(faults) > len(told))
            raise ValueError(" ".join([*told, *more, remedy]))
    rows_each = sum(side.table == 0 for side in sides)
    notes = {
        k: v for read_stats in manifest.table_stats.values() for k, v in read_stats.notes.items()
    }
    n_kept = manifest.table_stats[0].n_kept - rows_each * tally.n_excused
    read_stats = ReadStats(manifest.table_stats[0].n_read, n_kept if tally.n_joined else 0, notes)
    check_kept(read_stats, request)
    # A row whose partner has no partner of its own in a third table goes too.
    n_lost = manifest.size(sides[0]) - tally.n_excused - tally.n_joined
    dropped = []
    for side in sides:
        lonely, lacking = (
            tally.faults.get(("unmatched", *pair, ""), (0,))[0]
            for pair in ((side, sides[0]), (sides[0], side))
        )
        if count := lonely + n_lost - lacking:
            dropped.append((_name(request, side), count, count + tally.n_joined))
    models = [side.model for side in sides if side.model]
    explore = tuple(name for name in request.explore if name not in tally.per_model)
    request = replace(request, explore=explore)
    return Account(request.of_joined_rows(models), read_stats, tuple(dropped), rows_each)


def _name(request: Request, side: Side) -> str:
    table = request.inputs[side.table].name
    if side.model:
        return f"the model {side.model!r}"
    return "the log" if table is None else f"the table {table!r}"


def _upper(text: str) -> str:
    return text[0].upper() + text[1:]


def _tell(join: Join, manifest: Manifest, fault: Any, count: int, examples: list[Example]) -> str:
    kind, side, other, column = fault
    own, partner = _name(join.request, side), _name(join.request, other)

    def show(place: int, key: tuple[Any, ...], words: str) -> str:
        origin, row = divmod(place, 1 << ROW_BITS)
        values = (repr(x) if isinstance(x, (str, bytes)) else str(x) for x in key)
        named = ", ".join(f"{x}={y:.60}" for x, y in zip(join.request.on, values, strict=True))
        return f"{named}{words and ' '}{words} ({manifest.origins[origin]}, row {row})"

    shown, size = "; ".join(show(*example) for example in examples), manifest.size(side)
    if kind == "repeated":
        keys = "1 key repeats" if count == 1 else f"{count:,} keys repeat"
        return f"{keys} among the {size:,} rows of {own}: {shown}."
    rows = f"{count:,} of the {size:,} rows of {own}"
    if kind == "unmatched":
        return f"{rows} {'has' if count == 1 else 'have'} no partner in {partner}: {shown}."
    return f"{rows} disagree{'s' * (count == 1)} with {partner} in {column!r}: {shown}."


@dataclass(frozen=True)
class Provenance:
    """Makes batches of joined rows, which still know where each value came from."""

    homes: dict[str, tuple[str, str]]
    origins: Sequence[str]
    order: str  # The column that puts the rows in the log's order.
    untyped: frozenset[str]

    @classmethod
    def of(cls, join: Join, manifest: Manifest) -> "Provenance":
        request = join.request
        homes = {
            new: (join.place_name(side), request.inputs[side.table].columns[request.column_of(x)])
            for side in join.sides
            for x, new in join.names(side).items()
        }
        origins = [manifest.origins.get(i, "") for i in range(max(manifest.origins) + 1)]
        return cls(homes, origins, join.place_name(join.sides[0]), frozenset(manifest.untyped))

    def piece(self, tables: Sequence[Any]) -> ReadRows:
        """Return tables whose rows are each in order as one piece in order."""
        rows = stacked(tables)
        if tables[1:]:
            rows = rows.take(rows[self.order].to_numpy().argsort(kind="stable"))
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        batch = Batch("the joined rows", range(len(rows)), columns, untyped=self.untyped)
        return ReadRows(replace(batch, homes=self.homes, origins=self.origins))
