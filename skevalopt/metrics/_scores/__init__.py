"""Metrics that read the order of scores: areas, curves and operating points."""

from skevalopt.metrics._scores import _areas, _curves
from skevalopt.metrics._scores._areas import average_precision_score, grouped_roc_auc, roc_auc_score
from skevalopt.metrics._scores._at_thresholds import metric_at_thresholds
from skevalopt.metrics._scores._curve_formulas import precisions, running_totals
from skevalopt.metrics._scores._curves import (
    auc,
    break_even_point,
    confusion_matrix_at_thresholds,
    cost_curve,
    det_curve,
    ks_statistic,
    lift_at,
    precision_at_recall,
    precision_recall_curve,
    recall_at_fpr,
    recall_at_precision,
    roc_curve,
)
from skevalopt.metrics._scores._sweep import ThresholdSweep

ENTRIES = (
    *_areas.entries(),
    *_curves.entries(),
)
