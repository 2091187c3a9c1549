"""From a ``scoring`` argument to scorers."""

from collections.abc import Callable, Mapping
from typing import Any

from sklearn import get_config
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from skevalopt._base.checks import InvalidOptionError
from skevalopt.scoring import needs_groups, reads_only_predictions, stand_in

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


def by_name(scoring: Any) -> dict[str, Any] | None:
    """Return the parts of a ``scoring`` that lists several, or None if it is a single one."""
    if isinstance(scoring, (list, tuple, set)):
        names = [getattr(each, "scorer_name", each) for each in scoring]
        if not all(isinstance(name, str) for name in names):
            raise InvalidOptionError("A scoring list holds names; pass callables in a dict.")
        scoring = dict(zip(names, scoring, strict=True))
    if not isinstance(scoring, Mapping):
        return None
    if not scoring:
        raise ValueError("scoring is empty; name at least one scorer.")
    return dict(scoring)


def score_entry(scorer: Callable[..., Any], name: str, *data: Any, **metadata: Any) -> Any:
    """Return one entry of a scorer that gives a dict."""
    return scorer(*data, **metadata)[name]


def metadata_behind_score(estimator: Any, metadata: dict[str, Any]) -> dict[str, Any] | None:
    """Return what reaches the metric behind ``estimator.score``; None if other parts read some."""
    while isinstance(estimator, Pipeline) and metadata:
        if not get_config()["enable_metadata_routing"]:
            return None
        routed = process_routing(estimator, "score", **metadata)
        if any(routed.get(name, {}).get("transform") for name, _ in estimator.steps[:-1]):
            return None
        name, estimator = estimator.steps[-1]
        metadata = dict(routed[name]["score"])
    is_search = hasattr(estimator, "scoring") and hasattr(estimator, "refit")
    return None if metadata.keys() - {"sample_weight"} or (metadata and is_search) else metadata


def _requested(consumer: Any, method: str, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that metadata routing sends to a method, by the method's own names."""
    router = MetadataRouter(owner="bootstrap_validate").add(
        consumer=consumer, method_mapping=MethodMapping().add(caller="fit", callee=method)
    )
    return dict(router.route_params(caller="fit", params=params)["consumer"][method])


def route_to_scorers(
    estimator: Any, given: Mapping[str, Any], params: Mapping[str, Any], groups: Any
) -> tuple[dict[str, Any], dict[str, dict[str, Any]], dict[str, Any]]:
    """Return scorers by name, the arguments that each asks for, and those left for ``fit``.

    `given` holds the ``scoring`` of each. Only under metadata routing can it ask for `params`.
    """
    offered = dict(params) | ({} if groups is None else {"groups": groups})
    scorers, metadata, asked = {}, {}, set()
    for name, scoring in given.items():
        scorer, own = as_scorer(estimator, scoring), {}
        if get_config()["enable_metadata_routing"]:
            asker = check_scoring(estimator) if scoring is None else scorer
            keys = get_routing_for_object(asker).consumes("score", list(offered))
            own = _requested(asker, "score", {key: offered[key] for key in keys})
            asked |= keys
            if scoring is None:
                behind = (
                    metadata_behind_score(estimator, own) if default_scoring(estimator) else None
                )
                scorer, own = (asker, own) if behind is None else (scorer, behind)
        if needs_groups(scorer) and groups is not None:
            own.setdefault("groups", groups)
        scorers[name], metadata[name] = scorer, own
    for_fit = {key: value for key, value in params.items() if key not in asked}
    for key in asked & params.keys():
        try:
            for_fit |= _requested(estimator, "fit", {key: params[key]})
        except UnsetMetadataPassedError:  # An estimator that has not said gets all of `params`.
            for_fit[key] = params[key]
    return scorers, metadata, for_fit
