"""P-values and intervals under each alternative, and their adjustment for many tests."""

import math
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from skevalopt._base.arrays import Floats
from skevalopt._base.checks import check_option

# SciPy 1.11 inverts Student's t with static variables, and can hang if two threads meet there.
_STUDENT_LOCK = Lock()


def check_alternative(alternative: str) -> None:
    """Refuse an alternative that SciPy's tests would not know."""
    check_option(alternative, "alternative", ("two-sided", "greater", "less"))


def pvalue_from_tails(below: Any, above: Any, alternative: str) -> Any:
    """Return the p-value from P(T <= observed) and P(T >= observed) under the null hypothesis."""
    pvalue = above if alternative == "greater" else below
    if alternative == "two-sided":
        pvalue = np.minimum(1.0, 2 * np.minimum(below, above))
    return pvalue if np.ndim(pvalue) else float(pvalue)


def coin_toss_pvalue(n_units: Any, alternative: str = "two-sided") -> Floats:
    """Return the chance that coin tosses favour one model on every unit."""
    return np.exp2((alternative == "two-sided") - np.clip(n_units, 1, 1000))


def _by_df(normal: np.ufunc, student: np.ufunc, df: Any, x: Any) -> Floats:
    with _STUDENT_LOCK:
        if (finite := np.isfinite(df)).all():
            return student(df, x)
        df, x, finite = np.broadcast_arrays(df, x, finite)
        result = np.asarray(normal(x))
        result[finite] = student(df[finite], x[finite])
        return result


def quantile(df: Any, tail: float) -> Floats:
    """Return the number of standard errors that leaves this share above; normal for infinite df."""
    return -_by_df(ndtri, stdtrit, df, tail)


def tail_shares(confidence_level: float, alternative: str) -> tuple[float, float]:
    """Return the probabilities that an interval leaves out below and above itself."""
    alpha = 1 - confidence_level
    if alternative == "two-sided":
        return alpha / 2, alpha / 2
    return (alpha, 0.0) if alternative == "greater" else (0.0, alpha)


def wald(
    estimate: Any,
    error: Any,
    df: Any,
    level: float,
    alternative: str,
    null_value: float = 0.0,
    error_above: Any = None,
) -> dict[str, Any]:
    """Return the statistics, p-values and intervals of `wald_test` for arrays of estimates.

    With `error_above`, `error` holds only below the estimate.
    """
    gap, (below, above) = np.subtract(estimate, null_value), tail_shares(level, alternative)
    errors = error, error if error_above is None else error_above
    error = np.where(gap < 0, errors[1], errors[0])
    is_null = (gap == 0) & (error == 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        statistic = np.where(is_null, 0.0, gap / error)
    far = _by_df(ndtr, stdtr, df, -abs(statistic))
    tails = np.where(statistic < 0, [far, 1 - far], [1 - far, far])
    reach = quantile(df, below or above)
    return {
        "statistic": statistic,
        "pvalue": np.where(is_null, 1.0, pvalue_from_tails(tails[0], tails[1], alternative)),
        "low": estimate - (reach * errors[0] if below else math.inf),
        "high": estimate + (reach * errors[1] if above else math.inf),
    }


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
    options = math.inf if df is None else df, confidence_level, alternative, null_value
    fields = wald(estimate, standard_error, *options)
    fields |= {"estimate": estimate, "standard_error": standard_error}
    return {name: float(value) for name, value in fields.items()} | {
        "confidence_level": confidence_level,
        "alternative": alternative,
        "df": df,
        "null_value": null_value,
    }


def pvalue_beyond(
    limit: Any,
    estimate: Floats,
    high: Floats,
    df: Floats,
    level: float,
    low_bound: float = -math.inf,
    high_bound: float = math.inf,
) -> Floats:
    """Return 1 minus the level at which an interval's `high` end would just reach a limit above it.

    The end is moved out in proportion to the quantile. A bounded metric varies more away from its
    bounds, so where the limit lies further from them than the end, the error is raised to match.
    A loss, which has one bound, is moved towards that on the log scale.
    """

    def spread(value: Any) -> Any:
        gaps = [abs(value - bound) for bound in (low_bound, high_bound) if math.isfinite(bound)]
        return np.sqrt(gaps[0] * gaps[-1]) if gaps else 1.0

    with np.errstate(all="ignore"):
        error = (high - estimate) / quantile(df, (1 - level) / 2)
        error *= np.fmax(1, np.nan_to_num(spread(limit) / spread(high), posinf=1))
        statistic = (estimate - limit) / error
        if math.isfinite(high_bound) and math.isinf(low_bound):
            logs = [np.log((high_bound - x) / (high_bound - estimate)) for x in (limit, high)]
            statistic = -quantile(df, (1 - level) / 2) * np.nan_to_num(logs[0] / logs[1])
        tail = _by_df(ndtr, stdtr, df, statistic)
    return np.where(estimate < limit, 2 * tail, 1)


def holm(pvalues: ArrayLike, n_untested: int = 0) -> Floats:
    """Adjust p-values by Holm's step-down rule. NaN stays NaN and is not counted as a test."""
    raw = np.asarray(pvalues, dtype=np.float64)
    order = np.argsort(raw, kind="stable")[: np.count_nonzero(~np.isnan(raw))]
    adjusted = np.full(raw.shape, np.nan)
    adjusted[order] = np.maximum.accumulate(
        raw[order] * (n_untested + np.arange(len(order), 0, -1))
    )
    return np.minimum(adjusted, 1.0)
