"""A ranker's run and its judgements, which need not have the same items."""

import numpy as np
import pandas as pd
import pytest

from skevalopt import evaluate

OPTIONS = {"on": ["query", "doc"], "query": "query", "label": "rel", "scores": "score"}


@pytest.fixture(scope="module")
def tables():
    rng = np.random.default_rng(0)

    def items(size):
        pairs = [(q, f"d{d}") for q in range(30) for d in rng.choice(40, size, replace=False)]
        return pd.DataFrame(pairs, columns=["query", "doc"])

    run = items(15).assign(score=rng.random(450), site=lambda x: x["query"] % 3)
    other = items(15).assign(score=rng.random(450), site=lambda x: x["query"] % 3)
    qrels = items(10).assign(
        rel=np.tile([2, 1, 1, 3, 0, 0, 0, 0, 1, 0], 30), topic=lambda x: x["query"] % 2
    )
    return run, other, qrels


def wide(qrels, **runs):
    rows = qrels[["query", "doc", "rel"]]
    for name, run in runs.items():
        rows = rows.merge(run[["query", "doc", "score"]].rename(columns={"score": name}), "outer")
    return rows.fillna({"rel": 0}).assign(site=rows["query"] % 3, topic=rows["query"] % 2)


def test_the_command_gives_the_measures_of_trec_eval(tables, tmp_path, command):
    pytrec_eval = pytest.importorskip("pytrec_eval")
    run, _, qrels = tables
    lines = [f"{x.query} Q0 {x.doc} 1 {x.score} bm25\n" for x in run.itertuples()]
    judged = [f"{x.query} 0 {x.doc} {x.rel}\n" for x in qrels.itertuples()]
    (tmp_path / "run.txt").write_text("".join(lines))
    (tmp_path / "qrels.txt").write_text("".join(judged))
    flags = "--header query,_,doc,rank,score,tag --header qrels=query,_,doc,rel --on query --on doc"
    flags += " --query query --label rel --score score"
    found = command.json(tmp_path / "run.txt", f"--join=qrels={tmp_path}/qrels.txt", *flags.split())
    names = "ndcg", "ndcg_cut_10", "map", "recip_rank"
    evaluator = pytrec_eval.RelevanceEvaluator(pytrec_eval.parse_qrel(judged), names)
    expected = pd.DataFrame(evaluator.evaluate(pytrec_eval.parse_run(lines))).T[list(names)].mean()
    assert [row["estimate"] for row in found["results"]] == pytest.approx(list(expected))


@pytest.mark.parametrize("engine", ["memory", "disk", "dask"])
def test_two_runs_joined_or_in_a_long_table(engine, tables, request, assert_same):
    run, other, qrels = tables
    options = {"slices": ["site", "topic"], "baseline": "score", "metrics": "grouped_ndcg(k=5)"}
    rows = wide(qrels, score=run, **{"new.score": other})
    scores = {"scores": ["score", "new.score"]}
    expected = evaluate(rows, label="rel", query="query", **scores, **options)
    options |= OPTIONS | {"memory_limit": "100kB" if engine == "disk" else None}
    options["client"] = request.getfixturevalue("client") if engine == "dask" else None
    assert_same(evaluate(run, **options | scores, join={"qrels": qrels, "new": other}), expected)
    long = pd.concat(
        [
            run.assign(tag="score"),
            other.assign(tag="new.score"),
            qrels.assign(tag="x", score=1, site=0),
        ]
    )
    options |= {"model_column": "tag", "join": {"qrels": qrels}, "where": "tag <> 'x'"}
    found = evaluate(long[[*run, "tag"]], **options)
    assert found.differences.to_frame().estimate.tolist() == pytest.approx(
        expected.differences.to_frame().estimate.tolist()
    )


def test_only_a_list_without_labels_is_unmatched(tables, assert_same):
    run, _, qrels = tables
    options = {"label": "rel", "scores": "score", "query": "query"}
    some = run[run["query"] > 0]  # The ranker returned nothing for the first list.
    assert_same(
        evaluate(some, **OPTIONS, join={"t": qrels}), evaluate(wide(qrels, score=some), **options)
    )
    judged = qrels[qrels["query"] > 0]
    with pytest.raises(
        ValueError, match="^15 of the 450 rows .* nor has any other item of the list"
    ):
        evaluate(run, **OPTIONS, join={"t": judged})
    report = evaluate(run, **OPTIONS, join={"t": judged}, unmatched="drop")
    assert_same(report, evaluate(wide(judged, score=some), **options))
    assert report.dropped == [{"table": "the log", "n_dropped": 15, "n": 450}]


@pytest.mark.parametrize(
    "where", ["site = 1", "topic = 0", "query < 9", "lang = 'de'", "site > topic"]
)
def test_where_chooses_whole_lists(where, tables, assert_same):
    run, _, qrels = tables
    queries = pd.DataFrame({"query": range(30), "lang": ["de", "en", "en"] * 10})
    rows = wide(qrels, score=run).merge(queries)
    report = evaluate(
        run, **OPTIONS, join={"t": qrels}, lookup={"q": (queries, "query")}, where=where
    )
    assert_same(report, evaluate(rows, label="rel", scores="score", query="query", where=where))


def test_what_an_item_that_was_not_returned_cannot_have_is_refused(tables):
    run, _, qrels = tables
    options = OPTIONS | {"data": run.assign(rank=run.index % 15), "join": {"t": qrels}}
    with pytest.raises(ValueError, match=r"is not in the log, so where cannot .*\(k=10\)"):
        evaluate(**options, where="rank < 10")
    with pytest.raises(ValueError, match="is not in the log, so its 'rank' is not known.*lookup"):
        evaluate(**options, by="rank")


@pytest.mark.parametrize("clicked", [{"rel": True}, {"rel": "bought", "pos_label": "bought"}])
def test_a_table_of_clicks_alone(clicked, tables, assert_same):
    run = tables[0].rename_axis("id").reset_index()
    clicks = run[run.id % 5 == 0][["id"]].assign(rel=clicked["rel"])
    options = {"label": "rel", "scores": "score", "query": "query"}
    report = evaluate(
        run, **options, join={"t": clicks}, on="id", pos_label=clicked.get("pos_label")
    )
    assert_same(report, evaluate(run.assign(rel=run.id % 5 == 0), **options))


@pytest.mark.parametrize(("grade", "expected"), [("greatest(rel, 0)", 0.625), ("rel >= 2", 0.5)])
def test_computed_grades_from_untidy_text(grade, expected, tmp_path):
    run, qrels = tmp_path / "run.txt", tmp_path / "qrels.txt"
    run.write_text("tea\tQ0  d1 1 0.9 t\ntea Q0 d2 2 0.5 t\nmug\tQ0\td3 1 0.7 t\n")
    qrels.write_text("tea 0 d1 -1\ntea 0 d2 1\ntea 0 d7 2\nmug 0 d3 2\n")
    report = evaluate(
        run,
        join={"q": qrels},
        header={
            "data": ["query", "_", "doc", "_", "score", "_"],
            "q": ["query", "_", "doc", "rel"],
        },
        columns={"rel": grade},
        metrics="grouped_average_precision",
        **OPTIONS,
    )
    assert report.to_dicts()[0]["estimate"] == pytest.approx(expected)
