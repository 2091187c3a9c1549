"""One outer join of all the tables, which DuckDB runs, as batches of the rows that it keeps.

Each row of its result has a place in every table: null where the table lacks the key, and `REMOVED`
where `where` took the key out. `_matching.py` reads from those what becomes of the row.
"""

from collections.abc import Generator, Iterable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from skevalopt.offline._libraries import pa
from skevalopt.offline._read._batch import Batch
from skevalopt.offline._read._query._database import Database
from skevalopt.offline._read._query._matching import match
from skevalopt.offline._read._query._parcels import (
    LIST,
    MODEL,
    Parcel,
    Side,
    key_name,
    own_keys,
    place_name,
)
from skevalopt.offline._read._query._tally import REMOVED, Fault, Join, Tally
from skevalopt.offline._read._schema import Schema

# Sorting so few costs nothing, and a small join then gives the same last digits in every run.
_FEW_ROWS = 1 << 16
_FEWEST_ROWS, _FETCHED_ROWS, _MOST_ROWS = 1 << 12, 1 << 18, 1 << 20


def store(database: Database, parcels: Iterable[Parcel]) -> None:
    """Put parcels into the tables of a join."""
    for table, rows, is_removed in parcels:
        database.add(f"{'removed' if is_removed else 'kept'}{table}", rows)


def join_rows(
    database: Database, join: Join, limit: int, tally: Tally
) -> Generator[Batch, None, None]:
    """Yield the joined rows in any order until a fault shows, and note the faults in the tally."""
    schema, order = join.schema, []
    if schema.lists:
        order.append(LIST if schema.lists.key is None else key_name(schema.lists.key))
    if schema.long is not None:
        order += map(key_name, range(len(schema.spec.on)))
    tables = range(len(schema.tables))
    # A repeated key multiplies rows. Between two tables, the counts of rows show that in time.
    can_wait = len(tables) == schema.n_joined == 2 and not order
    if not can_wait and _note_repeats(database, join, tally, tables):
        return
    batch_rows = min(_MOST_ROWS, schema.spec.with_roles(join.roles).rows_within(limit) // 4)
    n_rows = max(_FEWEST_ROWS, min(_FETCHED_ROWS, batch_rows))
    if counts := join.manifest.sizes.values():  # A key of a long table has a row for each model.
        n_rows = min(_MOST_ROWS, n_rows * (sum(counts) // max(counts)))
    sizes = np.array([_count_keys(database, schema, table) for table in tables])
    n_found, n_absent = 0, np.zeros(len(tables), int)
    query, whole = _query(database, schema, order), order[:1] if schema.lists else order
    with closing(database.rows(query, n_rows, whole)) as found:
        for columns in found:
            n_found += len(columns[place_name(0)])
            n_absent += [columns[place_name(table)].null_count for table in tables]
            if can_wait and (n_found - n_absent > sizes).any():
                break
            batch = match(columns, join, tally)
            if batch and not tally.stops(schema.spec):
                starts = range(0, len(batch), batch_rows)
                yield from (batch.slice(start, start + batch_rows) for start in starts)
    if can_wait:  # Either a row came twice, or the key repeats where it has no partner.
        is_twice = (n_found - n_absent > sizes).any()
        _note_repeats(database, join, tally, [i for i in tables if is_twice or n_absent[1 - i]])


def _count_keys(database: Database, schema: Schema, table: int) -> int:
    """Return a table's rows in the join: the kept ones, and one for each key that has none left."""
    if database.sizes[f"removed{table}"]:
        keys = _names(own_keys(schema, table))
        database.create(
            f"gone{table}",
            f"SELECT DISTINCT {keys}, {REMOVED}::BIGINT AS {place_name(table)[1:]} "
            f"FROM removed{table} ANTI JOIN kept{table} USING ({keys})",
        )
    return database.sizes[f"kept{table}"] + database.sizes[f"gone{table}"]


def _names(names: Iterable[str]) -> str:
    return ", ".join(name[1:] for name in names)


def _query(database: Database, schema: Schema, order: list[str]) -> str:
    query = ""
    for table in range(len(schema.tables)):
        rows, keys = f"kept{table}", _names(own_keys(schema, table))
        if database.sizes[f"gone{table}"]:
            rows = f"(FROM {rows} UNION ALL BY NAME FROM gone{table})"
        kind = "FULL" if table < schema.n_joined else "LEFT"
        query += f" {kind} JOIN {rows} USING ({keys})" if table else f"FROM {rows}"
    if database.sizes.total() <= _FEW_ROWS:
        order = [*order, *map(place_name, range(schema.n_joined))]
    return f"{query} ORDER BY {_names(dict.fromkeys(order))}" if order else query


def _note_repeats(database: Database, join: Join, tally: Tally, tables: Iterable[int]) -> bool:
    """Note the keys that repeat in these tables, and say whether any do."""
    for table in tables:
        if not (keys := own_keys(join.schema, table)):
            continue
        names, place = _names(keys + [MODEL] * (table == join.schema.long)), place_name(table)
        query = (
            f"SELECT {names}, min({place[1:]}) AS {place[1:]}, count(*) AS times FROM kept{table} "
            f"GROUP BY {names} HAVING count(*) > 1"
        )
        for columns in database.rows(query, _MOST_ROWS):
            models = columns.get(MODEL, pa.repeat("", len(columns[place]))).dictionary_encode()
            for code, model in enumerate(models.dictionary.to_pylist()):
                side, rows = Side(table, model), np.flatnonzero(models.indices.to_numpy() == code)
                tally.note(Fault("repeated", side, side), columns, rows, partial(_times, columns))
    return any(fault.kind == "repeated" for fault in tally.faults)


def _times(columns: dict[str, Any], row: int) -> str:
    count = columns["\0times"][row].as_py()
    return f"{count:,} times"
