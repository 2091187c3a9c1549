"""Metrics that are a mean of one value a group, such as a user or a query."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from skevalopt._base.arrays import Floats
from skevalopt._summaries._protocol import Summary
from skevalopt._summaries._routing import ordered_by
from skevalopt._summaries._rows import Rows, group_rows
from skevalopt._summaries._shards import Shards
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
        groups = Rows(
            *group_rows(rows.only(["truth", "weight", *keys]).columns, codes, len(firsts))
        )

        def measure(run: Rows) -> Floats:
            own = [run.having({"predicted": run.columns[key]}) for key in keys]
            return np.vstack([_weight(run), *(self.inner.value(x, self.formula) for x in own)])

        table = np.concatenate(groups.map_runs(measure), axis=1)
        return self._as_rows(table, keys, rows.columns["cluster"][firsts], bounds)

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
        weights = np.where(np.isnan(table[1]), 0, table[0] if self.by_weight else 1.0)
        values = dict(zip(keys, np.nan_to_num(table[1:]), strict=True))
        return Rows(
            {"cluster": clusters, "weight": weights, "weight sum": table[0], **values}, bounds
        )


def _weight(rows: Rows) -> Floats:
    return np.diff(rows.bounds) if rows.weights is None else rows.reduce(np.add, rows.weights)


def _predicting(key: str, rows: Rows) -> Rows:
    return rows.only(["truth", "weight"]).having({"predicted": rows.columns[key]})
