"""Ranked lists and every threshold, beside the libraries of search teams."""

import warnings
from functools import cache
from typing import Any

import numpy as np
import pytrec_eval
import ranx
import sklearn.metrics
from harness import assert_close, cost, print_cost_header, print_header, race, selected

from skevalopt import metrics

N_LISTS, LENGTH = 100_000, 100
generator = np.random.default_rng(0)
GRADES = generator.choice(5, (N_LISTS, LENGTH), p=[0.5, 0.3, 0.13, 0.05, 0.02])
# trec_eval keeps scores as float32 and breaks ties by name, so these stay distinct there.
SCORES = (generator.normal(size=GRADES.shape) + GRADES / 2).argsort().argsort() / LENGTH
SCORES += generator.random(GRADES.shape) / (2 * LENGTH)
QUERIES = np.arange(N_LISTS).repeat(LENGTH)


@cache
def peers() -> dict[str, Any]:
    """Return NDCG@10 by each peer, whose input is built outside the timed part."""
    names = [f"d{i}" for i in range(LENGTH)]
    judged = {
        f"q{i}": {name: grade for name, grade in zip(names, row, strict=True) if grade}
        for i, row in enumerate(GRADES.tolist())
    }
    run = {f"q{i}": dict(zip(names, row, strict=True)) for i, row in enumerate(SCORES.tolist())}
    evaluator = pytrec_eval.RelevanceEvaluator(judged, {"ndcg_cut.10"})
    built = ranx.Qrels(judged), ranx.Run(run)
    return {
        "pytrec_eval": lambda: np.mean(
            [x["ndcg_cut_10"] for x in evaluator.evaluate(run).values()]
        ),
        "ranx": lambda: ranx.evaluate(*built, "ndcg@10"),
    }


def race_lists(work: str, order: Any, ids: Any, target: float | None, more: Any = None) -> None:
    if selected(work):
        grades, scores, queries = GRADES.ravel()[order], SCORES.ravel()[order], ids[order]
        race(
            work,
            lambda: metrics.grouped_ndcg(grades, scores, groups=queries, k=10),
            {name: (job, target) for name, job in peers().items()} | (more or {}),
        )


def by_matrix() -> float:
    return sklearn.metrics.ndcg_score(GRADES, SCORES, k=10, ignore_ties=True)


def cost_of_thresholds() -> None:
    y = generator.random(1_000_000) < 0.3
    scores = generator.normal(size=len(y)) + y

    def check(curve: Any) -> None:
        precision, recall, thresholds = sklearn.metrics.precision_recall_curve(y, scores)
        expected = 2 * precision * recall / np.maximum(precision + recall, 1e-300)
        assert_close(curve, (expected[-2::-1], thresholds[::-1]))

    cost(
        "`metric_at_thresholds` with F1, 1e6 distinct scores",
        lambda: metrics.metric_at_thresholds(y, scores, metrics.f1_score),
        "`roc_curve`",
        lambda: metrics.roc_curve(y, scores),
        3,
        check,
    )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "unsafe cast")  # From ranx's compiler.
    print_header("Ranked lists")
    shuffled = generator.permutation(QUERIES.size)
    race_lists("NDCG@10, rows adjacent", ..., QUERIES, 50, {"scikit-learn": (by_matrix, 8)})
    race_lists("NDCG@10, rows shuffled", shuffled, QUERIES, 12)
    race_lists(
        "NDCG@10, shuffled, 63-bit ids",
        shuffled,
        generator.integers(2**63, size=N_LISTS)[QUERIES],
        None,
    )
    race(
        "`ndcg_score`, k=10",
        lambda: metrics.ndcg_score(GRADES, SCORES, k=10),
        {"scikit-learn": (by_matrix, None)},
    )
    print_cost_header()
    cost_of_thresholds()
