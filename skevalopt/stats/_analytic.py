"""Closed-form intervals and tests, from sums of influence values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit, ndtri, stdtrit

from skevalopt._base.arrays import Array
from skevalopt._base.threads import map_chunks
from skevalopt._base.warn import silenced
from skevalopt.metrics._catalog import Metric
from skevalopt.metrics._totals import ClassTotals
from skevalopt.stats._influence import count_formula

_PROPORTIONS = frozenset(
    {"accuracy", "zero_one_loss", "error_rate", "hamming_loss", "top_k_accuracy"}
    | {"precision", "recall", "specificity", "jaccard"}
)
# A standard error below this share of the estimate's size is rounding noise.
_NOISE = 1e-14
# Two models that score alike may be summed in different orders, and so differ by this share.
_LAST_DIGITS = 1e-13


@dataclass(frozen=True)
class Spread:
    """Sums over independent units (rows or clusters) of their influence values' powers."""

    n_units: float = 0
    squares: float = 0.0
    fourths: float = 0.0

    @classmethod
    def of(cls, influence: Array) -> "Spread":
        """Sum one influence value a unit."""

        def part(start: int, stop: int) -> Spread:
            with np.errstate(over="ignore"):
                squares = np.square(influence[start:stop])
                return cls(stop - start, float(squares.sum()), float(np.square(squares).sum()))

        return sum(map_chunks(part, len(influence)), cls())

    def __add__(self, other: "Spread") -> "Spread":
        return Spread(
            self.n_units + other.n_units, self.squares + other.squares, self.fourths + other.fourths
        )

    def error_and_df(self, *, classical: bool) -> tuple[float, float]:
        """Return the standard error and its degrees of freedom.

        DeLong's and Wilson's `classical` forms take the variance as known. Otherwise a few units
        may dominate it, so Satterthwaite's rule lowers the degrees of freedom.
        """
        if self.n_units < 2:
            return math.nan, math.inf
        if classical:
            return math.sqrt(self.squares), math.inf
        df = self.n_units - 1.0
        squared = self.squares * self.squares
        if 0 < (excess := self.fourths - squared / self.n_units) < math.inf:
            df = min(df, 2 * squared / excess)
        return math.sqrt(self.squares * self.n_units / (self.n_units - 1)), df


def is_classical(metric: Metric, *, plain: bool, paired: bool = False) -> bool:
    """Say whether DeLong's or Wilson's form applies; `plain` means equal weights and no groups.

    AUC's influence values must then include the `delong_factors`.
    """
    is_proportion = metric.name in _PROPORTIONS and not paired
    return plain and (metric.name == "roc_auc" or is_proportion)


def quantile(df: float, confidence_level: float) -> float:
    """Return how many standard errors a two-sided interval reaches out."""
    tail = (1 + confidence_level) / 2
    return float(ndtri(tail) if df == math.inf else stdtrit(df, tail))


def wilson(share: float, n_trials: float, reach: float) -> tuple[float, float]:
    """Return Wilson's score interval of a proportion."""
    z2 = reach * reach
    centre = (n_trials * share + z2 / 2) / (n_trials + z2)
    half = reach * math.sqrt(n_trials * share * (1 - share) + z2 / 4) / (n_trials + z2)
    return (0.0 if share == 0 else centre - half), (1.0 if share == 1 else centre + half)


def count_support(metric: Metric, totals: ClassTotals, unit_weight: float) -> float:
    """Return how many units a count metric rests on, by how far one more unit can move it."""
    formula, counts = count_formula(metric, totals.labels), totals.counts / unit_weight
    # The rarest classes move an average most; a few of them stand for all.
    rarest = np.argsort(counts.sum(axis=1), kind="stable")[:8]
    true, predicted = np.repeat(rarest, len(rarest)), np.tile(rarest, len(rarest))
    moved = np.repeat(counts[:, :, None], len(true), axis=2)
    cases, wrong = np.arange(len(true)), true != predicted
    moved[true, np.where(wrong, 2, 0), cases] += 1
    moved[predicted, 1, cases] += wrong
    with silenced():
        shift = np.nan_to_num(np.abs(formula(moved) - formula(counts))).max()
    shift /= metric.high - metric.low
    return float(1 / shift - 1 if shift else counts[:, ::2].sum())


def without_rounding(differences: Any, metric: Metric, estimates: Sequence[float]) -> Array:
    """Make differences zero that are only rounding, which a test would take for an effect."""
    size = max(map(abs, estimates)) + (metric.summary == "moments")  # Those are 1 minus a share.
    return np.where(np.abs(differences) < _LAST_DIGITS * size, 0.0, differences)


def size_sums(weights: Array) -> Array:
    """Return how many units have weight, and the sums of their weights and of their squares."""
    return np.array([np.count_nonzero(weights), weights.sum(), np.square(weights).sum()])


def unit_weight_of(sizes: Array) -> float:
    """Return a typical unit's weight, from `size_sums`: the total over Kish's effective size."""
    return float(sizes[2] / sizes[1])


def is_degenerate(estimate: float, standard_error: float) -> bool:
    """Say whether the sample shows no spread at all, as when every prediction is right."""
    return not standard_error > _NOISE * abs(estimate)


def analytic_interval(
    metric: Metric,
    estimate: float,
    standard_error: float,
    df: float,
    confidence_level: float,
    support: float | None = None,
) -> tuple[float, float]:
    """Return the interval on the scale where the metric is closest to normal.

    A bounded metric whose spread `is_degenerate` gets Wilson's interval over `support` units:
    `count_support`, or the smaller class of a sweep. A unit weighs sum(w²) / sum(w).
    """
    low, high, reach = metric.low, metric.high, quantile(df, confidence_level)
    if math.isnan(estimate):
        return math.nan, math.nan
    bounded = math.isfinite(high - low)
    share = min(max((estimate - low) / (high - low), 0), 1) if bounded else math.nan
    if is_degenerate(estimate, standard_error) or share in (0, 1):
        if not bounded or support is None:
            return (math.nan, math.nan) if math.isnan(standard_error) else (estimate, estimate)
        ends = wilson(share, support, quantile(math.inf, confidence_level))
    elif metric.name in _PROPORTIONS:
        ends = wilson(share, share * (1 - share) / standard_error**2, reach)
    elif bounded:
        step = reach * standard_error / (high - low) / (share * (1 - share))
        ends = expit(logit(share) - step), expit(logit(share) + step)
    elif math.isinf(low) and math.isinf(high):
        return estimate - reach * standard_error, estimate + reach * standard_error
    else:  # One bound: work on the log of the distance from it.
        bound = low if math.isfinite(low) else high
        factor = math.exp(min(reach * standard_error / abs(estimate - bound), 700))
        near, far = bound + (estimate - bound) / factor, bound + (estimate - bound) * factor
        return min(near, far), max(near, far)
    return float(low + (high - low) * ends[0]), float(low + (high - low) * ends[1])
