"""What a solver is given."""

from typing import NamedTuple

import numpy as np

from skevalopt._base.arrays import Floats
from skevalopt.linear_model._problem._coordinates import (
    Coordinates,
    is_fitted,
    standard_coordinates,
)
from skevalopt.linear_model._problem._dataset import Dataset, Moments
from skevalopt.linear_model._problem._loss import Location, Sample
from skevalopt.linear_model._problem._objective import Objective
from skevalopt.linear_model._problem._options import Options
from skevalopt.linear_model._problem._penalty import Penalty, Strengths
from skevalopt.linear_model._problem._target import Response, Target


class Problem(NamedTuple):
    """Minimise the mean loss of a linear model on the data, plus the penalty."""

    data: Dataset
    target: Target
    penalty: Penalty
    options: Options
    moments: Moments  # of the data, and of the earlier chunks of a stream

    def under(self, options: Options) -> "Problem":
        """Return the same problem with the penalty and the settings of these options."""
        units = self.data.units if options.alpha is None else None
        penalty = Penalty(options, self.target, self.moments, units)
        return self._replace(penalty=penalty, options=options)

    @property
    def coordinates(self) -> Coordinates:
        """The standard coordinates of the data, which all fits on it share."""
        cache, centred = self.data.cache, self.options.fit_intercept
        if (key := ("coordinates", centred)) not in cache:
            cache[key] = standard_coordinates(self.data.moments, centred)
        return cache[key]

    @property
    def side(self) -> int:
        """The number of columns that are fitted, and one for the intercept."""
        cache, centred = self.data.cache, self.options.fit_intercept
        if (key := ("side", centred)) not in cache:  # Not every solver needs the coordinates.
            cache[key] = 1 + int(np.count_nonzero(is_fitted(self.data.moments, centred)))
        return cache[key]

    @property
    def inverse_ridges(self) -> Floats:
        """1 over the L2 strength of each column as it is, or 0 for one that is not fitted."""
        fitted = is_fitted(self.moments, self.options.fit_intercept)
        if self.penalty.is_uniform:
            return np.multiply(fitted, 1 / self.penalty.l2, dtype=np.float64)
        ridge = self.penalty.in_coordinates(slice(None), np.ones(len(fitted))).ridge[:, 0]
        return np.divide(1, ridge, out=np.zeros(len(ridge)), where=fitted & (ridge > 1e-300))

    def strengths(self, coordinates: Coordinates) -> Strengths:
        return self.penalty.in_coordinates(coordinates.columns, coordinates.scale)

    def objective(self, coordinates: Coordinates, barrier: float = 0.0) -> Objective:
        return Objective(
            self.data.X, self.target, self.strengths(coordinates), coordinates, barrier
        )


def pose(
    data: Dataset,
    response: Response,
    options: Options,
    earlier: tuple[Moments, Location] | None = None,
    frame: Target | None = None,
) -> Problem:
    """Return the problem of these rows. In a stream, it counts the `earlier` ones too."""
    moments, location, units = data.moments, Location(), None
    if earlier:
        moments, location = earlier[0].then(moments).without_noise(data.X.dtype), earlier[1]
    if options.alpha is None:
        units = moments.units() if earlier else data.units
    y, n_outputs, offsets = response
    share = data.weight / moments.weight
    sample = Sample(y, data.weights, offsets, n_outputs, share, moments.n_weighted)
    location = options.loss.locate(sample, options.fit_intercept, location)
    target = Target(response, data, options, location, moments.weight / moments.n_rows, frame)
    return Problem(data, target, Penalty(options, target, moments, units), options, moments)
