"""Evaluation of one scope that is too large for memory, on disk or on a cluster."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._base.factorize import factorize
from skevalopt.metrics._catalog import Metric
from skevalopt.offline._blocks import Block, count_rows
from skevalopt.offline._curves import calibration_sums, make_curves
from skevalopt.offline._plan import AREAS, Model, Plan
from skevalopt.offline._ranges import Place, Sweep
from skevalopt.offline._routing import by_score, sample_scores
from skevalopt.offline._scope import Scope, rescale_weights
from skevalopt.offline._shards import Layout, Shards
from skevalopt.offline._summaries import Summary
from skevalopt.stats._analytic import Spread, size_sums, unit_weight_of

# Prefixes of the columns that hold influence values; a metric's name follows.
_OWN, _PAIRED, _BASELINE = "own ", "paired ", "baseline "


def evaluate_shards(
    plan: Plan, shards: Shards, layout: Layout, shard_rows: int, *, with_curves: bool = False
) -> Scope:
    """Evaluate all the rows of the shards as one scope."""
    layout = {key: dtype for key, dtype in layout.items() if key != "segment"}
    sizes, lowest, highest = np.array(list(shards.collect(_describe))).T
    if not highest.any():
        return Scope(plan)
    filled = np.flatnonzero(sizes)
    shards = shards.select(filled.tolist())
    if "weight" in layout:
        shards = shards.transform(partial(rescale_weights, lowest.min(), highest.max()))
        if lowest.min() == highest.max():
            del layout["weight"]
    evaluation = _Evaluation(plan, shards, layout, shard_rows)
    if not lowest.min() and plan.confidence_level is not None:
        evaluation.scope.n_counted = int(evaluation.sizes[0])
    evaluation.measure_summaries(int(sizes.sum()), int(highest[filled].argmax()))
    evaluation.measure_areas(with_curves)
    return evaluation.scope


class _Evaluation:
    def __init__(self, plan: Plan, shards: Shards, layout: Layout, shard_rows: int) -> None:
        self.plan, self.shards, self.layout, self.shard_rows = plan, shards, layout, shard_rows
        self.scope = Scope(plan)
        self.scope.plain = not layout.keys() & {"weight", "cluster"}

    def measure_summaries(self, n_rows: int, shard_with_weight: int) -> None:
        """Add up the summaries, then take a second pass for each model's influence values."""
        plan, models = self.plan, self.plan.baseline_first()
        summaries = [
            Summary(model, metric, plan.n_classes)
            for model in models
            for metric in model.metrics
            if metric.name not in AREAS
        ]
        if not summaries:
            return
        (summaries,) = self.shards.select([shard_with_weight]).collect(partial(_centre, summaries))
        totals = self.shards.total(partial(_summarise, summaries))
        uncertain: dict[str, dict[str, Summary]] = {model.name: {} for model in models}
        for summary, total in zip(summaries, totals, strict=True):
            summary.settle(total, n_rows, with_gradient=plan.confidence_level is not None)
            if self.scope.record(summary.model, summary.metric, summary.estimate):
                uncertain[summary.model.name][summary.metric.name] = summary
        for model in models:
            own = uncertain[model.name]
            others = uncertain[plan.baseline.name] if plan.baseline else {}
            paired = {
                name: other for name, other in others.items() if name in own and own is not others
            }
            values = self.shards.transform(partial(_summary_influence, own, paired))
            supports = [(summary.metric, summary.support) for summary in own.values()]
            self._record_spreads(model, values, supports, list(paired))

    def measure_areas(self, with_curves: bool) -> None:
        """Shuffle by each model's score. Rows carry the baseline's influence values along."""
        source, shuffles = self.shards, []
        models = [m for m in self.plan.baseline_first() if any(x.name in AREAS for x in m.metrics)]
        common = {
            key: self.layout[key] for key in self.layout.keys() & {"label", "weight", "cluster"}
        }
        carried: list[str] = []
        for model in models:
            carries = model is self.plan.baseline and self.plan.confidence_level is not None
            keys = [other.key for other in (models if carries else [model])]
            keys += [_BASELINE + name for name in carried]
            sample = sample_scores(self.shards, model.key, self.shard_rows)
            ranges = by_score(source, common | dict.fromkeys(keys, float), model.key, sample)
            sweep = Sweep(ranges, model.key)
            if with_curves:
                bins = self.shards.total(partial(calibration_sums, model))
                self.scope.curves[model.name] = make_curves(sweep.points, bins)
            metrics = [
                metric
                for metric in model.metrics
                if metric.name in AREAS
                and self.scope.record(model, metric, sweep.estimates[metric.name])
            ]
            names = [metric.name for metric in metrics]
            influence = sweep.influence_task(names, delong=self.scope.plain)
            values = sweep.shards.transform(partial(_area_influence, influence), sweep.places)
            supports = [(metric, sweep.support) for metric in metrics]
            self._record_spreads(model, values, supports, carried)
            if carries and names:
                source = sweep.shards.transform(partial(_carry_influence, influence), sweep.places)
                carried = names
                shuffles.append(ranges.shards)
            else:
                ranges.shards.release()
        for shuffled in shuffles:
            shuffled.release()

    def _record_spreads(
        self,
        model: Model,
        values: Shards,
        supports: Sequence[tuple[Metric, Callable[[float], float | None]]],
        paired: list[str],
    ) -> None:
        if not supports:
            return
        keys = [_OWN + metric.name for metric, _ in supports] + [_PAIRED + name for name in paired]
        totals = self._total_over_units(values, keys, partial(_spreads, keys))
        spreads = dict(zip(keys, totals, strict=True))
        for metric, support in supports:
            units = partial(self._count_units, support)
            self.scope.record_spread(model, metric, spreads[_OWN + metric.name], units)
            if metric.name in paired:
                self.scope.record_paired_spread(model, metric, spreads[_PAIRED + metric.name])

    @cached_property
    def sizes(self) -> Array:
        """The `size_sums` of the units."""
        return self._total_over_units(self.shards.transform(_sizes), ["size"], _size_sums)

    def _count_units(self, support: Callable[[float], float | None]) -> float | None:
        return support(unit_weight_of(self.sizes))

    def _total_over_units(self, values: Shards, keys: list[str], task: Any) -> Any:
        """Sum the columns within clusters, which takes one more shuffle, then total the task."""
        if "cluster" not in self.layout:
            return values.total(task)
        n_parts = len(self.shards) * 5 // 4 + 1
        routed = values.transform(partial(_sum_clusters, keys, n_parts))
        shuffled = routed.shuffle(n_parts, {"cluster": np.uint64} | dict.fromkeys(keys, float))
        total = shuffled.transform(partial(_sum_clusters, keys, n_parts)).total(task)
        shuffled.release()
        return total


