"""Every metric, from the entries beside its function. Scorers, intervals and reports read this."""

from collections.abc import Mapping
from typing import Any

from skevalopt.metrics import _explained, _probabilities, _rankings, _scores, _values
from skevalopt.metrics._classes import LABEL_METRICS
from skevalopt.metrics._metric import Metric, look_up

_OTHERS = *_scores.ENTRIES, *_probabilities.ENTRIES, *_rankings.ENTRIES, *_values.ENTRIES

CATALOG = LABEL_METRICS | {metric.name: metric for metric in (*_OTHERS, *_explained.entries())}


def find_metric(given: Any, argument: str, known: Mapping[str, Metric] = CATALOG) -> Metric:
    """Return a metric by its name, which may carry options, or a user's own as it is."""
    return look_up(given, argument, known)
