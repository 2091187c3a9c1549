"""Users' own metrics, and options that are written into a name."""

import pickle

import numpy as np
import pandas as pd
import pytest
from cloudpickle import dumps as as_for_a_worker
from scipy import stats
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import Ridge
from sklearn.metrics import fbeta_score, make_scorer, mean_absolute_error
from sklearn.model_selection import cross_val_score, cross_validate
from sklearn.naive_bayes import GaussianNB
from statsmodels.api import WLS

from skevalopt import evaluate
from skevalopt.metrics import row_metric
from skevalopt.model_selection import bootstrap_validate, compare_estimators
from skevalopt.scoring import get_scorer
from skevalopt.stats import compare_predictions, confidence_interval

Y, A, B = np.random.default_rng(0).normal(size=(3, 400))
late = row_metric("late", lambda y_true, y_pred: np.maximum(y_true - y_pred, 0))


def gap(y_true, y_pred):
    return abs(y_true - y_pred)


def test_mean_interval_and_paired_test():
    losses, weights, groups = np.maximum(Y - A, 0), abs(B), np.arange(400) % 25
    assert late(Y, A, weights) == pytest.approx(np.average(losses, weights=weights))
    assert confidence_interval(late, Y, A).standard_error == pytest.approx(stats.sem(losses))
    clustered = confidence_interval(late, Y, A, sample_weight=weights, groups=groups)
    fit = WLS(losses, np.ones(400), weights).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert (clustered.metric, clustered.method) == ("late", "analytic")
    assert clustered.standard_error == pytest.approx(fit.bse[0])
    test = compare_predictions(late, Y, A, B)
    assert test.statistic == pytest.approx(stats.ttest_rel(losses, np.maximum(Y - B, 0)).statistic)
    assert test.greater_is_better is False


def test_as_a_scorer_in_workers_and_pickles():
    X, y = load_diabetes(return_X_y=True)
    expected = cross_val_score(Ridge(), X, y, scoring="neg_mean_absolute_error")
    own = row_metric("gap", gap)
    for scorer in (
        pickle.loads(as_for_a_worker(get_scorer(row_metric("gap", lambda y, p: abs(y - p))))),
        pickle.loads(pickle.dumps(get_scorer(own))),
        make_scorer(own, greater_is_better=False),
    ):
        assert cross_val_score(Ridge(), X, y, scoring=scorer) == pytest.approx(expected)
    several = cross_validate(Ridge(), X, y, scoring=get_scorer([own, "r2"]))
    assert several["test_neg_gap"] == pytest.approx(expected)
    ours, usual = (
        bootstrap_validate(Ridge(), X, y, scoring=each, cv=9, random_state=0).point632plus
        for each in (own, "neg_mean_absolute_error")
    )
    assert ours == pytest.approx(usual)
    with pytest.raises(ValueError, match="pass get_scorer"):
        cross_val_score(Ridge(), X, y, scoring=own, error_score="raise")


def test_the_function_gets_copies_that_cannot_wrap_around():
    def in_place(y_true, y_pred):
        y_true -= y_pred
        return abs(y_true)

    y, predicted = np.array([[1, 200], [3, 100]], np.uint8)
    assert row_metric("gap", in_place)(y, predicted) == 51 and y.tolist() == [1, 200]
    many = np.arange(300_000.0)
    assert row_metric("gap", in_place)(pd.Series(many), many[::-1]) == mean_absolute_error(
        many, many[::-1]
    )


@pytest.mark.parametrize(
    ("labels", "is_first"),
    [
        (["yes", "no"], lambda y: y == "yes"),
        ([True, False], lambda y: ~~y),
        ([1, -1], lambda y: y * y + y == 2),
    ],
)
def test_a_log_hands_over_its_own_labels(labels, is_first):
    metric = row_metric("kept", lambda y, s: is_first(y) * s, prediction="score")
    log = {"y": labels * 2, "s": [8, 1, 4, 1]}
    assert evaluate(log, label="y", scores="s", metrics=metric).to_dicts()[0]["estimate"] == 3


