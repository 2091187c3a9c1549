"""Stand-ins for a fitted model, which answer scorers from predictions that were made once."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import Tags, TargetTags, get_tags

from skevalopt._base.arrays import Array
from skevalopt.model_selection._rows import Rows, copy_of, take
from skevalopt.scoring import power_of, quantile_of

METHODS = "predict_proba", "decision_function", "predict"


class Responses(NamedTuple):
    """What a fitted model said of some rows, and what scorers ask about it."""

    outputs: dict[str, Any]  # by method
    classes: Any
    estimator_type: str | None
    quantile: float | None = None
    power: float | None = None  # of a Tweedie deviance


def tables_of(output: Any) -> list[Any]:
    """Return what a predicting method gave as a list, with a table for each output if several."""
    is_by_output = isinstance(output, list) and bool(output) and np.ndim(output[0]) == 2
    return output if is_by_output else [output]


def joined(parts: Sequence[Responses]) -> Responses:
    """Return the responses of several fits, one after the other."""
    if len(parts) == 1:
        return parts[0]
    classes = parts[0].classes
    is_flat = isinstance(classes, np.ndarray) and classes.ndim == 1
    if is_flat and not all(np.array_equal(part.classes, classes) for part in parts):
        classes = np.unique(np.concatenate([part.classes for part in parts]))
        parts = [_with_classes(part, classes) for part in parts]
    outputs = {}
    for method in METHODS:
        with suppress(KeyError, ValueError):  # A split lacks it, or has other columns.
            outputs[method] = _stacked([part.outputs[method] for part in parts])
    return parts[0]._replace(outputs=outputs, classes=classes)


def _with_classes(responses: Responses, classes: Array) -> Responses:
    """Give a class that a fit never saw the probability 0. No such score can be made up."""
    if np.array_equal(responses.classes, classes):
        return responses
    outputs = {k: v for k, v in responses.outputs.items() if k != "decision_function"}
    if (own := outputs.get("predict_proba")) is not None:
        outputs["predict_proba"] = np.zeros((len(own), len(classes)))
        outputs["predict_proba"][:, np.searchsorted(classes, responses.classes)] = own
    return responses._replace(outputs=outputs, classes=classes)


def _stacked(outputs: Sequence[Any]) -> Any:
    if isinstance(outputs[0], list):
        return [np.concatenate(tables) for tables in zip(*outputs, strict=True)]
    return np.concatenate(outputs)


def _responder(name: str, output_of: Callable[[str], Any]) -> Callable[[Rows | None], Any]:
    def respond(places: Rows | None) -> Any:
        output = output_of(name)
        if places is None:
            return copy_of(output)  # A user's metric may change it.
        tables = [take(np.asarray(table), places) for table in tables_of(output)]
        return tables if tables_of(output) is output else tables[0]

    respond.__name__ = name
    return respond


class Predictor:
    """Calls each method of a fitted last step at most once. Its X is places in its rows, or None.

    `fresh` gives the rows as the step takes them, and anew each time, since a call may change them.
    `whole` gives the model and the rows of X that a callable scorer expects. `call` gives a
    method's output, where there is a quicker way than to call it.
    """

    def __init__(self, model: Any, fresh: Callable[[], Any], whole: Any, call: Any = None) -> None:
        self._model, self.whole = model, whole
        self._call = call or (lambda method: getattr(model, method)(fresh()))
        self._outputs: dict[str, Any] = {}

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self._model)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._model, name)
        is_method = name in METHODS or name == "predict_log_proba"
        return _responder(name, self._output) if is_method else attribute

    @property
    def power(self) -> float | None:
        return power_of(self._model)

    def _output(self, method: str) -> Any:
        if method not in self._outputs:
            self._outputs[method] = self._call(method)
        return self._outputs[method]

    def responses(self, n_rows: int) -> Responses:
        """Return the output of each method that gives one row of it for each row."""
        outputs = {}
        for method in filter(lambda name: hasattr(self._model, name), METHODS):
            with suppress(Exception):  # No score rests on a method that no scorer has called.
                tables = list(map(np.asarray, tables_of(output := self._output(method))))
                if all(len(table) == n_rows for table in tables):
                    outputs[method] = tables if tables_of(output) is output else tables[0]
        classes, kind = getattr(self._model, "classes_", None), get_tags(self).estimator_type
        return Responses(outputs, classes, kind, quantile_of(self._model), self.power)


class StoredModel:
    """Answers as a `Predictor` does, from its responses."""

    def __init__(self, responses: Responses) -> None:
        self._responses, self.quantile, self.power = responses, responses.quantile, responses.power
        if responses.classes is not None:
            self.classes_ = responses.classes

    def __sklearn_tags__(self) -> Tags:
        return _tags_of(self._responses.estimator_type)

    def __getattr__(self, name: str) -> Any:
        if name not in self._responses.outputs:
            raise AttributeError(f"The search kept no {name} of this candidate.")
        return _responder(name, self._responses.outputs.__getitem__)


@cache
def _tags_of(estimator_type: str | None) -> Tags:
    return Tags(estimator_type=estimator_type, target_tags=TargetTags(required=True))
