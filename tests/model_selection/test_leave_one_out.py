"""Our estimators leave one row out, and fit many splits, as separate fits would."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn import model_selection as theirs
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import RidgeCV

from skevalopt import config_context, cross_evaluate
from skevalopt.linear_model import GradientDescentClassifier as Classifier
from skevalopt.linear_model import GradientDescentRegressor as Regressor
from skevalopt.linear_model import fit_together, leave_one_out
from skevalopt.model_selection import (
    BootstrapSplit,
    GridSearchCV,
    KFold,
    LeaveOneOut,
    cross_val_predict,
    cross_val_score,
    cross_validate,
)

RNG, N, LOO = np.random.default_rng(0), 45, LeaveOneOut()
CANCER, WINE, (MEASURES, VALUES) = (
    [each[::step][:N] for each in load(return_X_y=True)]
    for load, step in ((load_breast_cancer, 12), (load_wine, 4), (load_diabetes, 1))
)
# Three columns belong to one row each, and the last is an offset.
RARE = np.c_[20 * MEASURES, np.eye(N, 3), RNG.normal(size=N) / 3]
COUNTS, WIDE = RNG.poisson(VALUES / 70), RNG.normal(size=(N, 120))
WEIGHTS = RNG.gamma(2, size=N) * (np.arange(N) % 9 > 0)


def outputs(model, X):
    if is_classifier(model):
        return model.decision_function(X)
    return (
        model.predict(X) if model.loss in ("squared_error", "huber") else np.log(model.predict(X))
    )


@pytest.mark.parametrize(
    ("model", "X", "y", "weights"),
    [
        (Classifier(alpha=0.01), *CANCER, None),
        (Classifier(alpha=0.1, fit_intercept=False, class_weight={0: 3}), *CANCER, WEIGHTS),
        (Classifier(alpha=0.01, class_weight="balanced"), *WINE, None),
        (Classifier("squared_hinge", alpha=0.1), RARE, VALUES > 140, None),
        (Classifier(alpha=0.1), sparse.csr_array(WIDE * (WIDE > 1)), VALUES > 140, None),
        (Regressor(alpha=0.1, offset_column=13), RARE, VALUES / 70, WEIGHTS),
        (Regressor(alpha=0.01), WIDE, VALUES / 70, WEIGHTS + 1),
        (Regressor(penalty=None), RARE, VALUES / 70, None),
        (Regressor("huber", epsilon=0.5, alpha=0.1), RARE, VALUES / 70, None),
        (Regressor("poisson", alpha=0.01, offset_column=13), RARE, COUNTS, WEIGHTS),
        (Regressor("gamma", alpha=0.01, penalty_factor={0: 0}), RARE, VALUES, None),
    ],
)
def test_each_row_is_predicted_as_by_the_exact_fit_without_it(model, X, y, weights):
    ((_, twin, known),) = leave_one_out([model], X, y, weights)
    expected = []
    for train, test in LOO.split(y):
        alone = clone(model).set_params(tol=1e-11)
        alone.fit(X[train], y[train], None if weights is None else weights[train])
        expected.append(outputs(alone, X[test])[0])
    assert_allclose(outputs(twin, known), expected, atol=4 * model.tol)


@pytest.mark.parametrize(
    ("model", "y", "weights"),
    [
        (Classifier(), VALUES > 140, None),
        (Classifier(strength=1), VALUES > 140, None),
        (Classifier(alpha=0.1, penalty="l1"), VALUES > 140, None),
        (Classifier("hinge", alpha=0.1), VALUES > 140, None),
        (Classifier(alpha=0.1, update_rule="adam"), VALUES > 140, None),
        (Classifier(alpha=0.1, class_weight="balanced"), VALUES > 140, WEIGHTS),
        (Classifier(alpha=0.1), np.r_[2, VALUES[1:] > 140], None),
        (Regressor("huber", alpha=0.1), VALUES, None),
        (Regressor("poisson", alpha=0.1), np.arange(N) == 0, None),
        (Regressor(alpha=-1), VALUES, None),
    ],
)
def test_what_changes_without_a_row_gets_separate_fits(model, y, weights):
    assert not list(leave_one_out([model], RARE, y, weights))


def test_a_search_of_ridge_is_ridgecv():
    alphas, scoring = np.logspace(-1, 3, 5), ["neg_mean_squared_error", "r2"]
    peer = RidgeCV(alphas, store_cv_results=True).fit(RARE, VALUES)
    options = {"cv": LOO, "scoring": scoring, "refit": scoring[0]}
    search = GridSearchCV(Regressor(), {"alpha": alphas / (N - 1)}, **options).fit(RARE, VALUES)
    assert search.best_score_ == pytest.approx(peer.best_score_) and search.n_fits_ == 5 * N
    assert_allclose(search.cv_results_[f"split7_test_{scoring[0]}"], -peer.cv_results_[7])
    assert_allclose(search.cv_results_["mean_test_r2"], 1 - peer.cv_results_.mean(0) / VALUES.var())
    assert_allclose(search.rescore("neg_mean_absolute_error"), -np.sqrt(peer.cv_results_.T))
    assert search.corrected_score(random_state=0).low < search.best_score_


def test_every_way_in_gives_the_scores_of_separate_fits():
    model, X, y = Classifier(alpha=0.1), pd.DataFrame(RARE), pd.Series(VALUES > 140)
    scoring = {name: name for name in ("accuracy", "neg_zero_one_loss", "neg_log_loss", "roc_auc")}
    scoring["own"] = metrics.make_scorer(lambda y, p: np.mean(p), response_method="predict_proba")
    options = {"cv": LOO, "scoring": scoring, "return_predictions": True}
    quick, slow = (
        cross_validate(model, X, y, return_estimator=x, **options) for x in (False, True)
    )
    for name in scoring:
        assert_allclose(quick[f"test_{name}"], slow[f"test_{name}"], atol=2e-3)
    shares = cross_val_predict(model, X, y, cv=LOO, method="predict_proba")
    assert_array_equal(shares, quick["predictions"]["predict_proba"])
    report = cross_evaluate(model, X, y, cv=LOO, metrics="roc_auc")
    assert report.to_dicts()[0]["estimate"] == pytest.approx(quick["test_roc_auc"][0])


@pytest.mark.filterwarnings("ignore:One or more")
def test_candidates_with_and_without_the_shortcut_share_a_search():
    grid = [{"alpha": [0.1, -1]}, {"alpha": [0.1], "penalty": ["l1"]}]
    options = {"cv": LOO, "scoring": "neg_mean_absolute_error"}
    with pytest.warns(FitFailedWarning):
        ours, other = (
            kind(Regressor(), grid, **options).fit(RARE, VALUES).cv_results_["mean_test_score"]
            for kind in (GridSearchCV, theirs.GridSearchCV)
        )
    assert_allclose(ours, other, rtol=1e-3)


def tall_table(n_rows):
    """The first fifth of the rows alone has the last column, which gives their class away."""
    rng = np.random.default_rng(n_rows)
    X = rng.normal(size=(n_rows, 5)) * [1, 10, 100, 1, 1]
    y = X[:, 0] + rng.logistic(size=n_rows) > 0.5
    X[:, -1] = (np.arange(n_rows) < n_rows // 5) * (2 * y - 1 + X[:, -1])
    return X, y


@pytest.mark.parametrize("n_rows", [300, 8000])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "model", [Classifier(alpha=1e-5, class_weight="balanced"), Regressor("poisson", alpha=1e-3)]
)
def test_splits_that_share_their_steps_keep_nothing_of_the_other_rows(model, weighted, n_rows):
    (X, y), weights = tall_table(n_rows), 1.0 + np.arange(n_rows) % 3 if weighted else None
    splits = [*KFold(5).split(X), *BootstrapSplit(2, random_state=0).split(X)]
    fits = list(fit_together([model], X, y, weights, [x for x, _ in splits], only_to_predict=True))
    assert sum(not hasattr(fit, "loss_curve_") for *_, fit in fits) >= 5  # No solver made these.
    for _, at, fit in fits:
        train, test = splits[at]
        alone = clone(model).set_params(tol=1e-11)
        alone.fit(X[train], y[train], None if weights is None else weights[train])
        assert_allclose(outputs(fit, X[test]), outputs(alone, X[test]), atol=0.02)


def test_threads_and_the_other_splits_change_no_score():
    (X, y), model = tall_table(4000), Classifier(alpha=1e-3)
    splits, found = list(BootstrapSplit(40, random_state=0).split(X)), []
    for n_threads, own in (1, splits), (3, splits[:3]):
        with config_context(n_threads=n_threads):
            found.append(cross_val_score(model, X, y, cv=own, scoring="neg_log_loss")[:3])
    assert_allclose(*found, rtol=1e-12)
