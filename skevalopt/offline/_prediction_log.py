"""Held-out predictions beside the columns of their table, as `evaluate` takes them."""

import re
from collections.abc import Mapping
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from skevalopt._base.arrays import Array, Floats, as_vector
from skevalopt._base.checks import InvalidOptionError
from skevalopt.model_selection import Responses, take
from skevalopt.offline._options import DEFAULT_THRESHOLD
from skevalopt.offline._plan import DEFAULT_METRICS

_USUAL_NAMES = {"label": "y", "groups": "group", "weight": "weight"}
_NAME_MODELS = "baseline", "threshold", "title"
_POSITIVE = "1", "1.0", "true", "yes"  # `evaluate` refuses other labels without `pos_label`.


def columns_of(X: Any) -> dict[str, Any]:
    """Return a table's columns by name. Sparse matrices, lists of texts and the like have none."""
    if hasattr(X, "column_names"):  # Arrow
        return dict(zip(X.column_names, X.columns, strict=True))
    if hasattr(X, "columns"):
        if len(set(map(str, X.columns))) < len(X.columns):
            raise ValueError("X has two columns of one name; rename one of them.")
        return {str(name): X[name] for name in X.columns}
    if isinstance(X, list) and X and isinstance(X[0], (list, tuple)):
        X = np.array(X) if len(set(map(len, X))) == 1 else None
    if isinstance(X, np.ndarray) and X.ndim == 2:
        return {f"x{at}": column for at, column in enumerate(np.asarray(X).T)}
    return {}


def without_column(X: Any, name: str) -> Any:
    if not hasattr(X, "columns"):
        raise InvalidOptionError("y can name a column only of a DataFrame; pass the targets.")
    return X.drop(columns=name) if hasattr(X, "iloc") else X.drop(name)


