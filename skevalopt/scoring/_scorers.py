"""Scorer objects for the catalog's metrics."""

from collections.abc import Callable, Iterable, Mapping
from inspect import signature
from typing import Any

from sklearn.metrics import make_scorer
from sklearn.utils.metadata_routing import MetadataRequest

from skevalopt._base.checks import InvalidOptionError, check_option
from skevalopt._base.reuse import reusing_results
from skevalopt.metrics._catalog import CATALOG, Metric
from skevalopt.scoring._responses import METHODS, response, two_classes

PREFIX = "skevalopt_"
METRICS = {metric.scorer_name: metric for metric in CATALOG.values()}

# scikit-learn's tools recognise scorers by this private class.
_SklearnScorer: Any = type(make_scorer(max))


def _usual_requests(needs_groups: bool, weights: bool | None = True) -> dict[str, Any]:
    return {"sample_weight": weights} | ({"groups": True} if needs_groups else {})


def _shared_cache(method_caller: Any) -> dict[Any, Any]:
    """Return our corner of the cache that scikit-learn keeps for one multi-metric call.

    Its own entries ignore ``pos_label``, so they are neither read nor written.
    """
    cache = next(iter(getattr(method_caller, "args", ())), None)
    return cache.setdefault(PREFIX, {}) if isinstance(cache, dict) else {}


class _PlainScorer(_SklearnScorer):
    """Pickles without scikit-learn's private attributes, which change between its versions."""

    def _definition(self) -> Any:
        raise NotImplementedError

    def _define(self, definition: Any) -> None:
        raise NotImplementedError

    def _set_requests(self, requests: Mapping[str, Any]) -> None:
        self._metadata_request = MetadataRequest(owner=repr(self))
        for name, alias in requests.items():
            self._metadata_request.score.add_request(param=name, alias=alias)

    def __getstate__(self) -> tuple[Any, dict[str, Any]]:
        return self._definition(), dict(self._metadata_request.score.requests)

    def __setstate__(self, state: tuple[Any, dict[str, Any]]) -> None:
        self._define(state[0])
        self._set_requests(state[1])


class Scorer(_PlainScorer):
    """Scores a fitted estimator by one metric; higher is better."""

    def __init__(self, metric: Metric, *, requests_weights: bool | None = True) -> None:
        sign = 1 if metric.greater_is_better else -1
        super().__init__(metric.function, sign, dict(metric.options), METHODS[metric.prediction])
        self._name = metric.scorer_name
        keywords = signature(metric.function).parameters
        self._takes_groups, self._takes_pos_label = "groups" in keywords, "pos_label" in keywords
        self._pos_label = self._get_pos_label()
        self._set_requests(_usual_requests(self._takes_groups, requests_weights))

    def _definition(self) -> tuple[str, dict[str, Any]]:
        """Return the name, and the options that are not the catalog's own."""
        usual = METRICS[self._name].options
        own = {k: v for k, v in self._kwargs.items() if k not in usual or v is not usual[k]}
        return self._name, own

    def _define(self, definition: tuple[str, dict[str, Any]]) -> None:
        Scorer.__init__(self, METRICS[definition[0]].with_options(definition[1]))

    def _score(self, method_caller: Any, estimator: Any, X: Any, y_true: Any, **kwargs: Any) -> Any:
        return self._evaluate(_shared_cache(method_caller), estimator, X, y_true, kwargs)

    def _evaluate(
        self, cache: dict[Any, Any], estimator: Any, X: Any, y_true: Any, metadata: dict[str, Any]
    ) -> Any:
        arguments = self._kwargs | metadata
        if self._takes_groups and "groups" not in arguments:
            raise ValueError(
                f"{self._name} needs groups. Enable metadata routing, and pass them with the "
                "other metadata, as in params={'groups': ...}."
            )
        pos_label = arguments.get("pos_label", self._pos_label)
        y_pred = response(estimator, X, self._response_method, pos_label, cache)
        if pos_label is None and self._takes_pos_label and self._response_method != "predict":
            classes = two_classes(estimator)
            arguments["pos_label"] = None if classes is None else classes.tolist()[-1]
        with reusing_results(cache):
            return self._sign * self._score_func(y_true, y_pred, **arguments)

    def __repr__(self) -> str:
        name, own = self._definition()
        return f"get_scorer({name!r}{''.join(f', {k}={v!r}' for k, v in own.items())})"


class MultiScorer(_PlainScorer):
    """Scores a fitted estimator by several metrics that share predictions, sorts and counts."""

    def __init__(self, scorers: Mapping[str, Scorer]) -> None:
        super().__init__(_several_metrics, 1, {}, "predict")
        self._scorers = dict(scorers)
        needs_groups = any(scorer._takes_groups for scorer in scorers.values())
        self._set_requests(_usual_requests(needs_groups))

    def _definition(self) -> dict[str, Scorer]:
        return self._scorers

    def _define(self, definition: dict[str, Scorer]) -> None:
        MultiScorer.__init__(self, definition)

    def _score(
        self, method_caller: Any, estimator: Any, X: Any, y_true: Any, **kwargs: Any
    ) -> dict[str, Any]:
        cache: dict[Any, Any] = {}
        ungrouped = {name: value for name, value in kwargs.items() if name != "groups"}
        return {
            name: scorer._evaluate(
                cache, estimator, X, y_true, kwargs if scorer._takes_groups else ungrouped
            )
            for name, scorer in self._scorers.items()
        }

    def __repr__(self) -> str:
        return f"get_scorer({list(self._scorers)!r})"


def _several_metrics(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    raise ValueError("scoring gives several metrics, but this tool needs one; pass a single name.")


def get_scorer_names() -> list[str]:
    """Return the names that :func:`get_scorer` takes.

    With the prefix ``"skevalopt_"``, each is also a scoring string for scikit-learn.
    """
    return sorted(METRICS)


def _find(name: Any) -> Metric:
    name = name.removeprefix(PREFIX) if isinstance(name, str) else name
    check_option(name, "scoring", get_scorer_names())
    return METRICS[name]


def get_scorer(scoring: str | Iterable[str], **options: Any) -> Callable[..., Any]:
    """Return a scorer, to call as ``scorer(estimator, X, y)`` or to pass as ``scoring``.

    Parameters
    ----------
    scoring : str or list of str
        One of :func:`get_scorer_names`. A list gives one scorer that returns a dict, and that
        predicts, sorts and counts once for all its metrics.
    **options
        Keyword arguments of the metric. With a list, each goes to the metrics that take it.

    Examples
    --------
    >>> from skevalopt.scoring import get_scorer
    >>> get_scorer("fbeta", beta=2, pos_label="spam")
    get_scorer('fbeta', beta=2, pos_label='spam')
    """
    if (
        isinstance(scoring, str)
        or not isinstance(scoring, Iterable)
        or isinstance(scoring, Mapping)
    ):
        return Scorer(_find(scoring).with_options(options))
    names = list(scoring)
    metrics = [_find(name) for name in names]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"scoring must list at least one name, and none twice; got {names}.")
    scorers, unused = {}, set(options)
    for name, metric in zip(names, metrics, strict=True):
        # A name such as "f1_macro" has settled its average, and so has no positive class.
        settled = ("average", "pos_label") if "average" in metric.options else ()
        own = {k: v for k, v in options.items() if metric.accepts(k) and k not in settled}
        scorers[name] = Scorer(metric.with_options(own))
        unused -= set(own)
    if unused:
        raise InvalidOptionError(f"No metric in {names} takes {sorted(unused)}; leave that out.")
    return MultiScorer(scorers)
