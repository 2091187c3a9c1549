"""The held-out rows of early stopping."""

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.randomness import stream
from skevalopt.linear_model._features import LARGEST_VALUE, Model, linear_outputs
from skevalopt.linear_model._options import Options
from skevalopt.linear_model._problem import Problem
from skevalopt.linear_model._schedules import Validator
from skevalopt.metrics import accuracy_score, r2_score


def predicted_classes(outputs: Floats) -> Array:
    """Return the number of the class that each row of outputs favours."""
    return (outputs[:, 0] > 0).astype(np.intp) if outputs.shape[1] == 1 else outputs.argmax(axis=1)


def hold_out(problem: Problem, options: Options) -> tuple[Array, Validator]:
    """Return the rows to train on, and a function that scores a model on the others.

    Each class gives its share of rows, and keeps at least one for training.
    """
    X, y, weights = problem.table.X, problem.y, problem.table.weights
    classifying = options.loss.of_classes
    rows = stream(options.seed, 1).permutation(len(y))
    if weights is not None:
        rows = rows[weights[rows] > 0]
    strata = [rows]
    if classifying:
        rows = rows[np.argsort(y[rows], kind="stable")]
        strata = np.split(rows, np.flatnonzero(np.diff(y[rows])) + 1)
    sizes = [min(int(np.ceil(options.validation_fraction * len(s))), len(s) - 1) for s in strata]
    held = np.sort(np.concatenate([s[:size] for s, size in zip(strata, sizes, strict=True)]))
    if len(held) < 2:
        raise ValueError(
            f"validation_fraction={options.validation_fraction} of {len(rows)} samples leaves "
            "fewer than 2 rows to score; raise it, or set early_stopping=False."
        )
    training = np.ones(len(y), dtype=bool)
    training[held] = False
    truth = y[held].astype(np.intp) if classifying else y[held]
    held_weights = None if weights is None else weights[held]

    def validate(model: Model) -> float:
        outputs = linear_outputs(X, model, held)
        if classifying:
            return accuracy_score(truth, predicted_classes(outputs), sample_weight=held_weights)
        with np.errstate(over="ignore"):  # An early epoch may be far off on a held-out row.
            predictions = np.minimum(options.loss.predictions(outputs[:, 0]), LARGEST_VALUE)
        return float(r2_score(truth, predictions, sample_weight=held_weights))

    return np.flatnonzero(training), validate
