"""Predictions and single steps, where the cost of a call matters as much as the work."""

from typing import Any

import numpy as np
import pandas as pd
from harness import assert_close, print_header, race
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from skevalopt import optim
from skevalopt.linear_model import GradientDescentClassifier


def race_prediction(work: str, X: Any, y: Any, rows: Any, method: str) -> None:
    ours = GradientDescentClassifier(alpha=0.01).fit(X, y)
    peer = LogisticRegression(C=1e-9).fit(X, y)
    peer.coef_[...], peer.intercept_[...] = ours.coef_, ours.intercept_
    race(
        work,
        lambda: getattr(ours, method)(rows),
        {"scikit-learn": (lambda: getattr(peer, method)(rows), 2)},
        check=lambda *results: assert_close(*results, rtol=1e-4),
    )


def race_predictions() -> None:
    rng = np.random.default_rng(0)
    X = sparse.csr_array(sparse.random(400, 50_000, density=1e-3, random_state=rng))
    race_prediction("One sparse row, 20 classes", X, np.arange(400) % 20, X[[0]], "predict")
    frame = pd.DataFrame(rng.normal(size=(1000, 20))).add_prefix("x")
    y = frame.x0 + rng.logistic(size=1000) > 0
    race_prediction("One pandas row", frame, y, frame.iloc[:1], "predict")
    X = rng.normal(size=(10**6, 20)).astype(np.float32)
    race_prediction("Probabilities of 1e6 float32 rows", X[:1000], y, X, "predict_proba")


def race_step(rule: optim.UpdateRule, size: int, target: float) -> None:
    gradient, ours, theirs = np.random.default_rng(0).normal(size=size), *np.zeros((2, size))
    state, (mean, square), count = rule.init(ours), np.zeros((2, size)), [0]

    def step() -> None:
        rule.step(ours, gradient, state)

    def plain() -> None:
        count[0] += 1
        if isinstance(rule, optim.SGD):
            np.subtract(theirs, 0.01 * gradient, out=theirs)
            return
        mean[:] = 0.9 * mean + 0.1 * gradient
        square[:] = 0.999 * square + 0.001 * gradient**2
        scale = np.sqrt(square / (1 - 0.999 ** count[0])) + 1e-8
        np.subtract(theirs, 0.01 / (1 - 0.9 ** count[0]) * mean / scale, out=theirs)

    def check(*_: None) -> None:  # With a constant gradient, every step is the same.
        assert_close(ours / state.t, theirs / count[0], rtol=1e-6)

    work = f"A step of {type(rule).__name__} on {size:,} parameters"
    race(work, step, {"NumPy": (plain, target)}, check=check)


def main() -> None:
    print_header("Small calls")
    race_predictions()
    race_step(optim.Adam(), 1000, 2)
    race_step(optim.SGD(), 10**7, 1)


if __name__ == "__main__":
    main()
