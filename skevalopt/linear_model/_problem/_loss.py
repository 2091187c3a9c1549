"""What a fit needs to know of a loss. Its values and slopes are in ``_kernels/margins.pxd``."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from skevalopt._base.arrays import Floats


class Location(NamedTuple):
    """Where the targets of all the rows so far lie."""

    centre: float = 0.0  # the usual y or, for a loss that keeps its offsets, the usual offset
    spread: float = 0.0  # the usual size of y about its centre
    shares: Floats | None = None  # of the classes


class Units(NamedTuple):
    """How a loss is brought to unit scale. The kernels read y as ``(y - origin) / spread``."""

    origin: float = 0.0
    spread: float = 1.0
    centre: float = 0.0  # the user's output is centre + stretch * the kernel's
    stretch: float = 1.0
    size: float = 1.0  # the user's loss is size * the kernel's
    gain: float = 1.0  # what the kernel multiplies its formula by
    parameter: float = 0.0
    offset: float = 0.0  # added to every output


class Sample(NamedTuple):
    """The rows that move a location."""

    y: Floats
    weights: Floats | None
    offsets: Floats | None
    n_outputs: int
    share: float  # of the weight of all the rows so far
    n_seen: int  # those rows


class DualForm(NamedTuple):
    """A row's loss, as ``_kernels/dual.pyx`` describes it. Arrays have a number for each row."""

    centre: Floats
    low: Floats | float
    high: Floats | float
    width: float = 0.0
    softness: float = 0.0
    is_logistic: bool = False


@dataclass(frozen=True)
class Loss:
    """A loss at unit scale, where y and the outputs are about 1 in size."""

    kernel: str  # its name in the kernels
    curvature: float  # the largest second derivative; for a kink or a log link, a stand-in
    settled_curvature: float  # a guess at its mean near the optimum, to weigh the penalty against
    slope: float  # the usual size of the first derivative
    parameter: float = 0.0
    smooth: bool = True  # The first derivative has no jumps.
    piecewise: bool = False  # The second derivative has jumps.
    is_quadratic: bool = False  # The curvature is the same for every model.
    is_convex: bool = True
    can_separate: bool = False  # A row's loss may fall for ever as its output grows.
    dual_epochs: float = 20  # that a kink costs on sparse rows, for each unit of a row's length
    competes: bool = False  # With several outputs, adding one number to all changes nothing.

    of_classes: ClassVar[bool] = False
    has_dual: ClassVar[bool] = True
    averages_by_weight: ClassVar[bool] = False  # Its mean divides by the weight, not by the rows.
    # The intercept of a stream follows the best constant, which its first chunks can miss by more
    # than steps would ever make up.
    follows_base_rate: ClassVar[bool] = False

    def check_domain(self, y: Floats, weights: Floats | None, *, whole: bool) -> None:
        """Refuse targets for which the loss has no value or, if they are all, no minimum."""

    def absorb(self, y: Floats, offsets: Floats) -> tuple[Floats, Floats | None]:
        """Return the targets, and the offsets that cannot be folded into them."""
        return y, offsets

    def predictions(self, outputs: Floats) -> Floats:
        """Apply the inverse of the link."""
        return outputs

    def locate(self, sample: Sample, centred: bool, earlier: Location) -> Location:
        """Move an earlier location towards that of the sample."""
        raise NotImplementedError

    def units(self, location: Location, centred: bool) -> Units:
        """Return the units for targets at this location, whose spread is above zero."""
        raise NotImplementedError

    def best_constant(self, location: Location) -> Floats | float | None:
        """Return the best intercepts beside zero coefficients, if the location knows them."""
        return location.centre

    def dual_form(self, targets: Floats, offsets: Floats | float, parameter: float) -> DualForm:
        """Return the loss of one output, if it `has_dual`. A class's target is its sign."""
        raise NotImplementedError

    def raw_shape(self, null_loss: float) -> tuple[float, float]:
        """Return `curvature` and `slope` for unscaled targets, whose loss at 0 is `null_loss`."""
        return self.curvature, self.slope

    def constant_terms(self, targets: Floats) -> Floats | None:
        """Return the part of each row's loss that no model changes, which the kernels leave out."""
        return None

    def extremity(self, targets: Floats) -> float:
        """Return how many times the usual curvature the largest target alone can cause."""
        return 1.0


def weighted_mean(values: Floats, weights: Floats | None) -> float:
    """Return the mean. It uses no BLAS, whose threads would change its rounding."""
    if weights is None:
        return float(values.sum() / len(values))
    relative = weights / weights.max()
    return float(np.einsum("i,i", values, relative) / relative.sum())
