"""The searches give what scikit-learn's give, with less work."""

import inspect
import logging
import os
import pickle
import subprocess
import sys
import tracemalloc
from collections import Counter
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import config_context
from sklearn import model_selection as theirs
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification, make_regression
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge, SGDRegressor
from sklearn.metrics import accuracy_score, f1_score, get_scorer, make_scorer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler, TargetEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.metadata_routing import get_routing_for_object

from skevalopt import metrics
from skevalopt.linear_model import GradientDescentClassifier, GradientDescentRegressor
from skevalopt.model_selection import GridSearchCV, RandomizedSearchCV
from skevalopt.model_selection._fit_score import _scheduling

X, Y = make_classification(120, 6, flip_y=0.1, random_state=0)
X_REG, Y_REG = make_regression(90, 5, noise=30, random_state=0)
WEIGHTS, GROUPS = np.random.default_rng(0).gamma(2, size=120), np.arange(120) % 12
STEPS = Pipeline([("scale", StandardScaler()), ("pca", PCA()), ("model", LogisticRegression())])
GRID = {"scale__with_std": [True, False], "pca__n_components": [1, 3], "model__C": [0.01, 1]}
newest = pytest.mark.skipif(
    tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 9),
    reason="the drop-in follows scikit-learn 1.9",
)


def assert_same_results(ours, other, atol=1e-12):
    assert list(ours.cv_results_) == list(other.cv_results_)
    for key, column in other.cv_results_.items():
        if key.startswith("param"):
            assert repr(ours.cv_results_[key]).split("fill_")[0] == repr(column).split("fill_")[0]
        elif not key.endswith("_time") and not (key.startswith("rank") and atol > 1e-12):
            assert_allclose(ours.cv_results_[key], column, rtol=0, atol=atol, err_msg=key)


def both(model, grid, *data, params=None, atol=1e-12, **options):
    ours, other = (
        kind(model, grid, **{"cv": 3} | options).fit(*data, **params or {})
        for kind in (GridSearchCV, theirs.GridSearchCV)
    )
    assert_same_results(ours, other, atol)
    return ours, other


def depends_on_the_model(model, X, y):
    return {"size": -abs(model[-1].coef_).sum(), "accuracy": model.score(X, y)}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scoring": "roc_auc", "return_train_score": True},
        {"scoring": ["neg_log_loss", "f1", "adjusted_rand_score"], "refit": "f1"},
        {"scoring": {"f": make_scorer(f1_score, pos_label=0), "a": "roc_auc"}, "refit": False},
        {"scoring": depends_on_the_model, "refit": "size"},
        {"cv": [(np.arange(120) < 80, np.arange(120) >= 80)]},
    ],
)
def test_a_pipeline_scores_as_in_scikit_learn(options):
    ours, other = both(STEPS, GRID, X, Y, **options)
    assert {*vars(other)} - {*vars(ours)} <= {"_checked_cv_orig"}
    if options.get("refit", True):
        assert ours.best_params_ == other.best_params_
        assert_array_equal(ours.predict_proba(X), other.predict_proba(X))
        assert ours.score(X, Y) == pytest.approx(other.score(X, Y))


def test_steps_may_be_swapped_nested_skipped_and_given_frames():
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(kind=GROUPS.astype(str))
    folds = theirs.KFold(2, shuffle=True, random_state=0)
    seeded = {"cv": folds} if not newest.args[0] else {"random_state": 0}
    encode = make_column_transformer((TargetEncoder(**seeded), ["kind"]), remainder="passthrough")
    front = Pipeline([("encode", encode), ("scale", StandardScaler())])
    model = Pipeline([("front", front), ("pick", None), ("model", LogisticRegression())])
    grid = [
        {"front__scale": [MinMaxScaler(), "passthrough"], "pick": [SelectKBest(k=2), None]},
        {
            "pick": [
                FunctionTransformer(lambda x: x[:, :2]),
                FunctionTransformer(lambda x: x[:, 2:]),
            ]
        },
        {"model": [DecisionTreeClassifier(random_state=0), make_pipeline(PCA(2), SVC())]},
    ]
    both(model, grid, frame, pd.Series(np.where(Y, "yes", "no")), return_train_score=True)


def test_kernels_clusters_and_several_outputs():
    both(SVC(kernel="precomputed"), {"C": [0.01, 1]}, X @ X.T, Y)
    both(KMeans(n_init=1, random_state=0), {"n_clusters": [2, 3]}, X, atol=1e-9)
    both(Ridge(), {"alpha": [1, 99]}, sparse.coo_array(X_REG), np.c_[Y_REG, -(Y_REG**2)])
    both(KNeighborsClassifier(), {"n_neighbors": [2, 4]}, X.tolist(), np.c_[Y, GROUPS % 2])


