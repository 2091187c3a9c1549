"""What every solver promises."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

from skevalopt._base.features import Model
from skevalopt.linear_model._problem import Problem

# `tol` is a share of the objective, which is about 0.5 for a constant model. A perfect fit must end
# too, so the objective counts as no smaller than this.
_LEAST_OBJECTIVE = 1e-9


class Stop(Enum):
    """Why a fit ended."""

    CONVERGED = auto()
    MAX_ITER = auto()
    ROUNDING = auto()  # Rounding errors hide any further gain.
    EXTREME = auto()  # Extreme values in a column have stalled descent.
    SEPARATED = auto()  # The objective has no minimum.
    WORSE = auto()  # than a model that has learnt nothing


@dataclass
class Solution:
    model: Model
    stop: Stop
    curve: list[float]  # of the objective at unit scale
    rule: Any  # what `update_rule_` reports
    state: Any = None  # of a stochastic rule
    validation: tuple[list[float], list[float]] | None = None  # held-out scores and losses


class Solver(Protocol):
    name: str

    def cost(self, problem: Problem, n_penalties: int) -> float | None:
        """Estimate the nanoseconds for the problem under this many penalties; None if unsuited."""

    def solve(self, problems: Sequence[Problem], start: Model | None) -> list[Solution]:
        """Solve problems that differ only in their rows' weights and their penalties.

        Those of one split are neighbours, with the strongest penalty first.
        """


def objective_size(value: float) -> float:
    """Return what `tol` is a share of. An outlier of y adds to a robust loss, but not to this."""
    return min(max(value, _LEAST_OBJECTIVE), 1)


def record(problem: Problem, curve: list[float], value: float) -> None:
    """Add an objective to the curve, and print it if asked."""
    curve.append(value)
    if problem.options.verbose:
        print(f"Epoch {len(curve)}: objective {value * problem.target.unit:.6g}", flush=True)
