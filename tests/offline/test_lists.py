"""Ranked lists in a log."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from skevalopt import evaluate
from skevalopt.metrics import find_metric
from skevalopt.offline._command import main
from skevalopt.stats import compare_predictions, confidence_interval

pytestmark = pytest.mark.filterwarnings("ignore:.*nothing relevant")
OPTIONS = {"label": "grade", "scores": ["old", "new"], "baseline": "old", "query": "query"}


@pytest.fixture(scope="module")
def log():
    generator = np.random.default_rng(0)
    query = np.minimum(generator.integers(250, size=2500), 200)  # The last fills several shards.
    grade = generator.choice([0, 1, 2.5], 2500, p=[0.8, 0.15, 0.05])
    old, new = (generator.normal(size=(2, 2500)) + grade * [[0.3], [1]]).round(1)
    columns = {"grade": grade, "old": old, "new": new, "w": 1 + query % 3, "user": query // 5}
    return pd.DataFrame(columns | {"query": [f"q{i}" for i in query], "side": np.arange(2500) % 2})


def test_grades_get_the_metrics_of_lists_on_their_rows_in_each_segment(log):
    report = evaluate(log, **OPTIONS, by="side", weight="w")
    assert {row["metric"] for row in report.to_dicts()} > {
        "grouped_ndcg",
        "grouped_reciprocal_rank",
    }
    for row in report.to_dicts() + report.differences:
        rows = log[log.side == int(row["segment"]["side"])] if row["segment"] else log
        scores = [rows[row[key]] for key in ("model", "baseline") if key in row]
        expected = (compare_predictions if "baseline" in row else confidence_interval)(
            row["metric"], rows.grade, *scores, groups=rows["query"], sample_weight=rows.w
        )
        for key in ("estimate", "low", "high"):
            assert row[key] == pytest.approx(getattr(expected, key))
    n_empty, notes = (log.groupby("query").grade.max() == 0).sum(), " ".join(report.notes)
    assert f"{n_empty} of 201 lists have nothing relevant" in notes and "straddle" in notes
    assert "straddle" not in " ".join(evaluate(log, **OPTIONS, by="user").notes)


def test_clusters_hold_lists(log):
    metric = find_metric("grouped_ndcg(k=3)", "metric")
    report = evaluate(log, **OPTIONS, groups="user", metrics=metric)
    values = pd.DataFrame(
        [
            (
                rows.user.min(),
                *(metric(rows.grade, rows[x], groups=rows.user) for x in ("new", "old")),
            )
            for _, rows in log.groupby("query")
        ],
        columns=["user", "new", "old"],
    ).dropna()
    expected = compare_predictions(
        "mean_absolute_error", 0 * values.new, values.new, values.old, groups=values.user
    )
    assert report.differences[0]["low"] == pytest.approx(expected.low)
    assert "several clusters" not in " ".join(report.notes)
    assert "several clusters" in " ".join(evaluate(log, **OPTIONS, groups="side").notes)


@pytest.mark.parametrize("groups", [None, "user"])
def test_every_engine(log, groups, client, assert_same):
    options = OPTIONS | {"groups": groups, "weight": "w", "by": "side"}
    expected = evaluate(log, **options)
    for found in (
        evaluate(log, **options, memory_limit="200kB"),
        evaluate(dd.from_pandas(log, npartitions=2), **options),
    ):
        assert_same(found, expected)
        assert found.notes == expected.notes


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ([0, 1, 0, 1], {}, 0.5),
        (["no", "yes", "no", "yes"], {}, 0.5),
        (["seen", "bought", "seen", "bought"], {"pos_label": "bought"}, 0.5),
        ([1, 2, 1, 2], {}, 0.75),
        ([0, 1, 1, 4], {}, 0.625),
    ],
)
def test_labels_of_any_kind(labels, options, expected, client):
    log = pd.DataFrame({"y": labels, "s": [1, 2, 2, 1], "q": [1, 1, 2, 2]})
    options = options | {"label": "y", "scores": "s", "query": "q", "metrics": "grouped_ndcg(k=1)"}
    for data in (log, dd.from_pandas(log, npartitions=2)):
        assert evaluate(data, **options).to_dicts()[0]["estimate"] == expected


def test_the_command(log, tmp_path, capsys):
    log.to_csv(path := tmp_path / "log.csv", index=False)
    arguments = f"evaluate {path} --label grade --score new --query query --format json"
    assert main(arguments.split()) == 0
    found = json.loads(capsys.readouterr().out)["results"][0]["estimate"]
    expected = find_metric("grouped_ndcg", "")(log.grade, log.new, groups=log["query"])
    assert found == pytest.approx(expected)


def test_a_value_outside_a_domain_is_named_with_its_place():
    log = {"y": [2, 0, -1], "p": [1, 0, 2], "q": [1, 1, 1]}
    with pytest.raises(ValueError, match="column 'y', row 2.*grouped_ndcg needs values of 0 or"):
        evaluate(log, label="y", scores="p", query="q")
    with pytest.raises(ValueError, match="column 'p', row 1.*needs values above 0"):
        evaluate(log, label="q", predictions="p", metrics="mean_poisson_deviance")
    with pytest.raises(ValueError, match="scores need two classes.*only metrics of lists"):
        evaluate(log, label="y", scores="p", query="q", metrics=["roc_auc", "grouped_ndcg"])


def test_a_list_past_the_limit_is_refused(log, monkeypatch):
    monkeypatch.setattr("skevalopt._summaries._lists._ALWAYS_ALLOWED_ROWS", 10)
    with pytest.raises(ValueError, match="One list has 2,500 rows"):
        evaluate(log.assign(query=1), **OPTIONS, memory_limit="100kB")
