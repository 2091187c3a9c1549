"""The one sort, and the areas and gradients that read its levels.

A level is a distinct score with its positive and negative weight. Levels descend, and come in
consecutive ranges that know the weight above them, so each range can be read on its own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skevalopt._base.arrays import Array, as_array, as_numbers, check_finite
from skevalopt._base.reuse import reusable
from skevalopt._base.threads import CHUNK_ROWS, map_chunks, map_tasks
from skevalopt._kernels import ranking, sorting

BUCKET_ROWS = 1 << 14
_MAX_BUCKETS = 2048
_BUCKETS_PER_RANGE = 8
_SAMPLES_PER_BUCKET = 16
_EXACT_INTEGERS = 2**53

_Buckets = tuple[list[int], bool]  # Their bounds, and whether their scores are negative.
_Part = tuple[Any, float, float, int, slice]  # Levels, both weights, level count, rows.


class LevelRange(NamedTuple):
    """Consecutive levels, their weight, and the weight (`tp`, `fp`) of all levels above."""

    levels: Any
    positive: float
    negative: float
    tp: float
    fp: float
    level_slice: slice
    row_slice: slice

    def table(self) -> ranking.LevelTable:
        """Return the levels as arrays, which gradients need."""
        weights = np.empty((2, self.level_slice.stop - self.level_slice.start))
        self.levels.write(*weights)
        return ranking.LevelTable(*weights)


@dataclass(slots=True)
class Ranking:
    """Rows sorted by descending score. `rows` and `weights`, if kept, are in that order."""

    ranges: list[LevelRange]
    positive: float
    negative: float
    rows: Array | None = None
    weights: Array | None = None

    @property
    def n_levels(self) -> int:
        return self.ranges[-1].level_slice.stop

    def roc_auc(self) -> float:
        """Return the area under the ROC curve; NaN if a class has no weight."""
        if not (self.positive and self.negative):
            return math.nan
        scale = unit_scale(self.positive)
        return min(1.0, roc_area(self.ranges, scale) / (self.positive * scale * self.negative))

    def average_precision(self) -> float:
        """Return the mean precision at the positives; NaN if they have no weight."""
        return min(1.0, precision_area(self.ranges) / self.positive) if self.positive else math.nan


def unit_scale(total: float) -> float:
    """Return the power of two that brings `total` near 1: exact, and no product overflows."""
    return math.ldexp(1.0, -max(math.frexp(total)[1], -1000))


def roc_area(ranges: Sequence[LevelRange], scale: float) -> float:
    """Return the weight of the rightly ordered pairs whose negative is here, times `scale`."""
    return math.fsum(_map_ranges(lambda part: part.levels.roc_area(part.tp, scale), ranges))


def precision_area(ranges: Sequence[LevelRange]) -> float:
    """Return the sum of precision times weight over the positives here."""
    return math.fsum(_map_ranges(lambda part: part.levels.precision_area(part.tp, part.fp), ranges))


def _map_ranges(task: Any, ranges: Sequence[Any]) -> list[Any]:
    if len(ranges) <= 2:  # The two signs of a small input are not worth a thread.
        return list(map(task, ranges))
    return map_tasks(task, ranges)


def as_scores(values: Any, name: str) -> tuple[Array, Array | None]:
    """Return scores whose order float64 keeps.

    Huge integers and long doubles become their ranks, and the distinct scores come second.
    """
    scores = as_array(values, name)
    kind, wide = scores.dtype.kind, scores.itemsize >= 8
    if (kind == "f" and scores.itemsize > 8) or (
        kind in "iu" and wide and max(int(scores.max()), -int(scores.min())) > _EXACT_INTEGERS
    ):
        check_finite(scores, name)
        distinct, ranks = np.unique(scores, return_inverse=True)
        return ranks.reshape(scores.shape), distinct
    return as_numbers(scores, name), None


def _splitters(scores: Array) -> Array | None:
    n_buckets = min(len(scores) // BUCKET_ROWS, _MAX_BUCKETS)
    if n_buckets < 2:
        return None
    rows = np.random.default_rng(0).integers(len(scores), size=n_buckets * _SAMPLES_PER_BUCKET)
    descending = np.sort(scores[rows].astype(np.float64))[::-1]
    return descending[_SAMPLES_PER_BUCKET::_SAMPLES_PER_BUCKET].copy()


def _fill_buckets(sorter: sorting.Sorter, scores: Array, name: str) -> list[int]:
    """Move the rows into their buckets, and return where those begin and end."""
    if len(scores) <= CHUNK_ROWS and (bounds := sorter.fill()):
        return bounds
    counts: list[Any] = map_chunks(sorter.count, len(scores))
    if any(chunk is None for chunk in counts):
        check_finite(scores, name)
    by_bucket = np.array(counts).T
    ends = by_bucket.cumsum().reshape(by_bucket.shape)
    starts = (ends - by_bucket).T.copy()
    map_chunks(lambda a, b: sorter.scatter(a, b, starts[a // CHUNK_ROWS]), len(scores))
    return [0, *ends[:, -1].tolist()]


@reusable
def rank(
    codes: Array,
    positive: int,
    scores: Array,
    weights: Array | None = None,
    keep_rows: bool = False,
    name: str = "y_score",
) -> Ranking:
    """Sort rows, whose `codes` equal `positive` for the positive class; refuse NaN and infinity.

    This takes 8 bytes a row, and 8 more for each of `weights` and `keep_rows`.
    """
    sorter = sorting.Sorter(codes, positive, scores, weights, keep_rows, _splitters(scores))
    bounds = _fill_buckets(sorter, scores, name)
    rows, sorted_weights = (sorter.payload, None) if keep_rows else (None, sorter.payload)
    if keep_rows and weights is not None:
        sorted_weights = np.empty(len(scores))

    def sort(task: _Buckets) -> _Part:
        edges, negative = task
        positive_weight, negative_weight, n_levels = sorter.sort(edges)
        span = slice(edges[0], edges[-1])
        entries = sorter.entries[span]
        own = None if sorted_weights is None else sorted_weights[span]
        if rows is not None and weights is not None and own is not None:
            own[:] = weights[rows[span]]
            is_positive = (entries & np.uint64(1)).astype(np.float64)
            positive_weight = float((own * is_positive).sum())
            negative_weight = float((own * (1 - is_positive)).sum())
        levels = ranking.SortedRows(entries, own, negative)
        return levels, positive_weight, negative_weight, n_levels, span

    zero = sorter.n_nonnegative_buckets
    tasks = [(bounds[: zero + 1], False), (bounds[zero:], True)]
    if len(bounds) > _BUCKETS_PER_RANGE:
        tasks = [
            (side[first : first + _BUCKETS_PER_RANGE + 1], negative)
            for side, negative in tasks
            for first in range(0, len(side) - 1, _BUCKETS_PER_RANGE)
        ]
    filled = [task for task in tasks if task[0][0] < task[0][-1]]
    return joined(_map_ranges(sort, filled), rows, sorted_weights)


def joined(
    parts: Sequence[_Part], rows: Array | None = None, weights: Array | None = None
) -> Ranking:
    """Line up consecutive parts."""
    ranges, tp, fp, level = [], 0.0, 0.0, 0
    for levels, positive, negative, n_levels, span in parts:
        own_levels = slice(level, level + n_levels)
        ranges.append(LevelRange(levels, positive, negative, tp, fp, own_levels, span))
        tp, fp, level = tp + positive, fp + negative, level + n_levels
    return Ranking(ranges, tp, fp, rows, weights)


def grouped_areas(order: Ranking, groups: Array, n_groups: int) -> tuple[Array, Array, Array]:
    """Return each group's AUC, average precision and weight, from one sort of all rows."""
    state = np.zeros((n_groups, ranking.GROUP_FIELDS))
    for part in order.ranges:
        rows = order.rows[part.row_slice]  # type: ignore[index]
        part.levels.add_to_groups(groups[rows], part.level_slice.start, state)
    ranking.close_groups(state)
    positive, negative, pairs, precisions = state.T[:4]
    with np.errstate(invalid="ignore"):
        areas = pairs / (positive * negative), precisions / positive
    return np.minimum(areas[0], 1), np.minimum(areas[1], 1), positive + negative
