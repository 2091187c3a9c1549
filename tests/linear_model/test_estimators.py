"""The estimators as scikit-learn and users meet them."""

import _thread
import dataclasses
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info, threadpool_limits

from skevalopt import config_context
from skevalopt._kernels.fitting import descent
from skevalopt.linear_model import GradientDescentClassifier, GradientDescentRegressor
from skevalopt.optim import Adam

X, y = load_diabetes(return_X_y=True, scaled=False)
FLOWERS, SPECIES = load_iris(return_X_y=True)
REASON = "A stochastic rule takes other steps on repeated rows than on heavier ones."


@parametrize_with_checks(
    [
        GradientDescentRegressor(),
        GradientDescentClassifier(),
        GradientDescentRegressor(update_rule="adam"),
        GradientDescentClassifier(update_rule="adam"),
        GradientDescentRegressor("poisson", update_rule="lbfgs"),
    ],
    expected_failed_checks=lambda model: {
        f"check_sample_weight_equivalence_on_{form}_data": REASON
        for form in ("dense", "sparse")
        if model.update_rule == "adam"
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_search_tunes_the_rule():
    model = GradientDescentRegressor(update_rule=Adam(), random_state=0)
    search = GridSearchCV(model, {"update_rule__beta1": [0.0, 0.9]}, cv=2).fit(X, y)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert model.update_rule.beta1 == 0.9


def test_weights_are_routed():
    weights, rows = np.linspace(0, 2, len(y)), np.arange(300)
    with sklearn.config_context(enable_metadata_routing=True):
        model = GradientDescentRegressor(random_state=0).set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=False)
        result = cross_validate(
            model, X, y, cv=[(rows, rows)], params={"sample_weight": weights}, return_estimator=True
        )
    expected = model.fit(X[rows], y[rows], weights[rows]).coef_
    assert_array_equal(result["estimator"][0].coef_, expected)


def test_feature_names_and_text_labels():
    frame = pd.DataFrame(FLOWERS, columns=list("abcd"))
    names = pd.Series(np.array(["x", "y", "z"])[SPECIES], dtype="category")
    model = GradientDescentClassifier(random_state=0).fit(frame, names)
    assert model.feature_names_in_.tolist() == list("abcd")
    assert model.predict(frame.iloc[[0, 60, 140]]).tolist() == ["x", "y", "z"]
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("dcba")])


@pytest.mark.parametrize("dtype", [object, "Int64"])
def test_object_and_nullable_labels(dtype):
    model = GradientDescentClassifier(random_state=0, tol=None, max_iter=5)
    labels = pd.Series(SPECIES, dtype=dtype)
    assert_array_equal(model.fit(FLOWERS, labels).coef_, model.fit(FLOWERS, SPECIES).coef_)
    labels[3] = None
    with pytest.raises(ValueError, match="y (has missing|contains NaN)"):
        model.fit(FLOWERS, labels)


@pytest.mark.parametrize("rule", ["sgd", "momentum", "adam"])
@pytest.mark.parametrize("schedule", ["auto", "constant"])
@pytest.mark.parametrize("tol", [None, 1e-3])
def test_divergence_names_the_epoch_and_keeps_the_earlier_fit(rule, schedule, tol):
    model = GradientDescentRegressor(random_state=0).fit(pd.DataFrame(X).add_prefix("x"), y)
    model.set_params(update_rule=rule, learning_rate=schedule, tol=tol, max_iter=20)
    before = dict(vars(model.set_params(precondition=False, eta0=1e4)))
    with pytest.raises(ValueError, match=r"diverged in epoch \d+.*Lower eta0"):
        model.fit(X[:, :5], y)
    assert vars(model).keys() == before.keys()
    assert all(value is before[name] for name, value in vars(model).items())


def test_a_failed_partial_fit_loses_nothing():
    model, twin = (GradientDescentRegressor(random_state=0).partial_fit(X, y) for _ in range(2))
    with pytest.raises(ValueError, match="diverged in epoch 1"):
        model.set_params(eta0=1e12).partial_fit(X, y)
    model.set_params(eta0="auto")
    assert_array_equal(model.partial_fit(X, y).coef_, twin.partial_fit(X, y).coef_)
    assert model.loss_curve_ == twin.loss_curve_


def test_ending_above_the_start_warns():
    options = {"learning_rate": "constant", "eta0": 3.0, "batch_size": 1, "random_state": 0}
    with pytest.warns(ConvergenceWarning, match="higher loss"):
        GradientDescentRegressor(alpha=1e-4, **options).fit(X, y)


