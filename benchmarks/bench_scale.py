"""Time and peak memory at ten times the usual size, by thread count and vector level (Linux).

Each column runs in a process of its own. The last rows give the machine's limits.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from harness import Job, best_time, format_time

from skevalopt import get_config, metrics, set_config
from skevalopt._kernels import AVAILABLE_LEVELS, LEVEL_VARIABLE
from skevalopt.linear_model import GradientDescentRegressor
from skevalopt.stats import confidence_interval

N_ROWS = 100_000_000


def jobs() -> dict[str, Job]:
    """Return the work by name."""
    generator = np.random.default_rng(0)
    s, w = generator.random(N_ROWS), generator.random(N_ROWS)
    y, a, b = (w < s).astype(np.int64), (s * 10).astype(np.int64), (w * 10).astype(np.int64)
    X, target = np.tile(s[:20_000_000].reshape(-1, 100), (10, 1)), w[:2_000_000]
    model = GradientDescentRegressor(update_rule="sgd", batch_size=1, max_iter=5, tol=None)
    return {
        "AUC": partial(metrics.roc_auc_score, y, s),
        "weighted AUC": partial(metrics.roc_auc_score, y, s, sample_weight=w),
        "AUC with its interval": partial(confidence_interval, "roc_auc", y, s),
        "confusion matrix": partial(metrics.confusion_matrix, a, b),
        "log loss": partial(metrics.log_loss, y, s),
        "MSE": partial(metrics.mean_squared_error, s, w),
        "5 epochs of SGD, 2,000,000 × 100": partial(model.fit, X, target),
        "limit: NumPy sums two arrays": lambda: (a.sum(), b.sum()),
        "limit: `np.sort` of the scores": partial(np.sort, s),
    }


def megabytes(field: str) -> float:
    """Return a memory figure of this process."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure() -> None:
    """Print each job's name, time and extra peak memory."""
    for name, job in jobs().items():
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = megabytes("VmRSS")
        seconds = best_time(job, budget=1.5)[0]
        print(f"{name}\t{format_time(seconds)}, {megabytes('VmHWM') - before:.0f} MB")


def main() -> None:
    """Print the table."""
    n_threads = get_config()["n_threads"]
    setups = [(AVAILABLE_LEVELS[-1], n_threads), (AVAILABLE_LEVELS[-1], 1)]
    setups += [("avx2", n_threads)] if "avx2" in AVAILABLE_LEVELS[:-1] else []
    columns = []
    for level, threads in setups:
        command = [sys.executable, __file__, str(threads)]
        output = subprocess.check_output(
            command, env=os.environ | {LEVEL_VARIABLE: level}, text=True
        )
        columns.append(dict(line.split("\t") for line in output.splitlines()))
    print("\n## 1e8 rows: time, extra peak memory\n")
    print("| Work | " + " | ".join(f"{level}, threads: {n}" for level, n in setups) + " |")
    print("| --- |" + " ---: |" * len(setups))
    for name in columns[0]:
        print(f"| {name} | " + " | ".join(column[name] for column in columns) + " |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        set_config(n_threads=int(sys.argv[1]))
        measure()
    else:
        main()
