"""Files as other tools export them give the right rows, or a refusal that names the remedy."""

import json
import os
import signal
import threading
import time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from skevalopt import evaluate
from skevalopt.offline._read._sql import stream


@pytest.fixture(scope="module")
def log(make_log):
    return make_log(1000)


def first(data, **options):
    return evaluate(data, **options, confidence_level=None).to_dicts()[0]


@pytest.mark.parametrize("order", [["y", "a", "t"], ["t", "y", "a"], ["kind", "t", "kind_a"]])
@pytest.mark.parametrize("mark", "\t,")
def test_bare_quotes_swallow_no_row(order, mark, log, tmp_path):
    texts = np.random.default_rng(0).choice(['"so it began', 'it is 6"', "plain", "text"], 1000)
    rows = [order, *log.assign(t=texts)[order].astype(str).values]
    (path := tmp_path / "log.csv").write_text("".join(mark.join(row) + "\n" for row in rows))
    options = (
        {"label": "y", "scores": "a"}
        if "y" in order
        else {"label": "kind", "predictions": "kind_a"}
    )
    with pytest.raises(ValueError, match="quote=None"):
        evaluate(path, **options)
    assert first(path, **options, quote=None)["n"] == 1000


def test_real_line_breaks_are_read_though_a_few_look_like_rows(tmp_path):
    texts = ["Pros:\n1, cheap", "Good.\nVery, very good.", "Bad\n\nNo.", "Well,\nfine"]
    pd.DataFrame({"y": [0, 1, 0, 1], "t": texts}).to_csv(path := tmp_path / "log.csv", index=False)
    assert first(path, label="y", scores="y")["n"] == 4


@pytest.mark.parametrize("n_above", [1, 40, 500])
@pytest.mark.parametrize("columns", [["y", "a", "region"], ["kind", "kind_a"]])
def test_rows_above_the_header_are_no_title(n_above, columns, log, tmp_path):
    parts = (
        log[:n_above][columns].to_csv(index=False, header=False),
        log[columns].to_csv(index=False),
    )
    (path := tmp_path / "log.csv").write_text("".join(parts))
    with pytest.raises(ValueError, match="looks like a row" if n_above < 100 else "has no column"):
        evaluate(path, label=columns[0], predictions=columns[1])


def test_ids_that_look_like_numbers_stay_apart(tmp_path, assert_same):
    ids = ["0e12", "0e34", "0", "1e5", "1E5", "1e05", "100000", "1e23", "1E23", "1e999"]
    log = pd.DataFrame({"y": np.arange(40) % 3 % 2, "a": np.arange(40) / 40, "id": ids * 4})
    log.to_csv(path := tmp_path / "log.csv")
    options = {"label": "y", "scores": "a", "metrics": "brier_score"}
    expected = evaluate(log.assign(id=log.index % 10), **options, groups="id")
    for data in log, path:
        rows = evaluate(data, **options, by="id").to_dicts()[1:]
        assert {row["segment"]["id"] for row in rows} == set(ids)
        assert_same(evaluate(data, **options, groups="id"), expected)


@pytest.mark.parametrize("letters", ["ft", "FT"])
def test_truth_values_of_postgresql_and_r(letters, log, assert_same):
    log = log.assign(p=(log.b > 0.5) * 1)
    spelt = log.replace({name: dict(enumerate(letters)) for name in "yp"})
    for model in {"scores": "a"}, {"predictions": "p"}:
        assert_same(evaluate(spelt, label="y", **model), evaluate(log, label="y", **model))
    classes = {"y": list("tf10TF"), "p": list("10tfTF")}
    assert first(classes, label="y", predictions="p")["estimate"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("start", "classes", "others"),
    [
        ("p", [3, 4, 5], ["predict", "price"]),
        ("p", [0, 1], ["predict"]),
        (".pred_", ["no", "yes"], [".pred_class"]),
        (".pred_", ["a", "b", "c"], [".pred_class"]),
    ],
)
def test_probabilities_of_h2o_and_tidymodels(start, classes, others, tmp_path):
    rng = np.random.default_rng(0)
    shares, y = rng.dirichlet(np.ones(len(classes)), 50), rng.choice(classes, 50)
    log = pd.DataFrame(shares, columns=[f"{start}{name}" for name in classes])
    log.assign(y=y, **dict.fromkeys(others, y)).to_csv(path := tmp_path / "log.csv", index=False)
    found = first(path, label="y", probabilities={"m": start}, metrics="log_loss")
    assert found["estimate"] == pytest.approx(log_loss(y, shares))


def test_one_probability_is_a_score():
    log = {"y": ["no", "yes"], ".pred_class": ["no", "no"], ".pred_yes": [0.1, 0.4]}
    with pytest.raises(ValueError, match="only the column '.pred_yes'.* pass it in scores"):
        evaluate(log, label="y", probabilities=".pred_")


