"""When L-BFGS may stop: what is left to gain, and how little of that is little enough."""

from dataclasses import dataclass
from math import inf

import numpy as np

from skevalopt._base.arrays import Floats
from skevalopt.linear_model._curvature import Curvature
from skevalopt.linear_model._objective import Objective, Point
from skevalopt.linear_model._table import EXTREME_RATIO, Table

# What is left to gain can only be estimated, so the estimate must be this far below `tol`. With the
# columns' correlations known, more digits take only an iteration or two.
MARGIN, MATRIX_MARGIN = 20, 500
QUICK_ITERATIONS = 12  # A well-conditioned fit takes no more.
_SLOW_ITERATIONS = 300
# `tol` is a share of the objective, which is about 0.5 for a constant model. A perfect fit must end
# too, so the objective counts as no smaller than this: at first, and once separable classes have
# proved slow to fit.
LEAST_OBJECTIVE, _LEAST_SLOW_OBJECTIVE = 1e-9, 1e-2
_HOPELESS_RATIO = 1e11  # Beside so extreme a value, rounding hides what the other rows could gain.


@dataclass(frozen=True)
class Progress:
    """Where a fit stands after `n_iter` iterations."""

    table: Table
    objective: Objective
    point: Point
    n_iter: int
    tol: float

    @property
    def _is_slow(self) -> bool:
        return self.objective.target.loss.of_classes and self.n_iter >= _SLOW_ITERATIONS

    @property
    def _is_hopeless(self) -> bool:
        is_quadratic = self.objective.target.loss.is_quadratic
        return not is_quadratic and self.table.extreme.ratio > _HOPELESS_RATIO

    @property
    def size(self) -> float:
        """What `tol` is a share of."""
        least = _LEAST_SLOW_OBJECTIVE if self._is_slow else LEAST_OBJECTIVE
        # An outlier of y can add much to a robust loss, and nothing to what is left to gain.
        return min(max(self.point.value, least), 1)

    def enough(self, margin: float) -> float:
        return self.tol * self.size / margin

    def is_proved(self, estimate: float, curvature: Curvature) -> bool:
        """Say whether a bound shows the fit to be done. It is tried once `estimate` is close."""
        if self._is_slow and self.point.value <= self.enough(1):
            return True  # No loss is below zero.
        # A bound needs less of a margin than an estimate.
        enough = 2 * self.enough(MARGIN if curvature.recipe.kind == "diagonal" else MATRIX_MARGIN)
        return estimate <= 4 * enough and self._gain_bound() <= enough

    def is_negligible(self, gain: float, curvature: Curvature) -> bool:
        """Say whether an estimate of what is left to gain is small enough to stop."""
        loss = self.objective.target.loss
        if curvature.hides_flat_directions and loss.is_convex:
            return gain <= self.enough(MARGIN) and self._gain_bound() <= self.enough(1)
        margin: float = MATRIX_MARGIN
        if curvature.recipe.kind == "diagonal":
            # It overlooks flat valleys, and the longer a fit has taken, the flatter they may be.
            margin = MARGIN * min(max(self.n_iter / QUICK_ITERATIONS, 1) ** 3, 1e3)
        elif curvature.recipe.kind == "shared" and self.point.params.shape[1] > 1:
            # Each further digit costs iterations here, which only a slow fit needs for safety.
            margin = 2 * MARGIN if self.n_iter <= QUICK_ITERATIONS else MATRIX_MARGIN
        if not gain <= self.enough(margin):
            return False
        if loss.is_quadratic or (ratio := self.table.extreme.ratio) <= EXTREME_RATIO:
            return True
        # An extreme row that is nearly fitted bends the loss so much that no step promises much,
        # until it is fitted better still. The least that is promised meanwhile falls with its size.
        return gain <= self.enough(MARGIN * ratio) and not self._is_hopeless

    def is_acceptable(self, gain: float) -> bool:
        """Say whether a fit that rounding error has stopped, with this gain promised, is done."""
        return gain <= max(self.tol, 1e-9) * self.size and not self._is_hopeless

    def _gain_bound(self) -> float:
        """Return the most that is left to gain, given that the L2 penalty curves the objective."""
        objective, (params, _, gradient, curvatures) = self.objective, self.point
        if not (objective.target.l2 and objective.target.loss.is_convex):
            return inf
        if objective.lasso is not None:  # the least slope that the L1 penalty leaves
            at_zero = np.maximum(abs(gradient) - objective.lasso, 0)
            gradient = np.where(params != 0, gradient + objective.lasso * np.sign(params), at_zero)
        return gain_bound(gradient, objective.ridge, curvatures)


def gain_bound(gradient: Floats, ridge: Floats, curvatures: Floats) -> float:
    """Return the most that is left to gain where a convex loss has an L2 penalty of `ridge`."""
    of_coef = np.vdot(gradient[:-1], gradient[:-1] / ridge[:-1]) / 2
    # The intercepts have only the loss's curvature, which the coefficients could take over.
    return float(of_coef + 2 * (gradient[-1] ** 2 / curvatures).sum())


def still_to_gain(gains: list[float]) -> float:
    """Return what is left to gain, if the gains go on falling as they have."""
    window = max(1, len(gains) // 4)
    recent, earlier = sum(gains[-window:]), sum(gains[-2 * window : -window])
    ratio = min(recent / earlier, 0.95) if earlier > 0 else 0.95
    return recent * ratio / (1 - ratio)
