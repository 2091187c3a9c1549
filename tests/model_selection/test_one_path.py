"""Searches, the bootstrap and comparisons fit and score in one way, and sharing changes nothing."""

import pickle
from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, ensemble, metrics
from sklearn import model_selection as theirs
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.datasets import make_classification, make_regression
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import (
    LogisticRegression,
    PoissonRegressor,
    QuantileRegressor,
    Ridge,
    RidgeClassifier,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from skevalopt.linear_model import GradientDescentRegressor
from skevalopt.model_selection import (
    GridSearchCV,
    bias_variance_decomposition,
    bootstrap_validate,
    compare_candidates,
    compare_estimators,
)
from skevalopt.scoring import get_scorer

X, Y = make_classification(90, 6, flip_y=0.1, shift=3, scale=5, weights=[0.65], random_state=0)
X_REG, Y_REG = make_regression(90, 4, noise=30, random_state=0)
X_REG = 10 * X_REG + 50
WEIGHTS = np.random.default_rng(0).gamma(2, size=90)
FOLDS = theirs.KFold(3, shuffle=True, random_state=0)
ROUTES_ALIKE = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 9)


def split_scores(search):
    return np.array([x for key, x in search.cv_results_.items() if key.startswith("split")])


def shift(X, by, copy):
    X = X.copy() if copy else X
    X += by
    X *= X
    return X / 100


def reads_the_model(model, X, y):
    score = np.mean(model.predict(X) == y)
    for _, step in model.steps:  # A scorer is free to spoil its model.
        getattr(step, "__dict__", {}).pop("scale_", None)
    return score


def generated(seed, copy):
    """Return a pipeline, its grid and a scoring. With `copy`, no step works in place."""
    rng, routes = np.random.default_rng(seed), sklearn.get_config()["enable_metadata_routing"]

    def pick(*options):
        return options[rng.integers(len(options))]

    def asking(model):
        if routes:
            model.set_fit_request(sample_weight=pick(True, False))
        if routes and hasattr(model, "set_score_request"):
            model.set_score_request(sample_weight=True)
        return model

    def scaler():
        return asking(StandardScaler(copy=copy, with_mean=pick(True, False)))

    def transformer():
        return pick(
            scaler,
            lambda: "passthrough",
            lambda: MinMaxScaler(copy=copy),
            lambda: FunctionTransformer(partial(shift, by=rng.integers(3), copy=copy)),
            lambda: FunctionTransformer(lambda x, by=rng.integers(3): shift(x, by, copy)),  # noqa: B008
            lambda: make_pipeline(scaler(), PCA(3, copy=copy)),
            lambda: ColumnTransformer([("a", scaler(), [0, 1])], remainder="passthrough"),
            lambda: FeatureUnion([("a", PCA(2)), ("b", MinMaxScaler())]),
        )()

    def last():
        logistic = asking(LogisticRegression(C=pick(0.1, 1), solver="newton-cholesky"))
        tree = asking(DecisionTreeClassifier(max_depth=2, random_state=0))
        voters = [("a", tree), ("b", make_pipeline(scaler(), logistic))]
        return pick(
            logistic,
            tree,
            make_pipeline(scaler(), logistic),
            ensemble.VotingClassifier(voters, voting="soft"),
            theirs.GridSearchCV(logistic, {"C": [0.01, 1]}, cv=2),
            asking(ensemble.RandomForestClassifier(3, random_state=0)),
        )

    first = StandardScaler().set_fit_request(sample_weight=True) if routes else None
    kind, steps = Pipeline, [("a", first), ("b", transformer()), ("model", last())]
    grid = {"a": [transformer(), transformer()], "b": [transformer(), transformer()]}
    grid["model"] = [last(), last()]
    if seed % 4 == 2:
        over = pytest.importorskip("imblearn.over_sampling")
        kind = pytest.importorskip("imblearn.pipeline").Pipeline
        grid["a"] = [scaler(), MinMaxScaler(copy=copy)]
        grid["b"] = [
            over.SMOTE(k_neighbors=2, random_state=0),
            over.RandomOverSampler(random_state=0),
            None,
        ]
    names = ["roc_auc", "neg_log_loss", "f1"]
    several = {x: metrics.get_scorer(x) for x in names} if routes else names
    for scorer in several.values() if routes else ():
        scorer.set_score_request(sample_weight=pick(True, False))
    return kind(steps), grid, pick(None, several, several, reads_the_model)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.filterwarnings("ignore")
