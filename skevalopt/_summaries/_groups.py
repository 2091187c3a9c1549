"""Metrics that are a mean of one value a group, such as a user or a query."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.factorize import as_groups, number_rows
from skevalopt._summaries._protocol import Statistic, Summary
from skevalopt._summaries._ranking import LevelRange, map_ranges, rank
from skevalopt._summaries._routing import ordered_by
from skevalopt._summaries._rows import Rows
from skevalopt._summaries._shards import MemoryShard, Shards, with_unit_weights
from skevalopt._summaries._sums import RowLoss


def _as_it_is(_: Any, values: Floats) -> Floats:
    return values


@dataclass(frozen=True)
class PerGroup(RowLoss):
    """The mean of `formula` over the groups that define it, by their weight or equally.

    `collapse` turns the rows into one row a group, and this summary then reads those. Whether a
    group counts must not depend on the predictions.
    """

    loss: Any = _as_it_is
    is_rate: bool = True
    inner: Any = None
    formula: Any = None
    by_weight: bool = True
    needs = "whole_groups"

    def collapse(self, shards: Shards, keys: Sequence[str]) -> Shards:
        """Take shards ordered by cluster. The groups' values replace the predictions in `keys`."""
        large: list[Any] = [None] * len(shards)
        for run in shards.ties:
            large[run[0]] = self._collapse_large(shards.select(run), keys)
        kept = sorted(set(range(len(shards))).difference(*(run[1:] for run in shards.ties)))
        return shards.select(kept).transform(
            lambda rows, one: one or self.collapse_rows(rows, keys), [large[i] for i in kept]
        )

    def collapse_rows(self, rows: Rows, keys: Sequence[str]) -> Rows:
        """Like `collapse`, for whole groups in memory."""
        codes, firsts, bounds = rows.clusters()
        table = self.table(rows, codes, keys)
        return self._as_rows(table, keys, rows.columns["cluster"][firsts], bounds)

    def table(self, rows: Rows, groups: Array, keys: Sequence[str]) -> Floats:
        """Return the groups' weights, then their values for each key, by ascending group number."""
        names = rows.columns.keys() & {"truth", "weight", *keys}
        columns = {name: np.ascontiguousarray(rows.columns[name]) for name in names}
        # A sort brings many small groups together faster than placing each row would. It carries a
        # flag and one number, which saves fetching the rows from memory if those are all of them.
        is_carried = len(columns) == 2 and rows.truth.dtype == bool
        order = rank(
            rows.truth, 1, groups, columns[keys[0]] if is_carried else None, not is_carried
        )

        def measure(run: Rows) -> Floats:
            own = [run.having({"predicted": run.columns[key]}) for key in keys]
            return np.vstack([_weight(run), *(self.inner.value(x, self.formula) for x in own)])

        def of_range(part: LevelRange) -> Floats:
            cells = part.entries.cells(0)
            bounds = np.r_[0, np.flatnonzero((cells[1:] ^ cells[:-1]) > 1) + 1, len(cells)]
            if is_carried:
                own = {"truth": cells.astype(np.uint8) & 1, keys[0]: order.weights[part.row_slice]}
            else:
                own = {name: column.take(order.rows_of(part)) for name, column in columns.items()}
            return np.hstack(Rows(own, bounds).map_runs(measure))

        return np.hstack(map_ranges(of_range, order.ranges))[:, ::-1]

    def shares(self, table: Floats) -> Floats:
        """Return how much each group counts."""
        return np.where(np.isnan(table[1]), 0, table[0] if self.by_weight else 1.0)

    def _collapse_large(self, shards: Shards, keys: Sequence[str]) -> Rows:
        """Measure one group that fills several shards."""
        inner: Summary = self.inner
        table = [shards.total(_weight)]
        for key in keys:
            own = shards.transform(partial(_predicting, key))
            with ordered_by(own, "predicted") as ordered:
                table.append(inner.read(inner.of(ordered, [self.formula]), self.formula))
        cluster = next(shards.select([0]).collect(lambda rows: rows.columns["cluster"][:1]))
        return self._as_rows(np.vstack(table), keys, cluster, None)

    def _as_rows(self, table: Floats, keys: Sequence[str], clusters: Any, bounds: Any) -> Rows:
        values = dict(zip(keys, np.nan_to_num(np.ascontiguousarray(table[1:])), strict=True))
        return Rows(
            {"cluster": clusters, "weight": self.shares(table), "weight sum": table[0], **values},
            bounds,
        )


def group_mean(bound: Statistic, groups: Any, sample_weight: Any) -> tuple[float, int, int]:
    """Return the value of a `PerGroup` statistic, the number of groups left out, and of all."""
    summary: Any = bound.summary
    groups = as_groups(groups, len(bound.truth))
    (rows,) = with_unit_weights(MemoryShard(bound.rows(sample_weight)))[0].parts
    # The sort reads float64, so only integers that it holds exactly can serve as they are.
    if groups.dtype.kind not in "iu" or max(int(groups.max()), -int(groups.min())) > 2**53:
        groups = number_rows(groups, "groups")[0]
    table = summary.table(rows, groups, ["predicted"])
    kept = (shares := summary.shares(table)) > 0
    mean = np.average(table[1, kept], weights=shares[kept]) if kept.any() else np.nan
    return float(mean), int((~kept).sum()), len(kept)


def _weight(rows: Rows) -> Floats:
    return np.diff(rows.bounds) if rows.weights is None else rows.reduce(np.add, rows.weights)


def _predicting(key: str, rows: Rows) -> Rows:
    return rows.only(["truth", "weight"]).having({"predicted": rows.columns[key]})
