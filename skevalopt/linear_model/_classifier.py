"""The classifier."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from skevalopt._base.arrays import Array, Floats, check_length
from skevalopt._base.labels import Labels, present_codes
from skevalopt._base.randomness import RandomState
from skevalopt.linear_model._classes import as_labels, class_numbers, find_classes, weigh_classes
from skevalopt.linear_model._estimator import GradientDescentModel, can_stream, training_weights
from skevalopt.linear_model._features import Matrix
from skevalopt.linear_model._losses import CLASSIFICATION_LOSSES
from skevalopt.linear_model._options import Options, check_options
from skevalopt.linear_model._problem import Problem
from skevalopt.linear_model._table import Table
from skevalopt.linear_model._validation import predicted_classes
from skevalopt.optim import UpdateRule


def _has_probabilities(model: Any) -> bool:
    if model.loss not in ("log_loss", "modified_huber"):
        raise AttributeError(
            f"loss={model.loss!r} gives no probabilities; use 'log_loss' or 'modified_huber'."
        )
    return True


class GradientDescentClassifier(ClassifierMixin, GradientDescentModel):
    """Linear classification by gradient descent, which needs no scaler and no tuning to converge.

    Parameters
    ----------
    loss : {"log_loss", "hinge", "squared_hinge", "modified_huber"}, default="log_loss"
        With more than two classes, "log_loss" is multinomial and the others are one against
        the rest.
    {shared parameters}
    class_weight : dict, "balanced" or None, default=None
        Multiplies the loss of each row by a weight for its class. "balanced" gives all classes
        the same total weight.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
        The coefficients, in the units of X.
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
        The intercepts.
    {shared attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from skevalopt.linear_model import GradientDescentClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> GradientDescentClassifier(random_state=0).fit(X, y).predict(X[[0, 100, 170]])
    array([0, 1, 2])
    """

    def __init__(
        self,
        loss: str = "log_loss",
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
        tol: float | None = 5e-4,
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
        class_weight: Mapping[Any, float] | str | None = None,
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
        self.class_weight = class_weight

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
            The labels.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies the loss of each row.
        coef_init, intercept_init : array-like, optional
            Where the descent starts.
        """
        return self._fit(X, y, sample_weight, coef_init, intercept_init)

    @available_if(can_stream)
    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Run one epoch on these rows, going on from the current model and rule state.

        Parameters
        ----------
        X, y, sample_weight
            As in :meth:`fit`.
        classes : array-like, optional
            All labels of the stream. The first call needs them.
        """
        with self._all_or_nothing() as journal:
            options = self._options(streaming=True)
            X = self._features_for(X, y, options, streaming=True)
            if self.class_weight == "balanced":
                raise ValueError(
                    "class_weight='balanced' needs all of y, and partial_fit sees only a part; "
                    "pass a dict, as from sklearn.utils.compute_class_weight."
                )
            if classes is not None:
                found = find_classes(as_labels(classes, "classes"), "classes")
                self._check_same_classes(found, "classes")
                self.classes_ = found
            elif not hasattr(self, "classes_"):
                raise ValueError("The first partial_fit needs classes, the list of all labels.")
            problem = self._numbered(X, as_labels(y, "y"), sample_weight)
            self._partial_fit(problem, options, journal)
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return a score for each row and class; with two classes, only for the second."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict(self, X: Any) -> Array:
        """Return the label with the highest score for each row of X."""
        numbers = predicted_classes(self._outputs(X))
        return self.classes_[numbers]

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each class, for "log_loss" and "modified_huber"."""
        scores = self._class_scores(X)
        if self.loss == "log_loss":
            return softmax(scores, axis=1)
        shares = np.clip(scores * (2 if len(self.classes_) == 2 else 1), -1, 1) + 1
        shares[~shares.any(axis=1)] = 1  # Every class rejects the row.
        return shares / shares.sum(axis=1, keepdims=True)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of :meth:`predict_proba`; for "log_loss" it never underflows."""
        if self.loss == "log_loss":
            return log_softmax(self._class_scores(X), axis=1)
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _class_scores(self, X: Any) -> Floats:
        """Return a score for every class; two classes split their one output evenly."""
        outputs = self._outputs(X)
        # Column-major, so that sums over the two classes run along whole columns.
        return (
            np.stack([outputs[:, 0] / -2, outputs[:, 0] / 2]).T
            if outputs.shape[1] == 1
            else outputs
        )

    def _check_same_classes(self, classes: Array, name: str) -> None:
        if hasattr(self, "classes_") and not np.array_equal(classes, self.classes_):
            raise ValueError(
                f"{name} has the labels {classes}, but the fit being continued has "
                f"{self.classes_}; pass the same labels, or start from a new estimator."
            )

    def _options(self, *, streaming: bool) -> Options:
        return check_options(self, CLASSIFICATION_LOSSES, streaming=streaming)

    def _problem(self, X: Matrix, y: Any, sample_weight: Any, options: Options) -> Problem:
        labels = as_labels(y, "y")
        classes = find_classes(labels, "y")
        if options.warm_start:
            self._check_same_classes(classes, "y")
        self.classes_ = classes
        return self._numbered(X, labels, sample_weight)

    def _weigh(self, y: Floats, weights: Floats | None, options: Options) -> Floats | None:
        numbers, n_classes = y.astype(np.int32), len(self.classes_)
        if len(present_codes(Labels(numbers, None, "y"))) < n_classes:
            raise ValueError("These rows lack a class.")
        return weigh_classes(self.class_weight, self.classes_, numbers, weights)

    def _describe_targets_as(self, other: Self) -> None:
        self.classes_ = other.classes_

    def _numbered(self, X: Matrix, labels: Array, sample_weight: ArrayLike | None) -> Problem:
        check_length(len(labels), "y", X.shape[0], "X")
        numbers = class_numbers(labels, self.classes_)
        weights = training_weights(sample_weight, len(labels))
        weights = weigh_classes(self.class_weight, self.classes_, numbers, weights)
        n_outputs = len(self.classes_) if len(self.classes_) > 2 else 1
        return Problem(Table(X, weights), numbers.astype(np.float64), n_outputs)
