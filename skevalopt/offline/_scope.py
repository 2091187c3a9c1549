"""The numbers of one scope, which is the whole log or one segment, from estimates and spreads."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skevalopt.metrics._catalog import Metric
from skevalopt.metrics._ranking_core import unit_scale
from skevalopt.offline._blocks import Block
from skevalopt.offline._plan import Model, Plan
from skevalopt.offline._report import Curves
from skevalopt.stats._analytic import (
    Spread,
    analytic_interval,
    is_classical,
    is_degenerate,
    without_rounding,
)
from skevalopt.stats._intervals import analytic_difference


class Scope:
    """Collects results. What is never recorded stays NaN, and is reported as null."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.plain = True  # Equal weights and no clusters.
        self.n_counted: int | None = None  # The units that have weight, if some may have none.
        self.estimates = np.full((len(plan.cells), 3), np.nan)
        self.differences = np.full((len(plan.pairs), 4), np.nan)
        self.curves: dict[str, Curves] = {}

    def is_paired(self, model: Model, metric: Metric) -> bool:
        return (model.name, metric.name) in self.plan.pairs

    def record(self, model: Model, metric: Metric, estimate: float) -> bool:
        """Note an estimate, the baseline's first, and say whether it needs an interval."""
        plan = self.plan
        self.estimates[plan.cells[model.name, metric.name], 0] = estimate
        if plan.baseline is not None and self.is_paired(model, metric):
            other = float(self.estimates[plan.cells[plan.baseline.name, metric.name], 0])
            difference = without_rounding(estimate - other, metric, [estimate, other])
            self.differences[plan.pairs[model.name, metric.name], 0] = difference
        return plan.confidence_level is not None and math.isfinite(estimate)

    def _counted(self, spread: Spread) -> Spread:
        return spread if self.n_counted is None else replace(spread, n_units=self.n_counted)

    def record_spread(
        self, model: Model, metric: Metric, spread: Spread, support: Callable[[], float | None]
    ) -> None:
        """Turn an estimate's spread into its interval."""
        row = self.estimates[self.plan.cells[model.name, metric.name]]
        estimate, level = float(row[0]), self.plan.confidence_level or 0
        spread = self._counted(spread)
        error, df = spread.error_and_df(classical=is_classical(metric, plain=self.plain))
        if spread.n_units < 2 and not self.plain:
            return
        needs_support = is_degenerate(estimate, error) or not metric.low < estimate < metric.high
        units = support() if needs_support else None
        row[1:] = analytic_interval(metric, estimate, error, df, level, units)

    def record_paired_spread(self, model: Model, metric: Metric, spread: Spread) -> None:
        """Turn the spread of a difference into its interval and p-value."""
        row = self.differences[self.plan.pairs[model.name, metric.name]]
        classical = is_classical(metric, plain=self.plain, paired=True)
        error, df = self._counted(spread).error_and_df(classical=classical)
        if math.isfinite(row[0] + error):
            test = analytic_difference(float(row[0]), error, df, self.plan.confidence_level or 0)
            row[1:] = test["low"], test["high"], test["pvalue"]


def rescale_weights(lowest: float, highest: float, block: Block) -> Block:
    """Bring a scope's weights near 1, so that no product overflows. Equal weights go."""
    rescaled = {key: column for key, column in block.items() if key != "weight"}
    if lowest < highest:
        rescaled["weight"] = block["weight"] * unit_scale(highest)
    return rescaled
