"""Searches and bootstrap validation beside scikit-learn's, with the same `n_jobs` on both sides."""

import warnings
from contextlib import suppress
from functools import partial
from importlib import import_module
from inspect import signature
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from bench_optimum import tweets
from harness import assert_close, best_time, format_time, print_header, race, selected
from sklearn import model_selection as theirs
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skevalopt.linear_model import GradientDescentClassifier
from skevalopt.model_selection import BootstrapSplit, GridSearchCV, bootstrap_validate


def logistic_table(n_rows: int, n_columns: int, correlation: float = 0.0) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns))
    for column in range(1, n_columns if correlation else 0):
        X[:, column] = correlation * X[:, column - 1] + (1 - correlation**2) ** 0.5 * X[:, column]
    margins = X @ rng.standard_normal(n_columns) * 2 / n_columns**0.5
    return X, (margins + rng.logistic(size=n_rows) > 0).astype(int)


def race_penalties(correlation: float, n_jobs: int | None) -> None:
    work = f"12 penalties × 5 folds, 200,000 × 100, correlation {correlation:g}, n_jobs={n_jobs}"
    if not selected(work):
        return
    X, y = logistic_table(200_000, 100, correlation)
    alphas, options = np.logspace(-7, 0, 12), {"scoring": "neg_log_loss", "n_jobs": n_jobs}
    search = GridSearchCV(GradientDescentClassifier(), {"alpha": alphas}, **options)
    peer = LogisticRegressionCV(Cs=1 / (alphas[::-1] * 160_000), **options)

    def peer_score() -> float:
        scores = peer.fit(X, y).scores_
        return np.mean(scores[1] if isinstance(scores, dict) else scores, axis=0).max()

    race(
        work,
        lambda: search.fit(X, y).best_score_,
        {"LogisticRegressionCV": (peer_score, 3)},
        check=lambda ours, other: np.testing.assert_allclose(ours, other, rtol=0, atol=1e-4),
    )


def race_searches(
    work: str, model: Any, grid: Any, data: Any, target: float, turns: int = 1, **options: Any
) -> None:
    def scores_of(kind: Any) -> Any:
        known = signature(kind).parameters
        own = {name: value for name, value in options.items() if name in known}
        return lambda: kind(model, grid, **own).fit(*data).cv_results_["mean_test_score"]

    peers = {"GridSearchCV": (scores_of(theirs.GridSearchCV), target)}
    race(work, scores_of(GridSearchCV), peers, check=assert_close, turns=turns)


def race_texts(min_df: int) -> None:
    """The ratio is set by the vectoriser's share of the time: the model's own fits are the same."""
    work = f"TF-IDF (2, min_df={min_df}) and LogisticRegression (12) × 5 folds, tweets, n_jobs=2"
    if selected(work):
        steps = [("words", TfidfVectorizer(min_df=min_df)), ("model", LogisticRegression())]
        grid = {"words__ngram_range": [(1, 1), (1, 2)], "model__C": np.logspace(-2, 2, 12)}
        race_searches(work, Pipeline(steps), grid, tweets(), 3, n_jobs=2)


def race_bootstrap(n_jobs: int | None) -> None:
    X, y = logistic_table(20_000, 20)
    options = {"cv": BootstrapSplit(200, random_state=0), "scoring": "roc_auc", "n_jobs": n_jobs}
    model, peer = GradientDescentClassifier(alpha=1e-4), LogisticRegression(C=1 / (1e-4 * len(y)))
    race(
        f"bootstrap_validate, 200 replicates, 20,000 × 20, AUC, n_jobs={n_jobs}",
        lambda: bootstrap_validate(model, X, y, **options).oob_scores,
        {"cross_val_score": (lambda: theirs.cross_val_score(peer, X, y, **options), 10)},
        check=lambda ours, other: assert_close(ours, other, rtol=1e-4),
        turns=2,  # The first call also starts the workers.
    )


