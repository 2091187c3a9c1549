"""The mean area of each class against the rest, or against each other class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skevalopt._base.arrays import Floats
from skevalopt._summaries._counts import RARE_ROWS, RARE_SHARE
from skevalopt._summaries._protocol import Draws, Statistic, Summary
from skevalopt._summaries._rows import Rows
from skevalopt._summaries._shards import MemoryShard, Shards
from skevalopt._summaries._sweep import Sweep
from skevalopt._summaries._sweep_formulas import Area


@dataclass(frozen=True)
class ClassSweeps(Summary):
    """For one scope in memory, whose truth holds each row's column among the predictions.

    The estimate is left to the metric's function, so the state is only each class's weight.
    """

    pairwise: bool
    weighted: bool

    def of(self, shards: Shards, formulas: Sequence[Area]) -> Floats:
        return shards.total(lambda rows: np.bincount(rows.truth, rows.weights))

    def _sweeps(self, rows: Rows) -> Iterator[tuple[Sweep, Rows, Any]]:
        """Yield each sweep, its rows, and which of all the rows those are."""
        present = np.flatnonzero(np.bincount(rows.truth)).tolist()
        for own in present:
            column = rows.having({"predicted": np.ascontiguousarray(rows.predicted[:, own])})
            for other in [j for j in present if j != own] if self.pairwise else [None]:
                picked = slice(None) if other is None else np.isin(rows.truth, (own, other))
                yield Sweep(own), column if other is None else column.take(picked), picked

    def _share(self, positive: Any, negative: Any) -> Any:
        return positive + self.pairwise * negative if self.weighted else 1.0

    def slope(self, state: Floats, formula: Area, classical: Any) -> Area:
        return formula

    def influence(self, rows: Rows, slope: Area) -> Floats:
        (out, in_shares), sums = np.zeros((2, rows.size)), np.zeros(2)
        for sweep, own, picked in self._sweeps(rows):
            own.sorts_with_rows = True
            state = sweep.of(MemoryShard(own), [slope])
            if not (share := self._share(*state.totals)):
                continue
            sums += share, share * (area := sweep.read(state, slope))
            out[picked] += share * sweep.influence(own, sweep.slope(state, slope, False))
            if self.weighted:  # A row also adds to its area's share.
                counted = ((own.truth == sweep.positive) | self.pairwise) * own.columns.get(
                    "weight", 1
                )
                out[picked] += counted * area
                in_shares[picked] += counted
        return (out - in_shares * sums[1] / sums[0]) / sums[0]

    def count_rare_classes(self, state: Floats, statistic: Statistic, row: Floats) -> Any:
        weights = state[state > 0]
        is_rare = weights < (RARE_ROWS - 0.5) * row
        share = np.average(is_rare, weights=weights if self.weighted else None)
        return is_rare.sum() * (share > RARE_SHARE)

    def support(self, state: Any, statistic: Statistic, unit_weight: Floats) -> Floats:
        return state[state > 0].min() / unit_weight

    def replicates(self, shards: Shards, state: Any, formula: Area, draws: Draws) -> Floats:
        (rows,), sums, total = shards.parts, np.zeros(draws.count), 0
        for sweep, own, _ in self._sweeps(rows.having({"unit": rows.units()})):
            totals = sweep.sorted_draws(draws, own).totals(None, formula.looks_below)
            share = self._share(*totals[:2])
            sums += np.where(share == 0, 0, share * np.minimum(1, formula.of_totals(*totals)))
            total += share
        return np.divide(sums, total)
