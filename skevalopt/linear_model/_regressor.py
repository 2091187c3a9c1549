"""The regressor."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import column_or_1d

from skevalopt._base.arrays import Floats, as_numbers, check_finite, check_length
from skevalopt._base.checks import check_number
from skevalopt._base.randomness import RandomState
from skevalopt.linear_model._estimator import GradientDescentModel, can_stream, training_weights
from skevalopt.linear_model._features import LARGEST_VALUE, Matrix, raise_too_large
from skevalopt.linear_model._losses import Deviance, regression_losses
from skevalopt.linear_model._options import Options, check_options
from skevalopt.linear_model._problem import Problem
from skevalopt.linear_model._table import Table
from skevalopt.optim import UpdateRule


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

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        update_rule: str | UpdateRule = "auto",
        batch_size: int | str | None = "auto",
        eta0: float | str = "auto",
        precondition: bool = True,
        penalty: str | None = "l2",
        alpha: float | str = 1e-4,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 10_000,
        tol: float | None = 1e-4,
        shuffle: bool = True,
        verbose: int = 0,
        random_state: RandomState = None,
        learning_rate: str = "auto",
        power_t: float = 0.25,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: bool | int = False,
        epsilon: float = 0.1,
        quantile: float = 0.5,
        power: float = 1.5,
    ) -> None:
        self.loss = loss
        self.update_rule = update_rule
        self.batch_size = batch_size
        self.eta0 = eta0
        self.precondition = precondition
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.verbose = verbose
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.power_t = power_t
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.average = average
        self.epsilon = epsilon
        self.quantile = quantile
        self.power = power

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"power": 1.5} | state)  # Release 0.1.0 had no such parameter.

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = isinstance(
            regression_losses().get(str(self.loss)), Deviance
        )
        return tags

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. If that fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies the loss of each row.
        coef_init, intercept_init : array-like, optional
            Where the descent starts.
        """
        return self._fit(X, y, sample_weight, coef_init, intercept_init)

    @available_if(can_stream)
    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Run one epoch on these rows, going on from the current model and rule state.

        The arguments are those of :meth:`fit`.
        """
        with self._all_or_nothing() as journal:
            options = self._options(streaming=True)
            X = self._features_for(X, y, options, streaming=True)
            problem = self._problem(X, y, sample_weight, options, whole=False)
            self._partial_fit(problem, options, journal)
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
        return check_options(self, losses, streaming=streaming)

    def _problem(
        self, X: Matrix, y: Any, sample_weight: Any, options: Options, whole: bool = True
    ) -> Problem:
        targets = np.asarray(column_or_1d(as_numbers(y, "y"), warn=True), dtype=np.float64)
        check_length(len(targets), "y", X.shape[0], "X")
        if not -LARGEST_VALUE <= targets.min() <= targets.max() <= LARGEST_VALUE:
            check_finite(targets, "y")
            raise_too_large("y")
        weights = training_weights(sample_weight, len(targets))
        options.loss.check_domain(targets, weights, whole=whole)
        self._fitted_loss = self.loss
        return Problem(Table(X, weights), targets, 1)

    def _weigh(self, y: Floats, weights: Floats | None, options: Options) -> Floats | None:
        options.loss.check_domain(y, weights, whole=True)
        return weights

    def _describe_targets_as(self, other: Self) -> None:
        self._fitted_loss = other._fitted_loss
