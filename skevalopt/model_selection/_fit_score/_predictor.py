"""Stand-ins for a fitted model, which answer scorers from predictions that were made once."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.utils import Tags, TargetTags, get_tags
from sklearn.utils.extmath import softmax

from skevalopt.model_selection._fit_score._steps import kind_of
from skevalopt.model_selection._rows import Rows, copy_of, take
from skevalopt.scoring import quantile_of

METHODS = "predict_proba", "decision_function", "predict"


class Responses(NamedTuple):
    """What a fitted model said of some rows, and what scorers ask about it."""

    outputs: dict[str, Any]  # by method
    classes: Any
    estimator_type: str | None
    quantile: float | None = None


def tables_of(output: Any) -> list[Any]:
    """Return what a predicting method gave as a list, with a table for each output if several."""
    is_by_output = isinstance(output, list) and bool(output) and np.ndim(output[0]) == 2
    return output if is_by_output else [output]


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
        self._model, self.fresh, self.whole = model, fresh, whole
        self.call = call or (lambda method: getattr(model, method)(fresh()))
        self._outputs: dict[str, Any] = {}

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self._model)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._model, name)
        is_method = name in METHODS or name == "predict_log_proba"
        return _responder(name, self._output) if is_method else attribute

    def _output(self, method: str) -> Any:
        if not self._outputs:
            self._outputs = _from_one_call(self._model, self)
        if method not in self._outputs:
            self._outputs[method] = self.call(method)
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
        return Responses(outputs, classes, kind, quantile_of(self._model))


class StoredModel:
    """Answers as a `Predictor` does, from its responses."""

    def __init__(self, responses: Responses) -> None:
        self._responses, self.quantile = responses, responses.quantile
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


def _from_one_call(model: Any, predictor: Predictor) -> dict[str, Any]:
    """Return the outputs that follow from one call, for classifiers whose calls are costly."""
    kind, classes = kind_of(model).removesuffix("Classifier"), getattr(model, "classes_", None)
    if not isinstance(classes, np.ndarray) or classes.ndim != 1 or len(classes) < 2:
        return {}
    by_vote = ("Bagging", "ExtraTrees", "KNeighbors", "RandomForest")
    if kind.removeprefix("sklearn.") in by_vote or (
        kind == "lightgbm.LGBM" and not callable(model.objective)
    ):
        shares = predictor.call("predict_proba")
        return {"predict_proba": shares, "predict": classes[shares.argmax(axis=1)]}
    if kind.endswith(("sklearn.GradientBoosting", "sklearn.HistGradientBoosting")):
        if not (isinstance(model.loss, str) and model.loss == "log_loss"):
            return {}
        margins = predictor.call("decision_function")
        if margins.ndim > 1:
            shares, chosen = softmax(margins), margins.argmax(axis=1)
        else:
            shares = np.column_stack([1 - (risks := expit(margins)), risks])
            chosen = (margins > 0 if "Hist" in kind else margins >= 0).astype(int)
        return {"decision_function": margins, "predict_proba": shares, "predict": classes[chosen]}
    if kind in ("sklearn.SVC", "sklearn.NuSVC") and not model.break_ties:
        return _of_duels(model, predictor.fresh())
    return {}


def _of_duels(model: Any, X: Any) -> dict[str, Any]:
    """Return a support vector machine's labels and scores from the margins of its class pairs."""
    paired, classes = copy(model), model.classes_
    paired.decision_function_shape = "ovo"
    margins = paired.decision_function(X)
    if len(classes) == 2:
        return {"decision_function": margins, "predict": classes[(margins >= 0).astype(int)]}
    pairs, by_pair = np.array(list(combinations(range(len(classes)), 2))), margins.T.copy()
    votes, totals = np.zeros((2, len(classes), len(margins)))
    for (first, second), own, is_won in zip(pairs.tolist(), by_pair, by_pair > 0, strict=True):
        votes[first] += is_won
        votes[second] += ~is_won
        totals[first] += own
        totals[second] -= own
    labels = classes[votes.argmax(axis=0)]
    # A margin of zero goes to the second class in the labels, and to the first in the scores.
    drawn, rows = np.nonzero(by_pair == 0)
    np.add.at(votes, (pairs[drawn], rows[:, None]), [1, -1])
    if model.decision_function_shape == "ovr":
        margins = (votes + totals / (3 * (abs(totals) + 1))).T
    return {"decision_function": margins, "predict": labels}
