"""Drawing and saving a curve of 1e7 scores, beside scikit-learn's displays.

Ours also computes the interval in the legend and, for ROC, the band.
"""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from harness import print_header, race
from sklearn.metrics import PrecisionRecallDisplay, RocCurveDisplay

from skevalopt.plot import plot_precision_recall, plot_roc


def draw(plot: Callable[..., Any], y_true: np.ndarray, y_score: np.ndarray) -> float:
    """Render a plot to PNG and return the area under the line that was drawn."""
    figure, ax = plt.subplots(layout="constrained")
    plot(y_true, y_score, ax=ax)
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)
    x, y = ax.lines[0].get_data()
    return abs(float(np.diff(x) @ (y[1:] + y[:-1]))) / 2


def main(n_rows: int = 10_000_000) -> None:
    plt.switch_backend("Agg")
    generator = np.random.default_rng(0)
    y_true = (generator.random(n_rows) < 0.3).astype(np.int64)
    data = y_true, y_true + generator.normal(size=n_rows)
    print_header("Plots")
    for ours, display in [
        (plot_roc, RocCurveDisplay),
        (plot_precision_recall, PrecisionRecallDisplay),
    ]:
        race(
            f"`{ours.__name__}` to PNG, {n_rows:,} rows",
            partial(draw, ours, *data),
            {"scikit-learn": (partial(draw, display.from_predictions, *data), None)},
            check=partial(np.testing.assert_allclose, atol=1e-4),
        )


if __name__ == "__main__":
    main()
