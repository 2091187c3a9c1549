"""The regressor."""

from dataclasses import KW_ONLY
from functools import lru_cache
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import column_or_1d

from skevalopt._base.arrays import Floats, as_doubles, as_numbers, check_finite, check_length
from skevalopt._base.checks import check_number
from skevalopt._base.features import LARGEST_VALUE, raise_too_large
from skevalopt.linear_model._estimator import GradientDescentModel, can_stream, with_init
from skevalopt.linear_model._problem import (
    Loss,
    Options,
    Response,
    check_options,
    deviances,
    residual_losses,
)
from skevalopt.linear_model._solvers import SOLVERS


@lru_cache(maxsize=64)
def regression_losses(
    epsilon: float = 0.1, quantile: float = 0.5, power: float = 1.5
) -> dict[str, Loss]:
    """Return the losses of values, by name."""
    return residual_losses(epsilon, quantile) | deviances(power)


@with_init
class GradientDescentRegressor(RegressorMixin, GradientDescentModel):
    """Linear regression by gradient descent, which needs no scaler and no tuning to converge.

    Parameters
    ----------
    loss : str, default="squared_error"
        "squared_error" (halved), "huber", "epsilon_insensitive", "squared_epsilon_insensitive",
        "quantile", or half the deviance of "poisson", "gamma" or "tweedie". Those three have a log
        link, and divide by the sum of the weights where the others divide by the rows.
    {shared parameters}
    epsilon : float, default=0.1
        In the units of y: where "huber" turns linear, or the error that costs nothing.
    quantile : float, default=0.5
        The quantile that the "quantile" loss predicts.
    power : float from 1 to 10, default=1.5
        Under "tweedie", the variance of y grows with this power of its mean. 1 is "poisson" and 2
        is "gamma". Below 2, y may be 0.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The coefficients, in the units of X and y; under a log link, of X and the logarithm of y.
    intercept_ : ndarray of shape (1,)
        The intercept.
    {shared attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from skevalopt.linear_model import GradientDescentRegressor
    >>> X, y = load_diabetes(return_X_y=True, scaled=False)
    >>> round(GradientDescentRegressor(random_state=0).fit(X, y).score(X, y), 2)
    0.52
    """

    _fitted_loss = "squared_error"  # Its link holds until the next fit, whatever `loss` is set to.

    loss: str = "squared_error"
    _: KW_ONLY
    epsilon: float = 0.1
    quantile: float = 0.5
    power: float = 1.5

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = str(self.loss) in deviances()
        return tags

    @available_if(can_stream)
    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Run one epoch on these rows, going on from the current model and rule state.

        The arguments are those of :meth:`fit`.
        """
        with self._all_or_nothing() as log:
            self._partial_fit(X, y, sample_weight, log)
        return self

    def predict(self, X: Any) -> Floats:
        """Return the prediction for each row of X."""
        outputs = self._outputs(X)[:, 0]
        return regression_losses()[self._fitted_loss].predictions(outputs)

    def _options(self, *, streaming: bool) -> Options:
        quantile = check_number(self.quantile, "quantile", low=0, high=1)
        ends: Any = "()" if self.loss == "huber" else "[)"
        epsilon = check_number(self.epsilon, "epsilon", low=0, ends=ends)
        power = check_number(self.power, "power", low=1, high=10, ends="[]")
        losses = regression_losses(epsilon, quantile, power)
        return check_options(self, losses, SOLVERS, streaming=streaming)

    def _read_targets(
        self, y: Any, n_rows: int, weights: Floats | None, options: Options, *, streaming: bool
    ) -> Response:
        targets = as_numbers(y, "y")
        targets = as_doubles(targets if targets.ndim == 1 else column_or_1d(targets, warn=True))
        check_length(len(targets), "y", n_rows, "X")
        if not -LARGEST_VALUE <= targets.min() <= targets.max() <= LARGEST_VALUE:
            check_finite(targets, "y")
            raise_too_large("y")
        options.loss.check_domain(targets, weights, whole=not streaming)
        self._fitted_loss = self.loss
        return Response(targets, 1)

    def _has_all_targets(self, y: Floats, weights: Floats | None) -> bool:
        return bool((y if weights is None else y[weights > 0]).any())
