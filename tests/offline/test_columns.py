"""Fields of nested columns, computed columns, lookups, and files without a header."""

import json

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from skevalopt import evaluate


@pytest.fixture(scope="module")
def log(make_log):
    return make_log(300).assign(id=np.arange(300) * 3)


@pytest.fixture(scope="module")
def nested(log):
    return [
        {
            "id": row.id,
            "grading": {"score": row.a, "by": {"kind": row.kind}},
            "doc": {"subject": row.region},
        }
        for row in log.itertuples()
    ]


@pytest.mark.parametrize("form", ["frame", "lazy", "relation", "parquet", "jsonl", "csv", "map"])
def test_fields(form, log, nested, tmp_path):
    table, path = pa.Table.from_pylist(nested), tmp_path / f"log.{form}"
    if form == "parquet":
        pq.write_table(table, path)
    elif form == "jsonl":
        path.write_text("\n".join(map(json.dumps, nested)))
    elif form == "csv":
        pd.DataFrame(nested).map(json.dumps).to_csv(path)
    elif form == "map":
        maps = [list(row["doc"].items()) for row in nested]
        table = table.set_column(2, "doc", pa.array(maps, pa.map_(pa.string(), pa.string())))
    sources = {"frame": lambda _: pd.DataFrame(nested), "lazy": lambda x: pl.from_arrow(x).lazy()}
    sources |= {"relation": duckdb.from_arrow, "map": lambda x: x}
    data = path if path.exists() else sources[form](table)
    where = "grading.by.kind <> 'cat' and grading.score > 0.2"
    options = {"measurements": "grading.score", "slices": ["doc.subject", "grading.score:0.5"]}
    report = evaluate(data, **options, where=where)
    expected = evaluate(
        log.query("kind != 'cat' and a > 0.2"), measurements="a", slices=["region", "a:0.5"]
    )
    for row, other in zip(report.to_dicts(), expected.to_dicts(), strict=True):
        assert (row["n"], row["estimate"]) == (other["n"], pytest.approx(other["estimate"]))
    assert report.to_dicts()[1]["segment"] == {"doc.subject": "007"}
    joined = {"join": {"t": data}, "on": "id", "label": "y", "scores": "t.grading.score"}
    assert evaluate(log, **joined).to_dicts()[0]["estimate"] == pytest.approx(
        evaluate(log, label="y", scores="a").to_dicts()[0]["estimate"]
    )
    with pytest.raises(ValueError, match="'(doc.)?topic'"):
        evaluate(data, measurements="grading.score", by="doc.topic")


def test_a_real_column_wins_over_a_field():
    log = {"s": [{"a": 1, "b": 5}], "s.a": [2], "n": [1]}
    rows = evaluate(log, measurements=["s.a", "s.b"]).to_dicts()
    assert [row["estimate"] for row in rows] == [2, 5]
    with pytest.raises(ValueError, match="no column 'n.a', and 'n' has no fields"):
        evaluate(log, measurements="n.a")


def test_computed_columns_play_any_role(log, tmp_path, assert_same):
    columns = {
        "hit": "y = 1",
        "mean": "(a + b) / 2",
        "a": "1 - a",
        "sure": "abs(mean - 0.5) > 0.1",
        "week": "day // 7",
        "heavy": "2 * w",
        "ts": "date '2026-03-01' + day::int",
    }
    wide = log.eval("hit = y").eval("mean = (a + b) / 2").eval("a = 1 - a").eval("week = day // 7")
    wide = wide.eval("heavy = 2 * w").assign(
        ts=pd.Timestamp("2026-03-01") + pd.to_timedelta(log.day, "D")
    )
    options = {"label": "hit", "scores": ["mean", "a"], "weight": "heavy", "groups": "week"}
    options |= {"slices": ["ts:month", "mean:0.5"], "metrics": "roc_auc"}
    expected = evaluate(wide[abs(wide["mean"] - 0.5) > 0.1], **options)
    log.to_csv(tmp_path / "log.csv")
    apart = {"data": log[["id", "a", "day"]], "join": {"t": log[["id", "y", "b", "w"]]}, "on": "id"}
    for given in {"data": log}, {"data": tmp_path / "log.csv", "memory_limit": "100kB"}, apart:
        assert_same(evaluate(**given, **options, columns=columns, where="sure"), expected)


def test_a_computed_key_and_each_models_own_computed_score():
    answers = {
        "q": ["A", "b", "a", "B"],
        "model": ["old", "old", "new", "new"],
        "said": [1, 2, 1, 3],
    }
    gold = {"q": ["a", "B"], "gold": [1, 3]}
    options = {"measurements": "ok", "model_column": "model", "on": "q"}
    options["columns"] = {"q": "lower(q)", "ok": "said = gold"}
    for given in {"join": {"t": gold}}, {"lookup": {"t": (gold, "q")}}:
        rows = evaluate(answers, **options, **given).to_dicts()
        assert {row["model"]: row["estimate"] for row in rows} == {"old": 0.5, "new": 1}


