"""``evaluate`` with several slicings, with ten classes, and with a million users."""

import tempfile
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from bench_offline import METRICS, MODELS, N_ROWS, Results, assert_same, make_rows, polars_results
from harness import cost, print_cost_header, print_header, race, selected
from scipy.special import softmax
from sklearn.metrics import f1_score, log_loss, roc_auc_score

from skevalopt.offline import evaluate

CLASSES = [f"class {number}" for number in range(10)]


def write_sliced_log(path: Path) -> None:
    rng = np.random.default_rng(0)
    log, shares = make_rows(N_ROWS, rng), 1 / np.arange(1, 51)
    countries = pa.array([f"country {number}" for number in range(50)])
    columns = {
        "device": pa.array(["phone", "laptop", "tablet"]).take(rng.integers(3, size=N_ROWS)),
        "country": countries.take(rng.choice(50, N_ROWS, p=shares / shares.sum())),
        "ts": np.datetime64("2026-01-01", "ms") + rng.integers(365 * 86_400_000, size=N_ROWS),
    }
    pq.write_table(pa.table(dict(zip(log.column_names, log.columns, strict=True)) | columns), path)


def estimates(data: Path, **options: Any) -> Results:
    return {
        (row["segment"] and next(iter(row["segment"].values())), row["model"], row["metric"]): row[
            "estimate"
        ]
        for row in evaluate(data, label="y", **options).to_dicts()
    }


def sliced_with_polars(path: Path) -> Results:
    log = pl.scan_parquet(path).with_columns(day=pl.col("ts").dt.date())
    return polars_results(log, ["device", "region", "country", "day"])


def write_class_log(path: Path) -> None:
    rng, n_rows = np.random.default_rng(0), N_ROWS // 10
    y = rng.integers(10, size=n_rows)
    shares = softmax(rng.normal(size=(n_rows, 10)) + 2 * (y[:, None] == np.arange(10)), axis=1)
    columns = {f"p_{name}": own for name, own in zip(CLASSES, shares.T, strict=True)}
    region = make_rows(n_rows, rng)["region"]
    pq.write_table(pa.table({"y": pa.array(CLASSES).take(y), "region": region, **columns}), path)


def classes_with_pandas(path: Path) -> Results:
    log, results = pd.read_parquet(path), {}
    log["y"] = pd.Categorical(log["y"], CLASSES).codes  # scikit-learn is far slower on text.
    for region, rows in [(None, log), *log.groupby("region")]:
        y, shares = rows["y"].to_numpy(), rows[[f"p_{name}" for name in CLASSES]].to_numpy()
        results[region, "m", "log_loss"] = log_loss(y, shares)
        results[region, "m", "f1_macro"] = f1_score(y, shares.argmax(axis=1), average="macro")
        results[region, "m", "roc_auc_ovr"] = roc_auc_score(y, shares, multi_class="ovr")
    return results


def with_users(path: Path) -> None:
    rng, n_users = np.random.default_rng(0), N_ROWS // 10
    users = rng.integers(n_users, size=N_ROWS)
    uuids = pa.array([str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(n_users)])
    log = make_rows(N_ROWS, rng).append_column("integer ids", pa.array(users))
    pq.write_table(log.append_column("UUID text", uuids.take(users)), path)
    report = partial(estimates, path, scores=MODELS, by="region", metrics=list(METRICS))
    check = partial(assert_same, theirs=report())
    print_cost_header()
    for column, most in ("integer ids", 1.7), ("UUID text", 3):
        work = f"Report with {n_users:,} users, {column}"
        cost(work, partial(report, groups=column), "without users", report, most, check)


def main(path: Path) -> None:
    print_header("Slices and classes")
    work = f"Parquet, {N_ROWS:,} rows, 2 models, 4 slicings, 3 metrics, intervals and differences"
    if selected(work):
        write_sliced_log(path)
        slices = ["device", "region", "country", "ts:day"]
        ours = partial(
            estimates, path, scores=MODELS, baseline="a", slices=slices, metrics=list(METRICS)
        )
        peers = {"Polars with polars-ds, estimates only": (partial(sliced_with_polars, path), 8)}
        race(work, ours, peers, check=assert_same)
    work = f"Parquet, {N_ROWS // 10:,} rows, 10 classes, 20 segments, 3 metrics with intervals"
    if selected(work):
        write_class_log(path)
        metrics = ["log_loss", "f1_macro", "roc_auc_ovr"]
        ours = partial(estimates, path, probabilities={"m": "p_"}, by="region", metrics=metrics)
        peers = {"pandas with scikit-learn, no intervals": (partial(classes_with_pandas, path), 15)}
        race(work, ours, peers, check=assert_same)
    if selected("users"):
        with_users(path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "log.parquet")
