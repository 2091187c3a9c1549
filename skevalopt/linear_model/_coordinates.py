"""The centred and scaled coordinates in which descent runs, and the way back."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.threads import map_chunks
from skevalopt._kernels import descent, moments
from skevalopt.linear_model._features import (
    LARGEST_VALUE,
    Matrix,
    check_values,
    dense_rows,
    raise_too_large,
)
from skevalopt.linear_model._losses import LOSSES
from skevalopt.linear_model._options import Options

_CHUNK_VALUES = 1 << 21
_TARGET_SAMPLE = 4096
_WEIGHT_RANGE = 1e100
# No scaled value exceeds this, so that a rare large one cannot force tiny steps on all columns.
_LARGEST_SCALED = 8


class Summary(NamedTuple):
    """Weighted statistics of all the data so far: of each column of X, then of y."""

    n_rows: int
    weight: float
    mean: Floats
    variance: Floats
    reach: Floats  # the largest distance of a value from the column's origin
    origin: Floats  # a value of the column, or 0 where lazy updates cannot centre it
    target_centre: float
    target_spread: float


def summarise(
    X: Matrix,
    y: Floats,
    weights: Floats | None,
    options: Options,
    lazy: bool,
    earlier: Summary | None,
) -> Summary:
    """Read X once, refusing values that are not finite, and add it to the earlier data."""
    with np.errstate(over="ignore"):
        weight = float(len(y) if weights is None else weights.sum())
    if not 1 / _WEIGHT_RANGE <= weight / len(y) <= _WEIGHT_RANGE:
        raise ValueError(
            f"sample_weight, times any class_weight, has the mean {weight / len(y):.3g}, outside "
            f"{1 / _WEIGHT_RANGE:g} to {_WEIGHT_RANGE:g}; divide it and alpha by a common factor."
        )
    first = 0 if weights is None else int(weights.argmax())
    origin = dense_rows(X, slice(first, first + 1))[0]
    if lazy:
        origin[~moments.full_columns(X)] = 0
    with np.errstate(all="ignore"):
        total, squares, reach = _column_sums(X, weights, origin, lazy)
        if not (np.isfinite(squares.sum()) and reach.max() + abs(origin).max() <= LARGEST_VALUE):
            check_values(X)
            raise_too_large("X")
    offset = total / weight
    mean, variance = origin + offset, np.maximum(squares / weight - offset**2, 0)
    if earlier is None:
        target = _target_scale(y, weights, options, 0.0, 0.0, 1.0)
        return Summary(len(y), weight, mean, variance, reach, origin, *target)

    share = weight / (weight + earlier.weight)
    gap = mean - earlier.mean
    return Summary(
        earlier.n_rows + len(y),
        earlier.weight + weight,
        earlier.mean + share * gap,
        (1 - share) * (earlier.variance + share * gap**2) + share * variance,
        np.maximum(np.maximum(earlier.reach, reach), abs(origin - earlier.origin)),
        origin,
        *_target_scale(y, weights, options, earlier.target_centre, earlier.target_spread, share),
    )


def _sparse_sums(X: Matrix, weights: Floats | None, origin: Floats, start: int, stop: int) -> Array:
    sums = descent.aligned_zeros(X.shape[1], 4)
    sums[:, 3] = origin
    n_rows = max(1, 8 * _CHUNK_VALUES * X.shape[0] // max(X.nnz, 1))  # between looks for Ctrl-C
    for first in range(start, stop, n_rows):
        moments.add_sparse_sums(X, weights, sums, first, min(first + n_rows, stop))
    return sums.T[:3].copy()


def _column_sums(X: Matrix, weights: Floats | None, origin: Floats, lazy: bool) -> Array:
    n_rows, n_columns = X.shape
    # Each chunk has sums of its own, so a limit on the chunks keeps memory independent of the rows.
    if lazy:
        n_chunks = 2 if X.nnz > max(_CHUNK_VALUES, 16 * n_columns) else 1
        task, chunk_rows = _sparse_sums, -(-n_rows // n_chunks)
    else:
        task, chunk_rows = moments.dense_sums, max(_CHUNK_VALUES // n_columns, n_rows // 256, 256)
    parts = map_chunks(partial(task, X, weights, origin), n_rows, chunk_rows)
    sums = parts[0]
    for part in parts[1:]:
        sums[:2] += part[:2]
        np.maximum(sums[2], part[2], out=sums[2])
    return sums


def _target_scale(
    y: Floats, weights: Floats | None, options: Options, centre: float, spread: float, share: float
) -> tuple[float, float]:
    """Move a centre and a spread towards those of y, which is `share` of all the data."""
    loss = LOSSES[options.loss]
    if not loss.degree:
        return 0.0, 1.0
    if not loss.robust:
        weights = None if weights is None else weights / weights.max()  # Products could underflow.
        if options.fit_intercept:
            move = share * (float(np.average(y, weights=weights)) - centre)
            centre, spread = centre + move, float(np.hypot(spread, move))
        deviations = y - centre
        mean_square = np.average(np.square(deviations, out=deviations), weights=weights)
        return centre, float(np.sqrt((1 - share) * spread**2 + share * mean_square))

    # Medians, because these losses are chosen for targets with outliers.
    sample = y[sample_rows(len(y), weights, _TARGET_SAMPLE)]
    if options.fit_intercept:
        level = options.loss_parameter if options.loss == "quantile" else 0.5
        centre += share * (float(np.quantile(sample, level)) - centre)
    distances = abs(sample - centre)
    distances = distances[distances > 0] if distances.any() else abs(y - centre).mean(keepdims=True)
    return centre, spread + share * (1.5 * float(np.median(distances)) - spread)


def sample_rows(n_rows: int, weights: Floats | None, size: int) -> Array:
    """Return about `size` rows, drawn in proportion to their weights; the same ones every time."""
    if weights is None and n_rows <= size:
        return np.arange(n_rows)
    size = min(size, 4 * n_rows)
    places = (np.arange(size) + np.random.default_rng(0).random(size)) / size
    if weights is None:
        return np.minimum((places * n_rows).astype(np.int64), n_rows - 1)
    cumulative = np.cumsum(weights)
    return np.minimum(np.searchsorted(cumulative, places * cumulative[-1]), n_rows - 1)


@dataclass(frozen=True)
class Coordinates:
    """The kernel reads x as ``x * scale + shift``, and y as ``(y - centre) / spread``.

    `scale` and `shift` are padded, with the intercept as the column after the last. The kernel's
    objective, with its own `gain`, `l2`, `l1` and `loss_parameter`, is the user's over `unit`.
    """

    scale: Floats
    shift: Floats
    level: Floats  # what is taken off each column before it is scaled
    centre: float
    spread: float
    unit: float
    gain: float
    mean_weight: float
    loss_parameter: float
    l2: float
    l1: float

    def scaled_rows(self, X: Matrix, rows: Array | slice) -> Floats:
        """Return rows as the kernel reads them, with the intercept's column last."""
        block, n = dense_rows(X, rows), X.shape[1]
        scaled = np.zeros((len(block), n + 1))
        np.multiply(block, self.scale[:n], out=scaled[:, :n])
        scaled += self.shift[: n + 1]
        return scaled

    def to_user(self, params: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients and the intercepts for the kernel's parameters."""
        n = len(self.level)
        coef = params[:, :n] * (self.spread * self.scale[:n]) + 0.0  # No negative zeros.
        offset = self.centre + self.spread * params[:, n]
        return coef, offset - np.einsum("kj,j->k", coef, self.level)

    def from_user(self, coef: Floats, intercept: Floats) -> Floats:
        """Return the kernel's parameters. Constant columns pass their share to the intercept."""
        n = len(self.level)
        params = np.zeros((len(coef), len(self.scale)))
        np.divide(coef, self.spread * self.scale[:n], out=params[:, :n], where=self.scale[:n] > 0)
        offset = intercept + np.einsum("kj,j->k", coef, self.level)
        params[:, n] = self.shift[n] * (offset - self.centre) / self.spread
        return params


def choose_coordinates(summary: Summary, options: Options, lazy: bool) -> Coordinates:
    """Return coordinates in which columns, targets and the loss's slopes are about 1 in size."""
    n = len(summary.mean)
    scale, shift = descent.aligned_zeros(2, n // 8 * 8 + 8)
    shift[n] = options.fit_intercept
    parameter, l2, l1 = options.loss_parameter, options.l2, options.l1
    if not options.precondition:
        scale[:n] = 1
        return Coordinates(scale, shift, np.zeros(n), 0.0, 1.0, 1.0, 1.0, 1.0, parameter, l2, l1)

    loss = LOSSES[options.loss]
    spread = summary.target_spread if summary.target_spread > 1 / LARGEST_VALUE else 1.0
    mean_weight = summary.weight / summary.n_rows
    gain = 1 / mean_weight
    if options.loss != "quantile":
        parameter /= spread
    if options.loss == "huber":
        gain /= min(parameter, 1) or 5e-324  # If it underflowed, it is refused below.
    unit = spread**loss.degree / gain
    if not 1e-300 < unit < 1e300:
        raise ValueError(
            f"The spread of y ({spread:.3g}), sample_weight and any epsilon give losses of about "
            f"{unit:.3g}, which float64 cannot hold; change the unit of y or of sample_weight."
        )
    l2, l1 = l2 * spread**2 / unit, l1 * spread / unit

    # Centring a column that some rows do not store would make those rows dense.
    centred = options.fit_intercept & ((summary.origin != 0) if lazy else True)
    level = summary.mean * centred
    square = summary.variance + (summary.mean - level) ** 2
    varies = square > 0
    np.maximum(square, (summary.reach / _LARGEST_SCALED) ** 2, out=square)
    square += l2 / loss.settled_curvature
    np.divide(1, np.sqrt(square), out=scale[:n], where=varies & (square > LARGEST_VALUE**-2))
    if lazy:
        descent.shorten(scale)
    shift[:n] = -level * scale[:n]
    centre = summary.target_centre
    return Coordinates(
        scale, shift, level, centre, spread, unit, gain, mean_weight, parameter, l2, l1
    )
