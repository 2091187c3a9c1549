"""Paths of penalties, against scikit-learn and against separate fits."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import lasso_path

from skevalopt.linear_model import GradientDescentClassifier as Classifier
from skevalopt.linear_model import GradientDescentRegressor as Regressor

pytestmark = pytest.mark.filterwarnings("error")
X, y = load_diabetes(return_X_y=True)


@pytest.mark.parametrize("rule", ["auto", "gram_coordinate_descent", "coordinate_descent", "lbfgs"])
def test_the_lasso_path_is_scikit_learns(rule):
    model = Regressor(penalty="l1", update_rule=rule, tol=1e-10)
    path = model.regularization_path(X, y)
    alphas, coefs, _ = lasso_path(X, y - y.mean(), alphas=path.alphas, tol=1e-12, max_iter=10**6)
    assert path.alphas[0] == pytest.approx(abs(X.T @ y).max() / len(y), rel=1e-5)
    assert_allclose(path.alphas, alphas)
    assert_allclose(path.coefs, coefs.T, atol=0.1)
    assert_allclose(path.intercepts, y.mean())
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize(
    "model",
    [
        Regressor("poisson", penalty="elasticnet"),
        Regressor("quantile", penalty="l1"),
        Regressor(penalty="l1", penalty_factor={2: 0}),
        Classifier(penalty="l1"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("strengths", [None, "auto"])
def test_a_path_begins_where_the_model_is_just_empty(model, strengths):
    target = y if isinstance(model, Regressor) else y > 140
    path = model.regularization_path(sparse.csr_array(X[:150]), target[:150], strengths=strengths)
    used = np.count_nonzero(path.coefs.reshape(50, -1), axis=1) - bool(model.penalty_factor)
    assert used[0] == 0 < used[2] and used[-1] >= 8


@pytest.mark.parametrize("name", ["alpha", "strength"])
def test_each_point_is_a_separate_fit(name):
    wines, growers = load_wine(return_X_y=True, as_frame=True)
    model, weights = Classifier(tol=1e-10), np.arange(len(wines)) % 3
    given = {f"{name}s": [0.1, 10, 1], "sample_weight": weights}
    path = pickle.loads(pickle.dumps(model.regularization_path(wines, growers, **given)))
    assert repr(path).endswith(f"3 values of {name} from 10 to 0.1, with 13 to 13 of 13 columns")
    for place, value in enumerate([10, 1, 0.1]):
        alone = clone(model).set_params(**{name: value}).fit(wines, growers, weights)
        assert path.alphas[place] == pytest.approx(alone.alpha_)
        assert_allclose(path.standardized_coefs[place], alone.standardized_coef_, atol=1e-4)
        assert_allclose(path.intercepts[place], alone.intercept_, atol=1e-3)


def test_a_ridge_path_runs_from_nearly_nothing_to_nearly_no_penalty():
    path, free = Regressor().regularization_path(X, y), Regressor(penalty=None).fit(X, y)
    assert abs(path.coefs[0]).max() < 0.01 * abs(free.coef_).max()
    assert np.std(X @ (path.coefs[-1] - free.coef_)) < 0.01 * y.std()


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (Regressor(penalty=None), {}, "has no path"),
        (Regressor(), {"alphas": [1], "strengths": [1]}, "pass one of them"),
        (Regressor(), {"alphas": [1, -1]}, "at least 0"),
        (Regressor(), {"alphas": []}, "alphas"),
        (Regressor(), {"y": np.column_stack([y, y])}, "one target"),
    ],
)
def test_bad_paths_are_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.regularization_path(**{"X": X, "y": y} | arguments)