def test_a_random_search_draws_the_same_candidates():
    space, options = {"alpha": stats.loguniform(0.1, 99)}, {"n_iter": 4, "random_state": 0}
    kinds = RandomizedSearchCV, theirs.RandomizedSearchCV
    assert_same_results(*(kind(Ridge(), space, **options).fit(X_REG, Y_REG) for kind in kinds))


@pytest.mark.parametrize("error_score", [np.nan, -1])
@pytest.mark.filterwarnings("ignore:One or more")
def test_a_failed_step_fails_only_its_own_candidates(error_score):
    grid = {"pca__n_components": [2, 99], "model__C": [1, -1]}
    with pytest.warns(FitFailedWarning, match="9 fits failed"):
        both(STEPS, grid, X, Y, error_score=error_score)
    with pytest.raises(ValueError, match="n_components=99"):
        GridSearchCV(STEPS, {"pca__n_components": [2, 99]}, error_score="raise").fit(X, Y)


@pytest.mark.filterwarnings("ignore:.*sample_weight")
@pytest.mark.parametrize("scoring", [None, "accuracy", make_scorer(accuracy_score)])
def test_weights_reach_the_scores_on_every_version(scoring):
    train, test = np.arange(80), np.arange(80, 120)
    search = GridSearchCV(LogisticRegression(), {}, scoring=scoring, cv=[(train, test)])
    model = LogisticRegression().fit(X[train], Y[train], WEIGHTS[train])
    expected = model.score(X[test], Y[test], WEIGHTS[test])
    assert expected != model.score(X[test], Y[test])
    assert search.fit(X, Y, sample_weight=WEIGHTS).best_score_ == pytest.approx(expected)


@newest
def test_weights_and_groups_without_routing():
    options = {"cv": theirs.GroupKFold(3), "params": {"sample_weight": WEIGHTS, "groups": GROUPS}}
    for scoring in None, "roc_auc", lambda model, X, y: model.score(X, y):
        both(LogisticRegression(), {"C": [0.01, 1]}, X, Y, scoring=scoring, **options)
    both(
        STEPS, GRID, X, Y, params={"scale__sample_weight": WEIGHTS, "model__sample_weight": WEIGHTS}
    )


@pytest.mark.parametrize("kind", [pytest.param("own", marks=newest), "one", "several"])
def test_metadata_routing(kind):
    with config_context(enable_metadata_routing=True):
        last = LogisticRegression().set_fit_request(sample_weight="for_fit")
        last.set_score_request(sample_weight=True)
        model = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), last)
        weighted = get_scorer("roc_auc").set_score_request(sample_weight=True)
        plain = get_scorer("f1").set_score_request(sample_weight=False)
        params = {"for_fit": WEIGHTS[::-1], "sample_weight": WEIGHTS, "groups": GROUPS}
        options = {"params": params, "cv": theirs.GroupKFold(3), "refit": False}
        scoring = {"own": None, "one": weighted, "several": {"a": weighted, "b": plain}}[kind]
        both(model, {"logisticregression__C": [0.01, 1]}, X, Y, scoring=scoring, **options)
        with pytest.raises(TypeError, match="unheard_of"):
            GridSearchCV(model, {}).fit(X, Y, unheard_of=WEIGHTS)


@pytest.mark.parametrize("choice", [{}, {"sample_weight": False}, {"sample_weight": "other"}])
def test_our_estimators_request_weights_as_theirs_do(choice):
    with config_context(enable_metadata_routing=True):
        ours, other = (
            get_routing_for_object(kind().set_fit_request(**choice))
            for kind in (GradientDescentRegressor, SGDRegressor)
        )
    for method in "fit", "partial_fit", "score":
        assert getattr(ours, method).requests == getattr(other, method).requests


@pytest.mark.parametrize("scoring", ["r2", "neg_max_error", ["r2", "neg_mean_absolute_error"]])
def test_scoring_strings_request_weights_as_theirs_do(scoring):
    with config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight=False)
        ours, other = (
            get_routing_for_object(kind(model, {}, scoring=scoring, refit=False))
            for kind in (GridSearchCV, theirs.GridSearchCV)
        )
    assert ours.consumes("fit", ["sample_weight"]) == other.consumes("fit", ["sample_weight"])


class Validated(Ridge):
    def fit(self, X, y, X_val=None):
        super().fit(X, y)
        self.intercept_ += X_val.mean()
        return self


