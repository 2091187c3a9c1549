"""Metrics that read the size of probabilities or margins."""

from skevalopt.metrics._probabilities import _calibration, _probability
from skevalopt.metrics._probabilities._calibration import (
    calibration_curve,
    calibration_error,
    curve_of_bins,
)
from skevalopt.metrics._probabilities._probability import (
    LABELS_DOC,
    OLD_NAME_DOC,
    bind_brier,
    bind_log_loss,
    brier_score_loss,
    check_probabilities,
    hinge_loss,
    log_loss,
    mean_loss,
    renamed_proba,
    top_k_accuracy_score,
)

ENTRIES = (
    *_probability.entries(),
    *_calibration.entries(),
)
