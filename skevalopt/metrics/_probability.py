"""Row-wise losses of predicted probabilities, and top-k accuracy."""

import math
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from skevalopt._base.arrays import (
    Array,
    as_array,
    as_numbers,
    as_summable_weights,
    check_finite,
    check_length,
)
from skevalopt._base.checks import InvalidOptionError, check_flag, check_integer, check_option
from skevalopt._base.labels import Labels, as_labels, present_codes
from skevalopt._base.threads import CHUNK_ROWS, map_chunks
from skevalopt._base.warn import warn, warn_undefined
from skevalopt._kernels import losses
from skevalopt.metrics._docs import documented
from skevalopt.metrics._ranking_core import as_scores
from skevalopt.metrics._targets import as_targets, check_binary, column_classes, positive_code

Loss = losses.Loss
_LABELS_DOC = "array-like, optional\nThe sorted classes of the columns, if `y_true` lacks some."


def raise_improper(proba: Array) -> NoReturn:
    """Name the first value that is no probability."""
    check_finite(proba, "y_proba")
    position = np.unravel_index(((proba < 0) | (proba > 1)).argmax(), proba.shape)
    raise ValueError(
        f"y_proba has {proba[position]} at row {position[0]}; pass probabilities from 0 to 1."
    )


def _as_proba(y_proba: Any) -> tuple[Array, float]:
    """Return the probabilities, one column as a vector, and the precision of their dtype."""
    given = as_array(y_proba, "y_proba")
    eps = np.finfo(given.dtype if given.dtype.char in "ef" else np.float64).eps
    proba = as_numbers(given, "y_proba")
    return proba[:, 0] if proba.shape[1:] == (1,) else proba, float(eps)


def binary_sums(
    loss: Loss,
    codes: Array,
    positive: int,
    proba: Array,
    weights: Array | None,
    eps: float,
    out: Array | None = None,
) -> tuple[float, float]:
    """Return the weighted loss and the total weight; `out` gets each row's loss."""
    parts = map_chunks(
        lambda a, b: losses.binary_sums(loss, codes, positive, proba, weights, eps, out, a, b),
        len(proba),
    )
    total, weight, n_improper = map(math.fsum, zip(*parts, strict=True))
    if n_improper:
        raise_improper(proba)
    return total, weight


def _class_sums(
    loss: Loss, classes: Array, scores: Array, weights: Any, option: float, out: Array | None
) -> tuple[float, float]:
    parts = map_chunks(
        lambda a, b: losses.class_sums(loss, classes, scores, weights, option, out, a, b),
        len(scores),
        CHUNK_ROWS // scores.shape[1] + 1,
    )
    totals, weight, n_improper, gaps = zip(*parts, strict=True)
    if any(n_improper):
        if loss == Loss.TOP_K:
            check_finite(scores, "y_score")
        raise_improper(scores)
    if max(gaps) > math.sqrt(option):
        warn("The rows of y_proba do not sum to 1; they are used as they are.")
    return math.fsum(totals), math.fsum(weight)


def _true_columns(y_true: Any, labels: Any, proba: Array) -> Array:
    truth = as_targets(y_true, "y_true")
    n_columns = proba.shape[1] if proba.ndim == 2 else 2
    if isinstance(truth, Labels):
        return column_classes(truth, labels, n_columns, "y_proba", sort_labels=True)
    if truth.shape[1] != n_columns or not np.all(truth.sum(axis=1) == 1):
        raise ValueError(
            "y_true has several columns, so it must be one-hot: one column for each of y_proba's "
            "classes, and exactly one 1 a row. Score multilabel targets one column at a time."
        )
    return np.asarray(truth.argmax(axis=1), np.int32).ravel()


def log_loss_sums(
    y_true: Any, y_proba: Any, sample_weight: Any, out: Array | None = None, labels: Any = None
) -> tuple[float, float]:
    """Return the weighted log loss and the total weight; `out` gets each row's loss."""
    proba, eps = _as_proba(y_proba)
    truth = as_targets(y_true, "y_true")
    plain = proba.ndim == 1 and labels is None and isinstance(truth, Labels)
    if plain and len(codes := present_codes(truth)) == 2:
        classes, positive = truth.codes, int(codes[1])
    else:
        classes, positive = _true_columns(y_true, labels, proba), 1
    check_length(len(proba), "y_proba", len(classes))
    weights = as_summable_weights(sample_weight, len(proba))
    if proba.ndim == 1:
        return binary_sums(Loss.LOGARITHMIC, classes, positive, proba, weights, eps, out)
    return _class_sums(Loss.LOGARITHMIC, classes, proba, weights, eps, out)


