"""From an estimate and its spread or its replicates to an interval and, for a pair, a test."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._summaries import Reader, Statistic
from skevalopt.stats._analytic import (
    analytic_interval,
    rank_interval,
    satterthwaite,
    standard_error,
    without_noise,
)
from skevalopt.stats._bootstrap import BootstrapDistribution, jackknife_spread
from skevalopt.stats._caveats import Cause, Check, check_sizes, check_tails, first_cause
from skevalopt.stats._pvalues import pvalue_from_tails, tail_shares, wald
from skevalopt.stats._sample import Sample, Sizes

Result = dict[str, Any]  # One value a scope for each field.

# Sums over a few clusters are skewed, and neighbouring blocks of time share some luck. A variance
# from n clusters is therefore raised by this over n.
_CLUSTER_ALLOWANCE = 5
# With this many of each class, DeLong's variance counts as known.
_MANY_OF_A_CLASS = 50
# The score interval of a rank metric counts fully below the first size of the rarer class, and
# not at all from the second, where it would only be wider than needed.
_SCORE_INTERVAL_SIZES = 40, 100


@dataclass(frozen=True)
class Finding:
    """An estimate or, with the results of the `models`, the first one's minus the second's."""

    estimate: Floats
    noise: Floats  # The size of its rounding error.
    influence: Any  # Its `Spread`, if there is a closed form.
    models: tuple[Result, ...] = ()


@dataclass(frozen=True)
class Judge:
    """Draws the conclusions about one statistic.

    A single result also has a "step": about how far one more unit could move it. A difference has
    a "scale": the standard error that its test uses, which allows for what the sample cannot show.
    """

    statistic: Statistic
    state: Any
    sample: Sample
    classes: dict[str, Sizes]
    level: float
    alternative: str

    @cached_property
    def is_delong(self) -> Array:
        return self.sample.is_plain & self.statistic.is_u_statistic

    @cached_property
    def _support(self) -> Any:
        """The number of units that a rate rests on; NaN for other metrics."""
        summary, weight = self.statistic.summary, self.sample.whole.units.typical
        return summary.support(self.state, self.statistic, weight)

    @cached_property
    def _most_df(self) -> Floats:
        """The variance of a class, or of a few heavy units, rests on them, however it looks."""
        units = self.sample.whole.units
        sizes = [units.count, 1 + 3 * units.dominant_count]
        sizes += [each.units.effective_size for each in self.classes.values()]
        return np.maximum(np.fmin.reduce(sizes) - 1, 1)

    def analytic(self, found: Finding) -> Result:
        sample, statistic, estimate = self.sample, self.statistic, found.estimate
        is_wilson = sample.is_plain & statistic.is_proportion & (not found.models)
        error = standard_error(
            found.influence, sample.n_units, self.is_delong | is_wilson, sample.is_uneven
        )
        error = np.where(np.isfinite(estimate), without_noise(error, found.noise), np.nan)
        own_df = np.where(error > 0, satterthwaite(found.influence, sample.n_units), math.inf)
        is_known = self.is_delong & (self._most_df >= _MANY_OF_A_CLASS - 1) & bool(found.models)
        df = np.where(is_wilson | is_known, math.inf, np.minimum(own_df, self._most_df))
        bias: Any = 0.0
        if statistic.class_scores is not None:  # The jackknife's influence values add up to it.
            bias = np.where(sample.is_uneven, 0, -found.influence.total)
        result = {"standard_error": error, "df": df, "n_units": sample.n_units}
        # Counts are bounded, so their tails are known, and their intervals allow for few of a kind.
        checks = (
            []
            if statistic.summary.is_discrete
            else [check_tails(sample, statistic, own_df, bool(found.models))]
        )
        error = error * np.sqrt(1 + sample.is_clustered * _CLUSTER_ALLOWANCE / sample.n_units)
        if found.models:
            result |= self._paired(found, error, df)
            return result | self._caveats(found, result, checks, False)
        ends = self._interval(estimate, error, df)
        if np.any(bias):
            ends = _hull(ends, self._interval(estimate - bias, error, df))
        result |= self._single(estimate, error, ends, found.influence.largest)
        return result | self._caveats(found, result, checks, False)

    def bootstrap(
        self, found: Finding, method: str, draw: Callable[[bool], Floats], reader: Reader
    ) -> Result:
        """`draw(leave_out)` gives the replicates of a single scope, or its jackknife."""
        (estimate,), (noise,), (n_units,) = found.estimate, found.noise, self.sample.n_units
        drawn = draw(False) if math.isfinite(estimate) and n_units >= 2 else np.empty(0)
        defined = without_noise(drawn[np.isfinite(drawn)], noise * bool(found.models))
        distribution = BootstrapDistribution(defined, float(self._most_df[0]))
        if method == "bca" and len(defined):
            influence = found.influence or jackknife_spread(draw(True))
            distribution = distribution.corrected(estimate, influence, noise)
        error = without_noise(np.array([distribution.standard_error]), found.noise)
        result = {"standard_error": error, "df": np.array([math.inf]), "n_units": [n_units]}
        result["n_undefined"] = [len(drawn) - len(defined)]
        if found.models:
            result |= self._paired(
                found, error, self._most_df, self._drawn_test(found, distribution)
            )
        else:
            result |= self._drawn_interval(found, error, distribution, reader)
        return result | self._caveats(
            found, result, [(Cause.ERRATIC, distribution.is_erratic, 0)], True
        )

    def _drawn_interval(
        self, found: Finding, error: Floats, distribution: BootstrapDistribution, reader: Reader
    ) -> Result:
        statistic, tail, bias = self.statistic, (1 - self.level) / 2, 0.0
        ends = np.array([[distribution.bound(tail)], [distribution.bound(1 - tail)]])
        if error == 0:
            ends = self._interval(found.estimate, error, np.array([math.inf]))
        elif statistic.excess and error > 0:
            most, bias = statistic.excess(found.estimate[0], distribution.replicates, tail, reader)
            ends[0] = np.fmin(ends[0], np.maximum(found.estimate - most, statistic.low))
        step = error / np.sqrt(self.sample.n_units)
        return self._single(found.estimate, error, ends, step) | {"bias": np.array([bias])}

    def _drawn_test(self, found: Finding, distribution: BootstrapDistribution) -> Result:
        """Either model's estimate may be too high by its "bias", and the other's not."""
        first, second = (model["bias"][0] for model in found.models)
        lower, upper = distribution.shifted(-first), distribution.shifted(second)
        below, above = tail_shares(self.level, self.alternative)
        return {
            "low": lower.bound(below) if below else -math.inf,
            "high": upper.bound(1 - above) if above else math.inf,
            "pvalue": pvalue_from_tails(upper.tails()[1], lower.tails()[0], self.alternative),
        }

    def _interval(self, estimate: Floats, error: Floats, df: Floats) -> Floats:
        return analytic_interval(
            self.statistic, estimate, error, df, self.level, lambda: self._support
        )

    def _single(self, estimate: Floats, error: Floats, ends: Floats, step: Floats) -> Result:
        statistic, sample = self.statistic, self.sample
        if statistic.reads_ranks and self.classes:
            sizes = [each.rows.effective_size for each in self.classes.values()]
            trust = np.interp(np.min(sizes, axis=0), _SCORE_INTERVAL_SIZES, (1, 0))
            if trust.any():
                wider = _hull(ends, rank_interval(statistic, estimate, *sizes, level=self.level))
                ends = ends + trust * (wider - ends)
        if (error == 0).any():
            step = np.where(error == 0, (statistic.high - statistic.low) / self._support, step)
        low, high = np.where((sample.n_units < 2) & ~sample.is_plain, np.nan, ends)
        return {"low": low, "high": high, "step": np.where(np.isfinite(step), step, 0)}

    def _paired(self, found: Finding, error: Floats, df: Floats, drawn: Any = None) -> Result:
        """Test a difference, but claim no more than so few units can show."""
        estimate, sample = found.estimate, self.sample
        # Models that disagree on no unit of the sample may on about four of another as large.
        least = 2 * np.maximum(*(model["step"] for model in found.models))
        least = np.where((error == 0) | self.statistic.summary.is_discrete, least, 0)
        least = np.where(
            error == 0, np.maximum(least, abs(estimate) / np.sqrt(sample.n_units)), least
        )
        scale = np.maximum(error, least)
        test = wald(estimate, scale, df, self.level, self.alternative) | {"scale": scale}
        if drawn and not least > error:
            test |= drawn
        # Even if every unit favours one model, tossing a coin for each does so with this chance.
        counts = [sample.n_units, *(each.units.count for each in self.classes.values())]
        chance = np.exp2((self.alternative == "two-sided") - np.min(counts, axis=0).clip(1, 1000))
        is_too_few, widest = chance >= 1 - self.level, self.statistic.high - self.statistic.low
        low, high = (
            np.where(np.isinf(x), x, np.clip(x, -widest, widest))
            for x in (test["low"], test["high"])
        )
        return test | {
            "pvalue": np.maximum(test["pvalue"], chance),
            "low": np.where(is_too_few, np.minimum(low, 0), low),
            "high": np.where(is_too_few, np.maximum(high, 0), high),
        }

    def _caveats(
        self, found: Finding, result: Result, checks: list[Check], is_drawn: bool
    ) -> Result:
        statistic, weight = self.statistic, self.sample.whole.rows.typical
        n_rare = statistic.summary.count_rare_classes(self.state, statistic, weight)
        checks += check_sizes(self.sample, self.classes, is_drawn)
        checks += [
            (Cause.EXTREME, statistic.summary.is_extreme, 0),
            (Cause.NO_SPREAD, result["low"] == result["high"], 0),
            (Cause.RARE_CLASSES, n_rare > 0, n_rare),
        ]
        return first_cause(checks, np.isfinite(found.estimate))


def _hull(first: Floats, second: Floats) -> Floats:
    return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])
