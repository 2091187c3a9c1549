"""From scores on shared splits to a ranked table."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from skevalopt._base.arrays import Floats
from skevalopt._base.tables import Tabular, format_table
from skevalopt._base.warn import silenced
from skevalopt.model_selection._rows import Split
from skevalopt.stats import (
    HypothesisTest,
    PairwiseTests,
    describe_caveats,
    holm_adjusted,
    mean_difference,
    wald_test,
    warn_of,
)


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
        The corrected t interval of each mean score, within the metric's range.
        Judge differences by `pairwise`, not by the overlap of these.
    pairwise : PairwiseTests
        The tests, with Holm-adjusted p-values.
    confidence_level : float
        The level of the intervals; the tests use one minus it.
    params : tuple of dict or None
        The parameters of each candidate of a search.
    caveats : tuple of str
        Why the result may not hold its level on these data; empty if there is no such sign.
    """

    names: tuple[str, ...]
    scores: Floats
    low: Floats
    high: Floats
    pairwise: PairwiseTests
    confidence_level: float
    params: tuple[dict[str, Any], ...] | None = None
    caveats: tuple[str, ...] = ()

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
        ) + describe_caveats(self.caveats)


def rank_models(
    names: Sequence[str],
    scores: Floats,
    test: Callable[[Floats, Floats], HypothesisTest],
    *,
    caveats: tuple[str, ...],
    overlap: float,
    bounds: tuple[float, float],
    confidence_level: float,
    params: Sequence[dict[str, Any]] | None = None,
) -> ModelComparison:
    """Rank models and test all pairs or, for a search's `params`, each against the best.

    Models with a score that is not finite come last and are not tested. The best was picked by
    these scores, so its tests are adjusted as if all pairs had been tested.
    """
    scores = np.where(np.isfinite(scores), scores, np.nan)
    order = np.argsort(-scores.mean(axis=1), kind="stable")
    names, scores = [names[index] for index in order], scores[order]
    n_scored = int(np.isfinite(scores).all(axis=1).sum())
    pairs: Iterable[tuple[int, int]] = combinations(range(n_scored), 2)
    if params is not None:
        pairs = ((0, other) for other in range(1, n_scored))
    # A metric's range may be wider on these data than where it was looked up.
    lowest = bounds[0] if np.nanmin(scores) >= bounds[0] else -math.inf
    highest = bounds[1] if np.nanmax(scores) <= bounds[1] else math.inf

    def tested(a: int, b: int) -> HypothesisTest:
        with silenced():
            own = test(scores[a], scores[b])
        low, high = np.clip([own.low, own.high], lowest - highest, highest - lowest).tolist()
        changes: Any = {"names": (names[a], names[b]), "caveats": caveats + own.caveats}
        return replace(own, low=low, high=high, **changes)

    tests = [tested(*pair) for pair in pairs]
    n_untested = math.comb(n_scored, 2) - len(tests)
    pairwise = holm_adjusted(tests[0].method if tests else "No test", names, tests, n_untested)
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
        low=low.clip(lowest),
        high=high.clip(max=highest),
        pairwise=pairwise,
        caveats=warn_of(pairwise.caveats, "The comparison"),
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


def repeat_caveats(splits: Sequence[Split]) -> tuple[str, ...]:
    """The correction takes repeats for news, which they are not where a learner memorises rows."""
    n_rows = len(splits[0][0]) + len(splits[0][1])
    if sum(len(test) for _, test in splits) <= 1.5 * n_rows:
        return ()
    return (
        "Repeated splits overstate the evidence for unstable learners; use one pass of 10 folds.",
    )