@pytest.mark.parametrize("margins", [[-900, -800, -900], [1e5, 2e5, 0]])
def test_probabilities_at_extreme_margins(margins):
    model = GradientDescentClassifier(tol=None, max_iter=1).fit(FLOWERS, SPECIES)
    model.intercept_ = np.array(margins, dtype=float)
    assert_allclose(model.predict_proba(np.zeros((1, 4))), [[0, 1, 0]], atol=1e-40)
    assert_allclose(model.predict_log_proba(np.zeros((1, 4)))[0], model.intercept_ - margins[1])


@pytest.mark.parametrize(
    ("loss", "n_classes"), [("log_loss", 2), ("modified_huber", 2), ("modified_huber", 3)]
)
def test_probabilities_equal_scikit_learn(loss, n_classes):
    labels = np.maximum(SPECIES, 3 - n_classes)
    model = GradientDescentClassifier(loss, random_state=0).fit(FLOWERS, labels)
    peer = SGDClassifier(loss).fit(FLOWERS, labels)
    peer.coef_, peer.intercept_ = model.coef_, model.intercept_
    assert_allclose(model.predict_proba(FLOWERS), peer.predict_proba(FLOWERS), atol=1e-12)
    assert not hasattr(GradientDescentClassifier("hinge"), "predict_proba")


@pytest.mark.parametrize("schedule", ["auto", "adaptive"])
def test_early_stopping(schedule):
    options = {"early_stopping": True, "learning_rate": schedule, "random_state": 0}
    model = GradientDescentRegressor(**options).fit(X, y)
    assert 5 < model.n_iter_ == len(model.validation_scores_) == len(model.loss_curve_) < 200
    assert model.score(X, y) > 0.48
    best_epoch = 1 + int(np.argmax(model.validation_scores_))
    with pytest.warns(ConvergenceWarning):
        stopped = clone(model).set_params(max_iter=best_epoch).fit(X, y)
    assert_array_equal(model.coef_, stopped.coef_)
    classifier = GradientDescentClassifier(**options).fit(FLOWERS, SPECIES)
    assert classifier.score(FLOWERS, SPECIES) > 0.9


def test_held_out_rows_are_not_trained_on():
    rng = np.random.default_rng(0)
    model = GradientDescentRegressor(early_stopping=True, tol=None, max_iter=60, random_state=0)
    model.set_params(validation_fraction=0.3, alpha=1e-4)
    model.fit(rng.normal(size=(100, 90)), rng.normal(size=100))
    assert model.loss_curve_[-1] < 0.01
    assert model.validation_scores_[-1] < 0


def test_warm_start_and_initial_coefficients():
    fitted = GradientDescentRegressor(random_state=0).fit(X, y)
    still = {"eta0": 1e-12, "max_iter": 1, "tol": None}
    start = {"coef_init": fitted.coef_, "intercept_init": fitted.intercept_}
    started = GradientDescentRegressor(**still).fit(X, y, **start)
    assert_allclose(started.predict(X), fitted.predict(X))
    fitted.set_params(warm_start=True, **still).fit(X[:100], y[:100])
    assert_allclose(fitted.predict(X), started.predict(X))
    with pytest.raises(ValueError, match="warm_start, coef_ has shape"):
        fitted.fit(X[:, :3], y)


@pytest.mark.parametrize("rule", ["adam", "auto"])
def test_partial_fit_after_fit_stays_near_the_optimum(rule):
    model = GradientDescentRegressor(update_rule=rule, random_state=0).fit(X, y)
    score = model.score(X, y)
    assert model.partial_fit(X, y).score(X, y) > score - 0.01


def test_partial_fit_of_classes():
    model = GradientDescentClassifier(random_state=0)
    with pytest.raises(ValueError, match="needs classes"):
        model.partial_fit(FLOWERS, SPECIES)
    with pytest.raises(NotFittedError):
        model.predict(FLOWERS)
    model.partial_fit(FLOWERS[:9], SPECIES[:9], classes=[0, 1, 2])
    for _ in range(40):
        model.partial_fit(FLOWERS, SPECIES)
    assert model.score(FLOWERS, SPECIES) > 0.93
    with pytest.raises(ValueError, match="label 3"):
        model.partial_fit(FLOWERS, SPECIES + 1)
    with pytest.raises(ValueError, match="same labels"):
        model.partial_fit(FLOWERS, SPECIES, classes=[0, 1, 2, 3])


