"""Scorer objects for the catalog's metrics."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from sklearn.metrics import make_scorer
from sklearn.utils.metadata_routing import MetadataRequest

from skevalopt._base.checks import InvalidOptionError
from skevalopt._base.reuse import reusing_results
from skevalopt.metrics import CATALOG, Metric, find_metric, parse_spelling
from skevalopt.scoring._responses import METHODS, response, two_classes

PREFIX = "skevalopt_"
METRICS = {metric.scorer_name: metric for metric in CATALOG.values()}
METRICS = dict(sorted(METRICS.items()))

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
        self._metric, self._takes_groups = metric, metric.accepts("groups")
        self._pos_label = self._get_pos_label()
        self._set_requests(_usual_requests(self._takes_groups, requests_weights))

    def _definition(self) -> tuple[Any, dict[str, Any]]:
        """Return the name and the options that are not the catalog's own, or a user's metric."""
        usual = METRICS.get(self._metric.scorer_name)
        if usual is None or usual.function is not self._metric.function:
            return self._metric, {}
        changed = (k for k, v in self._kwargs.items() if usual.options.get(k, self) is not v)
        return usual.scorer_name, {name: self._kwargs[name] for name in changed}

    def _define(self, definition: tuple[Any, dict[str, Any]]) -> None:
        Scorer.__init__(self, _find(definition[0]).with_options(definition[1]))

    def _score(self, method_caller: Any, estimator: Any, X: Any, y_true: Any, **kwargs: Any) -> Any:
        return self._evaluate(_shared_cache(method_caller), estimator, X, y_true, kwargs)

    def _evaluate(
        self, cache: dict[Any, Any], estimator: Any, X: Any, y_true: Any, metadata: dict[str, Any]
    ) -> Any:
        arguments = self._kwargs | metadata
        if self._takes_groups and "groups" not in arguments:
            raise ValueError(
                f"{self._metric.scorer_name} needs groups. Enable metadata routing, and pass them "
                "with the other metadata, as in params={'groups': ...}."
            )
        pos_label = arguments.get("pos_label", self._pos_label)
        y_pred = response(estimator, X, self._response_method, pos_label, cache)
        is_scored = self._response_method != "predict"
        if pos_label is None and is_scored and self._metric.accepts("pos_label"):
            classes = two_classes(estimator)
            arguments["pos_label"] = None if classes is None else classes.tolist()[-1]
        with reusing_results(cache):
            return self._sign * self._metric(y_true, y_pred, **arguments)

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
    return find_metric(name, "scoring", METRICS)


def find_scorer(scoring: Any) -> Scorer | None:
    """Return the scorer of a user's metric or of one of our names; None for anything else."""
    is_name = (
        isinstance(scoring, str) and parse_spelling(scoring)[0].removeprefix(PREFIX) in METRICS
    )
    return Scorer(_find(scoring)) if is_name or isinstance(scoring, Metric) else None


def get_scorer(scoring: Any, **options: Any) -> Callable[..., Any]:
    """Return a scorer, to call as ``scorer(estimator, X, y)`` or to pass as ``scoring``.

    Parameters
    ----------
    scoring : str, metric or list of them
        One of :func:`get_scorer_names`, perhaps with options as in ``"fbeta(beta=2)"``, or a metric
        from ``row_metric``. A list gives one scorer that returns a dict, and that predicts, sorts
        and counts once for all its metrics.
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
    given = list(scoring)
    metrics, names = list(map(_find, given)), [getattr(x, "scorer_name", x) for x in given]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"scoring must list at least one name, and none twice; got {names}.")
    scorers, unused = {}, set(options)
    for name, metric in zip(names, metrics, strict=True):
        # A name such as "f1_macro" has settled its average, and so has no positive class.
        settled: tuple[str, ...] = ("average", "pos_label") if "average" in metric.options else ()
        settled += tuple(parse_spelling(metric.spelling or "")[1])
        own = {k: v for k, v in options.items() if metric.accepts(k) and k not in settled}
        scorers[name] = Scorer(metric.with_options(own))
        unused -= set(own)
    if unused:
        raise InvalidOptionError(f"No metric in {names} takes {sorted(unused)}; leave that out.")
    return MultiScorer(scorers)
