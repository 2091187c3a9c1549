"""What resampling needs to know about a scorer, ours or scikit-learn's."""

import math
from inspect import signature
from typing import Any

from sklearn.metrics import make_scorer

from skevalopt.metrics import CATALOG

# By the function's name, so that scikit-learn's own functions, which have the same names, count.
_ROW_MEANS = {
    metric.function.__name__
    for metric in CATALOG.values()
    if metric.mean_over_rows and "average" not in metric.options
}
_BY_FUNCTION = {metric.function.__name__: metric for metric in reversed(CATALOG.values())}


def _attribute_holding(value: Any) -> str:
    """Find where a scorer keeps a part, since scikit-learn's private names may change."""
    probe = vars(make_scorer(max, marked=True))
    return next((name for name, held in probe.items() if held == value), "")


_FUNCTION, _OPTIONS = _attribute_holding(max), _attribute_holding({"marked": True})


def has_callbacks(estimator: Any) -> bool:
    """Say whether scikit-learn's callbacks are set on an estimator."""
    return bool(getattr(estimator, "_skl_callbacks", None))


def accepts_weights(scorer: Any) -> bool:
    """Say whether any scorer, even a plain function, can be called with ``sample_weight``."""
    if hasattr(scorer, "_accept_sample_weight"):
        return bool(scorer._accept_sample_weight())
    if hasattr(scorer, "_estimator"):  # scikit-learn 1.6 wraps an estimator's `score` like this.
        scorer = scorer._estimator.score
    return "sample_weight" in signature(getattr(scorer, _FUNCTION, scorer)).parameters


def needs_groups(scorer: Any) -> bool:
    """Say whether the scorer is one of ours that judges the rows of each group apart."""
    parts = (parts_of(scorer) or {"": scorer}).values()
    return any(getattr(part, "_takes_groups", False) for part in parts)


def parts_of(scorer: Any) -> dict[str, Any] | None:
    """Return the single scorers inside one that is made of several, else None."""
    return getattr(scorer, "_scorers", None)


def reads_only_predictions(scorer: Any) -> bool:
    """Say whether the scorer is a metric of predictions, which never looks at X or the model."""
    return hasattr(scorer, _FUNCTION) and hasattr(scorer, _OPTIONS)


def takes_weights(scorer: Any) -> bool:
    """Say whether the scorer's metric has a ``sample_weight`` that is not yet set."""
    return (
        reads_only_predictions(scorer)
        and "sample_weight" in signature(getattr(scorer, _FUNCTION)).parameters
        and "sample_weight" not in getattr(scorer, _OPTIONS)
    )


def is_row_mean(scorer: Any) -> bool:
    """Say whether the score is a mean of one term a row, as accuracy is and AUC is not."""
    if not takes_weights(scorer) or not (options := getattr(scorer, _OPTIONS)).get("normalize", 1):
        return False
    if getattr(getattr(scorer, "_metric", None), "mean_over_rows", False):
        return True
    metric = getattr(scorer, _FUNCTION)
    package = getattr(metric, "__module__", "").partition(".")[0]
    return package in ("sklearn", "skevalopt") and (
        getattr(metric, "__name__", "") in _ROW_MEANS or options.get("average") == "samples"
    )


def range_of(scorer: Any) -> tuple[float, float]:
    """Return the lowest and the highest score, in the scorer's sign, as far as they are known."""
    metric, function = getattr(scorer, "_metric", None), getattr(scorer, _FUNCTION, None)
    if metric is None and getattr(function, "__module__", "").startswith(
        ("sklearn.", "skevalopt.")
    ):
        metric = _BY_FUNCTION.get(getattr(function, "__name__", ""))
    if metric is None:
        return -math.inf, math.inf
    low, high = metric.bounds()
    return (low, high) if metric.greater_is_better else (-high, -low)
