"""Curves of binary scores: ROC, precision-recall, cost and calibration."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skevalopt import metrics, stats
from skevalopt._base.arrays import (
    Array,
    as_numbers,
    as_vector,
    as_weights,
    check_finite,
    check_length,
)
from skevalopt._base.labels import as_labels, present_codes
from skevalopt.metrics import positive_code
from skevalopt.plot._bands import effective_size, roc_band
from skevalopt.plot._style import GUIDE, display, finish, legend_axes, line_style
from skevalopt.plot._thinning import thin_curve
from skevalopt.stats import column_names, named_columns

UNIT_RANGE = (-0.02, 1.02)
# More bands than this hide each other and the curves.
MAX_BANDS = 4


def plot_roc(
    y_true: ArrayLike,
    y_scores: Any,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    confidence_level: float | None = 0.95,
    bands: bool | None = None,
    ax: Any = None,
) -> Any:
    """Draw ROC curves with confidence bands; the legend gives each area and its interval.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        Two classes. The rows are taken to be independent.
    y_scores : dict, DataFrame or array-like
        Each model's scores by name, or the scores of one model.
    pos_label : label, optional
        The class that high scores stand for. Needed unless the classes are 0 and 1, or -1 and 1.
    sample_weight : array-like of shape (n_samples,), optional
        Importance weights.
    confidence_level : float or None
        The level of the intervals and bands; None leaves both out.
    bands : bool, optional
        Whether to draw the bands, which hold at each false positive rate, not for the whole curve
        at once. By default they are drawn for up to four models.
    ax : matplotlib Axes, optional
        Where to draw. By default a new figure.

    Returns
    -------
    matplotlib Axes
    """
    positive, weights, models = _inputs(y_true, y_scores, pos_label, sample_weight)
    curves, labels = [], []
    for name, scores in models.items():
        curves.append(_thinned(*metrics.roc_curve(positive, scores, sample_weight=weights)[:2]))
        labels.append(_area_label(name, "roc_auc", positive, scores, weights, confidence_level))
    ax = _draw(ax, curves, labels)
    if confidence_level is not None and (len(models) <= MAX_BANDS if bands is None else bands):
        sizes = effective_size(~positive, weights), effective_size(positive, weights)
        for index, (fpr, tpr) in enumerate(curves):
            band = roc_band(fpr, tpr, *sizes, confidence_level)
            ax.fill_between(*band, color=line_style(index)["color"], alpha=0.15, linewidth=0)
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set(xlim=UNIT_RANGE, ylim=UNIT_RANGE)
    title = _area_title("AUC", confidence_level)
    return finish(ax, "False positive rate", "True positive rate", title)


def plot_precision_recall(
    y_true: ArrayLike,
    y_scores: Any,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    confidence_level: float | None = 0.95,
    ax: Any = None,
) -> Any:
    """Draw precision against recall; the legend gives each average precision and its interval.

    The curves are steps, whose area is the average precision. The grey line is the share of
    positives, which random scores would reach.

    Parameters
    ----------
    y_true, y_scores, pos_label, sample_weight, confidence_level, ax
        As in :func:`plot_roc`.

    Returns
    -------
    matplotlib Axes
    """
    positive, weights, models = _inputs(y_true, y_scores, pos_label, sample_weight)
    curves, labels = [], []
    for name, scores in models.items():
        curve = metrics.precision_recall_curve(positive, scores, sample_weight=weights)
        curves.append(_thinned(curve[1], curve[0]))
        labels.append(
            _area_label(name, "average_precision", positive, scores, weights, confidence_level)
        )
    ax = _draw(ax, curves, labels, drawstyle="steps-post")
    ax.axhline(np.average(positive, weights=weights), **GUIDE)
    ax.set(xlim=UNIT_RANGE, ylim=UNIT_RANGE)
    return finish(ax, "Recall", "Precision", _area_title("Average precision", confidence_level))


def plot_cost_curve(
    y_true: ArrayLike,
    y_scores: Any,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    ax: Any = None,
) -> Any:
    """Draw the lowest expected cost over all thresholds, for every balance of costs and classes.

    The legend gives the area under each curve; lower is better. The grey lines are the costs of
    always predicting one class.

    Parameters
    ----------
    y_true, y_scores, pos_label, sample_weight, ax
        As in :func:`plot_roc`.

    Returns
    -------
    matplotlib Axes
    """
    positive, weights, models = _inputs(y_true, y_scores, pos_label, sample_weight)
    curves, labels = [], []
    for name, scores in models.items():
        balance, cost = metrics.cost_curve(positive, scores, sample_weight=weights)[:2]
        curves.append(_thinned(balance, cost))
        labels.append(f"{display(name)}\n{metrics.auc(balance, cost):.3f}")
    ax = _draw(ax, curves, labels)
    ax.plot([0, 0.5, 1], [0, 0.5, 0], **GUIDE)
    highest = max(cost.max() for _, cost in curves)
    ax.set(xlim=(0, 1), ylim=(0, min(0.52, 1.3 * highest) or 0.52))
    return finish(ax, "Probability cost of the positive class", "Normalised expected cost", "Area")


def plot_calibration(
    y_true: ArrayLike,
    y_probas: Any,
    *,
    n_bins: int = 10,
    strategy: str = "uniform",
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    ax: Any = None,
) -> Any:
    """Draw the observed share of positives against the predicted probability.

    The legend gives each calibration error. A calibrated model follows the grey diagonal.

    Parameters
    ----------
    y_probas : dict, DataFrame or array-like
        Each model's probabilities of the positive class by name, or those of one model.
    n_bins : int
        The number of bins.
    strategy : {"uniform", "quantile"}
        Bins of equal width, or with equal shares of the rows.
    y_true, pos_label, sample_weight, ax
        As in :func:`plot_roc`.

    Returns
    -------
    matplotlib Axes
    """
    positive, weights, models = _inputs(y_true, y_probas, pos_label, sample_weight)
    options: dict[str, Any] = {"n_bins": n_bins, "strategy": strategy, "sample_weight": weights}
    curves, labels = [], []
    for name, probas in models.items():
        observed, predicted = metrics.calibration_curve(positive, probas, **options)[:2]
        curves.append((predicted, observed))
        error = metrics.calibration_error(positive, probas, **options)
        labels.append(f"{display(name)}\n{error:.3f}")
    ax = _draw(ax, curves, labels, marker="o", markersize=3.5)
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set(xlim=UNIT_RANGE, ylim=UNIT_RANGE)
    return finish(ax, "Predicted probability", "Observed share of positives", "Calibration error")


def _inputs(
    y_true: ArrayLike, y_scores: Any, pos_label: Any, sample_weight: ArrayLike | None
) -> tuple[Array, Array | None, dict[str, Any]]:
    """Return which rows are positive, the weights, and the scores by name."""
    truth = as_labels(y_true, "y_true")
    if (n_classes := len(present_codes(truth))) != 2:
        raise ValueError(
            f"This plot needs two classes and y_true has {n_classes}; for one class against the "
            "rest, pass y_true == that_class."
        )
    positive = truth.codes == positive_code(truth, pos_label)
    if isinstance(y_scores, Mapping) or hasattr(y_scores, "columns"):
        models = named_columns(y_scores, "y_scores")
    else:
        models = {column_names([y_scores], ["model"])[0]: y_scores}
    if not models:
        raise ValueError("y_scores is empty; pass at least one model, as {'name': scores}.")
    for name, values in models.items():
        label = f"The score of {name!r}"
        models[name] = scores = as_vector(as_numbers(values, label), label)
        check_length(len(scores), label, len(truth))
        check_finite(scores, label)
    return positive, as_weights(sample_weight, len(truth)), models


def _thinned(x: Array, y: Array) -> tuple[Array, Array]:
    kept = thin_curve(x, y)
    return x[kept], y[kept]


def _draw(ax: Any, curves: list[tuple[Array, Array]], labels: list[str], **style: Any) -> Any:
    ax = legend_axes(ax, labels)
    for index, (curve, label) in enumerate(zip(curves, labels, strict=True)):
        ax.plot(*curve, label=label, **line_style(index), **style)
    return ax


def _area_label(
    name: str, metric: str, positive: Array, scores: Any, weights: Any, level: float | None
) -> str:
    if level is None:
        area = getattr(metrics, f"{metric}_score")(positive, scores, sample_weight=weights)
        return f"{display(name)}\n{area:.3f}"
    area = stats.confidence_interval(
        metric, positive, scores, sample_weight=weights, confidence_level=level, random_state=0
    )
    return f"{display(name)}\n{area.estimate:.3f} [{area.low:.3f}, {area.high:.3f}]"


def _area_title(area: str, level: float | None) -> str:
    return area if level is None else f"{area} [{100 * level:g}% interval]"
