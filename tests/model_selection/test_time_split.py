import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit, cross_val_score

from skevalopt.model_selection import (
    GridSearchCV,
    TimeSplit,
    compare_candidates,
    compare_estimators,
)

ORDER = np.random.default_rng(0).permutation(100)
DAYS = pd.Series(pd.Timestamp("2026-03-01") + pd.to_timedelta(ORDER, "D"))


def as_lists(splits, values=range(100)):
    return [[[values[row] for row in rows] for rows in split] for split in splits]


@pytest.mark.parametrize(
    "options", [{}, {"gap": 3}, {"gap": 2, "test_size": 7, "max_train_size": 20}]
)
@pytest.mark.parametrize(
    ("times", "length"),
    [
        (ORDER.astype(np.uint8), int),
        (ORDER / 2, lambda n: n / 2),
        (DAYS, "{}D".format),
        (DAYS.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"), lambda n: f"{24 * n}h"),
        (DAYS.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin").tolist(), timedelta),
        (DAYS.dt.date, lambda n: pd.Timedelta(days=n)),
        (DAYS.dt.to_period("D"), "{}D".format),
        (DAYS.astype(str), lambda n: np.timedelta64(n, "D")),
        (pl.Series(DAYS.to_numpy()).dt.replace_time_zone("UTC"), "{}d".format),
    ],
)
def test_one_row_a_day_gives_scikit_learns_splits(times, length, options):
    splitter = pickle.loads(
        pickle.dumps(TimeSplit(4, **{k: length(x) for k, x in options.items()}))
    )
    expected = as_lists(TimeSeriesSplit(4, **options).split(ORDER))
    assert as_lists(splitter.split(ORDER, groups=times), ORDER) == expected


@given(st.lists(st.integers(0, 12), min_size=1, max_size=60), st.integers(1, 5))
def test_equal_times_stay_together_and_no_period_is_empty(times, n_splits):
    splits = TimeSplit(n_splits).split(times, groups=times)
    if len(set(times)) <= n_splits:
        with pytest.raises(ValueError, match="distinct times"):
            next(splits)
        return
    splits = as_lists(splits, times)
    assert len(splits) == n_splits
    assert splits[0][0] + [time for _, test in splits for time in test] == sorted(times)
    assert all(max(train) < min(test) for train, test in splits)


@pytest.mark.parametrize(
    ("options", "times", "message"),
    [
        ({"gap": "1M"}, DAYS, "Months differ"),
        ({"gap": -1}, ORDER, "gap must be"),
        ({"test_size": 0}, ORDER, "test_size must be"),
        ({"gap": 7}, DAYS, "such as '7D'"),
        ({"gap": "7D"}, ORDER, "a number in their unit"),
        ({"gap": "90D"}, DAYS, "No rows are left"),
        ({"test_size": "1h"}, DAYS, "has no rows"),
        ({}, None, "groups is None"),
        ({}, DAYS[:9], "length 9"),
        ({}, DAYS.where(ORDER != 3), "no time for row"),
        ({}, ["03/04/2026"] * 100, "2026-03-14"),
    ],
)
def test_bad_input(options, times, message):
    with pytest.raises(ValueError, match=message):
        list(TimeSplit(**options).split(ORDER, groups=times))


@pytest.mark.parametrize("options", [{}, {"gap": 12, "max_train_size": 10}])
def test_tests_and_intervals_are_those_of_the_sorted_rows(options):
    rng, found = np.random.default_rng(0), []
    X, y = rng.normal(size=(100, 2)), rng.normal(size=100) + np.arange(100) / 30
    for rows, cv in (
        (ORDER, TimeSplit(7, **options)),
        (np.arange(100), TimeSeriesSplit(7, **options)),
    ):
        data, groups = (X[rows], y[rows]), rows if isinstance(cv, TimeSplit) else None
        rivals = {"ridge": Ridge(), "mean": DummyRegressor()}
        search = GridSearchCV(Ridge(), {"alpha": [1, 99]}, cv=cv).fit(*data, groups=groups)
        results = [
            compare_estimators(rivals, *data, cv=cv, groups=groups),
            compare_candidates(search, *data, groups=groups),
        ]
        assert all(each.pairwise.method.startswith("Diebold") for each in results)
        score = search.corrected_score(random_state=0)
        found.append([*(each.pairwise.tests[0].pvalue for each in results), score.low, score.high])
    assert_allclose(*found)


def test_it_requests_the_times_under_routing():
    with config_context(enable_metadata_routing=True):
        scores = cross_val_score(
            Ridge(), ORDER[:, None], ORDER, cv=TimeSplit(), params={"groups": DAYS}
        )
    assert scores.min() > 0.99


BERLIN = pd.date_range("2026-03-20", "2026-11-01", tz="Europe/Berlin")


@pytest.mark.parametrize(
    "as_given",
    [
        lambda x: x,
        pd.Series,
        lambda x: pl.Series(pd.Series(x)),
        lambda x: pa.array(pd.Series(x)),
        lambda x: list(x.to_pydatetime()),
        lambda x: [each.isoformat() for each in x],
    ],
)
def test_days_are_those_of_the_local_calendar(as_given):
    cv, rows = (
        TimeSplit(220, gap="2D", test_size="1D", max_train_size=pd.Timedelta(days=3)),
        np.arange(227),
    )
    found = [(list(a), list(b)) for a, b in cv.split(rows, groups=as_given(BERLIN))]
    assert found == [([day - 5, day - 4, day - 3], [day]) for day in range(7, 227)]


def test_hours_stay_hours_over_a_clock_change():
    hours = pd.date_range("2026-10-20", "2026-10-25 23:00", freq="h", tz="Europe/Berlin")
    for size, count in ("24h", 24), ("1D", 25):
        ((train, test),) = TimeSplit(1, test_size=size, gap="3h").split(hours, groups=hours)
        assert (len(test), test[0] - train[-1]) == (count, 4)


@pytest.mark.parametrize("size", [np.timedelta64(3, "M"), "3mo"])
@pytest.mark.parametrize("step", ["D", "ME", "MS"])
def test_months_are_those_of_the_calendar(size, step):
    days = pd.date_range("2025-01-01", "2026-06-30", freq=step)
    cv = TimeSplit(2, test_size=size, gap="1mo", max_train_size="1Y")
    months = [
        [sorted(set(days[x].strftime("%y%m"))) for x in own] for own in cv.split(days, groups=days)
    ]
    assert [test for _, test in months] == [["2601", "2602", "2603"], ["2604", "2605", "2606"]]
    assert [(train[0], train[-1]) for train, _ in months] == [("2501", "2511"), ("2503", "2602")]
