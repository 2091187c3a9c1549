"""Whether the estimators' defaults give the right model on real data, with no scaler."""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import statsmodels.api as sm
from real_tables import RealTable, real_tables
from scipy import sparse
from scipy.linalg import qr

from skevalopt.linear_model import GradientDescentClassifier, GradientDescentRegressor

FAMILIES = {
    "log_loss": sm.families.Binomial,
    "squared_error": sm.families.Gaussian,
    "poisson": sm.families.Poisson,
}
CLASS_LOSSES = "log_loss", "squared_hinge"
ROWS_A_COLUMN = 100  # of the rarer class, for the comparison with an unpenalised fit


def ours(loss: str, **options: Any) -> Any:
    kind = GradientDescentClassifier if loss in CLASS_LOSSES else GradientDescentRegressor
    return kind(loss, **options)


def predictions(model: Any, X: Any) -> Any:
    return getattr(model, "predict_proba", model.predict)(X)


def largest_change(table: RealTable) -> float:
    """Return how far any recoding that should not matter moves a prediction, over their spread."""
    (_, loss, X, y, _), rng = table, np.random.default_rng(0)
    # On a wide table, the choice of a strength also tries the columns in their given units.
    strength = "auto" if X.shape[0] >= 10 * X.shape[1] else 1

    def fitted(X: Any, y: Any, weights: Any = None) -> Any:
        return predictions(ours(loss, tol=1e-12, strength=strength).fit(X, y, weights), X)

    expected, units = fitted(X, y), 10 ** rng.uniform(-6, 6, X.shape[1])
    others = [fitted(X, y, np.full(len(y), 1 / len(y)))]
    if sparse.issparse(X):
        others.append(fitted(X @ sparse.diags(units), y))
        X, y = X[:2000], y[:2000]
        X = X[:, X.getnnz(axis=0) > 0]
        change = abs(fitted(X, y) - fitted(X.toarray(), y)).max() / expected.std()
    else:
        origins = 1000 * X.std(axis=0) * rng.normal(size=X.shape[1])
        others += [fitted((X + origins) * units, y), fitted(sparse.csr_array(X), y)]
        change = 0.0
    if loss != "log_loss":
        others.append(fitted(X, 1e6 * y) / 1e6)
    return max(change, *(abs(other - expected).max() / expected.std() for other in others))


def standard_errors_off(table: RealTable) -> float:
    """Return the largest distance from statsmodels' coefficients; NaN if the rows are too few."""
    _, loss, X, y, _ = table
    n_rows = np.bincount(y).min() if loss == "log_loss" else len(y)
    if n_rows < ROWS_A_COLUMN * X.shape[1] or (loss == "log_loss" and y.max() > 1):
        return np.nan
    # Without a penalty, a full set of dummies has no coefficients of its own, so one of each goes.
    pivots = abs(qr(X - X.mean(axis=0), mode="r")[0].diagonal())
    X = X[:, pivots > 1e-8 * X.std(axis=0) * len(X) ** 0.5]
    exact = sm.GLM(y, sm.add_constant(X), FAMILIES[loss]()).fit()
    return float((abs(ours(loss).fit(X, y).coef_.ravel() - exact.params[1:]) / exact.bse[1:]).max())


def worst_silent_gap(n_problems: int = 500) -> float:
    """Return how many times `tol` an ill-conditioned fit ends above Newton's method, at most."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from reference.newton import ill_conditioned, lowest_loss, mean_loss

    gaps = []
    for loss, X, y in map(ill_conditioned, range(n_problems)):
        model = ours(loss, penalty=None).fit(X, y)
        gaps.append((mean_loss(loss, model, X, y) / lowest_loss(loss, X, y) - 1) / model.tol)
    return max(gaps)


def main() -> None:
    warnings.filterwarnings("ignore", module="sklearn")
    warnings.filterwarnings("error", message="GradientDescent")
    print("\n## The estimators' defaults\n")
    print("| Data | Loss | Shape | Largest change | Standard errors off |")
    print("| --- | --- | --- | ---: | ---: |")
    rows = []
    for table in real_tables():
        rows.append(row := (largest_change(table), standard_errors_off(table)))
        shape = "{:,} × {:,}".format(*table.X.shape)
        off = "" if np.isnan(row[1]) else f"{row[1]:.2f}"
        print(f"| {table.name} | {table.loss} | {shape} | {row[0]:.0e} | {off} |")
    changes, errors = np.transpose(rows)
    for measure, value, most in [
        ("Largest change of a prediction", changes.max(), 1e-4),
        ("Most standard errors from statsmodels", np.nanmax(errors), 0.5),
        ("Worst of 500 ill-conditioned fits, in units of tol", worst_silent_gap(), 10),
    ]:
        print(f"\n{measure}: {value:.5g} (at most {most:g}){' MISSED' * (not value <= most)}")


if __name__ == "__main__":
    main()
