"""Metrics of predicted values."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skevalopt._base.arrays import (
    Array,
    as_finite_floats,
    as_numbers,
    as_relative_weights,
    check_length,
)
from skevalopt._base.checks import check_flag, check_option
from skevalopt._base.threads import CHUNK_ROWS, map_chunks
from skevalopt._base.warn import warn_undefined
from skevalopt._kernels import losses
from skevalopt._summaries import (
    TINY_SQUARE,
    LargestLoss,
    Moments,
    MomentSums,
    RowLoss,
    Rows,
    Statistic,
    refuse_overflow,
)
from skevalopt.metrics._docs import documented

Loss = losses.Loss
_AVERAGES = ("raw_values", "uniform_average")


def value_pairs(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[Array, Array, Array | None]:
    """Return targets and predictions with one column an output, and the weights."""
    true, predicted = as_numbers(y_true, "y_true"), as_numbers(y_pred, "y_pred")
    check_length(len(predicted), "y_pred", len(true))
    true, predicted = (y[:, None] if y.ndim == 1 else y for y in (true, predicted))
    if true.shape != predicted.shape:
        raise ValueError(
            f"y_pred has {predicted.shape[1]} outputs but y_true has {true.shape[1]}; pass one "
            "column an output in both."
        )
    return true, predicted, as_relative_weights(sample_weight, len(true))


def _mean_errors(loss: Loss, y_true: Any, y_pred: Any, sample_weight: Any) -> Array:
    """Return each output's weighted mean loss."""
    true, predicted, weights = value_pairs(y_true, y_pred, sample_weight)
    parts = map_chunks(
        lambda a, b: losses.error_sums(loss, true, predicted, weights, None, a, b),
        len(true),
        CHUNK_ROWS // true.shape[1] + 512,
    )
    with np.errstate(invalid="ignore", over="ignore"):
        sums = reduce(np.add, parts)
    if not np.isfinite(sums).all():
        refuse_overflow(true, predicted)
    return sums[:-1] / sums[-1]


def _row_errors(loss: Loss, true: Array, predicted: Array) -> Array:
    out = np.empty(len(true))
    losses.error_sums(loss, true[:, None], predicted[:, None], None, out, 0, len(true))
    return out


def _bind_values(summary: Any, formula: Any, y_true: Any, y_pred: Any, **traits: Any) -> Any:
    true, predicted, _ = value_pairs(y_true, y_pred, None)
    if true.shape[1] > 1:
        return None
    traits.setdefault("high", math.inf)
    return Statistic(summary, formula, true[:, 0], predicted[:, 0], **traits)


def bind_mean_error(loss: Loss, y_true: Any, y_pred: Any, multioutput: Any = None) -> Any:
    return _bind_values(RowLoss(partial(_row_errors, loss)), None, y_true, y_pred)


def bind_root_mean_squared_error(y_true: Any, y_pred: Any, multioutput: Any = None) -> Any:
    return _bind_values(Moments(), _root_mean_square, y_true, y_pred)


def bind_max_error(y_true: Any, y_pred: Any) -> Any:
    summary = LargestLoss(partial(_row_errors, Loss.ABSOLUTE))
    return _bind_values(summary, None, y_true, y_pred, method="percentile")


def bind_explained(
    count_bias: bool, y_true: Any, y_pred: Any, multioutput: Any = None, force_finite: bool = True
) -> Any:
    formula = partial(_explained_share, count_bias, force_finite)
    return _bind_values(Moments(), formula, y_true, y_pred, low=-math.inf, high=1, cancels=True)


def _over_outputs(values: Array, multioutput: Any, options: Any = _AVERAGES) -> Any:
    if isinstance(multioutput, str) or multioutput is None:
        check_option(multioutput, "multioutput", options)
        return values if multioutput == "raw_values" else float(values.sum() / len(values))
    shares = as_finite_floats(multioutput, "multioutput")
    if len(values) == 1 or shares.shape != values.shape or shares.min() < 0 or not shares.any():
        raise ValueError(
            "multioutput must be a name or, for several outputs, one non-negative weight each, "
            f"not all zero; got {shares.tolist()} for {len(values)} output(s)."
        )
    return float(np.average(values, weights=shares))


