"""Every metric, declared once. Scorers, intervals, reports and the docs' table read this."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from skevalopt._base.checks import check_option
from skevalopt.metrics import _areas as areas
from skevalopt.metrics import _calibration as calibration
from skevalopt.metrics import _classification as classes
from skevalopt.metrics import _curve_formulas, _curves, _per_class, _totals
from skevalopt.metrics import _probability as proba
from skevalopt.metrics import _regression as values
from skevalopt.metrics._counting import counted
from skevalopt.metrics._metric import Metric, parse_spelling
from skevalopt.metrics._sweep import bind_sweep

_mean = partial(Metric, mean_over_rows=True)
_loss = partial(_mean, greater_is_better=False)


def _label_metrics() -> Iterator[Metric]:
    right, wrong = (
        partial(counted, f, is_proportion=True) for f in (_totals.accuracy, _totals.error_rate)
    )
    yield _mean("accuracy", classes.accuracy_score, "label", right)
    yield _loss("zero_one_loss", classes.zero_one_loss, "label", wrong)
    yield _loss("error_rate", classes.zero_one_loss, "label", wrong)
    yield _loss("hamming_loss", classes.hamming_loss, "label", wrong)
    balanced = classes.bind_balanced_accuracy
    yield Metric("balanced_accuracy", classes.balanced_accuracy_score, "label", balanced)
    correlation = partial(counted, _totals.matthews, low=-1, cancels=True)
    yield Metric("matthews_corrcoef", classes.matthews_corrcoef, "label", correlation)
    yield Metric("cohen_kappa", classes.cohen_kappa_score, "label", classes.bind_kappa)
    cost = _loss("cost_sensitive_error", classes.cost_sensitive_error, "label", classes.bind_cost)
    yield cost.with_options({"cost": None})
    for name in ("precision", "recall", "specificity", "jaccard", "f1", "fbeta"):
        is_f = name in ("f1", "fbeta")
        binder = partial(_per_class.bind_per_class, "fbeta" if is_f else name)
        binary = Metric(name, getattr(_per_class, f"{name}_score"), "label", binder)
        binary = binary.with_options({"beta": 1.0} if name == "fbeta" else {})
        yield binary
        for average in ("macro", "micro", "weighted", "samples", "macro_harmonic")[: 4 + is_f]:
            averaged = binary.with_options({"average": average, "pos_label": None})
            yield replace(averaged, name=f"{name}_{average}", mean_over_rows=average == "samples")


def _score_metrics() -> Iterator[Metric]:
    yield Metric("roc_auc", areas.roc_auc_score, "score", areas.bind_roc_auc)
    precision = areas.average_precision_score
    yield Metric("average_precision", precision, "score", areas.bind_average_precision)
    for name, method, options in (
        ("ks_statistic", "bca", {}),  # Noise pushes it upwards, which BCa corrects.
        ("break_even_point", "percentile", {}),
        ("precision_at_recall", "percentile", {"recall": 0.9}),
        ("recall_at_precision", "percentile", {"precision": 0.9}),
    ):
        binder = partial(bind_sweep, getattr(_curve_formulas, name), method)
        yield Metric(name, getattr(_curves, name), "score", binder, options=options)
    for pairing in ("ovr", "ovo"):
        for suffix, average in (("", "macro"), ("_weighted", "weighted")):
            name, chosen = (
                f"roc_auc_{pairing}{suffix}",
                {"multi_class": pairing, "average": average},
            )
            yield Metric(name, areas.roc_auc_score, "probability", areas.bind_roc_auc, True, chosen)
    yield Metric("grouped_roc_auc", areas.grouped_roc_auc, "score", areas.bind_grouped_roc_auc)
    yield _mean("top_k_accuracy", proba.top_k_accuracy_score, "score", proba.bind_top_k)
    yield _loss("log_loss", proba.log_loss, "probability", proba.bind_log_loss)
    yield _loss("brier_score", proba.brier_score_loss, "probability", proba.bind_brier)
    gap, binned = calibration.calibration_error, calibration.bind_calibration
    yield Metric("calibration_error", gap, "probability", binned, greater_is_better=False)


def _value_metrics() -> Iterator[Metric]:
    mean_of, kinds = partial(partial, values.bind_mean_error), values.Loss
    for name, binder, is_mean in (
        ("mean_squared_error", mean_of(kinds.SQUARED), True),
        ("root_mean_squared_error", values.bind_root_mean_squared_error, False),
        ("mean_absolute_error", mean_of(kinds.ABSOLUTE), True),
        ("mean_absolute_percentage_error", mean_of(kinds.RELATIVE), True),
        ("max_error", values.bind_max_error, False),
    ):
        yield _loss(name, getattr(values, name), "value", binder, mean_over_rows=is_mean)
    for name in ("r2", "explained_variance"):
        binder = partial(values.bind_explained, name == "r2")
        yield Metric(name, getattr(values, f"{name}_score"), "value", binder)


CATALOG = {
    metric.name: metric for metric in (*_label_metrics(), *_score_metrics(), *_value_metrics())
}


def find_metric(given: Any, argument: str, known: Mapping[str, Metric] = CATALOG) -> Metric:
    """Return a metric by its name, which may carry options, or a user's own as it is."""
    if isinstance(given, Metric):
        return given
    name, options = parse_spelling(given) if isinstance(given, str) else (given, {})
    check_option(name, argument, known)
    return (
        known[name] if name == given else replace(known[name].with_options(options), spelling=given)
    )
