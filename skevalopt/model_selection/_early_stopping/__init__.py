"""Early stopping of boosters, on validation rows that each fit sets aside for itself."""

from skevalopt.model_selection._early_stopping._estimator import EarlyStopping
