"""A column has one type in the whole log, and a cell that does not fit it is an error."""

import json
import sys
import zipfile
from datetime import datetime

import deltalake
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from skevalopt import evaluate
from skevalopt.metrics import accuracy_score, find_metric
from skevalopt.offline._storage import _memory


def rows_of(data, **options):
    if isinstance(data, dict):
        data = data | {"m": np.ones(len(next(iter(data.values()))))}
    return evaluate(data, measurements="m", confidence_level=None, **options).to_dicts()


def count(data, where=None, **options):
    return rows_of(data, where=where, **options)[0]["n"]


def segments(data, by, **options):
    return {row["segment"][by]: row["n"] for row in rows_of(data, by=by, **options)[1:]}


@pytest.fixture
def text(tmp_path):
    def write(header, *rows):
        (path := tmp_path / "log.csv").write_text(
            "\n".join([f"{header},m", *(f"{x},1" for x in rows)])
        )
        return path

    return write


@pytest.mark.parametrize("regions", [["APAC", "EU", "NA"], ["NA", "007", "EU"]])
def test_na_is_a_name_among_names_wherever_it_stands(regions, tmp_path):
    log = pd.DataFrame({"region": np.repeat(regions, 70_000), "m": 1})
    log.to_csv(tmp_path / "log.csv")
    log.to_parquet(tmp_path / "parts", partition_cols="region")
    for name, limit in ("log.csv", None), ("log.csv", "5MB"), ("parts", None):
        assert count(tmp_path / name, "region is not null", memory_limit=limit) == 210_000


def test_na_is_missing_among_numbers(text):
    assert count(text("a", "NA", 1, "", 2.5), "a is not null") == 2
    assert count(text("a,b", "NA,1", "NA,1"), "a < b or b = 1") == 2


@pytest.mark.parametrize("position", [0, 80_000])
def test_stray_text_is_named_with_its_row(position, text):
    rows = ["9,10"] * 80_001
    rows[position] = "?,10"
    for limit in None, "1MB":
        with pytest.raises(
            ValueError, match=rf"'\?' \(.*log.csv, column 'a', row {position + 1}\)"
        ):
            count(text("a,b", *rows), "a < b", memory_limit=limit)
    assert count(text("a,b", *rows), "try_cast(a as double) < b") == 80_000
    with pytest.raises(ValueError, match=f"where fails on .*log.csv, row {position + 1} "):
        count(text("a,b", *rows), "a::int < b")


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("greatest(a, b) = b", 2),
        ("least(a, b) = a", 2),
        ("coalesce(a, b) < b", 2),
        ("nullif(a, 2) < b", 1),
        ("if(a > 5, a, b) <= b", 2),
        ("case when a > 5 then a else b end <= b", 2),
        ("a // 2 = 4", 1),
        ("a || b = '910'", 1),
        ("a > '8'", 2),
    ],
)
def test_numbers_in_text_are_numbers_in_any_function(where, expected, text):
    assert count(text("a,b", "9,10", "2,10", "30,4"), where) == expected


def test_typed_text_stays_text(tmp_path):
    log = {"v": ["1.10", "2"], "w": ["1.1", "2"], "m": [1, 1]}
    pl.DataFrame(log).write_ndjson(path := tmp_path / "log.jsonl")
    assert count(log, "v = w") == count(path, "v = w") == 1
    assert count(log, "v > 1.05") == count(path, "v > 1.05") == 2


def test_long_ids_stay_apart(text):
    path = text("id", 1, 2**53, 2**53 + 1, 2**64 + 1)
    assert count(path, f"id = {2**53 + 1}") == count(path, f"id in (0, 2, 3, 4, 5, {2**53})") == 1
    assert count(path, "id % 2 = 1") == 3


