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
from skevalopt.linear_model._coordinates import Coordinates, standard_coordinates
from skevalopt.linear_model._curvature import Curvature, Recipe, balance, is_tame, recipes_for
from skevalopt.linear_model._directions import Proposal, directions_from
from skevalopt.linear_model._features import Model
from skevalopt.linear_model._objective import Objective, Point
from skevalopt.linear_model._options import Options
from skevalopt.linear_model._problem import Outcome
from skevalopt.linear_model._table import Table
from skevalopt.linear_model._target import Target

# What is left to gain can only be estimated, so the estimate must be this far below `tol`. With the
# columns' correlations known, more digits take only an iteration or two.
_MARGIN, _MATRIX_MARGIN = 20, 500
# `tol` is a share of the objective, which is about 0.5 for a constant model. A perfect fit must end
# too, so the objective counts as no smaller than this: at first, and once separable classes have
# proved slow to fit.
_LEAST_OBJECTIVE, _LEAST_SLOW_OBJECTIVE = 1e-9, 1e-2
_SLOW_ITERATIONS = 300
_ROUNDING = 2e-15  # of the objective, relatively
_SHORTEST_ROUND = 12
_FIRST_BUDGET = 8  # iterations that the first estimate of the curvature may cost
_MOST_TRIALS = 50  # in a line search
_MOST_IDLE_ROUNDS = 4
_MOST_PROBES = 100  # iterations, to judge the model of another rule
EXTREME_RATIO = 100
_HOPELESS_RATIO = 1e11  # Beside such a value, rounding hides what the other rows could gain.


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
        search.tol = _MARGIN * gain / 4 / search.size()
        search.goal = search.point.value - gain
        return not search.run(_MOST_PROBES) or search.point.value <= search.goal