@pytest.mark.parametrize("options", [{}, {"transform_input": ["X_val"]}])
def test_a_validation_set_is_transformed_where_the_pipeline_would(options):
    with config_context(enable_metadata_routing=True):
        last = Validated().set_fit_request(X_val=True)
        model = Pipeline([("scale", StandardScaler()), ("last", last)], **options)
        both(model, {"last__alpha": [1, 9]}, X_REG + 5, Y_REG, params={"X_val": X_REG[:7] + 5})


def test_a_grouped_metric_gets_its_groups():
    cv = theirs.GroupKFold(3)
    search = GridSearchCV(LogisticRegression(), {}, scoring="grouped_roc_auc", cv=cv)
    scores, rows = search.fit(X, Y, groups=GROUPS).out_of_fold(), next(cv.split(X, Y, GROUPS))[1]
    expected = metrics.grouped_roc_auc(Y[rows], scores[rows], groups=GROUPS[rows])
    assert search.cv_results_["split0_test_score"][0] == pytest.approx(expected)


# Without routing, the search of scikit-learn 1.6 does not weigh its scores.
@pytest.mark.parametrize("way", [pytest.param("plain", marks=newest), "routed", "in a pipeline"])
@pytest.mark.parametrize(
    ("model", "data", "scoring"),
    [
        (GradientDescentClassifier(), (X, Y), "neg_log_loss"),
        (GradientDescentRegressor(), (X_REG, Y_REG), "r2"),
    ],
)
def test_our_estimators_score_as_if_fitted_apart(model, data, scoring, way):
    grid = {"alpha": [1e-3, 0.1], "penalty": ["l2", "l1"], "fit_intercept": [True, False]}
    params = {"sample_weight": WEIGHTS[: len(data[1])]}
    if way == "in a pipeline":
        model = Pipeline([("scale", StandardScaler()), ("model", model)])
        grid, params = ({f"model__{k}": v for k, v in each.items()} for each in (grid, params))
    with config_context(enable_metadata_routing=way == "routed"):
        if way == "routed":
            model = clone(model).set_fit_request(sample_weight=True)
            scoring = get_scorer(scoring).set_score_request(sample_weight=True)
        both(model, grid, *data, scoring=scoring, params=params, return_train_score=True, atol=2e-3)


class Shift(TransformerMixin, BaseEstimator):
    """Counts its fits, and changes its input in place."""

    fits = Counter()  # noqa: RUF012

    def __init__(self, by=1):
        self.by = by

    def fit(self, X, y=None):
        self.fits[self.by] += 1
        self.mean_ = X.mean(axis=0)
        return self

    def transform(self, X):
        X -= self.mean_
        X += self.by
        X **= 2
        return X


SHIFTS = Pipeline([("a", Shift()), ("b", Shift()), ("model", Ridge(copy_X=False))])
SHIFT_GRID = {"a__by": [1, 2], "b__by": [10, 20], "model__alpha": [0.1, 10, 1000]}


@pytest.mark.parametrize("n_jobs", [1, 2, 7])
def test_steps_are_fitted_once_a_split_and_cannot_spoil_each_other(n_jobs):
    Shift.fits.clear()
    data, options = X_REG.copy(), {"cv": 3, "refit": False, "return_train_score": True}
    with joblib.parallel_config(backend="threading"):
        search = GridSearchCV(SHIFTS, SHIFT_GRID, n_jobs=n_jobs, **options).fit(data, Y_REG)
    assert (Shift.fits, search.n_fits_) == ({1: 3, 2: 3, 10: 6, 20: 6}, 36)
    assert_array_equal(data, X_REG)
    copying = Pipeline([("copy", FunctionTransformer(np.copy)), *SHIFTS.steps])
    assert_same_results(
        search, theirs.GridSearchCV(copying, SHIFT_GRID, **options).fit(data, Y_REG)
    )


def test_all_metrics_share_one_call_of_each_method():
    calls = Counter()

    class Counting(LogisticRegression):
        def decision_function(self, X):
            calls["decision_function"] += 1
            return X[:, 0]

    scoring = ["roc_auc", "average_precision", "ks_statistic"]
    options = {"scoring": scoring, "refit": False, "keep_predictions": False}
    search = GridSearchCV(Counting(), {"C": [1, 2]}, **options).fit(X, Y)
    assert calls == {"decision_function": 10}
    assert type(search.scorer_["roc_auc"]).__module__.startswith("skevalopt")


def assert_workers_change_nothing():
    model = Pipeline([*STEPS.steps[:2], ("model", GradientDescentClassifier())])
    grid = {"pca__n_components": [1, 3], "model__alpha": [0.01, 1]}
    for each in (STEPS, GRID), (model, grid), (model[-1], {"alpha": [0.01, 1]}):
        one, two = (GridSearchCV(*each, scoring="neg_log_loss", n_jobs=n) for n in (1, 2))
        assert_same_results(one.fit(X, Y), two.fit(X, Y), atol=1e-9)
        assert_allclose(one.out_of_fold(), two.out_of_fold(), atol=1e-9)


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_on_processes(backend):
    with joblib.parallel_config(backend=backend):
        assert_workers_change_nothing()


