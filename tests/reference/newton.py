"""Newton's method in extended precision, for optima that float64 solvers can be held to."""

import numpy as np

from reference.descent import losses


def orthonormal(X):
    """Return a basis of the columns and a constant, by Gram-Schmidt done twice in long doubles."""
    basis = []
    for column in [np.ones(len(X), np.longdouble), *np.longdouble(X).T - X[0, :, None]]:
        for other in 2 * basis:
            column = column - other * (other @ column)
        basis.append(column / np.sqrt(column @ column))
    return np.array(basis, float).T


def lowest_loss(loss, X, y):
    """Return the least mean loss of a linear model with one output and no penalty."""
    basis = orthonormal(X)

    def at(params):
        return losses(loss, basis @ params[:, None], y)

    params = np.zeros(basis.shape[1])
    for _ in range(100):
        (values, slopes), outputs = at(params), basis @ params[:, None]
        curvatures = (losses(loss, outputs + 1e-6, y)[1] - slopes) / 1e-6
        step = np.linalg.solve(basis.T @ (curvatures * basis), basis.T @ slopes[:, 0])
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            while not at(params - step)[0].sum() <= values.sum():
                step /= 2
        params -= step
        if slopes[:, 0] @ basis @ step < 1e-14 * values.sum():
            break
    return at(params)[0].mean()


def mean_loss(loss, model, X, y):
    outputs = np.longdouble(X) @ np.longdouble(model.coef_).ravel() + model.intercept_
    return losses(loss, np.array(outputs, float)[:, None], y)[0].mean()


def ill_conditioned(seed):
    """Return a loss, badly recoded columns, and targets that depend on all their directions."""
    rng = np.random.default_rng(seed)
    loss = ["log_loss", "squared_error", "poisson", "squared_hinge", "gamma"][seed % 5]
    n_rows, n_columns = int(rng.choice([200, 1000, 6000])), int(rng.integers(2, 9))
    X = rng.normal(size=(n_rows, n_columns))
    signal = X @ rng.normal(size=n_columns) / n_columns**0.5
    closeness = 10 ** -rng.uniform(0, 10)
    for column in np.flatnonzero(rng.random(n_columns) < 0.5):
        X[:, column] = (
            X[:, column - 1] + max(closeness, 1e-10 if column % 2 else 1e-1) * X[:, column]
        )
    closeness = np.linalg.svd(X, compute_uv=False)[-1] / n_rows**0.5
    # An offset may take all but four of the digits that the closest columns leave.
    X += 10 ** (rng.uniform(-6, 0, n_columns) * rng.integers(2)) * 1e12 * min(closeness, 1)
    X *= 10 ** rng.uniform(-8, 8, n_columns)
    y = {
        "squared_error": signal + rng.normal(size=n_rows),
        "poisson": rng.poisson(np.exp(signal)),
        "gamma": rng.gamma(3, np.exp(signal)),
    }.get(loss, (signal + rng.logistic(size=n_rows) > 0).astype(int))
    return loss, X, y
