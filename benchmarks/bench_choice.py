"""How much slower update_rule="auto" is than the best of our own solvers, over a grid of tables."""

import itertools
import warnings
from typing import Any

import numpy as np
from harness import best_time, format_time, selected
from scipy import sparse

from skevalopt.linear_model import GradientDescentClassifier, GradientDescentRegressor
from skevalopt.linear_model._problem import pose
from skevalopt.linear_model._solvers import SOLVERS
from skevalopt.linear_model._solvers._dual_descent import row_length

SHAPES = [(200, 20), (20_000, 20), (3000, 100), (40_000, 150), (4000, 700), (200, 4000)]
SPARSE_SHAPES = [(100_000, 50, 5), (20_000, 300, 8), (10_000, 3000, 20), (3000, 50_000, 40)]
# The loss, the penalty, the number of classes, and whether there is an intercept.
MODELS = [
    ("squared_error", "l2", 0, True),
    ("squared_error", "l1", 0, True),
    ("log_loss", "l2", 2, True),
    ("log_loss", "l1", 2, True),
    ("hinge", "l2", 2, True),
]
RARER_MODELS = [
    ("log_loss", "l1", 2, False),
    ("log_loss", "l2", 5, True),
    ("squared_hinge", "l2", 5, False),
    ("squared_hinge", "l1", 5, True),
]
HOPELESS = 1e10  # multiplications in a Hessian. Solvers that need many such are not timed.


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


def rivals(model: Any, X: Any, y: Any) -> list[str]:
    """Return the solvers that suit, but for those that would take far too long."""
    options = model._options(streaming=False)
    problem = pose(*model._read(X, y, None, options), options)
    names = {name for name, solver in SOLVERS.items() if solver.suits(problem)}
    size = problem.side * problem.target.n_outputs
    if (len(y) + size) * size**2 > HOPELESS:
        names -= {"newton", "interior_point"} if len(names) > 1 else set()
    if problem.side > 2000:
        names -= {"cholesky", "gram_coordinate_descent"}
    if len(y) > 2000:
        names -= {"dual_cholesky"}
    if len(names) > 1 and "dual_coordinate_descent" in names and row_length(problem) > 300:
        names.remove("dual_coordinate_descent")
    return sorted(names)


def compare(models: list[tuple[str, str, int, bool]]) -> list[float]:
    ratios = []
    for (name, X), (loss, penalty, n_classes, intercept) in itertools.product(tables(), models):
        traits = f"{n_classes} classes, " * (n_classes > 2) + "no intercept, " * (not intercept)
        if not selected(work := f"{loss}, {penalty}, {traits}{name}"):
            continue
        rng = np.random.default_rng(1)
        is_used = rng.random(X.shape[1]) < 30 / X.shape[1] + 0.02
        signal = X @ (rng.standard_normal(X.shape[1]) * is_used)
        y = signal / signal.std() + rng.normal(0, 0.7, len(signal))
        first = y
        if n_classes:
            y = np.argsort(np.argsort(y)) * n_classes // len(y)
            first = y == 0
        largest = abs(X.T @ (first - first.mean())).max() / len(y)
        size = {"alpha": 0.03 * largest} if penalty == "l1" else {"strength": 1}
        kind = GradientDescentClassifier if n_classes else GradientDescentRegressor
        model = kind(loss, penalty=penalty, fit_intercept=intercept, **size)
        times, values, choice = {}, [], None
        for rule in [*rivals(model, X, y), "auto"]:
            model.set_params(update_rule=rule)
            times[rule] = best_time(lambda m=model, d=(X, y): m.fit(*d), budget=0.01, rounds=2)[0]
            values.append(model.loss_curve_[-1])
            choice = model.update_rule_ if rule == "auto" else choice
        np.testing.assert_allclose(values, min(values), rtol=model.tol)
        best = min(times, key=times.__getitem__)
        ratios.append(times["auto"] / times[best])
        print(f"| {work} | {choice} | {format_time(times['auto'])} | {best} | {ratios[-1]:.1f} |")
        print("<!--", *(f"{rule}: {1e3 * t:.1f} ms;" for rule, t in times.items()), "-->")
    return ratios


def main() -> None:
    warnings.simplefilter("error")
    for name, models in ("usual", MODELS), ("rarer", RARER_MODELS):
        print(f"\n## The choice of solver: {name} models\n")
        print("| Work | Choice | Time | Best | Ratio |\n| --- | --- | ---: | --- | ---: |")
        if ratios := compare(models):
            missed = " MISSED" * (max(ratios) > 2)
            print(f"\nMedian {np.median(ratios):.1f}; worst {max(ratios):.1f} (at most 2){missed}")


if __name__ == "__main__":
    main()
