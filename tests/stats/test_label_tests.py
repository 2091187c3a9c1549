import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import cochrans_q, mcnemar
from statsmodels.stats.proportion import proportion_confint

from skevalopt.stats import binomial_test, cochran_q_test, mcnemar_test

METHODS = ["exact", "midp", "corrected", "chi2"]


def predictions(only_a, only_b, both=30):
    counts = [only_a, only_b, both]
    return np.ones(sum(counts), int), np.repeat([1, 0, 1], counts), np.repeat([0, 1, 1], counts)


@pytest.mark.parametrize(
    ("method", "pvalue"), list(zip(METHODS, [0.052479, 0.034690, 0.055009, 0.033006], strict=True))
)
def test_mcnemar_published_values(method, pvalue):
    data = predictions(6, 16)
    result = mcnemar_test(*data, method=method)
    assert result.pvalue == pytest.approx(pvalue, abs=5e-7)
    assert result.estimate == pytest.approx(-10 / 52)
    assert "b is ahead of a" in repr(result)
    assert mcnemar_test(*data, method=method, alternative="less").pvalue == result.pvalue / 2
    assert mcnemar_test(*data, method=method, alternative="greater").pvalue > 0.95


@pytest.mark.parametrize("counts", [(0, 5), (40, 25), (3, 4)])
@pytest.mark.parametrize("method", ["exact", "corrected", "chi2"])
def test_mcnemar_matches_statsmodels(counts, method):
    table = [[30, counts[0]], [counts[1], 0]]
    theirs = mcnemar(table, exact=method == "exact", correction=method == "corrected")
    ours = mcnemar_test(*predictions(*counts), method=method)
    assert (ours.statistic, ours.pvalue) == pytest.approx((theirs.statistic, theirs.pvalue))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("discordant", [0, 7])
def test_equal_models_give_p_of_one(method, discordant):
    result = mcnemar_test(*predictions(discordant, discordant), method=method)
    assert result.pvalue == pytest.approx(1)


def test_mcnemar_interval_covers():
    draws = np.random.default_rng(0).multinomial(80, [0.1, 0.04, 0.86], size=600)
    results = [mcnemar_test(*predictions(*counts)) for counts in draws]
    assert 0.94 <= np.mean([each.low <= 0.06 <= each.high for each in results]) <= 0.99


def test_binomial():
    y_true, y_pred = ["cat"] * 50, ["cat"] * 41 + ["dog"] * 9
    result = binomial_test(y_true, y_pred, error_rate=0.1, alternative="greater")
    assert (result.estimate, result.pvalue) == pytest.approx((0.18, stats.binom.sf(8, 50, 0.1)))
    result = binomial_test(y_true, y_pred, error_rate=0.1)
    assert (result.low, result.high) == pytest.approx(proportion_confint(9, 50, method="beta"))


def test_cochran_matches_statsmodels_and_keeps_names():
    hits = np.random.default_rng(0).random((90, 3)) < [0.6, 0.85, 0.7]
    table, y_true = pd.DataFrame(hits.astype(int), columns=["x", "y", "z"]), np.ones(90)
    theirs = cochrans_q(hits)
    for result in [
        cochran_q_test(y_true, table),
        cochran_q_test(y_true, table.x, table.y, table.z),
    ]:
        assert (result.statistic, result.pvalue) == pytest.approx((theirs.statistic, theirs.pvalue))
        assert result.to_dicts()[0]["model"] == result.pairwise.to_dicts()[0]["ahead"] == "y"
    assert cochran_q_test(y_true, table.x, table.x, table.x).pvalue == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mcnemar_test([0, 1], [0, 1], [0]), "y_pred_b has length 1"),
        (lambda: mcnemar_test([0, 1], [0, 1], [0, np.nan]), "y_pred_b"),
        (lambda: mcnemar_test([0, 1], [0.2, 0.9], [0, 1]), "y_pred_a"),
        (lambda: mcnemar_test([0, 1], ["0", "1"], [0, 1]), "y_pred_a"),
        (lambda: mcnemar_test([0, 1], [0, 1], [0, 1], method="z"), "midp"),
        (lambda: binomial_test([0, 1], [0, 1], error_rate=5), "error_rate"),
        (lambda: cochran_q_test([0, 1], [0, 1]), "two or more"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