def test_on_threads_for_a_large_table(monkeypatch):
    monkeypatch.setattr(_scheduling, "_LARGE_X", 1)
    assert_workers_change_nothing()


def test_on_a_dask_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        assert_workers_change_nothing()
        assert cluster.scheduler.n_tasks > 0
        search = GridSearchCV(STEPS, GRID, cv=2, n_jobs=2, checkpoint=tmp_path)
        first, second = clone(search).fit(X, Y), search.fit(X, Y)
        assert (first.n_fits_, second.n_fits_) == (16, 0)
        assert_same_results(second, theirs.GridSearchCV(STEPS, GRID, cv=2).fit(X, Y))


def test_nesting_and_pickling():
    ours, other = (
        kind(make_pipeline(StandardScaler(), kind(SVC(), {"C": [0.1, 9]}, cv=2)), {}, cv=3)
        for kind in (GridSearchCV, theirs.GridSearchCV)
    )
    assert_same_results(ours.fit(X, Y), other.fit(X, Y))
    assert_allclose(*(theirs.cross_val_score(each, X, Y, cv=2) for each in (ours, other)))
    stored = pickle.dumps(ours.set_params(keep_predictions=True))
    assert b"_predictions" not in stored.replace(b"keep_predictions", b"")
    assert_array_equal(pickle.loads(stored).rescore("roc_auc"), ours.rescore("roc_auc"))


@pytest.mark.parametrize("last", [Ridge(), GradientDescentRegressor()])
def test_memory_does_not_grow_with_the_candidates(last):
    rng = np.random.default_rng(0)
    data, model = (rng.normal(size=(4000, 25)), rng.normal(size=4000)), make_pipeline(Shift(), last)

    def peak(n_candidates):
        search = GridSearchCV(
            model, {"shift__by": range(n_candidates)}, cv=2, keep_predictions=False
        )
        tracemalloc.start()
        search.set_params(refit=False).fit(*data)
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(16) < 1.2 * peak(2)


def test_progress(capsys):
    GridSearchCV(Ridge(), {"alpha": [1, 2]}, verbose=1).fit(X_REG, Y_REG)
    assert capsys.readouterr().err.endswith("#] 10/10\n")
    GridSearchCV(Ridge(), {"alpha": [1, 2]}, verbose=2).fit(X_REG, Y_REG)
    assert capsys.readouterr().out.count("alpha=2: score=0.") == 5


@pytest.mark.parametrize(
    "options",
    [
        {"race": "yes"},
        {"keep_predictions": "always"},
        {"error_score": "ignore"},
        {"n_jobs": 1.5},
        {"checkpoint": True},
        {"refit": 1.5},
        {"scoring": "r3"},
        {"scoring": ["r2", "r2"]},
        {"scoring": []},
        {"cv": []},
        {"estimator": "ridge"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        GridSearchCV(**{"estimator": Ridge(), "param_grid": {}} | options).fit(X_REG, Y_REG)


@pytest.mark.parametrize("kind", [GridSearchCV, RandomizedSearchCV])
def test_signatures_extend_scikit_learns(kind):
    own, other = (inspect.signature(x).parameters for x in (kind, getattr(theirs, kind.__name__)))
    assert list(own) == [*other, "race", "keep_predictions", "checkpoint", "pooled"]
    assert [repr(own[key].default) for key in other] == [repr(x.default) for x in other.values()]


@pytest.mark.parametrize(
    ("name", "model", "grid"),
    [
        ("GridSearchCV", Ridge(), {"alpha": [0.1, 1]}),
        ("RandomizedSearchCV", LogisticRegression(), {"C": [1.0]}),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks_pass_where_their_searches_do(name, model, grid):
    def failures(kind):
        search = kind(model, grid, cv=2, error_score="raise")
        results = check_estimator(search, on_fail=None, on_skip=None)
        assert len(results) > 40
        return {each["check_name"] for each in results if each["status"] == "failed"}

    assert not (own := failures(globals()[name])) or own <= failures(getattr(theirs, name))


@newest
def test_their_own_test_file_passes(tmp_path):
    options = "-q", "--import-mode=importlib", "-p", "swap_searches", "--pyargs"
    command = [
        sys.executable,
        "-m",
        "pytest",
        *options,
        "sklearn.model_selection.tests.test_search",
    ]
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-4000:]
    assert int(run.stdout.rsplit(" passed", 1)[0].split()[-1]) > 130
