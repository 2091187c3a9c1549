"""Every metric, declared once. Scorers, intervals, reports and the docs' table read this."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from inspect import signature
from typing import Any, Literal

from skevalopt import metrics
from skevalopt._base.checks import InvalidOptionError, check_option
from skevalopt.metrics import _curve_formulas, _totals
from skevalopt.metrics._calibration import error_of_bins
from skevalopt.metrics._probability import Loss, brier_sums, log_loss_sums, top_k_sums
from skevalopt.metrics._regression import error_sums, explained_share

Prediction = Literal["label", "score", "probability", "value"]
Summary = Literal["counts", "sweep", "losses", "moments", "bins", "other"]


@dataclass(frozen=True)
class Metric:
    """A named metric.

    `formula` reads the metric from its `summary`, and takes the metric's options as keywords:

    - counts: ``formula(ClassTotals)``.
    - sweep: ``formula(tp, fp)``, of the running totals; None for the two compiled areas.
    - losses: ``formula(y_true, y_pred, weights, out)`` gives weighted loss and total weight, and
      the metric is their ratio to the `power`.
    - moments: ``formula(centres, sums)``. bins: ``formula(sums)``.
    """

    name: str
    function: Callable[..., Any]
    prediction: Prediction
    summary: Summary
    formula: Any = None
    greater_is_better: bool = True
    low: float = 0.0
    high: float = 1.0
    options: Mapping[str, Any] = field(default_factory=dict)
    power: float = 1.0
    mean_over_rows: bool = False

    @property
    def scorer_name(self) -> str:
        """The name in scikit-learn's spelling, where a loss is negated."""
        return self.name if self.greater_is_better else f"neg_{self.name}"

    def accepts(self, keyword: str) -> bool:
        """Say whether the function takes this keyword argument."""
        return keyword in _keywords(self.function)

    def with_options(self, options: Mapping[str, Any]) -> "Metric":
        """Return the metric with further keyword arguments for its function."""
        for name in options:
            if not self.accepts(name):
                known = ", ".join(_keywords(self.function))
                raise InvalidOptionError(f"{self.name} has no option {name!r}; it takes {known}.")
        return replace(self, options={**self.options, **options})

    def __call__(self, y_true: Any, y_pred: Any, **arguments: Any) -> Any:
        return self.function(y_true, y_pred, **{**self.options, **arguments})


@lru_cache(maxsize=128)
def _keywords(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(name for name in list(signature(function).parameters)[2:] if name != "y_pred")


def _per_class(method: str, totals: _totals.ClassTotals, beta: float = 1.0, **options: Any) -> Any:
    averaging = _totals.Averaging(totals, negatives=method == "specificity", **options)
    return averaging.fbeta(beta) if method == "fbeta" else getattr(averaging, method)()


def _label_metrics() -> Iterator[Metric]:
    counts = partial(Metric, prediction="label", summary="counts")
    rate = partial(counts, mean_over_rows=True)
    loss = partial(rate, formula=_totals.error_rate, greater_is_better=False)
    yield rate("accuracy", metrics.accuracy_score, formula=_totals.accuracy)
    yield loss("zero_one_loss", metrics.zero_one_loss)
    yield loss("error_rate", metrics.zero_one_loss)
    yield loss("hamming_loss", metrics.hamming_loss)
    yield counts(
        "balanced_accuracy", metrics.balanced_accuracy_score, formula=_totals.balanced_accuracy
    )
    yield counts("matthews_corrcoef", metrics.matthews_corrcoef, formula=_totals.matthews, low=-1)
    yield counts("cohen_kappa", metrics.cohen_kappa_score, formula=_totals.kappa, low=-1)
    yield Metric(
        "cost_sensitive_error",
        metrics.cost_sensitive_error,
        "label",
        "other",
        greater_is_better=False,
        low=-math.inf,
        high=math.inf,
        options={"cost": None},
        mean_over_rows=True,
    )
    for name in ("precision", "recall", "specificity", "jaccard", "f1", "fbeta"):
        is_f = name in ("f1", "fbeta")
        formula = partial(_per_class, "fbeta" if is_f else name)
        binary = counts(name, getattr(metrics, f"{name}_score"), formula=formula)
        binary = binary.with_options({"beta": 1.0} if name == "fbeta" else {})
        yield binary
        for average in ("macro", "micro", "weighted", "samples", "macro_harmonic")[: 4 + is_f]:
            averaged = binary.with_options({"average": average, "pos_label": None})
            yield replace(averaged, name=f"{name}_{average}", mean_over_rows=average == "samples")


def _score_metrics() -> Iterator[Metric]:
    sweep = partial(Metric, prediction="score", summary="sweep")
    yield sweep("roc_auc", metrics.roc_auc_score)
    yield sweep("average_precision", metrics.average_precision_score)
    for name, options in (
        ("ks_statistic", {}),
        ("break_even_point", {}),
        ("precision_at_recall", {"recall": 0.9}),
        ("recall_at_precision", {"precision": 0.9}),
    ):
        formula = getattr(_curve_formulas, name)
        yield sweep(name, getattr(metrics, name), formula=formula, options=options)
    for pairing in ("ovr", "ovo"):
        for suffix, average in (("", "macro"), ("_weighted", "weighted")):
            chosen = {"multi_class": pairing, "average": average}
            name = f"roc_auc_{pairing}{suffix}"
            yield Metric(name, metrics.roc_auc_score, "probability", "sweep", options=chosen)
    yield Metric("grouped_roc_auc", metrics.grouped_roc_auc, "score", "other")
    yield Metric(
        "top_k_accuracy",
        metrics.top_k_accuracy_score,
        "score",
        "losses",
        top_k_sums,
        mean_over_rows=True,
    )


def _loss_metrics() -> Iterator[Metric]:
    loss = partial(
        Metric, summary="losses", greater_is_better=False, high=math.inf, mean_over_rows=True
    )
    yield loss("log_loss", metrics.log_loss, "probability", formula=log_loss_sums)
    yield loss("brier_score", metrics.brier_score_loss, "probability", formula=brier_sums, high=1)
    yield Metric(
        "calibration_error", metrics.calibration_error, "probability", "bins", error_of_bins, False
    )
    for name, kind, power in (
        ("mean_squared_error", Loss.SQUARED, 1.0),
        ("root_mean_squared_error", Loss.SQUARED, 0.5),
        ("mean_absolute_error", Loss.ABSOLUTE, 1.0),
        ("mean_absolute_percentage_error", Loss.RELATIVE, 1.0),
    ):
        metric = loss(name, getattr(metrics, name), "value", formula=partial(error_sums, kind))
        yield replace(metric, power=power, mean_over_rows=power == 1)
    yield loss("max_error", metrics.max_error, "value", summary="other", mean_over_rows=False)
    for name in ("r2", "explained_variance"):
        formula = partial(explained_share, count_bias=name == "r2")
        function = getattr(metrics, f"{name}_score")
        yield Metric(name, function, "value", "moments", formula, low=-math.inf)


CATALOG = {
    metric.name: metric for metric in (*_label_metrics(), *_score_metrics(), *_loss_metrics())
}


def find_metric(name: Any, argument: str = "metric") -> Metric:
    """Return the metric of this name, which carries no sign."""
    check_option(name, argument, CATALOG)
    return CATALOG[name]