def test_explore_skips_what_an_outcome_is_computed_from(log):
    columns = {"error": "abs(y - a)", "late": "day > 20"}
    report = evaluate(log[["y", "a", "day"]], measurements="error", columns=columns, explore=True)
    assert report.explored == ("day", "late")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("(select count(*) from read_csv('{path}'))", "it has a query"),
        ("read_text('{path}')", r"columns\['c'\] fails"),
        ("1; copy (select 1) to '{path}'", "is not one SQL expression"),
        ("1 from '{path}'", "further clauses"),
        ("a.random()", "may differ each time"),
        ("sum(a)", "aggregates"),
        ("sum(a) over ()", "a window"),
        ("unnest([1, 2])", "(?i)unnest"),
        ("absent + 1", r"columns\['c'\] names the column 'absent'"),
        ("nullif(y, 1)", r"column 'c', row \d+: the value is missing"),
        (3, "needs a name and SQL"),
    ],
)
def test_a_computed_column_is_a_function_of_its_row(sql, message, log, tmp_path):
    (path := tmp_path / "secret.csv").write_text("word\nswordfish\n")
    with pytest.raises(ValueError, match=message):
        evaluate(log, measurements="c", columns={"c": sql.format(path=path) if sql != 3 else sql})
    assert path.read_text() == "word\nswordfish\n"


def test_computed_columns_cannot_double_without_end():
    columns = {"c0": "a"} | {f"c{i}": f"c{i - 1} + c{i - 1}" for i in range(1, 60)}
    with pytest.raises(ValueError, match="too long once the computed columns are written out"):
        evaluate({"a": [1]}, measurements="c59", columns=columns)


def test_lookups(log, assert_same):
    days = pd.DataFrame({"day": range(50), "month": np.arange(50) // 30})
    places = log[["region", "kind"]].drop_duplicates().assign(home=lambda x: x.index % 2)
    options = {"label": "y", "scores": "a", "slices": ["month", "home"], "metrics": "roc_auc"}
    lookup = {"days": (days, "day"), "places": (places, ["region", "kind"])}
    assert_same(
        evaluate(log, **options, lookup=lookup), evaluate(log.merge(days).merge(places), **options)
    )
    few, n_lost = lookup | {"days": (days[1:], "day")}, (log.day == 0).sum()
    first = log.index[log.day == 0][0]
    with pytest.raises(
        ValueError, match=rf"^{n_lost} of the 300 .* table 'days': day=0 \(data, row {first}\)"
    ):
        evaluate(log, **options, lookup=few)
    report = evaluate(log, **options, lookup=few, unmatched="drop")
    assert report.dropped == [{"table": "the log", "n_dropped": n_lost, "n": 300}]
    with pytest.raises(
        ValueError, match=r"1 key repeats .* 'days': day=49 2 times \(lookup\['days'\]"
    ):
        evaluate(log, **options, lookup=lookup | {"days": (pd.concat([days, days[-1:]]), "day")})
    for bad in days, (days,), (days, None):
        with pytest.raises(ValueError, match="must be a table and its key"):
            evaluate(log, **options, lookup={"days": bad})


def test_a_deciding_row_is_named_through_a_lookup():
    log = {"y": np.arange(300) % 7 + 1e4 * (np.arange(300) == 250), "k": np.arange(300) % 3}
    options = {"label": "y", "predictions": "p", "metrics": "mean_squared_error"}
    assert "row 250." in repr(
        evaluate(log, **options, lookup={"t": ({"k": [0, 1, 2], "p": [3] * 3}, "k")})
    )


@pytest.mark.parametrize("mark", [",", "\t", " ", "   ", " \t"])
def test_files_without_a_header(mark, log, tmp_path, assert_same):
    lines = (mark.join([str(row.y), "Q0", repr(row.a), "Q0"]) for row in log.itertuples())
    (path := tmp_path / "log.txt").write_text("\n".join(lines))
    options = {"label": "y", "scores": "a"}
    assert_same(evaluate(path, **options, header=["y", "_", "a", "_"]), evaluate(log, **options))
    with pytest.raises(ValueError, match="line 1: the row has (4 of|more than) the header's"):
        evaluate(path, **options, header=["y", "_", "a"])


def test_the_command_and_its_file(log, tmp_path, command):
    log[["y", "a", "day"]].to_csv(tmp_path / "log.csv", header=False, index=False)
    (days := tmp_path / "days.csv").write_text("".join(f"{i},{i // 30}\n" for i in range(40)))
    flags = "--header", "y,a,day", "--header", "days=day,month", "--lookup", "days", "day", days
    flags += "--column", "right = (a >= 0.5) = y", "--measure", "right", "--by", "month"
    found = command.json(tmp_path / "log.csv", *flags)["results"]
    assert found[2]["estimate"] == pytest.approx(
        log.query("day >= 30").eval("(a >= 0.5) == y").mean()
    )
    (config := tmp_path / "check.toml").write_text(
        'data = "log.csv"\nmeasurements = "right"\nby = "month"\nheader = ["y", "a", "day"]\n'
        'lookup = {days = ["days.csv", "day"]}\n[columns]\nright = "(a >= 0.5) = y"\n'
    )
    assert command.json("--config", config, "--header", "days=day,month")["results"] == found
    assert "is part of the log" in command.error(tmp_path / "log.csv", *flags, "--json", days)
