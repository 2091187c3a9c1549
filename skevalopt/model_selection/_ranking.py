"""From scores on shared splits to a ranked table."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from skevalopt._base.arrays import Floats
from skevalopt._base.tables import Tabular, format_table
from skevalopt.model_selection._rows import Split
from skevalopt.stats import HypothesisTest, PairwiseTests, holm_adjusted, mean_difference, wald_test


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ModelComparison(Tabular):
    """Models ranked by their mean score on the same splits. All attributes list the best first.

    Attributes
    ----------
    names : tuple of str
        The models.
    scores : ndarray of shape (n_models, n_splits)
        Their scores, in the scorer's sign.
    low, high : ndarray of shape (n_models,)
        The corrected t interval of each mean score, which can pass the end of the metric's range.
        Judge differences by `pairwise`, not by the overlap of these.
    pairwise : PairwiseTests
        The tests, with Holm-adjusted p-values.
    confidence_level : float
        The level of the intervals; the tests use one minus it.
    params : tuple of dict or None
        The parameters of each candidate of a search.
    """

    names: tuple[str, ...]
    scores: Floats
    low: Floats
    high: Floats
    pairwise: PairwiseTests
    confidence_level: float
    params: tuple[dict[str, Any], ...] | None = None

    @property
    def best(self) -> str:
        """The model with the highest mean score."""
        return self.names[0]

    @property
    def tied_with_best(self) -> tuple[str, ...]:
        """The best model and those that cannot be told from it."""
        return tuple(row["model"] for row in self.to_dicts() if row["tied_with_best"])

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return one dict a model; `difference` and the adjusted `pvalue` are against the best."""
        means = self.scores.mean(axis=1)
        ranks = 1 + np.searchsorted(-means, -means)
        pairs = self.pairwise.to_dicts()
        pvalues = {row["second"]: row["pvalue"] for row in pairs if row["first"] == self.best}
        pvalues[self.best] = 1.0
        return [
            {
                "rank": int(ranks[row]),
                "model": name,
                "score": float(means[row]),
                "low": float(self.low[row]),
                "high": float(self.high[row]),
                "difference": float(means[row] - means[0]),
                "pvalue": pvalues.get(name, math.nan),
                "tied_with_best": pvalues.get(name, math.nan) >= 1 - self.confidence_level,
            }
            | ({} if self.params is None else {"params": self.params[row]})
            for row, name in enumerate(self.names)
        ]

    def __repr__(self) -> str:
        rows = [{key: row[key] for key in row if key != "params"} for row in self.to_dicts()]
        return (
            f"{self.pairwise.method}, against the best; {self.scores.shape[1]} splits, "
            f"{100 * self.confidence_level:g}% intervals\n{format_table(rows)}"
        )


def rank_models(
    names: Sequence[str],
    scores: Floats,
    test: Callable[[Floats, Floats], HypothesisTest],
    *,
    overlap: float,
    confidence_level: float,
    params: Sequence[dict[str, Any]] | None = None,
) -> ModelComparison:
    """Rank models and test all pairs or, for a search's `params`, each against the best.

    Models with a score that is not finite come last and are not tested.
    """
    scores = np.where(np.isfinite(scores), scores, np.nan)
    order = np.argsort(-scores.mean(axis=1), kind="stable")
    names, scores = [names[index] for index in order], scores[order]
    n_scored = int(np.isfinite(scores).all(axis=1).sum())
    pairs: Iterable[tuple[int, int]] = combinations(range(n_scored), 2)
    if params is not None:
        pairs = ((0, other) for other in range(1, n_scored))
    tests = [replace(test(scores[a], scores[b]), names=(names[a], names[b])) for a, b in pairs]
    low, high = np.full((2, len(names)), np.nan)
    for row, values in enumerate(scores[:n_scored]):
        interval = wald_test(
            *mean_difference(values, np.zeros_like(values), overlap),
            df=len(values) - 1,
            alternative="two-sided",
            confidence_level=confidence_level,
        )
        low[row], high[row] = interval["low"], interval["high"]
    return ModelComparison(
        names=tuple(names),
        scores=scores,
        low=low,
        high=high,
        pairwise=holm_adjusted(tests[0].method if tests else "No test", names, tests),
        confidence_level=confidence_level,
        params=None if params is None else tuple(params[index] for index in order),
    )


def overlap_of(splits: Sequence[Split], name: str) -> float:
    """Return n_test / n_train, refusing splits for which the corrected t-test does not hold."""
    if len(splits) < 2:
        fault = "gives fewer than two splits"
    elif any(len(np.unique(np.r_[train, test])) < len(train) + len(test) for train, test in splits):
        fault = "uses a row twice within a split, as the bootstrap does"
    elif all(len(test) < 2 for _, test in splits):
        fault = "tests on single rows, as leave-one-out does"
    elif all(np.max(train) < np.min(test) for train, test in splits):
        raise ValueError(
            f"{name} always tests on later rows, as a time-series split does, so the corrected "
            "t-test does not hold, and shuffled folds would leak the future. Predict each later "
            "period from the earlier ones, and pass the predictions to compare_predictions, with "
            "blocks of time as groups."
        )
    elif len({np.sort(test).tobytes() for _, test in splits}) == 1:
        fault = "always tests on the same rows"
    else:
        return sum(len(test) for _, test in splits) / sum(len(train) for train, _ in splits)
    raise ValueError(
        f"{name} {fault}, so the corrected t-test does not hold. Use k-fold, repeated k-fold or "
        "ShuffleSplit, or compare predictions on a test set with compare_predictions."
    )
