"""Which solver fits a problem."""

from skevalopt._base.checks import InvalidOptionError
from skevalopt.linear_model._problem import Problem
from skevalopt.linear_model._solvers._cholesky import Cholesky, GramDescent
from skevalopt.linear_model._solvers._coordinate import CoordinateDescent
from skevalopt.linear_model._solvers._dual_cholesky import DualCholesky
from skevalopt.linear_model._solvers._dual_descent import DualDescent
from skevalopt.linear_model._solvers._interior_point import InteriorPoint
from skevalopt.linear_model._solvers._lbfgs import Lbfgs
from skevalopt.linear_model._solvers._newton import Newton
from skevalopt.linear_model._solvers._solver import Solver
from skevalopt.linear_model._solvers._stochastic import Stochastic

# Those that seek the optimum on the whole table, the ones with the least set-up first.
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
_NEGLIGIBLE = 4e5  # nanoseconds. No further estimate would repay its own time.


def choose_solver(problem: Problem, n_penalties: int = 1) -> Solver:
    """Return the solver of a named rule or, for "auto", the cheapest that suits the problem."""
    rule = problem.options.update_rule
    if rule == "auto":
        best, least = _STOCHASTIC, float("inf")
        for solver in SOLVERS.values():
            if least > _NEGLIGIBLE and (cost := solver.cost(problem, n_penalties) or least) < least:
                best, least = solver, cost
        return best
    if not (isinstance(rule, str) and rule in SOLVERS):
        return _STOCHASTIC
    if SOLVERS[rule].cost(problem, n_penalties) is None:
        raise InvalidOptionError(
            f"update_rule={rule!r} cannot follow loss={problem.options.loss.name!r} on this "
            f"table: it needs {SOLVERS[rule].needs}. Use update_rule='auto'."
        )
    return SOLVERS[rule]