@pytest.mark.parametrize("rule", ["adam", "lbfgs"])
def test_verbose_prints_each_epoch_and_changes_nothing(rule, capsys):
    quiet = GradientDescentRegressor(update_rule=rule, random_state=0).fit(X, y)
    assert capsys.readouterr().out == ""
    loud = GradientDescentRegressor(update_rule=rule, random_state=0, verbose=1).fit(X, y)
    assert capsys.readouterr().out.count("objective") == loud.n_iter_
    assert_array_equal(loud.coef_, quiet.coef_)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("update_rule", "adamw", "'adagrad', 'adadelta'"),
        ("loss", "hinge", "'huber'"),
        ("batch_size", 0, "integer"),
        ("batch_size", "full", "'auto'"),
        ("eta0", 0, "number"),
        ("penalty", "l3", "'elasticnet'"),
        ("alpha", -1, "number"),
        ("learning_rate", 0.01, "'invscaling'"),
        ("max_iter", 0, "integer"),
        ("quantile", 1, "number"),
        ("power", 0.5, "number"),
        ("alpha", "optimal", "'auto'"),
        ("average", -1, "integer"),
    ],
)
def test_bad_parameters_are_named(name, value, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        GradientDescentRegressor(**{name: value}).fit(X, y)


def spoiled(array, value):
    array = array.copy()
    array[7] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": spoiled(X, np.nan)}, "X contains NaN at row 7"),
        ({"X": spoiled(X, np.nan), "sample_weight": spoiled(y, 0)}, "X contains NaN at row 7"),
        ({"X": spoiled(X, -np.inf)}, "X contains infinity at row 7"),
        ({"X": spoiled(X, 1e200)}, "X has values beyond"),
        ({"X": np.ma.masked_greater(X, 200)}, "X has masked"),
        ({"y": spoiled(y, np.nan)}, "y contains NaN at row 7"),
        ({"y": spoiled(y, 1e200)}, "y has values beyond"),
        ({"y": y[1:]}, "y has length 441"),
        ({"sample_weight": spoiled(y, -1)}, "sample_weight is negative"),
        ({"sample_weight": 0 * y}, "sample_weight is all zero"),
    ],
)
def test_bad_data_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        GradientDescentRegressor().fit(**{"X": X, "y": y} | change)


@pytest.mark.parametrize("class_weight", ["equal", {0: -1}, {"0": 2}, {0: 0, 1: 0, 2: 0}])
def test_bad_class_weight_is_named(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        GradientDescentClassifier(class_weight=class_weight).fit(FLOWERS, SPECIES)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("loss", ["squared_error", "quantile", "huber", "gamma"])
@pytest.mark.parametrize("rule", ["sgd", "adam", "auto"])
def test_degenerate_tables(rule, loss):
    model = GradientDescentRegressor(loss, update_rule=rule, random_state=0)
    assert_allclose(model.fit(X, np.full(len(X), 0.1)).predict(X), 0.1)
    assert_allclose(model.fit(X[:1], y[:1]).predict(X), y[0])
    assert not model.set_params(fit_intercept=False).fit(0 * X, y).coef_.any()
    assert_array_equal(model.predict(X), loss == "gamma")


@pytest.mark.parametrize("unit", [1e-100, 1e100])
@pytest.mark.parametrize("rule", ["adam", "lbfgs"])
def test_units_do_not_matter_without_a_penalty(rule, unit):
    model = GradientDescentRegressor(update_rule=rule, penalty=None, random_state=0)
    assert_allclose(model.fit(X * unit, y * unit).coef_, model.fit(X, y).coef_, rtol=1e-6)


def test_unaligned_and_read_only_buffers():
    def unaligned(array):
        return np.frombuffer(b"\0" + array.tobytes(), offset=1).reshape(array.shape)

    model = GradientDescentRegressor(random_state=0)
    expected = model.fit(X, y, y).coef_
    assert_array_equal(model.fit(unaligned(X), unaligned(y), unaligned(y)).coef_, expected)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    "options",
    [{}, {"penalty": "l1"}, {"update_rule": "adam"}, {"batch_size": None}, {"batch_size": 9000}],
)
def test_results_do_not_depend_on_threads(options, form):
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(25_000, 100)) + 3 * rng.normal(size=(25_000, 1))
    table, labels = form(wide), np.digitize(wide[:, 0] + 5 * rng.normal(size=25_000), [-2, 2])
    model = GradientDescentClassifier(random_state=0, max_iter=3, **options)
    results = []
    for n_threads in (1, 3):
        with config_context(n_threads=n_threads), threadpool_limits(n_threads):
            with pytest.warns(ConvergenceWarning):
                model.fit(table, labels)
            results.append(model.decision_function(table))
    assert_array_equal(*results)


@pytest.mark.parametrize("rule", ["adam", "lbfgs"])
def test_fits_in_several_threads_at_once(rule):
    def fit(_):
        return GradientDescentRegressor(update_rule=rule, random_state=0).fit(X, y).coef_

    with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        pools = threadpool_info()
        assert_array_equal(list(pool.map(fit, range(12))), [fit(0)] * 12)
        assert threadpool_info() == pools