def test_bounds_keep_the_interval_in_range():
    y = np.r_[np.zeros(30), 9]
    bounded = row_metric("gap", gap, bounds=(0, np.inf))
    assert confidence_interval(row_metric("gap", gap), y, 0 * y).low < 0
    assert confidence_interval(bounded, y, 0 * y).low > 0


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda y, p: np.mean(y - p), {}, "one number a row, not their mean"),
        (lambda y, p: y - y.mean(), {}, "one row at a time"),
        (lambda y, p: np.where(y > 2, np.nan, y), {}, "gave nan for y_true=2.002"),
        (gap, {"bounds": (0, 1)}, "from 0 to 1"),
        (gap, {"bounds": (1, 0)}, "bounds"),
        (gap, {"prediction": "label"}, "looks continuous"),
        (gap, {"prediction": "values"}, "prediction="),
        ("gap", {}, "function must"),
    ],
)
def test_bad_functions(function, options, cause):
    with pytest.raises(ValueError, match=cause):
        row_metric("own", function, **options)(Y, A)


def test_two_metrics_of_one_name_are_refused():
    with pytest.raises(ValueError, match="two that are named 'r2'"):
        evaluate(
            {"y": Y, "a": A}, label="y", predictions="a", metrics=["r2", row_metric("r2", gap)]
        )


def test_options_in_a_name():
    X, y = load_breast_cancer(return_X_y=True)
    model, name = GaussianNB().fit(X, y), "fbeta( beta=2, pos_label=0 )"
    expected = pytest.approx(fbeta_score(y, model.predict(X), beta=2, pos_label=0))
    assert pickle.loads(pickle.dumps(get_scorer(name)))(model, X, y) == expected
    assert get_scorer([name, "fbeta"], beta=3)(model, X, y)[name] == expected
    assert bootstrap_validate(model, X, y, scoring=name, cv=2).apparent == expected
    interval = confidence_interval(name, y, model.predict(X))
    assert (interval.metric, interval.estimate) == (name, expected)
    rivals = {"one": GaussianNB(), "other": GaussianNB(var_smoothing=1e-3)}
    named, built = (
        compare_estimators(rivals, X, y, scoring=each, cv=3, random_state=0).scores
        for each in (name, make_scorer(fbeta_score, beta=2, pos_label=0))
    )
    np.testing.assert_allclose(named, built)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("fbeta(2)", "Name each option once"),
        ("fbeta(beta=2", "cannot be read"),
        ("fbeta(beta=1, beta=2)", "cannot be read"),
        ("fbeta(beta=print(1))", "Python literal"),
        ("f1(pos_label=spam)", "Python literal"),
        ("fbeta(gamma=2)", "no option 'gamma'"),
        ("fbeta(beta=-1)", "beta must be"),
        ("f1(average=None)", "several numbers"),
        ("f1(sample_weight=[1, 2])", "sample_weight is no option"),
        ("accuracy(normalize=False)", "normalize is no option"),
        ("roc_auc(max_fpr=2)", "max_fpr must be"),
        ("f1_samples", "indicator matrices|several labels a row"),
    ],
)
def test_bad_options_in_a_name(name, cause):
    with pytest.raises(ValueError, match=cause):
        confidence_interval(name, [0, 1], [0, 1])
    with pytest.raises(ValueError, match=cause):
        evaluate({"y": [0, 1], "a": [0, 1]}, label="y", scores="a", metrics=name)


def test_an_option_is_given_once():
    with pytest.raises(ValueError, match="sets beta already"):
        confidence_interval("fbeta(beta=2)", [0, 1], [0, 1], beta=3)


@pytest.mark.parametrize("name", ["roc_auc", "log_loss", "average_precision", "brier_score"])
def test_any_metric_of_one_score_takes_pos_label(name):
    y, proba = np.where(Y > A, "bad", "good"), stats.norm.cdf(Y)
    result = confidence_interval(name, y, proba, pos_label="bad")
    assert result == confidence_interval(name, y == "bad", proba)
