"""Which solver fits a problem. One that turns out slow hands over to another."""

from collections.abc import Iterator
from functools import cache

from skevalopt._base.checks import InvalidOptionError
from skevalopt.linear_model._problem import LBFGS, Problem
from skevalopt.linear_model._solvers._cholesky import Cholesky, GramDescent
from skevalopt.linear_model._solvers._coordinate import CoordinateDescent
from skevalopt.linear_model._solvers._dual_cholesky import DualCholesky
from skevalopt.linear_model._solvers._dual_descent import DualDescent, row_length
from skevalopt.linear_model._solvers._gram import gram_reads
from skevalopt.linear_model._solvers._interior_point import InteriorPoint
from skevalopt.linear_model._solvers._lbfgs import Lbfgs
from skevalopt.linear_model._solvers._newton import Newton
from skevalopt.linear_model._solvers._one_against_rest import OneAgainstRest
from skevalopt.linear_model._solvers._solver import Solver
from skevalopt.linear_model._solvers._stochastic import Stochastic

# Those that seek the optimum on the whole table.
SOLVERS: dict[str, Solver] = {
    solver.name: solver
    for solver in (
        Cholesky(),
        GramDescent(),
        Newton(),
        DualCholesky(),
        CoordinateDescent(),
        DualDescent(),
        InteriorPoint(),
        Lbfgs(),
    )
}
_STOCHASTIC: Solver = Stochastic()
_USUAL_READS = 40  # of X, that an iterative solver takes
_SMALL = 1e7  # multiplications in a Hessian, below which L-BFGS would mostly wait for Python
_SHORT_ROWS = 10  # see `row_length`


def _preferred(problem: Problem, n_penalties: int) -> Iterator[str]:
    """Yield names, the most promising first. The first solver that suits is taken."""
    X, loss, side = problem.data.X, problem.options.loss, problem.side
    n_rows, size = (
        problem.data.n_weighted,
        side * (problem.target.n_outputs if loss.competes else 1),
    )
    is_wide = side > n_rows
    matrix_pays = gram_reads(X, n_rows, side) <= _USUAL_READS * n_penalties**0.5
    if loss.is_quadratic and is_wide and (n_rows <= 10 * _USUAL_READS * n_penalties):
        yield "dual_cholesky"
    if loss.is_quadratic and matrix_pays:
        yield from ("cholesky", "gram_coordinate_descent")
    if (n_rows + size) * size**2 <= _SMALL:
        yield "newton"
    if is_wide or not matrix_pays or problem.data.lazy:
        yield "coordinate_descent"
    if problem.penalty.is_ridge and (is_wide or not loss.smooth):
        longest = _SHORT_ROWS if loss.smooth else _SHORT_ROWS * gram_reads(X, n_rows, side)
        if loss.curvature * row_length(problem) <= longest:
            yield "dual_coordinate_descent"
    yield from (LBFGS, "interior_point", "dual_coordinate_descent")


def choose_solver(problem: Problem, n_penalties: int = 1) -> Solver:
    """Return the solver of a named rule or, for "auto", one that suits the problem."""
    rule = problem.options.update_rule
    if rule == "auto":
        names = (x for x in _preferred(problem, n_penalties) if SOLVERS[x].suits(problem))
        rule = next(names, None)
    elif rule in (*SOLVERS,) and not SOLVERS[rule].suits(problem):
        raise InvalidOptionError(
            f"update_rule={rule!r} cannot follow loss={problem.options.loss.name!r} on this "
            f"table: it needs {SOLVERS[rule].needs}. Use update_rule='auto'."
        )
    if rule not in (*SOLVERS,):
        return _STOCHASTIC
    # Under L2, L-BFGS takes all the classes from one read of X.
    is_joint = rule == LBFGS and not problem.penalty.l1
    if problem.target.n_outputs == 1 or problem.target.is_softmax or is_joint:
        return SOLVERS[rule]
    return _by_class(rule)


@cache
def _by_class(name: str) -> Solver:
    return OneAgainstRest(SOLVERS[name])
