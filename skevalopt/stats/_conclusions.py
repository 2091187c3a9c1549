"""From an estimate and its spread or its replicates to an interval and, for a pair, a test."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._summaries import Spread, Statistic
from skevalopt.stats._analytic import analytic_interval, error_and_df, without_noise
from skevalopt.stats._bootstrap import BootstrapDistribution, jackknife_spread
from skevalopt.stats._pvalues import pvalue_from_tails, tail_shares, wald

Result = dict[str, Any]  # One value a scope for each field.


@dataclass(frozen=True)
class Finding:
    """An estimate or, if `is_paired`, the difference of two."""

    estimate: Floats
    noise: Floats  # The size of its rounding error.
    influence: Any  # Its `Spread`, if there is a closed form.
    is_paired: bool


@dataclass(frozen=True)
class Design:
    """The independent units, rows or clusters, and what is asked about them."""

    sizes: Spread  # Of the units' weights.
    plain: Array  # Whether they are rows of equal weight.
    level: float
    alternative: str

    def analytic(self, found: Finding, statistic: Statistic, state: Any) -> Result:
        estimate, n_units = found.estimate, self.sizes.count
        classical = statistic.is_u_statistic or (statistic.is_proportion and not found.is_paired)
        error, df = error_and_df(found.influence, n_units, self.plain & classical)
        error = np.where(np.isfinite(estimate), error, np.nan)
        result = {"standard_error": error, "df": df, "n_units": n_units}
        if found.is_paired:
            return result | wald(estimate, error, df, self.level, self.alternative)
        result["standard_error"] = error = without_noise(error, found.noise)
        # The total weight over this is Kish's effective size.
        unit_weight = self.sizes.unit * self.sizes.powers[1] / self.sizes.powers[0]
        support = partial(statistic.summary.support, state, statistic, unit_weight)
        ends = analytic_interval(statistic, estimate, error, df, self.level, support)
        low, high = np.where((n_units < 2) & ~self.plain, np.nan, ends)
        return result | {"low": low, "high": high}

    def bootstrap(self, found: Finding, method: str, draw: Callable[[bool], Floats]) -> Result:
        """`draw(leave_out)` gives the replicates of a single scope, or its jackknife."""
        (estimate,), (noise,), (n_units,) = found.estimate, found.noise, self.sizes.count
        drawn = draw(False) if math.isfinite(estimate) and n_units >= 2 else np.empty(0)
        defined = without_noise(drawn[np.isfinite(drawn)], noise * found.is_paired)
        distribution = BootstrapDistribution(defined)
        if method == "bca" and len(defined):
            influence = found.influence or jackknife_spread(draw(True))
            distribution = BootstrapDistribution.corrected(defined, estimate, influence, noise)
        alternative = self.alternative if found.is_paired else "two-sided"
        (below, above), error = tail_shares(self.level, alternative), distribution.standard_error
        result = {"standard_error": error, "df": math.inf, "n_units": n_units}
        if found.is_paired:
            result |= wald(estimate, error, math.inf, self.level, alternative)
            result["pvalue"] = pvalue_from_tails(*distribution.tails()[::-1], alternative)
        result["low"] = distribution.bound(below) if below else -math.inf
        result["high"] = distribution.bound(1 - above) if above else math.inf
        result["n_undefined"] = len(drawn) - len(defined)
        return {key: np.atleast_1d(value) for key, value in result.items()}
