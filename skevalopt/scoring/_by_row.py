"""Each row's own score, for a metric that is their mean."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from skevalopt._base.arrays import Floats
from skevalopt._summaries import Counts, RowLoss
from skevalopt.scoring._responses import respond
from skevalopt.scoring._scorers import Scorer


def scores_by_row(scorer: Any, estimator: Any, X: Any, y: Any) -> Floats | None:
    """Return what the scorer would give for each row alone; None if only calling it can tell."""
    if not (isinstance(scorer, Scorer) and scorer._metric.mean_over_rows):
        return None
    with suppress(ValueError, AttributeError), np.errstate(all="ignore"):
        y, y_pred, options = respond(scorer._metric, estimator, X, y, {}, {})
        metric = replace(scorer._metric, options=options)
        statistic = metric.bind(y, y_pred)
        if statistic is None:
            return None
        if not statistic.is_checked:
            metric(y, y_pred)
        if isinstance(statistic.summary, RowLoss) and not statistic.formula:
            values = np.asarray(statistic.summary.loss(statistic.truth, statistic.predicted), float)
        elif isinstance(statistic.summary, Counts):  # A mean of counts is that of hits or misses.
            values = (np.ravel(y) == np.ravel(y_pred)) == metric.greater_is_better
            values = values.astype(float)
        else:
            return None
        if np.isfinite(values).all():
            return values if metric.greater_is_better else -values
    return None
