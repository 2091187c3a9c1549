"""From a long table's joined rows, one for each model, to one row with a column for each."""

from dataclasses import replace
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt.offline._libraries import pa, pc
from skevalopt.offline._read._batch import Batch
from skevalopt.offline._read._cells import differing
from skevalopt.offline._read._query._parcels import MODEL, Side
from skevalopt.offline._read._query._tally import Fault, Join, Tally


def widen(batch: Batch, keys: Array, join: Join, tally: Tally) -> tuple[Batch, Array]:
    """Return the wide rows, and which of the long rows' numbered `keys` they have."""
    schema, columns, long = join.schema, batch.columns, join.schema.long or 0
    sides = [Side(long, model) for model in join.manifest.models]
    codes = pc.index_in(columns[MODEL], pa.array(join.manifest.models)).fill_null(-1).to_numpy()
    is_first = np.diff(keys, prepend=-1) > 0
    # Each model's row for each key, or -1. In a ranked list, an item may have no model's row.
    rows = np.full((len(sides) + 1, np.count_nonzero(is_first)), -1, np.int32)
    rows[codes, is_first.cumsum() - 1] = np.arange(len(batch))
    keys, has = keys[is_first], rows >= 0
    if not schema.lists and not has[:-1].all():
        for code in range(1, len(sides)):
            for own, other in (0, code), (code, 0):
                fault = Fault("unmatched", sides[own], sides[other])
                tally.note(fault, columns, rows[own, has[own] & ~has[other]])
        is_whole = has[:-1].all(axis=0)
        rows, keys, has = rows[:, is_whole], keys[is_whole], has[:, is_whole]
    first = rows[has.argmax(axis=0), np.arange(len(keys))]
    own_names = schema.spec.roles.columns_of_model("")
    _compare_models(batch, rows[:-1], first, codes, join, tally)
    wide = {name: column.take(first) for name, column in columns.items() if name not in own_names}
    homes = dict(batch.homes)
    for code, (_, model) in enumerate(sides):
        taken = pa.array(rows[code], mask=~has[code])
        for name, new in schema.spec.roles.columns_of_model(model).items():
            wide[new], (places, stored) = columns[name].take(taken), batch.homes[name]
            wide[f"{places} {code}"] = columns[str(places)].take(
                np.where(has[code], rows[code], first)
            )
            homes[new] = f"{places} {code}", stored
    return replace(batch, row_numbers=range(len(keys)), columns=wide, homes=homes), keys


def _compare_models(
    batch: Batch, rows: Array, first: Array, codes: Array, join: Join, tally: Tally
) -> None:
    """The rows of one example must agree in all but the model's own columns."""
    schema, roles, models = join.schema, join.schema.spec.roles, join.manifest.models
    is_other = (rows >= 0) & (rows != first)
    others, firsts, long = (
        rows[is_other],
        np.broadcast_to(first, rows.shape)[is_other],
        schema.long or 0,
    )
    apart = {name for table in schema.tables[: schema.n_joined] for name in table.values}
    apart.difference_update(schema.tables[long].values)
    for name in (x for x in roles.values if x in batch.columns and x not in apart):
        if name in roles.columns_of_model(""):
            continue
        column = batch.columns[name]
        odd = differing(column.take(others), column.take(firsts), name == roles.label)
        if len(odd) and name in join.optional:
            tally.unsuited.add(name)
            continue
        expected = dict(zip(others[odd].tolist(), firsts[odd].tolist(), strict=True))

        def tell(row: int, column: Any = column, expected: dict[int, int] = expected) -> str:
            return f"has {column[row].as_py()!r:.40} against {column[expected[row]].as_py()!r:.40}"

        for code in np.unique(codes[others[odd]]).tolist():
            own = others[odd][codes[others[odd]] == code]
            sides = Side(long, models[code]), Side(long, models[codes[expected[own[0]]]])
            tally.note(Fault("disagrees", *sides, name), batch.columns, own, tell)
