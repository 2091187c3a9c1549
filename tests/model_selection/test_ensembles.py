"""The largest ensemble serves the smaller ones, with the scores of separate fits."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import ensemble
from sklearn import model_selection as theirs
from sklearn.datasets import make_classification
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skevalopt.model_selection import GridSearchCV, bias_variance_curve, bias_variance_decomposition

X, Y = make_classification(160, 6, n_informative=4, n_classes=3, flip_y=0.3, random_state=0)
QUIET = {"verbose": -1, "n_jobs": 1, "min_child_samples": 3}
STOPS = {"n_iter_no_change": 1, "learning_rate": 0.9}
CASES = [  # the class without its ending, its options, and whether a larger one holds it
    ("sklearn.ensemble.RandomForest", {"max_samples": 0.7}, True),
    ("sklearn.ensemble.ExtraTrees", {}, True),
    ("sklearn.ensemble.GradientBoosting", {"subsample": 0.7}, True),
    ("sklearn.ensemble.GradientBoosting", STOPS, True),
    ("sklearn.ensemble.HistGradientBoosting", {"max_features": 0.5}, True),
    ("sklearn.ensemble.HistGradientBoosting", STOPS | {"early_stopping": True}, True),
    ("lightgbm.LGBM", QUIET | {"subsample": 0.7, "subsample_freq": 1}, True),
    ("lightgbm.LGBM", QUIET | {"boosting_type": "dart", "skip_drop": 0}, False),
    ("lightgbm.LGBM", QUIET | {"boosting": "dart", "skip_drop": 0}, False),
    ("lightgbm.LGBM", QUIET | {"num_round": 4}, False),
    ("xgboost.XGB", {"n_jobs": 1, "subsample": 0.7, "num_parallel_tree": 2}, True),
    ("xgboost.XGB", {"n_jobs": 1, "booster": "dart", "rate_drop": 0.5}, False),
]


def counting(monkeypatch, kind, size):
    sizes, fit = [], kind.fit

    def counted(self, X, y, sample_weight=None):
        sizes.append(getattr(self, size))
        return fit(self, X, y, sample_weight=sample_weight)

    monkeypatch.setattr(kind, "fit", counted)
    return sizes


TARGETS = Y, Y > 0, Y + X[:, 0]


@pytest.mark.parametrize(
    ("name", "options", "holds", "y"),
    [(*case, TARGETS[(at + x) % 3]) for at, case in enumerate(CASES) for x in range(1 + case[2])],
)
@pytest.mark.filterwarnings("ignore")
def test_scores_are_exactly_those_of_separate_fits(name, options, holds, y, monkeypatch):
    module, _, family = name.rpartition(".")
    ending = "Regressor" if y.dtype == float else "Classifier"
    kind = getattr(pytest.importorskip(module), family + ending)
    size = "max_iter" if "Hist" in name else "n_estimators"
    model, grid = kind(random_state=0, **options), {size: [3, 1, 6]}
    if y.dtype == bool:
        model = make_pipeline(StandardScaler(), model)
        grid = {f"{model.steps[-1][0]}__{size}": grid[size]}
    names = ["r2"] if y.dtype == float else ["accuracy", "neg_log_loss"]
    scoring = {each: get_scorer(each) for each in names}
    options = {"cv": 2, "scoring": scoring, "refit": False, "return_train_score": True}
    other = theirs.GridSearchCV(model, grid, **options).fit(X, y)
    sizes = counting(monkeypatch, kind, size)
    ours = GridSearchCV(model, grid, **options).fit(X, y)
    assert sizes == [6, 6] if holds else len(sizes) == 6
    for key in (key for key in other.cv_results_ if key.startswith("split")):
        assert np.isfinite(other.cv_results_[key]).all()
        assert_array_equal(ours.cv_results_[key], other.cv_results_[key], err_msg=key)


@pytest.mark.filterwarnings("ignore:One or more")
def test_other_settings_bad_sizes_and_weights(monkeypatch):
    sizes = counting(monkeypatch, kind := ensemble.RandomForestRegressor, "n_estimators")
    grid, weights = {"max_depth": [1, 3], "n_estimators": [0, 2, 4]}, np.arange(160) % 3
    with pytest.warns(FitFailedWarning, match="4 fits failed"):
        search = GridSearchCV(kind(random_state=0), grid, cv=2, refit=False)
        search.fit(X, Y, sample_weight=weights)
    assert sorted(sizes) == [0] * 4 + [4] * 4
    alone = kind(2, max_depth=3, random_state=0).fit(X[80:], Y[80:], weights[80:])
    assert_array_equal(search.out_of_fold(4)[:80], alone.predict(X[:80]))


def test_a_scorer_that_reads_the_model_gets_a_fit_of_its_own():
    options = {"cv": 2, "scoring": lambda model, X, y: len(model.estimators_)}
    search = GridSearchCV(ensemble.ExtraTreesClassifier(), {"n_estimators": [1, 3]}, **options)
    assert search.fit(X, Y).cv_results_["mean_test_score"].tolist() == [1, 3]


def test_a_curve_of_bias_and_variance_shares_them_too(monkeypatch):
    kind, data, options = (
        ensemble.ExtraTreesRegressor,
        (X, Y, X + 1, Y),
        {"n_rounds": 3, "random_state": 0},
    )
    sizes = counting(monkeypatch, kind, "n_estimators")
    curve = bias_variance_curve(
        kind(), *data, param_name="n_estimators", param_range=[2, 4], **options
    )
    assert sizes == [4] * 3
    assert curve.variance[0] == bias_variance_decomposition(kind(2), *data, **options).variance


def test_rounds_that_add_no_tree_are_not_shared():
    options = {"min_split_gain": 15, "colsample_bytree": 0.3, "random_state": 0}
    model = pytest.importorskip("lightgbm").LGBMRegressor(**QUIET | options)
    grid, y = {"n_estimators": [4, 8, 30]}, 2 * X[:, 0] + Y
    ours, other = (x(model, grid, cv=2).fit(X, y) for x in (GridSearchCV, theirs.GridSearchCV))
    assert other.best_estimator_.booster_.current_iteration() < 30
    np.testing.assert_allclose(*(x.cv_results_["mean_test_score"] for x in (ours, other)))