def race_ensembles() -> None:
    data, sizes = logistic_table(2500, 20), list(range(10, 81, 10))
    models = [
        (RandomForestClassifier(max_depth=6, random_state=0), "n_estimators"),
        (HistGradientBoostingClassifier(random_state=0), "max_iter"),
    ]
    with suppress(ImportError):
        models += [(import_module("lightgbm").LGBMClassifier(verbose=-1), "n_estimators")]
        models += [(import_module("xgboost").XGBClassifier(), "n_estimators")]
    for model, name in models:
        work = f"8 sizes of {type(model).__name__} × 5 folds, 2,500 × 20, without the refit"
        race_searches(work, model, {name: sizes}, data, 3, refit=False)


def time_checkpoints() -> None:
    work = "checkpoint, 20 fits of a tree"
    if not selected(work):
        return
    X, y = logistic_table(10_000, 20)
    tree, grid = (
        DecisionTreeClassifier(max_depth=7, random_state=0),
        {"min_samples_leaf": [1, 3, 9, 27]},
    )

    def run(folder: str | None) -> Any:
        search = GridSearchCV(tree, grid, refit=False, checkpoint=folder).fit(X, y)
        return search.cv_results_["mean_test_score"]

    def first_run() -> Any:
        with TemporaryDirectory() as folder:
            return run(folder)

    turns = [
        (best_time(partial(run, None), rounds=1), best_time(first_run, rounds=1)) for _ in range(3)
    ]
    plain, first = (min(seconds for seconds, _ in side) for side in zip(*turns, strict=True))
    with TemporaryDirectory() as folder:
        run(folder)
        again, scores = best_time(partial(run, folder), budget=0.2)
    np.testing.assert_array_equal(scores, turns[0][0][1])
    print(
        f"\nA {work}, {format_time(plain / 20)} each: writing adds {first / plain - 1:.1%} and a "
        f"second run takes {again / first:.1%} of the first. The targets are 5% and 5%."
    )


def time_corrected_score() -> None:
    if selected(work := "corrected_score, 1,000 candidates by AUC"):
        X, y = logistic_table(1000, 10)
        grid = {"var_smoothing": np.logspace(-9, 1, 1000)}
        search = GridSearchCV(GaussianNB(), grid, scoring="roc_auc")
        jobs = partial(search.fit, X, y), partial(search.corrected_score, random_state=0)
        fitting, correcting = (format_time(best_time(job, rounds=1)[0]) for job in jobs)
        print(f"\n{work}: {correcting}, after a search of {fitting}.")


def race_unshared() -> None:
    cancer, digits = load_breast_cancer(return_X_y=True), load_digits(return_X_y=True)
    for model, grid, data in [
        (Ridge(), {"alpha": np.logspace(-3, 2, 12)}, load_diabetes(return_X_y=True)),
        (GaussianNB(), {"var_smoothing": np.logspace(-12, -1, 12)}, cancer),
        (DecisionTreeClassifier(random_state=0), {"max_depth": range(1, 13)}, cancer),
        (KNeighborsClassifier(), {"n_neighbors": [1, 3, 9, 27]}, digits),
        (SVC(), {"C": [0.3, 1, 3]}, digits),
    ]:
        for n_jobs in None, 2:
            work = f"Nothing to share: {type(model).__name__}, n_jobs={n_jobs}"
            race_searches(work, model, grid, data, 1, turns=2, n_jobs=n_jobs)
        if data is digits:  # These take long to predict, and keeping calls a second method.
            work = f"Nothing to share or keep: {type(model).__name__}"
            race_searches(work, model, grid, data, 1, turns=2, keep_predictions=False)


def main() -> None:
    warnings.simplefilter("ignore")
    print_header("Searches")
    for n_jobs in None, 2:
        race_penalties(0, n_jobs)
        race_penalties(0.9, n_jobs)
        race_bootstrap(n_jobs)
    race_texts(min_df=1)
    race_texts(min_df=2)
    race_ensembles()
    race_unshared()
    time_checkpoints()
    time_corrected_score()


if __name__ == "__main__":
    main()
