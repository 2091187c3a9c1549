"""Two losses by segment from text files, and trec_eval's measures from a run, against peers."""

import contextlib
import io
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytrec_eval
from bench_offline import make_rows
from harness import print_header, race

from skevalopt import evaluate, get_config
from skevalopt.offline._command import main as command

N_ROWS, N_QUERIES = 1_000_000, 1000
MEASURES = "ndcg", "ndcg_cut_10", "map", "recip_rank"


def losses(path: Path) -> list[float]:
    options = {"metrics": ["log_loss", "brier_score"], "confidence_level": None}
    rows = evaluate(path, label="y", scores="a", by="region", **options).to_dicts()[2:]
    return [row["estimate"] for row in sorted(rows, key=lambda row: row["segment"]["region"])]


def losses_by_duckdb(database: duckdb.DuckDBPyConnection, path: Path) -> list[float]:
    rows = database.sql(
        "SELECT avg(-ln(CASE WHEN y = 1 THEN a ELSE 1 - a END)), avg((y - a) * (y - a)) "
        f"FROM '{path}' GROUP BY region ORDER BY region"
    )
    return np.ravel(rows.fetchall()).tolist()


def losses_by_polars(scan: Callable[[Path], pl.LazyFrame], path: Path) -> list[float]:
    y, a = pl.col("y"), pl.col("a")
    log_loss = -pl.when(y == 1).then(a).otherwise(1 - a).log().mean()
    rows = scan(path).group_by("region").agg(log_loss, ((y - a) ** 2).mean()).sort("region")
    return rows.drop("region").collect().to_numpy().ravel().tolist()


def bench_losses(folder: Path) -> None:
    log = pl.DataFrame(make_rows(N_ROWS, np.random.default_rng(0)))
    log.write_csv(folder / "log.csv")
    log.write_ndjson(folder / "log.jsonl")
    database = duckdb.connect(config={"threads": get_config()["n_threads"]})
    for work, name, scan in (
        ("CSV", "log.csv", pl.scan_csv),
        ("JSON Lines", "log.jsonl", pl.scan_ndjson),
    ):
        peers = {
            "DuckDB": (partial(losses_by_duckdb, database, folder / name), 0.7),
            "Polars": (partial(losses_by_polars, scan, folder / name), 0.7),
        }
        race(
            f"{work}, 1e6 rows, two losses by segment",
            partial(losses, folder / name),
            peers,
            turns=2,
        )


def measures(run: Path, qrels: Path) -> list[float]:
    flags = "--header query,_,doc,rank,score,tag --header qrels=query,_,doc,rel --on query --on doc"
    flags += " --query query --label rel --score score --no-intervals --format json"
    with contextlib.redirect_stdout(io.StringIO()) as output:
        command(["evaluate", str(run), f"--join=qrels={qrels}", *flags.split()])
    return [row["estimate"] for row in json.loads(output.getvalue())["results"]]


def measures_by_pytrec_eval(run: Path, qrels: Path) -> list[float]:
    with open(run) as results, open(qrels) as judgements:
        evaluator = pytrec_eval.RelevanceEvaluator(pytrec_eval.parse_qrel(judgements), MEASURES)
        found = evaluator.evaluate(pytrec_eval.parse_run(results)).values()
    return [float(np.mean([own[name] for own in found])) for name in MEASURES]


def bench_run(folder: Path) -> None:
    """Scores differ within a list, since trec_eval breaks ties by the documents' names."""
    rng, run, qrels = np.random.default_rng(0), folder / "run.txt", folder / "qrels.txt"
    with open(run, "w") as results, open(qrels, "w") as judgements:
        for query in range(N_QUERIES):
            docs = [f"doc-{x}" for x in rng.choice(10**7, 1100, replace=False)]
            results.writelines(
                f"{query} Q0 {x} {i} {100 - i / 16} bm25\n" for i, x in enumerate(docs[:1000])
            )
            judged = zip(
                docs[:100] + docs[1000:], rng.choice(3, 200, p=[0.8, 0.15, 0.05]), strict=True
            )
            judgements.writelines(f"{query} 0 {doc} {grade}\n" for doc, grade in judged)
    peers = {"pytrec_eval": (partial(measures_by_pytrec_eval, run, qrels), None)}
    race("A run of 1e6 results and its judgements", partial(measures, run, qrels), peers)


if __name__ == "__main__":
    print_header("Text files")
    with tempfile.TemporaryDirectory() as name:
        bench_losses(Path(name))
        bench_run(Path(name))
