"""The checked options of an evaluation."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from skevalopt._base.checks import InvalidOptionError, check_option
from skevalopt.metrics import CATALOG, Metric
from skevalopt.offline._names import list_names
from skevalopt.offline._options import (
    Binning,
    ClassColumns,
    Clock,
    Condition,
    Dialect,
    as_thresholds,
)

Kind = Literal["binary", "grades", "classes", "values", "measurements"]

_MOST_DEFAULT_METRICS = 5
_MOST_EXPLORED = 1000
_SINGLE = "weight", "groups", "query", "baseline", "encoding", "model_column", "count", "out_of"


class Input(NamedTuple):
    """The log, whose name is None, or a table that is joined to it."""

    name: str | None
    columns: dict[Any, str]  # By the name in the request: the name in the table.
    condition: Condition | None


@dataclass(frozen=True)
class Request:
    """The arguments of `evaluate`, with every list of names as a tuple."""

    label: str  # Empty beside measurements.
    scores: tuple[str, ...]
    predictions: tuple[str, ...]
    probabilities: dict[str, ClassColumns]
    measurements: dict[str, str]  # Each model's column.
    weight: str | None
    by: tuple[str, ...]
    slices: tuple[tuple[str, ...], ...]
    min_rows: int
    groups: str | None
    query: str | None
    metrics: tuple[Metric, ...]  # Those listed, and those of gates.
    wants_defaults: bool  # None were listed.
    baseline: str | None
    pos_label: str | None
    threshold: Any
    confidence_level: float | None
    memory_limit: int | None
    encoding: str | None
    dialect: Dialect
    clock: Clock
    joined: tuple[str, ...]  # The names of the tables in `join`.
    on: tuple[str, ...]
    unmatched: str
    model_column: str | None
    where: str | None
    count: str | None
    out_of: str | None
    explore: tuple[str, ...]
    explores_all: bool  # The columns in `explore` are found, not named, and may not suit.
    # The rest is filled in once the log's columns are known.
    # The column and the unit of each name such as "ts:day".
    periods: dict[str, tuple[str, str]] = field(default_factory=dict)
    bins: dict[str, Binning] = field(default_factory=dict)  # By names such as "age:decile".
    categorical: frozenset[str] = frozenset()  # Explored columns whose text is never parsed.
    condition: Condition | None = None  # What no one table can apply of `where`.
    inputs: tuple[Input, ...] = ()  # With `on`.
    keys: tuple[str, ...] = ()  # Those of `on`, once the tables are joined.
    shadowed: tuple[tuple[str, str], ...] = ()  # Names that a joined table has too, and its own.

    def __post_init__(self) -> None:
        for argument in ("label", *_SINGLE):
            value = getattr(self, argument)
            if not isinstance(value, str) and (value is not None or argument == "label"):
                raise InvalidOptionError(f"{argument} must be one name, got {value!r:.60}.")
        if not self.models:
            raise ValueError(
                "Name a column in scores (--score), predictions (--prediction), probabilities "
                "(--probabilities) or measurements (--measure)."
            )
        self._check_label()
        if (self.explore or self.explores_all) and self.confidence_level is None:
            raise ValueError(
                "explore tests what it finds, so it needs intervals; keep confidence_level, "
                "without --no-intervals."
            )
        if len(self.explore) > _MOST_EXPLORED:
            raise ValueError(
                f"explore has {len(self.explore):,} columns, and the limit is {_MOST_EXPLORED:,}; "
                "name those that describe the rows."
            )
        if both := {name for name in self.models if self.models.count(name) > 1}:
            raise ValueError(
                f"{min(both)!r} is in both scores and predictions, or probabilities; choose one."
            )
        if self.scores and self.probabilities:
            raise ValueError(
                "scores and probabilities do not go together; give every model in the same way."
            )
        self._check_tables()
        self._check_counts()
        if self.model_column is None:  # Else only the rows can tell the models.
            self._check_models()
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError as error:
            raise ValueError(f"encoding={self.encoding!r} is not known; try cp1252.") from error
        self._check_metrics()
        if self.query is not None and not self.scores:
            raise ValueError(
                "query (--query) ranks by scores; name the models in scores (--score)."
            )

    def _check_label(self) -> None:
        if not self.measurements and not self.label:
            raise ValueError(
                "label (--label) is missing; name the column of true classes or values. For "
                "numbers that need no label, such as a judge's scores, use measurements "
                "(--measure)."
            )
        others = "label", "scores", "predictions", "probabilities", "pos_label", "out_of"
        if self.measurements and (given := [name for name in others if getattr(self, name)]):
            raise ValueError(
                f"measurements are judged without a label, so {given[0]} does not go with them; "
                "leave it out, or make two reports."
            )

    def _check_models(self) -> None:
        if self.baseline is not None and (self.baseline not in self.models or not self.models[1:]):
            raise ValueError(
                f"baseline={self.baseline!r} must be one of two or more models; the models are "
                f"{list_names(self.models)}."
            )
        as_thresholds(self.threshold, self.scores)

    def _check_tables(self) -> None:
        check_option(self.unmatched, "unmatched", ("error", "drop"))
        if not isinstance(self.where, str | None):
            raise InvalidOptionError(
                f"where must be SQL, as in \"country = 'DE'\", got {type(self.where).__name__}."
            )
        if (self.joined or self.model_column is not None) and not self.on:
            raise ValueError(
                f"{'join (--join)' if self.joined else 'model_column (--model-column)'} needs on "
                "(--on): the columns that tell which rows belong together, such as a request's id."
            )
        if self.model_column is not None and self.models[1:]:
            raise ValueError(
                "With model_column, one column holds all the models' outputs; name only that in "
                f"scores, predictions, probabilities or measurements, not "
                f"{list_names(self.models)}."
            )
        if self.model_column in self.on:
            raise ValueError(
                f"on has {self.model_column!r}, which is model_column; name only the columns that "
                "tell the example."
            )

    def _check_counts(self) -> None:
        if self.count is not None and self.out_of is not None:
            raise ValueError("count and out_of both say how many rows a row stands for; pass one.")
        if self.out_of is not None and self.pos_label is not None:
            raise ValueError("With out_of, the label counts the positives; leave out pos_label.")
        has_lists = self.query is not None or any(x.accepts("groups") for x in self.metrics)
        if self.is_counted and has_lists:
            raise ValueError(
                "count and out_of do not go with query or the grouped_ metrics, since an item has "
                "one place in its list; give each its own row."
            )
        if self.out_of == self.label:
            raise ValueError("out_of names the label; pass the column of trials, such as views.")

    def _check_metrics(self) -> None:
        readable: tuple[str, ...] = {
            "binary": ("score", "probability", "margin", "ranking", "label"),
            "classes": ("label",),
            "values": ("value",),
            "measurements": ("value",),
        }[self.kind or "classes"]
        if self.probabilities:
            readable = "score", "probability", "label"
        for metric in self.metrics:
            if metric.is_multilabel:
                raise ValueError(
                    f"{metric.title} needs several labels a row, and a log has one; choose another "
                    "average or, for lists, a grouped_ metric."
                )
            if metric.prediction not in readable:
                raise ValueError(
                    f"{metric.title} does not suit these columns. Metrics of scores need --score, "
                    "or for several classes --probabilities; those of values need --prediction "
                    "alone, and no metric of classes beside them."
                )
            if metric.accepts("groups") and self.probabilities:
                raise ValueError(f"{metric.title} ranks by one score a row; pass it in scores.")
            if metric.accepts("groups") and self.lists is None:
                raise ValueError(
                    f"{metric.title} needs groups (--groups) or query (--query); name the column "
                    "of each row's list."
                )

    @property
    def models(self) -> tuple[str, ...]:
        return *self.scores, *self.predictions, *self.probabilities, *self.measurements

    @cached_property
    def thresholds(self) -> dict[str, float]:
        return as_thresholds(self.threshold, self.scores)

    @property
    def is_counted(self) -> bool:
        """Whether a row may stand for many."""
        return self.count is not None or self.out_of is not None

    def columns_of_model(self, model: str) -> dict[str, str]:
        """Return the names that a long table's columns get as one model's."""
        shares = (name for own in self.probabilities.values() for name in own.columns)
        column = self.measurements.get(self.models[0], self.models[0])
        return {name: f"{model}.{name}" for name in shares} or {column: model}

    def of_joined_rows(self, models: Sequence[str]) -> "Request":
        """Return the request for the one wide table that the inputs make, with these models."""
        changes: dict[str, Any] = {"joined": (), "on": (), "inputs": (), "model_column": None}
        changes["keys"] = self.on
        if not models:
            return replace(self, **changes)
        others = set(self.values).difference(self.columns_of_model(""))
        for model in models:
            if not others.isdisjoint([model, *self.columns_of_model(model).values()]):
                raise ValueError(f"The model {model!r} has the name of a column; rename either.")
        for own in self.probabilities.values():
            changes["probabilities"] = {
                x: own._replace(columns=tuple(self.columns_of_model(x).values())) for x in models
            }
        if self.measurements:
            changes["measurements"] = {model: model for model in models}
        elif not self.probabilities:
            changes["scores" if self.scores else "predictions"] = tuple(models)
        return replace(self, **changes)

    def reads(self, model: str, metric: Metric) -> bool:
        """Say whether a model gives what a metric needs."""
        return model not in self.predictions or not metric.reads_scores

    @property
    def slicings(self) -> tuple[tuple[str, ...], ...]:
        """The names of `by` and of each of `slices`; a crossing that is given twice counts once."""
        distinct: dict[frozenset[str], tuple[str, ...]] = {}
        for names in filter(None, (self.by, *self.slices)):
            distinct.setdefault(frozenset(names), names)
        return tuple(distinct.values())

    @property
    def dimensions(self) -> tuple[str, ...]:
        """The names in all the slicings, but for those of numeric bins."""
        names = (name for names in self.slicings for name in names if name not in self.bins)
        return tuple(dict.fromkeys(names))

    @property
    def features(self) -> tuple[str, ...]:
        """The names that are kept for `explore`, or to be cut into bins once all rows are known."""
        return tuple(dict.fromkeys([*self.bins, *self.explore]))

    def column_of(self, name: str) -> str:
        """Return the column that a name of segments or clusters is read from."""
        return (self.periods.get(name) or self.bins.get(name) or (name,))[0]

    @property
    def values(self) -> tuple[str, ...]:
        """The names that each row needs a value for: columns, and periods such as "ts:day"."""
        shares = (name for own in self.probabilities.values() for name in own.columns)
        named = self.label or None, *self.scores, *self.predictions, *shares, self.weight
        named += *self.measurements.values(), self.count, self.out_of, self.groups, self.query
        named += (
            *self.dimensions,
            *(self.column_of(x) if x in self.bins else x for x in self.features),
        )
        named += self.condition.columns if self.condition else ()
        return tuple(dict.fromkeys(name for name in named if name is not None))

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns to read, besides the keys."""
        named = *map(self.column_of, self.values), self.model_column
        return tuple(dict.fromkeys(name for name in named if name is not None))

    @property
    def lists(self) -> str | None:
        """The column that names the lists of grouped metrics."""
        return self.groups if self.query is None else self.query

    @property
    def allows_grades(self) -> bool:
        """Whether every metric can read a label that is a relevance instead of a class."""
        if self.pos_label is not None or self.predictions or self.probabilities:
            return False
        if self.wants_defaults and self.query is None:
            return False
        return all(x.prediction == "ranking" and "pos_label" not in x.options for x in self.metrics)

    @property
    def kind(self) -> Kind | None:
        """What the models predict; None if only the data can tell."""
        if self.measurements:
            return "measurements"
        if self.scores:
            return "binary"
        if self.probabilities:
            return "classes"
        if self.metrics:
            return "values" if self.metrics[0].prediction == "value" else "classes"
        return None if self.pos_label is None else "classes"

    def rows_within(self, memory_limit: int) -> int:
        """Return how many rows can be evaluated at once."""
        n_extras = sum(name is not None for name in (self.weight, self.groups, self.query))
        n_extras += self.is_counted + len(self.features)
        n_shares = sum(len(own.classes) + 1 for own in self.probabilities.values())
        stored = 4 + 8 * (len(self.models) + n_shares + n_extras + len(self.slicings))
        n_metrics = len(self.metrics) + self.wants_defaults * _MOST_DEFAULT_METRICS
        influence = 8 * n_metrics * (2 if self.baseline else 1)
        if self.lists is not None:
            influence = 3 * influence + 48
        # Columns are held up to three times over while they are regrouped; the rest is the sort.
        return max(16, memory_limit // (3 * stored + influence + 64))


def describe_metrics() -> str:
    """List the metrics for the command's help."""
    titles = {
        "score": "scores",
        "probability": "scores from 0 to 1",
        "margin": "margins",
        "ranking": "lists, by --query",
        "label": "predicted classes, or of scores at the threshold",
        "value": "predicted values",
    }
    sections = []
    for prediction, title in titles.items():
        offered = (
            x for x in CATALOG.values() if x.prediction == prediction and not x.is_multilabel
        )
        names = ", ".join(metric.name for metric in offered)
        sections.append(f"metrics of {title}:\n{textwrap.indent(textwrap.fill(names, 76), '  ')}")
    sections.append(
        "metrics of measurements:\n  mean, quantile(q=0.95); add greater_is_better=False where "
        "less is better"
    )
    return "\n\n".join([*sections, "A metric may carry options, as in --metric 'fbeta(beta=2)'."])
