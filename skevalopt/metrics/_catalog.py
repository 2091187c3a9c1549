"""Every metric, declared once. Scorers, intervals, reports and the docs' table read this."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from skevalopt._summaries import Measure, Statistic
from skevalopt.metrics import _areas as areas
from skevalopt.metrics import _calibration as calibration
from skevalopt.metrics import _curve_formulas, _curves, _explained, _label_ranking, _lists
from skevalopt.metrics import _probability as proba
from skevalopt.metrics import _regression as values
from skevalopt.metrics._label_catalog import LABEL_METRICS
from skevalopt.metrics._metric import Metric, look_up, mean_loss_metric, mean_metric
from skevalopt.metrics._sweep import bind_sweep
from skevalopt.metrics._value_losses import ABSOLUTE, RELATIVE, SQUARED, SQUARED_LOG, deviance


def _bind_ks(y_true: Any, y_score: Any, **options: Any) -> Statistic:
    # Noise pushes it upwards, which BCa corrects unless it is near 0.
    bound = bind_sweep(_curve_formulas.ks_statistic, "bca", y_true, y_score, **options)
    return replace(bound, excess=_curve_formulas.ks_excess)


def _bind_lift(y_true: Any, y_score: Any, share: float, **options: Any) -> Statistic:
    bound = bind_sweep(
        _curve_formulas.lift_at, "percentile", y_true, y_score, share=share, **options
    )
    return replace(bound, high=1 / share)


def _score_metrics() -> Iterator[Metric]:
    yield Metric("roc_auc", areas.roc_auc_score, "score", areas.bind_roc_auc)
    precision = areas.average_precision_score
    yield Metric("average_precision", precision, "score", areas.bind_average_precision)
    yield Metric("ks_statistic", _curves.ks_statistic, "score", _bind_ks)
    for name, options in (
        ("break_even_point", {}),
        ("precision_at_recall", {"recall": 0.9}),
        ("recall_at_precision", {"precision": 0.9}),
        ("recall_at_fpr", {"fpr": 0.01}),
    ):
        binder = partial(bind_sweep, getattr(_curve_formulas, name), "percentile")
        yield Metric(name, getattr(_curves, name), "score", binder, options=options)
    yield Metric("lift_at", _curves.lift_at, "score", _bind_lift, options={"share": 0.1})
    for pairing in ("ovr", "ovo"):
        for suffix, average in (("", "macro"), ("_weighted", "weighted")):
            name, chosen = (
                f"roc_auc_{pairing}{suffix}",
                {"multi_class": pairing, "average": average},
            )
            yield Metric(name, areas.roc_auc_score, "probability", areas.bind_roc_auc, True, chosen)
    yield Metric("grouped_roc_auc", areas.grouped_roc_auc, "score", areas.bind_grouped_roc_auc)
    yield mean_metric("top_k_accuracy", proba.top_k_accuracy_score, "score", proba.bind_top_k)
    yield mean_loss_metric("log_loss", proba.log_loss, "probability", proba.bind_log_loss)
    yield mean_loss_metric("brier_score", proba.brier_score_loss, "probability", proba.bind_brier)
    gap, binned = calibration.calibration_error, calibration.bind_calibration
    yield Metric("calibration_error", gap, "probability", binned, False, of_top_class=True)
    yield mean_loss_metric("hinge_loss", proba.hinge_loss, "margin", proba.bind_hinge)
    for name in ("d2_log_loss", "d2_brier"):
        function, binder = (getattr(_explained, x) for x in (f"{name}_score", f"bind_{name}"))
        yield Metric(f"{name}_score", function, "probability", binder)


def _ranking_metrics() -> Iterator[Metric]:
    yield Metric("grouped_ndcg", _lists.grouped_ndcg, "ranking", _lists.bind_ndcg)
    for name, measure, options in (
        ("grouped_average_precision", Measure.AVERAGE_PRECISION, {}),
        ("grouped_reciprocal_rank", Measure.RECIPROCAL_RANK, {}),
        ("grouped_precision", Measure.HITS, {"k": 10}),
        ("grouped_recall", Measure.RECALL, {"k": 10}),
    ):
        binder = partial(_lists.bind_lists, measure)
        yield Metric(name, getattr(_lists, name), "ranking", binder, options=options)
    rows = _label_ranking
    of_rows: Any
    for of_rows, function, bind in (
        (mean_metric, rows.dcg_score, rows.bind_dcg),
        (mean_metric, rows.ndcg_score, rows.bind_ndcg),
        (mean_metric, rows.label_ranking_average_precision_score, rows.bind_label_precision),
        (mean_loss_metric, rows.label_ranking_loss, rows.bind_wrong_pairs),
        (mean_loss_metric, rows.coverage_error, rows.bind_coverage),
    ):
        name = function.__name__.removesuffix("_score")
        yield of_rows(name, function, "ranking", bind, needs_matrices=True)


def _value_metrics() -> Iterator[Metric]:
    binder: Any
    for name, binder in (
        ("mean_squared_error", SQUARED.bind),
        ("root_mean_squared_error", values.bind_root_mean_squared_error),
        ("mean_absolute_error", ABSOLUTE.bind),
        ("mean_absolute_percentage_error", RELATIVE.bind),
        ("median_absolute_error", values.bind_median_error),
        ("max_error", values.bind_max_error),
        ("mean_squared_log_error", SQUARED_LOG.bind),
        ("root_mean_squared_log_error", partial(SQUARED_LOG.bind, formula=np.sqrt)),
        ("mean_pinball_loss", values.bind_pinball),
        ("mean_poisson_deviance", deviance(1).bind),
        ("mean_gamma_deviance", deviance(2).bind),
        ("mean_tweedie_deviance", values.bind_deviance),
    ):
        is_mean = name.startswith("mean_")
        yield mean_loss_metric(name, getattr(values, name), "value", binder, mean_over_rows=is_mean)
    for name in ("r2", "explained_variance"):
        binder = partial(values.bind_explained, name == "r2")
        yield Metric(name, getattr(values, f"{name}_score"), "value", binder)
    for name, binder in (
        ("d2_absolute_error_score", _explained.bind_d2_pinball),
        ("d2_pinball_score", _explained.bind_d2_pinball),
        ("d2_tweedie_score", _explained.bind_d2_tweedie),
    ):
        yield Metric(name, getattr(_explained, name), "value", binder)


CATALOG = LABEL_METRICS | {
    metric.name: metric for metric in (*_score_metrics(), *_ranking_metrics(), *_value_metrics())
}


def find_metric(given: Any, argument: str, known: Mapping[str, Metric] = CATALOG) -> Metric:
    """Return a metric by its name, which may carry options, or a user's own as it is."""
    return look_up(given, argument, known)
