"""L-BFGS for many models in lockstep, so that one read of X serves an iteration of them all.

The models differ in their rows' weights and in the strength of an L2 penalty. Each starts from its
own best constant, and estimates its curvature from its own rows. A start from a fit on other rows
would be quicker, but the stopping rule would then accept a model that has seen its held-out rows.

This is the first round of `_lbfgs`, with a leading axis for the models. A model that this round
cannot show to be at its optimum is returned as a start, for that solver to finish.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.blas import one_blas_thread
from skevalopt._base.threads import map_tasks
from skevalopt._kernels import batch
from skevalopt.linear_model._coordinates import coordinates_of
from skevalopt.linear_model._curvature import (
    balance,
    grams_under,
    is_tame,
    joint_basis,
    recipes_for,
)
from skevalopt.linear_model._features import Model, row_work, spans_of
from skevalopt.linear_model._lbfgs import FIRST_BUDGET
from skevalopt.linear_model._line_search import LEAST_GAIN
from skevalopt.linear_model._stopping import (
    LEAST_OBJECTIVE,
    MARGIN,
    MATRIX_MARGIN,
    QUICK_ITERATIONS,
    gain_bound,
    still_to_gain,
)
from skevalopt.linear_model._table import Table
from skevalopt.linear_model._target import Target

MOST_MODELS = 64  # More would share a read no better, and their parameters would leave the cache.
_MOST_READS = 100  # A fit that takes longer needs fresh estimates of its curvature.
_PAIRS = 20  # of steps and changes of gradient in the memory
_MOST_DIGITS = 1e6  # How far past the stopping rule a fit goes in search of a proof.
_FLATTEST = 1e-7  # of the loss's curvature. Along a flatter direction, the solver picks the model.
_HEAVIEST_ROW = 64  # times the mean weight. Beyond it, a few rows may decide the fit.
_USUAL_RIDGE = 1e-3  # over the loss's curvature. Any value gives the same steps, but for rounding.


class Member(NamedTuple):
    """The objective of one model is the weighted sum of its rows' losses, plus the penalty."""

    weighting: int  # its row of the weights, which add up to 1
    l2: float  # at the unit scale of the shared target
    tol: float


class Arrival(NamedTuple):
    model: Model
    curve: list[float]
    converged: bool


def suits_lockstep(table: Table, centred: bool, n_outputs: int, models_a_weighting: int) -> bool:
    """Say whether X is narrow enough for its correlations to be worth their cost."""
    side = len(coordinates_of(table, centred).scale)
    recipes = recipes_for(table.X, (side, n_outputs), has_lasso=False)
    return len(recipes) > 1 and recipes[1].cost <= FIRST_BUDGET * models_a_weighting


def minimise_together(
    table: Table, target: Target, centred: bool, weights: Floats, members: Sequence[Member]
) -> list[Arrival | None]:
    """Return where each member has arrived, or None if its optimum is too flat to say.

    `table` has no weights, and `target` gives y and the loss.
    """
    with one_blas_thread(), np.errstate(all="ignore"):
        return _Lockstep(table, target, centred, weights, members).run()


class _Points(NamedTuple):
    """Parameters and gradients are in each model's own basis."""

    params: Floats  # (model, column, output)
    value: Floats
    gradient: Floats
    curvatures: Floats  # (model, output)
    raw_gradient: Floats  # in the table's coordinates


