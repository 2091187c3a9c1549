"""What the choice of coordinates and step sizes must know about each loss."""

from typing import NamedTuple


class LossShape(NamedTuple):
    degree: int  # scaling y by s scales the loss by s ** degree; 0 for classes
    curvature: float  # the largest second derivative; for a kink, a stand-in at unit scale
    settled_curvature: float  # a guess at its mean near the optimum, to weigh the penalty against
    slope: float  # the usual size of the first derivative at unit scale
    robust: bool = False  # its slope is bounded


LOSSES = {
    "squared_error": LossShape(2, 1.0, 1.0, 1.0),
    "huber": LossShape(2, 1.0, 1.0, 1.0, robust=True),
    "epsilon_insensitive": LossShape(1, 1.0, 1.0, 1.0, robust=True),
    "squared_epsilon_insensitive": LossShape(2, 2.0, 2.0, 2.0),
    "quantile": LossShape(1, 0.5, 0.5, 0.5, robust=True),
    "log_loss": LossShape(0, 0.25, 0.02, 0.5),
    "hinge": LossShape(0, 1.0, 0.1, 1.0),
    "squared_hinge": LossShape(0, 2.0, 0.1, 2.0),
    "modified_huber": LossShape(0, 2.0, 0.1, 2.0),
}
REGRESSION_LOSSES = tuple(name for name, shape in LOSSES.items() if shape.degree)
CLASSIFICATION_LOSSES = tuple(name for name, shape in LOSSES.items() if not shape.degree)
