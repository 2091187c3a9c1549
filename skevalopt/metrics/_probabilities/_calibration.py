"""How well predicted probabilities match observed frequencies."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skevalopt._base.arrays import (
    Array,
    as_numbers,
    as_vector,
    check_length,
)
from skevalopt._base.checks import check_integer, check_option
from skevalopt._base.labels import as_labels
from skevalopt._summaries import Bins, QuantileBins, Reader, Statistic
from skevalopt.metrics._docs import documented
from skevalopt.metrics._metric import Metric
from skevalopt.metrics._probabilities._probability import check_probabilities, default_positive

MAX_BINS = 1_000_000
_SPREAD_REPLICATES, _NOISE_REPLICATES = 32, 512
# A gap of this many standard errors has a certain sign.
_CLEAR_ERRORS = 3.5


def bind_calibration(
    y_true: Any, y_proba: Any, pos_label: Any = None, n_bins: int = 10, strategy: str = "uniform"
) -> Statistic:
    n_bins = check_integer(n_bins, "n_bins", low=1, high=MAX_BINS)
    check_option(strategy, "strategy", ("uniform", "quantile"))
    truth, proba = as_labels(y_true, "y_true"), as_vector(as_numbers(y_proba, "y_proba"), "y_proba")
    check_length(len(proba), "y_proba", len(truth))
    check_probabilities(proba)
    bins = (Bins if strategy == "uniform" else QuantileBins)(
        default_positive(truth, pos_label), n_bins
    )
    traits: dict[str, Any] = {"method": "percentile", "is_checked": True, "excess": _excess}
    return Statistic(bins, _mean_gap, truth.codes, proba, positive=bins.positive, **traits)


def curve_of_bins(sums: Array) -> tuple[Array, Array]:
    """Return the observed frequency and the mean probability of the bins that have weight."""
    weight, positive, predicted = sums[sums[:, 0, 0] > 0, :, 0].T
    return positive / weight, predicted / weight


def _gaps(sums: Array) -> Any:
    return (sums[:, 1] - sums[:, 2]) / sums[:, 0].sum(axis=0)


def _mean_gap(sums: Array) -> Any:
    return abs(_gaps(sums)).sum(axis=0)


def _excess(estimate: float, drawn: Array, tails: Array, reader: Reader) -> tuple[Array, float]:
    """Return how much noise may have added, but for each chance in `tails`, and on average.

    In a bin whose true gap may be zero, noise of either sign adds to the error.
    """
    gaps = reader.value(_gaps)
    spreads = np.nanstd(reader.replicates(_gaps, _SPREAD_REPLICATES), axis=1, keepdims=True)
    is_clear = abs(gaps) > _CLEAR_ERRORS * spreads

    def added(sums: Array) -> Any:
        noise = _gaps(sums) - gaps
        return np.where(is_clear, np.sign(gaps) * noise, abs(noise)).sum(axis=0)

    amounts = reader.replicates(added, _NOISE_REPLICATES)
    return np.nanquantile(amounts, 1 - tails), max(0.0, float(np.nanmean(amounts)))


_PROBA_DOC = "array-like\nThe probability of the positive class."


@documented(y_proba=_PROBA_DOC)
def calibration_curve(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    pos_label: Any = None,
    n_bins: int = 10,
    strategy: str = "uniform",
    sample_weight: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """Bin the probabilities and compare each bin with what happened.

    Returns
    -------
    observed, predicted : ndarray
        The share of positives and the mean probability in each bin that has rows.
    """
    bound = bind_calibration(y_true, y_proba, pos_label, n_bins, strategy)
    return replace(bound, formula=curve_of_bins).value(sample_weight)


@documented(y_proba=_PROBA_DOC)
def calibration_error(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    pos_label: Any = None,
    n_bins: int = 10,
    strategy: str = "uniform",
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the expected calibration error: the bins' mean absolute gap, weighted by size."""
    bound = bind_calibration(y_true, y_proba, pos_label, n_bins, strategy)
    return float(bound.value(sample_weight)[0])


def entries() -> Iterator[Metric]:
    error = Metric("calibration_error", calibration_error, "probability", bind_calibration)
    yield replace(error, greater_is_better=False, of_top_class=True)