def test_generated_pipelines_score_as_in_scikit_learn(seed):
    found, data = [], X.copy()
    with config_context(enable_metadata_routing=seed % 2 == 1):
        params = {"sample_weight": WEIGHTS} if seed % 2 and ROUTES_ALIKE else {}
        for kind, copy in (GridSearchCV, False), (theirs.GridSearchCV, True):
            model, grid, scoring = generated(seed, copy)
            search = kind(
                model,
                grid,
                scoring=scoring,
                cv=2,
                refit=False,
                return_train_score=seed % 3 == 0 and scoring is not reads_the_model,
            )
            found.append(split_scores(search.fit(data, Y, **params)))
    assert_array_equal(data, X)
    assert np.isfinite(found[1]).mean() >= 0.5
    assert_allclose(*found, atol=1e-9)


@pytest.mark.parametrize("as_given", [np.array, pd.DataFrame])
@pytest.mark.parametrize(
    "make",
    [
        lambda copy: make_pipeline(StandardScaler(copy=copy), Ridge()),
        lambda copy: Ridge(copy_X=copy),
        lambda copy: make_pipeline(StandardScaler(copy=copy), GradientDescentRegressor(alpha=0.1)),
    ],
)
def test_the_callers_data_is_never_changed(make, as_given):
    found, data, y = [], as_given(X_REG.copy()), Y_REG.copy()
    for model in make(False), make(True):
        rivals = {"a": model, "b": Ridge(99)}
        found.append(
            [
                bootstrap_validate(model, data, y, cv=3, random_state=0).point632plus,
                bias_variance_decomposition(
                    model, data, y, data, y, n_rounds=3, random_state=0
                ).bias,
                *compare_estimators(rivals, data, y, cv=FOLDS).scores[0],
                *GridSearchCV(model, {}, cv=FOLDS).fit(data, y).out_of_fold(),
            ]
        )
        assert_array_equal(data, X_REG)
        assert_array_equal(y, Y_REG)
    assert_allclose(*found)


def test_each_method_of_a_model_that_works_in_place_gets_its_own_rows():
    inner = make_pipeline(StandardScaler(copy=False), LogisticRegression())
    model = ensemble.VotingClassifier([("a", inner)], voting="soft")
    expected = theirs.cross_val_predict(model, X, Y, cv=FOLDS, method="predict_proba")
    assert_allclose(GridSearchCV(model, {}, cv=FOLDS).fit(X, Y).out_of_fold(), expected[:, 1])


@pytest.mark.parametrize("model", [GaussianNB(), RidgeClassifier()])
@pytest.mark.parametrize(
    ("scoring", "labels"),
    [
        (get_scorer("average_precision", pos_label=0), Y),
        ("average_precision", Y + 1),
        (
            metrics.make_scorer(
                metrics.average_precision_score,
                pos_label=0,
                response_method=("decision_function", "predict_proba"),
            ),
            Y,
        ),
    ],
)
def test_out_of_fold_is_for_the_scorers_class(model, scoring, labels):
    search = GridSearchCV(model, {}, scoring=scoring, cv=FOLDS).fit(X, labels)
    scores, rows = search.out_of_fold(), next(FOLDS.split(X))[1]
    expected = metrics.average_precision_score(Y[rows] == 0, scores[rows])
    assert search.cv_results_["split0_test_score"][0] == pytest.approx(expected)