def test_a_fit_does_not_wait_for_another(monkeypatch):
    # Each fit reports its first iteration only once the other has got as far.
    both = threading.Barrier(2, timeout=20)
    monkeypatch.setattr("builtins.print", lambda *_, **__: both.wait())
    with ThreadPoolExecutor(2) as pool:
        fits = list(pool.map(lambda _: GradientDescentRegressor(verbose=1).fit(X, y), range(2)))
    assert_array_equal(fits[0].coef_, fits[1].coef_)


@pytest.mark.parametrize(
    ("form", "rule"),
    [
        (form, rule)
        for form in (np.float64, np.float32, sparse.csr_array)
        for rule in ("adam", "auto")
    ]
    + [(np.asfortranarray, "auto"), (pd.DataFrame, "auto")],
)
def test_features_are_not_copied(form, rule):
    values = np.random.default_rng(0).normal(size=(30_000, 200)) + np.arange(30_000)[:, None] % 3
    features, target = form(values), values[:, 0].copy()
    tracemalloc.start()
    GradientDescentRegressor(update_rule=rule, tol=1.0).fit(features, target).predict(features)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.size  # a quarter of float32


def test_ctrl_c_stops_a_long_fit_and_keeps_the_earlier_one():
    model = GradientDescentRegressor(random_state=0).fit(X, y)
    coef = model.coef_
    timer = threading.Timer(0.2, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        model.set_params(tol=None, max_iter=10**9).fit(np.tile(X, (100, 1)), np.tile(y, 100))
    assert model.coef_ is coef
    assert np.float64(1e-300) * 1e-10 > 0  # The kernel's flushing of subnormals has ended.


def test_failed_allocation_is_a_memory_error(monkeypatch):
    allocate = descent.aligned_zeros
    # The kernel asks for its working memory as vectors.
    monkeypatch.setattr(
        descent, "aligned_zeros", lambda *shape: allocate(*shape if shape[1:] else [2**55])
    )
    model = GradientDescentRegressor(update_rule="adam")
    with pytest.raises(MemoryError):
        model.fit(X, y)
    assert not hasattr(model, "n_features_in_")


def test_state_of_the_wrong_shape_is_refused():
    model = GradientDescentRegressor().partial_fit(X, y)
    model.coef_ = np.zeros(3)
    with pytest.raises(ValueError, match="coef_ has shape"):
        model.partial_fit(X, y)


@pytest.mark.parametrize(("weight", "unit"), [(1e-320, 1), (1e308, 1), (1e-90, 1e-130)])
def test_weights_beyond_float64_are_refused(weight, unit):
    with pytest.raises(ValueError, match="sample_weight"):
        GradientDescentRegressor().fit(X, unit * y, sample_weight=weight)


def test_an_epsilon_that_underflows_is_refused():
    with pytest.raises(ValueError, match="epsilon"):
        GradientDescentRegressor("huber", epsilon=1e-320).fit(X, 1e10 * y)


@pytest.mark.parametrize(
    "values", [["red", "blue"], pd.Categorical(["red", "blue"]), pd.to_datetime(["2020", "2021"])]
)
def test_a_column_that_is_not_numbers_is_named(values):
    frame = pd.DataFrame({"size": [1.0, 2.0], "colour": values})
    with pytest.raises(ValueError, match="Column 'colour' of X .*OneHotEncoder"):
        GradientDescentRegressor().fit(frame, [1, 2])


@pytest.mark.skipif(sklearn.__version__.startswith("1.6."), reason="The warning is scikit-learn's.")
@pytest.mark.filterwarnings("error")
def test_an_id_as_the_class_warns_before_the_fit():
    with pytest.raises(UserWarning, match="unique classes"):
        GradientDescentClassifier().fit(np.ones((20_000, 3)), np.arange(20_000))


@pytest.mark.filterwarnings("error")
def test_the_limits_are_as_stated():
    signs = np.array([[1.0], [-1.0]] * 10)
    model = GradientDescentRegressor(penalty=None).fit(5e139 * signs, signs[:, 0])
    assert_allclose(model.coef_, 2e-140)
    with pytest.raises(ValueError, match="2,147,483,647 columns, and the limit is 268,435,456"):
        model.fit(sparse.csr_array((20, 2**31 - 1)), signs[:, 0])


def test_an_estimator_is_no_dataclass_which_libraries_would_rebuild_unfitted():
    assert not dataclasses.is_dataclass(GradientDescentRegressor())
