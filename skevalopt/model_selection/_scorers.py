"""From a ``scoring`` argument to scorers."""

from collections.abc import Callable, Mapping
from typing import Any

from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import process_routing

from skevalopt._base.checks import InvalidOptionError
from skevalopt.scoring import reads_only_predictions, stand_in

_DEFAULT_METRICS = {
    "ClassifierMixin.score": "accuracy",
    "DummyClassifier.score": "accuracy",
    "KNeighborsClassifier.score": "accuracy",
    "RadiusNeighborsClassifier.score": "accuracy",
    "DummyRegressor.score": "r2",
    "RegressorMixin.score": "r2",
}


def default_scoring(estimator: Any) -> str | None:
    """Return the name of the metric behind ``estimator.score``, where it is known."""
    method = getattr(getattr(type(estimator), "score", None), "__qualname__", "")
    if method == "Pipeline.score":
        return default_scoring(estimator.steps[-1][1]) if estimator.steps else None
    if method != "BaseSearchCV.score":
        return _DEFAULT_METRICS.get(method)
    if estimator.scoring is None:
        return default_scoring(estimator.estimator)
    return estimator.scoring if isinstance(estimator.scoring, str) else None


def as_scorer(estimator: Any, scoring: Any) -> Any:
    """Return one scorer: ours where we have the name, else scikit-learn's."""
    scoring = stand_in(default_scoring(estimator) if scoring is None else scoring)
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise InvalidOptionError(f"scoring must be one scorer name or callable, got {scoring!r}.")
    return scoring if reads_only_predictions(scoring) else check_scoring(estimator, scoring)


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


def score_entry(scorer: Callable[..., Any], name: str, *data: Any, **metadata: Any) -> Any:
    """Return one entry of a scorer that gives a dict."""
    return scorer(*data, **metadata)[name]


def metadata_behind_score(estimator: Any, metadata: dict[str, Any]) -> dict[str, Any] | None:
    """Return what reaches the metric behind ``estimator.score``; None if other parts read some."""
    while metadata and isinstance(estimator, Pipeline):
        routed = process_routing(estimator, "score", **metadata)
        if any(routed.get(name, {}).get("transform") for name, _ in estimator.steps[:-1]):
            return None
        name, estimator = estimator.steps[-1]
        metadata = dict(routed[name]["score"])
    is_search = hasattr(estimator, "scoring") and hasattr(estimator, "refit")
    return None if metadata.keys() - {"sample_weight"} or (metadata and is_search) else metadata
