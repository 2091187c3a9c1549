"""Estimators in the middle of a stream.

With release 0.2.0 installed, in tests/, `python -m compatibility.streams` wrote their fixtures.
"""

import pickle
from pathlib import Path

from compatibility.data import make_sparse_table

from skevalopt.linear_model import GradientDescentRegressor

FOLDER = Path(__file__).parent / "release-0.2.0" / "streams"
OPTIONS = {
    "sparse": {},
    "averaged": {"average": True, "penalty": "elasticnet"},
    "auto": {"alpha": "auto", "penalty": "elasticnet"},
}

if __name__ == "__main__":
    FOLDER.mkdir()
    X, y = make_sparse_table()
    for name, options in OPTIONS.items():
        model = GradientDescentRegressor(random_state=0, **options).partial_fit(X[:80], y[:80])
        stored = pickle.loads(data := pickle.dumps(model.partial_fit(X[80:], y[80:])))
        outputs = model.predict(X), model.partial_fit(X, y).predict(X)
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps((stored, *outputs), protocol=4))
