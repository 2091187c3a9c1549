"""Multiple comparisons with the best: which candidates of a search are really behind the leader.

Only one mistake matters, that of putting the truly best candidate behind. So a candidate's p-value
is adjusted for its own rivals, and not for all pairs. Neighbours on a grid rise and fall together,
and count as fewer rivals than they are.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import betainc

from skevalopt._base.arrays import Floats
from skevalopt._base.randomness import stream
from skevalopt.stats import HypothesisTest, held_out_variance, wald_test

_DIRECTIONS, _MOST_RIVALS = 4000, 100  # simulated; further rivals count as these do


def effective_rivals(noise: Floats, alpha: float) -> Floats:
    """Return for each candidate how many independent rivals would beat it as often by chance.

    `noise` has a row for each candidate, best first, of independent draws of its score's error.
    Normal errors are as likely along one direction as along any other, so random directions give
    the null distribution of the largest t statistic, with variances that are estimated as they are.
    """
    count, size = noise.shape
    if count < 3 or size < 2:
        return np.full(count, count - 1.0)
    directions = stream(0).standard_normal((size, _DIRECTIONS))
    along = noise @ (directions / np.linalg.norm(directions, axis=0))
    top, rivals = slice(_MOST_RIVALS + 1), np.empty(count)
    for own in range(count):
        lengths = np.linalg.norm(noise[top] - noise[own], axis=1)
        scales = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
        cosine = np.quantile(((along[top] - along[own]) * scales[:, None]).max(axis=0), 1 - alpha)
        tail = betainc((size - 1) / 2, 0.5, max(1 - cosine**2, 0)) / 2
        rivals[own] = alpha / max(tail, alpha / count)
    return np.clip(rivals * max((count - 1) / _MOST_RIVALS, 1), 1, count - 1)


def held_out_test(
    scores: Floats, by_block: Floats, n_parts: float, level: float
) -> Callable[[int, int], HypothesisTest]:
    """Return a test of two candidates, from their scores on the splits and on blocks of rows.

    The held-out rows would fill `n_parts` test sets.
    """
    n_splits, n_blocks = scores.shape[1], by_block.shape[1]

    def test(a: int, b: int) -> HypothesisTest:
        of_rows = (by_block[a] - by_block[b]).var(ddof=1) / n_blocks
        between = (scores[a] - scores[b]).var(ddof=1)
        found = held_out_variance(of_rows, n_blocks - 1, between, n_splits, n_parts)
        gap, rounding = (scores[a] - scores[b]).mean(), 1e-12 * abs(scores[a]).max()
        fields = wald_test(
            gap if abs(gap) > rounding else 0.0,
            math.sqrt(found.variance),
            df=found.df,
            alternative="two-sided",
            confidence_level=level,
        )
        fields |= {"effect": "mean score", "greater_is_better": True}
        return HypothesisTest(method="Paired t-test on held-out rows", **fields)

    return test
