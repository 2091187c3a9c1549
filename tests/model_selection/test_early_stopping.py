"""Boosters stop at their best round, by rows that no step has learnt from."""

import pickle
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, metrics
from sklearn import model_selection as theirs
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from skevalopt.model_selection import (
    EarlyStopping,
    GridSearchCV,
    GroupKFold,
    TimeSplit,
    bootstrap_validate,
    compare_estimators,
    cross_val_predict,
    cross_val_score,
)
from skevalopt.scoring import get_scorer

X, Y = make_classification(240, 6, n_informative=4, n_classes=3, flip_y=0.25, random_state=0)
WEIGHTS = np.random.default_rng(0).gamma(2, size=240)
SPLIT = np.arange(170), np.arange(170, 240)
FAMILIES = {
    "lightgbm.LGBM": {"verbose": -1, "n_jobs": 1, "min_child_samples": 5, "num_leaves": 6},
    "xgboost.XGB": {"n_jobs": 1, "max_depth": 3},
    "sklearn.ensemble.HistGradientBoosting": {"max_leaf_nodes": 6, "min_samples_leaf": 5},
}
each_family = pytest.mark.parametrize("family", FAMILIES)


def booster(family, ending="Classifier", rounds=40, **options):
    module, _, name = family.rpartition(".")
    size = {"max_iter" if "Hist" in name else "n_estimators": rounds}
    kind = getattr(pytest.importorskip(module), name + ending)
    return kind(learning_rate=0.4, **size | FAMILIES[family] | options)


@each_family
@pytest.mark.parametrize(
    ("y", "scoring", "reference"),
    [
        (Y, None, "neg_log_loss"),
        (Y, "f1_macro", "f1_macro"),
        (Y % 2, "roc_auc", "roc_auc"),
        (Y % 2, metrics.get_scorer("neg_brier_score"), "neg_brier_score"),
        ((Y + X[:, 0]) / 1e5, "neg_mean_absolute_error", "neg_mean_absolute_error"),
    ],
)
def test_it_stops_where_separate_fits_peak(family, y, scoring, reference):
    ending, (train, valid) = "Regressor" if y.dtype == float else "Classifier", SPLIT
    pipeline = make_pipeline(StandardScaler(), booster(family, ending))
    model = EarlyStopping(pipeline, cv=[SPLIT], scoring=scoring, patience=3)
    scores = model.fit(X, y, sample_weight=WEIGHTS).validation_scores_
    assert model.best_iteration_ == 1 + scores.argmax() == len(scores) - 3
    scaled = StandardScaler().fit(X[train]).transform(X)
    for rounds in len(scores), model.best_iteration_:
        alone = booster(family, ending, rounds)
        alone.fit(scaled[train], y[train], sample_weight=WEIGHTS[train])
        expected = metrics.get_scorer(reference)(alone, scaled[valid], y[valid], WEIGHTS[valid])
        assert scores[rounds - 1] == pytest.approx(expected, rel=1e-5)
    method = "predict" if y.dtype == float else "predict_proba"
    for each in model, pickle.loads(pickle.dumps(model)):
        assert_allclose(getattr(each, method)(X), getattr(alone, method)(scaled), rtol=1e-6)
    clone(model.estimator_).fit(X, y)  # It has its own settings back.


@pytest.mark.parametrize("family", [x for x in FAMILIES if "XGB" not in x])
def test_text_labels_and_class_weights(family):
    labels, (train, valid) = pd.Series(np.where(Y == 0, "bad", "good")), SPLIT
    by_class = {"bad": 5, "good": 1} if "LGBM" in family else "balanced"
    for scoring in None, get_scorer("average_precision", pos_label="bad"):
        model = booster(family, class_weight=by_class)
        model = EarlyStopping(model, cv=[SPLIT], scoring=scoring, patience=2).fit(X, labels)
        risks, is_bad = model.predict_proba(X[valid])[:, 0], Y[valid] == 0
        odds = 5 if "LGBM" in family else (Y[train] > 0).sum() / (Y[train] == 0).sum()
        expected = -metrics.log_loss(is_bad, risks, sample_weight=np.where(is_bad, odds, 1))
        if scoring:
            expected = metrics.average_precision_score(is_bad, risks)
        assert model.validation_scores_.max() == pytest.approx(expected, rel=1e-5)
        assert set(model.predict(X)) == {"bad", "good"}


