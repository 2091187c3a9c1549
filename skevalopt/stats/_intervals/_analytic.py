"""Closed-form intervals from the spread of influence values. Arrays hold one value a scope."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, logit

from skevalopt._base.arrays import Array, Floats
from skevalopt._summaries import Spread, Statistic
from skevalopt.stats._pvalues import quantile

# Long sums, taken in different orders, may differ by this share.
_ROUNDING = 1e-13
# The standard errors that a long tail adds, and the share of those that applies. They come from
# `benchmarks/interval_coverage.py`: squared errors of Student's t with 3 degrees of freedom, whose
# variance is infinite, need just as much. A sum whose skewness is near 1 has shown a largest value.
# In a ratio such as R², the divisor hides some skew.
_BY_SKEW_OF_SUM, _BY_SKEW_OF_ROWS = ((0.12, 0.3, 0.6, 1), (0, 1.6, 1.6, 0.5)), ((1, 2.4), (0, 1))
_RATIO_HIDES = 1.6
_BY_ROWS = (50, 300), (1.8, 1)  # A small sample shows less of its tail.


def rounding_noise(statistic: Statistic, *estimates: Floats) -> Floats:
    """Return the size below which a standard error or a difference is only rounding."""
    return _ROUNDING * (np.abs(estimates).max(axis=0) + statistic.cancels)


def without_noise(values: Floats, noise: Any) -> Floats:
    """Make values zero that are only rounding, which a test would take for an effect."""
    return np.where(abs(values) < noise, 0.0, values)


def standard_error(influence: Spread, n_units: Array, classical: Array, left_out: Array) -> Floats:
    """Return the standard error from independent rows or clusters.

    DeLong's and Wilson's `classical` forms need no further factor. Values that are `left_out`
    changes get the jackknife's.
    """
    factor = (n_units / (n_units - 1)) ** (~classical * (1 - 2 * left_out))
    return np.where(n_units < 2, math.nan, influence.unit * np.sqrt(influence.powers[1] * factor))


def satterthwaite(influence: Spread, n_units: Array) -> Floats:
    """Return the degrees of freedom of a variance, which are few if a few units dominate it."""
    _, squares, _, fourths = influence.powers
    excess = fourths - squares**2 / n_units
    return np.where(excess > 0, 2 * squares**2 / excess, math.inf)


def skew_allowance(by_row: Spread, statistic: Statistic) -> Floats:
    """Return what to add to the standard error on the side of a long tail, with that side's sign.

    A sample that lacks the tail's largest values has both too small a mean and too small a spread.
    It still shows the tail in the skewness of its rows, and in that of their sum.
    """
    _, squares, cubes, _ = by_row.powers
    skew = np.nan_to_num(cubes / squares**1.5) * (_RATIO_HIDES if statistic.cancels else 1)
    factor = np.interp(abs(skew), *_BY_SKEW_OF_SUM)
    factor *= np.interp(abs(skew) * np.sqrt(by_row.count), *_BY_SKEW_OF_ROWS)
    factor *= np.interp(by_row.count, *_BY_ROWS)
    return np.where(factor > 0, np.sign(skew) * factor * by_row.unit * np.sqrt(squares), 0)


def wilson(share: Any, n_trials: Any, reach: Any) -> Floats:
    """Return the two ends of Wilson's score interval of a proportion."""
    z2 = reach * reach
    centre = (n_trials * share + z2 / 2) / (n_trials + z2)
    half = reach * np.sqrt(n_trials * share * (1 - share) + z2 / 4) / (n_trials + z2)
    return np.array(
        [np.where(share == 0, 0, centre - half), np.where(share == 1, 1, centre + half)]
    )


def rank_interval(
    statistic: Statistic, estimate: Floats, n_positive: Floats, n_negative: Floats, *, level: float
) -> Floats:
    """Return a score interval, whose variance is that at its ends, not that of the sample.

    A few rows often miss the hard cases altogether, and then show too little spread. AUC gets
    Newcombe's variance; the other metrics that of a proportion of the rarer class, which is larger.
    """
    low, span = statistic.low, statistic.high - statistic.low
    share, reach = np.clip((estimate - low) / span, 0, 1), quantile(math.inf, (1 - level) / 2)
    ends = wilson(share, np.minimum(n_positive, n_negative), reach)
    for _ in range(4 if statistic.is_u_statistic else 0):
        overlap = (1 - ends) / (2 - ends) + ends / (1 + ends)
        trials = n_positive * n_negative / (1 + ((n_positive + n_negative) / 2 - 1) * overlap)
        ends = np.array([wilson(share, trials[side], reach)[side] for side in (0, 1)])
    return low + span * ends


def analytic_interval(
    statistic: Statistic,
    estimate: Floats,
    errors: Floats,
    df: Floats,
    level: float,
    support: Callable[[], Any],
) -> Floats:
    """Return the interval's two ends, on the scale where the metric is closest to normal.

    The `errors` are those below and above the estimate, which are equal for a bounded metric.
    A sample may show no spread at all, as when every prediction is right. A rate then gets Wilson's
    interval over the number of units that `support` gives.
    """
    low, high, tail = statistic.low, statistic.high, (1 - level) / 2
    reach, sides = quantile(df, tail), np.array([[-1], [1]])
    error = errors[0]
    is_flat = ~(error > 0) | (estimate <= low) | (estimate >= high)
    if statistic.is_bounded:
        share = ((estimate - low) / (high - low)).clip(0, 1)
        if statistic.is_proportion:
            shares = wilson(share, share * (1 - share) / error**2, reach)
        else:
            shares = expit(
                logit(share) + sides * reach * error / (high - low) / (share * (1 - share))
            )
        ends = low + (high - low) * shares
    elif math.isinf(low) and math.isinf(high):
        ends = estimate + sides * reach * errors
    else:  # One bound: work on the log of the distance from it.
        distance = estimate - (low if math.isfinite(low) else high)
        ends = estimate + distance * np.expm1(np.minimum(sides * reach * errors / distance, 700))
    ends, is_defined = np.minimum(np.maximum(ends, low), high), np.isfinite(estimate)
    if (is_flat & is_defined).any():
        flat_ends = np.where(np.isnan(error), math.nan, estimate)
        if statistic.is_bounded:
            bound = wilson(share, units := support(), quantile(math.inf, tail))
            flat_ends = np.where(np.isnan(units), flat_ends, low + (high - low) * bound)
        ends = np.where(is_flat, flat_ends, ends)
    return np.where(is_defined, ends, np.nan)
