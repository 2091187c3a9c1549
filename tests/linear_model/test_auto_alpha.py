"""A penalty that is free of the unit of y, and the warning where the default one is not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skevalopt.linear_model import GradientDescentClassifier, GradientDescentRegressor
from skevalopt.linear_model._losses import regression_losses

pytestmark = pytest.mark.filterwarnings("error")
rng = np.random.default_rng(0)
X = rng.normal(size=(5000, 1))
PRICES = 2e5 + 5e4 * X[:, 0] + 1e4 * rng.normal(size=5000)


@pytest.mark.parametrize("loss", ["quantile", "huber", "epsilon_insensitive"])
def test_the_default_penalty_warns_where_it_swamps_and_auto_does_not(loss):
    model = GradientDescentRegressor(loss, random_state=0)
    with pytest.warns(UserWarning, match="alpha='auto'"):
        assert model.fit(X, PRICES).coef_[0] < 10_000
    assert model.set_params(alpha="auto").fit(X, PRICES).coef_[0] == pytest.approx(5e4, rel=0.01)


@pytest.mark.parametrize(
    ("options", "unit", "weight"),
    [({"penalty": "l1"}, 1e-10, None), ({"loss": "poisson"}, 1e-10, None), ({}, 1, 1 / 5000)],
)
def test_small_targets_and_weights_swamp_too(options, unit, weight):
    with pytest.warns(UserWarning, match="alpha='auto'"):
        GradientDescentRegressor(**options).fit(X, unit * PRICES, weight)


def test_a_stream_warns_as_well():
    model = GradientDescentRegressor("quantile", random_state=0)
    with pytest.warns(UserWarning, match="alpha='auto'"):
        model.partial_fit(X, PRICES)


@pytest.mark.parametrize(
    ("options", "features", "unit"),
    [
        ({}, X, 1),
        ({"loss": "quantile"}, X, 1e-4),
        ({"loss": "quantile"}, 1e3 * X, 1),
        ({"loss": "quantile", "alpha": 2e-4}, X, 1),
        ({"loss": "quantile", "penalty": None}, X, 1),
        ({"loss": "quantile", "penalty": "l1"}, X, 1),
    ],
)
def test_no_warning_where_the_penalty_is_harmless_or_chosen(options, features, unit):
    model = GradientDescentRegressor(random_state=0, **options).fit(features, unit * PRICES)
    assert model.alpha_ == model.alpha


@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
@pytest.mark.parametrize("loss", regression_losses())
def test_a_thousand_times_the_target_gives_a_thousand_times_the_predictions(loss, penalty):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(300, 3)) * [0.01, 0.003, 1]  # Small columns feel even a weak penalty.
    y = np.exp(X @ [30, 100, 0.2] + 0.2 * rng.normal(size=300))
    options = {"loss": loss, "penalty": penalty, "random_state": 0}
    model = GradientDescentRegressor(alpha="auto", **options).fit(X, y)
    large = GradientDescentRegressor(alpha="auto", epsilon=100, **options).fit(X, 1000 * y)
    assert_allclose(large.predict(X), 1000 * model.predict(X), rtol=1e-6)

    chosen = options | {"alpha": large.alpha_, "l1_ratio": large.l1_ratio_, "epsilon": 100}
    again = GradientDescentRegressor(**chosen).fit(X, 1000 * y)
    assert_allclose(again.predict(X), large.predict(X), rtol=1e-6)
    assert model.coef_[1] < 0.995 * model.set_params(penalty=None).fit(X, y).coef_[1]


def test_auto_is_free_of_the_unit_of_the_weights():
    model, labels = GradientDescentClassifier(alpha="auto"), PRICES > 2e5
    assert model.fit(X, labels).alpha_ == 1e-4
    assert_allclose(model.coef_, model.fit(X, labels, 1e-6).coef_)


@pytest.mark.parametrize("rule", ["auto", "adam"])
@pytest.mark.parametrize(
    ("penalty", "unit", "weight"), [("l2", 1e13, None), ("l1", 1e-18, None), ("l2", 1, 1e-30)]
)
def test_a_penalty_that_overflows_is_refused(rule, penalty, unit, weight):
    model = GradientDescentRegressor(penalty=penalty, alpha=1e300, update_rule=rule)
    with pytest.raises(ValueError, match=r"alpha=1e\+300 is too large"):
        model.fit(X, unit * PRICES, weight)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_a_huge_penalty_that_fits_leaves_the_mean(penalty):
    model = GradientDescentRegressor(penalty=penalty, alpha=1e200).fit(X, PRICES)
    assert_allclose(model.predict(X), PRICES.mean())
