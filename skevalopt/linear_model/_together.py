"""Fits of many estimators on many splits of one table, which share what they can.

All fits on a split share the statistics of its rows. Those that seek the optimum go to their solver
together. Where X is not too sparse, a split is then a vector of row weights, and X is not copied.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._base.blas import one_blas_thread
from skevalopt._base.features import KnownOutputs, Model, as_features, linear_outputs
from skevalopt._base.sklearn_private import take_rows
from skevalopt.linear_model._estimator import GradientDescentModel, training_weights
from skevalopt.linear_model._fit import Fit
from skevalopt.linear_model._problem import Dataset, Location, Options, Problem, pose
from skevalopt.linear_model._solvers import Solver, choose_solver
from skevalopt.linear_model._tuning import Choice, choose_penalty
from skevalopt.linear_model._whole_fit import fit_choice, reviewed

_MOST_SPLITS = 16  # at once; each costs a few vectors as long as y
_SPLIT_VALUES = 1 << 22  # 32 MB of weights, or 4 times as many coefficients
_OUTPUTS_A_READ, _OUTPUT_VALUES = 16, 1 << 22  # More would save little time, and take memory.
_SMALLEST_SHARE = 1 / 3  # of the rows. A smaller split is sooner copied than read in place.
# Splits share a scale, which must not be set by values far beyond those of a split's own rows.
_Y_RATIO, _X_RATIO = 10, 1e5
_LEARNT = {"n_features_in_", "feature_names_in_", "classes_", "_fitted_loss"}  # by reading X and y

# The place of an estimator, the place of a split, and a fitted copy or the error of the fit.
Fitted = tuple[int, int, Any]
Key = tuple[int, int]  # those two places


def can_fit_together(estimator: Any, param_names: Iterable[str]) -> bool:
    """Say whether `fit_together` takes this estimator. A subclass may fit in its own way."""
    is_ours = type(estimator).__module__.startswith(__package__ or "")
    return is_ours and set(param_names) <= {"sample_weight"}


def splits_at_once(estimator: Any, n_rows: int) -> int:
    """Return how many splits one of our estimators is best given in a call."""
    try:
        options = copy(estimator).set_params(random_state=0)._options(streaming=False)
    except ValueError:
        return 1
    return _most_splits(n_rows) if _can_share(options) else 1


def fit_together(
    estimators: Sequence[Any], X: Any, y: Any, sample_weight: Any, splits: Sequence[Array | None]
) -> Iterator[Fitted]:
    """Fit a copy of each unfitted estimator on the rows of each split, where None is all rows.

    Each is what ``fit`` on those rows would give, within its `tol`. No input is changed.
    """
    if _has_several_targets(y):
        yield from _fit_apart(estimators, (X, y, sample_weight), splits)
        return
    families: dict[Any, list[_Candidate]] = {}
    for place, estimator in enumerate(estimators):
        try:
            options = estimator._checked_options(streaming=False)
        except Exception as error:
            yield from ((place, split, error) for split in range(len(splits)))
            continue
        reading = repr((getattr(estimator, "class_weight", None), estimator.offset_column))
        key = type(estimator), options.loss, options.fit_intercept, options.precondition, reading
        families.setdefault(key, []).append(_Candidate(place, estimator, options))
    for family in families.values():
        family.sort(key=lambda each: (each.options.l1_ratio, -_size(each.options)))
        yield from _fit_family(family, (X, y, sample_weight), dict(enumerate(splits)))


def _has_several_targets(y: Any) -> bool:
    with suppress(ValueError):  # A ragged y gets its error from the estimator.
        return len(shape := np.shape(y)) == 2 and shape[1] > 1
    return False


def _fit_apart(
    estimators: Sequence[Any], data: tuple[Any, Any, Any], splits: Sequence[Array | None]
) -> Iterator[Fitted]:
    for split, rows in enumerate(splits):
        own = data if rows is None else _rows_of(data, rows)
        for place, estimator in enumerate(estimators):
            try:
                fitted = estimator._twin().fit(*own)
            except Exception as error:
                fitted = error
            yield place, split, fitted


def _rows_of(data: tuple[Any, Any, Any], rows: Array) -> tuple[Any, Any, Any]:
    X, y, weights = (x if x is None or np.isscalar(x) else take_rows(x, rows) for x in data)
    return X, y, weights


def _size(options: Options) -> float:
    return options.alpha or options.strength or 0


def read_together(models: Sequence[Any], X: Any) -> Iterator[Any]:
    """Yield for each result of `fit_together` what its predicting methods can take in place of X.

    That is its outputs, from one read of X for several models. Where those are not all sound it is
    X itself, for which the model has an error of its own.
    """
    is_fitted = [not isinstance(model, Exception) for model in models]
    known = _outputs_of(list(compress(models, is_fitted)), X)
    return (next(known) if fitted else X for fitted in is_fitted)


def _outputs_of(models: list[Any], X: Any) -> Iterator[Any]:
    done = 0
    with suppress(Exception):
        features = as_features(models[0], X, reset=False)
        widest = max(len(model.intercept_) for model in models)
        step = max(min(_OUTPUT_VALUES // max(features.shape), _OUTPUTS_A_READ) // widest, 1)
        while group := models[done : done + step]:
            intercepts = [model.intercept_ for model in group]
            stacked = Model(np.vstack([model.coef_ for model in group]), np.concatenate(intercepts))
            outputs = linear_outputs(features, stacked).T.copy()  # Each model's are then adjacent.
            if not np.isfinite(outputs).all():
                break
            for own in np.split(outputs, np.cumsum(list(map(len, intercepts[:-1])), dtype=int)):
                done += 1
                yield KnownOutputs(np.ascontiguousarray(own.T))
    yield from repeat(X, len(models) - done)


class _Candidate(NamedTuple):
    place: int
    estimator: GradientDescentModel
    options: Options


def _can_share(options: Options) -> bool:
    """Say whether a fit may take another path than a separate one would, and end the same."""
    return options.seeks_optimum and options.loss.smooth and options.loss.is_convex


def _most_splits(n_values: int) -> int:
    return min(max(_SPLIT_VALUES // n_values, 1), _MOST_SPLITS)


def _fit_family(
    candidates: list[_Candidate], data: tuple[Any, Any, Any], splits: dict[int, Array | None]
) -> Iterator[Fitted]:
    """Fit estimators that read y alike. A fault in the table fails only the splits that have it."""
    try:
        family: _Family | Exception = _Family(candidates, *data)
    except Exception as error:
        family = error
    alone = dict(splits)
    if isinstance(family, _Family):
        shared = [place for place, rows in splits.items() if family.suits(rows)]
        n_rows, n_columns = family.data.X.shape
        size = _most_splits(max(n_rows, len(candidates) * n_columns // 4))
        for first in range(0, len(shared), size):
            yield from family.fit(
                {place: alone.pop(place) for place in shared[first : first + size]}
            )
    for place, rows in alone.items():
        if rows is None:
            yield from ((candidate.place, place, family) for candidate in candidates)
        else:
            yield from _fit_family(candidates, _rows_of(data, rows), {place: None})


class _Family:
    """The checked data of estimators that differ in neither their loss nor their class weights."""

    def __init__(self, candidates: list[_Candidate], X: Any, y: Any, sample_weight: Any) -> None:
        self.candidates, self.options = candidates, replace(candidates[0].options, alpha=0.0)
        self.reader = reader = copy(candidates[0].estimator)
        self.data, self.response = reader._read(X, y, sample_weight, self.options)
        self.weights = training_weights(sample_weight, len(self.response.y))
        self.learnt = {name: vars(reader)[name] for name in _LEARNT & vars(reader).keys()}
        self.whole = pose(self.data, self.response, self.options)

    def suits(self, rows: Array | None) -> bool:
        """Say whether a split has enough rows, and all that the whole table's targets have."""
        if rows is None:
            return True
        weights = None if self.weights is None else self.weights[rows]
        is_large = len(rows) >= _SMALLEST_SHARE * len(self.response.y)
        return is_large and self.reader._has_all_targets(self.response.y[rows], weights)

    def fit(self, splits: dict[int, Array | None]) -> Iterator[Fitted]:
        """Yield each split's fits in turn. A copy of X goes when its fits are done."""
        parts = {place: _Split(self, rows) for place, rows in splits.items()}
        together = [each for each in self.candidates if _can_share(each.options)]
        in_place = {place: part for place, part in parts.items() if together and part.is_in_place}
        results = self._solve(together, {at: part.weighted for at, part in in_place.items()})
        for split in list(parts):
            part = parts.pop(split)
            if together and split not in in_place:
                results |= self._solve(together, {split: part.copied})
            for candidate in self.candidates:
                if (key := (candidate.place, split)) not in results:
                    results |= self._solve([candidate], {split: part.copied})
                yield *key, self._fitted(candidate.estimator, results.pop(key))

    @one_blas_thread()
    def _solve(
        self, candidates: list[_Candidate], bases: dict[int, Problem]
    ) -> dict[Key, Fit | Exception]:
        results: dict[Key, Fit | Exception] = {}
        groups: dict[tuple[Solver, bool], dict[Key, Choice]] = {}
        solvers: dict[int, Solver] = {}
        for split, base in bases.items():
            for place, estimator, options in candidates:
                try:
                    twin = estimator._twin(**self.learnt)
                    choice = choose_penalty(base.under(twin._with_factors(options)))
                    if options.tunes and not choice.review:  # It has its own start.
                        results[place, split] = fit_choice(choice, None)
                        continue
                    if place not in solvers:
                        n_penalties = max(len(candidates), choice.n_penalties)
                        solvers[place] = choose_solver(choice.problem, n_penalties)
                except Exception as error:
                    results[place, split] = error
                    continue
                key = solvers[place], bool(choice.problem.penalty.l1)
                groups.setdefault(key, {})[place, split] = choice
        for (solver, _), group in groups.items():
            try:
                solutions = solver.solve([choice.problem for choice in group.values()], None)
                fits = map(reviewed, group.values(), solutions, repeat(None))
                results.update(zip(group, fits, strict=True))
            except Exception as error:
                results |= dict.fromkeys(group, error)
        return results

    def _fitted(self, estimator: GradientDescentModel, result: Fit | Exception) -> Any:
        if isinstance(result, Exception):
            return result
        try:
            return estimator._twin(**self.learnt)._adopt(result, self.data.fixed)
        except Exception as error:  # A warning may have been made one.
            return error


