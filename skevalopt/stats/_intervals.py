"""Intervals of a metric, and of its paired difference between two models."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import ArrayLike

from skevalopt._base.checks import check_confidence_level, check_integer, check_option
from skevalopt._base.randomness import RandomState, draw_seed
from skevalopt._base.warn import warn_undefined
from skevalopt.metrics._catalog import Metric
from skevalopt.stats._analytic import Spread, analytic_interval, is_classical, is_degenerate
from skevalopt.stats._binding import Sample, as_metric, as_rows, bind, with_range
from skevalopt.stats._bootstrap import BootstrapDistribution, Problem
from skevalopt.stats._pvalues import check_alternative, pvalue_from_tails, tail_shares, wald_test
from skevalopt.stats._results import HypothesisTest

MAX_RESAMPLES = 10_000_000


@dataclass(frozen=True, kw_only=True, repr=False)
class ConfidenceInterval:
    """A metric's value, and the range that holds its value on the whole population.

    Attributes
    ----------
    metric : str
        The metric's name.
    estimate, low, high, standard_error : float
        The value on the sample, the interval's ends, and the estimate's standard error.
    confidence_level : float
        The share of samples whose interval holds the true value.
    method : {"analytic", "percentile", "bca"}
        How the interval was found.
    """

    metric: str
    estimate: float
    low: float
    high: float
    standard_error: float
    confidence_level: float
    method: str

    def __repr__(self) -> str:
        return (
            f"{self.metric}: {self.estimate:.4g}, {100 * self.confidence_level:g}% interval "
            f"[{self.low:.4g}, {self.high:.4g}] ({self.method})"
        )


def _problem(
    metric: str | Callable[..., float],
    options: dict[str, Any],
    y_true: Any,
    predictions: dict[str, Any],
    sample_weight: Any,
    groups: Any,
    method: str,
) -> tuple[Problem, str]:
    """Bind the metric to the data, and settle the method."""
    check_option(method, "method", ("auto", "analytic", "percentile", "bca"))
    entry = as_metric(metric, options)
    if callable(metric):  # It must see the same types here as in resamples: pandas would align.
        y_true, predictions = as_rows(y_true), {name: as_rows(y) for name, y in predictions.items()}
    sample = Sample.of(y_true, sample_weight, groups, rescale=not callable(metric))
    keep_rows = len(predictions) > 1 or groups is not None or method in ("percentile", "bca")
    statistics = []
    for name, y_pred in predictions.items():
        try:
            statistics.append(bind(entry, sample, y_pred, name, keep_rows=keep_rows))
        except ValueError as error:
            if len(predictions) > 1:
                error.add_note(f"This arose in scoring {name}.")
            raise
        entry = with_range(entry, y_pred)
    problem = Problem(entry, sample, list(predictions.values()), statistics)
    if problem.n_counted < 2 <= sample.n_units and not math.isnan(problem.estimate):
        warn_undefined(
            f"Only one {'row' if groups is None else 'group'} counts towards {entry.name}, which "
            "shows no spread, so the standard error is NaN. Pass more that have weight."
        )
    if method == "auto":
        method = "analytic" if problem.has_influence else default_bootstrap(entry)
    elif method == "analytic" and not problem.has_influence:
        raise ValueError(
            f"method='analytic' has no closed form for {entry.name} on this input; "
            "use 'auto', 'percentile' or 'bca'."
        )
    return problem, method


def default_bootstrap(metric: Metric) -> str:
    """Return the bootstrap that suits a metric without a closed form."""
    # A maximum over thresholds is biased upwards, which BCa corrects.
    return "bca" if metric.name == "ks_statistic" else "percentile"


def _error_and_df(problem: Problem) -> tuple[float, float]:
    if math.isnan(problem.estimate) or problem.n_counted < 2:
        return math.nan, math.inf
    sample, paired = problem.sample, len(problem.statistics) > 1
    if paired or sample.groups is not None:
        spread = Spread.of(problem.unit_influence())
    else:
        spread = problem.statistics[0].row_spread()
    classical = is_classical(problem.metric, plain=sample.plain, paired=paired)
    return replace(spread, n_units=problem.n_counted).error_and_df(classical=classical)


def _resampling(
    n_resamples: int, random_state: RandomState
) -> Callable[..., BootstrapDistribution]:
    n_resamples = check_integer(n_resamples, "n_resamples", low=2, high=MAX_RESAMPLES)
    seed = None if random_state is None else draw_seed(random_state)
    # An analytic interval must not advance NumPy's global generator.
    return lambda problem, method: BootstrapDistribution.of(
        problem, method, (draw_seed(None) if seed is None else seed) % 2**64, n_resamples
    )


def confidence_interval(
    metric: str | Callable[..., float],
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    method: str = "auto",
    confidence_level: float = 0.95,
    n_resamples: int = 2000,
    random_state: RandomState = None,
    **options: Any,
) -> ConfidenceInterval:
    """Say how far a metric on this sample may lie from its value on the whole population.

    Parameters
    ----------
    metric : str or callable
        A catalog name without sign, such as ``"roc_auc"`` or ``"log_loss"``, or a function of
        ``(y_true, y_pred)`` as NumPy arrays, which also gets ``sample_weight`` if that is given.
    y_true, y_pred : array-like
        The truth, and the labels, scores, probabilities or values that the metric reads.
    sample_weight : array-like, optional
        Importance weights: scaling them all changes nothing.
    groups : array-like, optional
        Each row's cluster, where rows depend on each other, such as those of one day or user.
    method : {"auto", "analytic", "percentile", "bca"}
        ``"auto"`` takes the closed form where the metric has one, else a bootstrap.
    confidence_level : float
        The share of samples whose interval should hold the true value.
    n_resamples : int
        The number of bootstrap replicates.
    random_state : int, Generator or RandomState, optional
        Seeds the bootstrap.
    **options
        Keyword arguments of the metric, such as ``pos_label`` or ``beta``.

    Returns
    -------
    ConfidenceInterval

    Examples
    --------
    >>> from skevalopt.stats import confidence_interval
    >>> confidence_interval("accuracy", [1] * 50, [1] * 45 + [0] * 5)
    accuracy: 0.9, 95% interval [0.7864, 0.9565] (analytic)
    """
    level, resample = (
        check_confidence_level(confidence_level),
        _resampling(n_resamples, random_state),
    )
    problem, method = _problem(
        metric, options, y_true, {"y_pred": y_pred}, sample_weight, groups, method
    )
    estimate = problem.estimate
    if method == "analytic" or math.isnan(estimate):
        error, df = _error_and_df(problem)
        support = None
        if is_degenerate(estimate, error) or estimate in (problem.metric.low, problem.metric.high):
            support = problem.statistics[0].support(problem.sample.unit_weight())
        low, high = analytic_interval(problem.metric, estimate, error, df, level, support)
    else:
        distribution = resample(problem, method)
        error = distribution.standard_error
        low, high = distribution.bound((1 - level) / 2), distribution.bound((1 + level) / 2)
    return ConfidenceInterval(
        metric=problem.metric.name,
        estimate=estimate,
        low=low,
        high=high,
        standard_error=error,
        confidence_level=level,
        method=method,
    )


def analytic_difference(
    difference: float,
    error: float,
    df: float,
    confidence_level: float,
    alternative: str = "two-sided",
) -> dict[str, Any]:
    """Return the numeric fields of a paired difference's test, from its standard error."""
    return wald_test(
        difference,
        error,
        alternative=alternative,
        confidence_level=confidence_level,
        df=None if df == math.inf else df,
    )