def test_missing_values(text):
    log = {"clicks": [0, 1, 1], "views": [0, 1, 0], "c": ["é", "e\u0301", "e"]}
    assert count(log, "clicks / views > 0.5") == count(log, "c = 'é'") == 2
    assert count(log, "c = 'e\u0301'") == 2
    for where in "round(clicks / views) is null", "greatest(clicks / views, 0.5) = 0.5":
        assert count(log, where) == 1
    joined = {"join": {"t": {"id": [1, 2, 3], "y": [0, 0, 1]}}, "on": "id"}
    assert count(text("id,c", "1,", "2,FR", "3,DE"), "c <> 'DE' or y = 1", **joined) == 2


def test_lists_in_json_are_lists(tmp_path):
    log = {"tags": [["a", "b"], [], ["abc"]], "ns": [[], [9, 10], [2]], "m": [1, 1, 1]}
    pl.DataFrame(log).write_ndjson(path := tmp_path / "log.jsonl")
    for where in "len(tags) > 1", "list_contains(tags, 'a')", "tags[2] = 'b'", "list_max(ns) = 10":
        assert count(path, where) == count(log, where) == 1


def test_a_column_without_values_in_the_first_file(tmp_path):
    for name, region in ("0", np.nan), ("1", "EU"):
        pd.DataFrame({"region": [region], "m": 1}).to_parquet(tmp_path / f"{name}.parquet")
    assert count(tmp_path, "region = 'EU'") == 1


def test_row_groups_are_skipped_only_by_the_order_of_their_values(tmp_path):
    days = pd.date_range("2026-01-11", periods=30).drop(pd.date_range("2026-02-01", periods=9))
    days = days.append(pd.date_range("2026-02-10", periods=5)).strftime("%d%m%Y").astype(int)
    pq.write_table(pa.table({"day": days, "m": np.ones(26)}), path := tmp_path / "log.parquet")
    assert count(path, "day >= '2026-02-01'", time_format="%d%m%Y") == 5
    pq.write_table(pa.table({"s.a": [5, 6], "s": [{"a": 0}, {"a": 1}], "m": [1, 1]}), path)
    assert count(path, '"s.a" > 4') == 2


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("America/Vancouver", "2026-12-10"),
        ("America/New_York", "2050-07-01"),
        ("Asia/Kathmandu", "2026-01-01"),
    ],
)
def test_where_and_periods_agree_on_a_day(zone, day):
    hours = pd.date_range(pd.Timestamp(day, tz="UTC") - pd.Timedelta("1D"), periods=72, freq="h")
    where = f"ts::date = '{day}'"
    assert segments({"ts": hours}, "ts:day", where=where, timezone=zone) == {day: 24}
    typed = pa.array(hours).cast(pa.timestamp("us", zone))
    assert segments({"ts": typed}, "ts:day", where=where) == {day: 24}


def test_a_column_is_cut_in_the_zone_that_its_type_names(tmp_path):
    times = pd.date_range("2026-03-28", periods=47, freq="h", tz="Europe/Berlin")
    log = pd.DataFrame({"ts": times, "utc": times.tz_convert("UTC"), "m": 1})
    log.assign(tokyo=times.tz_convert("Asia/Tokyo")).to_parquet(path := tmp_path / "log.parquet")
    for data in log, path, pl.scan_parquet(path), pq.read_table(path).to_reader():
        assert segments(data, "ts:day") == {"2026-03-28": 24, "2026-03-29": 23}
    assert len(segments(path, "utc:day")) == len(segments(path, "ts:day", timezone="UTC")) == 3
    assert len(segments(path, "next:day", columns={"next": "ts + interval 1 day"})) == 2
    assert count(path, "ts = tokyo") == 47
    with pytest.raises(ValueError, match="zones 'Asia/Tokyo', 'Europe/Berlin'.*--timezone"):
        count(path, "hour(ts) = hour(tokyo)")
    with pytest.raises(ValueError, match="zones 'Europe/Berlin', 'UTC'"):
        count(path, "ts > '2026-03-01' and utc::date = '2026-03-28'")


