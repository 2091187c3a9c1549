import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference.descent import objective
from scipy import sparse
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

from skevalopt._base.features import is_lazy
from skevalopt.linear_model import GradientDescentClassifier, GradientDescentRegressor

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
RULES = ["sgd", "momentum", "nesterov", "adagrad", "adadelta", "rmsprop", "adam"]
TEXTBOOK = {
    "precondition": False,
    "learning_rate": "constant",
    "eta0": 0.02,
    "shuffle": False,
    "tol": None,
    "max_iter": 3,
}


def counts(n_rows=600, n_columns=200, year=False):
    """Return rows of four draws, unsorted and with repeats, and perhaps an uncentred column."""
    rng = np.random.default_rng(0)
    columns = ((n_columns - 10) * rng.random(4 * n_rows) ** 2).astype(np.int32)
    indptr = np.arange(0, 4 * n_rows + 1, 4)
    X = sparse.csr_array((np.ones(4 * n_rows), columns, indptr), shape=(n_rows, n_columns))
    y = 30 + X @ (rng.normal(size=n_columns) * (np.arange(n_columns) < 20) * 2)
    if year:
        years = rng.normal(2000, 5, size=(n_rows, 1))
        X, y = sparse.hstack([X, years], format="csr"), y + (years[:, 0] - 2000) / 5
    assert is_lazy(X)
    return X, y + rng.normal(size=n_rows)


@pytest.mark.parametrize("batch_size", [1, 16, None])
@pytest.mark.parametrize("rule", RULES)
def test_lazy_rules_reach_the_optimum_and_its_intercept(rule, batch_size):
    X, y = counts(year=True)
    exact = Ridge(alpha=6).fit(X.toarray(), y)
    model = GradientDescentRegressor(
        update_rule=rule, batch_size=batch_size, alpha=0.01, random_state=0
    ).fit(X, y)
    ours, best = (objective(m, X, y, loss="squared_error", alpha=0.01) for m in (model, exact))
    assert ours == pytest.approx(best, rel=0.003)
    assert model.intercept_[0] == pytest.approx(exact.intercept_, rel=0.02)
    assert not model.coef_[190:200].any()


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("rule", RULES)
def test_lazy_multinomial_reaches_the_optimum(rule, average):
    X, y = counts()
    y = np.digitize(y, np.quantile(y, [0.2, 0.6]))
    exact = LogisticRegression(C=1 / 6, tol=1e-8, max_iter=1000).fit(X.toarray(), y)
    model = GradientDescentClassifier(update_rule=rule, alpha=0.01, average=average, random_state=0)
    ours, best = (objective(m, X, y, loss="log_loss", alpha=0.01) for m in (model.fit(X, y), exact))
    assert ours == pytest.approx(best, abs=0.002)


@pytest.mark.parametrize("rule", RULES)
def test_lazy_l1_has_exact_zeros(rule):
    X, y = counts()
    exact = Lasso(alpha=0.03).fit(X.toarray(), y)
    model = GradientDescentRegressor(update_rule=rule, penalty="l1", alpha=0.03, random_state=0)
    ours, best = (
        objective(m, X, y, loss="squared_error", alpha=0.03, l1_ratio=1)
        for m in (model.fit(X, y), exact)
    )
    assert ours == pytest.approx(best, rel=0.003)
    assert np.count_nonzero((model.coef_ != 0) != (exact.coef_ != 0)) <= 2


@pytest.mark.parametrize(
    "options",
    [
        {"update_rule": "sgd", "alpha": 1e-3},
        {"update_rule": "sgd", "penalty": None, "average": True},
        {"update_rule": "adagrad", "penalty": None},
    ],
)
@pytest.mark.parametrize("batch_size", [1, 7])
def test_where_the_lazy_path_equals_the_dense_one(options, batch_size):
    X, y = counts()
    model = GradientDescentRegressor(batch_size=batch_size, **TEXTBOOK, **options)
    assert_allclose(model.fit(X, y).predict(X), model.fit(X.toarray(), y).predict(X), atol=1e-8)


@pytest.mark.parametrize("rule", RULES)
def test_lazy_partial_fit_keeps_the_state(rule):
    X, y = counts()
    model = GradientDescentRegressor(update_rule=rule, alpha=0.01, **TEXTBOOK)
    for _ in range(3):
        model = pickle.loads(pickle.dumps(model.partial_fit(X, y)))
    assert_allclose(model.predict(X), model.fit(X, y).predict(X), atol=1e-9)


