"""P-values and intervals under each alternative, and their adjustment for many tests."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from skevalopt._base.arrays import Floats
from skevalopt._base.checks import check_option


def check_alternative(alternative: str) -> None:
    """Refuse an alternative that SciPy's tests would not know."""
    check_option(alternative, "alternative", ("two-sided", "greater", "less"))


def pvalue_from_tails(below: float, above: float, alternative: str) -> float:
    """Return the p-value from P(T <= observed) and P(T >= observed) under the null hypothesis."""
    if alternative == "two-sided":
        return float(np.minimum(1.0, 2 * np.minimum(below, above)))
    return float(above if alternative == "greater" else below)


def tail_shares(confidence_level: float, alternative: str) -> tuple[float, float]:
    """Return the probabilities that an interval leaves out below and above itself."""
    alpha = 1 - confidence_level
    if alternative == "two-sided":
        return alpha / 2, alpha / 2
    return (alpha, 0.0) if alternative == "greater" else (0.0, alpha)


def wald_test(
    estimate: float,
    standard_error: float,
    *,
    alternative: str,
    confidence_level: float,
    df: float | None = None,
    null_value: float = 0.0,
) -> dict[str, Any]:
    """Test an estimate by its standard error: with Student's t given `df`, else the normal.

    Returns the numeric fields of a `HypothesisTest`. With a standard error of zero, p is 1 where
    the estimate equals the null value, and the statistic is infinite elsewhere.
    """
    estimate, standard_error = float(estimate), float(standard_error)
    distribution, shape = (stats.norm, ()) if df is None else (stats.t, (df,))
    gap = estimate - null_value
    if gap == 0 and standard_error == 0:
        statistic, pvalue = 0.0, 1.0
    else:
        statistic = gap / standard_error if standard_error else gap * math.inf
        below, above = distribution.cdf([statistic, -statistic], *shape)
        pvalue = pvalue_from_tails(below, above, alternative)
    down, up = (
        float(distribution.isf(share, *shape)) * standard_error if share else math.inf
        for share in tail_shares(confidence_level, alternative)
    )
    return {
        "statistic": statistic,
        "pvalue": pvalue,
        "estimate": estimate,
        "low": estimate - down,
        "high": estimate + up,
        "standard_error": standard_error,
        "confidence_level": confidence_level,
        "alternative": alternative,
        "df": df,
        "null_value": null_value,
    }


def holm(pvalues: ArrayLike) -> Floats:
    """Adjust p-values by Holm's step-down rule. NaN stays NaN and is not counted as a test."""
    raw = np.asarray(pvalues, dtype=np.float64)
    order = np.argsort(raw, kind="stable")[: np.count_nonzero(~np.isnan(raw))]
    adjusted = np.full(raw.shape, np.nan)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)
