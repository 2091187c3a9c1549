"""Which solver fits a problem."""

from skevalopt.linear_model._problem import LBFGS, Problem
from skevalopt.linear_model._solvers._lbfgs import Lbfgs
from skevalopt.linear_model._solvers._solver import Solver
from skevalopt.linear_model._solvers._stochastic import Stochastic

_LBFGS, _STOCHASTIC = Lbfgs(), Stochastic()
SOLVERS: tuple[Solver, ...] = (_LBFGS, _STOCHASTIC)


def choose_solver(problem: Problem, n_penalties: int = 1) -> Solver:
    """Return the solver of a named rule or, for "auto", the cheapest that suits the problem."""
    if (rule := problem.options.update_rule) != "auto":
        return _LBFGS if rule == LBFGS else _STOCHASTIC
    costs = [(solver.cost(problem, n_penalties), solver) for solver in SOLVERS]
    return min((pair for pair in costs if pair[0] is not None), key=lambda pair: pair[0] or 0)[1]
