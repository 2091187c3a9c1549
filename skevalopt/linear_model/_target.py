"""The targets, the loss and the penalty of one fit, at the unit scale on which the kernels work."""

from functools import cached_property

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._kernels import batch
from skevalopt.linear_model._features import LARGEST_VALUE
from skevalopt.linear_model._losses import Location, Units
from skevalopt.linear_model._options import DEFAULT_ALPHA, Options

_STEEPEST = 100  # times the larger of y and its mean: a row's largest slope under a log link
_SWAMPED_SHARE = 0.1  # of the coefficients, lost to the penalty


class Target:
    """The kernels' objective, with these `l2` and `l1`, is the user's divided by `unit`."""

    def __init__(
        self,
        y: Floats,
        weights: Floats | None,
        n_outputs: int,
        options: Options,
        location: Location,
        mean_weight: float,
    ) -> None:
        self.weights, self.n_outputs, self.loss = weights, n_outputs, options.loss
        self.location, loss = location, options.loss
        if not location.spread > 1 / LARGEST_VALUE:
            location = location._replace(spread=1.0)
        units = loss.units(location, options.fit_intercept)
        weight_unit = 1.0 if loss.averages_by_weight else mean_weight
        natural = units.size * weight_unit * (units.gain < np.inf)
        if (options.precondition or options.alpha is None) and not 1e-300 < natural < 1e300:
            raise ValueError(
                f"The spread of y ({location.spread:.3g}), sample_weight and any epsilon give "
                f"losses of about {natural:.3g}, which float64 cannot hold; change the unit of y "
                "or of sample_weight."
            )

        # What alpha="auto" gives: the default alpha on the problem at unit scale.
        self.auto_l2 = DEFAULT_ALPHA * (1 - options.l1_ratio) * natural / units.stretch**2
        self.auto_l1 = DEFAULT_ALPHA * options.l1_ratio * natural / units.stretch
        self.alpha, self.l1_ratio = options.alpha or 0.0, options.l1_ratio
        if options.alpha is None:
            self.alpha = self.auto_l2 + self.auto_l1
            self.l1_ratio = self.auto_l1 / self.alpha
            l2, l1 = self.auto_l2, self.auto_l1
        else:
            l2, l1 = self.alpha * (1 - self.l1_ratio), self.alpha * self.l1_ratio

        self.unit, self.mean_weight = natural, mean_weight
        if not options.precondition:
            units, self.unit = Units(parameter=loss.parameter), 1.0
            self.mean_weight = mean_weight / weight_unit
        self.centre, self.stretch = units.centre, units.stretch
        self.l2 = options.penalised * l2 * units.stretch**2 / self.unit
        self.l1 = options.penalised * l1 * units.stretch / self.unit
        if not (self.l2 < np.inf and self.l1 < np.inf):
            raise ValueError(
                f"alpha={self.alpha:.3g} is too large for float64 beside the spread of y "
                f"({location.spread:.3g}) and sample_weight; lower alpha, or change their unit."
            )
        self.gain = units.gain / self.mean_weight
        self.kernel_loss = {
            "kind": batch.LOSSES[loss.kernel],
            "parameter": units.parameter,
            "gain": self.gain,
            "offset": units.offset,
            "steepest": _STEEPEST if options.precondition else np.inf,
            "caution": 0.0,
        }
        self._y, self._units = y, units

    @cached_property
    def values(self) -> Floats:
        """y at unit scale."""
        values = self._y - self._units.origin
        values /= self._units.spread
        return values

    def _mean(self, losses: Floats, rows: Array | slice = slice(None)) -> float:
        weights = 1.0 if self.weights is None else self.weights[rows]
        return float(np.mean(self.gain * weights * losses[rows]))

    def constant(self, rows: Array | None = None) -> float:
        """Return what the kernels' mean loss over these rows, or over all, leaves out."""
        terms = self._constant_terms
        return 0.0 if terms is None else self._mean(terms, slice(None) if rows is None else rows)

    @cached_property
    def _constant_terms(self) -> Floats | None:
        return self.loss.constant_terms(self.values)

    @cached_property
    def null_objective(self) -> float:
        """The objective of a model whose outputs are all zero."""
        values = self.values[:1] if self.loss.of_classes else self.values  # All classes lose alike.
        outputs = np.zeros((len(values), self.n_outputs))
        losses = batch.differentiate_outputs(self.kernel_loss, outputs, values)[0]
        return self._mean(np.broadcast_to(losses, self.values.shape)) + self.constant()

    @cached_property
    def extremity(self) -> float:
        """The largest curvature that a well-fitted row can have, over the usual one."""
        return self.loss.extremity(self.values)

    def is_swamped(self, coef: Floats, variance: Floats) -> bool:
        """Say whether the default alpha, through the unit of y alone, has shrunk the model much."""
        l2, l1 = self.l2 * self.unit / self.stretch**2, self.l1 * self.unit / self.stretch
        if self.alpha != DEFAULT_ALPHA or not (l2 > 10 * self.auto_l2 or l1 > 10 * self.auto_l1):
            return False
        # Along the coefficients themselves, the penalty's pull against the loss's.
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = abs(coef / self.stretch)
            pull = (scaled * (self.l2 * scaled + self.l1)).sum()
            hold = self.loss.settled_curvature * (scaled**2 * variance).sum()
        return bool(pull > _SWAMPED_SHARE * (pull + hold) or (l1 and variance.any() and not pull))
