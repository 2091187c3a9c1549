"""Many classes, fits without an intercept, and paths, beside the peers that are made for them."""

import os
import warnings
from importlib import import_module
from typing import Any

import numpy as np
from harness import print_header, race, selected
from liblinear import liblinearutil
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.svm import LinearSVC

from skevalopt import get_config
from skevalopt.linear_model import GradientDescentClassifier, GradientDescentRegressor

os.environ["OMP_PROC_BIND"] = "FALSE"  # or adelie would bind this process to one core
adelie = import_module("adelie")
THREADS = get_config()["n_threads"]


def topics(n_rows: int, n_words: int, n_classes: int, length: int = 80) -> tuple[Any, Any]:
    """Return the TF-IDF of texts, a tenth of whose words are drawn in their class's own order."""
    rng = np.random.default_rng(0)
    y, shares = rng.integers(n_classes, size=n_rows), np.cumsum(1 / np.arange(10, n_words + 10))
    words = np.searchsorted(shares, shares[-1] * rng.random((n_rows, length)))
    own = (words * 7 + 997 * (y[:, None] + 1)) % n_words
    words = np.where(rng.random(words.shape) < 0.1, own, words).astype(np.int32)
    starts = np.arange(0, words.size + 1, length, dtype=np.int32)
    X = csr_matrix((np.ones(words.size), words.ravel(), starts), shape=(n_rows, n_words))
    X.sum_duplicates()
    return TfidfTransformer().fit_transform(X), y


def no_higher(ours: Any, theirs: Any) -> None:
    assert np.all(ours <= theirs * (1 + 5e-4)), np.max(ours / theirs)


def race_classes(n_classes: int, penalty: str, intercept: bool, target: float) -> None:
    work = f"Text of {n_classes} classes, {penalty.upper()} squared hinge"
    if not selected(work := work + ", no intercept" * (not intercept)):
        return
    X, y = topics(12_000, 50_000, n_classes)
    signs, alpha = np.where(y[:, None] == np.arange(n_classes), 1, -1), 1 / len(y)

    def objective(model: Any) -> float:
        losses = np.square(np.maximum(1 - signs * model.decision_function(X), 0)).sum() / len(y)
        size = abs(model.coef_).sum() if penalty == "l1" else np.square(model.coef_).sum() / 2
        return float(losses + alpha * size)

    options = {"penalty": penalty, "fit_intercept": intercept}
    ours = GradientDescentClassifier("squared_hinge", alpha=alpha, **options)
    peer = LinearSVC(**options, random_state=0)
    race(
        work,
        lambda: ours.fit(X, y),
        {"LinearSVC": (lambda: peer.fit(X, y), target)},
        check=lambda *fits: no_higher(*map(objective, fits)),
    )


def race_without_intercept() -> None:
    if not selected(work := "L1 log loss, text of 100,000 × 100,000, no intercept"):
        return
    X, y = topics(100_000, 100_000, 2)
    signs, alpha = 2.0 * y - 1, 1 / len(y)

    def objective(coef: Any) -> float:
        return float(np.logaddexp(0, -signs * (X @ coef)).mean() + alpha * abs(coef).sum())

    def peer() -> Any:
        fitted = liblinearutil.train(signs, X, f"-s 6 -c 1 -e 0.001 -m {THREADS} -q")
        coef = np.ctypeslib.as_array(fitted.w, (X.shape[1],))
        return coef * fitted.get_labels()[0]

    ours = GradientDescentClassifier(penalty="l1", alpha=alpha, fit_intercept=False)
    race(
        work,
        lambda: ours.fit(X, y).coef_[0],
        {"liblinear-multicore": (peer, 1)},
        check=lambda *coefs: no_higher(*map(objective, coefs)),
    )


def race_path(loss: str, n_rows: int, n_columns: int) -> None:
    if not selected(work := f"Path of 50 L1 penalties, {loss}, {n_rows:,} × {n_columns:,}"):
        return
    rng = np.random.default_rng(0)
    X = np.asfortranarray(rng.normal(size=(n_rows, n_columns)) + rng.normal(size=(n_rows, 1)) / 2)
    y = X[:, :20] @ rng.normal(size=20) / 2 + rng.normal(size=n_rows)
    kind, family = GradientDescentRegressor, adelie.glm.gaussian
    if loss == "log_loss":
        kind, family, y = GradientDescentClassifier, adelie.glm.binomial, (y > 0).astype(float)
    alphas = abs(X.T @ (y - y.mean())).max() / n_rows * np.geomspace(1, 0.01, 50)

    def objectives(coefs: Any, intercepts: Any) -> Any:
        outputs = coefs @ X.T + intercepts.reshape(-1, 1)
        losses = (
            np.logaddexp(0, outputs) - y * outputs if loss == "log_loss" else (outputs - y) ** 2 / 2
        )
        return losses.mean(axis=1) + alphas * abs(coefs).sum(axis=1)

    def check(ours: Any, theirs: Any) -> None:
        own = objectives(ours.coefs.reshape(50, -1), ours.intercepts)
        no_higher(own, objectives(theirs.betas.toarray(), theirs.intercepts))

    options = {"lmda_path": alphas, "early_exit": False, "progress_bar": False}
    race(
        work,
        lambda: kind(loss, penalty="l1").regularization_path(X, y, alphas),
        {"adelie": (lambda: adelie.grpnet(X, family(y), n_threads=THREADS, **options), 1.2)},
        check=check,
    )


def main() -> None:
    warnings.filterwarnings("ignore", module="sklearn")
    print_header("Many classes, and paths")
    race_classes(20, "l1", True, 1.5)
    race_classes(70, "l2", False, 2.5)
    race_without_intercept()
    for loss in "squared_error", "log_loss":
        race_path(loss, 20_000, 200)
        race_path(loss, 500, 10_000)


if __name__ == "__main__":
    main()
