"""The metrics of measurements: numbers that each row already has, and that need no label."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from skevalopt._base.arrays import Array, Floats, as_doubles
from skevalopt._base.checks import check_flag, check_number
from skevalopt._summaries import LossQuantile, RowLoss, Statistic
from skevalopt.metrics._metric import Metric

DIRECTION = "greater_is_better"


class _Measure(Metric):
    """Only the user knows whether more of a measurement is better, so that is an option."""

    def with_options(self, options: Mapping[str, Any]) -> Self:
        is_gain = check_flag(options.get(DIRECTION, self.greater_is_better), DIRECTION)
        return replace(super().with_options(options), greater_is_better=is_gain)


def _as_measured(_: Array, values: Array) -> Floats:
    return as_doubles(values)


def _bind_mean(blank: Array, values: Array, greater_is_better: bool = True) -> Statistic:
    return Statistic(RowLoss(_as_measured), None, blank, values, -math.inf, math.inf)


def _bind_quantile(
    blank: Array, values: Array, q: float = 0.5, greater_is_better: bool = True
) -> Statistic:
    summary = LossQuantile(_as_measured, check_number(q, "q", low=0, high=1))
    return Statistic(summary, None, blank, values, -math.inf, math.inf, "percentile")


# A measure has no public function, so its binder also says which options it takes.
MEASURES: dict[str, Metric] = {
    "mean": _Measure("mean", _bind_mean, "value", _bind_mean),
    "quantile": _Measure("quantile", _bind_quantile, "value", _bind_quantile),
}
