"""Extreme values in X: descent reaches the optimum all the same, or says that it may not have."""

import numpy as np
import pandas as pd
import pytest
from reference.descent import losses
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from skevalopt.linear_model import GradientDescentClassifier
from skevalopt.linear_model._features import is_lazy

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def long_rows(n_classes, factor=1000, n_columns=12):
    """Return a table in which three rows were multiplied after the classes were drawn."""
    rng = np.random.default_rng(n_classes)
    X = rng.normal(size=(800, n_columns))
    scores = X @ rng.normal(size=(n_columns, n_classes)) / n_columns**0.5
    X[:3] *= factor
    return X, (2 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("rule", ["sgd", "momentum", "adagrad", "adadelta", "rmsprop", "adam"])
def test_long_rows_match_logistic_regression(rule, n_classes):
    X, y = long_rows(n_classes)
    exact = LogisticRegression(C=1e4 / len(y), solver="newton-cg", tol=1e-8, max_iter=1000)
    with threadpool_limits(1):
        best = log_loss(y, exact.fit(X, y).predict_proba(X))
    model = GradientDescentClassifier(update_rule=rule, random_state=0).fit(X, y)
    assert log_loss(y, model.predict_proba(X)) == pytest.approx(best, abs=1e-4)
    assert model.n_iter_ == len(model.loss_curve_)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "options", [{}, {"fit_intercept": False}, {"average": True}, {"alpha": 0.0}, {"alpha": 1.0}]
)
def test_the_gradient_vanishes(options, n_classes, lazy):
    X, y = long_rows(n_classes, n_columns=4)
    X = np.column_stack([X, X[:, 0], np.ones(len(y)), np.zeros((len(y), 150 * lazy))])
    table = sparse.csr_array(X) if lazy else X
    assert is_lazy(table) == lazy
    weights = 3.0 * (np.arange(len(y)) % 4)
    model = GradientDescentClassifier(random_state=0, **options).fit(table, y, weights)
    slopes = losses("log_loss", X @ model.coef_.T + model.intercept_, y)[1] * weights[:, None]
    assert abs(slopes.T @ X / len(y) + model.alpha * model.coef_).max() < 1e-3
    assert abs(slopes.mean(axis=0) if model.fit_intercept else model.intercept_).max() < 1e-4


@pytest.mark.parametrize("options", [{"loss": "hinge"}, {"penalty": "l1"}])
def test_without_newton_steps_the_column_is_named(options):
    X, y = long_rows(2, factor=1)
    table = pd.DataFrame(X).add_prefix("x")
    model = GradientDescentClassifier(random_state=0, **options).fit(table, y)
    table.loc[5, "x7"] = 1e5
    with pytest.warns(ConvergenceWarning, match="column 'x7' of X has extreme values"):
        model.set_params(max_iter=100).fit(table, y)


def test_newton_steps_count_towards_max_iter():
    with pytest.warns(ConvergenceWarning, match="max_iter=4"):
        model = GradientDescentClassifier(max_iter=4, random_state=0).fit(*long_rows(5))
    assert model.n_iter_ == 4


def test_long_rows_of_a_wide_sparse_table_warn():
    rng = np.random.default_rng(0)
    columns, indptr = rng.integers(1500, size=16_000), np.arange(0, 16_001, 8)
    X = sparse.csr_array((rng.random(16_000), columns, indptr), shape=(2000, 1500))
    y = X @ rng.normal(size=1500) + rng.logistic(size=2000) > 0
    model = GradientDescentClassifier(random_state=0).fit(X, y)
    X.data[:40] *= 1e4
    with pytest.warns(ConvergenceWarning, match="extreme values"):
        model.fit(X, y)


def test_no_tolerance_ends_at_rounding_error():
    model = GradientDescentClassifier(tol=0, random_state=0).fit(*long_rows(5))
    assert model.n_iter_ < 200