def test_steps_that_cloning_remakes_are_told_apart():
    def column(at):
        frozen = FrozenEstimator(ColumnTransformer([("a", "passthrough", [at])]).fit(X))
        return FunctionTransformer(partial(frozen.transform)), frozen

    grid = {"pick": [step for at in range(6) for step in column(at)]}
    model = Pipeline([("pick", None), ("model", GaussianNB())])
    ours, other = (
        kind(model, grid, cv=2).fit(X, Y) for kind in (GridSearchCV, theirs.GridSearchCV)
    )
    assert_array_equal(split_scores(ours), split_scores(other))


class Harsh(Pipeline):
    def score(self, X, y):
        return -abs(self.predict(X) - y).max()


@pytest.mark.parametrize(
    "model",
    [
        theirs.GridSearchCV(Pipeline([("m", Ridge())]), {"m": [PoissonRegressor()]}, cv=2),
        type("Pipeline", (Harsh,), {})([("m", Ridge())]),
        Harsh([("m", Ridge())]),
    ],
)
def test_no_scoring_means_the_models_own_score(model):
    data = X_REG / 50, abs(Y_REG)
    expected = theirs.cross_val_score(model, *data, cv=FOLDS)
    assert_allclose(split_scores(GridSearchCV(model, {}, cv=FOLDS).fit(*data))[:, 0], expected)
    result = compare_estimators({"it": model, "twin": model}, *data, cv=FOLDS)
    assert_allclose(result.scores[0], expected)


@pytest.mark.filterwarnings("error::UserWarning")
def test_plain_weights_reach_the_last_step_and_the_scores():
    model, expected = make_pipeline(StandardScaler(), make_pipeline(Ridge(50))), []
    for train, test in FOLDS.split(X_REG):
        model.fit(X_REG[train], Y_REG[train], pipeline__ridge__sample_weight=WEIGHTS[train])
        expected.append(model.score(X_REG[test], Y_REG[test], sample_weight=WEIGHTS[test]))
    search = GridSearchCV(model, {}, cv=FOLDS).fit(X_REG, Y_REG, sample_weight=WEIGHTS)
    assert_allclose(split_scores(search)[:, 0], expected)
    model.fit(X_REG, Y_REG, pipeline__ridge__sample_weight=WEIGHTS)
    assert_allclose(search.predict(X_REG), model.predict(X_REG))
    rivals = {"it": model, "poor": Ridge(1e9)}
    result = compare_estimators(rivals, X_REG, Y_REG, cv=FOLDS, sample_weight=WEIGHTS)
    assert_allclose(result.scores[0], expected)
    with pytest.warns(UserWarning, match="weighs the fits but not the scores"):
        search.fit(X_REG, Y_REG, pipeline__ridge__sample_weight=WEIGHTS)


def test_a_stored_search_holds_no_training_rows_unless_asked():
    index = [f"patient {at}" for at in range(90)]
    data = pd.DataFrame(X_REG, index), pd.Series(Y_REG, index)
    search = GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=theirs.GroupKFold(3))
    stored = pickle.dumps(search.fit(*data, groups=[f"ward {at % 9}" for at in range(90)]))
    assert not any(part in stored for part in (b"patient", b"ward ", Y_REG[:1].tobytes()))
    assert search.out_of_fold().shape == deepcopy(search).out_of_fold().shape == (90,)
    with pytest.raises(ValueError, match="keep_predictions=True"):
        pickle.loads(stored).out_of_fold()


def test_a_subclass_may_run_the_search_in_its_own_way():
    class Narrowing(GridSearchCV):
        def _run_search(self, evaluate_candidates):
            best = evaluate_candidates([{"alpha": 1}, {"alpha": 1e9}])["mean_test_score"].argmax()
            evaluate_candidates([{"alpha": 2 + best}])

    results = Narrowing(Ridge(), {"alpha": [5]}).fit(X_REG, Y_REG).cv_results_
    assert results["param_alpha"].tolist() == [1, 1e9, 2]


