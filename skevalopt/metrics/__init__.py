"""Drop-in replacements for scikit-learn's metrics, further metrics, and summaries that add."""

from skevalopt.metrics._areas import average_precision_score, grouped_roc_auc, roc_auc_score
from skevalopt.metrics._calibration import calibration_curve, calibration_error
from skevalopt.metrics._classification import (
    accuracy_score,
    balanced_accuracy_score,
    cohen_kappa_score,
    confusion_matrix,
    cost_sensitive_error,
    hamming_loss,
    matthews_corrcoef,
    multilabel_confusion_matrix,
    zero_one_loss,
)
from skevalopt.metrics._confusion import ConfusionMatrix
from skevalopt.metrics._curves import (
    auc,
    break_even_point,
    confusion_matrix_at_thresholds,
    cost_curve,
    det_curve,
    ks_statistic,
    precision_at_recall,
    precision_recall_curve,
    recall_at_precision,
    roc_curve,
)
from skevalopt.metrics._per_class import (
    f1_score,
    fbeta_score,
    jaccard_score,
    precision_recall_fscore_support,
    precision_score,
    recall_score,
    specificity_score,
)
from skevalopt.metrics._probability import brier_score_loss, log_loss, top_k_accuracy_score
from skevalopt.metrics._regression import (
    explained_variance_score,
    max_error,
    mean_absolute_error,
    mean_absolute_percentage_error,
    mean_squared_error,
    r2_score,
    root_mean_squared_error,
)
from skevalopt.metrics._report import classification_report
from skevalopt.metrics._row_metric import row_metric
from skevalopt.metrics._sweep import ThresholdSweep

# isort: split
# For the package's other parts. Only the names in __all__ are public.
from skevalopt.metrics._calibration import curve_of_bins
from skevalopt.metrics._catalog import CATALOG, find_metric
from skevalopt.metrics._curve_formulas import precisions, running_totals
from skevalopt.metrics._metric import Metric, parse_spelling
from skevalopt.metrics._targets import check_binary, positive_code, positive_position

__all__ = [
    "ConfusionMatrix",
    "ThresholdSweep",
    "accuracy_score",
    "auc",
    "average_precision_score",
    "balanced_accuracy_score",
    "break_even_point",
    "brier_score_loss",
    "calibration_curve",
    "calibration_error",
    "classification_report",
    "cohen_kappa_score",
    "confusion_matrix",
    "confusion_matrix_at_thresholds",
    "cost_curve",
    "cost_sensitive_error",
    "det_curve",
    "explained_variance_score",
    "f1_score",
    "fbeta_score",
    "grouped_roc_auc",
    "hamming_loss",
    "jaccard_score",
    "ks_statistic",
    "log_loss",
    "matthews_corrcoef",
    "max_error",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_squared_error",
    "multilabel_confusion_matrix",
    "precision_at_recall",
    "precision_recall_curve",
    "precision_recall_fscore_support",
    "precision_score",
    "r2_score",
    "recall_at_precision",
    "recall_score",
    "roc_auc_score",
    "roc_curve",
    "root_mean_squared_error",
    "row_metric",
    "specificity_score",
    "top_k_accuracy_score",
    "zero_one_loss",
]