class _Search:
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
        key = "coordinates", self.centred
        if key not in table.learnt:
            table.learnt[key] = standard_coordinates(table.moments, self.centred)
        coordinates: Coordinates = table.learnt[key]
        self.weighed = table  # X, with the rows' curvatures at the round's start as weights
        self.objective = Objective(table.X, target, coordinates)
        self.row_curvatures = np.empty(table.X.shape[0])
        self.point = self._first_point(start)

    def _first_point(self, start: Model | None) -> Point:
        target, coordinates = self.target, self.objective.coordinates
        if start is not None:
            start = Model(start.coef[:, coordinates.columns], start.intercept)
            point = self._at(self._balanced(coordinates.from_user(start, target).T.copy()))
            if (
                point.value <= 2 * target.null_objective
            ):  # Otherwise a constant is the better start.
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
        coordinates = self.objective.coordinates
        own, intercept = coordinates.to_user(self._balanced(self.point.params).T, self.target)
        coef = np.zeros((len(own), self.table.X.shape[1]))
        coef[:, coordinates.columns] = own
        return Model(coef, intercept)

    def run(self, max_iter: int) -> bool:
        """Run rounds, and say whether they reached the optimum."""
        recipes = recipes_for(self.objective)
        recipe = _affordable(recipes, max(0.5, min(recipes[:2][-1].cost, _FIRST_BUDGET)))
        claimed, idle_rounds = False, 0
        while True:
            before = self.point.value
            length = min(self._round_length(recipes, recipe), max_iter - self.n_iter)
            promised, claims = self._round(recipe, length, claimed)
            if promised is None:
                return True
            idle_rounds = idle_rounds + 1 if before - self.point.value <= self._noise() else 0
            if idle_rounds == _MOST_IDLE_ROUNDS:  # Rounding error decides from here on.
                return promised <= max(self.tol, 1e-9) * self.size() and not self._is_hopeless()
            if self.n_iter == max_iter and not (claims and length):
                return False
            if claimed or not claims:
                recipe = max(recipe, _affordable(recipes, self.n_iter), key=recipes.index)
            elif recipe.kind == "diagonal" and self.n_iter > 2 * _SHORTEST_ROUND:
                recipe = recipes[:2][-1]  # Only the correlations can show such a valley for sure.
            claimed = claims
            self._reweigh(self._next_caution(before - self.point.value, recipe, claimed))

    def _round_length(self, recipes: list[Recipe], recipe: Recipe) -> int:
        """Return how long to go on before a new estimate of the curvature is worth its cost."""
        if recipe.kind != "diagonal":
            return int(max(_SHORTEST_ROUND, recipe.cost, self.n_iter / 4))
        # A diagonal leaves so much to the memory that forgetting it is dear.
        length = max(3 * _SHORTEST_ROUND, self.n_iter)
        return int(min(length, *(later.cost - self.n_iter + 1 for later in recipes[1:2]), length))

    def _round(self, recipe: Recipe, length: int, claimed: bool) -> tuple[float | None, bool]:
        """Iterate. Return the gain first promised, and whether the last iteration looked converged.

        The gain is None if the fit is done, as it is when that gain confirms what the last round
        `claimed`.
        """
        curvature = Curvature(self.objective, self.weighed, self.point, recipe)
        directions = directions_from(curvature)
        proposal = directions.propose(self.point, 0.0)
        first_promise = -proposal.slope / 2
        if claimed and self._is_negligible(first_promise, curvature):
            return None, True
        gains: list[float] = []
        is_first = not self.n_iter
        while len(gains) < length:
            before = self.point.value
            step_length = self._search_line(proposal) if proposal.slope < 0 else 0.0
            self.first_length = self.first_length if gains else step_length
            if not step_length:
                return first_promise, True
            self.n_iter += 1
            self.record(self.point.value)
            gains.append(before - self.point.value)
            if self.point.value <= self.goal:
                return None, True
            if self._is_slow() and self.point.value <= self._enough(1):
                return None, True  # No loss is below zero.
            left = _still_to_gain(gains)
            # A bound needs less of a margin than an estimate.
            enough = 2 * self._enough(_MARGIN if recipe.kind == "diagonal" else _MATRIX_MARGIN)
            if left <= 4 * enough and self._gain_bound() <= enough:
                return None, True
            proposal = directions.propose(self.point, step_length)
            if self._is_negligible(max(-proposal.slope / 2, left), curvature):
                # So quick an end on tame columns leaves a fresh estimate nothing to find.
                is_sure = is_first and len(gains) <= _SHORTEST_ROUND and recipe.kind != "diagonal"
                is_sure = is_sure and is_tame(self.table, self.objective.coordinates)
                return None if is_sure else first_promise, True
        return first_promise, False

    def _gain_bound(self) -> float:
        """Return the most that is left to gain, given that the penalty curves the objective."""
        objective, (params, _, gradient, curvatures) = self.objective, self.point
        if not (self.target.l2 and self.target.loss.is_convex):
            return inf
        if objective.lasso is not None:  # the least slope that the L1 penalty leaves
            at_zero = np.maximum(abs(gradient) - objective.lasso, 0)
            gradient = np.where(params != 0, gradient + objective.lasso * np.sign(params), at_zero)
        of_coef = np.vdot(gradient[:-1], gradient[:-1] / objective.ridge[:-1]) / 2
        # The intercepts have only the loss's curvature, which the coefficients could take over.
        return float(of_coef + 2 * (gradient[-1] ** 2 / curvatures).sum())

    def _enough(self, margin: float) -> float:
        return self.tol * self.size() / margin

    def size(self) -> float:
        """Return what `tol` is a share of."""
        least = _LEAST_SLOW_OBJECTIVE if self._is_slow() else _LEAST_OBJECTIVE
        # An outlier of y can add much to a robust loss, and nothing to what is left to gain.
        return min(max(self.point.value, least), 1)

    def _is_slow(self) -> bool:
        return self.target.loss.of_classes and self.n_iter >= _SLOW_ITERATIONS

    def _noise(self) -> float:
        return _ROUNDING * (abs(self.point.value) + abs(self.objective.constant))

    def _is_negligible(self, gain: float, curvature: Curvature) -> bool:
        """Say whether an estimate of what is left to gain is small enough to stop."""
        margin: float = _MATRIX_MARGIN
        if curvature.hides_flat_directions and self.target.loss.is_convex:
            return gain <= self._enough(_MARGIN) and self._gain_bound() <= self._enough(1)
        if curvature.recipe.kind == "diagonal":
            # It overlooks flat valleys, and the longer a fit has taken, the flatter they may be.
            margin = _MARGIN * min(max(self.n_iter / _SHORTEST_ROUND, 1) ** 3, 1e3)
        enough = self._enough(margin)
        if gain > enough or self.target.loss.is_quadratic:
            return gain <= enough
        # An extreme row that is nearly fitted bends the loss so much that no step promises much,
        # until it is fitted better still. The least that is promised meanwhile falls with its size.
        ratio = self.table.extreme.ratio
        if ratio <= EXTREME_RATIO:
            return True
        return gain <= self._enough(_MARGIN * ratio) and not self._is_hopeless()

    def _is_hopeless(self) -> bool:
        return not self.target.loss.is_quadratic and self.table.extreme.ratio > _HOPELESS_RATIO

    def _next_caution(self, gain: float, recipe: Recipe, claimed: bool) -> float:
        """Return more caution if the round's first step was cut short, and less if it was not."""
        if self.first_length < 0.1 and recipe.kind != "diagonal":
            return min(max(10 * self.caution, gain, 1e-4 * self.size()), self.point.value, 1)
        if claimed:  # Caution must not hide from the check what is left to gain.
            return min(self.caution, self._enough(_MATRIX_MARGIN))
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

    def _search_line(self, proposal: Proposal) -> float:
        """Move along a proposal until Wolfe's conditions hold. Return the length, or else 0."""
        start, (step, slope, signs) = self.point, proposal
        smooth, noise = self.objective.lasso is None, self._noise()
        low, high, length = 0.0, inf, 1.0
        for _ in range(_MOST_TRIALS):
            params = start.params + (step if length == 1 else length * step)
            if signs is not None:
                params[params * signs < 0] = 0
            trial = self._at(params)
            flattening = np.vdot(trial.gradient, step) / slope if smooth else 0.0
            change = trial.value - start.value
            # Where rounding hides the gain, a slope that has flattened still shows progress.
            hidden = smooth and change <= noise and abs(flattening) < 0.9
            if change <= 1e-4 * length * slope or hidden:
                self.point, low = trial, length
                if not flattening > 0.9:
                    return length
            elif -length * slope <= noise:
                break
            else:
                high = length
            if high == inf:
                length *= 4
            elif low:
                length = (low + high) / 2
            else:  # the minimum of a parabola, unless the loss overflowed
                share = -slope * length / (2 * (change - slope * length)) if change < inf else 0.0
                length *= min(max(share, 0.02), 0.5)
        self.point = self._at(self.point.params)  # for the rows' curvatures
        return low


def _affordable(recipes: list[Recipe], budget: float) -> Recipe:
    return [recipe for recipe in recipes if recipe.cost <= budget][-1]


def _still_to_gain(gains: list[float]) -> float:
    """Return what is left to gain, if the gains go on falling as they have."""
    window = max(1, len(gains) // 4)
    recent, earlier = sum(gains[-window:]), sum(gains[-2 * window : -window])
    ratio = min(recent / earlier, 0.95) if earlier > 0 else 0.95
    return recent * ratio / (1 - ratio)
