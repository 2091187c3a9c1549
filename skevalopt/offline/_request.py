"""The checked options of an evaluation."""

import io
import textwrap
from dataclasses import dataclass, field
from typing import Literal

from skevalopt._base.checks import InvalidOptionError
from skevalopt.metrics import CATALOG, Metric
from skevalopt.offline._names import list_names
from skevalopt.offline._options import ClassColumns, Dialect

Kind = Literal["binary", "grades", "classes", "values"]

_MOST_DEFAULT_METRICS = 5


@dataclass(frozen=True)
class Request:
    """The arguments of `evaluate`, with every list of names as a tuple."""

    label: str
    scores: tuple[str, ...]
    predictions: tuple[str, ...]
    probabilities: dict[str, ClassColumns]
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
    thresholds: dict[str, float]
    confidence_level: float | None
    memory_limit: int | None
    encoding: str | None
    dialect: Dialect
    # The column and the unit of each name such as "ts:day", once the log's columns are known.
    periods: dict[str, tuple[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for argument in ("label", "weight", "groups", "query", "baseline", "encoding"):
            value = getattr(self, argument)
            if not isinstance(value, str) and (value is not None or argument == "label"):
                raise InvalidOptionError(f"{argument} must be one name, got {value!r:.60}.")
        if not self.models:
            raise ValueError(
                "Name a column in scores (--score), predictions (--prediction) or "
                "probabilities (--probabilities)."
            )
        if both := {name for name in self.models if self.models.count(name) > 1}:
            raise ValueError(
                f"{min(both)!r} is in both scores and predictions, or probabilities; choose one."
            )
        if self.scores and self.probabilities:
            raise ValueError(
                "scores and probabilities do not go together; give every model in the same way."
            )
        if self.baseline is not None and (self.baseline not in self.models or not self.models[1:]):
            raise ValueError(
                f"baseline={self.baseline!r} must be one of two or more models; the models are "
                f"{list_names(self.models)}."
            )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError as error:
            raise ValueError(f"encoding={self.encoding!r} is not known; try cp1252.") from error
        self._check_metrics()
        if self.query is not None and not self.scores:
            raise ValueError(
                "query (--query) ranks by scores; name the models in scores (--score)."
            )

    def _check_metrics(self) -> None:
        readable: tuple[str, ...] = {
            "binary": ("score", "probability", "margin", "ranking", "label"),
            "classes": ("label",),
            "values": ("value",),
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
        return *self.scores, *self.predictions, *self.probabilities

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
        """The names in all the slicings."""
        return tuple(dict.fromkeys(name for names in self.slicings for name in names))

    def column_of(self, name: str) -> str:
        """Return the column that a name of segments or clusters is read from."""
        return self.periods.get(name, (name,))[0]

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns to read."""
        shares = (name for own in self.probabilities.values() for name in own.columns)
        named = self.label, *self.scores, *self.predictions, *shares, self.weight
        named += self.groups, self.query, *self.dimensions
        return tuple(dict.fromkeys(self.column_of(name) for name in named if name is not None))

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
    return "\n\n".join([*sections, "A metric may carry options, as in --metric 'fbeta(beta=2)'."])