def test_rounds_without_a_tree_do_not_move_the_best_one():
    y, (_, valid) = X[:, 0] + np.random.default_rng(0).normal(size=240), SPLIT
    options = {"min_split_gain": 3, "colsample_bytree": 0.2, "random_state": 0}
    model = booster("lightgbm.LGBM", "Regressor", **options)
    model = EarlyStopping(model, cv=[SPLIT], patience=30).fit(X, y)
    error = metrics.mean_squared_error(y[valid], model.predict(X[valid]))
    assert model.estimator_.booster_.best_iteration < model.best_iteration_
    assert -error == pytest.approx(model.validation_scores_.max(), rel=1e-5)


class Spy(TransformerMixin, BaseEstimator):
    """Records the first column of the rows that it is fitted on, and of the next that it gets."""

    seen: ClassVar[list] = []

    def fit_transform(self, X, y):
        self.fitted_on_ = set(X[:, 0])
        return X

    def fit(self, X, y):
        raise NotImplementedError

    def transform(self, X):
        if own := vars(self).pop("fitted_on_", None):
            self.seen.append((own, set(X[:, 0])))
        return X


GROUPS = np.arange(240) % 30
TAGGED = np.c_[GROUPS, X]


def spied(**options):
    Spy.seen.clear()
    return EarlyStopping(make_pipeline(Spy(), booster("lightgbm.LGBM", rounds=2)), **options)


def routed(model):
    with config_context(enable_metadata_routing=True):
        theirs.cross_val_score(model, TAGGED, Y, cv=GroupKFold(2), params={"groups": GROUPS})
        cross_val_score(model, TAGGED, Y, cv=GroupKFold(2), params={"groups": GROUPS})


@pytest.mark.parametrize("cv", [0.2, 4])
@pytest.mark.parametrize(
    "run",
    [
        lambda x: x.fit(TAGGED, Y, groups=GROUPS),
        lambda x: cross_val_score(x, TAGGED, Y, groups=GROUPS, cv=GroupKFold(2)),
        lambda x: cross_val_predict(
            Pipeline([("m", x)]), TAGGED, Y, groups=GROUPS, cv=GroupKFold(2)
        ),
        lambda x: GridSearchCV(x, {"patience": [1]}, cv=GroupKFold(2)).fit(
            TAGGED, Y, groups=GROUPS
        ),
        lambda x: cross_val_score(
            GridSearchCV(x, {}, cv=GroupKFold(2)), TAGGED, Y, groups=GROUPS, cv=GroupKFold(2)
        ),
        lambda x: bootstrap_validate(x, TAGGED, Y, groups=GROUPS, cv=2),
        lambda x: compare_estimators({"a": x, "b": x}, TAGGED, Y, groups=GROUPS, cv=2),
        routed,
        lambda x: routed(VotingClassifier([("m", x)])),
        lambda x: routed(CalibratedClassifierCV(x, cv=2)),
        lambda x: cross_val_score(
            GridSearchCV(Pipeline([("m", booster("xgboost.XGB"))]), {"m": [x]}, cv=GroupKFold(2)),
            TAGGED,
            Y,
            groups=GROUPS,
            cv=GroupKFold(2),
        ),
    ],
)
def test_groups_stay_whole_wherever_it_is_fitted(run, cv):
    run(spied(cv=cv))
    assert Spy.seen and all(fitted and aside and not fitted & aside for fitted, aside in Spy.seen)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: VotingClassifier([("m", x)]),
        CalibratedClassifierCV,
        lambda x: theirs.GridSearchCV(x, {}),
        lambda x: make_pipeline(SelectFromModel(x), x),
    ],
)
@pytest.mark.parametrize("run", [cross_val_score, cross_val_predict])
def test_groups_that_cannot_reach_it_are_refused(wrap, run):
    with pytest.raises(ValueError, match="groups cannot reach the EarlyStopping inside"):
        run(wrap(spied()), TAGGED, Y, groups=GROUPS, cv=GroupKFold(2))
    assert not Spy.seen


def test_routing_must_reach_each_of_them():
    stack = StackingClassifier([("m", spied())], final_estimator=spied())
    with config_context(enable_metadata_routing=True), pytest.raises(ValueError, match="reach"):
        cross_val_score(stack, TAGGED, Y, cv=GroupKFold(2), params={"groups": GROUPS})


