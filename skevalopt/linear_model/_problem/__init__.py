"""What a fit minimises: the data, the loss and the penalty. Nothing here knows how."""

from skevalopt.linear_model._problem._class_losses import CLASSIFICATION_LOSSES
from skevalopt.linear_model._problem._coordinates import (
    Coordinates,
    coordinates_for_rules,
    standard_coordinates,
)
from skevalopt.linear_model._problem._dataset import EXTREME_RATIO, Dataset, Moments, sample_rows
from skevalopt.linear_model._problem._deviances import deviances
from skevalopt.linear_model._problem._loss import Location, Loss
from skevalopt.linear_model._problem._objective import Objective, Point, evaluate_together
from skevalopt.linear_model._problem._options import LBFGS, Options, check_options
from skevalopt.linear_model._problem._penalty import Penalty, Strengths
from skevalopt.linear_model._problem._problem import Problem, pose
from skevalopt.linear_model._problem._residual_losses import residual_losses
from skevalopt.linear_model._problem._target import Response, Target
