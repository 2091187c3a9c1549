"""Metrics of predicted values."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skevalopt._base.arrays import (
    Array,
    as_finite_floats,
    as_numbers,
    as_summable_weights,
    check_finite,
    check_length,
)
from skevalopt._base.checks import check_flag, check_option
from skevalopt._base.threads import CHUNK_ROWS, map_chunks
from skevalopt._base.warn import warn_undefined
from skevalopt._kernels import losses
from skevalopt.metrics._docs import documented

Loss = losses.Loss
_AVERAGES = ("raw_values", "uniform_average")
# Sums around a point this many variances from the mean have lost digits worth a second pass.
_FAR_FROM_MEAN = 100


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
    return true, predicted, as_summable_weights(sample_weight, len(true))


def _combined(task: Any, true: Array, predicted: Array, combine: Any = np.add) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        sums = reduce(combine, map_chunks(task, len(true), CHUNK_ROWS // true.shape[1] + 512))
    if not np.isfinite(sums).all():
        check_finite(true, "y_true")
        check_finite(predicted, "y_pred")
        raise ValueError("y_true and y_pred are so large that float64 overflows; rescale them.")
    return sums


def error_sums(
    loss: Loss, y_true: Any, y_pred: Any, sample_weight: Any, out: Array | None = None
) -> tuple[Array, float]:
    """Return each output's weighted loss and the total weight; `out` gets one output's losses."""
    true, predicted, weights = value_pairs(y_true, y_pred, sample_weight)
    sums = _combined(
        lambda a, b: losses.error_sums(loss, true, predicted, weights, out, a, b),
        true,
        predicted,
        np.maximum if loss == Loss.LARGEST else np.add,
    )
    return sums[:-1], sums[-1]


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


def _mean_errors(loss: Loss, y_true: Any, y_pred: Any, sample_weight: Any) -> Array:
    totals, weight = error_sums(loss, y_true, y_pred, sample_weight)
    return totals / weight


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
    errors = np.sqrt(_mean_errors(Loss.SQUARED, y_true, y_pred, sample_weight))
    return _over_outputs(errors, multioutput)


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
    true, predicted, weights = value_pairs(y_true, y_pred, sample_weight)
    if true.shape[1] > 1:
        raise ValueError("y_true has several outputs; call max_error on one column at a time.")
    largest = error_sums(Loss.LARGEST, true, predicted, None)[0]
    if weights is not None and not weights.all():
        largest = error_sums(Loss.LARGEST, true[weights > 0], predicted[weights > 0], None)[0]
    return float(largest[0])


def moment_sums(true: Array, predicted: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return centres near the mean target and error, and the powers 0 to 2 summed around them.

    The shapes are (target or error, output) and (power, target or error, output).
    """

    def around(centres: Array) -> Array:
        return _combined(
            lambda a, b: losses.moment_sums(true, predicted, weights, centres, a, b),
            true,
            predicted,
        )

    # Starting from a real row, a constant target has a variance of exactly zero.
    row = 0 if weights is None else weights.argmax()
    centres = np.array([true[row], predicted[row]], np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        centres[1] = centres[0] - centres[1]
    sums = around(centres)
    offsets = sums[1] / sums[0]
    if (offsets**2 > _FAR_FROM_MEAN * variances(sums)).any():
        centres += offsets
        sums = around(centres)
    return centres, sums


def variances(sums: Array) -> Array:
    """Return the variance of target and error from their moment sums."""
    return sums[2] / sums[0] - (sums[1] / sums[0]) ** 2


def explained_share(
    centres: Array, sums: Array, *, count_bias: bool, force_finite: bool = True
) -> Any:
    """Return R² if `count_bias`, else the explained variance, from moment sums."""
    total, unexplained = variances(sums)
    if count_bias:
        unexplained = unexplained + (centres[1] + sums[1, 1] / sums[0, 1]) ** 2
    with np.errstate(invalid="ignore", divide="ignore"):
        share = 1 - unexplained / total
    return np.where(total == 0, unexplained == 0, share) if force_finite else share


def _explained(
    y_true: Any, y_pred: Any, sample_weight: Any, multioutput: Any, force_finite: bool, bias: bool
) -> Any:
    true, predicted, weights = value_pairs(y_true, y_pred, sample_weight)
    centres, sums = moment_sums(true, predicted, weights)
    force_finite = check_flag(force_finite, "force_finite")
    shares = explained_share(centres, sums, count_bias=bias, force_finite=force_finite)
    options = (*_AVERAGES, "variance_weighted", None)
    result = _over_outputs(shares, multioutput, options)
    if bias and len(true) < 2:
        warn_undefined("R² needs at least two rows; the result is NaN.")
        return np.nan
    spread = variances(sums)[0]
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
