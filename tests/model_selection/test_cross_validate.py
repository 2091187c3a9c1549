"""Cross-validation gives scikit-learn's results, and pools the scores that need several rows."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn import model_selection as theirs
from sklearn.datasets import make_classification
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skevalopt import model_selection
from skevalopt.linear_model import GradientDescentClassifier
from skevalopt.model_selection import (
    BootstrapSplit,
    GridSearchCV,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    TimeSplit,
    compare_candidates,
    cross_val_predict,
    cross_val_score,
    cross_validate,
)
from skevalopt.scoring import get_scorer
from skevalopt.stats import threshold_for

X, Y = make_classification(60, 5, flip_y=0.1, random_state=0)
VALUES, LABELS = X[:, 0] + Y, np.where(Y, "good", "bad")
WEIGHTS = np.random.default_rng(0).gamma(2, size=60)


def test_every_name_of_scikit_learns_imports():
    from sklearn.experimental import enable_halving_search_cv  # noqa: F401

    own = {x for x in theirs.__all__ if getattr(model_selection, x) is not getattr(theirs, x)}
    functions = {"cross_validate", "cross_val_score", "cross_val_predict"}
    assert own == {"GridSearchCV", "RandomizedSearchCV", *functions}


@pytest.mark.long
@pytest.mark.skipif(not sklearn.__version__.startswith("1.9."), reason="its tests change")
def test_their_own_tests_pass(tmp_path):
    options = "-q", "--import-mode=importlib", "-p", "swap_searches", "-k", "cross_val or nested"
    module = "sklearn.model_selection.tests.test_validation"
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "--pyargs", module],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-6000:]
    assert int(run.stdout.rsplit(" passed", 1)[0].split()[-1]) > 60


@pytest.mark.parametrize("cv", [3, BootstrapSplit(3, random_state=0), KFold(30)])
@pytest.mark.parametrize(
    "model", [GaussianNB(), GradientDescentClassifier(alpha=0.1, tol=1e-12)], ids=["theirs", "ours"]
)
def test_results_are_scikit_learns(model, cv):
    options = {"cv": cv, "scoring": ["accuracy", "neg_brier_score"], "return_train_score": True}
    options |= {"return_estimator": True, "return_indices": True}
    options |= {"params": {"sample_weight": WEIGHTS}}
    ours, other = (x(model, X, Y, **options) for x in (cross_validate, theirs.cross_validate))
    assert list(ours) == list(other)
    for key in (key for key in other if key.startswith(("test_", "train_"))):
        assert_allclose(ours[key], other[key], atol=1e-5)
    for side in "train", "test":
        assert_array_equal(*(np.concatenate(x["indices"][side]) for x in (ours, other)))
    assert_allclose(*(x["estimator"][1].predict_proba(X) for x in (ours, other)), atol=1e-5)


@pytest.mark.parametrize("method", ["predict_proba", "predict_log_proba", "decision_function"])
def test_predictions_are_scikit_learns(method):
    model, frame = make_pipeline(StandardScaler(), LogisticRegression()), pd.DataFrame(X)
    both = cross_val_predict, theirs.cross_val_predict
    assert_allclose(*(x(model, frame, LABELS, method=method) for x in both), atol=1e-9)


def test_returned_predictions_are_in_the_order_of_the_rows():
    cv, model = RepeatedKFold(n_splits=3, n_repeats=2, random_state=0), LogisticRegression()
    found = cross_validate(model, X, LABELS, cv=cv, return_predictions=True)["predictions"]
    assert list(found) == ["predict_proba", "decision_function", "predict"]
    second = list(cv.split(X))[3:]
    for method, output in found.items():
        assert_array_equal(
            output[1], theirs.cross_val_predict(model, X, LABELS, cv=second, method=method)
        )


def test_rows_without_a_prediction_are_nan():
    options = {"cv": TimeSplit(2), "scoring": "accuracy"}
    search = GridSearchCV(GaussianNB(), {}, **options).fit(X, LABELS, groups=np.arange(60))
    for method in "auto", "predict":
        assert_array_equal(pd.isna(search.out_of_fold(method=method)), np.arange(60) < 20)
    spoilt = np.where(np.arange(60) < 20, np.nan, VALUES)
    with pytest.warns(FitFailedWarning), pytest.warns(UserWarning, match="Scoring failed"):
        found = cross_validate(Ridge(), X, spoilt, cv=3, return_predictions=True)
    assert_array_equal(np.isnan(found["predictions"]["predict"]), np.arange(60) >= 20)


@pytest.mark.parametrize("model", [GaussianNB(), Ridge()])
@pytest.mark.filterwarnings("error")
def test_leaving_one_out_has_an_auc_and_an_r2(model):
    is_ridge = isinstance(model, Ridge)
    y, method = (VALUES, "predict") if is_ridge else (Y, "predict_proba")
    held = theirs.cross_val_predict(model, X, y, cv=LeaveOneOut(), method=method)
    expected = metrics.r2_score(y, held) if is_ridge else metrics.roc_auc_score(y, held[:, 1])
    pooled, mean = ("r2", "neg_mean_absolute_error") if is_ridge else ("roc_auc", "accuracy")
    for scoring in [pooled, mean], get_scorer([pooled, mean]):
        found = cross_validate(model, X, y, cv=LeaveOneOut(), scoring=scoring)
        assert_allclose(found[f"test_{pooled}"], np.full(60, expected))
    assert_allclose(
        found[f"test_{mean}"], theirs.cross_val_score(model, X, y, cv=LeaveOneOut(), scoring=mean)
    )
    assert_allclose(
        cross_val_score(model, X, y, cv=KFold(60), scoring=metrics.get_scorer(pooled)), expected
    )


def test_each_repeat_is_pooled_by_itself_with_its_weights():
    cv, model = RepeatedKFold(n_splits=20, n_repeats=2, random_state=0), Ridge()
    search = GridSearchCV(model, {}, cv=cv, pooled=True).fit(X, VALUES, sample_weight=WEIGHTS)
    splits, params = list(cv.split(X)), {"sample_weight": WEIGHTS}
    for own in slice(0, 20), slice(20, 40):
        held = theirs.cross_val_predict(model, X, VALUES, cv=splits[own], params=params)
        expected = metrics.r2_score(VALUES, held, sample_weight=WEIGHTS)
        assert search.cv_results_[f"split{own.start + 1}_test_score"][0] == pytest.approx(expected)
        assert_allclose(search.rescore("r2")[0, own], expected)


@pytest.mark.filterwarnings("error")
def test_a_pooled_search_picks_corrects_and_resumes(tmp_path):
    options = {"cv": LeaveOneOut(), "checkpoint": tmp_path, "keep_predictions": False}
    search = GridSearchCV(Ridge(), {"alpha": [1e4, 1]}, **options).fit(X[:30], VALUES[:30])
    best = search.best_score_
    assert search.best_index_ == 1 and best > 0.5
    search.set_params(keep_predictions=True).fit(X[:30], VALUES[:30])
    assert search.n_fits_ == 0 and search.best_score_ == best
    corrected = search.corrected_score(random_state=0)
    assert corrected.low < best < corrected.high and corrected.estimate == pytest.approx(best, 0.05)
    with pytest.warns(UserWarning, match="drops no candidate"):
        assert search.set_params(race=True).fit(X[:30], VALUES[:30]).best_score_ == best


def test_pooled_scores_are_never_tested_by_their_spread():
    search = GridSearchCV(Ridge(), {"alpha": [1, 1.5, 1e4]}, pooled=True, cv=10).fit(X, VALUES)
    assert set(compare_candidates(search, X, VALUES).tied_with_best) == {"alpha=1", "alpha=1.5"}
    with pytest.raises(ValueError, match="pooled=False"):
        compare_candidates(search.set_params(keep_predictions=False).fit(X, VALUES), X, VALUES)
    with pytest.raises(ValueError, match="needs the fitted model"):
        cross_val_score(Ridge(), X, VALUES, scoring=lambda *_: 0, pooled=True)


def test_scores_of_the_other_class_are_refused():
    search = GridSearchCV(LogisticRegression(), {}).fit(X, LABELS)
    with pytest.raises(ValueError, match="points the other way"):
        threshold_for(LABELS, search.out_of_fold(), recall=0.8, pos_label="bad")
    risks = search.out_of_fold(pos_label="bad")
    assert_allclose(risks, 1 - search.out_of_fold(pos_label="good"))
    point = threshold_for(LABELS, risks, recall=0.6, pos_label="bad")
    assert point.fpr < 0.6 < point.recall
    margins = search.out_of_fold(method="decision_function", pos_label="bad")
    assert_array_equal(margins > 0, risks > 0.5)
    with pytest.raises(ValueError, match="not among the labels"):
        search.out_of_fold(pos_label="ugly")
