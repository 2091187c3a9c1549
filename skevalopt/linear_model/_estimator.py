"""What the regressor and the classifier share: fitting, and the linear outputs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from inspect import cleandoc
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skevalopt._base.arrays import Array, Floats, as_finite_floats, as_weights
from skevalopt._base.warn import warn
from skevalopt.linear_model._features import (
    KnownOutputs,
    Matrix,
    Model,
    as_features,
    check_values,
    linear_outputs,
)
from skevalopt.linear_model._fitting import Fit, fit_chunk, fit_sparse_chunk, fit_whole
from skevalopt.linear_model._ledger import Journal
from skevalopt.linear_model._options import LBFGS, Options
from skevalopt.linear_model._problem import Memory, Problem

SHARED_PARAMETERS = """update_rule : str or UpdateRule, default="auto"
        "lbfgs", "sgd", "momentum", "nesterov", "adagrad", "adadelta", "rmsprop", "adam", or a rule
        of :mod:`skevalopt.optim`, whose settings a search can tune (``update_rule__beta1``).
        "auto" is "lbfgs" for a loss without kinks. It is "adam" for the others, in `partial_fit`,
        and with any of `batch_size`, `eta0`, `learning_rate`, ``tol=None``, `average`,
        `early_stopping` or ``precondition=False``.
    batch_size : int, None or "auto", default="auto"
        Rows a step: 1 is stochastic descent, None is all rows.
    eta0 : float or "auto", default="auto"
        The first step size, in the coordinates of the descent. "auto" derives it from the data.
    precondition : bool, default=True
        Descend on centred, scaled and, where it pays, decorrelated data. The objective and the
        units of `coef_` stay the same. False is the textbook rule on the raw data, from zero.
    penalty : {"l2", "l1", "elasticnet", None}, default="l2"
        The penalty on `coef_`: half its squared length, its absolute sum, a mix, or none.
    alpha : float or "auto", default=0.0001
        The objective is the mean loss plus `alpha` times the penalty. "auto" is as strong as the
        default would be on a y, and on weights, of about 1 in size.
    l1_ratio : float, default=0.15
        The share of L1 in "elasticnet".
    fit_intercept : bool, default=True
        Whether to fit an intercept. It is never penalised.
    max_iter : int, default=10000
        The most epochs, or iterations of L-BFGS, that `fit` runs.
    tol : float or None
        By default 0.0001 for values and 0.0005 for classes. L-BFGS stops when what is left to gain
        is well below this share of the objective. The other rules stop when the objective, in the
        coordinates of the descent, gains less than this; with None they run `max_iter` epochs.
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