def _describe(block: Block) -> tuple[int, float, float]:
    """Return the number of rows, and the lowest and highest weight."""
    weights = block.get("weight", np.ones(min(1, count_rows(block))))
    return count_rows(block), weights.min(initial=np.inf), weights.max(initial=0)


def _addable(items: list[Any]) -> Array:
    return np.fromiter(items, object, len(items))


def _centre(summaries: list[Summary], block: Block) -> list[Summary]:
    return [summary.centre_on(block) for summary in summaries]


def _summarise(summaries: list[Summary], block: Block) -> Array:
    return _addable([summary.sums(block) for summary in summaries])


def _clusters_of(block: Block) -> Block:
    return {"cluster": block["cluster"]} if "cluster" in block else {}


def _summary_influence(own: dict[str, Summary], paired: dict[str, Summary], block: Block) -> Block:
    values = {_OWN + name: summary.influence(block) for name, summary in own.items()}
    for name, other in paired.items():
        values[_PAIRED + name] = values[_OWN + name] - other.influence(block)
    return values | _clusters_of(block)


def _area_influence(influence: Any, block: Block, place: Place) -> Block:
    values = _clusters_of(block)
    for name, own in influence(block, place).items():
        values[_OWN + name] = own
        if _BASELINE + name in block:
            values[_PAIRED + name] = own - block[_BASELINE + name]
    return values


def _carry_influence(influence: Any, block: Block, place: Place) -> Block:
    return block | {_BASELINE + name: own for name, own in influence(block, place).items()}


def _sum_clusters(keys: list[str], n_parts: int, block: Block) -> Block:
    if not count_rows(block):
        return block
    codes, clusters = factorize(block["cluster"], "groups")
    sums = {key: np.bincount(codes, block[key]) for key in keys}
    return sums | {"cluster": clusters, "part": (clusters % np.uint64(n_parts)).astype(np.int32)}


def _spreads(keys: list[str], block: Block) -> Array:
    return _addable([Spread.of(block[key]) for key in keys])


def _sizes(block: Block) -> Block:
    return {"size": block.get("weight", np.ones(count_rows(block)))} | _clusters_of(block)


def _size_sums(block: Block) -> Array:
    return size_sums(block["size"])
