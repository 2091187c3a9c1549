"""How often default 95% intervals and tests are wrong, and whether they then have a caveat.

A seeded simulation, not a timing. Run ``python benchmarks/interval_coverage.py [runs] [words]``;
words pick the families of situations whose names have them.
"""

import sys
import warnings
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from situations import ORDINARY, SITUATIONS, Situation
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import GridSearchCV

from skevalopt import config_context
from skevalopt.metrics import find_metric
from skevalopt.model_selection import compare_candidates, compare_estimators
from skevalopt.stats import compare_predictions, confidence_interval, threshold_for

MOST_WRONG, MOST_ORDINARY_CAVEATS = 0.07, 0.05


class Rates(NamedTuple):
    """Shares of the runs. The first three each have the interval's and then the paired test's."""

    wrong: np.ndarray
    silently_wrong: np.ndarray
    caveats: np.ndarray
    tiny_pvalues: float  # Below 0.001, for equal models.

    def breaks_promise(self, situation: Situation, slack: float = 0) -> bool:
        wrong = self.wrong if situation.is_cured else self.silently_wrong
        too_many = (
            situation.family == ORDINARY and self.caveats.max() > MOST_ORDINARY_CAVEATS + slack
        )
        return bool(wrong.max() > MOST_WRONG + slack or too_many)


def rates(
    situation: Situation, n_runs: int, population: int = 4_000_000, n_resamples: int = 500
) -> dict[str, Rates]:
    """Return each metric's rates."""
    generator = np.random.default_rng(0)
    n_rows = len(next(iter(situation.source(generator, 1)[0].values()))[0])
    everyone, _ = situation.source(generator, population // n_rows)
    metrics = {name: find_metric(name, "metric") for name in situation.metrics}
    truths, outcomes = {}, {name: [] for name in metrics}
    with warnings.catch_warnings(action="ignore"), config_context(n_threads=1):
        for name, metric in metrics.items():
            y, *models = everyone[metric.prediction]
            first, second = (metric(y, each) for each in models)
            own = situation.truths.get(name, (first + second) / 2)
            truths[name] = (own, 0) if situation.are_equal else (first, first - second)
        for run in range(n_runs):
            columns, design = situation.source(generator, 1)
            for name, metric in metrics.items():
                y, a, b = columns[metric.prediction]
                options = design | {"n_resamples": n_resamples, "random_state": run}
                options |= {"labels": [0, 1]} if name == "log_loss" else {}
                interval = confidence_interval(name, y, a, **options)
                test = compare_predictions(name, y, a, b, **options)
                pairs = zip((interval, test), truths[name], strict=True)
                wrong = [found.low > truth or found.high < truth for found, truth in pairs]
                is_tiny = test.pvalue < 0.001 and situation.are_equal
                outcomes[name].append([*wrong, interval.caveats != (), test.caveats != (), is_tiny])
    tables = {name: np.array(rows) for name, rows in outcomes.items()}
    return {
        name: Rates(
            x[:, :2].mean(0), (x[:, :2] & ~x[:, 2:4]).mean(0), x[:, 2:4].mean(0), x[:, 4].mean()
        )
        for name, x in tables.items()
    }


class Memoriser(ClassifierMixin, BaseEstimator):
    """One nearest neighbour on a single column: as unstable as a learner can be."""

    def __init__(self, column: int = 0) -> None:
        self.column = column

    def fit(self, X: np.ndarray, y: np.ndarray) -> "Memoriser":
        self.seen_, self.y_, self.classes_ = X[:, self.column], y, np.array([0, 1])
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.y_[abs(X[:, self.column, None] - self.seen_).argmin(axis=1)]


def on_noise(n_candidates: int, run: int) -> bool:
    """Say whether a comparison tells learners apart that each see their own column of noise."""
    generator = np.random.default_rng(run)
    X, y = generator.normal(size=(200, n_candidates)), generator.integers(2, size=200)
    if n_candidates == 2:
        models = {"a": Memoriser(0), "b": Memoriser(1)}
        found = compare_estimators(models, X, y, scoring="accuracy", random_state=run)
    else:
        grid = {"column": range(n_candidates)}
        search = GridSearchCV(Memoriser(), grid, scoring="skevalopt_accuracy", refit=False)
        found = compare_candidates(search.fit(X, y), X, y)
    return len(found.tied_with_best) < n_candidates


def thresholds_hold(n_runs: int, **target: float) -> float:
    """Return how often a threshold from 1,000 rows meets its target on the population."""
    generator, held = np.random.default_rng(0), 0
    for _ in range(n_runs):
        scores = generator.random(1000)
        try:
            cut = threshold_for(generator.random(1000) < scores, scores, **target).threshold
        except ValueError:  # Finding no threshold counts as a miss.
            continue
        truth = {"precision": (1 + cut) / 2, "recall": 1 - cut**2}
        held += all(truth[name] >= level for name, level in target.items())
    return held / n_runs


def table(situations: list[Situation], n_runs: int) -> Iterator[str]:
    """Yield the worst rates of each family, and then each cell that breaks the promise."""
    yield "| Situation | Cells | Wrong, no caveat | Wrong | Has a caveat | p < 0.001 |"
    yield "| --- | ---: | ---: | ---: | ---: | ---: |"
    situations = sorted(situations, key=lambda x: [y.family for y in situations].index(x.family))
    results = Parallel(-1, return_as="generator")(delayed(rates)(x, n_runs) for x in situations)
    broken = []
    for family, own in groupby(zip(situations, results, strict=True), lambda x: x[0].family):
        cells = [(each, name, found) for each, table in own for name, found in table.items()]
        wrong, silent, caveats, tiny = map(np.array, zip(*(x[2] for x in cells), strict=True))
        yield (
            f"| {family} | {wrong.size} | {silent.max():.1%} | {wrong.max():.1%} "
            f"| {caveats.min():.0%} to {caveats.max():.0%} | {tiny.mean():.2%} |"
        )
        broken += [
            f"{family}, {x.name}, {name}: {r}" for x, name, r in cells if r.breaks_promise(x)
        ]
    yield from ("\nPast the promise: " + line for line in broken)


def main(n_runs: str = "2000", *words: str) -> None:
    """Print the table."""
    chosen = [x for x in SITUATIONS if not words or any(word in x.family for word in words)]
    for line in table(chosen, int(n_runs)):
        print(line, flush=True)
    if words and "others" not in words:
        return
    for name, count, runs in ("estimators", 2, int(n_runs)), ("candidates", 50, int(n_runs) // 5):
        found = Parallel(-1)(delayed(on_noise)(count, run) for run in range(runs))
        print(f"\ncompare_{name}, {count} on noise, {runs} runs: rejects {np.mean(found):.1%}")
    for name in ("precision", "recall"):
        print(f"threshold_for, {name} 0.8: holds {thresholds_hold(int(n_runs), **{name: 0.8}):.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
