"""How much slower update_rule="auto" is than the best of our own solvers, over a grid of tables."""

import itertools
import warnings
from typing import Any

import numpy as np
from harness import best_time, format_time, selected
from scipy import sparse
from threadpoolctl import threadpool_limits

from skevalopt.linear_model import GradientDescentClassifier, GradientDescentRegressor
from skevalopt.linear_model._problem import pose
from skevalopt.linear_model._solvers import SOLVERS

SHAPES = [(200, 20), (20_000, 20), (3000, 100), (40_000, 150), (4000, 700), (200, 4000)]
SPARSE_SHAPES = [(100_000, 50, 5), (20_000, 300, 8), (10_000, 3000, 20), (3000, 50_000, 40)]
MODELS = [
    ("squared_error", "l2"),
    ("squared_error", "l1"),
    ("log_loss", "l2"),
    ("log_loss", "l1"),
    ("hinge", "l2"),
]
HOPELESS = 15  # A solver whose estimate is this many times the lowest is not timed.


def tables() -> Any:
    rng = np.random.default_rng(0)
    for (n_rows, n_columns), correlation in itertools.product(SHAPES, (0, 0.9)):
        X = rng.standard_normal((n_columns, n_rows))
        for j in range(1, n_columns):
            X[j] = correlation * X[j - 1] + (1 - correlation**2) ** 0.5 * X[j]
        yield f"{n_rows:,} × {n_columns:,}, correlation {correlation}", X.T.copy()
    for n_rows, n_columns, stored in SPARSE_SHAPES:
        columns = (n_columns * rng.random(n_rows * stored) ** 3).astype(np.int32)
        starts = np.arange(0, len(columns) + 1, stored, dtype=np.int32)
        values = np.full(len(columns), stored**-0.5)
        X = sparse.csr_array((values, columns, starts), shape=(n_rows, n_columns))
        X.sum_duplicates()
        yield f"{n_rows:,} × {n_columns:,}, {stored} a row", X


def estimates(model: Any, X: Any, y: Any) -> dict[str, float]:
    options = model._options(streaming=False)
    problem = pose(*model._read(X, y, None, options), options)
    with threadpool_limits(1):
        costs = {name: solver.cost(problem, 1) for name, solver in SOLVERS.items()}
    return {name: cost for name, cost in costs.items() if cost is not None}


def main() -> None:
    warnings.simplefilter("error")
    print("\n## The choice of solver\n\n| Work | Choice | Time | Best | Ratio |")
    print("| --- | --- | ---: | --- | ---: |")
    ratios = []
    for (name, X), (loss, penalty) in itertools.product(tables(), MODELS):
        if not selected(work := f"{loss}, {penalty}, {name}"):
            continue
        rng = np.random.default_rng(1)
        signal = X @ (
            rng.standard_normal(X.shape[1]) * (rng.random(X.shape[1]) < 30 / X.shape[1] + 0.02)
        )
        y = signal / signal.std() + rng.normal(0, 0.7, len(signal))
        kind = GradientDescentRegressor if loss == "squared_error" else GradientDescentClassifier
        y = y if loss == "squared_error" else y > np.median(y)
        largest = abs(X.T @ (y - y.mean())).max() / len(y)
        model = kind(loss, penalty=penalty, alpha=0.03 * largest if penalty == "l1" else "auto")
        costs, times, values = estimates(model, X, y), {}, []
        choice = min(costs, key=costs.__getitem__)
        for rule in (rule for rule, cost in costs.items() if cost <= HOPELESS * costs[choice]):
            model.set_params(update_rule=rule)
            times[rule] = best_time(lambda m=model, d=(X, y): m.fit(*d), budget=0.03, rounds=2)[0]
            values.append(model.loss_curve_[-1])
        np.testing.assert_allclose(values, min(values), rtol=model.tol)
        best = min(times, key=times.__getitem__)
        ratios.append(times[choice] / times[best])
        print(f"| {work} | {choice} | {format_time(times[choice])} | {best} | {ratios[-1]:.1f} |")
        print(
            "<!--",
            *(f"{r}: {1e3 * t:.1f} ms, estimate {costs[r] / 1e6:.1f};" for r, t in times.items()),
            "-->",
        )
    print(f"\nWorst ratio: {max(ratios):.1f} (at most 2){' MISSED' * (max(ratios) > 2)}")


if __name__ == "__main__":
    main()
