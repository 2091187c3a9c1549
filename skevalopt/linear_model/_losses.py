"""The losses: each one's link, domain, curvature, scaling with y and best constant.

Their values and slopes are in ``_kernels/margins.pxd``.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import xlogy

from skevalopt._base.arrays import Floats
from skevalopt.linear_model._table import sample_rows

_TARGET_SAMPLE = 4096


class Location(NamedTuple):
    """The usual value of y, and the usual distance from it."""

    centre: float = 0.0
    spread: float = 0.0


class Units(NamedTuple):
    """How a loss is brought to unit scale. The kernels read y as ``(y - origin) / spread``."""

    origin: float = 0.0
    spread: float = 1.0
    centre: float = 0.0  # the user's output is centre + stretch * the kernel's
    stretch: float = 1.0
    size: float = 1.0  # the user's loss is size * the kernel's
    gain: float = 1.0  # what the kernel multiplies its formula by
    parameter: float = 0.0
    offset: float = 0.0


@dataclass(frozen=True)
class Loss:
    """A loss at unit scale, where y and the outputs are about 1 in size."""

    kernel: str  # its name in the kernels
    curvature: float  # the largest second derivative; for a kink or a log link, a stand-in
    settled_curvature: float  # a guess at its mean near the optimum, to weigh the penalty against
    slope: float  # the usual size of the first derivative
    smooth: bool = True  # the first derivative has no jumps, as L-BFGS needs
    parameter: float = 0.0

    of_classes: ClassVar[bool] = False
    averages_by_weight: ClassVar[bool] = False  # its mean divides by the weight, not by the rows

    @property
    def is_quadratic(self) -> bool:
        """Whether the curvature is the same for every model."""
        return self.kernel == "squared_error"

    @property
    def is_convex(self) -> bool:
        return not (self.kernel == "tweedie" and self.parameter > 2)

    def is_softmax(self, n_outputs: int) -> bool:
        """Say whether the outputs compete, so that adding one number to all changes nothing."""
        return self.kernel == "log_loss" and n_outputs > 1

    def check_domain(self, y: Floats, weights: Floats | None, *, whole: bool) -> None:
        """Refuse targets for which the loss has no value or, if they are all, no minimum."""

    def predictions(self, outputs: Floats) -> Floats:
        """Apply the inverse of the link."""
        return outputs

    def locate(
        self, y: Floats, weights: Floats | None, centred: bool, earlier: Location, share: float
    ) -> Location:
        """Move an earlier location towards that of y, which is `share` of all the data."""
        return Location(0.0, 1.0)

    def units(self, location: Location, centred: bool) -> Units:
        """Return the units for targets at this location, whose spread is above zero."""
        return Units()

    def drift(self, earlier: Location, location: Location) -> float:
        """Return how far a stream's intercept moves by itself when its location does."""
        return 0.0

    def raw_shape(self, null_loss: float) -> tuple[float, float]:
        """Return `curvature` and `slope` for unscaled targets, whose loss at 0 is `null_loss`."""
        return self.curvature, self.slope

    def constant_terms(self, targets: Floats) -> Floats | None:
        """Return the part of each row's loss that no model changes, which the kernels leave out."""
        return None

    def extremity(self, targets: Floats) -> float:
        """Return how many times the usual curvature the largest target alone can cause."""
        return 1.0

    def best_outputs(self, targets: Floats, weights: Floats | None, n_outputs: int) -> Floats:
        """Return the best constant outputs at unit scale. Centring has moved most to zero."""
        return np.zeros(n_outputs)


class SquaredLoss(Loss):
    """A loss that grows with the square of the residual."""

    def locate(
        self, y: Floats, weights: Floats | None, centred: bool, earlier: Location, share: float
    ) -> Location:
        centre, spread = earlier
        if centred:
            move = share * (weighted_mean(y, weights) - centre)
            centre, spread = centre + move, float(np.hypot(spread, move))
        deviations = y - centre
        mean_square = weighted_mean(np.square(deviations, out=deviations), weights)
        return Location(centre, float(np.sqrt((1 - share) * spread**2 + share * mean_square)))

    def units(self, location: Location, centred: bool) -> Units:
        centre, spread = location
        return Units(centre, spread, centre, spread, spread**2, parameter=self.parameter / spread)

    def raw_shape(self, null_loss: float) -> tuple[float, float]:
        return self.curvature, (2 * self.curvature * null_loss) ** 0.5


class LinearLoss(Loss):
    """A loss that grows with the residual itself. It is chosen for targets with outliers."""

    @property
    def level(self) -> float:
        """The quantile of y that is the best constant."""
        return 0.5

    def locate(
        self, y: Floats, weights: Floats | None, centred: bool, earlier: Location, share: float
    ) -> Location:
        centre, spread = earlier
        sample = y[sample_rows(len(y), weights, _TARGET_SAMPLE)]
        if centred:
            centre += share * (float(np.quantile(sample, self.level)) - centre)
        distances = abs(sample - centre)
        usual = np.median(distances[distances > 0]) if distances.any() else abs(y - centre).mean()
        # For normal targets, 1.5 median distances are one standard deviation.
        return Location(centre, spread + share * (1.5 * float(usual) - spread))

    def units(self, location: Location, centred: bool) -> Units:
        centre, spread = location
        return Units(centre, spread, centre, spread, spread, parameter=self.parameter / spread)

    def raw_shape(self, null_loss: float) -> tuple[float, float]:
        return self.slope**2 / null_loss, self.slope