def test_the_schema_of_a_delta_table_is_applied(tmp_path):
    def rows(**fields):
        times = pa.array([datetime(2026, 3, 1, 23, 30)], pa.timestamp("us", "UTC"))
        return pa.table({"ts": times, "s": [fields], "m": [1]})

    deltalake.write_deltalake(folder := tmp_path / "table", rows(a=1))
    (first,) = folder.glob("*.parquet")
    pq.write_table(rows(a=1).set_column(0, "ts", rows()["ts"].cast(pa.timestamp("us"))), first)
    deltalake.write_deltalake(folder, rows(a=2, b="new"), mode="append", schema_mode="merge")
    (log := folder / "_delta_log" / f"{0:020}.json").write_text(
        log.read_text().replace(first.name, first.rename(tmp_path / "moved here.parquet").as_uri())
    )
    options = {"timezone": "Asia/Tokyo", "where": "ts >= '2026-03-02'"}
    assert segments(folder, "ts:day", **options) == {"2026-03-02": 2}
    assert segments(folder, "s.b") == {"new": 1, None: 1}
    assert count(folder, "s.b is null") == 1


def test_words_among_numbers():
    with pytest.raises(ValueError, match="row 2: 'Failed' would count as 0 or 1.*row 0: 5"):
        evaluate({"m": ["5", "4", "Failed", "5"]}, measurements="m")
    assert (
        evaluate({"m": ["1", "pass", "0", "no"]}, measurements="m").to_dicts()[0]["estimate"] == 0.5
    )


def test_different_values_stay_apart(text):
    log = {"y": ["1", "1,000", "1"], "p": ["1,000", "1", "1"]}
    assert evaluate(log, label="y", predictions="p").to_dicts()[0]["estimate"] == pytest.approx(
        1 / 3
    )
    long = {"id": [1, 1], "model": [1.0, 1.5], "m": [1, 2]}
    for data, name in (long, "1"), (text("id,model", "1,1.0", "1,1.5"), "1.0"):
        report = evaluate(data, measurements="m", model_column="model", on="id", baseline="1.0")
        assert report.baseline == name


def test_valid_files_are_read(tmp_path):
    log = pd.DataFrame({"y": [0, 1], "m": 0.5, "t": "1,0.5,q\n0,0.2,r\n1,0.1,s"})
    (folder := tmp_path / "base_20260301").mkdir()
    log.to_csv(folder / "log.csv", index=False)
    with pytest.raises(ValueError, match="pass quote='\"'"):
        count(folder)
    assert count(folder, quote='"') == 2


def test_a_ragged_row_that_is_not_utf8_gives_one_error(tmp_path, monkeypatch):
    (path := tmp_path / "log.csv").write_bytes(b"m,t\n1,a\n1,caf\xe9,more\n")
    monkeypatch.setattr(sys, "unraisablehook", (echoes := []).append)
    with pytest.raises(ValueError, match="is not UTF-8 text"):
        count(path)
    assert not echoes and sys.unraisablehook == echoes.append


def test_ordinary_tables_are_read():
    def chunk(start):
        names = [str(start + i) for i in range(100)]
        return pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), names)

    assert (
        len(
            segments(
                pa.table({"s": pa.chunked_array([chunk(0), chunk(100)]), "m": np.ones(200)}), "s"
            )
        )
        == 200
    )
    log = pa.table({"s": ["de", "de", "fr"], "m": [0.0, 1, 0]})
    assert count(ds.dataset(log).filter(ds.field("s") == "de"), "s.upper() = 'DE'") == 2
    columns = [
        pa.compute.run_end_encode(log["s"]),
        pd.Series(["de", "de", "fr"], dtype="Sparse[object]"),
    ]
    if hasattr(np.dtypes, "StringDType"):
        columns.append(words := np.array(["de", "de", "fr"], np.dtypes.StringDType()))
        assert accuracy_score(words, words[::-1]) == pytest.approx(1 / 3)
    for column in columns:
        assert segments({"s": column}, "s") == {"de": 2, "fr": 1}
    frame = log.to_pandas().astype({"m": "Sparse[float]"}).rename_axis("id")
    assert count(frame[["m"]], "s = 'de'", join={"t": frame[["s"]][::-1]}, on="id") == 2


