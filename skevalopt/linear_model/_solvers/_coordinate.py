"""Coordinate descent on working sets, for an L1 penalty on many columns.

Few coefficients differ from zero. So each iteration reads all of X once, to find the columns that
pull hardest against their penalty, and solves the problem on those and the non-zero ones alone.
It ends on the duality gap. Along a path, a penalty starts from the last one's model and gradient.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import issparse

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.features import Model
from skevalopt._base.threads import map_tasks
from skevalopt._kernels.fitting import batch, gram, lasso
from skevalopt.linear_model._problem import Point, Problem, Strengths
from skevalopt.linear_model._solvers._lbfgs import minimise
from skevalopt.linear_model._solvers._newton import copied_columns, run_newton
from skevalopt.linear_model._solvers._solver import (
    Solution,
    by_split,
    first_params,
    objective_size,
    record,
    solution_at,
)

_FIRST_SIZE, _FIRST_SPARSE_SIZE = 64, 1024
_FAR_FROM_ZERO = 1e4  # standard deviations, at which sweeps over sparse columns lose digits
_FLATTEST = 1e-4  # of a column's curvature, that any direction is taken to have
_MOST_DENSE = 2048  # columns in a working set that needs their matrix
_MOST_ITERATIONS, _MOST_STEPS, _MOST_SWEEPS = 60, 30, 300  # L-BFGS finishes what takes longer.


class CoordinateDescent:
    name, needs = "coordinate_descent", "an L1 penalty, and no kink or multinomial loss"

    def suits(self, problem: Problem) -> bool:
        loss = problem.options.loss
        if not (loss.smooth and loss.is_convex and problem.penalty.l1) or problem.target.is_softmax:
            return False
        return (
            not issparse(problem.data.X) or abs(problem.coordinates.shift).max() <= _FAR_FROM_ZERO
        )

    def solve(self, problems: Sequence[Problem], start: Model | None) -> list[Solution]:
        paths = map_tasks(lambda path: self._follow(path, start), by_split(problems))
        return [solution for path in paths for solution in path]

    def _follow(self, path: list[Problem], start: Model | None) -> list[Solution]:
        first, coordinates, solutions = path[0], path[0].coordinates, []
        kind = _QuadraticSet if first.options.loss.is_quadratic else _DenseSet
        working_set = (_SparseSet if issparse(first.data.X) else kind)(first)
        objective = first.objective(coordinates)
        point = objective.at(first_params(first, coordinates, start))
        for problem in path:
            point, objective = objective.repenalised(
                point, strengths := problem.strengths(coordinates)
            )
            curve: list[float] = []
            tol, is_free = problem.options.tol or 0.0, strengths.is_free
            for _ in range(min(_MOST_ITERATIONS, problem.options.max_iter) + 1):
                gap = strengths.duality_gap(point.params, point.value, point.gradient)
                # The free columns have just been solved for, so little of their gradient is left.
                free = np.square(point.gradient[is_free]).sum() / max(point.curvatures[0], 1e-300)
                gap += free * (2 if is_free.sum() == 1 else 1 / _FLATTEST)
                allowed = tol * objective_size(point.value) / 2
                if is_done := gap <= allowed or working_set.is_stationary(
                    point, strengths, allowed
                ):
                    break
                places, is_settled = working_set.choose(point, strengths)
                if len(curve) == problem.options.max_iter or len(places) > working_set.most:
                    break
                # The gap falls only with the root of what is left to gain.
                accuracy = tol**2 / 50 if is_settled else 0.03 * min(gap / point.value, 1) ** 2
                params = np.zeros(point.params.shape)
                own = Strengths(strengths.ridge[places], strengths.thresholds[places, None])
                params[places, 0] = working_set.solve(
                    places, point, own, max(accuracy, tol**2 / 50)
                )
                before, point = point.value, objective.at(params)
                record(problem, curve, point.value)
                if not point.value < before and len(curve) > 2 and curve[-3] <= point.value:
                    break
            solutions.append(solution_at(problem, coordinates, point.params, [], self.name))
            solutions[-1].curve = curve
            if not is_done or (problem.options.loss.can_separate and is_free[:-1].any()):
                solutions[-1] = minimise(problem, solutions[-1].model, curve)
            elif not curve:
                record(problem, curve, point.value)
        return solutions


class _DenseSet:
    """Solves by Newton's method, on a copy of the columns."""

    first_size, most, growth = _FIRST_SIZE, _MOST_DENSE, 1.0
    weakest = 0.7  # of its penalty. No column that pulls less is likely to enter.

    def __init__(self, problem: Problem) -> None:
        self.problem, self.rows = problem, problem.data.weighted_rows()
        self.roots = np.sqrt(problem.target.row_weights()[self.rows])

    def choose(self, point: Point, strengths: Strengths) -> tuple[Array, bool]:
        """Return the next set, the intercept last, and whether it has nearly stopped growing."""
        params = point.params[:, 0]
        with np.errstate(divide="ignore", invalid="ignore"):
            pulls = abs(point.gradient[:, 0]) / strengths.thresholds
        pulls[is_kept := (params != 0) | (strengths.thresholds == 0)] = np.inf
        n_kept, n_pulling = int(is_kept.sum()), int((pulls > 1).sum())
        n_new = n_pulling - n_kept
        most_new = max(self.first_size, int(self.growth * n_kept))
        size = n_kept + min(2 * n_new + n_kept // 8 + 8, most_new)
        near = np.flatnonzero(pulls > self.weakest)
        if len(near) > size:
            near = np.sort(near[np.argpartition(pulls[near], -size)[-size:]])
        return near, bool(n_new <= n_kept // 10)

    def is_stationary(self, point: Point, strengths: Strengths, allowed: float) -> bool:
        """Say whether the gradient ends the fit before the gap, which exact steps close, does."""
        return False

    def solve(self, places: Array, point: Point, strengths: Strengths, tol: float) -> Floats:
        """Return the best parameters at these places, to within `tol` of the objective."""
        columns = copied_columns(self.problem, self.problem.coordinates.within(places), self.rows)
        params = point.params[places, 0]
        run_newton(self.problem, columns, self.rows, strengths, params, tol**0.5 / 30, _MOST_STEPS)
        return params


class _QuadraticSet(_DenseSet):
    """Solves on the columns' Gram matrix, of which only new columns' entries are computed."""

    first_size, growth = 2 * _FIRST_SIZE, 1 / 3  # New columns cost more than further iterations.

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.known = np.zeros(0, np.int64)  # The two arrays have room for more.
        self.columns, self.gram = np.zeros((0, len(self.rows))), np.zeros((0, 0))

    def _add(self, fitted: Array) -> None:
        """Compute the entries of new columns. When room runs out, unused columns are forgotten."""
        new = np.setdiff1d(fitted, self.known, assume_unique=True)
        if len(self.known) + len(new) > len(self.gram):
            kept, room = np.flatnonzero(np.isin(self.known, fitted)), 4 * len(fitted) // 3
            columns, matrix = np.empty((room, len(self.rows))), np.empty((room, room))
            self.columns.take(kept, axis=0, out=columns[: len(kept)], mode="clip")
            matrix[: len(kept), : len(kept)] = self.gram.take(kept, axis=0).take(kept, axis=1)
            self.known, self.columns, self.gram = self.known[kept], columns, matrix
        if len(new):
            own, start, stop = self.problem.coordinates, len(self.known), len(self.known) + len(new)
            layout = own.columns[new], own.scale[new], own.shift[new]
            block = gram.Columns(self.problem.data.X, *layout).take(self.rows, self.roots)
            self.columns[start:stop], self.known = block.T, np.append(self.known, new)
            crossed = self.columns[:stop] @ block
            self.gram[:stop, start:stop], self.gram[start:stop, :stop] = crossed, crossed.T

    def solve(self, places: Array, point: Point, strengths: Strengths, tol: float) -> Floats:
        fitted = places[:-1]
        params, slopes = point.params[places, 0], point.gradient[places, 0]
        params[-1] -= slopes[-1] / point.curvatures[0]  # The columns are centred.
        if not len(fitted):
            return params
        self._add(fitted)
        order = np.argsort(self.known)
        order = order[np.searchsorted(self.known, fitted, sorter=order)]
        matrix = self.gram.take(order, axis=0).take(order, axis=1)
        matrix.reshape(-1)[:: len(matrix) + 1] += strengths.ridge[:-1, 0]
        enough = tol * objective_size(point.value) / 100
        lasso.minimise(matrix, strengths.thresholds[:-1], params[:-1], slopes[:-1], enough)
        return params


class _SparseSet(_DenseSet):
    """Solves by proximal Newton steps, each found by sweeps over the stored values."""

    first_size, most, weakest = _FIRST_SPARSE_SIZE, 2**30, 0.5
    places: Array | None = None
    columns: lasso.SparseColumns

    def is_stationary(self, point: Point, strengths: Strengths, allowed: float) -> bool:
        """Judge by the KKT violations, since sweeps take long to close the gap.

        The gap charges a frequent word's tiny violation to the whole loss. So ask what they promise
        along a flat direction, and what they would if every coefficient were twice its size off.
        """
        violations = abs(strengths.least_slopes(point.params, point.gradient))
        along_flat = np.square(violations).sum() / (2 * _FLATTEST * point.curvatures[0] + 1e-300)
        return bool(max(along_flat, 2 * np.vdot(violations, abs(point.params))) <= allowed)

    def choose(self, point: Point, strengths: Strengths) -> tuple[Array, bool]:
        """Keep the last set if it has all that pull: sweeping its zeros costs less than a copy."""
        places, is_settled = super().choose(point, strengths)
        pulling = places[abs(point.gradient[places, 0]) > strengths.thresholds[places]]
        if self.places is None or not np.isin(pulling, self.places).all():
            own = self.problem.coordinates.within(places)
            self.places = places
            self.columns = lasso.SparseColumns(self.problem.data.X, own.columns, own.scale)
        return self.places, is_settled

    def solve(self, places: Array, point: Point, strengths: Strengths, tol: float) -> Floats:
        target = self.problem.target
        own, weights = self.problem.coordinates.within(places), target.row_weights()
        columns, params = self.columns, point.params[places, 0]
        shift = own.shift[:-1]
        outputs = columns.multiply(params) + own.shift @ params
        outputs += 0 if target.offsets is None else target.offsets

        def at(params: Floats, outputs: Floats) -> tuple[float, Floats, Floats]:
            counted = (outputs * (weights > 0))[:, None]  # A row without weight could overflow.
            losses, *others = batch.differentiate_outputs(
                target.kernel_loss, counted, target.values
            )
            value = float(weights @ losses) + strengths.value(params[:, None])
            return value, weights * others[0][:, 0], weights * others[1][:, 0]

        penalty = strengths.ridge[:, 0], strengths.thresholds
        value, *rows = at(params, outputs)
        enough, share = tol * objective_size(point.value), 1e-2
        for _ in range(_MOST_STEPS):
            step, moves = columns.newton_step(
                rows[0],
                rows[1],
                *penalty,
                params,
                bool(own.shift[-1]),
                share,
                enough / 10,
                _MOST_SWEEPS,
            )
            step[-1] -= shift @ step[:-1]  # The kernel's columns are not centred.
            for length in 0.5 ** np.arange(20):
                with np.errstate(all="ignore"):
                    reached, *trial = at(params + length * step, outputs + length * moves)
                if reached <= value + 1e-15 * abs(value):
                    break
            else:
                break
            params, outputs, rows = params + length * step, outputs + length * moves, trial
            value, gain = reached, value - reached
            if gain * share <= enough:
                break
            share = min(max(enough / gain / share, 1e-4), 1e-2)
        return params
