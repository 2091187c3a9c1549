"""Several slicings from one read, periods of time, and a threshold for each model."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import f1_score, roc_auc_score
from statsmodels.stats.multitest import multipletests

from skevalopt import evaluate

MODELS = {"label": "y", "scores": ["a", "b"], "baseline": "a", "metrics": ["roc_auc", "log_loss"]}
SLICES = ["region", ("region", "kind"), "ts:week", "kind"]
NAMES = {
    "hour": lambda ts: ts.dt.strftime("%Y-%m-%d %H:00"),
    "day": lambda ts: ts.dt.strftime("%Y-%m-%d"),
    "week": lambda ts: ts.dt.to_period("W").dt.start_time.dt.strftime("%Y-%m-%d"),
    "month": lambda ts: ts.dt.strftime("%Y-%m"),
    "quarter": lambda ts: ts.dt.year.astype(str) + "-Q" + ts.dt.quarter.astype(str),
    "year": lambda ts: ts.dt.strftime("%Y"),
}


@pytest.fixture(scope="module")
def log(make_log):
    log = make_log(4000)
    return log.assign(ts=pd.Timestamp("2026-02-20 13:00") + pd.to_timedelta(log.day, "D"))


def sizes(times, unit="day", **options):
    data = times
    if not isinstance(times, str):
        data = {"y": np.arange(len(times)) % 2, "a": np.full(len(times), 0.5), "ts": times}
    options |= {"slices": [f"ts:{unit}"], "metrics": "brier_score", "confidence_level": None}
    rows = evaluate(data, label="y", scores="a", **options).to_dicts()[1:]
    return {row["segment"][f"ts:{unit}"]: row["n"] for row in rows}


def test_each_slicing_equals_a_run_of_its_own(log):
    report = evaluate(log, **MODELS, by="day", slices=SLICES)
    runs = [evaluate(log, **MODELS, by=names).to_dicts() for names in ["day", *SLICES]]
    assert report.to_dicts() == runs[0][:4] + [row for run in runs for row in run[4:]]
    assert report.slices == (("day",), ("region",), ("region", "kind"), ("ts:week",), ("kind",))
    rows = report.to_frame().query("model == 'b' and metric == 'roc_auc' and region == 'NA'")
    own = log[(log.region == "NA") & (log.kind == "dog")]
    (row,) = rows[rows.kind == "dog"].to_dict("records")
    assert row["estimate"] == pytest.approx(roc_auc_score(own.y, own.b))
    assert (row["n"], row["n_positive"]) == (len(own), own.y.sum())


@pytest.mark.parametrize("engine", ["disk", "dask"])
def test_engines_agree(engine, log, assert_same, request):
    options = MODELS | {"slices": SLICES, "groups": "ts:day", "weight": "w", "min_rows": 60}
    if engine == "disk":
        report = evaluate(log, **options, memory_limit="400kB")
    else:  # Each slicing and each sort is a shuffle, which takes Dask a while.
        options |= {"slices": SLICES[1:3], "metrics": "log_loss"}
        report = evaluate(
            dd.from_pandas(log, 2), **options, client=request.getfixturevalue("client")
        )
    expected = evaluate(log, **options)
    assert_same(report, expected)
    assert report.n_hidden_segments == expected.n_hidden_segments > 0


def test_periods_as_clusters(log, assert_same):
    assert_same(evaluate(log, **MODELS, groups="ts:day"), evaluate(log, **MODELS, groups="day"))


def test_small_segments_are_hidden_and_counted(log):
    counts = log.groupby(["region", "kind"]).size()
    report = evaluate(log, **MODELS, slices=[("region", "kind")], min_rows=counts["NA", "dog"])
    shown = {tuple(row["segment"].values()) for row in report.to_dicts()[4:]}
    assert shown == set(counts.index[counts >= counts["NA", "dog"]])
    assert report.n_hidden_segments == 12 - len(shown)
    assert any(f"{12 - len(shown)} of 12 segments" in note for note in report.notes)
    none = evaluate(log, **MODELS, by="kind", min_rows=10**6)
    assert [row["n"] for row in none.to_dicts()] == [len(log)] * 4
    assert "hidden" in none.to_html() and "hidden" in repr(none) and "hidden" in none.to_markdown()


def test_pvalues_are_adjusted_and_outcomes_follow_the_metric(log):
    frame = evaluate(log, **MODELS, slices=SLICES).differences.to_frame()
    for metric, rows in frame.groupby("metric"):
        assert rows.pvalue_adjusted.iloc[0] == rows.pvalue.iloc[0]
        expected = multipletests(rows.pvalue[1:], method="holm")[1]
        np.testing.assert_allclose(rows.pvalue_adjusted[1:], expected)
        is_clear = rows.pvalue_adjusted < 0.05
        assert rows.outcome.tolist() == np.where(is_clear, "worse", "unclear").tolist()
        assert ((rows.estimate[is_clear] > 0) == (metric == "log_loss")).all()
    swapped = evaluate(log, **MODELS | {"baseline": "b"})
    assert [row["outcome"] for row in swapped.differences] == ["better", "better"]


@pytest.mark.parametrize("unit", NAMES)
@pytest.mark.parametrize("span", [4e6, 3e9])
def test_periods_equal_those_of_pandas(unit, span):
    seconds = np.random.default_rng(0).integers(-span, span, 300)
    times = pd.Series(pd.to_datetime(seconds, unit="s"))
    assert list(sizes(times, unit).items()) == list(
        NAMES[unit](times).value_counts().sort_index().items()
    )


def test_every_way_to_store_a_time_gives_the_same_days(tmp_path):
    utc = pd.Series(
        pd.to_datetime(["2026-02-28 23:30", "2026-03-01 00:00", "2026-03-01 23:59", None])
    )
    zoned = utc.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata")
    expected = {"2026-02-28": 1, "2026-03-01": 2, None: 1}
    for times in [
        utc,
        zoned.dt.tz_convert("UTC"),
        utc.astype("category"),
        pl.Series(utc),
        *(pa.array(utc).cast(pa.timestamp(unit)) for unit in ("s", "ms", "us", "ns")),
        pa.array(utc).cast(pa.date32()),
        pa.array(utc).cast(pa.date32()).cast(pa.date64()),
        ["2026-02-28", "2026-03-01", "2026-03-01", ""],
        [
            "2026-03-01T00:30+01:00",
            " 2026-03-01 00:00:00 UTC",
            "2026-03-01 23:59:00.123456789",
            "NA",
        ],
    ]:
        assert sizes(times) == expected
    frame = pd.DataFrame({"y": [0, 1, 0, 1], "a": 0.5, "ts": zoned})
    frame.to_csv(tmp_path / "log.csv")
    frame.to_parquet(tmp_path / "log.parquet")
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True, date_format="iso")
    for path in tmp_path.iterdir():
        assert sizes(str(path), timezone="UTC") == expected
    (folder := tmp_path / "parts" / "ts=2026-03-04").mkdir(parents=True)
    frame[["y", "a"]].to_parquet(folder / "part.parquet")
    assert sizes(str(folder.parent), "week") == {"2026-03-02": 4}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("01/03/2026", "row 1: '01/03/2026' may begin with the day or the month.*time_format"),
        ("March the first", "write it as 2026-03-01"),
        ("2026-02-30", "is no day"),
        ("1701011200123", "a number may count seconds"),
    ],
)
def test_other_spellings_of_a_date_are_named(value, cause):
    with pytest.raises(ValueError, match=cause):
        sizes(["2026-03-01", value])


def test_numbers_and_unknown_periods_are_refused(log):
    with pytest.raises(ValueError, match=r"type int64.*a number may count seconds"):
        sizes([1772323200, 1772323201])
    with pytest.raises(ValueError, match="'ts:daily' names no period"):
        evaluate(log, **MODELS, slices=["ts:daily"])
    with pytest.raises(ValueError, match="no column 'when'"):
        evaluate(log, **MODELS, slices=["when:day"])


def test_a_real_column_wins_over_the_notation(log, tmp_path, command):
    odd = log.assign(**{"ts:day": "real", "region,kind": "one", "at, local": log.ts})
    odd.to_csv(path := tmp_path / "log.csv")
    slices = "ts:day", "region,kind", "kind, region", "region,kind,ts:year", "at, local:year"
    found = command.json(path, "--label=y", "--score=a", *(f"--slice={x}" for x in slices))
    segments = [row["segment"] for row in found["results"]]
    for segment in [
        {"ts:day": "real"},
        {"region,kind": "one"},
        {"kind": "cat", "region": "NA"},
        {"region,kind": "one", "ts:year": "2026"},
        {"at, local:year": "2026"},
    ]:
        assert segment in segments


def test_a_threshold_for_each_model(log, tmp_path, command):
    report = evaluate(log, label="y", scores=["a", "b"], metrics="f1", threshold={"b": 0.3})
    expected = [f1_score(log.y, log.a >= 0.5), f1_score(log.y, log.b >= 0.3)]
    assert [row["estimate"] for row in report.to_dicts()] == pytest.approx(expected)
    assert "0.5 or more from 'a' and 0.3 or more from 'b'" in report.notes[0]
    log.to_parquet(path := tmp_path / "log.parquet")
    arguments = path, "--label=y", "--score=a", "--score=b", "--metric=f1"
    found = command.json(*arguments, "--threshold", "a=0.5", "--threshold", "0.3")
    assert found["results"] == report.to_dicts()
    assert "threshold names 'c'" in command.error(*arguments, "--threshold", "c=0.5")