@documented(labels=_LABELS_DOC, y_pred="array-like\nDeprecated name of `y_proba`.")
def log_loss(
    y_true: ArrayLike,
    y_proba: ArrayLike | None = None,
    *,
    normalize: bool = True,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    y_pred: Any = "deprecated",
) -> float:
    """Return the mean of minus the log of the true class's probability.

    One probability a row is that of the greater label. Probabilities are kept one machine epsilon
    of their dtype away from 0 and 1.
    """
    if not isinstance(y_pred, str):
        if y_proba is not None:
            raise ValueError("y_pred is the old name of y_proba; pass only y_proba.")
        warn("log_loss's y_pred is now called y_proba, as in scikit-learn.", FutureWarning)
        y_proba = y_pred
    total, weight = log_loss_sums(y_true, y_proba, sample_weight, None, labels)
    return total / weight if check_flag(normalize, "normalize") else total


def default_positive(truth: Labels, pos_label: Any) -> int:
    """Return the positive code of two classes; for numbers, by default 1 or else the greater."""
    check_binary(truth, "Pass one column of probabilities a class, or two classes.")
    codes = present_codes(truth)
    if pos_label is None and not truth.is_text and truth.decode(codes).tolist() not in ([0], [-1]):
        return int(codes[-1])
    return positive_code(truth, pos_label)


def brier_sums(
    y_true: Any,
    y_proba: Any,
    sample_weight: Any,
    out: Array | None = None,
    pos_label: Any = None,
    labels: Any = None,
    scale_by_half: Any = "auto",
) -> tuple[float, float]:
    """Return the weighted Brier loss and the total weight; `out` gets each row's loss."""
    proba, eps = _as_proba(y_proba)
    if isinstance(scale_by_half, str):
        check_option(scale_by_half, "scale_by_half", ("auto",))
        scale_by_half = proba.ndim == 1 or proba.shape[1] == 2
    scale = 0.5 if check_flag(scale_by_half, "scale_by_half") else 1.0
    truth = as_labels(y_true, "y_true") if proba.ndim == 1 else _true_columns(y_true, labels, proba)
    check_length(len(proba), "y_proba", len(truth))
    weights = as_summable_weights(sample_weight, len(proba))
    if isinstance(truth, Labels):
        positive = default_positive(truth, pos_label)
        total, weight = binary_sums(Loss.SQUARED, truth.codes, positive, proba, weights, eps, out)
        scale *= 2  # The negative class's column has the same error.
    else:
        total, weight = _class_sums(Loss.SQUARED, truth, proba, weights, eps, out)
    if out is not None:
        out *= scale
    return total * scale, weight


@documented(
    labels=_LABELS_DOC,
    scale_by_half='bool or "auto"\nHalve the sum over the classes; "auto" does for two classes.',
)
def brier_score_loss(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    labels: ArrayLike | None = None,
    scale_by_half: bool | str = "auto",
) -> float:
    """Return the mean squared gap between the probabilities and what happened."""
    options = pos_label, labels, scale_by_half
    total, weight = brier_sums(y_true, y_proba, sample_weight, None, *options)
    return total / weight


def top_k_sums(
    y_true: Any,
    y_score: Any,
    sample_weight: Any,
    out: Array | None = None,
    k: int = 2,
    labels: Any = None,
) -> tuple[float, float]:
    """Return the weight of the hits and the total weight; `out` gets each row's hit."""
    k = check_integer(k, "k", low=1)
    truth, scores = as_labels(y_true, "y_true"), as_scores(y_score, "y_score")[0]
    check_length(len(scores), "y_score", len(truth))
    if scores.shape[1:] == (2,):
        raise InvalidOptionError("y_score has two columns; for two classes pass y_score[:, 1].")
    if scores.shape[1:] in ((), (1,)):
        scores = as_numbers(y_score, "y_score").ravel()
        check_finite(scores, "y_score")
        above = scores > (0.5 if scores.min() >= 0 and scores.max() <= 1 else 0)
        scores = np.column_stack([~above, above])
    classes = column_classes(truth, labels, scores.shape[1], "y_score")
    if k >= scores.shape[1]:
        warn_undefined(f"k={k} covers all {scores.shape[1]} classes, so every row is a hit.")
    weights = as_summable_weights(sample_weight, len(scores))
    return _class_sums(Loss.TOP_K, classes, scores, weights, min(k, scores.shape[1]), out)


@documented(
    y_score="array-like\nOne column a class; for two classes, the greater label's score.",
    k="int\nHow many of the best-scored classes count. Of tied classes the later comes first.",
    labels=_LABELS_DOC,
)
def top_k_accuracy_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int = 2,
    normalize: bool = True,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> float:
    """Return the share of rows whose true class is among the `k` with the highest scores."""
    total, weight = top_k_sums(y_true, y_score, sample_weight, None, k, labels)
    return total / weight if check_flag(normalize, "normalize") else total
