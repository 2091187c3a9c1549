"""The held-out predictions that a search keeps, and what can be read from them."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.checks import check_option
from skevalopt._base.sklearn_private import accepts_weights, parts_of
from skevalopt._base.warn import warn
from skevalopt.model_selection._fit_score import (
    METHODS,
    Responses,
    StoredModel,
    call_scorer,
    tables_of,
)
from skevalopt.model_selection._rows import Rows, count_rows, take, take_params
from skevalopt.scoring import needs_groups, positive_class_of, reads_only_predictions


def expected_bytes(y: Any, classifies: bool, n_predictions: int) -> int:
    """Return about the least memory that the predictions of this many rows take."""
    shape: Any = getattr(y, "shape", ())
    width = shape[1] if len(shape) > 1 else 1
    if classifies and width == 1:  # A label and a score a class. Any more is counted as it comes.
        sample = take(y, np.arange(0, count_rows(y, "y"), 1 + count_rows(y, "y") // 1000))
        with suppress(TypeError, ValueError):
            width += len(set(np.ravel(sample).tolist()))
    return 8 * width * n_predictions


def check_reads_predictions(scorer: Any, method: str, verb: str) -> None:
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
    is_forward: bool = False  # The splits go forward in time, so any groups may be times.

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
        return scorer, metadata

    def rescore(self, scorer: Any) -> Floats:
        """Return a table of candidates by splits, with NaN where there are no predictions."""
        check_reads_predictions(scorer, "rescore", "Pass")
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
            truth, own = self.arguments(metadata, split, None)
            for candidate, model in self.models(split):
                try:
                    table[candidate, split] = call_scorer(scorer, model, None, truth, own)
                except Exception as error:
                    error.add_note(f"This happened for candidate {candidate} on split {split}.")
                    raise
        return table

    def arguments(
        self, metadata: Mapping[str, Any], split: int, places: Rows | None
    ) -> tuple[Any, dict[str, Any]]:
        """Return the targets and a scorer's arguments for some of a split's test rows."""
        rows = self.tests[split] if places is None else self.tests[split][places]
        return take(self.y, rows), take_params(metadata, rows, self.n_rows)

    def models(self, split: int) -> Iterator[tuple[int, StoredModel]]:
        """Yield the candidates that have predictions on a split, each with its stand-in."""
        for candidate in range(self.n_candidates):
            if responses := self.responses.get((candidate, split)):
                yield candidate, StoredModel(Responses(*responses))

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

    def out_of_fold(self, candidate: int, method: str, name: str) -> Any:
        """Return a candidate's predictions in the rows' order, as the named score reads them."""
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
        outputs, classes, *_ = self.pooled(candidate)
        chosen = next(iter(outputs), "predict") if method == "auto" else method
        if chosen not in outputs:
            raise ValueError(
                f"Candidate {candidate} gave no {chosen} of the same shape on every split; choose "
                f"method from {list(outputs)}."
            )
        tables = [table[np.argsort(rows)] for table in tables_of(outputs[chosen])]
        if isinstance(outputs[chosen], list):
            return tables
        is_binary = np.size(self.y) == len(rows) and np.shape(classes) == (2,)
        if method != "auto" or chosen == "predict" or not is_binary:
            return tables[0]
        is_first = positive_class_of(self.scorer_of(name)[0]) == classes[0]
        if tables[0].ndim == 1:
            return -tables[0] if is_first else tables[0]
        return tables[0][:, 0 if is_first else 1].copy()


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
    if isinstance(outputs[0], list):
        return [np.concatenate(tables) for tables in zip(*outputs, strict=True)]
    return np.concatenate(outputs)
