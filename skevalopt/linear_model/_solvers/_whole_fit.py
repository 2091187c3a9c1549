"""One call of ``fit``."""

from dataclasses import replace

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.blas import one_blas_thread
from skevalopt._base.features import Model
from skevalopt.linear_model._problem import Dataset, Options, Problem, Response, pose
from skevalopt.linear_model._solvers._choice import choose_solver
from skevalopt.linear_model._solvers._solver import Solution
from skevalopt.linear_model._solvers._stochastic import ColumnStore, UndoLog, state_after

_NARROW = 1 << 16  # So few columns cost little, even if they are empty.


def fit_whole(
    data: Dataset, response: Response, options: Options, start: Model | None
) -> tuple[Problem, Solution]:
    """Solve by the solver that suits. A table of mostly empty columns is cut down to the others."""
    X, n_columns = data.X, data.X.shape[1]
    if not (data.lazy and n_columns > max(_NARROW, 2 * X.nnz)):
        return _solved(pose(data, response, options), start)
    store = ColumnStore(n_columns)
    columns, data = store.narrow(data)
    if options.penalty_factors is not None:
        options = replace(options, penalty_factors=options.penalty_factors[columns])
    start = start and Model(start.coef[:, columns], start.intercept)
    problem, solution = _solved(pose(data, response, options), start)
    own = solution.model
    solution.state = store.write(columns, state_after(problem, solution), own, UndoLog())
    solution.model, solution.columns = (
        Model(widened(own.coef, columns, n_columns), own.intercept),
        columns,
    )
    return problem, solution


def widened(values: Floats, columns: Array, n_columns: int) -> Floats:
    """Return values of some columns, along the last axis, with zeros for the others."""
    wide = np.zeros((*values.shape[:-1], n_columns))
    wide[..., columns] = values
    return wide


@one_blas_thread()
def _solved(problem: Problem, start: Model | None) -> tuple[Problem, Solution]:
    return problem, choose_solver(problem).solve([problem], start)[0]
