"""Dual coordinate descent, for an L2 penalty on a table that is too wide for a matrix.

A step costs one row's stored values, and kinks do not slow it. It is quick where the penalty is
strong beside the length of a row, as on text. Each iteration runs a few epochs, and then measures
the objective and the duality gap.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.sparse import issparse

from skevalopt._base.features import Model
from skevalopt._base.threads import map_tasks
from skevalopt._kernels.fitting import dual
from skevalopt.linear_model._problem import Problem
from skevalopt.linear_model._solvers._interior_point import can_finish, finish
from skevalopt.linear_model._solvers._lbfgs import minimise
from skevalopt.linear_model._solvers._solver import Solution, Stop, objective_size, record

_MOST_EPOCHS = 20  # in an iteration
_PATIENCE = 8  # iterations. L-BFGS finishes a smooth loss that takes longer.
_LONGEST_ROW = 1e4  # over the penalty. Longer rows take more epochs than a stochastic rule.
_FAR_FROM_ZERO = 1e5  # standard deviations. Centring inside the steps would lose too many digits.


class DualDescent:
    name = "dual_coordinate_descent"
    needs = "an L2 penalty on every column that is not tiny, and no deviance or multinomial loss"

    def cost(self, problem: Problem, n_penalties: int) -> float | None:
        data, target, loss = problem.data, problem.target, problem.options.loss
        if not problem.penalty.is_ridge or not loss.has_dual or target.is_softmax:
            return None
        moments, (n_rows, n_columns) = problem.moments, data.X.shape
        inverses = problem.inverse_ridges
        spreads, far = inverses * moments.variance, (inverses * moments.mean) @ moments.mean
        if not far <= _FAR_FROM_ZERO**2 * (spread := spreads.sum()):
            return None
        length = (spread if problem.options.fit_intercept else spread + far) * target.gain
        length *= data.weight / data.n_rows / data.n_weighted
        if (
            not data.lazy
            and spread > 0
            and 2 * data.n_weighted * np.square(spreads / spread).sum() < 1
        ):
            length = min(length, 4)  # Among so many columns, the rows are nearly orthogonal.
        if not length < _LONGEST_ROW:
            return None
        is_sparse = issparse(data.X)
        values = 2.2 * data.X.nnz if is_sparse else 0.5 * n_rows * n_columns
        n_epochs = 5 + 8 * loss.curvature * length
        if not loss.smooth:
            n_epochs = 20 + length * (loss.dual_epochs if is_sparse else 40)
        each = n_epochs * (values + 60 * n_rows) + 20 * n_columns
        return n_penalties * each * (1 + target.n_outputs) / 2

    def solve(self, problems: Sequence[Problem], start: Model | None) -> list[Solution]:
        return map_tasks(self._solve, problems)

    def _solve(self, problem: Problem) -> Solution:
        data, target, _, options, moments = problem
        inverses, weights = problem.inverse_ridges, target.row_weights()
        features = dual.Features(data.X, inverses, moments.mean if options.fit_intercept else None)
        intercepts = target.best_outputs * options.fit_intercept
        kernels = [
            dual.Dual(features, weights, *target.dual_form(output), intercept)
            for output, intercept in enumerate(intercepts)
        ]
        curve: list[float] = []
        tol, is_done = (options.tol or 0.0) / 6, False
        size = objective_size(target.null_objective) / len(kernels)
        gaps: list[float] = []
        can_hand_over = options.loss.smooth or can_finish(problem)
        while not is_done and len(curve) < options.max_iter:
            if can_hand_over and _is_slow(gaps, options.loss.smooth):
                break
            allowed = tol * size / 1.5 ** min(len(curve), 5)
            measures = map_tasks(partial(_iterate, allowed=allowed), kernels)
            value, gap, slope = np.abs(measures).sum(axis=0)
            record(problem, curve, float(value))
            gaps.append(gap + slope)
            # The gap holds for this intercept, which at unit scale is well within 1 of the best.
            is_done = gap + slope <= 3 * tol * objective_size(
                value
            ) and gap <= tol * objective_size(value)
            size = objective_size(value) / len(kernels)
        coef, intercept = zip(*(kernel.model() for kernel in kernels), strict=True)
        model = Model(
            target.stretch * np.array(coef), target.centre + target.stretch * np.array(intercept)
        )
        if options.loss.smooth and not is_done:
            return minimise(problem, model, curve)
        if not is_done and len(curve) < options.max_iter:
            return finish(problem, curve)
        return Solution(model, Stop.CONVERGED if is_done else Stop.MAX_ITER, curve, self.name)


def _is_slow(gaps: list[float], is_smooth: bool) -> bool:
    """Say whether another solver would finish sooner, given the gap of each iteration so far."""
    if len(gaps) < _PATIENCE:
        return False
    # A kink's gap should at least halve whenever the iterations double.
    return is_smooth or not 2 * min(gaps) < min(gaps[: len(gaps) // 2])


def _iterate(kernel: dual.Dual, allowed: float) -> tuple[float, float, float]:
    """Run epochs until the gap looks small. It is seen before each step, so it lags by an epoch."""
    gap = kernel.epoch(True, np.inf)
    for _ in range(_MOST_EPOCHS - 1):
        gap, before = kernel.epoch(False, 8 * abs(gap) ** 0.5), gap
        if gap * min(2 * gap / (before or np.inf), 1) <= allowed:
            break
    return kernel.measure()
