"""An estimator's predictions, in the form that a metric reads."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from skevalopt.metrics import positive_position

METHODS = {
    "label": "predict",
    "value": "predict",
    "probability": "predict_proba",
    "score": ("decision_function", "predict_proba"),
}


def two_classes(estimator: Any) -> Any:
    """Return the classes of a fitted binary classifier, else None."""
    classes = getattr(estimator, "classes_", None) if is_classifier(estimator) else None
    is_flat = classes is not None and len(classes) and np.ndim(classes[0]) == 0
    return np.asarray(classes) if is_flat and len(classes) <= 2 else None  # type: ignore[arg-type]


def response(
    estimator: Any, X: Any, methods: str | tuple[str, ...], pos_label: Any, cache: dict[Any, Any]
) -> Any:
    """Return the output of the first method that the estimator has, for the positive class.

    The cache holds the raw output, so scorers with different positive classes can share it.
    """
    names = (methods,) if isinstance(methods, str) else methods
    method = next((name for name in names if hasattr(estimator, name)), None)
    if method is None:
        raise AttributeError(
            f"This scorer needs {' or '.join(names)}, which {type(estimator).__name__} lacks. "
            "Choose a scorer of predicted labels or values."
        )
    if method not in cache:
        cache[method] = getattr(estimator, method)(X)
    output = cache[method]
    if method == "predict":
        return output
    if isinstance(output, list):  # One (rows, 2) array a label.
        return np.column_stack([column[:, -1] for column in output])
    classes = two_classes(estimator)
    if classes is None:
        return output
    if len(classes) < 2:
        raise ValueError("The estimator was fitted on one class, so it gives no scores to judge.")
    position = 1 if pos_label is None else positive_position(classes, pos_label)
    if (method, position) not in cache:
        is_proba = method == "predict_proba"
        cache[method, position] = (
            output[:, position] if is_proba else output if position else -output
        )
    return cache[method, position]
