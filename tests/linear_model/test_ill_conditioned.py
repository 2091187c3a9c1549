"""A fit that returns without a warning is at the optimum, however its columns are coded."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from reference.descent import objective
from reference.newton import ill_conditioned, lowest_loss, mean_loss
from scipy import sparse
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from skevalopt.linear_model import GradientDescentClassifier as Classifier
from skevalopt.linear_model import GradientDescentRegressor as Regressor

pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.parametrize("rule", ["auto", "lbfgs"]),
]


@pytest.mark.parametrize("seed", range(40))
def test_recoded_columns_end_where_newtons_method_does(seed, rule):
    loss, X, y = ill_conditioned(seed)
    kind = Classifier if loss in ("log_loss", "squared_hinge") else Regressor
    model = kind(loss, penalty=None, update_rule=rule)
    model.fit(sparse.csr_array(X) if seed % 3 == 0 else X, y)
    assert mean_loss(loss, model, X, y) <= (1 + model.tol) * lowest_loss(loss, X, y)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_wait_between_two_clock_times(form, rule):
    rng = np.random.default_rng(0)
    sent, wait = 1.7e12 + rng.integers(3e10, size=5000), rng.exponential(10, 5000).round()
    X, y = np.column_stack([sent, sent + wait]), 1 * (wait / 5 - 2 + rng.logistic(size=5000) > 0)
    model = Classifier(penalty=None, update_rule=rule).fit(form(X), y)
    exact = sm.Logit(y, sm.add_constant(np.column_stack([sent / 1e10 - 170, wait]))).fit(disp=0)
    assert mean_loss("log_loss", model, X, y) == pytest.approx(-exact.llf / 5000, rel=1e-5)


def test_a_polynomial_of_degree_ten_in_raw_powers(rule):
    rng = np.random.default_rng(0)
    x = rng.uniform(-8.8, -3.1, 82)  # the range of NIST's Filip data
    y = 0.85 + 0.05 * np.tanh(2 * (x + 6)) + 0.003 * rng.normal(size=82)
    X = x[:, None] ** np.arange(1, 11)
    least = np.square(np.polynomial.Legendre.fit(x, y, 10)(x) - y).sum()
    model = Regressor(penalty=None, update_rule=rule).fit(X, y)
    assert np.square(model.predict(X) - y).sum() == pytest.approx(least, rel=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_a_warm_elastic_net_on_a_piecewise_loss(seed, rule):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(30, 40)), rng.integers(2, size=30)
    options = {"loss": "modified_huber", "alpha": 10 ** rng.uniform(-5, -2), "l1_ratio": 0.15}
    model = Classifier(penalty="elasticnet", warm_start=True, update_rule=rule, **options)
    model.fit(X + 0.01 * rng.normal(size=X.shape), y).fit(X, y)
    other = Classifier()

    def value(params):  # of the positive and the negative parts, in which the penalty is smooth
        other.coef_, other.intercept_ = (params[:40] - params[40:80])[None], params[80:]
        return objective(other, X, y, **options) / options["alpha"]

    start = np.r_[model.coef_[0].clip(0), -model.coef_[0].clip(None, 0), model.intercept_]
    best = minimize(value, start, bounds=[(0, None)] * 80 + [(None, None)], options={"maxiter": 20})
    assert value(start) <= (1 + model.tol) * best.fun


@pytest.mark.parametrize("penalty", [None, "l2", "l1"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rounding_noise_gets_no_weight(dtype, penalty, rule):
    rng = np.random.default_rng(0)
    a, b, y = rng.normal(size=(3, 300)).astype(dtype)
    noise = 1 + np.finfo(dtype).eps * rng.integers(-1, 2, size=300).astype(dtype)
    X = np.column_stack([a, b, noise, a + b])
    model = Regressor(penalty=penalty, update_rule=rule).fit(X, y + a)
    assert model.coef_[2] == 0 and abs(model.coef_).max() < 2
    assert_allclose(
        model.predict(X), Regressor(alpha=0).fit(X[:, :2], y + a).predict(X[:, :2]), atol=0.03
    )


@pytest.mark.parametrize("n_rows", [200, 20_000])
@pytest.mark.parametrize("kind", ["complete", "in some rows", "three classes", "zero counts"])
def test_separation_is_named(kind, n_rows, rule):
    rng = np.random.default_rng(0)
    x, flag = rng.normal(size=n_rows), np.arange(n_rows) < 8
    model = (Regressor("poisson") if kind == "zero counts" else Classifier()).set_params(
        update_rule=rule
    )
    y = np.digitize(x + rng.logistic(size=n_rows), [0, 1] if kind == "three classes" else [0])
    X = np.column_stack([x, flag])
    y[:3] = 0, 1, y.max()
    model.set_params(penalty=None).fit(X, y)  # The flag has every class, so an optimum exists.
    y = 1 * (x > 0) if kind == "complete" else y * ~flag
    with pytest.warns(ConvergenceWarning, match="separation"):
        model.fit(X, y)
    with pytest.warns(ConvergenceWarning, match="separation"):
        model.set_params(penalty="l2", penalty_factor=[kind != "complete", 0]).fit(X, y)
    model.set_params(penalty_factor=None).fit(X, y)