class Lazy(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return (text.upper() for text in X)


def test_a_step_may_yield_a_generator():
    texts = [f"w{at % 7} v{label} u{at % 2}" if at % 5 else "x1" for at, label in enumerate(Y)]
    model = make_pipeline(Lazy(), HashingVectorizer(), LogisticRegression())
    grid = {"hashingvectorizer__n_features": [4, 64], "logisticregression__C": [0.1, 9]}
    ours, other = (
        kind(model, grid, cv=2, scoring=["f1", "roc_auc"], refit="f1").fit(texts, Y)
        for kind in (GridSearchCV, theirs.GridSearchCV)
    )
    assert_allclose(split_scores(ours), split_scores(other))


def test_a_fitted_model_can_be_the_baseline():
    fitted = make_pipeline(StandardScaler(), DecisionTreeClassifier(max_depth=1)).fit(X, Y)
    rivals = {"old": FrozenEstimator(fitted), "new": GaussianNB()}
    result = compare_estimators(rivals, X, Y, cv=FOLDS)
    expected = [fitted.score(X[test], Y[test]) for _, test in FOLDS.split(X)]
    assert_allclose(result.scores[result.names.index("old")], expected)
    result = bootstrap_validate(rivals["old"], X, Y, cv=3)
    assert result.apparent == pytest.approx(fitted.score(X, Y))


def test_unseeded_parts_of_a_grid_are_seeded():
    folds = theirs.KFold(2, shuffle=True)
    inner = GridSearchCV(ExtraTreeClassifier(), {"max_depth": [2, 4]}, cv=folds)
    search = GridSearchCV(
        Pipeline([("m", GaussianNB())]), {"m": [ExtraTreeClassifier(), inner]}, cv=2
    )
    first, second = (bootstrap_validate(search, X, Y, cv=4, random_state=0) for _ in range(2))
    assert_array_equal(first.oob_scores, second.oob_scores)


@pytest.mark.parametrize(
    "model",
    [
        QuantileRegressor(quantile=0.9, alpha=0),
        GradientDescentRegressor("quantile", quantile=0.9, alpha=0.01),
        make_pipeline(
            StandardScaler(),
            ensemble.GradientBoostingRegressor(loss="quantile", n_estimators=3, random_state=0),
        ),
        ensemble.HistGradientBoostingRegressor(loss="quantile", quantile=0.9, max_iter=3),
    ],
)
def test_the_pinball_loss_is_taken_at_the_models_quantile(model):
    scorer = metrics.make_scorer(metrics.mean_pinball_loss, alpha=0.9, greater_is_better=False)
    search = GridSearchCV(model, {}, scoring="neg_mean_pinball_loss", cv=FOLDS).fit(X_REG, Y_REG)
    assert_allclose(split_scores(search).T, search.rescore(scorer))
    assert_allclose(search.rescore("neg_mean_pinball_loss"), search.rescore(scorer))
    assert search.score(X_REG, Y_REG) == pytest.approx(scorer(search, X_REG, Y_REG))
    assert get_scorer("neg_mean_pinball_loss", alpha=0.5)(search, X_REG, Y_REG) != search.score(
        X_REG, Y_REG
    )


def test_tables_name_their_metric_and_fit_a_screen():
    assert "of neg_log_loss," in str(
        bootstrap_validate(GaussianNB(), X, Y, scoring="neg_log_loss", cv=2)
    )
    search = GridSearchCV(Ridge(), {"alpha": range(1, 31)}, cv=3).fit(X_REG, Y_REG)
    lines = str(compare_candidates(search, X_REG, Y_REG)).splitlines()
    assert lines[0].startswith("r2 on 3 splits") and len(lines) == 24
