"""The shortcuts of the areas: blocks without ties, blocks of one bucket, and few rows."""

import numpy as np
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu

from skevalopt.metrics import ThresholdSweep, average_precision_score, roc_auc_score


@given(
    n_rows=st.sampled_from([2, 511, 512, 513, 1025, 16_384, 16_385, 40_000]),
    ties=st.lists(st.sampled_from([0, 510, 511, 512, 1023, 1024]), max_size=3),
    share_negative=st.sampled_from([0, 0.3, 1]),
    is_shuffled=st.booleans(),
    seed=st.integers(0, 99),
)
def test_areas_with_ties_at_the_ends_of_blocks(n_rows, ties, share_negative, is_shuffled, seed):
    rng = np.random.default_rng(seed)
    scores = np.sort(rng.random(n_rows))[::-1] - share_negative
    y = rng.permutation(n_rows) % 3 == 0
    for place in ties:
        if place + 1 < n_rows:
            scores[place + 1] = scores[place]
    scores = rng.permutation(scores) if is_shuffled else scores
    pairs = mannwhitneyu(scores[y], scores[~y], method="asymptotic").statistic
    assert roc_auc_score(y, scores) == pairs / (y.sum() * (~y).sum())
    assert ThresholdSweep.from_scores(y, scores).roc_auc() == roc_auc_score(y, scores)
    expected = sklearn.metrics.average_precision_score(y, scores)
    assert average_precision_score(y, scores) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("fault", [np.nan, -1.0, np.inf])
def test_a_bad_weight_in_a_late_chunk_is_found(fault):
    y, weights = np.arange(600_000) % 2, np.ones(600_000)
    weights[599_000] = fault
    with pytest.raises(ValueError, match="sample_weight .* row 599000"):
        roc_auc_score(y, y, sample_weight=weights)
