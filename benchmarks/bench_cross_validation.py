"""Cross-validation and boosters' metrics, beside scikit-learn's and the boosters' own."""

import warnings
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import xgboost
from bench_search import logistic_table
from harness import assert_close, print_header, race, selected
from sklearn import model_selection as theirs
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skevalopt import model_selection as ours
from skevalopt.linear_model import GradientDescentClassifier, GradientDescentRegressor
from skevalopt.scoring import lightgbm_metric, xgboost_metric


def race_logistic(title: str, n_rows: int, n_trained: int, target: float, **options: Any) -> None:
    """Both have the penalty of scikit-learn's default, and its default scoring unless given."""
    if not selected(work := f"{title} of logistic regression, {n_rows:,} × 20"):
        return
    X, y = logistic_table(n_rows, 20)
    model, peer = GradientDescentClassifier(alpha=1 / n_trained), LogisticRegression()

    def check(found: Any, other: Any) -> None:
        np.testing.assert_allclose(found.mean(), other.mean(), atol=max(1e-4, 1.01 / n_rows))

    def run() -> Any:
        if title.startswith("bootstrap_validate"):
            return ours.bootstrap_validate(model, X, y, **options).oob_scores
        return ours.cross_val_score(model, X, y, **options)

    peers = {"cross_val_score": (partial(theirs.cross_val_score, peer, X, y, **options), target)}
    race(work, run, peers, check=check, turns=2)


def race_ridge() -> None:
    rng = np.random.default_rng(0)
    X, alphas = rng.normal(size=(1000, 50)), np.logspace(-1, 3, 10)
    y = X @ rng.normal(size=50) / 10 + rng.normal(size=1000)
    options = {"cv": ours.LeaveOneOut(), "scoring": "neg_mean_squared_error"}
    search = ours.GridSearchCV(GradientDescentRegressor(), {"alpha": alphas / 999}, **options)
    race(
        "Leave-one-out search of ridge, 10 penalties, 1,000 × 50",
        lambda: search.fit(X, y).best_score_,
        {"RidgeCV": (lambda: RidgeCV(alphas).fit(X, y).best_score_, 0.2)},
        turns=2,
    )


def race_others() -> None:
    cancer, digits = load_breast_cancer(return_X_y=True), load_digits(return_X_y=True)
    frame = load_breast_cancer(return_X_y=True, as_frame=True)
    for name, model, data in [
        ("Ridge", Ridge(), load_diabetes(return_X_y=True)),
        ("GaussianNB", GaussianNB(), cancer),
        ("GaussianNB, 200,000 rows", GaussianNB(), logistic_table(200_000, 20)),
        ("a tree", DecisionTreeClassifier(random_state=0), cancer),
        ("neighbours", KNeighborsClassifier(), digits),
        ("SVC", SVC(), digits),
        ("a pipeline on a DataFrame", make_pipeline(StandardScaler(), LogisticRegression()), frame),
    ]:
        for function in "cross_val_score", "cross_val_predict":
            job, peer = (partial(getattr(x, function), model, *data) for x in (ours, theirs))
            race(f"Other estimators: {function} of {name}", job, {function: (peer, 1)}, turns=2)


def race_rounds() -> None:
    """Each side evaluates a trained booster on its validation rows, as after a round."""
    if not selected(work := "A round's AUC on 500,000 rows"):
        return
    X, y = logistic_table(550_000, 20)
    train, valid = (X[:50_000], y[:50_000]), (X[50_000:], y[50_000:])
    check = partial(assert_close, rtol=1e-5)

    def light(metric: str) -> Any:
        data, settings = lightgbm.Dataset(*train), {"objective": "binary", "metric": metric}
        sets = {"valid_sets": [data.create_valid(*valid)], "keep_training_booster": True}
        return lightgbm.train(settings | {"verbose": -1}, data, 50, **sets)

    own, plain, adapter = light("auc"), light("None"), lightgbm_metric("roc_auc")
    peers = {"LightGBM": (lambda: own.eval_valid()[0][2], 6)}
    race(work, lambda: plain.eval_valid(adapter)[0][2], peers, check=check, turns=2)

    data, sets = xgboost.DMatrix(*train), [(xgboost.DMatrix(*valid), "valid")]

    def extreme(function: Any, **settings: Any) -> Any:
        model = xgboost.train({"objective": "binary:logistic"} | settings, data, 50)
        model = xgboost.Booster(settings, [sets[0][0]], model)  # It then caches the predictions.
        return lambda: abs(float(model.eval_set(sets, 0, function, False).rpartition(":")[2]))

    job = extreme(xgboost_metric("roc_auc"), disable_default_eval_metric=True)
    race(work, job, {"XGBoost": (extreme(None, eval_metric="auc"), 2.5)}, check=check, turns=2)


def main() -> None:
    warnings.simplefilter("ignore")
    print_header("Cross-validation")
    for n_rows, target in (500, 5), (20_000, 4), (500_000, 8):
        race_logistic("Five folds", n_rows, n_rows * 4 // 5, target)
    for title in "200 bootstrap splits", "bootstrap_validate, 200 splits":
        race_logistic(title, 20_000, 20_000, 8, cv=ours.BootstrapSplit(200, random_state=0))
    race_logistic("Leave-one-out", 500, 499, 20, cv=ours.LeaveOneOut())
    race_ridge()
    race_others()
    race_rounds()


if __name__ == "__main__":
    main()