def test_a_source_that_gives_its_rows_once_loses_none_to_the_schema():
    log = pa.table({"t": ["7"] * 100_000, "m": np.ones(100_000)})
    for data in log.to_reader(1000), duckdb.from_arrow(log.to_reader(1000)):
        assert count(data, "t + 1 = 8") == 100_000


def test_many_whole_numbers_are_refused_before_a_table_of_them_is_made():
    y = np.r_[np.arange(70_000) % 3, np.arange(50_000)]
    with pytest.raises(ValueError, match="50,000 different whole numbers"):
        evaluate({"y": y, "p": y}, label="y", predictions="p")


def test_the_default_limit_counts_what_a_container_uses(tmp_path, monkeypatch):
    monkeypatch.setattr(_memory, "_CGROUP", tmp_path)
    (tmp_path / "memory.max").write_text("100000000\n")
    (tmp_path / "memory.current").write_text("70000000\n")
    (tmp_path / "memory.stat").write_text("anon 5\ninactive_file 15000000\nactive_file 5000000\n")
    assert _memory.default_limit() == 25_000_000


def test_hints(tmp_path):
    for zone, meant in ("GMT+3", "Etc/GMT-3"), ("utc", "UTC"), ("europe/berlin", "Europe/Berlin"):
        with pytest.raises(ValueError, match=f"did you mean '{meant}'"):
            count({"a": [1]}, timezone=zone)
    with pytest.raises(ValueError, match="'CST' is not known"):
        count({"a": [1]}, timezone="CST")
    for name, meant in {
        "mae": "mean_absolute_error",
        "RMSE": "root_mean_squared_error",
        "auc": "roc_auc",
        "neg_log_loss": "log_loss",
        "f1_score": "f1",
        "ndcg@10": "ndcg",
        "acuracy": "accuracy",
    }.items():
        with pytest.raises(ValueError, match=f"did you mean '[a-z_]*{meant}[a-z_]*'\\?$"):
            find_metric(name, "metrics")
    with zipfile.ZipFile(tmp_path / "log.csv", "w") as archive:
        archive.writestr("log.csv", json.dumps([1]))
    with pytest.raises(ValueError, match="is a ZIP archive"):
        count(tmp_path / "log.csv")


NESTED = [
    {"p": [9, 10], "deep": [[9], [10]], "rs": [{"lp": -9.5, "ok": True}], "g": {"s": 9, "t": 10}},
    {"p": [-0.5, None], "deep": [[20, 3], [4]], "rs": [{"lp": -10}, {"lp": 2}], "g": {"s": 20}},
    {"p": [20, 3], "deep": [], "rs": [], "g": {}},
]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("p[1] < p[2]", 1),
        ("list_max(p) = 10", 1),
        ("list_position(p, list_max(p)) = 1", 2),
        ("list_sum(p) > 0", 2),
        ("deep[1][1] < deep[2][1]", 1),
        ("rs[1].lp < -9", 2),
        ("rs[1].ok", 1),
        ("list_max([r.lp for r in rs]) = 2", 1),
        ("g['s'] < g['t']", 1),
        ("(g->'s')::int = 20", 1),
    ],
)
def test_values_within_json_keep_their_types(where, expected, tmp_path):
    rows = [row | {"m": 1} for row in NESTED]
    for position, row in enumerate(rows):
        (tmp_path / f"{position}.jsonl").write_text(json.dumps(row))
    assert count(tmp_path, where) == count(pa.Table.from_pylist(rows), where) == expected


