"""Several targets in the regressor."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV as PeerSearch

from skevalopt.linear_model import GradientDescentRegressor as Regressor
from skevalopt.model_selection import GridSearchCV

pytestmark = pytest.mark.filterwarnings("error")


def table(n_rows, n_columns):
    """Return targets that are clear, noisy, of another unit, exact and constant."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns)) * rng.uniform(1, 3, n_columns) + 2
    Y = X @ rng.normal(size=(n_columns, 5)) / n_columns**0.5
    Y += rng.normal(size=Y.shape) * [0.3, 5, 1, 0, 0]
    return X, Y * [1, 1, 1e4, 1, 0] + [0, 0, 1e7, 0, 3], rng.integers(3, size=n_rows)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(200, 6), (30, 90)])
def test_the_coefficients_are_those_of_ridge(shape, intercept):
    X, Y, weights = table(*shape)
    model = Regressor(alpha=0.5, fit_intercept=intercept, tol=1e-12).fit(X, Y, weights)
    peer = Ridge(0.5 * len(X), fit_intercept=intercept).fit(X, Y, weights)
    assert_allclose(model.coef_, peer.coef_, rtol=1e-6, atol=1e-7)
    assert_allclose(model.predict(X), peer.predict(X), rtol=1e-6, atol=1e-6)
    errors = weights @ np.square(Y - peer.predict(X)) / len(X)
    assert model.loss_curve_[-1] == pytest.approx(
        errors.sum() / 2 + np.square(peer.coef_).sum() / 4
    )


@pytest.mark.parametrize("shape", [(900, 5), (100, 10), (30, 90)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strength": 3, "offset_column": 1},
        {"penalty": "l1"},
        {"loss": "huber"},
        {"penalty": None},
    ],
    ids=str,
)
def test_each_target_gets_the_fit_that_it_would_get_alone(options, shape):
    (X, Y, weights), model = table(*shape), Regressor(tol=1e-10, **options)
    both = pickle.loads(pickle.dumps(clone(model).fit(X, Y, weights)))
    for place, y in enumerate(Y.T):
        model.fit(X, y, weights)
        assert both.strength_[place] == pytest.approx(model.strength_)
        assert_allclose(both.predict(X)[:, place], model.predict(X), atol=1e-4 * y.std() + 1e-9)
        assert_allclose(
            both.standardized_coef_[place], model.standardized_coef_, atol=1e-3 * y.std() + 1e-9
        )


@pytest.mark.parametrize("width", [0, 300])
def test_streams_of_several_targets(width):
    X, Y, _ = table(300, 5)
    X = sparse.hstack([sparse.csr_array(X), sparse.csr_array((300, width))], format="csr")
    both, alone = Regressor(random_state=0), Regressor(random_state=0)
    for rows in np.array_split(np.arange(300), 3):
        both = pickle.loads(pickle.dumps(both.partial_fit(X[rows], Y[rows])))
        alone.partial_fit(X[rows], Y[rows, 2])
    assert_allclose(both.predict(X)[:, 2], alone.predict(X))
    assert_allclose(both.standardized_coef_[2], alone.standardized_coef_)
    assert_allclose(alone.standardized_coef_[:5], alone.coef_[:5] * X.toarray().std(axis=0)[:5])
    before = both.coef_.copy()
    with pytest.raises(ValueError, match="y has 1 target"):
        both.partial_fit(X, Y[:, 0])
    assert_array_equal(both.coef_, before)
    assert both.fit(X, Y[:, 0]).partial_fit(X, Y[:, 0]).predict(X).shape == (300,)
    assert both.fit(X, Y[:, :2]).partial_fit(X, Y[:, :2]).score(X, Y[:, :2]) > 0.4


def test_a_search_takes_several_targets():
    X, Y, _ = table(100, 10)
    ours, theirs = (
        kind(Regressor(), {"strength": [1, 100]}).fit(X, Y[:, :3])
        for kind in (GridSearchCV, PeerSearch)
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
