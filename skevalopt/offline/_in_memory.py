"""Evaluation of rows that fit in memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._base.factorize import factorize
from skevalopt._base.reuse import reusing_results
from skevalopt._base.threads import map_tasks
from skevalopt._base.warn import silenced
from skevalopt.metrics._catalog import Metric
from skevalopt.offline._blocks import Block, count_rows, group_rows, slice_rows
from skevalopt.offline._curves import calibration_sums, curve_points, make_curves
from skevalopt.offline._plan import AREAS, Model, Plan, has_closed_form
from skevalopt.offline._scope import Scope, rescale_weights
from skevalopt.offline._summaries import Summary
from skevalopt.stats import compare_predictions, confidence_interval
from skevalopt.stats._analytic import Spread, is_classical
from skevalopt.stats._binding import Sample
from skevalopt.stats._sweep_statistics import AreaStatistic

# Smaller segments spend their time in Python, where threads only contend for the GIL.
_ROWS_WORTH_A_THREAD = 20_000

SegmentResults = tuple[Array, Array, Array, Array]  # Codes, sizes, estimates, differences.


def evaluate_segments(
    plan: Plan, n_segments: int, block: Block, advance: Callable[[int, int], None] | None = None
) -> SegmentResults:
    """Evaluate each segment that occurs in a block."""
    columns = {key: column for key, column in block.items() if key != "segment"}
    grouped, bounds = group_rows(columns, block["segment"], n_segments)
    sizes = np.diff(bounds)
    codes = np.flatnonzero(sizes)
    estimates = np.empty((len(codes), len(plan.cells), 3))
    differences = np.empty((len(codes), len(plan.pairs), 4))

    def run(position: int) -> None:
        code = codes[position]
        scope = evaluate_block(plan, slice_rows(grouped, bounds[code], bounds[code + 1]))
        estimates[position], differences[position] = scope.estimates, scope.differences
        if advance:
            advance(position + 1, len(codes))

    is_large = sizes[codes] >= _ROWS_WORTH_A_THREAD
    map_tasks(run, np.flatnonzero(is_large).tolist())
    for position in np.flatnonzero(~is_large).tolist():
        run(position)
    return codes, sizes[codes], estimates, differences


def evaluate_block(plan: Plan, block: Block, *, with_curves: bool = False) -> Scope:
    """Evaluate one scope."""
    if "weight" in block:
        if not (highest := block["weight"].max()):
            return Scope(plan)
        block = rescale_weights(block["weight"].min(), highest, block)
    evaluation = _Evaluation(plan, block)
    for model in plan.baseline_first():
        with silenced(), reusing_results():  # A model's metrics share one sort and one count.
            for metric in model.metrics:
                if has_closed_form(metric):
                    evaluation.measure(model, metric, with_curves)
                else:
                    evaluation.resample(model, metric)
    return evaluation.scope


class _Evaluation:
    def __init__(self, plan: Plan, block: Block) -> None:
        self.plan, self.block, self.weights = plan, block, block.get("weight")
        self.clusters = factorize(block["cluster"], "groups")[0] if "cluster" in block else None
        n_rows = count_rows(block)
        n_units = n_rows if self.clusters is None else int(self.clusters.max()) + 1
        self.sample = Sample(block["label"], n_rows, self.weights, self.clusters, n_units)
        self.scope = Scope(plan)
        self.scope.plain = self.sample.plain
        if plan.confidence_level is not None:
            self.scope.n_counted = self.sample.count_units(self.weights)
        self.needs_rows = plan.confidence_level is not None and (
            plan.baseline is not None or self.clusters is not None
        )
        self.baseline_influence: dict[str, Array] = {}

    def measure(self, model: Model, metric: Metric, with_curves: bool) -> None:
        scope, block = self.scope, self.block
        is_area = metric.name in AREAS
        statistic: Any
        if is_area:
            columns = block["label"], 1, block[model.key], self.weights
            delong = is_classical(metric, plain=scope.plain)
            statistic = AreaStatistic(
                metric.name, columns, keep_rows=self.needs_rows, delong=delong
            )
            if with_curves and model.name not in scope.curves:
                order = statistic.order
                points = curve_points(order.ranges, order.positive + order.negative)
                scope.curves[model.name] = make_curves(points, calibration_sums(model, block))
        else:
            statistic = Summary(model, metric, self.plan.n_classes).centre_on(block)
            with_gradient = self.plan.confidence_level is not None
            statistic.settle(statistic.sums(block), count_rows(block), with_gradient=with_gradient)
        if not scope.record(model, metric, statistic.estimate):
            return
        if is_area and not self.needs_rows:
            spread = statistic.row_spread()
        else:
            influence = self.sample.by_unit(
                statistic.influence() if is_area else statistic.influence(block)
            )
            spread = Spread.of(influence)
            if model is self.plan.baseline:
                self.baseline_influence[metric.name] = influence
            elif metric.name in self.baseline_influence:
                influence -= self.baseline_influence[metric.name]
                scope.record_paired_spread(model, metric, Spread.of(influence))
        scope.record_spread(
            model, metric, spread, lambda: statistic.support(self.sample.unit_weight())
        )

    def resample(self, model: Model, metric: Metric) -> None:
        """Measure a metric that has no closed form. The bootstrap's seed is fixed."""
        plan, scope, true = self.plan, self.scope, self.block["label"]
        predicted = model.predictions(self.block, metric)
        options: dict[str, Any] = {"sample_weight": self.weights}
        if metric.name == "grouped_roc_auc":
            options["groups"] = self.clusters
        needs_both = metric.prediction == "score" and true.min() == true.max()
        estimate = np.nan if needs_both else float(metric(true, predicted, **options))
        if not scope.record(model, metric, estimate) or self.sample.n_units < 2:
            return
        options.update(groups=self.clusters, confidence_level=plan.confidence_level, random_state=0)
        interval = confidence_interval(metric.name, true, predicted, **options)
        scope.estimates[plan.cells[model.name, metric.name], 1:] = interval.low, interval.high
        if plan.baseline is not None and scope.is_paired(model, metric):
            other = plan.baseline.predictions(self.block, metric)
            test = compare_predictions(metric.name, true, predicted, other, **options)
            row = scope.differences[plan.pairs[model.name, metric.name]]
            row[1:] = test.low, test.high, test.pvalue
