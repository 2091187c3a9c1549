"""Scoring one fitted model on many selections of rows, from one prediction."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from skevalopt._base.arrays import Floats
from skevalopt._base.checks import InvalidOptionError
from skevalopt.model_selection._rows import Rows, take
from skevalopt.scoring import find_scorer, reads_only_predictions

_DEFAULT_METRICS = {
    "ClassifierMixin.score": "accuracy",
    "DummyClassifier.score": "accuracy",
    "KNeighborsClassifier.score": "accuracy",
    "RadiusNeighborsClassifier.score": "accuracy",
    "DummyRegressor.score": "r2",
    "RegressorMixin.score": "r2",
}
_RESPONSES = ("predict", "predict_proba", "predict_log_proba", "decision_function")


def default_scoring(estimator: Any) -> str | None:
    """Return the name of the metric behind ``estimator.score``, where it is known."""
    if isinstance(estimator, Pipeline):
        return default_scoring(estimator[-1])
    method = getattr(getattr(type(estimator), "score", None), "__qualname__", "")
    if method != "BaseSearchCV.score":
        return _DEFAULT_METRICS.get(method)
    if estimator.scoring is None:
        return default_scoring(estimator.estimator)
    return estimator.scoring if isinstance(estimator.scoring, str) else None


def as_scorer(estimator: Any, scoring: Any) -> Any:
    """Return one scorer: ours where we have the name, else scikit-learn's."""
    scoring = default_scoring(estimator) if scoring is None else scoring
    if scorer := find_scorer(scoring):
        return scorer
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise InvalidOptionError(f"scoring must be one scorer name or callable, got {scoring!r}.")
    return check_scoring(estimator, scoring)


def as_scorers(estimator: Any, scoring: Any) -> dict[str, Any]:
    """Return scorers by name, from a list of names or a dict."""
    if not isinstance(scoring, Mapping):
        names = [getattr(each, "scorer_name", each) for each in scoring]
        if not all(isinstance(name, str) for name in names):
            raise InvalidOptionError("A scoring list holds names; pass callables in a dict.")
        scoring = dict(zip(names, scoring, strict=True))
    if not scoring:
        raise ValueError("scoring is empty; name at least one scorer.")
    return {name: as_scorer(estimator, each) for name, each in scoring.items()}


def score_entry(scorer: Callable[..., Any], name: str, model: Any, X: Any, y: Any) -> Any:
    """Return one entry of a scorer that gives a dict."""
    return scorer(model, X, y)[name]


class Replay:
    """Stands in for a fitted model: takes row numbers as X and answers from stored predictions."""

    def __init__(self, model: Any, X: Any, y: Any) -> None:
        self._model, self._X, self._y = model, X, y
        self._responses: dict[str, Any] = {}

    def score_rows(
        self, scorer: Any, rows: Rows, *, targets: Rows | None = None, weights: Floats | None = None
    ) -> float:
        """Score the predictions for `rows` against their own targets, or those of `targets`."""
        y = take(self._y, rows if targets is None else targets)
        if not reads_only_predictions(scorer):
            return float(scorer(self._model, take(self._X, rows), y))
        with config_context(enable_metadata_routing=False):
            options = {} if weights is None else {"sample_weight": weights}
            return float(scorer(self, rows, y, **options))

    def __sklearn_tags__(self) -> Any:
        return get_tags(self._model)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._model, name)
        if name not in _RESPONSES:
            return attribute

        def respond(rows: Rows) -> Any:
            if name not in self._responses:
                self._responses[name] = attribute(self._X)
            stored = self._responses[name]
            if isinstance(stored, list) and np.ndim(stored[0]) == 2:  # One table an output.
                return [table[rows] for table in stored]
            return np.asarray(stored)[rows]

        respond.__name__ = name
        return respond