@pytest.mark.parametrize("n_columns", [30, 200])
def test_every_storage_gives_the_same_model_and_stays_unchanged(n_columns):
    X, y = counts()
    X = sparse.csr_array((X.data, X.indices % n_columns, X.indptr), shape=(600, n_columns))
    wide, mixed, narrow = X.copy(), X.copy(), X.copy()
    wide.indices, wide.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    mixed.indices, mixed.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int64)
    narrow.data = X.data.astype(np.float32)
    indices = X.indices.copy()
    model = GradientDescentRegressor(random_state=0, tol=None, max_iter=3)
    expected = model.fit(X, y).coef_
    for form in (wide, mixed, narrow, sparse.csr_matrix(X), X.tocsc()):
        assert_allclose(model.fit(form, y).coef_, expected, atol=1e-9)
    # COO adds up repeated entries. That changes the derived steps, but not the optimum.
    model.set_params(update_rule="adam", tol=1e-6, max_iter=10_000, alpha=0.1)
    assert_allclose(model.fit(X.tocoo(), y).coef_, model.fit(X, y).coef_, atol=0.01)
    assert_array_equal(X.indices, indices)


@pytest.mark.parametrize("rule", ["adam", "lbfgs"])
def test_empty_rows_and_an_empty_matrix(rule):
    y = np.arange(50.0)
    model = GradientDescentRegressor(update_rule=rule, random_state=0)
    model.fit(sparse.csr_array((50, 100)), y)
    assert not model.coef_.any()
    assert model.intercept_[0] == pytest.approx(24.5, abs=0.2)


@pytest.mark.parametrize("form", ["csr", "csc", "bsr"])
@pytest.mark.parametrize(
    ("part", "place", "value"),
    [
        ("indices", 5, 10**6),
        ("indices", 5, -1),
        ("indptr", 0, -3),
        ("indptr", 4, 10**6),
        ("indptr", -1, 10**6),
    ],
)
def test_broken_structure_is_refused(form, part, place, value):
    X, y = counts()
    model = GradientDescentRegressor(tol=None, max_iter=1).fit(X, y)
    X = X.asformat(form)
    getattr(X, part)[place] = value
    for call in (model.fit, model.partial_fit, model.score):
        with pytest.raises(ValueError, match=f"X.{part}"):
            call(X, y)


@pytest.mark.parametrize(
    ("form", "damage"),
    [
        ("coo", lambda X: X.row.put(3, 10**9)),
        ("coo", lambda X: X.col.put(3, -1)),
        ("coo", lambda X: setattr(X, "data", X.data[:-1])),
        ("dia", lambda X: setattr(X, "offsets", X.offsets[:-1])),
        ("bsr", lambda X: setattr(X, "data", np.ones((len(X.data), 5, 3)))),
        ("lil", lambda X: X.data[0].extend([1.0] * 10**4)),
        ("lil", lambda X: (X.rows[0].append(10**9), X.data[0].append(1.0))),
    ],
)
def test_other_broken_formats_are_refused(form, damage):
    dense = np.random.default_rng(0).normal(size=(12, 4))
    X, y = sparse.csr_array(dense).asformat(form), dense[:, 0]
    model = GradientDescentRegressor(alpha=1e-4, random_state=0).fit(X, y)
    assert_allclose(model.predict(X), y, atol=0.01)
    damage(X)
    for call in (model.fit, model.partial_fit, model.score):
        with pytest.raises(ValueError, match="build the sparse matrix again"):
            call(X, y)


def test_nan_is_refused_with_its_row():
    X, y = counts()
    model = GradientDescentRegressor(tol=None, max_iter=1).fit(X, y)
    X.data[41] = np.nan
    for call in (model.fit, model.score):
        with pytest.raises(ValueError, match="NaN or infinity at row 10"):
            call(X, y)


@pytest.mark.parametrize("rule", RULES)
def test_lazy_rules_stop_soon_after_they_are_near_the_optimum(rule):
    X, y = counts(20_000, 5000)
    y = (y > np.median(y)).astype(int)
    exact = LogisticRegression(C=0.5, tol=1e-8, max_iter=1000).fit(X, y)
    model = GradientDescentClassifier(update_rule=rule, alpha=1e-4, random_state=0).fit(X, y)
    ours, best = (objective(m, X, y, loss="log_loss", alpha=1e-4) for m in (model, exact))
    assert ours - best < 1.3e-3 and model.n_iter_ <= 42