SHARED_ATTRIBUTES = """update_rule_ : str or UpdateRule
        The rule of the last call: `update_rule`, or what "auto" chose.
    alpha_, l1_ratio_ : float
        The penalty's strength, and the share of L1 in it. They differ from the parameters under
        ``alpha="auto"``, which scales the two parts of an elastic net each by itself.
    n_iter_ : int
        The epochs, or iterations of L-BFGS, of the last call.
    t_ : float
        The number of steps taken, plus 1.
    loss_curve_ : list of float
        The objective by epoch. Where `fit` seeks the optimum, it is the lowest so far. Otherwise it
        is the mean loss that the rows had when they were read, plus the penalty.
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

    def get_metadata_routing(self) -> Any:
        """Return the metadata that each method requests, for scikit-learn.

        From scikit-learn 1.10, that includes ``sample_weight`` unless it is declined.
        """
        requests = super().get_metadata_routing()
        for method in requests.fit, requests.partial_fit, requests.score:
            if hasattr(method, "add_auto_request"):
                method.add_auto_request("sample_weight")
        return requests

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "coef_" in state and "update_rule_" not in state:  # fitted by release 0.1.0
            l1_ratio = {"l1": 1.0, "elasticnet": state["l1_ratio"]}.get(state["penalty"], 0.0)
            state = state | {
                "update_rule_": state["update_rule"],
                "alpha_": state["alpha"],
                "l1_ratio_": l1_ratio,
            }
        super().__setstate__(state)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[Journal]:
        """Put the earlier fit back if the block fails or is interrupted."""
        before, journal = vars(self).copy(), Journal()
        try:
            yield journal
        except BaseException:
            journal.undo()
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

    def _options(self, *, streaming: bool) -> Options:
        """Return the checked parameters."""
        raise NotImplementedError

    def _problem(self, X: Matrix, y: Any, sample_weight: Any, options: Options) -> Problem:
        """Return what `fit` is to solve, with y and the weights checked."""
        raise NotImplementedError

    def _weigh(self, y: Floats, weights: Floats | None, options: Options) -> Floats | None:
        """Return the weights in a fit on some rows of a problem, or raise if it is another one."""
        raise NotImplementedError

    def _describe_targets_as(self, other: Self) -> None:
        """Take over what `_problem` has set on an estimator with the same loss."""
        raise NotImplementedError

    def _fit(self, X: Any, y: Any, sample_weight: Any, coef_init: Any, intercept_init: Any) -> Self:
        with self._all_or_nothing():
            options = self._options(streaming=False)
            X = self._features_for(X, y, options, streaming=False)
            if coef_init is not None:  # The fitted model is then not continued.
                options = replace(options, warm_start=False)
            problem = self._problem(X, y, sample_weight, options)
            start = self._start(problem, options.warm_start, coef_init, intercept_init)
            self._adopt(fit_whole(problem, options, start), options)
        return self

    def _adopt(self, fit: Fit, options: Options) -> None:
        """Keep a whole fit, and warn if it may have missed the optimum."""
        self._keep(fit, options, [])
        name, column = type(self).__name__, fit.outcome.extreme_column
        if column is not None:
            label = (
                repr(self.feature_names_in_[column])
                if hasattr(self, "feature_names_in_")
                else column
            )
            warn(
                f"{name} may have stopped short of the optimum: column {label} of X has extreme "
                "values, which stall descent. Clip them, or transform the columns, as with "
                "sklearn.preprocessing.QuantileTransformer.",
                ConvergenceWarning,
            )
        elif not fit.outcome.converged and self.n_iter_ < options.max_iter:
            warn(
                f"{name} may have stopped short of the optimum: rounding errors hide any further "
                "gain. Raise alpha or tol, or centre the columns of X.",
                ConvergenceWarning,
            )
        elif not fit.outcome.converged and options.tol is not None:
            remedy = "" if options.precondition else ", or set precondition=True"
            warn(
                f"{name} had not converged after max_iter={options.max_iter} epochs. "
                f"Raise max_iter or tol{remedy}.",
                ConvergenceWarning,
            )
        elif fit.got_worse:
            warn(
                f"{name} ended with a higher loss than it began with. Lower eta0, or use "
                "eta0='auto' with learning_rate='auto' and precondition=True.",
                ConvergenceWarning,
            )

    def _partial_fit(self, problem: Problem, options: Options, journal: Journal) -> None:
        by_columns = problem.table.lazy or "ledger" in getattr(self, "_memory", ())
        shared = by_columns and self._own_coef(problem)
        memory = getattr(self, "_memory", None)
        if by_columns:
            model = Model(np.atleast_2d(self.coef_), self.intercept_)
            fit = fit_sparse_chunk(problem, options, model, memory, journal, shared=shared)
        else:
            fit = fit_chunk(problem, options, self._start(problem, True, None, None), memory)
        self._keep(fit, options, getattr(self, "loss_curve_", []))

    def _own_coef(self, problem: Problem) -> bool:
        """Make `coef_` an array that can change in place unseen. Say whether that took a new one.

        Copying a wide `coef_` takes longer than a chunk's steps, so it is done only if anything
        else, such as a user's list or a copy of this estimator, could see the change.
        """
        shape = problem.n_outputs, problem.table.X.shape[1]
        own_shape = shape if hasattr(self, "classes_") else shape[1:]
        if not hasattr(self, "coef_"):
            self.coef_, self.intercept_ = np.zeros(own_shape), np.zeros(problem.n_outputs)
            return True
        self.intercept_ = _as_start(self.intercept_, "intercept_", shape[:1])
        is_private = self._is_private("coef_") and self._is_private("_memory")
        coef = self.coef_
        if (
            is_private
            and type(coef) is np.ndarray
            and (coef.shape, coef.dtype) == (own_shape, np.float64)
            and coef.flags.owndata
            and coef.flags.writeable
        ):
            return False
        self.coef_ = _as_start(coef, "coef_", shape).reshape(own_shape).astype(np.float64)
        return True

    def _is_private(self, name: str) -> bool:
        """Say whether only this estimator, and `_all_or_nothing`, refer to an attribute."""
        probe = {name: object()}  # Counted the same way, it cancels what the counting adds.
        return sys.getrefcount(vars(self).get(name)) == sys.getrefcount(probe.get(name)) + 1

    def _start(
        self, problem: Problem, warm: bool, coef: ArrayLike | None, intercept: ArrayLike | None
    ) -> Model | None:
        names = "coef_init", "intercept_init"
        if warm and hasattr(self, "coef_") and coef is None and intercept is None:
            coef, intercept = self.coef_, self.intercept_
            names = "With warm_start, coef_", "With warm_start, intercept_"
        if coef is None and intercept is None:
            return None
        shape = problem.n_outputs, problem.table.X.shape[1]
        return Model(_as_start(coef, names[0], shape), _as_start(intercept, names[1], shape[:1]))

    def _keep(self, fit: Fit, options: Options, curve: list[float]) -> None:
        coef, self.intercept_ = fit.outcome.model
        if not fit.in_place:
            self.coef_ = coef if hasattr(self, "classes_") else coef[0]
        self.update_rule_ = options.update_rule
        self.alpha_, self.l1_ratio_ = fit.target.alpha, fit.target.l1_ratio
        self.n_iter_ = len(fit.curve)
        self.t_ = fit.memory["counts"]["steps"] + 1.0
        self.validation_scores_ = fit.outcome.validation_scores
        self._memory = fit.memory
        if fit.swamped:
            warn(
                f"{type(self).__name__}'s default alpha is far too strong for the unit of y, or of "
                "sample_weight, and has shrunk the coefficients. Set alpha='auto', which is free "
                "of those units."
            )
        # In place: a copy for each call would make a long stream quadratic.
        curve.extend(objective * fit.target.unit for objective in fit.curve)
        self.loss_curve_ = curve

    def _outputs(self, X: Any) -> Floats:
        if isinstance(X, KnownOutputs):
            return X.values
        check_is_fitted(self)
        X = as_features(self, X, reset=False)
        coef = np.atleast_2d(self.coef_)
        if coef.shape[1:] != X.shape[1:]:
            raise ValueError(
                f"coef_ has shape {np.shape(self.coef_)}, but X has {X.shape[1]} columns; "
                "fit the model again."
            )
        outputs = linear_outputs(X, Model(coef, self.intercept_))
        with np.errstate(invalid="ignore", over="ignore"):
            if not np.isfinite(outputs.sum()):
                check_values(X)
        return outputs


def can_stream(model: Any) -> bool:
    """Say whether a model has `partial_fit`, or raise the reason why it does not."""
    if model.update_rule == LBFGS:
        raise AttributeError(
            "update_rule='lbfgs' reads all rows for each step, so it has no partial_fit; "
            "use update_rule='auto'."
        )
    return True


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
