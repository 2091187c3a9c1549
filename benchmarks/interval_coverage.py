"""How often default 95% intervals hold the truth, and paired tests reject a true null.

A seeded simulation, not a timing. The truth is the metric on four million rows of the same source.
"""

import numpy as np
from scipy.special import expit, ndtri

from skevalopt.metrics import CATALOG
from skevalopt.stats import compare_predictions, confidence_interval, threshold_for

METRICS = ("roc_auc", "average_precision", "f1", "log_loss", "mean_squared_error")
DESIGNS = ("independent rows", "weights", "100 clusters")
ROWS_PER_CLUSTER = 10
TRUTH_ROWS = 4_000_000


def draw(generator: np.random.Generator, design: str, n_rows: int) -> tuple[dict, dict]:
    """Return (truth, model a, model b) by kind of prediction, and the design's arguments.

    About 30% of the rows are positive, and the two models are equally good. Clusters shift the
    signal and each model's errors. Weights are log-normal and rise with the signal.
    """
    groups = np.arange(n_rows) // ROWS_PER_CLUSTER

    def noise() -> np.ndarray:
        own = generator.normal(size=n_rows)
        if design != "100 clusters":
            return own
        return np.sqrt(0.7) * own + np.sqrt(0.3) * generator.normal(size=groups[-1] + 1)[groups]

    signal = noise()
    y = (generator.random(n_rows) < expit(1.5 * signal - 1.2)).astype(np.int64)
    errors = noise(), noise()
    scores = [expit(1.3 * signal - 1.2 + 0.6 * error) for error in errors]
    data = {
        "score": (y, *scores),
        "probability": (y, *scores),
        "label": (y, *((score > 0.4).astype(np.int64) for score in scores)),
        "value": (signal, *(signal + error for error in errors)),
    }
    if design == "weights":
        return data, {"sample_weight": np.exp(0.3 * signal + 0.6 * generator.normal(size=n_rows))}
    return data, {"groups": groups} if design == "100 clusters" else {}


def rates(
    design: str, names: tuple[str, ...], n_runs: int, truth_rows: int = TRUTH_ROWS
) -> dict[str, tuple[float, float]]:
    """Return each metric's coverage and false-positive rate at 1,000 rows."""
    generator = np.random.default_rng(0)
    data, arguments = draw(generator, design, truth_rows)
    weights = arguments.get("sample_weight")
    truths = {
        name: CATALOG[name](*data[CATALOG[name].prediction][:2], sample_weight=weights)
        for name in names
    }
    counts = np.zeros((len(names), 2))
    for run in range(n_runs):
        data, arguments = draw(generator, design, 1000)
        for row, name in zip(counts, names, strict=True):
            y, a, b = data[CATALOG[name].prediction]
            interval = confidence_interval(name, y, a, random_state=run, **arguments)
            test = compare_predictions(name, y, a, b, random_state=run, **arguments)
            row += interval.low <= truths[name] <= interval.high, test.pvalue < 0.05
    return dict(zip(names, map(tuple, counts / n_runs), strict=True))


def small_sample_auc(n_runs: int, auc: float = 0.95) -> float:
    """Return the coverage of AUC's interval on 60 rows with 15 positives."""
    generator, y = np.random.default_rng(0), np.repeat([1, 0], [15, 45])
    shift = np.sqrt(2) * ndtri(auc)
    draws = (generator.normal(size=60) + shift * y for _ in range(n_runs))
    intervals = (confidence_interval("roc_auc", y, scores) for scores in draws)
    return float(np.mean([0 <= each.low <= auc <= each.high <= 1 for each in intervals]))


def thresholds_hold(n_runs: int, **target: float) -> float:
    """Return how often a threshold from 1,000 rows meets its target on the population."""
    generator, held = np.random.default_rng(0), 0
    for _ in range(n_runs):
        scores = generator.random(1000)
        try:
            cut = threshold_for(generator.random(1000) < scores, scores, **target).threshold
        except ValueError:  # Finding no threshold counts as a miss.
            continue
        truth = {"precision": (1 + cut) / 2, "recall": 1 - cut**2}
        held += all(truth[name] >= level for name, level in target.items())
    return held / n_runs


def main(n_runs: int = 4000) -> None:
    """Print the table."""
    results = [rates(design, METRICS, n_runs) for design in DESIGNS]
    print(f"\n## Coverage / false positives, {n_runs} runs\n\n| Metric | {' | '.join(DESIGNS)} |")
    print("| --- |" + " ---: |" * len(DESIGNS))
    for name in METRICS:
        cells = [f"{result[name][0]:.1%} / {result[name][1]:.1%}" for result in results]
        print(f"| `{name}` | {' | '.join(cells)} |")
    print(f"\nAUC 0.95, 60 rows, 15 positives: {small_sample_auc(n_runs):.1%}")
    for name in ("precision", "recall"):
        print(f"threshold_for, {name} 0.8: {thresholds_hold(n_runs, **{name: 0.8}):.1%}")


if __name__ == "__main__":
    main()
