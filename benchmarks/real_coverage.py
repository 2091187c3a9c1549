"""Coverage and width of default 95% intervals, on test sets drawn from real populations.

Run ``python benchmarks/real_coverage.py [development|report] [runs]``. A *case* is one table, size
and metric, for a model or for the difference of two. Its *width* is that of the median interval,
over that of the central 95% of the estimates.
"""

import sys
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.random import Generator
from populations import HALVES, Table, population
from scipy.stats import skew

from skevalopt.offline import Report, evaluate

OF_SCORES = "roc_auc", "average_precision", "log_loss", "brier_score", "accuracy", "f1"
OF_VALUES = "mean_absolute_error", "mean_squared_error", "root_mean_squared_error", "r2"
ROWS, CLUSTERS = (100, 1000), (15, 50)
RARE = 20  # A test set that expects fewer positives has a rare class.
EXTREME = 10  # Losses with more skewness have an extreme tail.


def measure(log: pd.DataFrame, **options: object) -> Report:
    has_classes = log.y.nunique() == 2
    models = {"scores" if has_classes else "predictions": ["linear", "boosted"]}
    options |= {"metrics": OF_SCORES if has_classes else OF_VALUES, "baseline": "linear"}
    if has_classes:
        options["threshold"] = log.attrs["threshold"]
    with warnings.catch_warnings(action="ignore"):
        return evaluate(log, label="y", **models, **options)


def draw_rows(everyone: pd.DataFrame, size: int, n_runs: int, rng: Generator) -> pd.DataFrame:
    drawn = everyone.iloc[rng.integers(len(everyone), size=size * n_runs)]
    return drawn.assign(run=np.arange(len(drawn)) // size)


def draw_clusters(everyone: pd.DataFrame, size: int, n_runs: int, rng: Generator) -> pd.DataFrame:
    members = list(everyone.groupby("cluster").indices.values())
    picked = [members[i] for i in rng.integers(len(members), size=size * n_runs)]
    numbers = np.arange(len(picked)).repeat([len(rows) for rows in picked])
    return everyone.iloc[np.concatenate(picked)].assign(cluster=numbers, run=numbers // size)


def family(everyone: pd.DataFrame, metric: str, size: int, noun: str) -> str:
    if noun == "clusters":
        return "Clusters"
    if metric in OF_SCORES and everyone.y.mean() * size < RARE:
        return "Rare classes"
    power = 1 if metric == "mean_absolute_error" else 2
    if metric in OF_VALUES and skew(abs(everyone.y - everyone.boosted) ** power) > EXTREME:
        return "Extreme tails"
    return f"Ordinary, {size:,} rows"


def results(report: Report) -> pd.DataFrame:
    values = report.to_frame().query("model == 'boosted'").assign(kind="value")
    return pd.concat([values, report.differences.to_frame().assign(kind="difference")])


def cases(table: Table, n_runs: int) -> Iterator[dict[str, object]]:
    everyone, rng = population(table), np.random.default_rng(0)
    everyone.attrs["threshold"] = float(everyone.boosted.quantile(1 - everyone.y.mean().clip(0, 1)))
    truths = results(measure(everyone)).set_index(["metric", "kind"]).estimate
    designs = [(size, "rows", draw_rows, None) for size in ROWS]
    designs += [(size, "clusters", draw_clusters, "cluster") for size in CLUSTERS if table.clusters]
    for size, noun, draw, groups in designs:
        found = results(measure(draw(everyone, size, n_runs, rng), by="run", groups=groups))
        for (metric, kind), runs in found.dropna(subset=["run", "low"]).groupby(["metric", "kind"]):
            truth, spread = truths[metric, kind], np.ptp(runs.estimate.quantile([0.025, 0.975]))
            yield {
                "family": family(everyone, metric, size, noun),
                "case": f"{table.name}, {size} {noun}, {metric}, {kind}",
                "coverage": ((runs.low <= truth) & (truth <= runs.high)).mean(),
                "width": (runs.high - runs.low).median() / spread,
            }


def main(half: str = "report", n_runs: str = "1000") -> None:
    """Print the table, and the worst cases."""
    found = pd.DataFrame(case for table in HALVES[half] for case in cases(table, int(n_runs)))
    print("| Test sets | Cases | Mean coverage | Lowest | Median width | Largest width |")
    print("| --- |" + " ---: |" * 5)
    for name, own in found.groupby("family"):
        coverage = f"{own.coverage.mean():.1%} | {own.coverage.min():.0%}"
        width = f"{own.width.median():.2f} | {own.width.max():.2f}"
        print(f"| {name} | {len(own)} | {coverage} | {width} |")
    print(pd.concat([found.nsmallest(6, "coverage"), found.nlargest(6, "width")]).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