class _Lockstep:
    def __init__(
        self,
        table: Table,
        target: Target,
        centred: bool,
        weights: Floats,
        members: Sequence[Member],
    ) -> None:
        self.table, self.target, self.centred, self.weights = table, target, centred, weights
        self.coordinates = coordinates_of(table, centred)
        self.shape = len(self.coordinates.scale), target.n_outputs
        self.weighting, self.l2, self.tol = map(np.array, zip(*members, strict=True))
        self.gain = target.gain * target.mean_weight
        self.ridge = self.coordinates.scale**2
        terms = target.loss.constant_terms(target.values)
        self.constants = np.zeros(len(weights)) if terms is None else self.gain * (weights @ terms)
        ridge = _USUAL_RIDGE * self.ridge
        ridge[-1] = not centred  # The place of an intercept that is not fitted must not look flat.
        sample_size = recipes_for(table.X, self.shape, has_lasso=False)[1].sample_size
        grams = grams_under(table, self.coordinates, sample_size, weights)
        bases, shares = zip(*(joint_basis(gram, ridge) for gram in grams), strict=True)
        self.bases, self.shares = bases, np.array(shares)
        is_even = weights.max(axis=1) * np.count_nonzero(weights, axis=1) <= _HEAVIEST_ROW
        self.is_tame = is_even & is_tame(table, self.coordinates)
        self.curves: list[list[float]] = [[] for _ in members]

    def _change_basis(self, models: Array, values: Floats, *, of_gradient: bool) -> Floats:
        """Take parameters out of their models' bases, or gradients into them."""
        changed, weighting = np.empty(values.shape), self.weighting[models]
        edges = np.flatnonzero(np.diff(weighting, prepend=-1, append=-1)).tolist()
        for start, stop in pairwise(edges):
            basis = self.bases[weighting[start]]
            changed[start:stop] = (basis.T if of_gradient else basis) @ values[start:stop]
        return changed

    def _at(self, models: Array, params: Floats) -> _Points:
        """Return the objectives of these models, from one read of X."""
        X, coordinates, (side, n_outputs) = self.table.X, self.coordinates, self.shape
        count, raw = len(models), self._change_basis(models, params, of_gradient=False)
        slots = count + -count % (8 // np.gcd(8, n_outputs))  # to fill the kernel's vectors
        packed, weighting = np.zeros((side, slots, n_outputs)), np.zeros(slots, np.int64)
        packed[:, :count], weighting[:count] = raw.swapaxes(0, 1), self.weighting[models]
        packed = packed.reshape(side, -1)
        inputs = packed, self.target.kernel_loss, self.target.values, self.weights, weighting

        def read(span: tuple[int, int]) -> tuple[Floats, Floats, Floats]:
            layout = coordinates.columns, coordinates.scale, coordinates.shift
            reader, gradient = batch.Reader(X, packed.shape[1], *layout), np.empty_like(packed)
            return *reader.differentiate_models(*inputs, *span, gradient), gradient

        # The spans do not depend on the other models, so neither does a model's rounding.
        spans = spans_of(X.shape[0], row_work(X, 8 * n_outputs), 32 * side * n_outputs)
        losses, curvatures, gradient = (
            self.gain * reduce(np.add, parts) for parts in zip(*map_tasks(read, spans), strict=True)
        )
        pull = self.l2[models, None, None] * self.ridge[:, None] * raw
        value = losses[:count] + self.constants[weighting[:count]] + _inner(pull, raw) / 2
        gradient = gradient.reshape(side, slots, n_outputs)[:, :count].swapaxes(0, 1) + pull
        own_gradient = self._change_basis(models, gradient, of_gradient=True)
        curvatures = curvatures.reshape(slots, n_outputs)[:count]
        return _Points(params, value, own_gradient, curvatures, gradient)

    def _first_params(self) -> Floats:
        """Return each model's best constant."""
        target, starts = self.target, np.zeros((len(self.weights), *self.shape))
        for start, basis, weights in zip(starts, self.bases, self.weights, strict=True):
            if self.centred:
                start[-1] = target.loss.best_outputs(target.values, weights, target.n_outputs)
                start[...] = np.linalg.solve(basis, self._balanced(start))
        return starts[self.weighting]

    def _balanced(self, params: Floats) -> Floats:
        return balance(params) if self.target.loss.is_softmax(self.shape[1]) else params

    def _diagonals(self, models: Array, curvatures: Floats) -> Floats:
        """Return the estimate of each model's curvature, which is diagonal in its basis."""
        shares = self.shares[self.weighting[models], :, None]
        penalty = np.maximum(self.l2[models, None, None] / _USUAL_RIDGE, 1e-300)
        return shares * curvatures[:, None] + (1 - shares) * penalty

    def _has_clear_optimum(self, points: _Points) -> Array:
        """Say of each model whether its own rows, or its penalty, pin every parameter down."""
        diagonals = self._diagonals(np.arange(len(self.l2)), points.curvatures)
        n_fitted = self.shape[0] - (not self.centred)
        squares = [basis[:n_fitted] ** 2 for basis in self.bases]
        looseness = [
            (squares[own] @ (curvatures / diagonal)).max(initial=0)
            for own, curvatures, diagonal in zip(
                self.weighting, points.curvatures, diagonals, strict=True
            )
        ]
        return np.isfinite(points.value) & (np.array(looseness) * _FLATTEST < 1)

    def run(self) -> list[Arrival | None]:
        models = np.arange(len(self.l2))
        arrivals: list[Arrival | None] = [None] * len(models)
        points = self._at(models, self._first_params())
        going = self._has_clear_optimum(points)
        memory, lengths = _Memory(), np.ones(len(models))
        gains: list[list[float]] = [[] for _ in models]
        for n_reads in range(_MOST_READS + 1):
            inverse = 1 / self._diagonals(models, points.curvatures)
            steps = self._balanced(memory.steps(points.gradient, inverse))
            slopes = _inner(steps, points.gradient)
            for place in np.flatnonzero(going):
                model, point = models[place], _Points(*(part[place] for part in points))
                verdict = self._verdict(model, point, -slopes[place] / 2, gains[model])
                if verdict is not None or n_reads == _MOST_READS or lengths[place] < 1e-6:
                    arrivals[model], going[place] = self._arrival(model, point, verdict), False
            if not going.any():
                break
            if not going.all():
                points = _Points(*(part[going] for part in points))
                models, steps = models[going], steps[going]
                slopes, lengths = slopes[going], lengths[going]
                memory.keep(going)
                going = going[going]

            # A model whose trial gains too little stays, and tries a shorter step in the next read.
            trials = self._at(models, points.params + lengths[:, None, None] * steps)
            gained = points.value - trials.value
            moves = gained >= -LEAST_GAIN * lengths * slopes
            memory.add(trials.params - points.params, trials.gradient - points.gradient, moves)
            lengths = np.where(moves, 1, lengths / 4)
            for part, trial in zip(points, trials, strict=True):
                part[moves] = trial[moves]
            for place in np.flatnonzero(moves):
                gains[models[place]].append(float(gained[place]))
                self.curves[models[place]].append(float(points.value[place]))
        return arrivals

    def _verdict(
        self, model: int, point: _Points, promised: float, gains: list[float]
    ) -> bool | None:
        """Return True at the optimum, False if lockstep cannot get there, and None to go on."""
        allowed = self.tol[model] * min(max(float(point.value), LEAST_OBJECTIVE), 1)
        enough = allowed / MATRIX_MARGIN
        # A strong penalty leaves little to gain, yet the first step decides how rows are ranked.
        if not (gains and 0 <= promised <= enough):
            return None if promised > 0 else False
        if still_to_gain(gains) > enough and promised * MATRIX_MARGIN > enough:
            return None
        if self.is_tame[self.weighting[model]] and len(gains) <= QUICK_ITERATIONS:
            return True
        if self.target.loss.is_quadratic:  # Its curvature is the same everywhere.
            return True
        if not self.l2[model]:
            return False
        ridge = self.l2[model] * self.ridge[:, None]
        if gain_bound(point.raw_gradient, ridge, point.curvatures) <= allowed / MARGIN:
            return True
        return None if promised * _MOST_DIGITS > enough else False

    def _arrival(self, model: int, point: _Points, converged: bool | None) -> Arrival:
        params = (self.bases[self.weighting[model]] @ point.params).T
        found = self.coordinates.whole_model(params, self.target, self.table.X.shape[1])
        return Arrival(found, self.curves[model] or [float(point.value)], bool(converged))


class _Memory:
    """Each model's last steps and changes of gradient. A pair that it skipped has no weight."""

    def __init__(self) -> None:
        self.pairs: list[tuple[Floats, Floats, Floats]] = []

    def add(self, steps: Floats, changes: Floats, moved: Array) -> None:
        products = _inner(steps, changes)
        useful = moved & (products > 1e-300)
        changes[~useful] = 0  # It is not finite if the trial overflowed.
        self.pairs = [
            *self.pairs[1 - _PAIRS :],
            (steps, changes, np.where(useful, 1 / products, 0)),
        ]

    def keep(self, chosen: Array) -> None:
        self.pairs = [(a[chosen], b[chosen], c[chosen]) for a, b, c in self.pairs]

    def steps(self, gradient: Floats, inverse: Floats) -> Floats:
        """Return the steps of the two-loop recursion, from a diagonal `inverse` curvature."""
        direction, shares, size = -gradient, [], np.zeros(len(gradient))
        for step, change, weight in reversed(self.pairs):
            shares.append(weight * _inner(step, direction))
            direction -= shares[-1][:, None, None] * change
            if not size.all():  # The newest pair of each model sets the size of its first guess.
                size = np.where(size > 0, size, weight * _inner(change, inverse * change))
        direction *= inverse / np.where(size > 0, size, 1)[:, None, None]
        for (step, change, weight), share in zip(self.pairs, reversed(shares), strict=True):
            direction += (share - weight * _inner(change, direction))[:, None, None] * step
        return direction


def _inner(a: Floats, b: Floats) -> Floats:
    return np.einsum("mjk,mjk->m", a, b)
