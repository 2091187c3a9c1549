"""How often verdicts are wrong on real logs: flights and whether they arrived late.

Run ``python benchmarks/verdict_errors.py [runs]``. A model is the booster's log odds with noise of
its own, so that two models with as much noise are equally good.
"""

import sys
import warnings
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.random import Generator
from populations import HALVES, population
from scipy.optimize import brentq
from scipy.special import expit

from skevalopt.metrics import average_precision_score, roc_auc_score
from skevalopt.offline import Gate, Report, evaluate

N_ROWS, MARGIN, NOISE = 100_000, 0.01, 0.15
METRICS = "roc_auc", "average_precision", "log_loss", "brier_score", "accuracy"


@cache
def flights() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return whether each flight was late, the booster's log odds, and the delay."""
    everyone = population(HALVES["report"][-1])
    signal = (everyone.boosted - everyone.boosted.mean()) / everyone.boosted.std()
    return everyone.y.to_numpy() > 0, 0.7 * signal.to_numpy() - 0.4, everyone.y.to_numpy()


def noise_for(drop: float) -> float:
    """Return the noise that costs so much AUC."""
    y, odds = (np.tile(column, 20) for column in flights()[:2])
    noise = np.random.default_rng(0).normal(size=len(y))
    goal = roc_auc_score(y, odds + NOISE * noise) - drop
    return brentq(lambda size: roc_auc_score(y, odds + size * noise) - goal, NOISE, 5, xtol=1e-4)


def report_on(
    rng: Generator, n_segments: int, noise: float, n_models: int, gates: list[Gate]
) -> Report:
    """The first segment has a tenth of the rows, and there the candidates have this `noise`."""
    rows = rng.integers(len(flights()[0]), size=N_ROWS)
    y, odds = (column[rows] for column in flights()[:2])
    sizes = 1 / np.arange(4, n_segments + 3)
    segment = rng.choice(n_segments, N_ROWS, p=np.r_[0.1, 0.9 * sizes / sizes.sum()])
    models = {"old": expit(odds + NOISE * rng.normal(size=N_ROWS))}
    for i in range(n_models):
        models[f"new {i}"] = expit(odds + np.where(segment, NOISE, noise) * rng.normal(size=N_ROWS))
    options = {"scores": list(models), "metrics": [gate.metric for gate in gates], "gates": gates}
    log = models | {"y": y, "segment": segment}
    return evaluate(log, label="y", baseline="old", by="segment", **options)


def contradicts(report: Report) -> bool:
    """Say whether a verdict passes above a printed interval that lies wholly beyond its limit."""
    rows = (row for row in report.differences if row["n"] >= N_ROWS / 100)
    return bool(report.verdict) and any(row["high"] < -MARGIN for row in rows)


def segment_rates(n_runs: int) -> Iterator[tuple[str, float]]:
    rng, harmful = np.random.default_rng(0), noise_for(2 * MARGIN)
    gate, contradictions = [Gate("roc_auc", no_worse_by=MARGIN, segments=True)], []
    no_loss = [Gate(metric, no_worse_by=0, segments=True) for metric in METRICS]
    for count in 20, 200:
        for name, noise in ("A tenth is at twice the margin", harmful), ("Equal models", NOISE):
            reports = [report_on(rng, count, noise, 1, gate) for _ in range(n_runs)]
            contradictions += map(contradicts, reports)
            yield f"{name}, {count} segments: passes", np.mean([bool(x.verdict) for x in reports])
        reports = (report_on(rng, count, NOISE, 5, no_loss) for _ in range(n_runs // 2))
        fails = np.mean([x.verdict.status == "fail" for x in reports])
        yield f"5 equal models, 5 metrics, margin 0, {count} segments: fails", fails
    yield "Passes above a printed interval beyond the limit", np.mean(contradictions)


def limit_rates(n_runs: int) -> Iterator[tuple[str, float]]:
    """Yield how often a model passes whose true value is exactly the limit."""
    rng, (_, odds, delays) = np.random.default_rng(0), flights()
    delays = delays + rng.random(len(delays))  # They are whole minutes.
    for share, size in (0.99, 50), (0.99, 100), (0.99, 1000), (0.95, 100), (0.5, 100):
        gate = Gate(f"quantile(q={share})", at_most=np.quantile(delays, share))
        logs = ({"delay": rng.choice(delays, size)} for _ in range(n_runs))
        passes = [bool(evaluate(x, measurements="delay", gates=gate).verdict) for x in logs]
        yield f"The {share} quantile of {size:,} rows at its limit: passes", np.mean(passes)
    is_rare = delays > np.quantile(delays, 0.99)
    for name, shift in ("a weak", 0), ("a strong", 2):
        scores = odds + shift * is_rare
        gate = Gate("average_precision", at_least=average_precision_score(is_rare, scores))
        for size in 20_000, 100_000, 1_000_000:
            passes = []
            for _ in range(n_runs):
                counts = rng.poisson([size / 100, 0.99 * size / 100])
                classes = np.flatnonzero(is_rare), np.flatnonzero(~is_rare)
                rows = np.concatenate(list(map(rng.choice, classes, counts)))
                log = {"y": is_rare[rows], "m": scores[rows], "w": np.repeat([1, 100], counts)}
                options = {"weight": "w", "metrics": gate.metric, "gates": gate}
                passes.append(bool(evaluate(log, label="y", scores="m", **options).verdict))
            case = f"Down-sampled AP of {name} model, from {size:,} rows"
            yield f"{case}, at its limit: passes", np.mean(passes)


def main(n_runs: str = "200", *parts: str) -> None:
    """Print the table."""
    print("| Case | Share of the runs |\n| --- | ---: |")
    with warnings.catch_warnings(action="ignore"):
        for part in parts or ("segments", "limits"):
            for case, rate in {"segments": segment_rates, "limits": limit_rates}[part](int(n_runs)):
                print(f"| {case} | {rate:.1%} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
