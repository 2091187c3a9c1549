"""The data from which every release makes its fixtures."""

import numpy as np
import pyarrow as pa

import skevalopt

X = np.sin(np.arange(120.0) ** 2).reshape(40, 3)
VALUES = X @ [1, -2, 3] + np.cos(np.arange(40))
CLASSES = np.digitize(VALUES, [-1, 1])


def make_report():
    log = pa.table({"y": CLASSES > 0, "a": X[:, 2], "b": X[:, 0], "side": ["left", "right"] * 20})
    return skevalopt.evaluate(log, label="y", scores=["a", "b"], by="side", baseline="a")
