"""How well predicted probabilities match observed frequencies."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skevalopt._base.arrays import Array, as_numbers, as_summable_weights, as_vector, check_length
from skevalopt._base.checks import check_integer, check_option
from skevalopt._base.labels import as_labels
from skevalopt._base.threads import CHUNK_ROWS, map_chunks
from skevalopt._kernels import losses
from skevalopt.metrics._docs import documented
from skevalopt.metrics._probability import default_positive, raise_improper
from skevalopt.metrics._ranking_core import rank
from skevalopt.metrics._sweep import level_arrays

MAX_BINS = 1_000_000


def _quantile_edges(proba: Array, weights: Array | None, shares: Array) -> Array:
    values, weight, _ = level_arrays(
        rank(np.ones(len(proba), bool), 1, proba, weights, False, "y_proba")
    )
    values, below = values[::-1], np.cumsum(weight[::-1])
    # An edge is the lowest probability with that share of the weight at or below it.
    return values[np.searchsorted(below, shares * below[-1] * (1 - 1e-12))]


def bin_sums(
    y_true: Any,
    y_proba: Any,
    sample_weight: Any,
    out: Array | None = None,
    pos_label: Any = None,
    n_bins: int = 10,
    strategy: str = "uniform",
) -> Array:
    """Return each bin's weight, positive weight and weighted probability; `out` gets the bins."""
    n_bins = check_integer(n_bins, "n_bins", low=1, high=MAX_BINS)
    check_option(strategy, "strategy", ("uniform", "quantile"))
    truth, proba = as_labels(y_true, "y_true"), as_vector(as_numbers(y_proba, "y_proba"), "y_proba")
    check_length(len(proba), "y_proba", len(truth))
    positive, weights = (
        default_positive(truth, pos_label),
        as_summable_weights(sample_weight, len(proba)),
    )
    edges = np.linspace(0, 1, n_bins + 1)[1:-1]
    if strategy == "quantile":
        edges = _quantile_edges(proba, weights, edges)
    parts = map_chunks(
        lambda a, b: losses.bin_sums(truth.codes, positive, proba, weights, edges, out, a, b),
        len(proba),
        max(CHUNK_ROWS, 32 * n_bins),
    )
    if any(n_improper for _, n_improper in parts):
        raise_improper(proba)
    return np.sum([sums for sums, _ in parts], axis=0)


def curve_of_bins(sums: Array) -> tuple[Array, Array]:
    """Return the observed frequency and the mean probability of the bins that have weight."""
    weight, positive, predicted = sums[sums[:, 0] > 0].T
    return positive / weight, predicted / weight


def error_of_bins(sums: Array) -> Any:
    """Return the weighted mean gap of the bins. Trailing axes hold replicates."""
    gaps = sums[:, 1] - sums[:, 2]
    return (gaps * np.sign(gaps.real)).sum(axis=0) / sums[:, 0].sum(axis=0)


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
    return curve_of_bins(
        bin_sums(y_true, y_proba, sample_weight, None, pos_label, n_bins, strategy)
    )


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
    sums = bin_sums(y_true, y_proba, sample_weight, None, pos_label, n_bins, strategy)
    return float(error_of_bins(sums))
