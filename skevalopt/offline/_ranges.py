"""AUC and average precision of scores that lie in consecutive ranges, one range a shard."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._base.threads import map_tasks
from skevalopt._kernels import ranking
from skevalopt.metrics._ranking_core import LevelRange, precision_area, rank, roc_area
from skevalopt.offline._blocks import Block, count_rows
from skevalopt.offline._curves import curve_points
from skevalopt.offline._routing import Ranges
from skevalopt.stats._influence import area_gradients, delong_factors


class Place(NamedTuple):
    """What a shard must know of the others."""

    tp: float
    fp: float
    tie: tuple[float, float] | None  # The weight of its single score, over all shards.
    slopes_below: tuple[float, float] = (0.0, 0.0)


class Sweep:
    """One model's areas, found in two passes: the shards' weights, then their levels."""

    def __init__(self, ranges: Ranges, key: str) -> None:
        weights = np.array(list(ranges.shards.collect(_class_weights)), float)
        filled = np.flatnonzero(weights[:, 2]).tolist()
        self.key, self.shards = key, ranges.shards.select(filled)
        # Shards of one tied score form one step of the sweep; any other shard is its own.
        ties = [ranges.ties.get(part) for part in filled]
        starts = [i for i, tie in enumerate(ties) if not i or tie is None or tie != ties[i - 1]]
        steps = np.add.reduceat(weights[filled, :2], starts)
        above = np.vstack([[0, 0], steps.cumsum(axis=0)]).tolist()
        self.positive, self.negative = above[-1]
        places = [
            Place(tp, fp, None if ties[start] is None else tuple(step))
            for (tp, fp), step, start in zip(above, steps, starts, strict=False)
        ]
        sweep = partial(_sweep, key, self.positive + self.negative)
        sums, points = zip(*self.shards.select(starts).collect(sweep, places), strict=True)
        pairs, precisions = (math.fsum(column) for column in np.array(sums).T[:2])
        both = self.positive * self.negative
        self.estimates = {
            "roc_auc": min(1.0, pairs / both) if both else math.nan,
            "average_precision": min(1.0, precisions / self.positive)
            if self.positive
            else math.nan,
        }
        self.points = np.concatenate(points)
        below = np.cumsum([(0.0, 0.0), *np.array(sums)[:0:-1, 2:]], axis=0)[::-1].tolist()
        self.places = [
            places[step]._replace(slopes_below=tuple(below[step]))
            for step in np.repeat(np.arange(len(starts)), np.diff([*starts, len(filled)]))
        ]

    def influence_task(self, names: list[str], *, delong: bool) -> partial[dict[str, Array]]:
        """Return a task from a shard and its place to its rows' influence on the named areas."""
        estimates = {name: self.estimates[name] for name in names}
        return partial(_influence, self.key, estimates, self.positive, self.negative, delong)

    def support(self, unit_weight: float) -> float:
        """Return how many units the areas rest on."""
        return min(self.positive, self.negative) / unit_weight


def _class_weights(block: Block) -> tuple[float, float, int]:
    labels, n_rows = block["label"], count_rows(block)
    if "weight" not in block:
        positive = int(np.count_nonzero(labels))
        return positive, n_rows - positive, n_rows
    return (block["weight"] * labels).sum(), (block["weight"] * (1 - labels)).sum(), n_rows


def _levels(
    key: str, block: Block, place: Place, keep_rows: bool
) -> tuple[list[LevelRange], Array | None]:
    if place.tie:
        positive, negative = place.tie
        level = ranking.LevelTable(np.array([positive]), np.array([negative]))
        one = slice(0, 1)
        return [LevelRange(level, positive, negative, place.tp, place.fp, one, one)], None
    order = rank(block["label"], 1, block[key], block.get("weight"), keep_rows)
    parts = [part._replace(tp=part.tp + place.tp, fp=part.fp + place.fp) for part in order.ranges]
    return parts, order.rows


def _sweep(key: str, total_weight: float, block: Block, place: Place) -> tuple[list[float], Array]:
    parts, _ = _levels(key, block, place, keep_rows=False)
    slopes = map_tasks(lambda part: part.levels.precision_slopes(part.tp, part.fp), parts)
    sums = [roc_area(parts, 1.0), precision_area(parts), *np.sum(slopes, axis=0)]
    return sums, curve_points(parts, total_weight)


def _influence(
    key: str,
    estimates: dict[str, float],
    positive: float,
    negative: float,
    delong: bool,
    block: Block,
    place: Place,
) -> dict[str, Array]:
    parts, rows = _levels(key, block, place, keep_rows=True)

    def influence_on(name: str) -> Array:
        estimate = estimates[name]
        gradient = area_gradients(name, parts, positive, negative, estimate, place.slopes_below)
        factors = delong_factors(positive, negative) if delong and name == "roc_auc" else 1.0
        if rows is None:
            return (gradient(0) * factors)[0].take(block["label"]) * block.get("weight", 1.0)
        out = np.empty(len(rows))
        map_tasks(
            lambda i: parts[i].levels.spread(gradient(i) * factors, rows[parts[i].row_slice], out),
            range(len(parts)),
        )
        return out

    return {name: influence_on(name) for name in estimates}
