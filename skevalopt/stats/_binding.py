"""Checks the input of an interval, and binds the metric to it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from skevalopt._base.arrays import Array, as_array, as_weights, check_length
from skevalopt._base.checks import InvalidOptionError
from skevalopt._base.factorize import encode_groups
from skevalopt._base.labels import Labels, as_class_list, as_labels, class_indices, present_codes
from skevalopt._base.warn import silenced
from skevalopt.metrics import _curve_formulas
from skevalopt.metrics._areas import group_aucs
from skevalopt.metrics._calibration import bin_sums
from skevalopt.metrics._catalog import Metric, find_metric
from skevalopt.metrics._confusion import as_costs
from skevalopt.metrics._counting import count_totals, label_pairs
from skevalopt.metrics._probability import default_positive
from skevalopt.metrics._ranking_core import as_scores, unit_scale
from skevalopt.metrics._regression import moment_sums, value_pairs
from skevalopt.metrics._sweep import binary_scores
from skevalopt.metrics._targets import as_targets, column_classes, positive_code
from skevalopt.stats._analytic import is_classical, size_sums, unit_weight_of
from skevalopt.stats._influence import loss_formula
from skevalopt.stats._statistics import CountStatistic, GroupMean, Statistic, SumStatistic
from skevalopt.stats._sweep_statistics import AreaStatistic, AveragedAreas, CurveStatistic


def as_metric(metric: str | Callable[..., float], options: dict[str, Any]) -> Metric:
    """Return a catalog metric, or wrap a callable as one without bounds or direction."""
    if "normalize" in options:
        raise InvalidOptionError("normalize is no option here: intervals are for means, not sums.")
    if not callable(metric):
        return find_metric(metric).with_options(options)
    name = f"{getattr(metric, '__name__', 'metric')}()"
    return Metric(name, metric, "value", "other", low=-np.inf, high=np.inf, options=options)


def with_range(metric: Metric, y_pred: Any) -> Metric:
    """Widen the catalog's range where the options or the number of classes call for it."""
    if metric.name == "balanced_accuracy" and metric.options.get("adjusted"):
        return replace(metric, low=-1)
    if metric.name == "brier_score":
        halved = metric.options.get("scale_by_half", "auto")
        if not halved or (isinstance(halved, str) and np.shape(y_pred)[1:] > (2,)):
            return replace(metric, high=2)
    return metric


def as_rows(values: Any) -> Any:
    """Return an array or sparse matrix, from which a resample can take rows."""
    return csr_array(values) if issparse(values) else np.asarray(values)


@dataclass
class Sample:
    """The truth, its weights and its clusters."""

    y_true: Any
    n_rows: int
    weights: Array | None
    groups: Array | None
    n_units: int

    @classmethod
    def of(cls, y_true: Any, sample_weight: Any, groups: Any, *, rescale: bool) -> "Sample":
        """With `rescale`, weights come near 1 so that no product overflows; equal ones go."""
        n_rows = count_rows(y_true, "y_true")
        weights = as_weights(sample_weight, n_rows)
        if weights is not None and rescale:
            largest = weights.max()
            equal = weights.min() == largest
            weights = None if equal else np.multiply(weights, unit_scale(largest), dtype=float)
        codes, n_units = (None, n_rows) if groups is None else encode_groups(groups, n_rows)
        if groups is not None and n_units < 2:
            raise ValueError("groups has a single group, which shows no spread; pass at least two.")
        return cls(y_true, n_rows, weights, codes, n_units)

    @property
    def plain(self) -> bool:
        return self.weights is None and self.groups is None

    def by_unit(self, values: Array) -> Array:
        """Sum one value a row within clusters. Values that are one a cluster already stay."""
        if self.groups is None or len(values) != self.n_rows:
            return values
        return np.bincount(self.groups, values, self.n_units)

    def count_units(self, weights: Array | None) -> int:
        """Return how many units have any of these weights."""
        return self.n_units if weights is None else int(np.count_nonzero(self.by_unit(weights)))

    def unit_weight(self) -> float:
        if self.plain:
            return 1.0
        weights = np.ones(self.n_rows) if self.weights is None else self.weights
        return unit_weight_of(size_sums(self.by_unit(weights)))


def count_rows(values: Any, name: str) -> int:
    """Return the number of rows without converting a column that knows it."""
    shape: Any = getattr(values, "shape", ())
    return shape[0] if shape and (shape[0] or issparse(values)) else len(as_array(values, name))


def call_metric(metric: Metric, y_true: Any, y_pred: Any, weights: Array | None) -> float:
    """Return the metric, which must be one number."""
    value = metric(y_true, y_pred, **({} if weights is None else {"sample_weight": weights}))
    if np.ndim(value):
        raise InvalidOptionError(f"metric {metric.name} gives several numbers; choose an average.")
    return float(value)


def bind(metric: Metric, sample: Sample, y_pred: Any, name: str, *, keep_rows: bool) -> Statistic:
    """Return the statistic that serves this metric and input best."""
    check_length(count_rows(y_pred, name), name, sample.n_rows)
    if metric.name == "grouped_roc_auc":
        return _bind_grouped(metric, sample, y_pred)
    if metric.summary == "sweep":
        return _bind_sweep(metric, sample, y_pred, keep_rows)
    estimate = call_metric(metric, sample.y_true, y_pred, sample.weights)
    if metric.summary == "counts" or metric.name == "cost_sensitive_error":
        return _bind_counts(metric, sample, y_pred, estimate)
    if metric.summary == "other" or (
        metric.prediction == "value" and np.size(y_pred) > sample.n_rows
    ):
        return Statistic(estimate)
    with silenced():
        return _bind_sums(metric, sample, y_pred, estimate)


