"""From a ``scoring`` argument to scorers, the metadata of each, and their calls."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Number
from typing import Any

from sklearn import config_context
from sklearn.base import is_classifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from skevalopt._base.checks import InvalidOptionError
from skevalopt._base.sklearn_private import accepts_weights, parts_of
from skevalopt._base.warn import warn
from skevalopt.linear_model import scorer_behind_score
from skevalopt.model_selection._fit_score._steps import (
    WEIGHT,
    is_routing,
    is_search,
    kind_of,
    parts_in,
    searched_values,
)
from skevalopt.model_selection._rows import Rows, take
from skevalopt.scoring import needs_groups, reads_only_predictions, score_sharing, stand_in

LONE = "score"  # the name of a lone scorer

_DEFAULT_METRICS = dict.fromkeys(["RegressorMixin", "DummyRegressor"], "r2") | dict.fromkeys(
    ["ClassifierMixin", "DummyClassifier", "KNeighborsClassifier", "RadiusNeighborsClassifier"],
    "accuracy",
)


@dataclass(frozen=True)
class Scoring:
    """Scorers by name, and the arguments of each for all rows."""

    scorers: dict[str, Any]
    metadata: dict[str, dict[str, Any]]

    @property
    def reads_model(self) -> bool:
        """Whether a scorer needs the whole model and the rows of X, and not only predictions."""
        return not all(map(reads_only_predictions, self.scorers.values()))

    def apart(self) -> "Scoring":
        """Put the parts of one scorer from ``get_scorer([...])`` in its place."""
        lone = self.scorers.get(LONE)
        if not (reads_only_predictions(lone) and (parts := parts_of(lone))):
            return self
        given = self.metadata[LONE]
        ungrouped = {key: value for key, value in given.items() if key != "groups"}
        own = {name: given if needs_groups(part) else ungrouped for name, part in parts.items()}
        return Scoring(parts, own)


def call_scorer(
    scorer: Any,
    predictor: Any,
    places: Rows | None,
    y: Any,
    metadata: dict[str, Any],
    cache: dict[Any, Any] | None = None,
) -> Any:
    """Return a number, or a dict of them, for some or all of a stand-in's rows."""
    if not reads_only_predictions(scorer):
        model, X = predictor.whole()
        X = X if places is None else take(X, places)
        score = score_sharing(scorer, cache, model, X, y, metadata)
    elif metadata.keys() <= {WEIGHT}:
        score = score_sharing(scorer, cache, predictor, places, y, metadata)
    else:
        with config_context(enable_metadata_routing=True):  # Or scikit-learn's refuse the rest.
            score = score_sharing(scorer, cache, predictor, places, y, metadata)
    if isinstance(score, Mapping):
        return {name: _as_number(each, name) for name, each in score.items()}
    return _as_number(score, scorer)


class NotANumberError(ValueError):
    """A scorer's fault, which no other split would mend."""


def _as_number(score: Any, source: Any) -> Any:
    if getattr(score, "size", None) == 1:
        score = score.item()
    if not isinstance(score, Number):
        raise NotANumberError(f"scoring must give a number, but {source} gave {score!r}.")
    return score


def as_scorer(estimator: Any, scoring: Any) -> Any:
    """Return one scorer: ours where we have the name, else scikit-learn's."""
    scoring = stand_in(scoring)
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise InvalidOptionError(f"scoring must be one scorer name or callable, got {scoring!r}.")
    return scoring if reads_only_predictions(scoring) else check_scoring(estimator, scoring)


def scorers_of(estimator: Any, scoring: Any) -> dict[str, Any] | None:
    """Return the scorers of a ``scoring`` that lists several, or None if it is a single one."""
    if isinstance(scoring, (list, tuple, set)):
        names = [getattr(each, "scorer_name", each) for each in scoring]
        if not all(isinstance(name, str) for name in names):
            raise InvalidOptionError("A scoring list holds names; pass callables in a dict.")
        if len(set(names)) < len(names):
            raise InvalidOptionError(f"scoring names a score twice, in {names}; list each once.")
        scoring = dict(zip(names, scoring, strict=True))
    if not isinstance(scoring, Mapping):
        return None
    if not scoring:
        raise ValueError("scoring is empty; name at least one scorer.")
    return {name: as_scorer(estimator, each) for name, each in scoring.items()}


def whole_scorer(estimator: Any, scoring: Any) -> tuple[Any, dict[str, Any] | None]:
    """Return one scorer for the whole of `scoring` and, if that lists several, those."""
    if (parts := scorers_of(estimator, scoring)) is None:
        return as_scorer(estimator, scoring), None
    return check_scoring(estimator, parts), parts


