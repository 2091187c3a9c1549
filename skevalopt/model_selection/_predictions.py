"""The held-out predictions that a search keeps, and what can be read from them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.checks import check_option
from skevalopt.model_selection._replay import Recorder, is_by_output
from skevalopt.model_selection._rows import Rows, take, take_params
from skevalopt.scoring import score_sharing

MOST_BYTES = 256 * 2**20  # that keep_predictions="auto" holds
METHODS = "predict_proba", "decision_function", "predict"
# These predict the most probable class, at as great a cost as the probabilities themselves.
_PREDICT_BY_PROBABILITY = {
    "BaggingClassifier.predict",
    "ForestClassifier.predict",
    "KNeighborsClassifier.predict",
}


class Responses(NamedTuple):
    """What a fitted model said of some rows."""

    outputs: dict[str, Any]  # by method
    classes: Any
    estimator_type: str | None

    @property
    def n_bytes(self) -> int:
        return sum(np.asarray(x).nbytes for own in self.outputs.values() for x in _tables(own))


def _tables(output: Any) -> list[Any]:
    return output if is_by_output(output) else [output]


def _predicts_by_probability(model: Any) -> bool:
    """Say whether one of scikit-learn's models needs no call of ``predict`` beside its other."""
    name = getattr(getattr(type(model), "predict", None), "__qualname__", "")
    return (
        name in _PREDICT_BY_PROBABILITY
        and type(model).__module__.startswith("sklearn.")
        and isinstance(getattr(model, "classes_", None), np.ndarray)
    )


def recorder_for_all(model: Any, X: Any) -> Recorder:
    """Return a recorder that is to be asked for every method, and knows what follows from what."""
    recorder = Recorder(model, X)
    if _predicts_by_probability(model):
        with suppress(Exception):  # A scorer will meet the same error, and report it.
            recorder.responses["predict"] = model.classes_[recorder.predict_proba(None).argmax(1)]
    return recorder


def responses_of(recorder: Recorder, n_rows: int) -> Responses:
    """Return the output of each method that gives one row of it for each row."""
    outputs = {}
    for method in METHODS:
        with suppress(Exception):  # No score rests on a method that no scorer has called.
            output = getattr(recorder, method)(None)
            tables = [np.asarray(table) for table in _tables(output)]
            if all(len(table) == n_rows for table in tables):
                outputs[method] = tables if is_by_output(output) else tables[0]
    classes = getattr(recorder, "classes_", None)
    return Responses(outputs, classes, get_tags(recorder).estimator_type)


def expected_bytes(y: Any, classifies: bool, n_predictions: int) -> int:
    """Return about how much memory the predictions of this many rows take."""
    targets = np.asarray(y)
    width = targets[:1].size
    if classifies:  # a label, and a probability and a score for each class
        with suppress(TypeError):
            width *= 1 + 2 * len(set(targets.ravel()[:: 1 + targets.size // 10_000].tolist()))
    return 8 * width * n_predictions


class StoredModel(BaseEstimator):
    """Gives kept responses back, whatever X it is asked about."""

    def __init__(self, responses: Responses) -> None:
        self.responses = responses
        if responses.classes is not None:
            self.classes_ = responses.classes
        for method, output in responses.outputs.items():
            setattr(self, method, _constant_method(method, output))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = self.responses.estimator_type
        return tags


def _constant_method(name: str, output: Any) -> Any:
    def respond(X: Any) -> Any:
        return output

    respond.__name__ = name
    return respond


@dataclass
class KeptPredictions:
    """The responses of each candidate on each split's test rows, with what scoring them takes."""

    y: Any
    tests: list[Rows]
    metadata: dict[str, dict[str, Any]]  # of each of the search's scorers, for all rows
    groups: Any
    responses: dict[tuple[int, int], Responses] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # The user may go on to change these.
        self.y, self.metadata, self.groups = deepcopy((self.y, self.metadata, self.groups))

    def score(self, scorer: Any, metadata: Mapping[str, Any], n_candidates: int) -> Floats:
        """Return a table of candidates by splits, with NaN where there are no predictions."""
        table = np.full((n_candidates, len(self.tests)), np.nan)
        for split, rows in enumerate(self.tests):
            truth, own = take(self.y, rows), take_params(metadata, rows, len(self.y))
            for candidate in range(n_candidates):
                if responses := self.responses.get((candidate, split)):
                    model = StoredModel(responses)
                    table[candidate, split] = score_sharing(scorer, {}, model, None, truth, own)
        return table

    def is_complete(self, candidate: int) -> bool:
        """Say whether a candidate has predictions on every split."""
        return all((candidate, split) in self.responses for split in range(len(self.tests)))

    def pooled(self, candidate: int) -> Responses:
        """Return a candidate's responses on all splits, one after the other."""
        parts = [self.responses[candidate, split] for split in range(len(self.tests))]
        classes = parts[0].classes
        if isinstance(classes, np.ndarray) and classes.ndim == 1:
            if not all(np.array_equal(part.classes, classes) for part in parts):
                classes = np.unique(np.concatenate([part.classes for part in parts]))
                parts = [_with_classes(part, classes) for part in parts]
        outputs = {}
        for method in METHODS:
            with suppress(KeyError, ValueError):  # A split lacks it, or has other columns.
                outputs[method] = _joined([part.outputs[method] for part in parts])
        return Responses(outputs, classes, parts[0].estimator_type)

    def out_of_fold(self, candidate: int, method: str) -> Any:
        """Return a candidate's predictions in the order of the rows."""
        check_option(method, "method", ("auto", *METHODS))
        rows = np.concatenate(self.tests)
        times = np.bincount(rows, minlength=len(self.y))
        if (times != 1).any():
            raise ValueError(
                f"out_of_fold needs each row to be held out exactly once, but cv held "
                f"{np.count_nonzero(times == 0)} rows out never and {np.count_nonzero(times > 1)} "
                "more than once. Search with one pass of k-fold splits."
            )
        if not self.is_complete(candidate):
            raise ValueError(
                f"Candidate {candidate} has no predictions on some splits, because a fit failed or "
                "the race eliminated it. Choose another index."
            )
        outputs = self.pooled(candidate).outputs
        name = next(iter(outputs), "predict") if method == "auto" else method
        if name not in outputs:
            raise ValueError(
                f"Candidate {candidate} gave no {name} of the same shape on every split; choose "
                f"method from {list(outputs)}."
            )
        tables = [table[np.argsort(rows)] for table in _tables(outputs[name])]
        if is_by_output(outputs[name]):
            return tables
        is_pair = method == "auto" and name == "predict_proba" and tables[0].shape[1:] == (2,)
        return tables[0][:, 1].copy() if is_pair and np.size(self.y) == len(rows) else tables[0]


def _with_classes(responses: Responses, classes: Array) -> Responses:
    """Give a class that a fit never saw the probability 0. No such score can be made up."""
    if np.array_equal(responses.classes, classes):
        return responses
    outputs = {k: v for k, v in responses.outputs.items() if k != "decision_function"}
    if (own := outputs.get("predict_proba")) is not None:
        outputs["predict_proba"] = np.zeros((len(own), len(classes)))
        outputs["predict_proba"][:, np.searchsorted(classes, responses.classes)] = own
    return responses._replace(outputs=outputs, classes=classes)


def _joined(outputs: Sequence[Any]) -> Any:
    if is_by_output(outputs[0]):
        return [np.concatenate(tables) for tables in zip(*outputs, strict=True)]
    return np.concatenate(outputs)
