"""The held-out rows of early stopping."""

from collections.abc import Callable

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.features import LARGEST_VALUE, Model, linear_outputs
from skevalopt._base.randomness import stream
from skevalopt.linear_model._problem import Problem
from skevalopt.metrics import accuracy_score, r2_score

Validator = Callable[[Model], tuple[float, float]]  # gives a score, and the loss at unit scale


def predicted_classes(outputs: Floats) -> Array:
    """Return the number of the class that each row of outputs favours."""
    return (outputs[:, 0] > 0).astype(np.intp) if outputs.shape[1] == 1 else outputs.argmax(axis=1)


def hold_out(problem: Problem) -> tuple[Array, Validator]:
    """Return the rows to train on, and a function that scores a model on the others.

    Each class gives its share of rows, and keeps at least one for training.
    """
    data, target, _, options, _ = problem
    X, y, weights, offsets = data.X, target.y, data.weights, target.response.offsets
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

    def validate(model: Model) -> tuple[float, float]:
        outputs = linear_outputs(X, model, held)
        with np.errstate(over="ignore", invalid="ignore"):  # An early epoch may be far off.
            loss = target.mean(
                target.losses((outputs - target.centre) / target.stretch, held), held
            )
            outputs += 0 if offsets is None else offsets[held, None]
            if classifying:
                classes = predicted_classes(outputs)
                return accuracy_score(truth, classes, sample_weight=held_weights), loss
            predictions = np.minimum(options.loss.predictions(outputs[:, 0]), LARGEST_VALUE)
        return float(r2_score(truth, predictions, sample_weight=held_weights)), loss

    return np.flatnonzero(training), validate