class PredictionLog:
    """The `columns` of the held-out rows in the table's order, and the `options` that read them."""

    def __init__(
        self,
        table: Mapping[str, Any],
        given: Mapping[str, Any],
        models: Mapping[str, Any],
        tests: list[Array] | Array,
        options: Mapping[str, Any],
    ) -> None:
        """`given` has the values, or the column, for options of `evaluate` such as "label"."""
        self.columns, self.options, self.models, self.tests = (
            dict(table),
            dict(options),
            models,
            tests,
        )
        for name in sorted(models.keys() & table.keys()):
            uses = [value for key, value in options.items() if key not in _NAME_MODELS]
            if _mentions(uses + [x for x in given.values() if isinstance(x, str)], name):
                raise ValueError(f"{name!r} names a model and a column of X; rename the model.")
            self.columns[self.unused_name(name)] = self.columns.pop(name)
        if len(kinds := set(map(is_classifier, models.values()))) > 1:
            raise ValueError("estimators mixes classifiers with regressors; pass one kind.")
        for role, values in given.items():
            if values is not None:
                self.options[role] = values if isinstance(values, str) else self._add(role, values)
        y = np.asarray(self.columns[self.options["label"]])
        self.classes = np.unique(y) if kinds.pop() else None
        held = np.concatenate(tests)
        self._order = np.argsort(held, kind="stable")
        self.rows = held[self._order]
        self.splits = np.repeat(np.arange(len(tests)), list(map(len, tests)))[self._order]
        if n_repeats := np.count_nonzero(np.diff(self.rows) == 0):
            raise ValueError(
                f"cv holds rows out more than once ({n_repeats:,} times in all), and a report "
                "counts each row once. Use one pass of k-fold or time splits."
            )
        self.notes = [
            "Each row is predicted by the fit that held it out. The intervals allow for the "
            "overlap of the training sets."
        ]
        if len(self.rows) < len(y):
            self.columns = {name: _taken(x, self.rows) for name, x in self.columns.items()}
            self.notes.append(f"{len(y) - len(self.rows):,} rows were never held out.")

    def unused_name(self, name: str) -> str:
        while name in self.columns or name in self.models:
            name += "_"
        return name

    def _add(self, role: str, values: Any) -> str:
        """Add a column under its own name, unless that is taken by the very same values."""
        own = getattr(values, "name", None)
        name = own if own and isinstance(own, str) else _USUAL_NAMES[role]
        if np.ndim(values) > 1:
            values = as_vector(np.asarray(values), _USUAL_NAMES[role])
        if role == "label" or not np.array_equal(self.columns.get(name, ()), values):
            self.columns[name := self.unused_name(name)] = values
        return name

    def with_constant_predictions(self) -> Self:
        """Return a copy in which each model gives what it will give, but the same for all rows."""
        blank, size, classes = copy(self), len(self.rows), self.classes
        blank.columns, blank.options, blank.notes = dict(self.columns), dict(self.options), []
        if classes is None:
            y = np.asarray(self.columns[self.options["label"]], float)
            outputs = {"predict": np.full(size, np.nanmean(y))}
        else:
            outputs = {
                "predict": np.full(size, classes[0], classes.dtype),
                "predict_proba": np.full((size, len(classes)), 1 / len(classes)),
                "decision_function": np.full(size, -1.0),
            }
        own = {
            name: Responses({k: v for k, v in outputs.items() if hasattr(model, k)}, classes, None)
            for name, model in self.models.items()
        }
        blank.add(own)
        return blank

    def add(self, responses: Mapping[str, Responses]) -> None:
        """Add each model's most telling output, which comes in the order of the splits."""
        classes, thresholds = self.classes, {}
        scores, predictions, probabilities = list[str](), list[str](), dict[str, Any]()
        for name, own in responses.items():
            outputs = {method: output[self._order] for method, output in own.outputs.items()}
            shares = outputs.get("predict_proba")
            if classes is not None and len(classes) == 2 and outputs.keys() - {"predict"}:
                scores.append(name)
                self.columns[name], thresholds[name] = self._scores(name, outputs)
            elif classes is not None and shares is not None:
                probabilities[name] = {}
                for label, column in zip(classes.tolist(), shares.T, strict=True):
                    probabilities[name][label] = key = self.unused_name(f"{name} {label}")
                    self.columns[key] = column
            else:
                predictions.append(name)
                self.columns[name] = np.ravel(outputs["predict"])
        roles = {"scores": scores, "predictions": predictions, "probabilities": probabilities}
        self.options |= {role: names for role, names in roles.items() if names}
        if thresholds and isinstance(given := self.options.get("threshold", {}), Mapping):
            self.options["threshold"] = thresholds | dict(given)
        if self.options.get("metrics") is None and not (scores or probabilities):
            # The metrics tell `evaluate` whether whole numbers are classes.
            kind = "values" if classes is None else "classes" if len(classes) > 2 else "two classes"
            self.options["metrics"] = DEFAULT_METRICS[kind]

    def _scores(self, name: str, outputs: Mapping[str, Array]) -> tuple[Floats, float]:
        """Return the positive class's scores, and the threshold that gives the model's labels."""
        classes: Any = self.classes
        if (wanted := self.options.get("pos_label")) is None:
            is_first = str(classes[0]).lower() in _POSITIVE
        else:
            is_first = classes.tolist()[0] == wanted or str(classes[0]) == str(wanted)
        if "predict_proba" in outputs:
            scores, usual = outputs["predict_proba"][:, 0 if is_first else 1], DEFAULT_THRESHOLD
        else:
            scores, usual = outputs["decision_function"] * (-1 if is_first else 1), 0.0
        is_positive = np.ravel(outputs["predict"]) == classes[0 if is_first else 1]
        if ((scores >= usual) == is_positive).all():
            return scores, usual
        highest_negative = scores[~is_positive].max(initial=-np.inf)
        lowest = scores[is_positive].min() if is_positive.any() else highest_negative + 1e-6
        if lowest > highest_negative:
            return scores, float(lowest)
        if "threshold" not in self.options:
            self.notes.append(
                f"No one threshold gives the labels that {name!r} predicts, so its metrics of "
                "classes are not those of its predict method."
            )
        return scores, usual


def _mentions(option: Any, name: str) -> bool:
    if isinstance(option, (list, tuple, dict)):
        parts = [*option, *option.values()] if isinstance(option, dict) else option
        return any(_mentions(part, name) for part in parts)
    return isinstance(option, str) and bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", option))


def _taken(column: Any, rows: Array) -> Any:
    return column.take(rows) if hasattr(column, "take") else take(column, rows)
