"""What resampling needs to know about a scorer, ours or scikit-learn's."""

from inspect import signature
from typing import Any

from skevalopt.metrics import CATALOG

# By the function's name, so that scikit-learn's own functions, which have the same names, count.
_ROW_MEANS = {
    metric.function.__name__
    for metric in CATALOG.values()
    if metric.mean_over_rows and "average" not in metric.options
} | {
    "mean_gamma_deviance",
    "mean_pinball_loss",
    "mean_poisson_deviance",
    "mean_squared_log_error",
    "mean_tweedie_deviance",
}


def parts_of(scorer: Any) -> dict[str, Any] | None:
    """Return the single scorers inside one that is made of several, else None."""
    return getattr(scorer, "_scorers", None)


def reads_only_predictions(scorer: Any) -> bool:
    """Say whether the scorer is a metric of predictions, which never looks at X or the model."""
    return hasattr(scorer, "_score_func")


def takes_weights(scorer: Any) -> bool:
    """Say whether the scorer's metric has a ``sample_weight`` that is not yet set."""
    return (
        reads_only_predictions(scorer)
        and "sample_weight" in signature(scorer._score_func).parameters
        and "sample_weight" not in scorer._kwargs
    )


def is_row_mean(scorer: Any) -> bool:
    """Say whether the score is a mean of one term a row, as accuracy is and AUC is not."""
    if not takes_weights(scorer) or not scorer._kwargs.get("normalize", True):
        return False
    if getattr(getattr(scorer, "_metric", None), "mean_over_rows", False):
        return True
    metric = scorer._score_func
    package = getattr(metric, "__module__", "").partition(".")[0]
    return package in ("sklearn", "skevalopt") and (
        getattr(metric, "__name__", "") in _ROW_MEANS or scorer._kwargs.get("average") == "samples"
    )
