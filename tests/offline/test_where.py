"""`where` keeps the rows that pandas keeps, skips row groups, and can do nothing else."""

import socket
from contextlib import suppress

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skevalopt import evaluate
from skevalopt.offline._read._formats._parquet import ParquetFile
from skevalopt.offline._read._sql import sandbox

OPTIONS = {"label": "y", "scores": "a", "metrics": "brier_score", "confidence_level": None}


@pytest.fixture(scope="module")
def log(make_log):
    log = make_log(400)[["y", "a", "region", "day", "w"]].sort_values("day", ignore_index=True)
    return log.assign(
        ts=pd.Timestamp("2026-02-20 23:30", tz="UTC") + pd.to_timedelta(log.day, "D"),
        age=(log.index % 13 * 9.5).where(log.index % 7 > 0),
        paid=log.index % 3 == 0,
        note=np.where(log.index % 5 > 0, "it's", None),
    )


@pytest.fixture(scope="module")
def files(log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("where")
    log.to_parquet(folder / "log.parquet", row_group_size=40)
    log.to_csv(folder / "log.csv", sep=";", decimal=",", index=False)
    log.to_json(folder / "log.jsonl", orient="records", lines=True, date_format="iso")
    return {path.suffix: path for path in folder.iterdir()}


@pytest.fixture
def groups_read(monkeypatch):
    groups, read = [], ParquetFile._read
    monkeypatch.setattr(ParquetFile, "_read", lambda *x: groups.append(x[2]) or read(*x))
    return groups


def assert_keeps(data, where, rows, **options):
    (row,) = evaluate(data, **OPTIONS, where=where, **options).to_dicts()
    assert (row["n"], row["estimate"]) == (
        len(rows),
        pytest.approx(((rows.y - rows.a) ** 2).mean()),
    )


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ("Region = '007' and day >= 9", "region == '007' and day >= 9"),
        ("\"region\" in ('NA', '7') or 30 < age -- adults", "region == 'NA' or age > 30"),
        ("age is null and note = 'it''s'", "age.isna() and note.notna()"),
        ("not age = 28 and note is null", "age.notna() and note.isna()"),
        ("age > day and not paid", "age > day and not paid"),
        ("age / 2 + w between 10 and 40", "10 <= age / 2 + w <= 40"),
        ("ts >= '2026-03-01' and day > '8'", "day >= 9"),
        ("ts::date = '2026-02-22' or month(ts) = 4", "day == 2 or day >= 40"),
        ("region like '0%' and length(region) = 3", "region == '007'"),
    ],
)
def test_every_format_keeps_the_same_rows(where, query, log, files):
    for data in log, *files.values():
        assert_keeps(data, where, log.query(query))


