"""Bootstrap replicates of one metric or of a paired difference, and intervals from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr, ndtri

from skevalopt._base.arrays import Array
from skevalopt._base.factorize import factorize
from skevalopt._base.randomness import stream
from skevalopt._base.warn import silenced, warn_undefined
from skevalopt.metrics._catalog import Metric
from skevalopt.stats._analytic import without_rounding
from skevalopt.stats._binding import Sample, as_rows, call_metric
from skevalopt.stats._statistics import CountStatistic, GroupMean, Statistic

_TABLE_CELLS_AT_ONCE = 1 << 20
_JACKKNIFE_BLOCKS = 100
# Replicates within this share of the estimate differ from it by rounding only.
_ROUNDING = 1e-12


def contrast(values: Sequence[Any]) -> Any:
    """Return the only value, or first minus second."""
    return values[0] if len(values) == 1 else values[0] - values[1]


@dataclass
class Problem:
    """One metric of one set of predictions, or its difference between two."""

    metric: Metric
    sample: Sample
    predictions: Sequence[Any]
    statistics: Sequence[Statistic]

    @property
    def estimate(self) -> float:
        return float(self._exact(contrast([statistic.estimate for statistic in self.statistics])))

    def _exact(self, values: Any) -> Any:
        if len(self.statistics) == 1:
            return values
        return without_rounding(values, self.metric, [part.estimate for part in self.statistics])

    @cached_property
    def n_counted(self) -> int:
        """The number of units that count towards the metric."""
        first, weights = self.statistics[0], self.sample.weights
        if isinstance(first, GroupMean):
            weights = first.weights
        return self.sample.count_units(weights)

    @property
    def has_influence(self) -> bool:
        return all(statistic.has_influence for statistic in self.statistics)

    def unit_influence(self) -> Array:
        return self.sample.by_unit(contrast([part.influence() for part in self.statistics]))

    def replicates(self, seed: int, n_resamples: int) -> Array:
        """Return the defined replicates, with a warning if there were others."""
        sample, statistics = self.sample, self.statistics
        if self.n_counted < 2:
            return np.empty(0)
        if sample.plain and all(isinstance(part, CountStatistic) for part in statistics):
            values = _from_drawn_tables(statistics, seed, n_resamples)
        elif all(part.can_reweight for part in statistics):
            by_row = sample.groups is None or isinstance(statistics[0], GroupMean)
            units = np.arange(sample.n_units) if by_row else np.asarray(sample.groups, np.int64)
            values = contrast([part.replicates(units, seed, n_resamples) for part in statistics])
        else:
            draws = (
                stream(seed, i).integers(sample.n_units, size=sample.n_units)
                for i in range(n_resamples)
            )
            values = np.array([self._on_units(units) for units in draws])
        defined = np.isfinite(values)
        if not defined.all():
            warn_undefined(
                f"{self.metric.name} is undefined in {np.count_nonzero(~defined)} of {n_resamples} "
                "resamples, which the interval leaves out. A class may be too rare to resample."
            )
        return self._exact(values[defined])

    @cached_property
    def _columns(self) -> list[Any]:
        return [as_rows(part) for part in (self.sample.y_true, *self.predictions)]

    @cached_property
    def _rows_of_units(self) -> Callable[[Array], Array]:
        if self.sample.groups is None:
            return lambda units: units
        n_rows = self.sample.n_rows
        members = csr_array((np.ones(n_rows, bool), (self.sample.groups, np.arange(n_rows))))
        return lambda units: members[units].indices

    def _on_units(self, units: Array) -> float:
        rows = self._rows_of_units(units)
        true, *predictions = (column[rows] for column in self._columns)
        weights = None if self.sample.weights is None else self.sample.weights[rows]
        try:
            with silenced():
                return contrast([call_metric(self.metric, true, p, weights) for p in predictions])
        except (ValueError, ZeroDivisionError):  # It worked on all rows, so these lack a class.
            return np.nan

    def acceleration(self, seed: int) -> float:
        """Return BCa's skewness term, from influence values or a jackknife over blocks of units."""
        if self.has_influence:
            influence = self.unit_influence()
        else:
            n_blocks = min(_JACKKNIFE_BLOCKS, self.sample.n_units)
            blocks = np.random.default_rng(seed).permutation(self.sample.n_units) % n_blocks
            left = np.array([self._on_units(np.flatnonzero(blocks != i)) for i in range(n_blocks)])
            left = left[np.isfinite(left)]
            influence = left.mean() - left if len(left) else np.zeros(1)
        size = np.abs(influence).max()
        if not size > _ROUNDING * abs(self.estimate) / len(influence):
            return 0.0
        return float(np.sum((influence / size) ** 3) / np.sum((influence / size) ** 2) ** 1.5 / 6)


def _from_drawn_tables(statistics: Sequence[Any], seed: int, n_resamples: int) -> Array:
    """Draw the table of counts itself, at a cost that does not depend on the rows."""
    first, last = statistics[0].cells, statistics[-1].cells
    codes, joint = factorize(first[0] * last[1].shape[1] + last[0], "y_pred")
    shares, places = np.bincount(codes) / len(codes), np.arange(len(joint))
    margins = [
        csr_array((np.ones(len(joint)), (own, places)))
        for own in np.divmod(joint, last[1].shape[1])
    ]
    generator, width, values = stream(seed), _TABLE_CELLS_AT_ONCE // len(joint) + 1, []
    for start in range(0, n_resamples, width):
        tables = generator.multinomial(len(codes), shares, min(width, n_resamples - start)).T
        pairs = zip(statistics, margins, strict=False)
        values.append(contrast([part.of_cells(margin @ tables) for part, margin in pairs]))
    return np.concatenate(values)


@dataclass
class BootstrapDistribution:
    """Replicates with BCa's two corrections, which are zero for the percentile method."""

    replicates: Array
    bias: float = 0.0
    acceleration: float = 0.0

    @classmethod
    def of(
        cls, problem: Problem, method: str, seed: int, n_resamples: int
    ) -> "BootstrapDistribution":
        replicates = problem.replicates(seed, n_resamples)
        if method == "percentile" or not len(replicates):
            return cls(replicates)
        gaps, noise = replicates - problem.estimate, _ROUNDING * abs(problem.estimate)
        below = (np.sum(gaps < -noise) + np.sum(gaps <= noise) + 1) / (2 * len(gaps) + 2)
        return cls(replicates, float(ndtri(below)), problem.acceleration(seed))

    @property
    def standard_error(self) -> float:
        return float(self.replicates.std(ddof=1)) if len(self.replicates) > 1 else np.nan

    def bound(self, level: float) -> float:
        """Return the value that the truth lies below with this confidence."""
        if len(self.replicates) < 2:
            return np.nan
        z = self.bias + ndtri(level)
        share = ndtr(self.bias + z / max(1 - self.acceleration * z, 1e-9))
        return float(np.quantile(self.replicates, share))

    def tails(self) -> tuple[float, float]:
        """Return the p-values for "greater" and "less": the levels whose bounds touch zero."""
        if len(self.replicates) < 2:
            return np.nan, np.nan
        pvalues = []
        for sign in (1, -1):
            share = (np.sum(sign * self.replicates <= 0) + 1) / (len(self.replicates) + 1)
            z = ndtri(min(share, 1 - 1e-16)) - sign * self.bias
            level = z / max(1 + sign * self.acceleration * z, 1e-9) - sign * self.bias
            pvalues.append(max(float(ndtr(level)), 1 / (len(self.replicates) + 1)))
        return pvalues[0], pvalues[1]
