"""The held-out predictions that a search keeps, and what can be read from them."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import Tags, TargetTags, get_tags

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.checks import check_option
from skevalopt._base.warn import warn
from skevalopt.model_selection._replay import (
    Recorder,
    is_by_output,
    rows_of_response,
    score_replayed,
)
from skevalopt.model_selection._rows import Rows, count_rows, take, take_params
from skevalopt.scoring import accepts_weights, needs_groups, parts_of, reads_only_predictions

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
    """Return about the least memory that the predictions of this many rows take."""
    shape: Any = getattr(y, "shape", ())
    width = shape[1] if len(shape) > 1 else 1
    if classifies and width == 1:  # A label and a score a class. Any more is counted as it comes.
        sample = take(y, np.arange(0, count_rows(y, "y"), 1 + count_rows(y, "y") // 1000))
        with suppress(TypeError, ValueError):
            width += len(set(np.ravel(sample).tolist()))
    return 8 * width * n_predictions


class StoredModel:
    """Stands in for a fitted model. Its X is the places of the rows whose responses are wanted."""

    def __init__(self, responses: Responses) -> None:
        self._responses = responses
        if responses.classes is not None:
            self.classes_ = responses.classes

    def __sklearn_tags__(self) -> Tags:
        return _tags_of(self._responses.estimator_type)

    def __getattr__(self, name: str) -> Any:
        if name not in self._responses.outputs:
            raise AttributeError(f"The search kept no {name} of this candidate.")

        def respond(places: Rows | slice) -> Any:
            return rows_of_response(self._responses.outputs[name], places)

        respond.__name__ = name
        return respond


@cache
def _tags_of(estimator_type: str | None) -> Tags:
    return Tags(estimator_type=estimator_type, target_tags=TargetTags(required=True))


def _check_reads_predictions(scorer: Any, method: str, verb: str) -> None:
    if not reads_only_predictions(scorer):
        raise ValueError(
            f"{method} has only predictions to go by, but the scorer {scorer} is a callable that "
            f"needs the fitted model. {verb} a scoring string, or a scorer from make_scorer."
        )


@dataclass
class KeptPredictions:
    """The responses of each candidate on each split's test rows, with what scoring them takes.

    A search stores these fields as a dict, and each `Responses` as a tuple, for plain pickles.
    """

    y: Any
    tests: list[Rows]
    n_candidates: int
    scorers: dict[str, Any]  # of the search
    metadata: dict[str, dict[str, Any]]  # of each of those, for all rows
    groups: Any
    responses: dict[tuple[int, int], tuple[Any, ...]] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return count_rows(self.y, "y")

    def scorer_of(self, name: str) -> tuple[Any, dict[str, Any]]:
        """Return the scorer behind one of the search's scores, and its arguments."""
        key = name if name in self.scorers else next(iter(self.scorers))
        scorer, metadata = self.scorers[key], self.metadata[key]
        if parts := parts_of(scorer):
            scorer = parts[name]
            metadata = {k: v for k, v in metadata.items() if k != "groups" or needs_groups(scorer)}
        _check_reads_predictions(scorer, "corrected_score", "Search with")
        return scorer, metadata

    def rescore(self, scorer: Any) -> Floats:
        """Return a table of candidates by splits, with NaN where there are no predictions."""
        _check_reads_predictions(scorer, "rescore", "Pass")
        given = ChainMap(*self.metadata.values(), {"groups": self.groups})
        metadata = {}
        if needs_groups(scorer):
            if given["groups"] is None:
                raise ValueError(f"{scorer} needs groups; pass them to the search's fit.")
            metadata["groups"] = given["groups"]
        if given.get("sample_weight") is not None:
            if accepts_weights(scorer):
                metadata["sample_weight"] = given["sample_weight"]
            else:
                warn(f"{scorer} takes no sample_weight, so unlike the search's it is not weighted.")
        table = np.full((self.n_candidates, len(self.tests)), np.nan)
        for split in range(len(self.tests)):
            for candidate, score in self.scorings(scorer, metadata, split, slice(None)):
                try:
                    table[candidate, split] = score()
                except Exception as error:
                    error.add_note(f"This happened for candidate {candidate} on split {split}.")
                    raise
        return table

    def arguments(
        self, metadata: Mapping[str, Any], split: int, places: Rows | slice
    ) -> tuple[Any, dict[str, Any]]:
        """Return the targets and a scorer's arguments for some of a split's test rows."""
        rows = self.tests[split][places]
        return take(self.y, rows), take_params(metadata, rows, self.n_rows)

    def models(self, split: int) -> Iterator[tuple[int, StoredModel]]:
        """Yield the candidates that have predictions on a split, each with its stand-in."""
        for candidate in range(self.n_candidates):
            if responses := self.responses.get((candidate, split)):
                yield candidate, StoredModel(Responses(*responses))

    def scorings(
        self, scorer: Any, metadata: Mapping[str, Any], split: int, places: Rows | slice
    ) -> Iterator[tuple[int, Callable[[], Any]]]:
        """Yield those candidates, each with the call that scores it on some of the test rows."""
        truth, own = self.arguments(metadata, split, places)
        for candidate, model in self.models(split):
            yield candidate, partial(score_replayed, scorer, model, places, truth, own)

    def is_complete(self, candidate: int) -> bool:
        """Say whether a candidate has predictions on every split."""
        return all((candidate, split) in self.responses for split in range(len(self.tests)))

    def pooled(self, candidate: int) -> Responses:
        """Return a candidate's responses on all splits, one after the other."""
        parts = [Responses(*self.responses[candidate, split]) for split in range(len(self.tests))]
        classes = parts[0].classes
        is_flat = isinstance(classes, np.ndarray) and classes.ndim == 1
        if is_flat and not all(np.array_equal(part.classes, classes) for part in parts):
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
        times = np.bincount(rows, minlength=self.n_rows)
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
