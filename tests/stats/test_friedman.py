import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from skevalopt.stats import friedman_test

RANKS = [[1, 2, 3], [1, 2.5, 2.5], [1, 2, 3], [1, 2, 3]]
SCORES = np.random.default_rng(0).normal([0, 0.5, 1, 2], size=(12, 4))


def test_published_values():
    result = friedman_test(RANKS, greater_is_better=False, tie_correction=False)
    np.testing.assert_allclose(result.mean_ranks, [1, 2.125, 2.875])
    assert result.statistic == 7.125
    assert result.f_statistic == pytest.approx(24.429, abs=5e-4)
    assert result.f_pvalue == pytest.approx(stats.f.sf(result.f_statistic, 2, 6))
    assert result.critical_difference() == pytest.approx(1.657, abs=5e-4)
    assert [row["significant"] for row in result.nemenyi().to_dicts()] == [False, True, False]
    assert friedman_test(RANKS).statistic == pytest.approx(7.6)


@pytest.mark.parametrize("table", [SCORES, SCORES.round()])
def test_matches_scipy(table):
    result = friedman_test(table)
    assert (result.statistic, result.pvalue) == pytest.approx(stats.friedmanchisquare(*table.T))


def test_nemenyi_agrees_with_the_critical_difference():
    result = friedman_test(SCORES)
    test = result.nemenyi().tests[2]
    assert result.critical_difference(test.pvalue) == pytest.approx(abs(test.estimate))


def test_wilcoxon_holm():
    pairs = list(combinations(range(4), 2))
    raw = [stats.wilcoxon(SCORES[:, a], SCORES[:, b]).pvalue for a, b in pairs]
    result = friedman_test(SCORES).wilcoxon_holm()
    expected = multipletests(raw, method="holm")[1]
    np.testing.assert_allclose([result.pvalues[b, a] for a, b in pairs], expected)
    test, gaps = result.tests[0], SCORES[:, 0] - SCORES[:, 1]
    assert stats.wilcoxon(gaps - test.estimate).pvalue == pytest.approx(1)
    for end in (test.low - 1e-9, test.high + 1e-9):
        assert 0.025 < stats.wilcoxon(gaps - end).pvalue < 0.05


def test_identical_learners_give_p_of_one():
    result = friedman_test(np.tile(SCORES[:, :1], 3))
    assert result.pvalue == result.f_pvalue == 1
    assert (result.nemenyi().pvalues == 1).all()
    assert (result.wilcoxon_holm().pvalues == 1).all()


def test_complete_agreement_has_its_exact_probability():
    result = friedman_test([[1, 2, 3], [4, 5, 6]])
    assert (result.f_statistic, result.f_pvalue) == pytest.approx((np.inf, 1 / 6))


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_names_carry_through(container):
    result = friedman_test(container(dict(zip("wxyz", SCORES.T.copy(), strict=True))))
    result = pickle.loads(pickle.dumps(result))
    assert result.to_frame().model[0] == "z"
    assert result.nemenyi().to_dicts()[2]["ahead"] == "z"
    assert result.wilcoxon_holm().to_dicts()[2]["ahead"] == "z"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([[1, 2, 3]], "two data sets"),
        ([1, 2, 3], "two learners"),
        ({"a": [1, 2], "b": [1, np.nan]}, "'b' of scores contains NaN at row 1"),
        ({"a": [1, 2], "b": [1]}, "length"),
        (pd.DataFrame([[1, 2], [2, 1]], columns=["a", "a"]), "several columns"),
    ],
)
def test_bad_input(table, message):
    with pytest.raises(ValueError, match=message):
        friedman_test(table)