def _ones(n_rows: int) -> Array:
    return np.broadcast_to(1.0, n_rows)


def _mean_of(
    metric: Metric,
    estimate: float,
    losses: Array,
    weights: Array | None,
    kind: type[SumStatistic] = SumStatistic,
) -> Statistic:
    ratio, is_rate = loss_formula(metric), metric.name == "top_k_accuracy"
    values = [losses, _ones(len(losses))]
    return kind(estimate, lambda sums: ratio(sums[0]), values, weights, is_rate=is_rate)


def _formula_options(metric: Metric, formula: Any) -> dict[str, Any]:
    known = signature(formula).parameters
    return {name: value for name, value in metric.options.items() if name in known}


def _bind_sums(metric: Metric, sample: Sample, y_pred: Any, estimate: float) -> Statistic:
    y_true, weights, out = sample.y_true, sample.weights, np.empty(sample.n_rows)
    options = _formula_options(metric, metric.formula)
    if metric.summary == "losses":
        metric.formula(y_true, y_pred, None, out, **options)
        return _mean_of(metric, estimate, out, weights)
    if metric.summary == "bins":
        bin_sums(y_true, y_pred, weights, out, **metric.options)
        truth = as_labels(y_true, "y_true")
        positives = truth.codes == default_positive(truth, metric.options.get("pos_label"))
        values = [_ones(len(out)), positives, as_array(y_pred, "y_pred").ravel().astype(float)]
        bins = out.astype(np.int64)
        return SumStatistic(estimate, metric.formula, values, weights, bins, has_influence=False)
    true, predicted, _ = value_pairs(y_true, y_pred, None)
    centres = moment_sums(true, predicted, weights)[0][:, 0]
    target = true[:, 0].astype(float)
    target, error = target - centres[0], target - predicted[:, 0] - centres[1]
    values = [_ones(len(out)), _ones(len(out)), target, error, target**2, error**2]
    formula = partial(metric.formula, centres, **options)
    return SumStatistic(estimate, lambda sums: formula(sums.reshape(3, 2, -1)), values, weights)


def _bind_counts(metric: Metric, sample: Sample, y_pred: Any, estimate: float) -> Statistic:
    true, predicted, _ = label_pairs(sample.y_true, y_pred, None)
    if metric.name == "cost_sensitive_error":
        listed = metric.options.get("labels")
        classes = count_totals(true, predicted, None).labels
        classes = classes if listed is None else as_class_list(listed, true.is_text)
        costs = as_costs(metric.options["cost"], classes)
        losses = costs[class_indices(true, classes), class_indices(predicted, classes)]
        return _mean_of(metric, estimate, losses, sample.weights)
    if not isinstance(true, Labels) or (metric.name == "cohen_kappa" and metric.options):
        return Statistic(estimate)
    return CountStatistic(metric, estimate, true, predicted, sample.weights)


def _bind_sweep(metric: Metric, sample: Sample, y_pred: Any, keep_rows: bool) -> Statistic:
    truth, options = as_targets(sample.y_true, "y_true"), metric.options
    area = "roc_auc" if metric.name.startswith("roc_auc") else metric.name
    is_vector = np.size(y_pred) == sample.n_rows
    if not (isinstance(truth, Labels) and is_vector and len(present_codes(truth)) <= 2):
        estimate = call_metric(metric, sample.y_true, y_pred, sample.weights)
        average = options.get("average", "macro")
        if is_vector or not isinstance(truth, Labels) or average == "micro":
            return Statistic(estimate)
        scores = as_scores(y_pred, "y_pred")[0]
        classes = column_classes(truth, options.get("labels"), scores.shape[1], "y_pred")
        kinds = {"pairwise": options.get("multi_class") == "ovo", "weighted": average == "weighted"}
        return AveragedAreas(area, estimate, classes, scores, sample.weights, **kinds)

    if area == "roc_auc":
        positive = int(present_codes(truth)[-1])
    else:
        positive = positive_code(truth, options.get("pos_label", None if metric.formula else 1))
    scores = binary_scores(truth, y_pred, None, "y_pred")[0]
    columns = truth.codes, positive, scores, sample.weights
    formula = metric.formula
    if _curve_formulas.is_partial(options.get("max_fpr")):
        formula = _curve_formulas.partial_auc
    statistic: Statistic
    if formula:
        statistic = CurveStatistic(partial(formula, **_formula_options(metric, formula)), columns)
    else:
        delong = is_classical(metric, plain=sample.plain)
        statistic = AreaStatistic(area, columns, keep_rows=keep_rows, delong=delong)
    _curve_formulas.defined(statistic.estimate, metric.name)
    return statistic


def _bind_grouped(metric: Metric, sample: Sample, y_pred: Any) -> Statistic:
    """The groups are the units, so the statistic's rows are groups."""
    if sample.groups is None:
        raise ValueError("grouped_roc_auc needs groups; pass each row's group.")
    arguments = {"groups": sample.groups, "sample_weight": sample.weights}
    estimate = metric(sample.y_true, y_pred, **arguments)
    areas, sizes = group_aucs(sample.y_true, y_pred, sample.groups, sample.weights)
    shares = ~np.isnan(areas) * (1.0 if metric.options.get("average") == "macro" else sizes)
    return _mean_of(metric, estimate, np.nan_to_num(areas), shares, GroupMean)
