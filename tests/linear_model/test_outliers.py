"""Extreme values in X: descent reaches the optimum all the same, or says that it may not have."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference.descent import losses, objective
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from skevalopt._base.features import is_lazy
from skevalopt.linear_model import GradientDescentClassifier, GradientDescentRegressor
from skevalopt.optim import Adam

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def long_rows(n_classes, factor=1000, n_columns=12):
    """Return a table in which three rows were multiplied after the classes were drawn."""
    rng = np.random.default_rng(n_classes)
    X = rng.normal(size=(800, n_columns))
    scores = X @ rng.normal(size=(n_columns, n_classes)) / n_columns**0.5
    X[:3] *= factor
    return X, (2 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize(
    "rule", ["sgd", "momentum", "adagrad", "adadelta", "rmsprop", "adam", "auto"]
)
def test_long_rows_match_logistic_regression(rule, n_classes):
    X, y = long_rows(n_classes)
    exact = LogisticRegression(C=1e4 / len(y), solver="newton-cg", tol=1e-8, max_iter=1000)
    with threadpool_limits(1):
        best = log_loss(y, exact.fit(X, y).predict_proba(X))
    model = GradientDescentClassifier(update_rule=rule, alpha=1e-4, random_state=0).fit(X, y)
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
    model = GradientDescentClassifier(
        update_rule="adam", random_state=0, **{"alpha": 1e-4} | options
    )
    model.fit(table, y, weights)
    slopes = losses("log_loss", X @ model.coef_.T + model.intercept_, y)[1] * weights[:, None]
    assert abs(slopes.T @ X / len(y) + model.alpha * model.coef_).max() < 1e-3
    assert abs(slopes.mean(axis=0) if model.fit_intercept else model.intercept_).max() < 1e-4


@pytest.mark.parametrize(
    "options", [{"loss": "hinge", "update_rule": "adam"}, {"update_rule": Adam(weight_decay=1e-3)}]
)
def test_where_lbfgs_cannot_finish_the_column_is_named(options):
    X, y = long_rows(2, factor=1)
    table = pd.DataFrame(X).add_prefix("x")
    model = GradientDescentClassifier(random_state=0, **options).fit(table, y)
    table.loc[5, "x7"] = 1e5
    with pytest.warns(ConvergenceWarning, match="column 'x7' of X has extreme values"):
        model.set_params(max_iter=100).fit(table, y)


@pytest.mark.parametrize("rule", ["adam", "lbfgs"])
def test_every_iteration_counts_towards_max_iter(rule):
    model = GradientDescentClassifier(update_rule=rule, max_iter=4, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_iter=4"):
        model.fit(*long_rows(5))
    assert model.n_iter_ == 4


@pytest.mark.parametrize("rule", ["adam", "lbfgs"])
def test_long_rows_of_a_wide_sparse_table(rule):
    rng = np.random.default_rng(0)
    columns, indptr = rng.integers(1500, size=16_000), np.arange(0, 16_001, 8)
    X = sparse.csr_array((rng.random(16_000), columns, indptr), shape=(2000, 1500))
    y = (X @ rng.normal(size=1500) + rng.logistic(size=2000) > 0).astype(int)
    X.data[:40] *= 1e4
    exact = LogisticRegression(C=5, solver="newton-cg", tol=1e-10, max_iter=1000).fit(X, y)
    model = GradientDescentClassifier(update_rule=rule, alpha=1e-4, random_state=0).fit(X, y)
    ours, best = (objective(m, X, y, loss="log_loss", alpha=1e-4) for m in (model, exact))
    assert ours == pytest.approx(best, rel=1e-5)
    with pytest.warns(ConvergenceWarning, match="extreme values"):
        model.set_params(loss="hinge", update_rule="adam", max_iter=50).fit(X, y)


@pytest.mark.parametrize("rule", ["sgd", "lbfgs"])
@pytest.mark.parametrize("form", ["dense", "sparse", "l1"])
@pytest.mark.parametrize("size", [1e4, 1e9, 1e30])
@pytest.mark.parametrize("loss", ["log_loss", "squared_hinge", "modified_huber", "poisson"])
def test_a_far_row_that_the_optimum_fits_changes_nothing_or_is_named(loss, size, form, rule):
    X, y = long_rows(2, factor=1, n_columns=6)
    kind = GradientDescentRegressor if loss == "poisson" else GradientDescentClassifier
    options = {"penalty": "l1" if form == "l1" else "l2", "random_state": 0}
    clean = kind(loss, alpha=1e-4 * 800 / 799, tol=1e-8, **options).fit(X[1:], y[1:])
    X[0], y[0] = -size * np.sign(clean.coef_.ravel()), 0
    if form == "sparse":
        X = sparse.hstack([sparse.csr_array(X), sparse.csr_array((800, 200))], format="csr")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = kind(loss, update_rule=rule, alpha=1e-4, **options).fit(X, y)
    if caught:
        assert size == 1e30 and "has extreme values" in str(caught[0].message)
    else:
        assert_allclose(model.coef_.ravel()[:6], clean.coef_.ravel(), atol=2e-3)


@pytest.mark.parametrize("rule", ["adam", "lbfgs"])
def test_no_tolerance_ends_at_rounding_error(rule):
    model = GradientDescentClassifier(update_rule=rule, tol=0, random_state=0).fit(*long_rows(5))
    assert model.n_iter_ < 200
