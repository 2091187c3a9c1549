import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from skevalopt.stats import bayesian_cv_test, cv_ttest, ftest_5x2cv, ttest_5x2cv
from skevalopt.stats._pvalues import holm

ALTERNATIVES = ["two-sided", "greater", "less"]
A, B = np.random.default_rng(0).normal([[0.82], [0.8]], 0.02, (2, 10))
SIZES = {"n_train": 90, "n_test": 10}


@pytest.mark.parametrize("alternative", ALTERNATIVES)
def test_uncorrected_tests_match_scipy(alternative):
    for other, theirs in [
        (B, stats.ttest_rel(A, B, alternative=alternative)),
        (0.81, stats.ttest_1samp(A, 0.81, alternative=alternative)),
    ]:
        ours = cv_ttest(A, other, alternative=alternative, confidence_level=0.9)
        assert (ours.statistic, ours.pvalue) == pytest.approx(tuple(theirs))
        assert (ours.low, ours.high) == pytest.approx(tuple(theirs.confidence_interval(0.9)))


def test_correction_follows_nadeau_and_bengio():
    statistic = (A - B).mean() / np.sqrt((1 / 10 + 1 / 9) * (A - B).var(ddof=1))
    result = cv_ttest(A, B, **SIZES)
    assert result.statistic == pytest.approx(statistic)
    assert result.pvalue == pytest.approx(2 * stats.t.sf(abs(statistic), 9))


@pytest.mark.parametrize("shape", [(10,), (5, 2)])
def test_5x2cv_formulas(shape):
    gaps = (A - B).reshape(5, 2)
    squares = ((gaps - gaps.mean(axis=1, keepdims=True)) ** 2).sum(axis=1)
    t, f = gaps[0, 0] / np.sqrt(squares.mean()), (gaps**2).sum() / (2 * squares.sum())
    for test, expected in [
        (ttest_5x2cv, (t, 2 * stats.t.sf(abs(t), 5))),
        (ftest_5x2cv, (f, stats.f.sf(f, 10, 5))),
    ]:
        result = test(A.reshape(shape), B.reshape(shape))
        assert (result.statistic, result.pvalue) == pytest.approx(expected)
        assert result.estimate == pytest.approx(gaps.mean())
        for end in (result.low, result.high):
            assert test(A - end, B).pvalue == pytest.approx(0.05)


def test_bayesian_probabilities():
    posterior = stats.t(9, (A - B).mean(), np.sqrt((1 / 10 + 1 / 9) * (A - B).var(ddof=1)))
    result = bayesian_cv_test(A, B, rope=0.01, **SIZES)
    assert result.p_better == pytest.approx(posterior.sf(0.01))
    assert result.p_worse == pytest.approx(posterior.cdf(-0.01))
    assert result.p_equivalent == pytest.approx(posterior.cdf(0.01) - posterior.cdf(-0.01))
    assert (result.low, result.high) == pytest.approx(posterior.interval(0.95))
    losses = bayesian_cv_test(A, B, rope=0.01, greater_is_better=False, **SIZES)
    assert losses.p_worse == result.p_better


@pytest.mark.parametrize("twin", [A, A + 0.7 - 0.7])
def test_identical_scores_give_p_of_one(twin):
    for alternative in ALTERNATIVES:
        assert cv_ttest(A, twin, alternative=alternative, **SIZES).pvalue == 1
        assert ttest_5x2cv(A, twin, alternative=alternative).pvalue == 1
    assert ftest_5x2cv(A, twin).pvalue == 1
    assert bayesian_cv_test(A, twin, rope=0, **SIZES).p_equivalent == 1


@pytest.mark.parametrize("test", [cv_ttest, ttest_5x2cv, ftest_5x2cv])
def test_constant_difference_warns(test):
    with pytest.warns(UserWarning, match="does not vary"):
        result = test(A + 0.3, A)
    assert (result.statistic, result.pvalue) == (np.inf, 0)
    assert result.estimate == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cv_ttest([1], [2]), "two or more splits"),
        (lambda: cv_ttest(A, B[:5]), "scores_b has length 5"),
        (lambda: cv_ttest([1, np.nan], [1, 2]), "scores_a contains NaN"),
        (lambda: cv_ttest(A, np.nan), "scores_b"),
        (lambda: cv_ttest(A, B, n_train=9), "both"),
        (lambda: cv_ttest(A, B, alternative="bigger"), "two-sided"),
        (lambda: ttest_5x2cv(A.reshape(2, 5), B), "five repeats"),
        (lambda: bayesian_cv_test(A, B, rope=-1, **SIZES), "rope"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_print_names_the_model_ahead():
    scores = pd.Series(A + 0.1, name="forest"), pd.Series(B, name="tree")
    result = cv_ttest(*scores)
    assert "forest is ahead of tree" in repr(result)
    assert "tree is ahead of forest" in repr(cv_ttest(*scores, greater_is_better=False))
    assert pickle.loads(pickle.dumps(result)) == result


def test_holm_matches_statsmodels():
    pvalues = np.random.default_rng(1).random(12) ** 3
    np.testing.assert_allclose(holm(pvalues), multipletests(pvalues, method="holm")[1])
