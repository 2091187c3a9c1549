"""Fits that share a table end where separate fits end, and owe nothing to the other rows."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge

from skevalopt import config_context
from skevalopt.linear_model import GradientDescentClassifier as Classifier
from skevalopt.linear_model import GradientDescentRegressor as Regressor
from skevalopt.linear_model import fit_together, read_together

RNG, N = np.random.default_rng(0), 600
X = RNG.normal(size=(N, 6)) @ RNG.normal(size=(6, 6)) * [1, 10, 0.1, 1, 1, 100] + 5
SIGNAL = (X - 5) / X.std(axis=0) @ RNG.normal(size=6) / 2
VALUES, COUNTS = 50 + 7 * (SIGNAL + RNG.normal(size=N)), RNG.poisson(np.exp(SIGNAL / 2))
PAIR = np.where(SIGNAL + RNG.logistic(size=N) > 0, "yes", "no")
TRIO = np.digitize(SIGNAL + RNG.logistic(size=N), [-1, 1])
WEIGHTS = RNG.integers(4, size=N) * 2.5
SPLITS = [np.arange(450), np.arange(150, N), RNG.integers(N, size=N), np.arange(0, N, 5)]
ALPHAS = [1e-5, 1e-2, 1.0]


def objective(model):
    return min(model.loss_curve_)


def with_alphas(model, alphas=ALPHAS):
    return [clone(model).set_params(alpha=alpha) for alpha in alphas]


def all_fits(models, *data, splits=SPLITS):
    fits = {(place, at): fit for place, at, fit in fit_together(models, *data, splits)}
    assert len(fits) == len(models) * len(splits)
    return fits


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("model", "y", "form"),
    [
        (Classifier(), PAIR, np.array),
        (Classifier(class_weight="balanced"), TRIO, np.asfortranarray),
        (Classifier(loss="squared_hinge", fit_intercept=False), PAIR, np.float32),
        (Classifier(loss="modified_huber"), TRIO, np.array),
        (Classifier(penalty="elasticnet"), PAIR, sparse.csr_array),
        (Regressor(), VALUES, sparse.csr_array),
        (Regressor(penalty="l1"), VALUES, np.array),
        (Regressor(loss="huber", epsilon=3.0), VALUES, np.array),
        (Regressor(loss="poisson"), COUNTS, np.array),
        (Regressor(loss="gamma"), VALUES, np.array),
    ],
)
def test_each_fit_is_within_the_tolerance_of_a_separate_one(model, y, form, weights):
    models, table = with_alphas(model, [*ALPHAS, "auto"]), form(X)
    for (place, at), fit in all_fits(models, table, y, weights).items():
        rows = SPLITS[at]
        own = None if weights is None else weights[rows]
        alone = clone(models[place]).fit(table[rows], y[rows], own)
        assert fit.alpha_ == pytest.approx(alone.alpha_)
        assert objective(fit) == pytest.approx(objective(alone), rel=model.tol)
        method = "predict" if isinstance(model, Regressor) else "decision_function"
        ours, theirs = (getattr(each, method)(table) for each in (fit, alone))
        assert np.std(ours - theirs) <= 0.03 * np.std(theirs) + 1e-3


def test_shared_fits_reach_the_optimum_that_scikit_learn_finds():
    for (place, at), fit in all_fits(
        with_alphas(Regressor()), X, VALUES, None, splits=SPLITS[:3]
    ).items():
        rows = SPLITS[at]
        peer = Ridge(alpha=ALPHAS[place] * len(rows)).fit(X[rows], VALUES[rows])
        assert_allclose(fit.predict(X), peer.predict(X), atol=0.05)
    for (place, at), fit in all_fits(
        with_alphas(Classifier()), X, PAIR, None, splits=SPLITS[:3]
    ).items():
        rows, strength = SPLITS[at], ALPHAS[place] * len(SPLITS[at])
        peer = LogisticRegression(C=1 / strength, solver="newton-cholesky", tol=1e-10)
        assert_allclose(
            fit.predict_proba(X), peer.fit(X[rows], PAIR[rows]).predict_proba(X), atol=5e-3
        )


@pytest.mark.parametrize("size", [1e3, 1e9, 1e100, np.nan])
@pytest.mark.parametrize(("model", "y"), [(Regressor(), VALUES), (Classifier(), PAIR)])
@pytest.mark.parametrize("spoiled", ["X", "y"])
def test_held_out_rows_do_not_change_a_fit(model, y, size, spoiled):
    wild_X, wild_y = X.copy(), y.copy()
    if spoiled == "X":
        wild_X[450:, :3] *= size
    else:
        wild_y[450:] = "other" if y is PAIR else y[450:] * size
    models = with_alphas(model, [1e-5, 1e-2, "auto"])
    for (place, at), fit in all_fits(models, wild_X, wild_y, None, splits=SPLITS[:1]).items():
        alone = clone(models[place]).fit(X[SPLITS[at]], y[SPLITS[at]])
        assert objective(fit) == pytest.approx(objective(alone), rel=model.tol)
        assert_allclose(
            fit.coef_ * X.std(axis=0), alone.coef_ * X.std(axis=0), atol=0.05, rtol=0.02
        )


@pytest.mark.parametrize("alpha", [0, 1e-4])
def test_a_column_that_only_held_out_rows_use_gets_no_weight(alpha):
    wider = np.column_stack([X, (np.arange(N) >= 450) * VALUES])
    fits = all_fits([Regressor(alpha=alpha)] * 2, wider, VALUES, None, splits=SPLITS[:2])
    assert abs(fits[0, 0].coef_[-1]) < 1e-4


@pytest.mark.parametrize(
    "model",
    [
        Regressor(update_rule="adam", max_iter=5, tol=None, random_state=0),
        Regressor(loss="quantile", max_iter=20, random_state=0),
        Regressor(early_stopping=True, random_state=0),
        Regressor(max_iter=2),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_fit_that_depends_on_its_path_takes_the_same_one(model):
    models = with_alphas(model)
    for (place, at), fit in all_fits(models, X, VALUES, None).items():
        assert_array_equal(
            fit.coef_, clone(models[place]).fit(X[SPLITS[at]], VALUES[SPLITS[at]]).coef_
        )


def test_wide_tables_follow_the_penalty_down():
    wide = sparse.random(N, 3000, density=0.01, random_state=0, format="csr")
    models = with_alphas(Classifier(), np.logspace(-5, -3, 8))
    fits = all_fits(models, wide, PAIR, None, splits=SPLITS[:1])
    alone = [clone(model).fit(wide[:450], PAIR[:450]) for model in models]
    assert_allclose([objective(fits[at, 0]) for at in range(8)], list(map(objective, alone)), 5e-4)
    assert sum(fit.n_iter_ for fit in fits.values()) < sum(fit.n_iter_ for fit in alone)


def test_errors_stay_with_their_own_fits():
    labels = np.where(np.arange(N) < 450, 0, TRIO)
    fits = all_fits(with_alphas(Classifier(), [-1, 1e-3]), X, labels, None, splits=SPLITS[:2])
    assert [isinstance(fits[key], ValueError) for key in sorted(fits)] == [True, True, True, False]


def test_threads_change_nothing():
    long, y = np.tile(X, (60, 1)), np.tile(PAIR, 60)
    splits, results = [np.arange(30_000), np.arange(5000, len(y))], []
    for n_threads in 1, 3:
        with config_context(n_threads=n_threads):
            fits = all_fits(with_alphas(Classifier()), long, y, None, splits=splits)
        results.append([fit.coef_ for fit in fits.values()])
    assert_array_equal(*results)


def test_one_read_predicts_for_all():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    labels = np.where(np.arange(N) < 450, TRIO > 0, TRIO)  # The first split lacks a class.
    models = list(all_fits(with_alphas(Classifier()), frame, labels, None).values())
    with warnings.catch_warnings(action="error"):
        readings = list(read_together([ValueError(), *models], frame))[1:]
    for model, reading in zip(models, readings, strict=True):
        assert reading is not frame
        assert_allclose(model.predict_proba(reading), model.predict_proba(frame), atol=1e-12)
    frame.iloc[3, 2] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        models[0].predict(next(read_together(models, frame)))
