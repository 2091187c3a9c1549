"""An aggregated log gives the report of the rows that it stands for."""

import numpy as np
import pytest

from skevalopt.offline import Gate, evaluate

SCORES = {"label": "y", "scores": ["a", "b"], "baseline": "a", "by": "region"}


@pytest.fixture(scope="module")
def log(make_log):
    return make_log(900).assign(n=np.random.default_rng(0).geometric(0.2, 900) - 1)


def expanded(log):
    return log.loc[log.index.repeat(log.n)]


@pytest.mark.parametrize("more", [{}, {"weight": "w", "min_rows": 400}, {"groups": "day"}])
@pytest.mark.parametrize(
    "options",
    [
        SCORES,
        {"label": "kind", "predictions": ["kind_a", "kind_b"], "baseline": "kind_a", "by": "y"},
        {"label": "amount", "predictions": ["amount_a", "amount_b"], "baseline": "amount_a"},
    ],
)
def test_count_equals_the_expanded_rows(options, more, log, assert_same):
    expected = evaluate(expanded(log), **options, **more)
    for limit in [None] + ["100kB"] * (options is SCORES):
        report = evaluate(log, **options, **more, count="n", memory_limit=limit)
        assert_same(report, expected)
        assert report.notes == expected.notes
        assert report.by_class == [pytest.approx(row) for row in expected.by_class]


def test_out_of_equals_the_expanded_rows(log, tmp_path, command, assert_same):
    rows = expanded(log).eval("a = a // 0.1 / 11 + 0.05").eval("b = b // 0.1 / 11 + 0.05")
    table = rows.groupby(["a", "b", "region"]).y.agg(y="sum", views="size").reset_index()
    report, expected = evaluate(table, **SCORES, out_of="views"), evaluate(rows, **SCORES)
    assert_same(report, expected)
    gates = Gate("roc_auc", no_worse_by=0.05), Gate("log_loss", no_worse_by=0.05, segments=True)
    assert report.check(gates).sentence == expected.check(gates).sentence
    table.to_csv(path := tmp_path / "log.csv")
    found = command.json(path, "--label=y", "--out-of=views", "--score=a")["results"][0]
    assert (found["n"], found["low"]) == (len(rows), pytest.approx(expected.to_dicts()[0]["low"]))


def test_counts_in_a_joined_table(log, assert_same):
    log = log.reset_index(names="id")
    joined = {"join": {"t": log[["id", "y", "n"]][::-1]}, "on": "id", "count": "t.n"}
    report = evaluate(log.drop(columns=["y", "n"]), **SCORES, **joined)
    assert_same(report, evaluate(expanded(log), **SCORES))


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"n": [1, 2.5]}, {"count": "n"}, "row 1: 2.5 is not a whole number.*use weight"),
        ({"n": [1, -1]}, {"count": "n"}, "row 1: -1 is not a whole number"),
        ({"n": [1, None]}, {"count": "n"}, "row 1: the value is missing"),
        ({"n": [0, 0]}, {"count": "n"}, "all zero"),
        ({"n": [2**52, 2**52]}, {"count": "n"}, "add up to 2\\*\\*53 or more"),
        ({"y": [1, 4]}, {"out_of": "n"}, "column 'y', row 1: 4 is more than the 3 in 'n'"),
        ({"y": [0.1, 0.5]}, {"out_of": "n"}, "it is the number of positives"),
        ({}, {"count": "n", "query": "n"}, "do not go with query"),
        ({}, {"out_of": "n", "count": "n"}, "pass one"),
        ({}, {"out_of": "n", "pos_label": 0}, "leave out pos_label"),
    ],
)
def test_bad_counts(columns, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(
            {"y": [0, 1], "a": [0.2, 0.7], "n": [3, 3]} | columns, label="y", scores="a", **options
        )
