"""What becomes of each row of the outer join: it is kept, left out by ``where``, or unmatched."""

from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt.offline._read._batch import Batch
from skevalopt.offline._read._query._computing import meets, with_names
from skevalopt.offline._read._query._database import number_runs
from skevalopt.offline._read._query._parcels import MODEL, Side, key_name, place_name
from skevalopt.offline._read._query._ranked import RankedLists
from skevalopt.offline._read._query._tally import ABSENT, REMOVED, Fault, Join, Tally
from skevalopt.offline._read._query._widening import widen
from skevalopt.offline._read._schema import Schema


def match(columns: dict[str, Any], join: Join, tally: Tally) -> Batch | None:
    """Return the joined rows among those of the query, which has each key's rows side by side."""
    schema, n_rows = join.schema, len(columns[place_name(0)])
    main, n_tables = range(schema.n_joined), len(schema.tables)
    places = [columns[place_name(i)].fill_null(ABSENT).to_numpy() for i in range(n_tables)]
    has = [own >= 0 for own in places]
    is_left_out = np.logical_or.reduce([own == REMOVED for own in places])
    lacks = {table: ~has[table] for table in main}
    if lists := schema.lists and RankedLists(columns, places, join):
        lacks, is_left_out = lists.unmatched(), is_left_out | lists.left_out()
    is_whole = ~np.logical_or.reduce(list(lacks.values()))
    for lookup in range(len(main), n_tables):
        lacks[lookup] = is_whole & ~has[lookup] & _has_key(schema, has, lookup)
    is_wanted = ~np.logical_or.reduce([is_left_out, *lacks.values()])
    if lists:
        columns = lists.filled(is_wanted, tally)

    keys = None
    if schema.long is not None:
        keys = number_runs([columns[key_name(i)] for i in range(len(schema.spec.on))])
    # The other tables' rows stand beside each model's, and count once.
    is_first = np.True_ if keys is None else np.diff(keys, prepend=-1) > 0
    counts = [has[table] if table == schema.long else has[table] & is_first for table in main]
    if not is_wanted.all():
        _note_unmatched(columns, counts, {k: v & ~is_left_out for k, v in lacks.items()}, tally)

    batch = Batch("the joined rows", range(n_rows), columns, homes=join.homes, origins=join.origins)
    batch, is_used = batch.filter(is_wanted), is_wanted.copy()
    if schema.joined.condition:
        is_used[is_wanted] = is_kept = meets(batch, schema.joined.condition)
        batch, is_left_out = batch.filter(is_kept), is_left_out | (is_wanted & ~is_used)
    if len(batch):
        batch = with_names(batch, schema.joined, schema)
    if keys is not None:
        is_left_out = (np.bincount(keys, ~is_left_out) == 0)[keys]
        is_joined = np.zeros(keys[-1] + 1, bool)
        if len(batch):
            batch, joined = widen(batch, keys[is_used], join, tally)
            is_joined[joined] = True
        is_used = is_joined[keys]
    for table, own in enumerate(counts):
        models = columns[MODEL] if table == schema.long else None
        tally.count(table, own & is_used, own & ~is_used & ~is_left_out, models)
    tally.n_joined += len(batch)
    tally.notes |= batch.notes
    return batch


def _has_key(schema: Schema, has: list[Array], lookup: int) -> Array:
    """Say which rows are in the tables that give a lookup's key. A ranked item need not be."""
    main = schema.tables[: schema.n_joined]
    owners = (
        [has[i] for i, x in enumerate(main) if key in x.keys] for key in schema.tables[lookup].keys
    )
    return np.logical_and.reduce([np.logical_or.reduce(own) for own in owners])


def _note_unmatched(
    columns: dict[str, Any], counts: list[Array], lacks: dict[int, Array], tally: Tally
) -> None:
    """Each table's rows are held against the log, and the log's against each table."""
    for other, is_lacking in lacks.items():
        is_open = is_lacking & ~lacks[0] if other else is_lacking
        for table, is_own in enumerate(counts):
            rows = np.flatnonzero(is_open & is_own)
            tally.note(Fault("unmatched", Side(table), Side(other)), columns, rows)
            is_open = is_open & ~is_own if other else is_open
