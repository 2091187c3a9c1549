"""The catalog's metrics of predicted classes, which a sweep can also read at each threshold."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from skevalopt.metrics import _classification as classes
from skevalopt.metrics import _likelihood_ratios as ratios
from skevalopt.metrics import _per_class, _totals
from skevalopt.metrics._counting import BOTH_CLASSES, counted
from skevalopt.metrics._metric import Metric, mean_loss_metric, mean_metric


def _label_metrics() -> Iterator[Metric]:
    right, wrong = (
        partial(counted, f, is_proportion=True) for f in (_totals.accuracy, _totals.error_rate)
    )
    yield mean_metric("accuracy", classes.accuracy_score, "label", right)
    yield mean_loss_metric("zero_one_loss", classes.zero_one_loss, "label", wrong)
    yield mean_loss_metric("error_rate", classes.zero_one_loss, "label", wrong)
    yield mean_loss_metric("hamming_loss", classes.hamming_loss, "label", wrong)
    balanced = classes.bind_balanced_accuracy
    yield Metric("balanced_accuracy", classes.balanced_accuracy_score, "label", balanced)
    correlation = partial(counted, _totals.matthews, low=-1, cancels=True, rests_on=BOTH_CLASSES)
    yield Metric("matthews_corrcoef", classes.matthews_corrcoef, "label", correlation)
    yield Metric("cohen_kappa", classes.cohen_kappa_score, "label", classes.bind_kappa)
    cost = mean_loss_metric(
        "cost_sensitive_error", classes.cost_sensitive_error, "label", classes.bind_cost
    )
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
    for function, name in (
        (ratios.positive_likelihood_ratio, "LR+"),
        (ratios.negative_likelihood_ratio, "LR-"),
    ):
        ratio = Metric(function.__name__, function, "label", partial(ratios.bind_ratio, name))
        # As in scikit-learn, a search takes a ratio that is undefined for a useless one.
        yield replace(
            ratio, greater_is_better=name == "LR+", scorer_options={"replace_undefined_by": 1.0}
        )


LABEL_METRICS = {metric.name: metric for metric in _label_metrics()}
# Each function's first entry, which has no average settled.
BY_FUNCTION = {metric.function: metric for metric in reversed(LABEL_METRICS.values())}