def scoring_for(
    estimator: Any, models: Iterable[Any], scoring: Any, params: Mapping[str, Any], groups: Any
) -> tuple[Scoring, dict[str, Any]]:
    """Return the scorers of an estimator's `models` with their share of `params`, and ``fit``'s.

    Without metadata routing, a plain ``sample_weight`` goes to both.
    """
    scorers: dict[str, Any] = {LONE: None}  # The estimator's own `score` is often not needed.
    if scoring is not None or is_routing():
        scorers = scorers_of(estimator, scoring) or {LONE: as_scorer(estimator, scoring)}
    offered = ({} if groups is None else {"groups": groups}) | dict(params)
    asked, for_fit = {name: {WEIGHT: params.get(WEIGHT)} for name in scorers}, dict(params)
    for name, scorer in scorers.items() if is_routing() else ():
        keys = get_routing_for_object(scorer).consumes("score", list(offered))
        asked[name] = _requested(scorer, "score", {key: offered[key] for key in keys})
        for key in keys & for_fit.keys():
            with suppress(UnsetMetadataPassedError):  # An estimator that has not said gets it.
                if not _requested(estimator, "fit", {key: params[key]}):
                    del for_fit[key]
    if scoring is None:
        # The metric behind `score` runs on our kernels, and can be read from kept predictions.
        first, *rest = [_behind_score(model, asked[LONE]) for model in models]
        if first and all(x and x[0] == first[0] and x[1] is first[1] for x in rest):
            scorers = {LONE: as_scorer(estimator, first[0])}
            asked = {LONE: {} if first[1] is None else {WEIGHT: first[1]}}
        elif scorers[LONE] is None:
            scorers = {LONE: as_scorer(estimator, None)}
    for name, scorer in scorers.items():
        asked[name] = asked[name] if is_routing() else _weights_for(name, scorer, params)
        if needs_groups(scorer) and groups is not None:
            asked[name].setdefault("groups", groups)
    return Scoring(scorers, asked), for_fit


def _weights_for(name: str, scorer: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    if params.get(WEIGHT) is None:
        for key in [k for k, v in params.items() if k.endswith(f"__{WEIGHT}") and v is not None][
            :1
        ]:
            warn(
                f"{key} weighs the fits but not the scores. Pass sample_weight, which reaches the "
                "last step and the scores."
            )
        return {}
    if accepts_weights(scorer):
        return {WEIGHT: params[WEIGHT]}
    warn(
        f"The scorer {scorer if name == LONE else f'{name}={scorer}'} takes no sample_weight, so "
        "the fits are weighted and its scores are not. Give it a sample_weight argument."
    )
    return {}


def _requested(consumer: Any, method: str, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that metadata routing sends to a method, by the method's own names."""
    router = MetadataRouter(owner="skevalopt").add(
        consumer=consumer, method_mapping=MethodMapping().add(caller="fit", callee=method)
    )
    return dict(router.route_params(caller="fit", params=params)["consumer"][method])


def _behind_score(model: Any, metadata: dict[str, Any]) -> tuple[str, Any] | None:
    """Return the metric that ``score`` computes and its weights, if nothing else has a say."""
    if (metric := default_scoring(model)) is None:
        return None
    while isinstance(model, Pipeline) and metadata and is_routing():
        routed = process_routing(model, "score", **metadata)
        if any(routed.get(name, {}).get("transform") for name, _ in model.steps[:-1]):
            return None
        name, model = model.steps[-1]
        metadata = dict(routed[name]["score"])
    if metadata.keys() - {WEIGHT} or (metadata and is_routing() and is_search(model)):
        return None
    return metric, metadata.get(WEIGHT)


def default_scoring(model: Any) -> str | None:
    """Return the name of the metric behind ``model.score``, where that is certain."""
    if isinstance(model, FrozenEstimator):
        return default_scoring(model.estimator)
    if own := scorer_behind_score(model):
        return own
    if kind_of(model) == "skevalopt.EarlyStopping":
        return "accuracy" if is_classifier(model) else "r2"
    if kind_of(model) in ("sklearn.Pipeline", "imblearn.Pipeline"):
        return default_scoring(model.steps[-1][1]) if model.steps else None
    if is_search(model) and kind_of(model).startswith(("sklearn.", "skevalopt.")):
        if model.scoring is not None:
            return model.scoring if isinstance(model.scoring, str) else None
        grid = getattr(model, "param_grid", getattr(model, "param_distributions", None))
        rivals = [part for part, _ in parts_in(grid) if hasattr(part, "predict")]
        metrics = set(map(default_scoring, [model.estimator, *rivals]))
        return (
            metrics.pop() if len(metrics) == 1 and not searched_values(model, "scoring") else None
        )
    owner = next((kind for kind in type(model).__mro__ if "score" in vars(kind)), object)
    return _DEFAULT_METRICS.get(owner.__name__) if owner.__module__.startswith("sklearn.") else None
