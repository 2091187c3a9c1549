"""Fits of many estimators on many splits of one table, which share what they can.

All fits on a split share the statistics of its rows. Those that seek the optimum go to their solver
together. Where X is not too sparse, a split is then a vector of row weights, and X is not copied.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress, repeat
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._base.features import KnownOutputs, Model, as_features, linear_outputs
from skevalopt._base.sklearn_private import take_rows
from skevalopt.linear_model._family import Candidate, Family, Fitted, can_share, families_of

_MOST_SPLITS = 32  # at once; each costs a few vectors as long as y
_SPLIT_VALUES = 1 << 22  # 32 MB of weights, or 4 times as many coefficients
_OUTPUTS_A_READ, _OUTPUT_VALUES = 16, 1 << 22  # More would save little time, and take memory.


def can_fit_together(estimator: Any, param_names: Iterable[str]) -> bool:
    """Say whether `fit_together` takes this estimator. A subclass may fit in its own way."""
    is_ours = type(estimator).__module__.startswith(__package__ or "")
    return is_ours and set(param_names) <= {"sample_weight"}


def splits_at_once(estimator: Any, n_rows: int) -> int:
    """Return how many splits one of our estimators is best given in a call."""
    try:
        options = estimator._twin(random_state=0)._options(streaming=False)
    except ValueError:
        return 1
    return most_splits(n_rows) if can_share(options) else 1


def fit_together(
    estimators: Sequence[Any],
    X: Any,
    y: Any,
    sample_weight: Any,
    splits: Sequence[Array | None],
    *,
    only_to_predict: bool = False,
) -> Iterator[Fitted]:
    """Fit a copy of each unfitted estimator on the rows of each split, where None is all rows.

    Each is what ``fit`` on those rows would give, within its `tol`. No input is changed. A copy
    that is `only_to_predict` may have coefficients and no other result of its fit.
    """
    if has_several_targets(y):
        yield from _fit_apart(estimators, (X, y, sample_weight), splits)
        return
    families, errors = families_of(estimators)
    for place, error in errors.items():
        yield from ((place, split, error) for split in range(len(splits)))
    for family in families:
        yield from _fit_family(
            family, (X, y, sample_weight), dict(enumerate(splits)), only_to_predict
        )


def has_several_targets(y: Any) -> bool:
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


def most_splits(n_values: int) -> int:
    return min(max(_SPLIT_VALUES // n_values, 1), _MOST_SPLITS)


def _fit_family(
    candidates: list[Candidate],
    data: tuple[Any, Any, Any],
    splits: dict[int, Array | None],
    only_to_predict: bool = False,
) -> Iterator[Fitted]:
    """Fit estimators that read y alike. A fault in the table fails only the splits that have it."""
    try:
        family: Family | Exception = Family(candidates, *data)
    except Exception as error:
        family = error
    alone = dict(splits)
    if isinstance(family, Family):
        shared = [place for place, rows in splits.items() if family.suits(rows)]
        n_rows, n_columns = family.data.X.shape
        size = most_splits(max(n_rows, len(candidates) * n_columns // 4))
        for first in range(0, len(shared), size):
            yield from family.fit(
                {place: alone.pop(place) for place in shared[first : first + size]}, only_to_predict
            )
    for place, rows in alone.items():
        if rows is None:
            yield from ((candidate.place, place, family) for candidate in candidates)
        else:
            yield from _fit_family(candidates, _rows_of(data, rows), {place: None})
