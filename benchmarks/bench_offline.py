"""``evaluate`` on Parquet logs: against Polars and pandas, and under a memory limit.

OFFLINE_ROWS scales the logs down for a smoke run. The largest takes 3 GB of temporary disk.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import polars_ds as pds
import pyarrow as pa
import pyarrow.parquet as pq
from harness import format_time, print_header, race, selected
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from skevalopt.offline import evaluate
from skevalopt.stats import confidence_interval

N_ROWS = int(float(os.environ.get("OFFLINE_ROWS", "1e7")))
MODELS = ["a", "b"]
METRICS = {
    "roc_auc": roc_auc_score,
    "average_precision": average_precision_score,
    "log_loss": log_loss,
}
Results = dict[tuple[str | None, str, str], float]

# A small parent, since a child's peak memory starts from that of the process that forked it.
RUN_AND_MEASURE = """
import resource, subprocess, sys
command = "import sys; from skevalopt.offline._command import main; sys.exit(main())"
subprocess.run([sys.executable, "-P", "-c", command, *sys.argv[1:]], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak * (1 if sys.platform == "darwin" else 1024))
"""


def make_rows(n_rows: int, rng: np.random.Generator) -> pa.Table:
    y = rng.random(n_rows) < 0.3
    regions = pa.array([f"region {number}" for number in range(20)])
    scores = {
        model: 1 / (1 + np.exp(1.5 - skill * y - rng.normal(size=n_rows)))
        for model, skill in zip(MODELS, [1.2, 1.3], strict=True)
    }
    region = regions.take(rng.integers(20, size=n_rows))
    return pa.table({"y": y.astype(np.int8), **scores, "region": region})


def write_log(path: Path, n_rows: int, columns: list[str]) -> None:
    rng = np.random.default_rng(0)
    with pq.ParquetWriter(path, make_rows(1, rng).select(columns).schema) as writer:
        for start in range(0, n_rows, 1 << 20):
            writer.write_table(make_rows(min(1 << 20, n_rows - start), rng).select(columns))


def with_skevalopt(path: Path, level: float | None) -> Results:
    report = evaluate(
        path, label="y", scores=MODELS, by="region", metrics=list(METRICS), confidence_level=level
    )
    return {
        (row["segment"] and row["segment"]["region"], row["model"], row["metric"]): row["estimate"]
        for row in report.to_dicts()
    }


def with_polars(path: Path) -> Results:
    return polars_results(pl.scan_parquet(path), ["region"])


def polars_results(log: pl.LazyFrame, slices: list[str]) -> Results:
    columns = []
    for model in MODELS:
        # One sort gives both areas.
        columns.append(pds.query_binary_metrics("y", model).alias(model))
        columns.append(pds.query_log_loss("y", model).alias(f"{model} loss"))
    sliced = (log.group_by(segment=name).agg(columns) for name in slices)
    results = {}
    for row in chain(*map(pl.DataFrame.to_dicts, pl.collect_all([log.select(columns), *sliced]))):
        segment = row.get("segment") and str(row["segment"])
        for model in MODELS:
            areas = row[model][0] if isinstance(row[model], list) else row[model]
            results[segment, model, "roc_auc"] = areas["roc_auc"]
            results[segment, model, "average_precision"] = areas["avg_precision"]
            results[segment, model, "log_loss"] = row[f"{model} loss"]
    return results


def with_pandas(path: Path) -> Results:
    log = pd.read_parquet(path)
    return {
        (region, model, name): metric(rows["y"], rows[model])
        for region, rows in [(None, log), *log.groupby("region")]
        for model in MODELS
        for name, metric in METRICS.items()
    }


def assert_same(ours: Results, theirs: Results) -> None:
    assert ours.keys() == theirs.keys()
    np.testing.assert_allclose(list(ours.values()), [theirs[key] for key in ours], rtol=1e-8)


def run_under_limit(path: Path, n_rows: int) -> tuple[float, int]:
    """Return the command's time and peak memory, having checked it against the in-memory result."""
    write_log(path, n_rows, ["y", "a"])
    limit = max(100_000, int(256e6 * N_ROWS / 1e7))
    arguments = f"--label y --score a --metric roc_auc --format json --memory-limit {limit}".split()
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-c", RUN_AND_MEASURE, "evaluate", path, *arguments], text=True
    )
    seconds = time.perf_counter() - start
    report, peak = output.rstrip().rsplit("\n", 1)
    (ours,) = json.loads(report)["results"]
    log = pq.read_table(path)
    exact = confidence_interval("roc_auc", log["y"], log["a"], method="analytic")
    for key in ("estimate", "low", "high"):
        np.testing.assert_allclose(ours[key], getattr(exact, key), rtol=1e-10)
    return seconds, int(peak)


def main(path: Path) -> None:
    print_header("Offline evaluation")
    work = f"Parquet, {N_ROWS:,} rows, 2 models, overall and 20 segments, 3 metrics"
    write_log(path, N_ROWS, ["y", *MODELS, "region"])
    polars, pandas = partial(with_polars, path), partial(with_pandas, path)
    peers = {"Polars with polars-ds": (polars, 6), "pandas with scikit-learn": (pandas, 20)}
    race(work, partial(with_skevalopt, path, None), peers, check=assert_same)
    peers = {"Polars with polars-ds, no intervals": (polars, 10)}
    race(
        "the same with 95% intervals", partial(with_skevalopt, path, 0.95), peers, check=assert_same
    )

    if selected("memory limit"):
        print("\n| AUC with its interval, under the memory limit | Time | Peak memory | Target |")
        print("| --- | ---: | ---: | --- |")
        small_time, peak = run_under_limit(path, N_ROWS)
        print(f"| {N_ROWS:,} rows | {format_time(small_time)} | {peak / 1e6:.0f} MB | exact |")
        large_time, peak = run_under_limit(path, 10 * N_ROWS)
        growth = large_time / small_time
        missed = " MISSED" if peak >= 768e6 or growth > 13 else ""
        print(
            f"| {10 * N_ROWS:,} rows | {format_time(large_time)} ({growth:.1f}×) "
            f"| {peak / 1e6:.0f} MB | exact, 13×, 768 MB{missed} |"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "log.parquet")
