"""Default intervals hold their level, and are not much wider than they must be."""

import numpy as np
import pytest

from skevalopt.offline import evaluate

N_RUNS = 400
pytestmark = pytest.mark.filterwarnings("ignore::skevalopt.stats.UnreliableResultWarning")


def scores(rng, size, rate=0.35, cluster_rows=1):
    """Logistic noise, of which a cluster shares a part. The second model has more."""
    y, cluster = rng.random(size) < rate, np.arange(size) // cluster_rows
    luck = rng.uniform(-1, 1, (2, cluster[-1] + 1))[:, cluster] * (cluster_rows > 1)
    odds = (2 + luck) * (y - 0.5) + np.array([[0.8], [1]]) * rng.logistic(size=(2, size))
    a, b = 1 / (1 + (1 - rate) / rate * np.exp(-odds / 2))
    return {"y": y, "a": a, "b": b, "cluster": cluster}


def uneven_users(rng, size):
    """In each run, the clusters' sizes grow from one row to a tenth of all."""
    log, place = scores(rng, size), np.arange(size) % 1024
    cluster = np.arange(size) // 1024 * 61 + (6 * np.log2(1 + place)).astype(int)
    push = np.exp(rng.uniform(-0.5, 0.5, cluster.max() + 1)[cluster] * (log["y"] - 0.5))
    return log | {"cluster": cluster} | {x: log[x] ** push for x in "ab"}


def weighted(rng, size):
    return scores(rng, size) | {"weight": rng.gamma(0.4, size=size)}


def many_classes(rng, size):
    y, *guesses = rng.geometric(0.12, (3, size)).clip(max=25)
    a, b = (np.where(rng.random(size) < 0.7, y, guess) for guess in guesses)
    return {"y": y, "a": a, "b": b}


def values(rng, size, shape=4):
    """Weibull errors, whose tail is the longer the smaller the shape."""
    y, errors = (
        rng.uniform(0, 20, size),
        rng.weibull(shape, (2, size)) * rng.choice([-1, 1], (2, size)),
    )
    return {"y": y, "a": y + errors[0], "b": y + 1.2 * errors[1]}


def normal_errors(rng, size):
    return {"y": np.zeros(size), "a": rng.normal(size=size), "b": rng.normal(size=size)}


OF_SCORES = ["roc_auc", "average_precision", "log_loss", "f1"]
OF_VALUES = ["mean_absolute_error", "mean_squared_error", "r2"]


@pytest.mark.parametrize(
    ("source", "size", "options", "metrics", "least", "typical", "widest"),
    [
        (scores, 100, {}, OF_SCORES, 0.94, 1.2, 1.4),
        (scores, 1000, {}, OF_SCORES, 0.935, 1.08, 1.2),
        (scores, 400, {"rate": 0.025}, OF_SCORES[:3], 0.94, 1.5, 2),
        (scores, 600, {"cluster_rows": 30}, OF_SCORES, 0.945, 1.35, 1.5),
        (uneven_users, 1024, {}, OF_SCORES[::2], 0.945, 1.4, 1.6),
        (weighted, 500, {}, OF_SCORES, 0.935, 1.2, 1.3),
        (many_classes, 600, {}, ["f1_macro", "balanced_accuracy"], 0.94, 1.3, 1.5),
        (values, 100, {"shape": 1.5}, OF_VALUES, 0.94, 1.2, 1.4),
        (values, 300, {"shape": 0.6}, OF_VALUES, 0.91, 1.5, 1.7),
        (normal_errors, 50, {}, OF_VALUES[1:2], 0.94, 1.3, 1.45),
    ],
)
@pytest.mark.long
def test_coverage_and_width(source, size, options, metrics, least, typical, widest):
    log = source(np.random.default_rng(35), size * N_RUNS, **options)
    log["run"] = np.arange(size * N_RUNS) // size
    models = {"scores" if metrics[0] in OF_SCORES else "predictions": ["a", "b"], "baseline": "a"}
    design = {"weight": "weight"} if source is weighted else {}
    design |= {"groups": "cluster"} if source is uneven_users or "cluster_rows" in options else {}
    report = evaluate(log, label="y", **models, metrics=metrics, by="run", **design)
    # All the runs together give the truth.
    table = np.hstack([report._numbers.estimates, report._numbers.differences[:, :, :3]])
    truth, (estimate, low, high) = table[0, :, 0], table[1:].transpose(2, 0, 1)
    coverage = ((low <= truth) & (truth <= high)).mean(axis=0)
    widths = np.nanmedian(high - low, axis=0) / np.ptp(
        np.nanquantile(estimate, [0.025, 0.975], axis=0), axis=0
    )
    assert coverage.mean() >= least and coverage.min() >= least - 0.04
    assert np.median(widths) <= typical and widths.max() <= widest


def test_down_sampled_negatives_do_not_flatter_average_precision():
    rng, y = np.random.default_rng(35), np.arange(1000 * 200) % 2 == 0
    log = {
        "y": y,
        "m": rng.gumbel(size=len(y)) + 3 * y,
        "w": np.where(y, 1, 100),
        "run": np.arange(len(y)) // 1000,
    }
    options = {"weight": "w", "by": "run", "metrics": "average_precision"}
    whole, *runs = evaluate(log, label="y", scores="m", **options).to_dicts()
    assert np.mean([row["estimate"] > whole["estimate"] for row in runs]) > 0.6
    assert np.mean([row["low"] > whole["estimate"] for row in runs]) <= 0.05
