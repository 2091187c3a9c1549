"""From an estimate and its spread or its replicates to an interval and, for a pair, a test."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._summaries import Reader, Statistic
from skevalopt.stats._caveats import Cause
from skevalopt.stats._intervals._analytic import (
    analytic_interval,
    rank_interval,
    satterthwaite,
    skew_allowance,
    standard_error,
    without_noise,
)
from skevalopt.stats._intervals._bootstrap import BootstrapDistribution, jackknife_spread
from skevalopt.stats._intervals._cells import Finding, Result
from skevalopt.stats._intervals._diagnostics import Check, check_sample, first_cause
from skevalopt.stats._intervals._dominated import DominantUnits, find_dominated
from skevalopt.stats._intervals._extremes import Extremes
from skevalopt.stats._intervals._sample import Sample, Sizes
from skevalopt.stats._pvalues import (
    coin_toss_pvalue,
    pvalue_beyond,
    pvalue_from_tails,
    quantile,
    tail_shares,
    wald,
)

# Sums over a few clusters are skewed, and neighbouring blocks of time share some luck. A variance
# from n clusters is therefore raised by this over n.
CLUSTER_ALLOWANCE = 5
# With this many of each class, DeLong's variance counts as known.
_MANY_OF_A_CLASS = 50
# A score interval counts fully below the first number of rows in the rarer class, and not at all
# from the second, where it would only be wider than needed.
_FEW_FOR_RANKS, _FEW_FOR_COUNTS = (40, 100), (10, 25)
# A mean of few losses is skewed whatever they show. By their number, its far side gains this share.
_SKEW_OF_FEW_LOSSES = (5, 30), (0.4, 0)
_FEW_TO_RESAMPLE = 15  # Degrees of freedom.
_MOST_LOG_ADDED = 1.4  # So the allowances for skew move a loss's far end by at most four times.


@dataclass(frozen=True)
class Judge:
    """Draws the conclusions about one statistic.

    A result's "error" is its standard error with the allowance for few clusters. A single result
    also has a "step": about how far one more unit could move it.
    """

    statistic: Statistic
    state: Any
    sample: Sample
    classes: dict[str, Sizes]
    level: float
    alternative: str
    inflation: float = 1.0  # The variance is this many times what the rows show.

    @cached_property
    def is_delong(self) -> Array:
        return self.sample.is_plain & self.statistic.is_u_statistic

    @cached_property
    def _support(self) -> Any:
        """The number of units that a rate rests on; NaN for other metrics."""
        summary, weight = self.statistic.summary, self.sample.whole.units.typical
        return summary.support(self.state, self.statistic, weight) / self.inflation

    @cached_property
    def _most_df(self) -> Floats:
        """The variance of a class, or of a few heavy units, rests on them, however it looks."""
        units = self.sample.whole.units
        sizes = [units.count, 1 + 3 * units.dominant_count]
        sizes += [each.units.effective_size for each in self.classes.values()]
        return np.maximum(np.fmin.reduce(sizes) - 1, 1)

    @cached_property
    def _fewest(self) -> Floats:
        """The number of units, or of those in the rarer class that the metric rests on."""
        counts = (each.units.count for each in self.classes.values())
        return np.minimum.reduce([self.sample.n_units, *counts])

    def spread(self, found: Finding) -> tuple[Result, Array]:
        """Begin a closed-form result, and mark the scopes whose largest units it needs."""
        sample, statistic, estimate = self.sample, self.statistic, found.estimate
        is_wilson = sample.is_plain & statistic.is_proportion & (not found.models)
        error = standard_error(
            found.influence, sample.n_units, self.is_delong | is_wilson, sample.is_uneven
        )
        error = np.where(np.isfinite(estimate), without_noise(error, found.noise), np.nan)
        error = error * math.sqrt(self.inflation)
        own_df = np.where(error > 0, satterthwaite(found.influence, sample.n_units), math.inf)
        is_known = self.is_delong & (self._most_df >= _MANY_OF_A_CLASS - 1) & bool(found.models)
        df = np.where(is_wilson | is_known, math.inf, np.minimum(own_df, self._most_df))
        result = {"standard_error": error, "df": df, "n_units": sample.n_units}
        error = error * np.sqrt(1 + sample.is_clustered * CLUSTER_ALLOWANCE / sample.n_units)
        result["error"] = error
        return result, find_dominated(found, result, statistic, sample, self._fewest)

    def analytic(
        self, found: Finding, result: Result, chosen: Array, extremes: Extremes | None
    ) -> Result:
        """Finish what `spread` began."""
        sample, statistic, estimate = self.sample, self.statistic, found.estimate
        error, df = result["error"], result["df"]
        closer = extremes and DominantUnits(found, statistic, sample, chosen, extremes)
        errors = self._errors_by_side(found, error, df)
        errors = closer.widened(errors) if closer else errors
        if found.models:
            result |= self._paired(found, errors, df)
            if closer and self.inflation == 1:  # Flipping signs needs independent units.
                result |= closer.sign_flips(result, self.level, self.alternative)
        else:
            if statistic.has_tail:  # The interval is drawn on a log scale, where errors compound.
                distance = np.fmin(estimate - statistic.low, statistic.high - estimate)
                most = _MOST_LOG_ADDED * distance / quantile(df, (1 - self.level) / 2)
                errors = np.minimum(errors, error + most)
            ends = self._interval(estimate, errors, df)
            if statistic.class_scores is not None:  # The jackknife's influence values sum to it.
                bias = np.where(sample.is_uneven, 0, -found.influence.total)
                ends = _hull(ends, self._interval(estimate - bias, errors, df))
            result |= self._single(estimate, error, ends, found.influence.largest)
        result |= closer.deciders() if closer else {}
        return result | self._caveats(found, result, closer.checks() if closer else [])

    def _errors_by_side(self, found: Finding, error: Floats, df: Floats) -> Floats:
        """Return the error below and above the estimate, which is larger where a tail is long."""
        statistic, errors = self.statistic, np.array([error, error])
        if statistic.summary.is_discrete or (statistic.is_bounded and not found.models):
            return errors
        if statistic.has_tail and not found.models:
            extra = np.interp(self.sample.whole.units.effective_size, *_SKEW_OF_FEW_LOSSES)
            errors *= 1 + np.isinf([[statistic.low], [statistic.high]]) * extra
        if found.by_row is None or not (added := skew_allowance(found.by_row, statistic)).any():
            return errors
        # A bounded metric's only long tail is that of the few rows on which the models differ.
        added *= (error > 0) & ((added * found.estimate > 0) | (not statistic.is_bounded))
        tail = (1 - self.level) / 2
        added *= quantile(math.inf, tail) / quantile(df, tail)
        return errors + np.maximum([-added, added], 0)

    def bootstrap(
        self, found: Finding, method: str, draw: Callable[[bool], Floats], reader: Reader
    ) -> Result:
        """`draw(leave_out)` gives the replicates of a single scope, or its jackknife."""
        (estimate,), (noise,), (n_units,) = found.estimate, found.noise, self.sample.n_units
        drawn = draw(False) if math.isfinite(estimate) and n_units >= 2 else np.empty(0)
        defined = without_noise(drawn[np.isfinite(drawn)], noise * bool(found.models))
        if self.inflation != 1 and len(defined):
            defined = self._spread_out(defined, is_paired=bool(found.models))
        distribution = BootstrapDistribution(defined, float(self._most_df[0]))
        if method == "bca" and len(defined):
            influence = found.influence or jackknife_spread(draw(True))
            distribution = distribution.corrected(estimate, influence, noise)
        error = without_noise(np.array([distribution.standard_error]), found.noise)
        result: Result = {"standard_error": error, "error": error, "df": self._most_df}
        result |= {"n_units": [n_units], "n_undefined": [len(drawn) - len(defined)]}
        if found.models:
            test = self._drawn_test(found, distribution)
            result |= self._paired(found, np.array([error, error]), self._most_df, test)
        else:
            result |= self._drawn_interval(found, error, distribution, reader)
        # Few units make any resamples lopsided, and get a wider interval instead.
        is_erratic = distribution.is_erratic and self._most_df[0] >= _FEW_TO_RESAMPLE
        is_erratic &= not self.statistic.summary.is_extreme
        return result | self._caveats(found, result, [Check(Cause.ERRATIC, is_erratic)])

    def _spread_out(self, replicates: Floats, *, is_paired: bool) -> Floats:
        centre = replicates.mean()
        wider = centre + math.sqrt(self.inflation) * (replicates - centre)
        return wider if is_paired else wider.clip(self.statistic.low, self.statistic.high)

    def _drawn_interval(
        self, found: Finding, error: Floats, distribution: BootstrapDistribution, reader: Reader
    ) -> Result:
        statistic, tail, bias = self.statistic, (1 - self.level) / 2, 0.0
        ends = np.array([[distribution.bound(tail)], [distribution.bound(1 - tail)]])
        if error == 0:
            ends = self._interval(found.estimate, np.zeros((2, 1)), np.array([math.inf]))
        elif self._most_df < _FEW_TO_RESAMPLE:  # No resample goes beyond the units that were seen.
            wider = np.array([error, error]) * np.sqrt(1 + CLUSTER_ALLOWANCE / self._most_df)
            ends = _hull(ends, self._interval(found.estimate, wider, self._most_df))
        if statistic.excess and error > 0:
            most, bias = statistic.excess(found.estimate[0], distribution.replicates, tail, reader)
            ends[0] = np.fmin(ends[0], np.maximum(found.estimate - most, statistic.low))
        step = error / np.sqrt(self.sample.n_units)
        return self._single(found.estimate, error, ends, step) | {"bias": np.array([bias])}

    def _drawn_test(self, found: Finding, distribution: BootstrapDistribution) -> Result:
        """Either model's estimate may be too high by its "bias", and the other's not."""
        first, second = (model["bias"][0] for model in found.models)
        lower, upper = distribution.shifted(-first), distribution.shifted(second)
        below, above = tail_shares(self.level, self.alternative)
        pvalue = pvalue_from_tails(upper.tails()[1], lower.tails()[0], self.alternative)
        ends = lower.bound(below or above), upper.bound(1 - (above or below))
        # Where no replicate comes near zero, their number would limit the p-value, and a segment
        # among hundreds could never count as worse. The interval's end is then moved out instead.
        sign, sides = np.sign(found.estimate), 2 if below and above else 1
        if (
            len(lower.replicates) > 1
            and (sign * np.r_[lower.replicates, upper.replicates] > 0).all()
        ):
            near, level = max(-sign * end for end in ends), 1 - 2 * (below or above)
            further = pvalue_beyond(0, -abs(found.estimate), near, self._most_df, level)
            pvalue = np.minimum(pvalue, further * sides / 2)
        return {
            "low": ends[0] if below else -math.inf,
            "high": ends[1] if above else math.inf,
            "pvalue": pvalue,
        }

    def _interval(self, estimate: Floats, errors: Floats, df: Floats) -> Floats:
        return analytic_interval(
            self.statistic, estimate, errors, df, self.level, lambda: self._support
        )

    def _single(self, estimate: Floats, error: Floats, ends: Floats, step: Floats) -> Result:
        statistic, sample = self.statistic, self.sample
        sizes, trust = [each.rows.effective_size for each in self.classes.values()], np.zeros(1)
        if statistic.reads_ranks and sizes:
            trust = np.interp(np.min(sizes, axis=0), _FEW_FOR_RANKS, (1, 0))
        elif statistic.summary.is_discrete and statistic.is_bounded:
            sizes = [np.minimum.reduce([sample.whole.rows.effective_size, *sizes])] * 2
            trust = np.interp(sizes[0], _FEW_FOR_COUNTS, (1, 0))
            trust *= ~(sample.is_plain & statistic.is_proportion)  # That one is Wilson's already.
        if trust.any():
            sizes = [size / self.inflation for size in sizes]
            wider = _hull(ends, rank_interval(statistic, estimate, *sizes, level=self.level))
            ends = ends + trust * (wider - ends)
        if (error == 0).any():
            step = np.where(error == 0, (statistic.high - statistic.low) / self._support, step)
        low, high = np.where((sample.n_units < 2) & ~sample.is_plain, np.nan, ends)
        return {"low": low, "high": high, "step": np.where(np.isfinite(step), step, 0)}

    def _paired(self, found: Finding, errors: Floats, df: Floats, drawn: Any = None) -> Result:
        """Test a difference, but claim no more than so few units can show."""
        estimate, sample, error = found.estimate, self.sample, errors.min(axis=0)
        # Models that disagree on no unit of the sample may on about four of another as large.
        least = 2 * np.maximum(*(model["step"] for model in found.models))
        least = np.where((error == 0) | self.statistic.summary.is_discrete, least, 0)
        least = np.where(
            error == 0, np.maximum(least, abs(estimate) / np.sqrt(sample.n_units)), least
        )
        below, above = np.maximum(errors, least)
        test = wald(estimate, below, df, self.level, self.alternative, error_above=above)
        if drawn and not least > error:
            test |= drawn
        # Even if every unit favours one model, tossing a coin for each may well do so too.
        chance = coin_toss_pvalue(self._fewest, self.alternative)
        is_too_few, widest = chance >= 1 - self.level, self.statistic.high - self.statistic.low
        low, high = (
            np.where(np.isinf(x), x, np.clip(x, -widest, widest))
            for x in (test["low"], test["high"])
        )
        return test | {
            "pvalue": np.maximum(test["pvalue"], chance * is_too_few),
            "low": np.where(is_too_few, np.minimum(low, 0), low),
            "high": np.where(is_too_few, np.maximum(high, 0), high),
        }

    def _caveats(self, found: Finding, result: Result, checks: list[Check]) -> Result:
        checks += check_sample(self.statistic, self.state, self.sample, self.classes, found)
        checks.append(Check(Cause.NO_SPREAD, result["low"] == result["high"]))
        return first_cause(checks, np.isfinite(found.estimate)) | {"fewest": self._fewest}


def _hull(first: Floats, second: Floats) -> Floats:
    return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])
