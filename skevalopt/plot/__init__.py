"""Figures of the package's results. matplotlib is imported only when one is drawn."""

from skevalopt.plot._calibration import plot_calibration
from skevalopt.plot._comparisons import plot_critical_difference, plot_intervals
from skevalopt.plot._confusion import plot_confusion_matrix
from skevalopt.plot._curves import (
    plot_cost_curve,
    plot_gain,
    plot_precision_recall,
    plot_roc,
    plot_threshold_metrics,
)
from skevalopt.plot._path import plot_path
from skevalopt.plot._search import plot_search
from skevalopt.plot._training import plot_bias_variance, plot_loss_curves

__all__ = [
    "plot_bias_variance",
    "plot_calibration",
    "plot_confusion_matrix",
    "plot_cost_curve",
    "plot_critical_difference",
    "plot_gain",
    "plot_intervals",
    "plot_loss_curves",
    "plot_path",
    "plot_precision_recall",
    "plot_roc",
    "plot_search",
    "plot_threshold_metrics",
]
