"""A metric of predicted classes at every threshold, from the counts of one sweep."""

from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.checks import InvalidOptionError
from skevalopt._base.threads import map_chunks
from skevalopt._base.warn import silenced
from skevalopt._summaries import Rows, SumState
from skevalopt.metrics._metric import Metric

# One row for each outcome: tn, fp, fn and tp.
OUTCOMES = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1], np.int32)
# A formula's temporary arrays for this many thresholds stay in the cache.
_THRESHOLDS_AT_ONCE = 1 << 14


def outcome_counts(tp: Array, fp: Array, start: int = 0, stop: Any = None) -> Floats:
    """Return the weight of each outcome at these thresholds, from `running_totals`."""
    hits, alarms = tp[1:][start:stop], fp[1:][start:stop]
    return np.array([fp[-1] - alarms, alarms, tp[-1] - hits, hits])


def values_at_thresholds(metric: Metric, tp: Array, fp: Array) -> Floats:
    """Read the metric's formula with each threshold as a scope."""
    if metric.prediction != "label" or metric.is_multilabel:
        raise InvalidOptionError(
            f"metric {metric.title} does not read one predicted class a row; choose one that "
            "does, such as f1."
        )
    with silenced():
        metric.one_number(*OUTCOMES)  # Checks the options.
    bound: Any = metric.bind(*OUTCOMES)
    each = Rows({"truth": bound.truth, "predicted": bound.predicted}, np.arange(5))
    terms = bound.summary.sums(None, each)  # The sums are linear in the outcomes' weights.

    def read(start: int, stop: int) -> Floats:
        sums = np.einsum("cvo,ot->cvt", terms, outcome_counts(tp, fp, start, stop))
        with np.errstate(invalid="ignore", divide="ignore"):
            return bound.summary.read(SumState(sums, False), bound.formula)

    return np.concatenate(map_chunks(read, len(tp) - 1, _THRESHOLDS_AT_ONCE), dtype=float)
