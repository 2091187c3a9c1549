"""The defaults reach the optimum that exact solvers find."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference.descent import losses, objective
from scipy.optimize import minimize
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, LogisticRegression, QuantileRegressor, Ridge
from sklearn.metrics import log_loss
from sklearn.svm import SVC, SVR
from threadpoolctl import threadpool_limits

from skevalopt.linear_model import GradientDescentClassifier, GradientDescentRegressor

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
RULES = ["sgd", "momentum", "adagrad", "adadelta", "rmsprop", "adam"]


def correlated(n_rows, n_columns, correlation):
    """Return unscaled columns whose common part says nothing about the target."""
    rng = np.random.default_rng(n_rows)
    own = rng.normal(size=(n_rows, n_columns))
    X = correlation**0.5 * rng.normal(size=(n_rows, 1)) + (1 - correlation) ** 0.5 * own
    coef = rng.normal(size=n_columns)
    signal = X @ (coef - coef.mean())
    y = 1e6 + signal / signal.std() + 0.3 * rng.normal(size=n_rows)
    return X * 10 ** rng.uniform(0, 4, n_columns) + 1e3, y


def awkward_columns():
    """Return a constant, a copy, a timestamp, heavy tails and a flag that one row has."""
    rng = np.random.default_rng(0)
    x, time, heavy = rng.normal(size=(3, 3000))
    heavy, flag = np.exp(2 * heavy), np.arange(3000) == 77
    X = np.column_stack([np.full(3000, 0.1), x, x, 1.7e9 + 100 * time, heavy, flag])
    return X, x + time + heavy / 50 + 60 * flag + rng.normal(size=3000)


def powers():
    x = np.linspace(1, 10, 200)
    return np.vander(x, 7), np.sin(x)


def as_classes(X, y, share=0.5):
    return X, y > np.quantile(y, share)


VALUES = {
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True, scaled=False),
    "20 rows": lambda: correlated(20, 5, 0.9999),
    "correlated": lambda: correlated(1000, 30, 0.999),
    "more columns than rows": lambda: correlated(30, 80, 0.5),
    "many correlated columns": lambda: correlated(700, 520, 0.999),
    "long": lambda: correlated(60_000, 4, 0.0),
    "awkward columns": awkward_columns,
    "powers": powers,
}
CLASSES = {
    "breast cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "wine": lambda: datasets.load_wine(return_X_y=True),
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "correlated": lambda: as_classes(*correlated(1000, 30, 0.999)),
    "rare": lambda: as_classes(*correlated(5000, 10, 0.5), share=0.99),
    "separable": lambda: as_classes(X := correlated(300, 4, 0.5)[0], X[:, 0]),
}


@cache
def ridge_case(name):
    X, y = VALUES[name]()
    return X, y, Ridge(alpha=1e-4 * len(y), solver="svd").fit(X, y).score(X, y)


@cache
def logistic_case(name):
    X, y = CLASSES[name]()
    centred = X - X.mean(axis=0)
    exact = LogisticRegression(C=1e4 / len(y), solver="newton-cholesky", tol=1e-6)
    with threadpool_limits(1):  # Threads only spin on matrices this small.
        return X, y, log_loss(y, exact.fit(centred, y).predict_proba(centred))


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize("rule", [*RULES, "auto"])
def test_regressor_matches_ridge(rule, name):
    X, y, exact = ridge_case(name)
    model = GradientDescentRegressor(update_rule=rule, alpha=1e-4, random_state=0).fit(X, y)
    assert model.score(X, y) == pytest.approx(exact, abs=0.005)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.long] * (x == "digits")) for x in CLASSES]
)
@pytest.mark.parametrize("rule", [*RULES, "auto"])
def test_classifier_matches_logistic_regression(rule, name):
    X, y, exact = logistic_case(name)
    model = GradientDescentClassifier(update_rule=rule, alpha=1e-4, random_state=0).fit(X, y)
    assert log_loss(y, model.predict_proba(X)) == pytest.approx(exact, abs=0.005)


@pytest.mark.parametrize("batch_size", [1, 100, None])
@pytest.mark.parametrize("rule", [*RULES, "nesterov"])
def test_any_batch_size_converges(rule, batch_size):
    options = {"update_rule": rule, "batch_size": batch_size, "random_state": 0}
    X, y, exact = ridge_case("diabetes")
    assert GradientDescentRegressor(**options).fit(X, y).score(X, y) > exact - 0.005
    X, y, exact = logistic_case("breast cancer")
    model = GradientDescentClassifier(**options).fit(X, y)
    assert log_loss(y, model.predict_proba(X)) < exact + 0.005


def smooth_optimum(X, y, loss, alpha, n_outputs, **shape):
    """Minimise a differentiable objective with L-BFGS."""
    rows = np.column_stack([X - X.mean(axis=0), np.ones(len(X))])
    penalised = np.arange(rows.shape[1]) < X.shape[1]

    def value_and_gradient(flat):
        params = flat.reshape(n_outputs, -1)
        values, slopes = losses(loss, rows @ params.T, y, **shape)
        coef = params * penalised
        gradient = slopes.T @ rows / len(X) + alpha * coef
        return values.mean() + alpha * (coef**2).sum() / 2, gradient.ravel()

    start = np.zeros(n_outputs * rows.shape[1])
    return minimize(value_and_gradient, start, jac=True, method="L-BFGS-B", tol=1e-13).fun


def noisy_table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4)) * [1, 5, 0.3, 2] + [0, 20, -3, 5]
    return X, 500 + X @ [20, -3, 30, 0] + 10 * rng.standard_t(3, 300)


@cache
def loss_cases():
    """Return each loss with a target, its settings and its least objective."""
    X, y = noisy_table()
    two, three = np.digitize(y, [np.median(y)]), np.digitize(y, np.quantile(y, [0.3, 0.7]))
    cases = []
    for loss, target, shape, exact in [
        ("huber", y, {"epsilon": 0.1}, None),
        ("huber", y, {"epsilon": 30.0}, None),
        ("squared_epsilon_insensitive", y, {"epsilon": 5.0}, None),
        ("epsilon_insensitive", y, {"epsilon": 5.0}, SVR(kernel="linear", C=1 / 3, epsilon=5.0)),
        ("hinge", two, {}, SVC(kernel="linear", C=1 / 3)),
        ("squared_hinge", three, {}, None),
        ("modified_huber", three, {}, None),
    ]:
        if exact is None:
            best = smooth_optimum(X, target, loss, 0.01, 3 if target is three else 1, **shape)
        else:
            best = objective(exact.fit(X, target), X, target, loss=loss, alpha=0.01, **shape)
        cases.append((loss, target, shape, best))
    return cases


@pytest.mark.parametrize("batch_size", [1, "auto", None])
@pytest.mark.parametrize("rule", RULES)
def test_every_loss_reaches_its_optimum(rule, batch_size):
    X = noisy_table()[0]
    options = {"update_rule": rule, "batch_size": batch_size, "alpha": 0.01, "random_state": 0}
    for loss, y, shape, best in loss_cases():
        kind = GradientDescentRegressor if y.dtype == float else GradientDescentClassifier
        model = kind(loss, **shape, **options).fit(X, y)
        reached = objective(model, X, y, loss=loss, alpha=0.01, **shape)
        assert reached == pytest.approx(best, rel=0.005), loss


@pytest.mark.parametrize("quantile", [0.05, 0.5, 0.9])
@pytest.mark.parametrize("rule", RULES)
def test_quantile_matches_the_linear_programme_despite_an_outlier(rule, quantile):
    X, y = noisy_table()
    y[0] = 1e9
    exact = QuantileRegressor(quantile=quantile, alpha=0).fit(X, y)
    model = GradientDescentRegressor(
        "quantile", quantile=quantile, update_rule=rule, penalty=None, random_state=0
    ).fit(X, y)
    ours, best = (
        objective(m, X, y, loss="quantile", alpha=0, quantile=quantile) - quantile * 1e9 / 300
        for m in (model, exact)
    )
    ordinary = objective(exact, X[1:], y[1:], loss="quantile", alpha=0, quantile=quantile)
    assert ours - best < 0.01 * ordinary


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("batch_size", [1, "auto", None])
@pytest.mark.parametrize("rule", RULES)
def test_l1_gives_the_exact_zeros_of_coordinate_descent(rule, batch_size, l1_ratio):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 20)) * rng.uniform(0.7, 1.5, 20) + 10
    y = X[:, :4] @ [3, -2, 1.5, 4] + rng.normal(size=500)
    options = {"alpha": 0.4, "l1_ratio": l1_ratio, "random_state": 0}
    exact = ElasticNet(**options).fit(X, y)
    model = GradientDescentRegressor(
        update_rule=rule, batch_size=batch_size, penalty="elasticnet", **options
    ).fit(X, y)
    assert 4 <= np.count_nonzero(exact.coef_) < 8
    assert_array_equal(model.coef_ != 0, exact.coef_ != 0)
    assert_allclose(model.coef_, exact.coef_, atol=0.05)


def test_l1_does_not_stop_on_the_floor_of_a_flat_valley():
    X, y, exact = logistic_case("correlated")
    options = {"penalty": "l1", "alpha": 1e-6, "max_iter": 2000, "random_state": 0}
    model = GradientDescentClassifier(update_rule="adam", **options)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y)
    assert log_loss(y, model.predict_proba(X)) < exact + 0.01


@pytest.mark.parametrize("rule", RULES)
def test_a_strong_l1_penalty_on_raw_data(rule):
    X = np.random.default_rng(0).normal(size=(200, 3))
    y = X @ [100, -40, 5]
    model = GradientDescentRegressor(
        update_rule=rule, penalty="l1", alpha=20, precondition=False, tol=0.01, random_state=0
    )
    assert_allclose(model.fit(X, y).coef_, ElasticNet(20, l1_ratio=1).fit(X, y).coef_, atol=0.5)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("rule", ["adam", "lbfgs"])
def test_weights_multiply_the_loss(rule, unit, fit_intercept):
    X, y = noisy_table()
    weights = unit * np.random.default_rng(1).exponential(size=300) ** 2 * (np.arange(300) > 30)
    X[:30] *= 1e4
    exact = Ridge(alpha=300 * unit, fit_intercept=fit_intercept).fit(X, y, weights)
    model = GradientDescentRegressor(alpha=unit, fit_intercept=fit_intercept, random_state=0)
    model.set_params(update_rule=rule)
    ours, best = (
        objective(m, X, y, loss="squared_error", alpha=unit, weights=weights)
        for m in (model.fit(X, y, weights), exact)
    )
    assert ours == pytest.approx(best, rel=0.002)
    assert (model.intercept_[0] != 0) == fit_intercept


@pytest.mark.parametrize("class_weight", ["balanced", {True: 20.0}])
@pytest.mark.parametrize("rule", ["adam", "lbfgs"])
def test_class_weight_matches_logistic_regression(rule, class_weight):
    X, y = as_classes(*noisy_table(), share=0.9)
    exact = LogisticRegression(C=1 / 30, class_weight=class_weight, solver="newton-cg").fit(X, y)
    model = GradientDescentClassifier(alpha=0.1, class_weight=class_weight, random_state=0)
    model.set_params(update_rule=rule)
    assert_allclose(model.fit(X, y).predict_proba(X), exact.predict_proba(X), atol=0.02)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("schedule", ["constant", "invscaling", "adaptive", "optimal"])
def test_other_schedules_work_with_the_derived_rate(rule, schedule):
    X, y, exact = ridge_case("diabetes")
    model = GradientDescentRegressor(update_rule=rule, learning_rate=schedule, random_state=0)
    model.set_params(strength=1)
    assert model.fit(X, y).score(X, y) > exact - (0.002 if schedule == "adaptive" else 0.03)


@pytest.mark.parametrize("chunk", [1, 200])
@pytest.mark.parametrize("rule", RULES)
def test_a_stream_of_unscaled_chunks_converges(rule, chunk):
    X, y, exact = ridge_case("long")
    model = GradientDescentRegressor(update_rule=rule, random_state=0)
    for start in range(0, 500 if chunk == 1 else 6000, chunk):
        model.partial_fit(X[start : start + chunk], y[start : start + chunk])
    assert model.score(X, y) > exact - (0.02 if chunk == 1 else 0.005)


@pytest.mark.parametrize("schedule", ["auto", "adaptive"])
def test_too_few_epochs_warn(schedule):
    X, y, _ = ridge_case("diabetes")
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        model = GradientDescentRegressor(update_rule="adam", max_iter=3, learning_rate=schedule)
        model.fit(X, y)
    assert model.n_iter_ == 3


@pytest.mark.parametrize("rule", RULES)
def test_the_loss_curve_falls_to_the_objective_of_the_model(rule):
    X, y, _ = logistic_case("wine")
    model = GradientDescentClassifier(update_rule=rule, alpha=1e-4, random_state=0).fit(X, y)
    curve = np.array(model.loss_curve_)
    assert (np.diff(curve) <= 0).all() and curve[0] > 2 * curve[-1]
    assert curve[-1] == pytest.approx(objective(model, X, y, loss="log_loss", alpha=1e-4))