def test_odd_values_within_json(tmp_path):
    row = {"rs": [{"lp": np.nan, "top": {"Yes": 1, "yes": 2}}], "tags": [], "m": 1}
    (path := tmp_path / "log.jsonl").write_text(json.dumps(row))
    assert count(path, "rs[1].lp is null and not list_contains(tags, 'a')") == 1
    with pytest.raises(ValueError, match="differ only in case"):
        count(path, "rs[1].top.yes = 2")


def test_lists_within_a_cell_of_csv(text):
    path = text("g", '"{""p"": [9, 10]}"', '"{""p"": [20, 3]}"')
    assert count(path, "g.p[1] < g.p[2] and g.p[1] = 9") == 1


def test_mixed_values_within_json(tmp_path):
    rows = [
        {"p": [9, "?"], "q": [9, 10], "g": {"s": 1, "x": "a"}, "ids": [2**63 + 1], "m": 1},
        {"p": [9, 10], "q": "failed", "g": {"s": 0, "x": 3}, "ids": [2**63], "m": 1},
    ]
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for where in "p[1] < p[2]", "q[1] < q[2]", "g['x'] > 1":
        with pytest.raises(ValueError, match="needs one type"):
            count(path, where)
    assert count(path, """(g->'x') = '"a"'""") == 1
    for where in "g['s'] = 1", "try_cast(p->>'$[1]' as double) = 10", f"ids[1] = {2**63}":
        assert count(path, where) == 1


@pytest.mark.parametrize(
    "where", ["a::int = 2", "cast(a as bigint) = 2", "ok::int = 1", "ok = 1", "ok <> 0"]
)
def test_casts_are_those_of_the_typed_table(where, tmp_path):
    log = pl.DataFrame({"a": [2.5, 0.5, 1.5], "ok": [True, False, True], "m": [1, 1, 1]})
    log.write_csv(tmp_path / "log.csv")
    log.write_ndjson(tmp_path / "log.jsonl")
    assert {count(data, where) for data in (log, *tmp_path.iterdir())} == {2}


def test_padded_numbers_are_numbers_beside_numbers(text):
    assert count(text("h,n", "09,1", "11,2", "02,10"), "h > n") == 2
    assert count(text("a,b", "007,07", "01,01"), "a = b") == 1


def test_days_in_whole_numbers_lack_their_leading_zero(text):
    days, options = [31012026, 1022026, 1102026], {"time_format": "%d%m%Y"}
    for data in {"day": days}, text("day", *days):
        assert count(data, "day >= '2026-02-01'", **options) == 2
        assert list(segments(data, "day:day", **options))[1:] == ["2026-02-01", "2026-10-01"]


def test_a_table_may_store_a_key_that_another_computes(text):
    users, key = {"u": ["a@x", "b@x"], "k": ["p", "q"]}, {"u": "lower(email)"}
    log = text("email", "A@x", "b@X")
    for options in {"lookup": {"us": (users, "u")}}, {"join": {"us": users}, "on": "u"}:
        assert segments(log, "k", columns=key, **options) == {"p": 1, "q": 1}
        assert segments(log, "u", columns=key, where="u = 'a@x'", **options) == {"a@x": 1}
    pd.DataFrame(users).to_csv(path := log.with_name("users.csv"), index=False)
    joined = {"join": {"us": path}, "on": "u", "columns": key}
    assert segments(log, "k", **joined) == {"p": 1, "q": 1}


def test_messages_name_the_cause(tmp_path):
    (path := tmp_path / "log.jsonl").write_text('{"g": {"score": 1}, "m": 1}')
    with pytest.raises(ValueError, match="check the field's name"):
        evaluate(path, measurements="g.scor")
    with pytest.raises(ValueError, match=r"sum\(\) aggregates"):
        evaluate(path, columns={"v": "sum(m)"}, measurements="v")
