"""L-BFGS on the whole table.

A fit runs in rounds. Each round weighs the rows by their curvature under the current model, centres
and scales the columns under those weights, estimates the curvature, and iterates from there. So
the coordinates follow the rows that still matter, however extreme the others are. A round that
looks converged is believed only if the next round's fresh estimate agrees.
"""

from collections.abc import Callable
from math import inf

import numpy as np

from skevalopt._base.arrays import Floats
from skevalopt._base.blas import one_blas_thread
from skevalopt.linear_model._coordinates import coordinates_of, standard_coordinates
from skevalopt.linear_model._curvature import Curvature, Recipe, balance, is_tame, recipes_for
from skevalopt.linear_model._directions import directions_from
from skevalopt.linear_model._features import Model
from skevalopt.linear_model._line_search import search_line
from skevalopt.linear_model._objective import Objective, Point
from skevalopt.linear_model._options import Options
from skevalopt.linear_model._problem import Outcome
from skevalopt.linear_model._stopping import (
    MARGIN,
    MATRIX_MARGIN,
    QUICK_ITERATIONS,
    Progress,
    still_to_gain,
)
from skevalopt.linear_model._table import EXTREME_RATIO, Table
from skevalopt.linear_model._target import Target

FIRST_BUDGET = 8  # iterations that the first estimate of the curvature may cost
_MOST_IDLE_ROUNDS = 4
_MOST_PROBES = 100  # iterations, to judge the model of another rule


def minimise(
    table: Table,
    target: Target,
    options: Options,
    start: Model | None,
    max_iter: int,
    record: Callable[[float], None],
) -> Outcome:
    """Run at most `max_iter` iterations, and pass the objective after each to `record`."""
    # A trial step may overflow. The line search then refuses it, and the memory forgets it.
    with one_blas_thread(), np.errstate(all="ignore"):
        search = _Search(table, target, options, start, record)
        converged = search.run(max_iter)
        if max_iter and not search.n_iter:  # The read that found the start optimal counts as one.
            record(search.point.value)
        stalled = not converged and search.n_iter < max_iter and table.extreme.ratio > EXTREME_RATIO
        return Outcome(search.model(), converged, None, table.extreme.column if stalled else None)


def can_gain(table: Table, target: Target, options: Options, model: Model, gain: float) -> bool:
    """Say whether the objective may be more than `gain` above its minimum at this model."""
    with one_blas_thread(), np.errstate(all="ignore"):
        search = _Search(table, target, options, model, lambda objective: None)
        if search.started_afresh:
            return True
        # Ends once what is left is a small part of `gain`, or as soon as that has been gained.
        search.tol = MARGIN * gain / 4 / search.progress.size
        search.goal = search.point.value - gain
        return not search.run(_MOST_PROBES) or search.point.value <= search.goal