class _Split:
    """The training rows of one split, as problems of two forms that have the same objective."""

    def __init__(self, family: _Family, rows: Array | None) -> None:
        self.family, self.rows = family, rows
        if rows is not None:
            weights = None if family.weights is None else family.weights[rows]
            self.weights = family.reader._weigh(family.response.y[rows], weights)
            n_weighted = len(rows) if self.weights is None else np.count_nonzero(self.weights)
            self.counts = len(rows), int(n_weighted)

    @cached_property
    def is_in_place(self) -> bool:
        data = self.family.data
        if self.rows is None or data.lazy or data.extreme.ratio > _X_RATIO:
            return False
        if self.family.options.loss.is_relative:  # Each split then has a loss of its own.
            return False
        return _are_alike(self.weighted.target.location, self.family.whole.target.location)

    @cached_property
    def weighted(self) -> Problem:
        """X itself, in which the other rows have no weight."""
        family, whole = self.family, self.family.data
        weights = np.bincount(np.asarray(self.rows), self.weights, whole.n_rows).astype(float)
        data = Dataset(whole.X, weights, fixed=whole.fixed, counts=self.counts, whole=whole)
        return pose(data, family.response, family.options, frame=family.whole.target)

    @cached_property
    def copied(self) -> Problem:
        """The very rows that a separate fit would get."""
        family, rows = self.family, self.rows
        if rows is None:
            return family.whole
        data = Dataset(family.data.X[rows], self.weights, fixed=family.data.fixed)
        return pose(data, family.response.take(rows), family.options)


def _are_alike(location: Location, other: Location) -> bool:
    gap = max(abs(location.centre - other.centre), location.spread, other.spread)
    return gap <= _Y_RATIO * min(location.spread, other.spread)
