"""Fitting fresh copies of an estimator on resampled rows, in parallel and reproducibly."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from itertools import chain, islice, repeat
from math import ceil
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import PredefinedSplit, check_cv
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import get_routing_for_object

from skevalopt._base.progress import with_progress
from skevalopt._base.randomness import stream
from skevalopt.linear_model import can_fit_together, fit_together, read_together, splits_at_once
from skevalopt.model_selection._rows import Clusters, Rows, Split, count_rows, take, take_params
from skevalopt.model_selection._splitters import LazySplit
from skevalopt.model_selection._workers import count_workers, in_parallel

# These hand their rows to the estimators inside them unchanged and in order.
_KEEPS_ROWS = {
    "ColumnTransformer",
    "FeatureUnion",
    "MultiOutputClassifier",
    "MultiOutputRegressor",
    "OneVsRestClassifier",
    "Pipeline",
    "RFE",
    "SelectFromModel",
    "TransformedTargetRegressor",
    "VotingClassifier",
    "VotingRegressor",
}


class Refit(NamedTuple):
    split: Split
    model: Any  # or the error of its fit
    inputs: Any  # the rows to predict, as this model takes them
    reading: Any  # those, or what the model's predicting methods take in their place


class Refitter:
    """Fits copies of an estimator on chosen rows, keeping repeats of a row in one inner fold."""

    def __init__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        seed: int,
        groups: Any = None,
        params: Mapping[str, Any] | None = None,
    ) -> None:
        self.estimator = clone(estimator)
        self.X, self.y, self.seed, self.params = X, y, seed, dict(params or {})
        self.groups = None if groups is None else np.asarray(groups)
        self.n_rows = count_rows(X, "X")
        self.pairwise = get_tags(estimator).input_tags.pairwise
        is_ours = can_fit_together(estimator, self.params)
        self.batch_size = splits_at_once(self.estimator, self.n_rows) if is_ours else 1
        parts = {"": self.estimator} | {
            f"{path}__": part for path, part in self.estimator.get_params().items()
        }
        frozen = tuple(path for path, part in parts.items() if isinstance(part, FrozenEstimator))
        parts = {
            path: part
            for path, part in parts.items()
            if _is_estimator(part) and not path.startswith(frozen)
        }
        self.splitting = {path: part for path, part in parts.items() if _splits_inside(part)}
        self.leaky = [path for path in self.splitting if not _can_be_steered(path, parts)]
        self.unseeded = [
            f"{path}random_state"
            for path, part in parts.items()
            if part.get_params(deep=False).get("random_state", 0) is None
        ]

    def warn_of_leaks(self) -> None:
        """Warn of inner splits in which repeats of a row cannot be kept together."""
        if self.leaky:
            names = ", ".join(type(self.splitting[path]).__name__ for path in self.leaky)
            warnings.warn(
                f"Copies of a row may land on both sides of the inner split of {names}, which "
                "favours settings that memorise. They are kept together for a cv given as a number "
                "or a splitter, at the top level or in a Pipeline.",
                stacklevel=3,
            )

    def fit(self, rows: Rows | None, index: int) -> Any:
        """Fit on `rows`, or on all the data. `index` picks the seeds of unseeded parts."""
        # Streams of the seed itself are taken by the splitters.
        generator = stream(self.seed + 1, index)
        settings: dict[str, Any] = {path: int(generator.integers(2**31)) for path in self.unseeded}
        for path, part in self.splitting.items():
            if path not in self.leaky:
                settings[f"{path}cv"] = self._inner_splits(part, rows, generator)
        model = clone(self.estimator).set_params(**settings)
        if rows is None:
            return model.fit(self.X, self.y, **self.params)
        params = take_params(self.params, rows, self.n_rows)
        return model.fit(self.inputs(take(self.X, rows), rows), take(self.y, rows), **params)

    def _fit_each(self, jobs: list[tuple[int, LazySplit]], X_new: Any) -> Iterator[Refit]:
        splits = [make() for _, make in jobs]
        if self.batch_size > 1:
            # No seed changes these fits, but a missing one would be drawn from NumPy's generator.
            estimator = clone(self.estimator).set_params(random_state=0)
            data = self.X, self.y, self.params.get("sample_weight")
            fits = fit_together([estimator], *data, [train for train, _ in splits])
            models = [model for _, _, model in sorted(fits, key=itemgetter(1))]
            yield from map(Refit, splits, models, repeat(X_new), read_together(models, X_new))
            return
        for (index, _), split in zip(jobs, splits, strict=True):
            try:
                model = self.fit(split[0], index)
            except Exception as error:
                model = error
            inputs = self.inputs(X_new, split[0])
            yield Refit(split, model, inputs, inputs)

    def map_fits(
        self,
        read: Callable[[Refit], Any],
        splits: Iterable[tuple[int, LazySplit]],
        X_new: Any,
        *,
        total: int,
        n_jobs: int | None,
        verbose: int,
    ) -> Iterator[Any]:
        """Fit on numbered splits, and yield `read` of each fit, which is to predict `X_new`."""
        # Every worker gets as many batches, so that none idles while the last one is fitted.
        remaining, n_workers = iter(splits), count_workers(n_jobs)
        n_batches = ceil(total / (self.batch_size * n_workers)) * n_workers
        batches = iter(lambda: list(islice(remaining, ceil(total / n_batches))), [])
        calls = ((self, read, batch, X_new) for batch in batches)
        results = chain.from_iterable(in_parallel(_read_fits, calls, n_jobs))
        return with_progress(results, total=total, label="Fitting", show=bool(verbose))

    def inputs(self, X: Any, trained_on: Rows) -> Any:
        """Return `X` as a model fitted on those rows takes it: a kernel keeps their columns."""
        return take(X, trained_on, axis=1) if self.pairwise else X

    def _inner_splits(
        self, owner: Any, rows: Rows | None, generator: np.random.Generator
    ) -> list[Split]:
        """Split the distinct rows, then give each side all the copies of its rows."""
        rows = np.arange(self.n_rows) if rows is None else rows
        if isinstance(owner.cv, PredefinedSplit):
            distinct, splits = np.arange(self.n_rows), owner.cv.split()
        elif isinstance(owner.cv, (list, tuple)):
            distinct, splits = np.arange(self.n_rows), owner.cv
        else:
            distinct = np.unique(rows)
            y = take(self.y, distinct)
            classifies = any(map(_is_classifier, [owner, getattr(owner, "estimator", None)]))
            cv = seeded(check_cv(owner.cv, y, classifier=classifies), generator.integers(2**31))
            wanted = self.groups is not None and uses_groups(cv)
            splits = cv.split(distinct[:, None], y, take(self.groups, distinct) if wanted else None)
        copies = Clusters(rows, self.n_rows)
        return [
            (np.sort(copies.rows_of(distinct[train])), np.sort(copies.rows_of(distinct[test])))
            for train, test in splits
        ]


def _read_fits(
    refitter: Refitter, read: Callable[[Refit], Any], jobs: list[tuple[int, LazySplit]], X_new: Any
) -> list[Any]:
    return list(map(read, refitter._fit_each(jobs, X_new)))


def seeded(splitter: Any, seed: Any) -> Any:
    """Return the splitter, or a seeded copy if its splits would change from call to call."""
    if isinstance(getattr(splitter, "random_state", 0), (int, np.integer)):
        return splitter
    splitter = copy(splitter)
    splitter.random_state = int(seed)
    return splitter


def uses_groups(splitter: Any) -> bool:
    """Say whether a splitter asks for groups."""
    return bool(get_routing_for_object(splitter).consumes("split", ["groups"]))


def _is_estimator(part: Any) -> bool:
    return hasattr(part, "get_params") and not isinstance(part, type)


def _is_classifier(part: Any) -> bool:
    return part is not None and is_classifier(part)


def _splits_inside(part: Any) -> bool:
    params = part.get_params(deep=False)
    has_cv = "cv" in params and not isinstance(params["cv"], str)  # A string means "prefit".
    return has_cv or params.get("early_stopping") is True


def _can_be_steered(path: str, parts: Mapping[str, Any]) -> bool:
    """Say whether the part's inner split can be replaced by a list of our own."""
    part = parts[path]
    cv, kind = part.get_params(deep=False).get("cv", "none"), type(part).__name__
    # A float is a hold-out share, and None makes a ridge use its closed-form leave-one-out.
    if isinstance(cv, (str, float)) or kind == "TargetEncoder":
        return False
    if cv is None and kind in ("RidgeCV", "RidgeClassifierCV"):
        return False
    around = [type(parts[outer]) for outer in parts if outer != path and path.startswith(outer)]
    return all(
        outer.__name__ in _KEEPS_ROWS and outer.__module__.startswith("sklearn.")
        for outer in around
    )
