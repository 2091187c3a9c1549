"""The catalog's metrics of predicted classes, which a sweep can also read at each threshold."""

from skevalopt.metrics._classes import _classification, _likelihood_ratios, _per_class

_FAMILIES = _classification, _per_class, _likelihood_ratios

LABEL_METRICS = {metric.name: metric for family in _FAMILIES for metric in family.entries()}
# Each function's first entry, which has no average settled.
BY_FUNCTION = {metric.function: metric for metric in reversed(LABEL_METRICS.values())}
