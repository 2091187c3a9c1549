"""Thresholds whose precision or recall holds on new data."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, betaincinv

from skevalopt._base.arrays import Array
from skevalopt._base.checks import check_confidence_level, check_number
from skevalopt.metrics import ThresholdSweep, running_totals

_MAX_CANDIDATES = 20_000
# The search for precision starts afresh each time the predicted positives grow by this factor.
_RESTART_GROWTH = 2


@dataclass(frozen=True, kw_only=True, repr=False)
class OperatingPoint:
    """A threshold, and what predicting ``score >= threshold`` gave on the sample.

    Attributes
    ----------
    threshold, precision, recall : float
        The threshold, and the sample's precision and recall at it.
    confidence_level : float
        The chance that a threshold chosen in this way meets the target on new data.
    """

    threshold: float
    precision: float
    recall: float
    confidence_level: float

    def __repr__(self) -> str:
        return (
            f"threshold {self.threshold:.6g}: precision {self.precision:.4g} and recall "
            f"{self.recall:.4g} on the sample; the target holds with "
            f"{100 * self.confidence_level:g}% confidence"
        )


def _pvalues(hits: Array, trials: Any, target: float) -> Array:
    """Return the chance of at least so many hits, were the true rate only the target."""
    return np.where(hits > 0, betainc(np.maximum(hits, 1), trials - hits + 1, target), 1.0)


def _for_recall(tp: Array, target: float, alpha: float) -> int | None:
    # Recall only rises as the threshold falls, so the first to pass needs no correction.
    first, stop = 0, len(tp)
    while first < stop:
        middle = (first + stop) // 2
        passes = _pvalues(tp[middle], tp[-1], target) <= alpha
        first, stop = (first, middle) if passes else (middle + 1, stop)
    return first if first < len(tp) else None


def _for_precision(tp: Array, predicted: Array, target: float, alpha: float) -> int | None:
    """Test thresholds from the top down, with `alpha` split over a few starting points.

    A run ends at its first failure; one that reaches the next start hands its share on. This is
    the fallback procedure, which keeps the chance of any false pass below `alpha`.
    """
    fewest = math.log(alpha) / math.log(target)  # Fewer rows cannot pass even if all are right.
    n_starts = 1 + max(0, int(math.log(predicted[-1] / fewest / 2, _RESTART_GROWTH)))
    fewest = math.log(alpha / n_starts) / math.log(target)
    sizes = np.geomspace(min(fewest, predicted[-1]), predicted[-1], _MAX_CANDIDATES)
    candidates = np.unique(np.minimum(np.searchsorted(predicted, sizes), len(tp) - 1))
    pvalues = _pvalues(tp[candidates], predicted[candidates], target)
    starts = np.searchsorted(
        predicted[candidates], fewest * float(_RESTART_GROWTH) ** np.arange(n_starts)
    )
    best, budget = None, 0.0
    for start, stop in zip(starts, [*starts[1:], len(candidates)], strict=True):
        budget += alpha / n_starts
        failures = np.flatnonzero(pvalues[start:stop] > budget)
        passed = failures[0] if len(failures) else stop - start
        best = int(candidates[start + passed - 1]) if passed else best
        budget *= not len(failures)
    return best


def threshold_for(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    precision: float | None = None,
    recall: float | None = None,
    confidence_level: float = 0.95,
    pos_label: Any = None,
) -> OperatingPoint:
    """Pick a threshold whose precision or recall reaches a target on new data.

    The threshold that only just meets a target on a sample misses it about half the time. This
    one leaves the margin that exact binomial tests demand. The rows must be independent, and must
    not have been used to fit the model.

    Parameters
    ----------
    y_true, y_score : array-like
        Binary labels and their scores.
    precision, recall : float, optional
        The target; pass exactly one. Precision gives the lowest safe threshold, recall the highest.
    confidence_level : float
        The chance that the target holds.
    pos_label : int, float, bool or str, optional
        The positive class, unless the labels are 0 and 1, or -1 and 1.

    Returns
    -------
    OperatingPoint

    Raises
    ------
    ValueError
        If the sample shows no threshold to be safe.
    """
    if (precision is None) == (recall is None):
        raise ValueError("Pass exactly one of precision and recall as the target.")
    name = "recall" if precision is None else "precision"
    target = check_number(recall if precision is None else precision, name, low=0, high=1)
    level = check_confidence_level(confidence_level)
    sweep = ThresholdSweep.from_scores(y_true, y_score, pos_label)
    tp, fp = (totals[1:] for totals in running_totals(sweep.positives, sweep.negatives))
    if not tp[-1]:
        raise ValueError("No threshold is safe, as y_true has no positive row; check pos_label.")
    if precision is None:
        position = _for_recall(tp, target, 1 - level)
    else:
        position = _for_precision(tp, tp + fp, target, 1 - level)
    if position is None:
        hint = "or improve the model"
        if precision is None:
            ceiling = betaincinv(tp[-1], 1, 1 - level)
            hint = f"as its {tp[-1]:.0f} positives can show at most {ceiling:.4g}"
        raise ValueError(
            f"No threshold keeps {name} at {target:g} or more with {100 * level:g}% confidence on "
            f"this sample. Lower {name} or confidence_level, or add rows, {hint}."
        )
    return OperatingPoint(
        threshold=sweep.thresholds[position].item(),
        precision=float(tp[position] / (tp[position] + fp[position])),
        recall=float(tp[position] / tp[-1]),
        confidence_level=level,
    )