@pytest.mark.parametrize(
    ("where", "days", "options"),
    [
        ("ts >= '2026-03-01' and ts < '2026-03-02' and a < 2", [9], {}),
        ("ts >= '2026-03-01' and ts < '2026-03-02'", [8], {"timezone": "Europe/Berlin"}),
        ("cast(ts as date) = date '2026-03-01'", [9], {}),
        ("date_trunc('day', ts) in ('2026-03-01', '2026-03-21')", [9, 29], {}),
        ("day between 3 and 4 or 39 <= day", [3, 4, 39], {}),
    ],
)
def test_row_groups_are_skipped(where, days, options, log, files, groups_read):
    rows = log[log.day.isin(days)]
    assert_keeps(files[".parquet"], where, rows, **options)
    assert groups_read == sorted({*rows.index // 40})
    notes = evaluate(files[".parquet"], **OPTIONS, where=where, **options).notes
    assert notes[0] == f"Of 400 rows, {len(rows)} were kept where {where}."


def test_partitions_are_skipped(log, tmp_path, groups_read):
    log = log.assign(week=log.day // 4 + 2)  # As text, 10 would come before 9.
    log.to_parquet(tmp_path, partition_cols=["week"])
    assert_keeps(tmp_path, "week > 9", log[log.week > 9])
    assert len(groups_read) == 2


TESTS = st.builds(
    "{} {} {}".format,
    st.sampled_from(["x", "n", "-n", "5"]),
    st.sampled_from(["=", "<>", "<", "<=", ">", ">=", "is distinct from"]),
    st.sampled_from(["0", "2.5", "5", "null", "n"]),
) | st.sampled_from(["x is null", "t > 'b'", "t in ('a', 'é')", "n not between 2 and 6", "t = ''"])


@settings(max_examples=20)
@given(
    st.recursive(
        TESTS,
        lambda x: st.builds("({} {} {})".format, x, st.sampled_from(["and", "or", "and not"]), x),
        max_leaves=4,
    )
)
def test_skipping_loses_no_row(tmp_path_factory, where):
    x = [None, None, 0.0, 1, 2.5, 2.5, None, 5, 7, 9]
    table = pa.table(
        {"x": x, "n": range(10), "t": ["", *"aabbcdzéé"], "y": [0] * 10, "a": [0] * 10}
    )
    pq.write_table(table, path := tmp_path_factory.getbasetemp() / "skipped.parquet", 2)
    if count := duckdb.from_arrow(table).project(where).fetchall().count((True,)):
        assert evaluate(path, **OPTIONS, where=where).to_dicts()[0]["n"] == count
    else:
        with pytest.raises(ValueError, match="has 10 rows, and where=.* keeps none"):
            evaluate(path, **OPTIONS, where=where)


def test_rows_keep_their_numbers_and_only_kept_ones_are_checked(log, tmp_path):
    log.assign(a=log.a.mask(log.index == 390)).to_parquet(path := tmp_path / "x", row_group_size=40)
    with pytest.raises(ValueError, match="column 'a', row 391: the value is missing"):
        evaluate(path, **OPTIONS, where="day > 20 and day % 7 < 99")
    assert_keeps(path, "a is not null", log.drop(390), memory_limit="100kB")


def test_damaged_statistics_do_not_end_the_process(log, tmp_path):
    pq.write_table(pa.table(log[["y", "a", "day"]]), path := tmp_path / "log.parquet")
    data = path.read_bytes()
    # The last column's type, INT64, as the footer gives it before its encodings and its name.
    at = data.rindex(b"\x1c\x15\x04\x19", 0, data.rindex(b"\x18\x03day"))
    path.write_bytes(data[: at + 2] + b"\x7e" + data[at + 3 :])
    with suppress(ValueError):  # Some releases of Arrow can still read the rows.
        assert_keeps(path, "day > 30", log[log.day > 30])


def test_nested_and_odd_columns():
    log = {"y": [0, 1, 1], "a": [0.5] * 3, "Y": [1, 0, 0], 'x "y".z': [1, 2, 3]}
    log |= {"user": [{"age": 3}, {"age": 30}, None], "tags": [["a"], [], ["a", "b"]]}
    log["day"] = ["2026-03-01", "unknown", "2026-03-01"]
    for where, count in {
        "user.age > 18": 1,
        "list_contains(tags, 'a')": 2,
        "len(list_filter(tags, lambda tag: tag > 'a')) > 0": 1,
        "Y = 1": 1,
        "day::text = '2026-03-01'": 2,
        '"x ""y"".z" > 1': 2,
        "current_date > '2020-01-01'": 3,
    }.items():
        assert evaluate(log, **OPTIONS, where=where).to_dicts()[0]["n"] == count


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ('region = "north"', "names the column 'north'.*single quotes"),
        ("region > 3", r"column 'region', row \d+: '(north|NA)' is not a plain number"),
        ("day >", "is not one SQL expression"),
        ("", "is not one SQL expression"),
        ("a > avg(a)", "aggregates"),
        ("random() < 0.5", "may differ each time"),
        ("frobnicate(day)", "frobnicate"),
        ("day > '2026-03-01'", "holds no times"),
        (["day > 3"], "must be SQL"),
    ],
)
def test_bad_expressions(where, message, log):
    with pytest.raises(ValueError, match=message):
        evaluate(log, **OPTIONS, where=where)


def test_it_reaches_no_file_and_no_server(log, tmp_path):
    (secret := tmp_path / "secret.csv").write_text("word\nswordfish\n")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/x.csv"
        statements = [
            f"select count(*) from read_csv('{secret}')",
            f"select count(*) from '{address}'",
            f"copy (select 1) to '{tmp_path}/out.csv'",
            f"attach '{tmp_path}/out.db'",
            f"install '{tmp_path}/x.duckdb_extension'",
            f"load '{tmp_path}/x.duckdb_extension'",
            "set enable_external_access = true",
        ]
        attempts = [f"({x}) > 0" for x in statements] + [f"true; {x}" for x in statements]
        attempts += [f"true from '{secret}'", f"true) union select * from '{secret}' where (true"]
        attempts += ["true, false", "true limit 1", "day > ?", "columns(*) is null", "#1 > 0"]
        for where in attempts:
            with pytest.raises(ValueError, match="is not one SQL expression|Type with name"):
                evaluate(log, **OPTIONS, where=where)
        for statement in statements:  # Should one get past the parser, the connection refuses it.
            with sandbox() as database, pytest.raises(duckdb.Error, match="disabled|locked|load"):
                database.execute(statement).fetchall()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert list(tmp_path.iterdir()) == [secret]
