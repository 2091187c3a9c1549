"""Linear models whose penalty, solver, step sizes and stopping are derived from the data."""

from skevalopt.linear_model._classifier import GradientDescentClassifier
from skevalopt.linear_model._path import RegularizationPath
from skevalopt.linear_model._regressor import GradientDescentRegressor

# isort: split
# For the package's other parts. Only the names in __all__ are public.
from skevalopt.linear_model._leave_one_out import leave_one_out
from skevalopt.linear_model._regressor import scorer_behind_score
from skevalopt.linear_model._together import (
    can_fit_together,
    fit_together,
    read_together,
    splits_at_once,
)

__all__ = ["GradientDescentClassifier", "GradientDescentRegressor", "RegularizationPath"]
