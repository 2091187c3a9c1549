"""Numeric bins as segments."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from skevalopt.offline import evaluate
from skevalopt.offline._measure import roundest_number

OPTIONS = {"label": "y", "scores": "a", "metrics": "roc_auc", "confidence_level": None}


def sizes(log, *slices, **options):
    rows = evaluate(log, **OPTIONS, slices=slices, **options).to_dicts()[1:]
    return {", ".join(map(str, row["segment"].values())): row["n"] for row in rows}


def test_given_edges_equal_pandas_in_their_own_order(make_log, tmp_path):
    log = make_log(3000)
    log["age"] = np.where(log.day == 3, np.nan, 3 * log.day - 5)
    log.to_csv(tmp_path / "log.csv", index=False, na_rep="NA")
    rows = evaluate(tmp_path / "log.csv", **OPTIONS, by="age:-2/10/100.5").to_dicts()[1:]
    names = ["below -2", "-2 to below 10", "10 to below 100.5", "100.5 or more", None]
    assert [row["segment"] for row in rows] == [{"age:-2/10/100.5": name} for name in names]
    bins = pd.cut(log.age, [-np.inf, -2, 10, 100.5, np.inf], right=False)
    for row, (_, own) in zip(rows, log.groupby(bins, dropna=False, observed=True), strict=True):
        assert (row["n"], row["estimate"]) == (len(own), pytest.approx(roc_auc_score(own.y, own.a)))


@pytest.mark.parametrize(("word", "count"), [("quartile", 4), ("Decile", 10)])
def test_quantiles_are_even_in_any_order_on_disk_and_with_counts(make_log, word, count):
    log = make_log(5000).assign(n=lambda x: 1 + x.day % 3)
    found = sizes(log, f"amount:{word}")
    assert len(found) == count and all(abs(n - 5000 / count) <= 21 for n in found.values())
    assert list(sizes(log[::-1], f"amount:{word}", memory_limit="200kB").items()) == list(
        found.items()
    )
    assert sizes(log, f"w:{word}", count="n") == sizes(
        log.loc[log.index.repeat(log.n)], f"w:{word}"
    )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0] * 80 + [3, 4] * 10, {"below 1": 80, "1 or more": 20}),
        ([1] * 10 + [5] * 90, {"below 5": 10, "5 or more": 90}),
        ([1] * 10 + [2] * 80 + [3] * 10, {"below 2": 10, "2 to below 3": 80, "3 or more": 10}),
        ([7] * 100, {"all values": 100}),
        ([np.nan] * 100, {"None": 100}),
    ],
)
def test_equal_values_stay_together(make_log, values, expected):
    found = sizes(make_log(100).assign(x=values), "x:quartile")
    assert list(found.values()) == list(expected.values())
    assert len(found) == 2 or list(found) == list(expected)


def test_crossed_with_names_and_hidden_when_small(make_log):
    log = make_log(2000)
    found = sizes(log, "region,day:10/38", min_rows=20)
    expected = log.groupby(["region", np.digitize(log.day, [10, 38])]).size()
    assert list(found.values()) == expected[expected >= 20].tolist()
    report = evaluate(log, **OPTIONS, by=["day:10/38", "region"], min_rows=20)
    assert report.n_hidden_segments == (expected < 20).sum() > 0


def test_a_float32_at_an_edge_is_in_the_bin_that_begins_there(make_log):
    log = make_log(100).assign(x=np.repeat(np.float32([0.6, 0.7]), 50))
    assert sizes(log, "x:0.7") == {"below 0.7": 50, "0.7 or more": 50}


@given(*[st.floats(allow_nan=False, allow_infinity=False)] * 2)
def test_a_round_edge_lies_between_its_neighbours(a, b):
    low, high = sorted([a, b])
    assert low == high or low < roundest_number(low, high) <= high


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "day:30/10"}, "that rise"),
        ({"by": "day:quarters"}, "no period and no bins.*'quartile'"),
        ({"by": "kind:decile"}, "'kind', row 0: .* is not a plain number"),
        ({"groups": "day:decile"}, "no groups or lists"),
    ],
)
def test_bad_bins(make_log, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(make_log(50), **OPTIONS, **options)
