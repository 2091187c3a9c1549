"""The centred and scaled columns on which a fit runs, and the way back to the user's."""

from dataclasses import dataclass

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._kernels import descent
from skevalopt.linear_model._features import LARGEST_VALUE, Matrix, Model, dense_rows
from skevalopt.linear_model._options import Options
from skevalopt.linear_model._table import Moments, Table
from skevalopt.linear_model._target import Target

# No scaled value exceeds this, so that a rare large one cannot force tiny steps on all columns.
_LARGEST_SCALED = 8
_LEAST_VARIANCE = LARGEST_VALUE**-2


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The kernels read `columns` of X as ``x * scale + shift``.

    The intercept follows as one more column, whose scale is 0. Padding may follow that.
    """

    columns: Array
    scale: Floats
    shift: Floats
    level: Floats  # what is taken off each column before it is scaled

    def within(self, places: Array) -> "Coordinates":
        """Return the coordinates of the columns at these places, of which the intercept is last."""
        own = places[:-1]
        return Coordinates(
            self.columns[own], self.scale[places], self.shift[places], self.level[own]
        )

    def scaled_rows(self, X: Matrix, rows: Array | slice) -> Floats:
        """Return rows as the kernels read them, with the intercept's column last."""
        n = len(self.columns)
        block = dense_rows(X, rows, None if n == X.shape[1] else self.columns)
        scaled = np.zeros((len(block), n + 1))
        np.multiply(block, self.scale[:n], out=scaled[:, :n])
        scaled += self.shift[: n + 1]
        return scaled

    def to_user(self, params: Floats, target: Target) -> Model:
        """Return the coefficients of `columns` and the intercepts; `params` has a row an output."""
        n = len(self.columns)
        coef = params[:, :n] * (target.stretch * self.scale[:n]) + 0.0  # No negative zeros.
        offset = target.centre + target.stretch * params[:, n]
        return Model(coef, offset - np.einsum("kj,j->k", coef, self.level))

    def whole_model(self, params: Floats, target: Target, n_columns: int) -> Model:
        """Do the same for all the columns of X. Those that the kernels do not read get 0."""
        own, intercept = self.to_user(params, target)
        coef = np.zeros((len(own), n_columns))
        coef[:, self.columns] = own
        return Model(coef, intercept)

    def from_user(self, model: Model, target: Target) -> Floats:
        """Return the kernel's parameters. Constant columns pass their share to the intercept."""
        (coef, intercept), n = model, len(self.columns)
        params = np.zeros((len(coef), len(self.scale)))
        scale = target.stretch * self.scale[:n]
        np.divide(coef, scale, out=params[:, :n], where=scale > 0)
        offset = intercept + np.einsum("kj,j->k", coef, self.level)
        params[:, n] = self.shift[n] * (offset - target.centre) / target.stretch
        return params


def coordinates_for_rules(
    moments: Moments, target: Target, options: Options, lazy: bool
) -> Coordinates:
    """Return padded coordinates of all columns, in which one step size suits them all."""
    n = len(moments.mean)
    scale, shift = descent.aligned_zeros(2, n // 8 * 8 + 8)
    shift[n] = options.fit_intercept
    if not options.precondition:
        scale[:n] = 1
        return Coordinates(np.arange(n, dtype=np.int64), scale, shift, np.zeros(n))

    # Centring a column that some rows do not store would make those rows dense.
    centred = options.fit_intercept & ((moments.origin != 0) if lazy else True)
    level = moments.mean * centred
    square = moments.variance + (moments.mean - level) ** 2
    varies = square > 0
    np.maximum(square, (moments.reach / _LARGEST_SCALED) ** 2, out=square)
    square += target.l2 / options.loss.settled_curvature
    np.divide(1, np.sqrt(square), out=scale[:n], where=varies & (square > _LEAST_VARIANCE))
    if lazy:
        descent.shorten(scale)
    shift[:n] = -level * scale[:n]
    return Coordinates(np.arange(n, dtype=np.int64), scale, shift, level)


def standard_coordinates(
    moments: Moments, centred: bool, earlier: Coordinates | None = None
) -> Coordinates:
    """Return coordinates in which the columns that vary have a mean square of 1.

    With `earlier` ones, keep their columns, and their scale for any that no longer varies.
    """
    square = moments.variance if centred else moments.variance + moments.mean**2
    columns = earlier.columns if earlier else np.flatnonzero(square > _LEAST_VARIANCE)
    n, mean = len(columns), moments.mean
    if n < len(square):
        square, mean = square[columns], mean[columns]
    scale, shift = np.zeros((2, n + 1))
    if earlier:
        scale[:] = earlier.scale
    np.divide(1, np.sqrt(square), out=scale[:n], where=square > _LEAST_VARIANCE)
    level = mean if centred else np.zeros(n)
    shift[:n], shift[n] = -level * scale[:n], centred
    return Coordinates(columns.astype(np.int64, copy=False), scale, shift, level)


def coordinates_of(table: Table, centred: bool) -> Coordinates:
    """Return the standard coordinates of a table, which all fits on it share."""
    key = "coordinates", centred
    if key not in table.learnt:
        table.learnt[key] = standard_coordinates(table.moments, centred)
    return table.learnt[key]
