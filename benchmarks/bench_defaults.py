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
from sklearn import linear_model as peers
from sklearn import metrics
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler

from skevalopt.linear_model import GradientDescentClassifier, GradientDescentRegressor

PEERS = {
    "log_loss": peers.LogisticRegression,
    "squared_error": peers.Ridge,
    "poisson": peers.PoissonRegressor,
}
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

    def fitted(X: Any, y: Any, weights: Any = None) -> Any:
        return predictions(ours(loss, tol=1e-12).fit(X, y, weights), X)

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


def held_out_ratio(table: RealTable) -> float:
    """Return our loss over that of scikit-learn's default on scaled numbers, in five folds."""
    _, loss, X, y, n_numeric = table
    score = {"log_loss": metrics.log_loss, "poisson": metrics.mean_poisson_deviance}.get(
        loss, metrics.mean_squared_error
    )
    folds = (StratifiedKFold if loss == "log_loss" else KFold)(5, shuffle=True, random_state=0)
    totals = np.zeros(2)
    for train, test in folds.split(X, y):
        scaled = X.copy()
        if n_numeric:
            scaler = StandardScaler().fit(X[train, :n_numeric])
            scaled[:, :n_numeric] = scaler.transform(X[:, :n_numeric])
        for place, (model, own) in enumerate([(ours(loss), X), (PEERS[loss](), scaled)]):
            totals[place] += score(y[test], predictions(model.fit(own[train], y[train]), own[test]))
    return float(totals[0] / totals[1])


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
    print("| Data | Loss | Shape | Largest change | Held-out loss | Standard errors off |")
    print("| --- | --- | --- | ---: | ---: | ---: |")
    rows = []
    for table in real_tables():
        rows.append(
            row := (largest_change(table), held_out_ratio(table), standard_errors_off(table))
        )
        shape = "{:,} × {:,}".format(*table.X.shape)
        off = "" if np.isnan(row[2]) else f"{row[2]:.2f}"
        print(f"| {table.name} | {table.loss} | {shape} | {row[0]:.0e} | {row[1]:.3f} | {off} |")
    changes, ratios, errors = np.transpose(rows)
    for measure, value, most in [
        ("Largest change of a prediction", changes.max(), 1e-4),
        ("Median held-out loss, over scikit-learn's", np.median(ratios), 1),
        ("Worst held-out loss", ratios.max(), 1.05),
        ("Most standard errors from statsmodels", np.nanmax(errors), 0.5),
        ("Worst of 500 ill-conditioned fits, in units of tol", worst_silent_gap(), 10),
    ]:
        print(f"\n{measure}: {value:.5g} (at most {most:g}){' MISSED' * (not value <= most)}")


if __name__ == "__main__":
    main()