def _bootstrap_difference(
    difference: float, distribution: BootstrapDistribution, level: float, alternative: str
) -> dict[str, Any]:
    below, above = tail_shares(level, alternative)
    greater, less = distribution.tails()
    error = distribution.standard_error
    return analytic_difference(difference, error, math.inf, level, alternative) | {
        "pvalue": pvalue_from_tails(less, greater, alternative),
        "low": distribution.bound(below) if below else -math.inf,
        "high": distribution.bound(1 - above) if above else math.inf,
    }


def compare_predictions(
    metric: str | Callable[..., float],
    y_true: ArrayLike,
    y_pred_a: ArrayLike,
    y_pred_b: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    method: str = "auto",
    alternative: str = "two-sided",
    confidence_level: float = 0.95,
    n_resamples: int = 2000,
    random_state: RandomState = None,
    **options: Any,
) -> HypothesisTest:
    """Test whether two models' metric differs, from their predictions for the same rows.

    Parameters
    ----------
    metric, y_true, sample_weight, groups, method, confidence_level, n_resamples, random_state
        As in :func:`confidence_interval`.
    y_pred_a, y_pred_b : array-like
        The two models' predictions.
    alternative : {"two-sided", "greater", "less"}
        ``"greater"`` asks whether the first model's metric is the greater one.
    **options
        Keyword arguments of the metric.

    Returns
    -------
    HypothesisTest
        ``estimate`` is the first model's metric minus the second's.
    """
    check_alternative(alternative)
    level, resample = (
        check_confidence_level(confidence_level),
        _resampling(n_resamples, random_state),
    )
    predictions = {"y_pred_a": y_pred_a, "y_pred_b": y_pred_b}
    problem, method = _problem(metric, options, y_true, predictions, sample_weight, groups, method)
    if method == "analytic" or math.isnan(problem.estimate):
        fields = analytic_difference(problem.estimate, *_error_and_df(problem), level, alternative)
    else:
        fields = _bootstrap_difference(
            problem.estimate, resample(problem, method), level, alternative
        )
    direction = None if callable(metric) else problem.metric.greater_is_better
    return HypothesisTest(
        method=method, effect=problem.metric.name, greater_is_better=direction, **fields
    )