@pytest.mark.parametrize(("objective", "y"), [("binary:logitraw", Y % 2), ("multi:softmax", Y)])
def test_objectives_without_probabilities_take_no_scoring(objective, y):
    model = EarlyStopping(booster("xgboost.XGB", objective=objective), patience=2)
    assert model.fit(X, y).best_iteration_ == 1 + model.validation_scores_.argmax()
    with pytest.raises(ValueError, match="of the same loss"):
        model.set_params(scoring="accuracy").fit(X, y)


def test_importances_are_those_of_the_booster():
    model = spied().fit(X, Y)
    assert_array_equal(model.feature_importances_, model.estimator_[-1].feature_importances_)
    assert not hasattr(spied(), "feature_importances_")


@pytest.mark.parametrize("cv", [0.2, 4])
def test_copies_of_a_row_stay_on_one_side(cv):
    bootstrap_validate(spied(cv=cv), X, Y, cv=2, random_state=0)
    assert len(Spy.seen) == 3 and not any(fitted & aside for fitted, aside in Spy.seen)


def test_by_time_the_latest_rows_are_set_aside():
    model = spied(cv=TimeSplit(1, test_size=3, gap=1))
    cross_val_score(model, TAGGED, Y, groups=GROUPS, cv=TimeSplit(2, test_size=5))
    assert Spy.seen == [(set(range(x - 4)), set(range(x - 3, x))) for x in (20, 25)]


def test_a_share_keeps_rare_classes_on_both_sides():
    y, rows = np.r_[np.zeros(237, int), 1, 1, 2], np.c_[np.arange(240), X]
    assert spied(random_state=0).fit(rows, y).classes_.tolist() == [0, 1, 2]
    ((fitted, aside),) = Spy.seen
    assert len(aside) == 25 and len(aside & {237, 238}) == 1 and 239 in fitted


def test_a_sampler_changes_only_the_rows_that_are_fitted():
    over = pytest.importorskip("imblearn.over_sampling").RandomOverSampler(random_state=0)
    pipeline = pytest.importorskip("imblearn.pipeline").make_pipeline(over, booster("xgboost.XGB"))
    y, valid = (Y == 0).astype(int), SPLIT[1]
    model = EarlyStopping(pipeline, cv=[SPLIT], scoring="accuracy", patience=2).fit(X, y)
    assert model.validation_scores_.max() == pytest.approx(model.score(X[valid], y[valid]))


def test_a_seed_repeats_the_fit():
    model = EarlyStopping(booster("xgboost.XGB"), patience=2, random_state=3)
    assert_array_equal(*(clone(model).fit(X, Y).validation_scores_ for _ in range(2)))


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"estimator": Ridge()}, {}, "got Ridge"),
        ({"estimator__boosting_type": "dart"}, {}, "cannot go back"),
        ({"cv": 1.5}, {}, "cv must be a number"),
        ({"patience": 0}, {}, "patience must"),
        ({"scoring": lambda *_: 0}, {}, "one name"),
        ({"scoring": "grouped_roc_auc"}, {}, "needs groups"),
        ({}, {"groups": np.zeros(240)}, "more rows or groups"),
        ({}, {"init_score": np.zeros(240)}, "offset"),
        ({"scoring": "roc_auc", "cv": [(SPLIT[0], [200])]}, {}, "undefined on the 1 rows"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_what_cannot_work_says_why(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        EarlyStopping(booster("lightgbm.LGBM")).set_params(**options).fit(X, Y % 2, **arguments)


def test_a_quantile_is_stopped_and_scored_by_its_own_loss():
    quantile = booster(
        "sklearn.ensemble.HistGradientBoosting", "Regressor", loss="quantile", quantile=0.9
    )
    y, valid = X[:, 0] + Y, SPLIT[1]
    model = EarlyStopping(quantile, cv=[SPLIT], patience=2).fit(X, y)
    loss = metrics.mean_pinball_loss(y[valid], model.predict(X[valid]), alpha=0.9)
    assert model.validation_scores_.max() == pytest.approx(-loss)
    assert get_scorer("neg_mean_pinball_loss")(model, X[valid], y[valid]) == pytest.approx(-loss)
