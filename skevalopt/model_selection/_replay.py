"""Stand-ins for a fitted model, which answer scorers from predictions that were made once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.utils import get_tags

from skevalopt._base.arrays import Floats
from skevalopt.model_selection._rows import Rows, count_rows, groups_of_copies, take, take_params
from skevalopt.scoring import needs_groups, reads_only_predictions

_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")


def is_by_output(response: Any) -> bool:
    """Say whether a response is a list with one table for each of the model's outputs."""
    return isinstance(response, list) and bool(response) and np.ndim(response[0]) == 2


def rows_of_response(response: Any, rows: Rows | slice) -> Any:
    """Return some rows of what a predicting method gave."""
    if is_by_output(response):
        return [table[rows] for table in response]
    return (
        np.asarray(response)[rows] if isinstance(rows, slice) else take(np.asarray(response), rows)
    )


def own_weights(metadata: Mapping[str, Any]) -> Floats:
    """Return the weights among a scorer's arguments, or a single 1."""
    weights = metadata.get("sample_weight")
    return np.asarray(1.0 if weights is None else weights, np.float64)


def score_replayed(scorer: Any, model: Any, rows: Any, y: Any, metadata: dict[str, Any]) -> float:
    """Call a scorer of predictions on a stand-in, whether or not metadata routing is on."""
    if metadata.keys() <= {"sample_weight"}:
        return float(scorer(model, rows, y, **metadata))
    with config_context(enable_metadata_routing=True):  # Or scikit-learn's scorers refuse the rest.
        return float(scorer(model, rows, y, **metadata))


class Recorder:
    """Calls each predicting method of a model on X at most once. Its own X is rows, or None."""

    def __init__(self, model: Any, X: Any) -> None:
        self._model, self._X = model, X
        self.responses: dict[str, Any] = {}

    def __sklearn_tags__(self) -> Any:
        return get_tags(self._model)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._model, name)
        if name not in _METHODS:
            return attribute

        def respond(rows: Rows | None) -> Any:
            if name not in self.responses:
                if isinstance(self._X, Exception):  # The earlier steps could not transform it.
                    raise self._X
                self.responses[name] = attribute(self._X)
            stored = self.responses[name]
            return stored if rows is None else rows_of_response(stored, rows)

        respond.__name__ = name
        return respond


class Replay:
    """Scores one fitted model on many selections of the rows of X."""

    def __init__(self, model: Any, X: Any, y: Any, reading: Any) -> None:
        """`reading` is X, or what the model's predicting methods take in its place."""
        self._model, self._X, self._y = model, X, y
        self.recorder = Recorder(model, reading)

    def score_rows(
        self,
        scorer: Any,
        rows: Rows,
        metadata: Mapping[str, Any],
        *,
        targets: Rows | None = None,
        weights: Floats | None = None,
    ) -> float:
        """Score the predictions for `rows` against their own targets, or those of `targets`.

        `metadata` is for all rows, with any groups numbered, and goes with the targets. `weights`
        multiply its ``sample_weight``.
        """
        own = rows if targets is None else targets
        y, options = take(self._y, own), take_params(metadata, own, count_rows(self._y, "y"))
        if "groups" in options and needs_groups(scorer):
            options["groups"] = groups_of_copies(metadata["groups"], own)
        if weights is not None:
            options["sample_weight"] = weights * own_weights(options)
        if not reads_only_predictions(scorer):
            return float(scorer(self._model, take(self._X, rows), y, **options))
        return score_replayed(scorer, self.recorder, rows, y, options)
