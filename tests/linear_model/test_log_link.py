"""Poisson, Gamma and Tweedie regression."""

from functools import cache

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

from skevalopt.linear_model import GradientDescentRegressor

pytestmark = pytest.mark.filterwarnings("error")
RULES = ["lbfgs", "sgd", "momentum", "nesterov", "adagrad", "adadelta", "rmsprop", "adam"]
POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


@cache
def policies(loss, lazy=False):
    """Return unscaled features, a rate of claims or their size, and the exposure."""
    rng = np.random.default_rng(0)
    age, value, noise = rng.normal(size=(3, 1500))
    X = np.column_stack([45 + 12 * age, 2e4 * np.exp(value / 2), 2015 + 3 * noise])
    log_mean, exposure = -0.3 * age + 0.2 * value, rng.uniform(0.1, 1, 1500)
    if lazy:
        region = rng.integers(300, size=1500)
        X = sparse.hstack([X, sparse.eye(300, format="csr")[region]], format="csr")
        log_mean += 0.3 * rng.normal(size=300)[region]
    counts = rng.poisson(exposure * np.exp(log_mean))
    y = {
        "poisson": counts / exposure,
        "tweedie": 800 * rng.gamma(2 * counts + 1e-9, 0.5) * (counts > 0) / exposure,
        "gamma": rng.gamma(3, 800 * np.exp(log_mean)),
    }[loss]
    return X, y, exposure


def objective(model, X, y, weights, power, alpha):
    deviance = mean_tweedie_deviance(y, model.predict(X), sample_weight=weights, power=power)
    return deviance / 2 + alpha * model.coef_ @ model.coef_ / 2


@cache
def exact(loss, lazy=False, power=None, fit_intercept=True):
    X, y, weights = policies(loss, lazy)
    model = TweedieRegressor(power=power or POWERS[loss], link="log", alpha=0.01, tol=1e-8)
    model.set_params(solver="newton-cholesky", fit_intercept=fit_intercept)
    with np.errstate(over="ignore", invalid="ignore"):  # in its trial steps
        return model.fit(X, y, weights)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("loss", POWERS)
@pytest.mark.parametrize("rule", RULES)
def test_every_rule_reaches_the_optimum_of_tweedie_regressor(rule, loss, lazy):
    X, y, weights = policies(loss, lazy)
    model = GradientDescentRegressor(loss, update_rule=rule, alpha=0.01, random_state=0)
    ours, best = (
        objective(m, X, y, weights, POWERS[loss], 0.01)
        for m in (model.fit(X, y, weights), exact(loss, lazy))
    )
    assert ours == pytest.approx(best, rel=1e-5 if rule == "lbfgs" else 2e-3)
    assert model.loss_curve_[-1] == pytest.approx(ours)


@pytest.mark.parametrize("power", [1, 1.1, 1.9, 2, 2.5])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_any_power_with_and_without_an_intercept(power, fit_intercept):
    X, y, weights = policies("gamma")
    model = GradientDescentRegressor(
        "tweedie", power=power, alpha=0.01, fit_intercept=fit_intercept
    )
    expected = exact("gamma", False, power, fit_intercept).predict(X)
    assert_allclose(model.fit(X, y, weights).predict(X), expected, rtol=2e-3)


def test_exposure_as_weights_equals_an_offset():
    X, rate, exposure = policies("poisson")
    counts, family = np.round(rate * exposure), sm.families.Poisson()
    expected = sm.GLM(counts, sm.add_constant(X), family, exposure=exposure).fit().params
    model = GradientDescentRegressor("poisson", penalty=None, tol=1e-8).fit(X, rate, exposure)
    assert_allclose([*model.intercept_, *model.coef_], expected, rtol=1e-4)


@pytest.mark.parametrize("loss", POWERS)
def test_a_stream_converges_though_it_begins_with_zeros(loss):
    X, y, weights = policies(loss)
    model = GradientDescentRegressor(loss, alpha=0.01, random_state=0)
    model.partial_fit(X[np.argsort(y)[:5]], np.sort(y)[:5])
    for rows in np.array_split(np.arange(len(y)), 10) * 10:
        model.partial_fit(X[rows], y[rows], weights[rows])
    ours, best = (objective(m, X, y, weights, POWERS[loss], 0.01) for m in (model, exact(loss)))
    assert ours == pytest.approx(best, rel=0.01)


@pytest.mark.parametrize("rule", ["auto", "sgd", "adam"])
def test_a_row_without_weight_cannot_overflow(rule):
    X, y, weights = (part.copy() for part in policies("poisson"))
    weights[0] = 0
    model = GradientDescentRegressor("poisson", update_rule=rule, random_state=0)
    expected = model.fit(X, y, weights).coef_
    X[0, 0] = -1e12
    assert_array_equal(model.fit(X, y, weights).coef_, expected)


def test_early_stopping_scores_the_means():
    X, y, _ = policies("gamma")
    model = GradientDescentRegressor("gamma", early_stopping=True, random_state=0).fit(X, y)
    assert max(model.validation_scores_) == pytest.approx(model.score(X, y), abs=0.15)


def test_the_link_belongs_to_the_fit():
    X, y, _ = policies("gamma")
    model = GradientDescentRegressor("gamma").fit(X, y)
    assert_array_equal(model.predict(X), model.set_params(loss="huber").predict(X))


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("options", "value", "message"),
    [
        ({"loss": "poisson"}, -1, "y is -1 at row 7.*at least 0.*squared_error"),
        ({"loss": "tweedie"}, -1, "y is -1 at row 7.*at least 0"),
        ({"loss": "gamma"}, 0, "y is 0 at row 7.*above 0.*power below 2"),
        ({"loss": "tweedie", "power": 3}, 0, "y is 0 at row 7.*above 0"),
    ],
)
def test_a_target_outside_the_domain_is_named(options, value, message, call):
    X, y, _ = policies("gamma")
    with pytest.raises(ValueError, match=message):
        getattr(GradientDescentRegressor(**options), call)(
            X, np.where(np.arange(1500) == 7, value, y)
        )


def test_nothing_but_zeros_has_no_optimum():
    with pytest.raises(ValueError, match="y is 0 in every row that has weight"):
        GradientDescentRegressor("poisson").fit(np.eye(3), [0, 0, 1], [1, 1, 0])