class _Search:
    """One run of L-BFGS. It ends early if the objective falls to `goal`."""

    def __init__(
        self,
        table: Table,
        target: Target,
        options: Options,
        start: Model | None,
        record: Callable[[float], None],
    ) -> None:
        self.table, self.target, self.record = table, target, record
        self.centred, self.tol = options.fit_intercept, options.tol or 0.0
        self.n_iter, self.goal, self.started_afresh = 0, -inf, False
        self.caution = 0.0  # It rises above 0 only if Newton steps have proved far too long.
        self.first_length = 1.0  # of the round's first step, which is a Newton step
        coordinates = coordinates_of(table, self.centred)
        self.weighed = table  # X, with the rows' curvatures at the round's start as weights
        self.objective = Objective(table.X, target, coordinates)
        self.row_curvatures = np.empty(table.X.shape[0])
        self.point = self._first_point(start)

    def _first_point(self, start: Model | None) -> Point:
        target, coordinates = self.target, self.objective.coordinates
        if start is not None:
            start = Model(start.coef[:, coordinates.columns], start.intercept)
            point = self._at(self._balanced(coordinates.from_user(start, target).T.copy()))
            # From further off than this, a constant model is the better start.
            if point.value <= 2 * target.null_objective:
                return point
        params, self.started_afresh = np.zeros(self.objective.shape), True
        if self.centred:
            params[-1] = target.loss.best_outputs(target.values, target.weights, target.n_outputs)
        return self._at(self._balanced(params))

    def _at(self, params: Floats) -> Point:
        return self.objective.at(params, self.row_curvatures)

    def _balanced(self, params: Floats) -> Floats:
        """Take out what all outputs of a softmax share, which only the penalty can see."""
        if not self.target.loss.is_softmax(self.target.n_outputs):
            return params
        if self.objective.lasso is None:
            return balance(params)
        return np.vstack([params[:-1], balance(params[-1:])])

    def model(self) -> Model:
        params, n_columns = self._balanced(self.point.params).T, self.table.X.shape[1]
        return self.objective.coordinates.whole_model(params, self.target, n_columns)

    def run(self, max_iter: int) -> bool:
        """Run rounds, and say whether they reached the optimum."""
        recipes = recipes_for(self.table.X, self.objective.shape, self.objective.lasso is not None)
        first_matrix = recipes[:2][-1]  # or the diagonal, if no matrix fits
        recipe = _affordable(recipes, max(0.5, min(first_matrix.cost, FIRST_BUDGET)))
        claimed, idle_rounds = False, 0
        while True:
            before = self.point.value
            length = min(self._round_length(recipes, recipe), max_iter - self.n_iter)
            promised, claims = self._round(recipe, length, claimed)
            if promised is None:
                return True
            gain = before - self.point.value
            # A gain of NaN is idle too, or the rounds would never end.
            idle_rounds = 0 if gain > self.objective.noise_at(self.point) else idle_rounds + 1
            if idle_rounds == _MOST_IDLE_ROUNDS:  # Rounding error decides from here on.
                return self.progress.is_acceptable(promised)
            if self.n_iter == max_iter and not (claims and length):
                return False
            if claimed or not claims:
                recipe = max(recipe, _affordable(recipes, self.n_iter), key=recipes.index)
            elif recipe.kind == "diagonal" and self.n_iter > 2 * QUICK_ITERATIONS:
                recipe = first_matrix  # Only the correlations show a flat valley for sure.
            claimed = claims
            self._reweigh(self._next_caution(gain, recipe, claimed))

    def _round_length(self, recipes: list[Recipe], recipe: Recipe) -> int:
        """Return how long to go on before a new estimate of the curvature is worth its cost."""
        if recipe.kind != "diagonal":
            return int(max(QUICK_ITERATIONS, recipe.cost, self.n_iter / 4))
        # A diagonal leaves so much to the memory that forgetting it is dear.
        length = max(3 * QUICK_ITERATIONS, self.n_iter)
        until_affordable = recipes[1].cost - self.n_iter if len(recipes) > 1 else inf
        return int(max(min(length, until_affordable + 1), 1))

    def _round(self, recipe: Recipe, length: int, claimed: bool) -> tuple[float | None, bool]:
        """Iterate. Return the gain first promised, and whether the last iteration looked converged.

        The gain is None if the fit is done, as it is when that gain confirms what the last round
        `claimed`.
        """
        curvature = Curvature(self.objective, self.weighed, self.point, recipe)
        directions = directions_from(curvature)
        proposal = directions.propose(self.point, 0.0)
        first_promise = -proposal.slope / 2
        if claimed and self.progress.is_negligible(first_promise, curvature):
            return None, True
        gains: list[float] = []
        is_first = not self.n_iter
        while len(gains) < length:
            before, step_length = self.point.value, 0.0
            if proposal.slope < 0:
                self.point, step_length = search_line(
                    self.objective, self.point, proposal, self.row_curvatures
                )
            self.first_length = self.first_length if gains else step_length
            if not step_length:
                return first_promise, True
            self.n_iter += 1
            self.record(self.point.value)
            gains.append(before - self.point.value)
            progress, left = self.progress, still_to_gain(gains)
            if self.point.value <= self.goal or progress.is_proved(left, curvature):
                return None, True
            proposal = directions.propose(self.point, step_length)
            if progress.is_negligible(max(-proposal.slope / 2, left), curvature):
                # So quick an end on tame columns leaves a fresh estimate nothing to find.
                is_sure = is_first and len(gains) <= QUICK_ITERATIONS and recipe.kind != "diagonal"
                is_sure = is_sure and is_tame(self.table, self.objective.coordinates)
                return None if is_sure else first_promise, True
        return first_promise, False

    @property
    def progress(self) -> Progress:
        return Progress(self.table, self.objective, self.point, self.n_iter, self.tol)

    def _next_caution(self, gain: float, recipe: Recipe, claimed: bool) -> float:
        """Return more caution if the round's first step was cut short, and less if it was not."""
        if self.first_length < 0.1 and recipe.kind != "diagonal":
            return min(max(10 * self.caution, gain, 1e-4 * self.progress.size), self.point.value, 1)
        if claimed:  # Caution must not hide from the check what is left to gain.
            return min(self.caution, self.progress.enough(MATRIX_MARGIN))
        return min(self.caution / (4 if self.first_length > 0.5 else 1), self.point.value)

    def _reweigh(self, caution: float) -> None:
        """Move to coordinates that suit the rows' curvatures at the current point."""
        if self.target.loss.is_quadratic:
            return
        X, old = self.table.X, self.objective.coordinates
        if caution != self.caution:
            self.caution, self.objective = caution, Objective(X, self.target, old, caution)
            self.point = self._at(self.point.params)
        top = self.row_curvatures.max()
        if not 0 < top < inf:
            return
        self.weighed = Table(X, self.row_curvatures / top, self.table.lazy)
        new = standard_coordinates(self.weighed.moments, self.centred, old)
        coef = self.point.params[:-1] * old.scale[:-1, None]
        intercept = self.point.params[-1] + (new.level - old.level) @ coef
        self.objective = Objective(X, self.target, new, caution)
        self.point = self._at(np.vstack([coef / new.scale[:-1, None], intercept]))


def _affordable(recipes: list[Recipe], budget: float) -> Recipe:
    return [recipe for recipe in recipes if recipe.cost <= budget][-1]