def test_vectors_of_spark_ml(log, tmp_path):
    dense = [{"type": 1, "size": None, "indices": None, "values": [1 - a, a]} for a in log.a]
    mixed = [*dense[1:], {"type": 0, "size": 2, "indices": [1], "values": [1.0]}]
    y, a = np.r_[log.y[1:], 1.0], np.r_[log.a[1:], 1]
    pq.write_table(pa.table({"y": y, "p": mixed}), parquet := tmp_path / "log.parquet")
    lines = (json.dumps({"y": y, "p": p}) for y, p in zip(log.y, dense, strict=True))
    (text := tmp_path / "log.json").write_text("\n".join(lines))
    lists = {"probabilities": "p", "classes": [0, 1]}
    for data, model, expected in [
        (parquet, lists, log_loss(y, a)),
        (parquet, {"scores": "p"}, log_loss(y, a)),
        (parquet, {"scores": "p", "pos_label": 0}, log_loss(y, a)),
        (text, lists, log_loss(log.y, log.a)),
    ]:
        assert first(data, label="y", **model, metrics="log_loss")["estimate"] == pytest.approx(
            expected
        )
    with pytest.raises(ValueError, match="only for the labels 0 and 1"):
        evaluate({"y": np.where(y, "yes", "no"), "p": pa.array(mixed)}, label="y", scores="p")


def test_wide_integers_of_polars(log, tmp_path, assert_same):
    wide = pl.from_pandas(log[["y", "a", "day"]]).cast({"y": pl.Int128, "day": pl.Int128})
    wide = wide.with_columns(pl.col("day") + pl.lit(2**126, pl.Int128))
    wide.write_parquet(path := tmp_path / "log.parquet")
    options = {"label": "y", "scores": "a", "groups": "day"}
    for data in wide, wide.lazy(), path:
        assert_same(evaluate(data, **options), evaluate(log, **options))


@pytest.mark.parametrize("mean", [0.7, 2, 8])
def test_counts_are_not_taken_for_classes(mean):
    rng = np.random.default_rng(0)
    rate = rng.gamma(6, mean / 6, 500)
    log = {"visits": rng.poisson(rate), "forecast": rate.round()}
    with pytest.raises(ValueError, match="may be classes or values.*metrics"):
        evaluate(log, label="visits", predictions="forecast")
    assert first(log, label="visits", predictions="forecast", metrics="accuracy")["n"] == 500


@pytest.mark.parametrize("n_classes", [3, 5, 10])
def test_a_few_numbered_classes_are_classes(n_classes):
    y, other = np.random.default_rng(0).integers(n_classes, size=(2, 500))
    log = {"y": y, "p": np.where(np.arange(500) % 3, y, other)}
    assert first(log, label="y", predictions="p")["metric"] == "accuracy"


def test_json_keys_that_differ_in_case(log, tmp_path):
    rows = log[["y", "a", "region"]].rename(columns={"a": "Y", "region": "a/b~"})
    rows.to_json(path := tmp_path / "log.jsonl", orient="records", lines=True)
    found = first(path, label="y", scores="Y", by="a/b~")
    assert found["estimate"] == pytest.approx(roc_auc_score(log.y, log.a))


@pytest.mark.parametrize(
    "names", [["DE", "ＤＥ"], ["DE", "DE\u200b"], ["a-b", "a\u2013b"], ["1", "１"]]
)
def test_names_that_look_alike_count_apart_with_a_note(names):
    report = evaluate({"y": [0, 1], "a": [0.2, 0.7], "v": names}, label="y", scores="a", by="v")
    assert len({str(row["segment"]) for row in report.to_dicts()}) == 3
    assert "look alike but count apart" in " ".join(report.notes)


@pytest.mark.skipif(os.name == "nt", reason="a process cannot send itself Ctrl-C there")
def test_ctrl_c_inside_duckdb(tmp_path, monkeypatch):
    def fetch_slowly(database, *_):
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            list(stream(database, "select sum(hash(range)) from range(10_000_000_000)"))
        finally:  # The query was stopped, and did not merely end.
            assert time.process_time() - start < 5

    def give_up(*_):
        raise RuntimeError("Query interrupted")

    (path := tmp_path / "log.jsonl").write_text('{"y": 0, "a": 0.5}\n')
    start = time.process_time()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for name, stand_in in ("_stream", give_up), ("stream", fetch_slowly):
            monkeypatch.setattr(f"skevalopt.offline._read._formats._json.{name}", stand_in)
            with pytest.raises(KeyboardInterrupt):
                evaluate(path, label="y", scores="a")
    finally:
        signal.signal(signal.SIGINT, previous)
