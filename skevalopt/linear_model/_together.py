"""Fits of many estimators on many splits of one table, which share what they can.

From the most to the least:

- L-BFGS under an L2 penalty, on up to about a thousand columns, runs in lockstep. A split is then
  a vector of row weights, and X is not copied.
- Other fits of L-BFGS follow the penalty down, each from the optimum of the one before.
- All fits on a split share the statistics of its X.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import _safe_indexing

from skevalopt._base.arrays import Array, Floats
from skevalopt.linear_model._classifier import GradientDescentClassifier
from skevalopt.linear_model._estimator import GradientDescentModel, training_weights
from skevalopt.linear_model._features import (
    KnownOutputs,
    Matrix,
    Model,
    as_features,
    linear_outputs,
)
from skevalopt.linear_model._fitting import Fit, fit_whole, lbfgs_fit
from skevalopt.linear_model._lockstep import (
    MOST_MODELS,
    Arrival,
    Member,
    minimise_together,
    suits_lockstep,
)
from skevalopt.linear_model._losses import Location
from skevalopt.linear_model._options import DEFAULT_ALPHA, LBFGS, Options
from skevalopt.linear_model._problem import Outcome, Problem
from skevalopt.linear_model._regressor import GradientDescentRegressor
from skevalopt.linear_model._table import Table
from skevalopt.linear_model._target import Target

# With a looser `tol` or a lower `max_iter`, a fit ends where its path takes it. It must then take
# the path of a separate fit.
_LOOSEST_TOL, _FEWEST_ITERATIONS = 1e-3, 1000
_MOST_SPLITS = 16  # in lockstep at once; each costs a few vectors as long as y
_WEIGHT_VALUES = 1 << 22  # 32 MB: on longer tables, fewer splits go at once
_OUTPUTS_A_READ, _OUTPUT_VALUES = 16, 1 << 22  # More would save little time, and take memory.
_SMALLEST_SHARE = 1 / 3  # of the rows. A smaller split is sooner copied than read in place.
_UNIT_RATIO = 10  # A split whose y has a scale this unlike the shared one is fitted by itself.

# The place of an estimator, the place of a split, and a fitted copy or the error of the fit.
Fitted = tuple[int, int, Any]


def can_fit_together(estimator: Any, param_names: Iterable[str]) -> bool:
    """Say whether `fit_together` takes this estimator. A subclass may fit in its own way."""
    is_ours = type(estimator) in (GradientDescentClassifier, GradientDescentRegressor)
    return is_ours and set(param_names) <= {"sample_weight"}


def splits_at_once(estimator: Any, n_rows: int) -> int:
    """Return how many splits one of our estimators is best given in a call."""
    try:
        options = copy(estimator).set_params(random_state=0)._options(streaming=False)
    except ValueError:
        return 1
    return _most_splits(n_rows) if _seeks_optimum(options) else 1


def fit_together(
    estimators: Sequence[Any], X: Any, y: Any, sample_weight: Any, splits: Sequence[Array | None]
) -> Iterator[Fitted]:
    """Fit a copy of each unfitted estimator on the rows of each split, where None is all rows.

    Each is what ``fit`` on those rows would give, within its `tol`. No input is changed.
    """
    families: dict[Any, list[_Candidate]] = {}
    for place, estimator in enumerate(estimators):
        try:
            options = estimator._options(streaming=False)
        except Exception as error:
            yield from ((place, split, error) for split in range(len(splits)))
            continue
        class_weight = repr(getattr(estimator, "class_weight", None))
        key = type(estimator), options.loss, options.fit_intercept, class_weight
        families.setdefault(key, []).append(_Candidate(place, estimator, options))
    for family in families.values():
        family.sort(key=_place_on_path)
        for first in range(0, len(family), MOST_MODELS):
            candidates = family[first : first + MOST_MODELS]
            yield from _fit_family(candidates, (X, y, sample_weight), dict(enumerate(splits)))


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


def _place_on_path(candidate: _Candidate) -> tuple[float, float]:
    options = candidate.options
    return options.l1_ratio, -(DEFAULT_ALPHA if options.alpha is None else options.alpha)


def _seeks_optimum(options: Options) -> bool:
    """Say whether the result of a fit depends on its objective alone."""
    return (
        options.update_rule == LBFGS
        and options.loss.is_convex
        and 0 < (options.tol or 0) <= _LOOSEST_TOL
        and options.max_iter >= _FEWEST_ITERATIONS
        and not options.verbose
    )


def _is_penalised(options: Options) -> bool:
    return options.penalised and options.alpha != 0


def _most_splits(n_rows: int) -> int:
    return min(max(_WEIGHT_VALUES // n_rows, 1), _MOST_SPLITS)


def _fit_family(
    candidates: list[_Candidate], data: tuple[Any, Any, Any], splits: dict[int, Array | None]
) -> Iterator[Fitted]:
    """Fit estimators that read y alike. A split that cannot share the whole table gets a copy."""
    unshared = dict(splits)
    try:
        family = _Family(candidates, *data)
    except Exception as error:
        failure = error
    else:
        places = list(splits)
        width = min(MOST_MODELS // len(candidates), _most_splits(len(family.y)))
        for first in range(0, len(places), width):
            parts = {}
            for place in places[first : first + width]:
                try:
                    parts[place] = _Part(family, splits[place])
                    del unshared[place]
                except ValueError as error:
                    failure = error
            yield from family.fit(parts)
    for place, rows in unshared.items():
        if rows is None:
            yield from ((candidate.place, place, failure) for candidate in candidates)
        else:
            X, y, weights = (
                x if x is None or np.isscalar(x) else _safe_indexing(x, rows) for x in data
            )
            yield from _fit_family(candidates, (X, y, weights), {place: None})


class _Family:
    """The checked data of estimators that differ in neither their loss nor their class weights."""

    def __init__(self, candidates: list[_Candidate], X: Any, y: Any, sample_weight: Any) -> None:
        self.candidates, self.options = candidates, candidates[0].options
        self.reader = reader = copy(candidates[0].estimator)
        self.X: Matrix = reader._features_for(X, y, self.options, streaming=False)
        _, self.y, self.n_outputs = reader._problem(self.X, y, sample_weight, self.options)
        self.weights = training_weights(sample_weight, len(self.y))
        self.table = Table(self.X, None)

    def fit(self, parts: dict[int, "_Part"]) -> Iterator[Fitted]:
        try:
            arrivals = self._in_lockstep(parts)
        except ValueError:  # Each split that has the faulty rows will say so itself.
            arrivals = {}
        for split in list(parts):
            part, last = parts.pop(split), None  # Its copy of X goes when its fits are done.
            for place, estimator, options in self.candidates:
                is_on_path = _seeks_optimum(options) and _is_penalised(options)
                try:
                    found = arrivals.get((place, split), last if is_on_path else None)
                    fit = found if isinstance(found, Fit) else part.fit(options, found)
                    fitted = self._fitted(estimator, fit, options)
                    last = fit.outcome.model if is_on_path else last
                except Exception as error:
                    fitted = error
                yield place, split, fitted

    def _fitted(self, estimator: GradientDescentModel, fit: Fit, options: Options) -> Any:
        fitted = copy(estimator)
        for name in vars(self.reader).keys() & {"n_features_in_", "feature_names_in_"}:
            setattr(fitted, name, getattr(self.reader, name))
        fitted._describe_targets_as(self.reader)
        fitted._adopt(fit, options)
        return fitted

    def _in_lockstep(self, parts: dict[int, "_Part"]) -> dict[tuple[int, int], Fit | Model]:
        """Return the fits that lockstep has finished, and starts for those that it has begun."""
        candidates = [
            each
            for each in self.candidates
            if _seeks_optimum(each.options)
            and not (_is_penalised(each.options) and each.options.l1_ratio)
        ]
        centred = self.options.fit_intercept
        if not (parts and candidates) or not suits_lockstep(
            self.table, centred, self.n_outputs, len(candidates)
        ):
            return {}
        location = next(iter(parts.values())).location
        parts = {
            split: part for split, part in parts.items() if _are_alike(part.location, location)
        }
        shared = Target(self.y, None, self.n_outputs, self.options, location, 1.0)
        weights = np.empty((len(parts), len(self.y)))
        members, owners = [], []
        for weighting, (split, part) in enumerate(parts.items()):
            weights[weighting] = part.weights_of_all_rows()
            weights[weighting] /= weights[weighting].sum()
            for place, _, options in candidates:
                own = part.target(options)
                # The member's objective is its own, times this.
                ratio = own.unit / shared.unit
                ratio /= 1.0 if options.loss.averages_by_weight else own.mean_weight
                l2 = own.l2 * ratio * (shared.stretch / own.stretch) ** 2
                members.append(Member(weighting, l2, options.tol or 0.0))
                owners.append(((place, split), own, ratio))
        if len(members) < 2:
            return {}
        arrivals = minimise_together(self.table, shared, centred, weights, members)
        return {
            key: self._as_fit(arrival, target, ratio) if arrival.converged else arrival.model
            for (key, target, ratio), arrival in zip(owners, arrivals, strict=True)
            if arrival
        }

    def _as_fit(self, arrival: Arrival, target: Target, ratio: float) -> Fit:
        curve = [value / ratio for value in arrival.curve]
        return lbfgs_fit(Outcome(arrival.model), target, curve, self.table.moments)


def _are_alike(location: Location, other: Location) -> bool:
    gap = max(abs(location.centre - other.centre), location.spread, other.spread)
    return gap <= _UNIT_RATIO * min(location.spread, other.spread)


class _Part:
    """The training rows of one split. Raises if they are better fitted as their own table."""

    def __init__(self, family: _Family, rows: Array | None) -> None:
        self.family, self.rows, self.y, weights = family, rows, family.y, family.weights
        if rows is not None:
            if len(rows) < _SMALLEST_SHARE * len(family.y):
                raise ValueError("These rows are few.")
            self.y = family.y.take(rows)
            weights = training_weights(None if weights is None else weights[rows], len(rows))
        self.weights = family.reader._weigh(self.y, weights, family.options)

    @cached_property
    def location(self) -> Location:
        options = self.family.options
        return options.loss.locate(self.y, self.weights, options.fit_intercept, Location(), 1.0)

    @cached_property
    def _mean_weight(self) -> float:
        return 1.0 if self.weights is None else float(self.weights.mean())

    def target(self, options: Options) -> Target:
        n_outputs = self.family.n_outputs
        return Target(self.y, self.weights, n_outputs, options, self.location, self._mean_weight)

    def weights_of_all_rows(self) -> Floats | float:
        """Return each row's weight in this split, where a repeated row counts each time."""
        if self.rows is None:
            return 1.0 if self.weights is None else self.weights
        return np.bincount(self.rows, self.weights, len(self.family.y)).astype(float, copy=False)

    def fit(self, options: Options, start: Model | None) -> Fit:
        # "auto" takes its unit from a sample of y, which merging would change.
        merges = _seeks_optimum(options) and options.alpha is not None
        return fit_whole(self._merged_problem if merges else self._problem, options, start)

    @cached_property
    def _problem(self) -> Problem:
        family, table = self.family, self.family.table
        if self.rows is not None or self.weights is not None:
            table = Table(family.X if self.rows is None else family.X[self.rows], self.weights)
        return Problem(table, self.y, family.n_outputs)

    @cached_property
    def _merged_problem(self) -> Problem:
        """The same objective with each distinct row once, which spares a bootstrap 37% of them."""
        family = self.family
        if self.rows is None or len(rows := np.flatnonzero(np.bincount(self.rows))) == len(self.y):
            return self._problem
        weights = np.asarray(self.weights_of_all_rows())[rows] * (len(rows) / len(self.y))
        return Problem(Table(family.X[rows], weights), family.y[rows], family.n_outputs)
