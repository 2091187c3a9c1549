"""What the regressor and the classifier share: fitting, and the linear outputs."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import cleandoc
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skevalopt._base.arrays import Array, Floats, as_finite_floats, as_weights
from skevalopt.linear_model._features import Matrix, as_features, check_values, linear_outputs
from skevalopt.linear_model._options import Options
from skevalopt.linear_model._schedules import Outcome, descend
from skevalopt.linear_model._trainer import Memory, Model, Problem, Trainer
from skevalopt.linear_model._validation import hold_out

SHARED_PARAMETERS = """update_rule : str or UpdateRule, default="adam"
        "sgd", "momentum", "nesterov", "adagrad", "adadelta", "rmsprop", "adam", or a rule of
        :mod:`skevalopt.optim`, whose settings a search can tune (``update_rule__beta1``).
    batch_size : int, None or "auto", default="auto"
        Rows a step: 1 is stochastic descent, None is all rows.
    eta0 : float or "auto", default="auto"
        The first step size, in the coordinates of the descent. "auto" derives it from the data.
    precondition : bool, default=True
        Descend on centred, scaled and, where it pays, decorrelated data. The objective and the
        units of `coef_` stay the same. False is the textbook rule on the raw data, from zero.
    penalty : {"l2", "l1", "elasticnet", None}, default="l2"
        The penalty on `coef_`: half its squared length, its absolute sum, a mix, or none.
    alpha : float, default=0.0001
        The objective is the mean loss plus `alpha` times the penalty.
    l1_ratio : float, default=0.15
        The share of L1 in "elasticnet".
    fit_intercept : bool, default=True
        Whether to fit an intercept. It is never penalised.
    max_iter : int, default=10000
        The most epochs that `fit` runs.
    tol : float or None
        Stop when the objective, in the coordinates of the descent, gains less than this: by
        default 0.0001 for values and 0.0005 for classes. None runs exactly `max_iter` epochs.
    shuffle : bool, default=True
        Whether each epoch reads the rows in a new order.
    verbose : int, default=0
        Above 0, print the objective of each epoch.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the order of the rows and the validation split.
    learning_rate : {"auto", "constant", "invscaling", "adaptive", "optimal"}, default="auto"
        The schedule. "auto" lowers the step size to zero in cycles of doubling length.
        "invscaling" is ``eta0 / t ** power_t`` at step t. "adaptive" divides it by 5 at each
        plateau. "optimal" is ``1 / (1 / eta0 + alpha * (t - 1))``.
    power_t : float, default=0.25
        The exponent of "invscaling".
    early_stopping : bool, default=False
        Hold rows out, stop when their score no longer gains `tol`, and keep the best epoch.
    validation_fraction : float, default=0.1
        The share of rows that `early_stopping` holds out.
    n_iter_no_change : int, default=5
        The epochs without a gain that make a plateau. The "auto" cycles do not use it.
    warm_start : bool, default=False
        Start `fit` from the fitted coefficients.
    average : bool or int, default=False
        Return the mean of the coefficients over the steps; with an integer, over the steps from
        that many rows on."""

SHARED_ATTRIBUTES = """n_iter_ : int
        The epochs of the last call.
    t_ : float
        The number of steps taken, plus 1.
    loss_curve_ : list of float
        For each epoch, the mean loss that the rows had when they were read, plus the penalty.
    validation_scores_ : list of float or None
        With `early_stopping`, the score of the held-out rows after each epoch.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str
        Their names, if X had any."""


class GradientDescentModel(BaseEstimator):
    """A linear model fitted by gradient descent. Subclasses supply the targets."""

    coef_: Floats
    intercept_: Floats
    loss_curve_: list[float]
    _memory: Memory

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__doc__:  # Python 3.13 and later strip a docstring's indent, so all parts lose it.
            cls.__doc__ = (
                cleandoc(cls.__doc__)
                .replace("{shared parameters}", cleandoc(SHARED_PARAMETERS))
                .replace("{shared attributes}", cleandoc(SHARED_ATTRIBUTES))
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Put the earlier fit back if the block fails or is interrupted."""
        before = vars(self).copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _features_for(self, X: Any, y: Any, options: Options, *, streaming: bool) -> Matrix:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if streaming and options.early_stopping:
            raise ValueError("partial_fit holds no rows out; set early_stopping=False.")
        return as_features(self, X, reset=not (streaming and hasattr(self, "coef_")))

    def _fit(
        self,
        problem: Problem,
        options: Options,
        coef_init: ArrayLike | None,
        intercept_init: ArrayLike | None,
    ) -> None:
        start = self._start(problem, options.warm_start, coef_init, intercept_init)
        rows, validate = hold_out(problem, options) if options.early_stopping else (None, None)
        trainer = Trainer(problem, options, rows=rows, start=start)
        outcome = descend(trainer, validate)
        self._keep(trainer, outcome, [])
        if outcome.extreme_column is not None:
            column = outcome.extreme_column
            name = (
                repr(self.feature_names_in_[column])
                if hasattr(self, "feature_names_in_")
                else column
            )
            message = (
                f"{type(self).__name__} may have stopped short of the optimum: column {name} of X "
                "has extreme values, which stall descent. Clip them, or transform the columns, "
                "as with sklearn.preprocessing.QuantileTransformer."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        elif not outcome.converged:
            remedy = "" if options.precondition else ", or set precondition=True"
            message = (
                f"{type(self).__name__} had not converged after max_iter={options.max_iter} "
                f"epochs. Raise max_iter or tol{remedy}."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        elif (
            not (options.average_from or options.early_stopping) and trainer.is_worse_than_nothing()
        ):
            message = (
                f"{type(self).__name__} ended with a higher loss than it began with. Lower eta0, "
                "or use eta0='auto' with learning_rate='auto' and precondition=True."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _partial_fit(self, problem: Problem, options: Options) -> None:
        start = self._start(problem, True, None, None)
        memory = getattr(self, "_memory", None)
        trainer = Trainer(problem, options, start=start, memory=memory, streaming=True)
        self._keep(trainer, descend(trainer, None), getattr(self, "loss_curve_", []))

    def _start(
        self, problem: Problem, warm: bool, coef: ArrayLike | None, intercept: ArrayLike | None
    ) -> Model | None:
        names = "coef_init", "intercept_init"
        if warm and hasattr(self, "coef_") and coef is None and intercept is None:
            coef, intercept = self.coef_, self.intercept_
            names = "With warm_start, coef_", "With warm_start, intercept_"
        if coef is None and intercept is None:
            return None
        shape = problem.n_outputs, problem.X.shape[1]
        return _as_start(coef, names[0], shape), _as_start(intercept, names[1], shape[:1])

    def _keep(self, trainer: Trainer, outcome: Outcome, curve: list[float]) -> None:
        coef, intercept = outcome.model
        memory = trainer.memory()
        self.coef_ = coef if hasattr(self, "classes_") else coef[0]
        self.intercept_ = intercept
        self.n_iter_ = len(trainer.curve)
        self.t_ = trainer.counts["steps"] + 1.0
        self.validation_scores_ = outcome.validation_scores
        self._memory = memory
        # In place: a copy for each call would make a long stream quadratic.
        curve.extend(objective * trainer.coordinates.unit for objective in trainer.curve)
        self.loss_curve_ = curve

    def _outputs(self, X: Any) -> Floats:
        check_is_fitted(self)
        X = as_features(self, X, reset=False, order=None)
        with np.errstate(invalid="ignore", over="ignore"):
            outputs = linear_outputs(X, (np.atleast_2d(self.coef_), self.intercept_))
            # BLAS may skip a column whose coefficient is zero, and its NaN with it.
            if not (np.isfinite(outputs.sum()) and np.all(self.coef_)):
                check_values(X)
        return outputs


def training_weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats | None:
    """Return checked weights for the kernel; a single number weighs every row alike."""
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = as_weights(sample_weight, n_rows, "X")
    return None if weights is None else np.require(weights, np.float64, ["C", "A"])


def _as_start(values: ArrayLike | None, name: str, shape: tuple[int, ...]) -> Array:
    if values is None:
        return np.zeros(shape)
    array = as_finite_floats(np.atleast_1d(values), name)
    if array.shape not in (shape, shape[1:] if shape[0] == 1 else shape):
        raise ValueError(
            f"{name} has shape {array.shape}, but these features and targets need {shape}; "
            "pass matching data or start afresh."
        )
    return array.reshape(shape)
