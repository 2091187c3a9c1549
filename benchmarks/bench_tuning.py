"""How good and how quick a default fit is, beside scikit-learn's tuned models."""

import time
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from harness import (
    assert_close,
    best_time,
    cost,
    format_time,
    print_cost_header,
    print_header,
    race,
    selected,
)
from scipy import sparse
from sklearn import linear_model as peers
from sklearn import metrics
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from tuning_problems import (
    HALVES,
    LOG,
    POISSON,
    SQUARED,
    TuningProblem,
    read_table,
    tuning_problems,
)

from skevalopt.linear_model import GradientDescentClassifier, GradientDescentRegressor

SCORES = {
    LOG: metrics.log_loss,
    SQUARED: metrics.mean_squared_error,
    POISSON: metrics.mean_poisson_deviance,
}


class Race(NamedTuple):
    name: str
    loss: str
    ours: Any
    tuned: Any
    target: float | None  # how many times faster


RACES = [
    Race(
        "log loss",
        LOG,
        GradientDescentClassifier(),
        peers.LogisticRegressionCV(scoring="neg_log_loss"),
        10,
    ),
    Race("ridge", SQUARED, GradientDescentRegressor(), peers.RidgeCV(np.logspace(-6, 6, 25)), 1),
    Race("lasso", SQUARED, GradientDescentRegressor(penalty="l1"), peers.LassoCV(), 2),
    Race(
        "Poisson",
        POISSON,
        GradientDescentRegressor(POISSON),
        GridSearchCV(
            peers.PoissonRegressor(solver="newton-cholesky"),
            {"alpha": np.logspace(-6, 3, 10)},
            scoring="neg_mean_poisson_deviance",
        ),
        None,
    ),
]


class Result(NamedTuple):
    loss: float  # on held-out rows
    seconds: float  # of a fit


def measure(model: Any, problem: TuningProblem) -> Result:
    losses, times = [], []
    for X, y, X_test, y_test in problem.folds:
        start, fitted = time.perf_counter(), clone(model)
        fitted.fit(X, y)
        times.append(time.perf_counter() - start)
        if times[-1] < 0.05:  # The first run of so short a fit mostly times the caches.
            times[-1] = best_time(lambda m=fitted, X=X, y=y: m.fit(X, y), budget=0.01, rounds=2)[0]
        predictions = getattr(fitted, "predict_proba", fitted.predict)(X_test)
        losses.append(SCORES[problem.loss](y_test, predictions))
    return Result(float(np.mean(losses)), float(np.median(times)))


def yardstick(tuned: Any, problem: TuningProblem) -> Result:
    """Return the result of the tuned model with a scaler or without, whichever loses less."""
    scaler = StandardScaler(with_mean=not sparse.issparse(problem.folds[0].X))
    # Its iterative solvers are much slower on several threads, where two BLAS libraries compete.
    with threadpool_limits(1 if problem.loss != SQUARED else None):
        return min(measure(tuned, problem), measure(make_pipeline(scaler, tuned), problem))


def constant_loss(problem: TuningProblem) -> float:
    return measure(DummyClassifier() if problem.loss == LOG else DummyRegressor(), problem).loss


def compare(half: str) -> Iterator[tuple[str, float, float, float]]:
    """Print a row for each fit; yield its race, its two ratios of losses and that of times."""
    print(f"\n## The default penalty: {half} half\n")
    print("| Problem | Fit | Shape | Loss / tuned | Loss / constant | Time | Faster by |")
    print("| --- | --- | --- | ---: | ---: | ---: | ---: |")
    for problem in tuning_problems(half):
        for name, _, model, tuned, _ in (each for each in RACES if each.loss == problem.loss):
            ours, theirs = measure(model, problem), yardstick(tuned, problem)
            ratios = ours.loss / theirs.loss, ours.loss / constant_loss(problem)
            shape = "{:,} × {:,}".format(*problem.folds[0].X.shape)
            print(
                f"| {problem.name} | {name} | {shape} | {ratios[0]:.3f} | {ratios[1]:.3f} "
                f"| {format_time(ours.seconds)} | {theirs.seconds / ours.seconds:.1f}× |",
                flush=True,
            )
            yield name, *ratios, theirs.seconds / ours.seconds


def summarise(rows: list[tuple[str, float, float, float]]) -> None:
    names, over_tuned, over_constant, speeds = map(np.array, zip(*rows, strict=True))
    for penalty, chosen in ("L2", names != "lasso"), ("L1", names == "lasso"):
        for measure, level, most in ("median", 0.5, 1.01), ("90th percentile", 0.9, 1.07):
            value = np.quantile(over_tuned[chosen], level)
            verdict = f"(at most {most}){' MISSED' * bool(value > most)}"
            print(f"\n{penalty} loss over the tuned model's, {measure}: {value:.3f} {verdict}")
    print(f"\nFits with over 1.05 times a constant's loss: {(over_constant > 1.05).sum()} (none)")
    for each in RACES:
        median, least = np.quantile(speeds[names == each.name], [0.5, 0])
        goal = (
            f" (target {each.target}×){' MISSED' * bool(median < each.target)}"
            if each.target
            else ""
        )
        print(f"\n{each.name}: {median:.1f}× faster in the median{goal}, and at least {least:.1f}×")


def time_skipping() -> None:
    """Time the default where the choice is skipped, against a fit that is given the strength."""
    print_cost_header()
    rng, tables = np.random.default_rng(0), []
    for n_rows, n_columns in (2000, 20), (10_000, 100), (200_000, 20):
        X = rng.normal(size=(n_rows, n_columns)) + 0.7 * rng.normal(size=(n_rows, 1))
        y = X @ rng.normal(size=n_columns) * (2 / n_columns) ** 0.5 + rng.normal(size=n_rows)
        shape = f"{n_rows:,} × {n_columns}"
        tables += [(shape, each, X, y > 0 if each.loss == LOG else y) for each in RACES[:3]]
    texts, y = read_table("dslabs/trump_tweets", LOG, "source", ["text"], True)
    tables.append(("tweets", RACES[0], TfidfVectorizer().fit_transform(texts), y))
    for name, (fit, _, model, _, _), X, y in tables:
        given = partial(clone(model).set_params(strength=1).fit, X, y)
        score = given().score(X, y)
        cost(
            f"Default {fit}, {name}",
            partial(clone(model).fit, X, y),
            "strength=1",
            given,
            1.2,
            lambda found, X=X, y=y, score=score: assert_close(found.score(X, y), score, 0.01),
        )


def race_targets() -> None:
    print_header("Several targets")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 300))
    Y = X @ rng.normal(size=(300, 100)) + 10 * rng.normal(size=(20_000, 100))
    for name, model in [
        ("default", GradientDescentRegressor()),
        ("alpha given", GradientDescentRegressor(alpha=1 / len(X))),
    ]:
        race(
            f"Ridge, 100 targets, 20,000 × 300, {name}",
            lambda model=model: model.fit(X, Y).coef_,
            {"Ridge": (lambda: peers.Ridge().fit(X, Y).coef_, 1.2)},
            check=lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=1e-4),
            turns=2,
        )


def main() -> None:
    warnings.filterwarnings("ignore")
    warnings.filterwarnings("error", message="GradientDescent")
    for half in filter(selected, HALVES):
        summarise(list(compare(half)))
    race_targets()
    time_skipping()


if __name__ == "__main__":
    main()