class QuantileLoss(LinearLoss):
    @property
    def level(self) -> float:
        return self.parameter

    def units(self, location: Location, centred: bool) -> Units:
        return super().units(location, centred)._replace(parameter=self.parameter)


class HuberLoss(LinearLoss):
    def units(self, location: Location, centred: bool) -> Units:
        units = super().units(location, centred)
        # The slope stops growing at epsilon. One that has underflowed is refused by its size.
        slope = min(units.parameter, 1) or 5e-324
        return units._replace(size=location.spread**2 * slope, gain=1 / slope)

    raw_shape = SquaredLoss.raw_shape


class Deviance(Loss):
    """Half the Tweedie deviance, whose power is `parameter`, under a log link."""

    averages_by_weight = True

    def check_domain(self, y: Floats, weights: Floats | None, *, whole: bool) -> None:
        allows_zero = self.parameter < 2
        if (outside := y < 0 if allows_zero else y <= 0).any():
            row = int(outside.argmax())
            remedy = "loss='squared_error'" if y[row] else "loss='tweedie' with a power below 2"
            raise ValueError(
                f"y is {y[row]:g} at row {row}, but this loss needs y "
                f"{'of at least' if allows_zero else 'above'} 0; remove such rows, or use {remedy}."
            )
        if whole and not (y if weights is None else y[weights > 0]).any():
            raise ValueError(
                "y is 0 in every row that has weight, and a log link cannot predict 0; "
                "include rows in which y is above 0."
            )

    def predictions(self, outputs: Floats) -> Floats:
        return np.exp(outputs)

    def locate(
        self, y: Floats, weights: Floats | None, centred: bool, earlier: Location, share: float
    ) -> Location:
        return Location(0.0, earlier.spread + share * (weighted_mean(y, weights) - earlier.spread))

    def units(self, location: Location, centred: bool) -> Units:
        log_mean = float(np.log(location.spread))
        with np.errstate(over="ignore"):
            size = float(np.exp((2 - self.parameter) * log_mean))
        return Units(
            spread=location.spread,
            centre=log_mean if centred else 0.0,
            size=size,
            parameter=self.parameter,
            offset=0.0 if centred else -log_mean,
        )

    def drift(self, earlier: Location, location: Location) -> float:
        # The first chunks of rare claims can miss the mean by more than steps would ever make up.
        return float(np.log(location.spread or 1.0) - np.log(earlier.spread or 1.0))

    def raw_shape(self, null_loss: float) -> tuple[float, float]:
        return self.curvature * max(null_loss, 1), self.slope * max(null_loss, 1)

    def extremity(self, targets: Floats) -> float:
        return float(targets.max() / np.median(targets[targets > 0]))

    def constant_terms(self, targets: Floats) -> Floats:
        power = self.parameter
        if power == 1:
            return xlogy(targets, targets) - targets
        if power == 2:
            return -np.log(targets) - 1
        return targets ** (2 - power) / ((1 - power) * (2 - power))


class ClassLoss(Loss):
    """A loss of the margins of classes, which y gives by number."""

    of_classes = True

    def best_outputs(self, targets: Floats, weights: Floats | None, n_outputs: int) -> Floats:
        totals = np.bincount(targets.astype(np.intp), weights, max(n_outputs, 2))
        shares = np.maximum(totals / totals.sum(), 1e-12)  # A class may have no weight.
        if self.kernel != "log_loss":
            return 2 * shares[-n_outputs:] - 1
        return np.log(shares) if n_outputs > 1 else np.log(shares[1:] / shares[0])


def weighted_mean(values: Floats, weights: Floats | None) -> float:
    """Return the mean, with weights of any size."""
    return float(np.average(values, weights=None if weights is None else weights / weights.max()))


CLASSIFICATION_LOSSES: dict[str, Loss] = {
    "log_loss": ClassLoss("log_loss", 0.25, 0.02, 0.5),
    "hinge": ClassLoss("hinge", 1.0, 0.1, 1.0, smooth=False),
    "squared_hinge": ClassLoss("squared_hinge", 2.0, 0.1, 2.0),
    "modified_huber": ClassLoss("modified_huber", 2.0, 0.1, 2.0),
}


def regression_losses(
    epsilon: float = 0.1, quantile: float = 0.5, power: float = 1.5
) -> dict[str, Loss]:
    """Return the losses of values, by name."""
    return {
        "squared_error": SquaredLoss("squared_error", 1.0, 1.0, 1.0),
        "huber": HuberLoss("huber", 1.0, 1.0, 1.0, parameter=epsilon),
        "epsilon_insensitive": LinearLoss("epsilon_insensitive", 1.0, 1.0, 1.0, False, epsilon),
        "squared_epsilon_insensitive": SquaredLoss(
            "squared_epsilon_insensitive", 2.0, 2.0, 2.0, parameter=epsilon
        ),
        "quantile": QuantileLoss("quantile", 0.5, 0.5, 0.5, False, quantile),
        "poisson": Deviance("tweedie", 4.0, 1.0, 1.0, parameter=1.0),
        "gamma": Deviance("tweedie", 4.0, 1.0, 1.0, parameter=2.0),
        "tweedie": Deviance("tweedie", 4.0, 1.0, 1.0, parameter=power),
    }
