"""Linear models fitted by gradient descent, with step sizes and stopping derived from the data."""

from skevalopt.linear_model._classifier import GradientDescentClassifier
from skevalopt.linear_model._regressor import GradientDescentRegressor

__all__ = ["GradientDescentClassifier", "GradientDescentRegressor"]
