"""The update rules and the training loop, written plainly from their formulas."""

import numpy as np
from scipy.special import log_softmax, xlogy


def stepper(name, momentum=0.9, rho=0.9, beta1=0.9, beta2=0.999, eps=None, weight_decay=0.0):
    """Return a function (params, gradient, rate) -> new params, which keeps the rule's state."""
    eps = eps or {"adagrad": 1e-10, "adadelta": 1e-6}.get(name, 1e-8)
    b = s = v = u = m = top = 0.0
    t = 0

    def advance(params, g, rate):
        nonlocal b, s, v, u, m, top, t
        t += 1
        if name == "sgd":
            step = g
        elif name in ("momentum", "nesterov"):
            b = momentum * b + g
            step = g + momentum * b if name == "nesterov" else b
        elif name == "adagrad":
            s = s + g**2
            step = g / (np.sqrt(s) + eps)
        elif name == "adadelta":
            v = rho * v + (1 - rho) * g**2
            step = g * np.sqrt(u + eps) / np.sqrt(v + eps)
            u = rho * u + (1 - rho) * step**2
        elif name == "rmsprop":
            v = rho * v + (1 - rho) * g**2
            step = g / (np.sqrt(v) + eps)
        else:
            m = beta1 * m + (1 - beta1) * g
            v = beta2 * v + (1 - beta2) * g**2
            top = np.maximum(top, v) if name == "amsgrad" else v
            step = m / (1 - beta1**t) / (np.sqrt(top / (1 - beta2**t)) + eps)
        return params * (1 - rate * weight_decay) - rate * step

    return advance


def half_deviance(y, mean, power):
    """Return the integral of (y - t) / t ** power, for t from the mean to y."""
    if power == 1:
        return xlogy(y, y / mean) - (y - mean)
    if power == 2:
        return y / mean - 1 - np.log(y / mean)
    low, high = 1 - power, 2 - power
    return (y**high - y * mean**low) / low - (y**high - mean**high) / high


def losses(loss, outputs, y, epsilon=0.1, quantile=0.5, power=1.5):
    """Return each row's loss and its slopes. Classes are numbers; outputs is (rows, outputs)."""
    n_outputs = outputs.shape[1]
    if loss == "log_loss" and n_outputs > 1:
        logs, own = log_softmax(outputs, axis=1), np.eye(n_outputs)[y]
        return -(logs * own).sum(axis=1), np.exp(logs) - own
    if loss in ("poisson", "gamma", "tweedie"):
        power = {"poisson": 1, "gamma": 2}.get(loss, power)
        mean = np.exp(outputs[:, 0])
        return half_deviance(y, mean, power), ((mean - y) * mean ** (1 - power))[:, None]
    r = outputs - y[:, None]
    beyond = np.maximum(abs(r) - epsilon, 0)
    sign = np.where(y[:, None] == (np.arange(n_outputs) if n_outputs > 1 else 1), 1.0, -1.0)
    z = sign * outputs
    short = np.maximum(1 - z, 0)
    value, slope = {
        "squared_error": lambda: (r**2 / 2, r),
        "huber": lambda: (
            np.where(abs(r) <= epsilon, r**2 / 2, epsilon * abs(r) - epsilon**2 / 2),
            np.clip(r, -epsilon, epsilon),
        ),
        "epsilon_insensitive": lambda: (beyond, np.sign(r) * (beyond > 0)),
        "squared_epsilon_insensitive": lambda: (beyond**2, 2 * np.sign(r) * beyond),
        "quantile": lambda: (
            np.maximum(-quantile * r, (1 - quantile) * r),
            np.where(r > 0, 1 - quantile, -quantile) * (r != 0),
        ),
        "log_loss": lambda: (np.logaddexp(0, -z), -sign * np.exp(-np.logaddexp(0, z))),
        "hinge": lambda: (short, -sign * (z <= 1)),
        "squared_hinge": lambda: (short**2, -2 * sign * short),
        "modified_huber": lambda: (
            np.where(z < -1, -4 * z, short**2),
            -sign * np.where(z < -1, 4, 2 * short),
        ),
    }[loss]()
    return value.sum(axis=1), slope


def descend(
    X, y, *, rule, rate, batch_size, epochs, loss="squared_error", alpha=1e-4, weights=None,
    n_outputs=1,
):  # fmt: skip
    """Return the parameters after every step, intercept last. `rate` maps t = 1, 2... to a rate."""
    rows = np.column_stack([X, np.ones(len(X))])
    weights = np.ones(len(X)) if weights is None else weights
    params = np.zeros((n_outputs, rows.shape[1]))
    advance, path = stepper(rule), []
    for _ in range(epochs):
        for start in range(0, len(X), batch_size):
            batch = slice(start, start + batch_size)
            slopes = losses(loss, rows[batch] @ params.T, y[batch])[1] * weights[batch, None]
            gradient = slopes.T @ rows[batch] / len(slopes)
            gradient[:, :-1] += alpha * params[:, :-1]
            params = advance(params, gradient, rate(len(path) + 1))
            path.append(params)
    return np.array(path)


def objective(fitted, X, y, *, loss, alpha, l1_ratio=0.0, weights=None, **shape):
    """Return the mean loss plus the penalty of anything with `coef_` and `intercept_`."""
    coef = np.atleast_2d(fitted.coef_)
    values = losses(loss, X @ coef.T + fitted.intercept_, y, **shape)[0]
    penalty = (1 - l1_ratio) * (coef**2).sum() / 2 + l1_ratio * abs(coef).sum()
    return np.mean(values if weights is None else values * weights) + alpha * penalty
