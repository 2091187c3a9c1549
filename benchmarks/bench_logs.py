"""``evaluate`` on logs as teams keep them: joined, filtered, counted, and in other sources.

OFFLINE_ROWS scales the logs down for a smoke run. The largest takes 8 GB of temporary disk.
"""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import deltalake
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from bench_offline import MODELS, N_ROWS, RUN_AND_MEASURE, make_rows
from harness import assert_close, best_time, cost, format_time, print_cost_header, selected

from skevalopt import evaluate, get_config

GROUP_ROWS = 1 << 20


def report(data: Any, **options: Any) -> list[list[float]]:
    found = evaluate(data, label="y", scores=MODELS, by="region", baseline=MODELS[0], **options)
    return [[row[key] for key in ("estimate", "low", "high", "n")] for row in found.to_dicts()]


def write_tables(folder: Path, n_rows: int) -> None:
    """Write the predictions and the labels, each in its own random order, and the joined rows."""
    rng = np.random.default_rng(0)
    # An odd factor gives each number its own 64-bit id.
    ids = (rng.permutation(n_rows).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)
    rows = make_rows(n_rows, rng).append_column("id", pa.array(ids))
    write = partial(pq.write_table, row_group_size=GROUP_ROWS, use_dictionary=["region", "y"])
    write(rows.drop(["y"]), folder / "predictions.parquet")
    write(rows.select(["id", "y"]).take(rng.permutation(n_rows)), folder / "labels.parquet")
    write(rows.drop(["id"]), folder / "joined.parquet")


def join_with_duckdb(folder: Path) -> int:
    with duckdb.connect(config={"threads": get_config()["n_threads"]}) as database:
        database.execute("SET enable_progress_bar = false")
        database.execute(
            f"CREATE TABLE joined AS SELECT * EXCLUDE (id) FROM '{folder}/predictions.parquet' "
            f"JOIN '{folder}/labels.parquet' USING (id)"
        )
        return database.table("joined").shape[0]


def bench_join(folder: Path) -> None:
    write_tables(folder, N_ROWS)
    joined = {"join": {"truth": folder / "labels.parquet"}, "on": "id"}
    jobs = [
        partial(report, folder / "predictions.parquet", **joined),
        partial(report, folder / "joined.parquet"),
        partial(join_with_duckdb, folder),
    ]
    # Each runs twice in a row, as the first touch of memory is slow; and in turns, against noise.
    turns = [[best_time(job, budget=2, rounds=2) for job in jobs] for _ in range(2)]
    seconds, wide_seconds, join_seconds = np.min([[x for x, _ in turn] for turn in turns], axis=0)
    found, expected, n_rows = (result for _, result in turns[0])
    assert n_rows == N_ROWS
    assert_close(found, expected)
    most = join_seconds + 1.3 * wide_seconds
    print(
        f"\nJoin and report, {N_ROWS:,} rows: {format_time(seconds)}, at most {format_time(most)} "
        f"(DuckDB's join {format_time(join_seconds)}, and 1.3× the report on the joined file, "
        f"{format_time(wide_seconds)}){' MISSED' * bool(seconds > most)}"
    )


def bench_limit(folder: Path) -> None:
    write_tables(folder, n_rows := 5 * N_ROWS)
    arguments = [folder / "predictions.parquet", f"--join=truth={folder / 'labels.parquet'}"]
    arguments += "--on=id", "--label=y", "--score=a", "--score=b", "--baseline=a", "--by=region"
    arguments += "--format=json", f"--memory-limit={100 * N_ROWS}"
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-c", RUN_AND_MEASURE, "evaluate", *arguments], text=True
    )
    seconds, (text, peak) = time.perf_counter() - start, output.rstrip().rsplit("\n", 1)
    rows = json.loads(text)["results"]
    found = [[row[key] for key in ("estimate", "low", "high", "n")] for row in rows]
    assert_close(found, report(folder / "joined.parquet"))
    print(
        f"\nJoin and report, {n_rows:,} rows under a limit of {N_ROWS / 1e7:g} GB: "
        f"{format_time(seconds)}, peak memory {int(peak) / 1e9:.2f} GB, below 1.5 GB"
        + " MISSED"
        * (int(peak) >= 1.5e9)
    )


def bench_sources(folder: Path) -> None:
    rows = make_rows(N_ROWS, np.random.default_rng(0))
    ticks = np.arange(N_ROWS) * (100 * 86_400_000_000 // N_ROWS)
    rows = rows.append_column("ts", pa.array(np.datetime64("2026-01-01", "us") + ticks))
    pq.write_table(rows, path := folder / "log.parquet")
    deltalake.write_deltalake(folder / "delta", rows)
    whole, one_day = partial(report, path), report(rows[59 * N_ROWS // 100 : 60 * N_ROWS // 100])
    same = partial(assert_close, whole())
    print_cost_header()
    where = "ts >= '2026-03-01' and ts < '2026-03-02'"
    for work, job, most, check in [
        (
            "where, one day of 100",
            partial(whole, where=where),
            0.15,
            partial(assert_close, one_day),
        ),
        ("a Delta table", partial(report, folder / "delta"), 1.5, same),
        ("a LazyFrame", partial(report, pl.scan_parquet(path)), 1.5, same),
        ("a DuckDB relation", partial(report, duckdb.read_parquet(str(path))), None, same),
    ]:
        cost(f"sources: {work}", job, "Parquet", whole, most, check)


def bench_counts(folder: Path) -> None:
    rng = np.random.default_rng(0)
    counts = rng.multinomial(10**9, rng.dirichlet(np.ones(10**5)))
    rows = make_rows(len(counts), rng).append_column("n", pa.array(counts))
    pq.write_table(rows, path := folder / "counts.parquet")
    seconds, found = best_time(partial(report, path, count="n"))
    assert found[0][3] == 10**9
    assert_close([row[0] for row in found], [row[0] for row in report(path, weight="n")])
    missed = " MISSED" * (seconds >= 1)
    print(f"\n1e5 rows that stand for 1e9: {format_time(seconds)}, under 1 s{missed}")


if __name__ == "__main__":
    for bench in bench_join, bench_sources, bench_counts, bench_limit:
        if selected(bench.__name__):
            with tempfile.TemporaryDirectory() as name:
                bench(Path(name))
