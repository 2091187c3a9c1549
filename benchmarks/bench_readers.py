"""Reports from delimited text, as multiples of the same from Parquet."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from bench_offline import MODELS, make_rows
from harness import assert_close, best_time, cost, format_time, print_cost_header

from skevalopt import evaluate

N_ROWS, N_FILES = 5_000_000, 1000


def report(data: Any) -> list[float]:
    found = evaluate(data, label="y", scores=MODELS, by="region", baseline=MODELS[0])
    return [row["estimate"] for row in found.to_dicts()]


def main(folder: Path) -> None:
    log = make_rows(N_ROWS, np.random.default_rng(0))
    pq.write_table(log, parquet := folder / "log.parquet")
    pyarrow.csv.write_csv(log, folder / "log.csv")
    with pa.output_stream(folder / "log.csv.gz") as file:
        pyarrow.csv.write_csv(log[: N_ROWS // 5], file)
    pq.write_table(log[: N_ROWS // 5], fifth := folder / "fifth.parquet")
    print_cost_header()

    def one_score(data: Path) -> list[float]:
        return [row["estimate"] for row in evaluate(data, label="y", scores="a").to_dicts()]

    for work, job, name, other, most in (
        ("CSV, 5e6 rows, 2 models, 20 segments", report, "log.csv", parquet, 2),
        ("the same file, 1 model, no segments", one_score, "log.csv", parquet, None),
        ("CSV with gzip, 1e6 rows", report, "log.csv.gz", fifth, None),
    ):
        check = partial(assert_close, job(other))
        cost(work, partial(job, folder / name), "Parquet", partial(job, other), most, check)

    (parts := folder / "parts").mkdir()
    for part in range(N_FILES):
        pyarrow.csv.write_csv(log[100 * part : 100 * (part + 1)], parts / f"{part:04}.csv")
    seconds, found = best_time(partial(report, parts))
    assert_close(found, report(log[: 100 * N_FILES]))
    missed = " MISSED" if seconds > 5 else ""
    print(f"\n{N_FILES:,} CSV files of 100 rows: {format_time(seconds)}, at most 5 s{missed}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