@documented()
def mean_squared_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Any = "uniform_average",
) -> Any:
    """Return the mean of the squared errors."""
    errors = _mean_errors(Loss.SQUARED, y_true, y_pred, sample_weight)
    return _over_outputs(errors, multioutput)


@documented()
def root_mean_squared_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Any = "uniform_average",
) -> Any:
    """Return the square root of each output's mean squared error."""
    squares = _mean_errors(Loss.SQUARED, y_true, y_pred, sample_weight)
    if squares.min() < TINY_SQUARE:  # They may have underflowed.
        return _over_outputs(
            _root_mean_square(_moments(y_true, y_pred, sample_weight)), multioutput
        )
    return _over_outputs(np.sqrt(squares), multioutput)


@documented()
def mean_absolute_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Any = "uniform_average",
) -> Any:
    """Return the mean of the absolute errors."""
    errors = _mean_errors(Loss.ABSOLUTE, y_true, y_pred, sample_weight)
    return _over_outputs(errors, multioutput)


@documented()
def mean_absolute_percentage_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Any = "uniform_average",
) -> Any:
    """Return the mean of ``|error| / |target|``, as a share. A target of 0 counts as 2.2e-16."""
    errors = _mean_errors(Loss.RELATIVE, y_true, y_pred, sample_weight)
    return _over_outputs(errors, multioutput)


@documented()
def max_error(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Return the largest absolute error of one output. Rows of zero weight are left out."""
    if (bound := bind_max_error(y_true, y_pred)) is None:
        raise ValueError("y_true has several outputs; call max_error on one column at a time.")
    return float(bound.value(sample_weight)[0])


def _moments(y_true: Any, y_pred: Any, sample_weight: Any) -> MomentSums:
    true, predicted, weights = value_pairs(y_true, y_pred, sample_weight)
    columns = {"truth": true, "predicted": predicted}
    rows = Rows(columns if weights is None else columns | {"weight": weights})
    return Moments().value(rows, lambda moments: moments)


def _root_mean_square(moments: MomentSums) -> Any:
    return np.sqrt(moments.mean_squares[1]) / moments.scales[1]


def _explained_share(count_bias: bool, force_finite: bool, moments: MomentSums) -> Any:
    """Return R² if `count_bias`, else the explained variance."""
    total, ratio = moments.variances[0], moments.scales[0] / moments.scales[1]
    unexplained = (moments.mean_squares if count_bias else moments.variances)[1]
    with np.errstate(all="ignore"):
        share = 1 - unexplained * ratio / total * ratio
    share = np.where(total == 0, unexplained == 0, share) if force_finite else share
    return np.where(moments.n_rows < 2, math.nan, share) if count_bias else share


def _explained(
    y_true: Any, y_pred: Any, sample_weight: Any, multioutput: Any, force_finite: bool, bias: bool
) -> Any:
    moments = _moments(y_true, y_pred, sample_weight)
    shares = _explained_share(bias, check_flag(force_finite, "force_finite"), moments)
    result = _over_outputs(shares, multioutput, (*_AVERAGES, "variance_weighted", None))
    if bias and moments.n_rows[0] < 2:
        warn_undefined("R² needs at least two rows; the result is NaN.")
        return np.nan
    spread = moments.variances[0] * (moments.scales[0].min() / moments.scales[0]) ** 2
    if isinstance(multioutput, str) and multioutput == "variance_weighted" and spread.any():
        with np.errstate(invalid="ignore"):
            return float(np.average(shares, weights=spread))
    return result


@documented()
def r2_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Any = "uniform_average",
    force_finite: bool = True,
) -> Any:
    """Return 1 minus the mean squared error over the variance of the target.

    ``multioutput="variance_weighted"`` weighs the outputs by their variance.
    """
    return _explained(y_true, y_pred, sample_weight, multioutput, force_finite, bias=True)


@documented()
def explained_variance_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Any = "uniform_average",
    force_finite: bool = True,
) -> Any:
    """Return 1 minus the variance of the errors over that of the target.

    ``multioutput="variance_weighted"`` weighs the outputs by their variance.
    """
    return _explained(y_true, y_pred, sample_weight, multioutput, force_finite, bias=False)
