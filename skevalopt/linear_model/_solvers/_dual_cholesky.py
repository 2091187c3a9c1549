"""Squared error with an L2 penalty on more columns than rows, from the rows' inner products.

That matrix is as wide as X is long. Folds and penalties that differ only in strength share it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.features import Model
from skevalopt._base.threads import map_tasks
from skevalopt._kernels.fitting import gram
from skevalopt.linear_model._problem import Coordinates, Problem
from skevalopt.linear_model._solvers._gram import MOST_SIDE, read_cost
from skevalopt.linear_model._solvers._lbfgs import minimise
from skevalopt.linear_model._solvers._solver import Solution, solution_at

_BLOCK_COLUMNS, _BLOCKS_A_CALL = 512, 8
_MOST_FACTORS = 6  # For more penalties, one reduction to three diagonals is quicker.
_LARGEST_TRACE = 1e11  # over the penalty. Beyond it, rounding decides the flattest directions.


class DualCholesky:
    name = "dual_cholesky"
    needs = f"squared error, an L2 penalty on every column, and under {MOST_SIDE:,} dense rows"

    def cost(self, problem: Problem, n_penalties: int) -> float | None:
        data, penalty, n = problem.data, problem.penalty, problem.data.X.shape[0]
        if not (problem.options.loss.is_quadratic and penalty.is_ridge and problem.side > 1):
            return None
        if n > MOST_SIDE or data.lazy:
            return None
        factoring = min(n_penalties, 2 * _MOST_FACTORS) * (0.013 * n**3 + 6 * n**2)
        products = problem.side * n * (0.018 * n + 0.04 * n_penalties)
        return products + 3 * read_cost(data.X, 1) + factoring + 2e5 * n_penalties

    def solve(self, problems: Sequence[Problem], start: Model | None) -> list[Solution]:
        groups: dict[Any, list[int]] = {}
        for place, (data, _, penalty, _, _) in enumerate(problems):
            factors = None if penalty.factors is None else penalty.factors.tobytes()
            groups.setdefault((id(data.X), id(penalty.units), factors), []).append(place)
        solutions: dict[int, Solution] = {}
        for places in groups.values():
            found = self._solve_alike([problems[place] for place in places], start)
            solutions.update(zip(places, found, strict=True))
        return [solutions[place] for place in range(len(problems))]

    def _solve_alike(self, problems: list[Problem], start: Model | None) -> list[Solution]:
        first, X = problems[0], problems[0].data.X
        is_one_split = all(problem.data is first.data for problem in problems)
        own = first if is_one_split else first._replace(data=first.data.whole or first.data)
        # In these coordinates the first penalty is the identity, and the others its multiples.
        standard = own.coordinates
        even = np.append(first.strengths(standard).ridge[:-1, 0].clip(1e-100) ** -0.5, 1)
        base = Coordinates(
            standard.columns, standard.scale * even, standard.shift * even, standard.level
        )
        n_rows = X.shape[0]
        products = np.zeros((2, n_rows, n_rows))
        _visit_blocks(X, base, lambda half, _, block: gram.add_row_products(block, products[half]))
        gram.mirror(inner := np.add(products[0], products[1], out=products[0]))
        duals, constants, values = np.zeros((len(problems), n_rows)), *np.zeros((2, len(problems)))
        splits: dict[Any, list[int]] = {}
        for place, problem in enumerate(problems):
            splits.setdefault(problem.data, []).append(place)
        for places in splits.values():
            strengths = (
                np.array([problems[place].penalty.l2 for place in places]) / first.penalty.l2
            )
            found = _solve_split(problems[places[0]], inner, strengths)
            duals[places], constants[places], values[places] = found
        params = np.empty((len(problems), len(base.scale)))
        params[:, -1] = constants

        def project(_: int, span: slice, block: Floats) -> None:
            params[:, span] = duals @ block

        _visit_blocks(X, base, project)
        return [
            solution_at(problem, base, own_params[:, None], [value], self.name)
            if value >= 0
            else minimise(problem, start, [])
            for problem, own_params, value in zip(problems, params, values, strict=True)
        ]


def _visit_blocks(X: Any, base: Coordinates, visit: Callable[[int, slice, Floats], None]) -> None:
    """Pass each block of columns, with the number of the thread's half, to a function."""
    rows, n = np.arange(X.shape[0]), len(base.columns)
    spans = [slice(first, min(first + _BLOCK_COLUMNS, n)) for first in range(0, n, _BLOCK_COLUMNS)]
    size = 2 * max(_BLOCKS_A_CALL, 2**23 // len(rows) ** 2)  # between two looks for Ctrl-C

    def visit_half(job: tuple[int, list[slice]]) -> None:
        for span in job[1]:
            view = gram.Columns(X, base.columns[span], base.scale[span], base.shift[span])
            visit(job[0], span, view.take(rows))

    for first in range(0, len(spans), size):
        halves = [(half, spans[first + half : first + size : 2]) for half in range(2)]
        map_tasks(visit_half, halves)


def _solve_split(
    problem: Problem, inner: Floats, strengths: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return for each strength the rows' factors, the intercept, and the objective or else NaN."""
    rows = problem.data.weighted_rows()
    weights, targets = problem.target.row_weights()[rows], problem.target.values[rows]
    matrix = inner.take(rows, axis=0).take(rows, axis=1)
    trace = weights @ matrix.diagonal()
    shares = weights / weights.sum() * problem.options.fit_intercept
    mean, along = shares @ targets, matrix @ shares
    centred = along - shares @ along / 2  # Taking this from both sides centres the columns.
    roots = np.sqrt(weights)
    matrix -= centred
    matrix -= centred[:, None]
    matrix *= roots
    matrix *= roots[:, None]
    scaled = roots * (targets - mean)
    solved = _solve_shifted(matrix, scaled, strengths)
    values = np.where(trace < _LARGEST_TRACE * strengths, strengths * (solved @ scaled) / 2, np.nan)
    own = solved * roots
    own -= own.sum(axis=1, keepdims=True) * shares
    duals = np.zeros((len(strengths), len(inner)))
    duals[:, rows] = np.nan_to_num(own)
    return duals, mean - own @ along, values


def _solve_shifted(matrix: Floats, vector: Floats, shifts: Floats) -> Array:
    """Solve ``(matrix + shift * I) @ x = vector`` for each shift. A failure gives NaN."""
    n, results = len(vector), np.full((len(shifts), len(vector)), np.nan)
    if len(shifts) <= _MOST_FACTORS or n < 3:
        for result, shift in zip(results, shifts, strict=True):
            shifted = matrix.copy()
            shifted.reshape(-1)[:: n + 1] += shift
            _, solved, failed = lapack.dposv(shifted.T, vector, overwrite_a=True)
            result[:] = np.nan if failed else solved
        return results
    packed, diagonal, beside, sizes, _ = lapack.dsytrd(matrix.T, lower=1, lwork=32 * n)
    reflectors, room = np.asfortranarray(packed[1:, :-1]), 64 * (len(shifts) + 65)
    rotated = vector.copy()
    rotated[1:] = lapack.dormqr("L", "T", reflectors, sizes, vector[1:, None], room)[0][:, 0]
    for result, shift in zip(results, shifts, strict=True):
        _, _, solved, failed = lapack.dptsv(diagonal + shift, beside, rotated[:, None])
        result[:] = np.nan if failed else solved[:, 0]
    results[:, 1:] = lapack.dormqr("L", "N", reflectors, sizes, results[:, 1:].T, room)[0].T
    return results
