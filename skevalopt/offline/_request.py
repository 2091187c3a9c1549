"""The checked options of an evaluation."""

import io
import textwrap
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from skevalopt._base.checks import InvalidOptionError
from skevalopt.metrics import CATALOG, Metric, find_metric
from skevalopt.offline._names import list_names

Kind = Literal["binary", "grades", "classes", "values"]

_MOST_DEFAULT_METRICS = 5


class Dialect(NamedTuple):
    """How delimited text is written. Without a `delimiter`, the header shows it."""

    delimiter: str | None
    quote: str | None
    escape: str | None

    def checked(self) -> "Dialect":
        """Refuse anything but distinct, single characters of ASCII."""
        for name, mark in self._asdict().items():
            is_one = isinstance(mark, str) and len(mark) == 1 and mark.isascii()
            if not (mark is None or (is_one and mark not in "\r\n\0")):
                raise InvalidOptionError(
                    f"{name} must be one ASCII character or None, got {mark!r:.60}."
                )
        # A doubled quote always stands for one.
        dialect = self._replace(escape=None) if self.escape == self.quote else self
        if self.delimiter is not None and self.delimiter in dialect[1:]:
            raise InvalidOptionError("delimiter must differ from quote and escape.")
        return dialect


@dataclass(frozen=True)
class Request:
    """The arguments of `evaluate`, with every list of names as a tuple."""

    label: str
    scores: tuple[str, ...]
    predictions: tuple[str, ...]
    weight: str | None
    by: tuple[str, ...]
    groups: str | None
    query: str | None
    metrics: tuple[Metric, ...]
    baseline: str | None
    pos_label: str | None
    threshold: float
    confidence_level: float | None
    memory_limit: int | None
    encoding: str | None
    dialect: Dialect

    def __post_init__(self) -> None:
        for argument in ("label", "weight", "groups", "query", "baseline", "encoding"):
            value = getattr(self, argument)
            if not isinstance(value, str) and (value is not None or argument == "label"):
                raise InvalidOptionError(f"{argument} must be one name, got {value!r:.60}.")
        if not self.models:
            raise ValueError("Name a column in scores (--score) or predictions (--prediction).")
        if both := set(self.scores) & set(self.predictions):
            raise ValueError(f"{min(both)!r} is in both scores and predictions; choose one.")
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
        readable = {
            "binary": ("score", "probability", "margin", "ranking", "label"),
            "classes": ("label",),
            "values": ("value",),
        }[self.kind or "classes"]
        for metric in self.metrics:
            if metric.is_multilabel:
                raise ValueError(
                    f"{metric.title} needs several labels a row, and a log has one; choose another "
                    "average or, for lists, a grouped_ metric."
                )
            if metric.prediction not in readable:
                raise ValueError(
                    f"{metric.title} does not suit these columns. Metrics of scores need --score; "
                    "those of values need --prediction alone, and no metric of classes beside them."
                )
            if metric.accepts("groups") and self.lists is None:
                raise ValueError(
                    f"{metric.title} needs groups (--groups) or query (--query); name the column "
                    "of each row's list."
                )

    @property
    def models(self) -> tuple[str, ...]:
        return self.scores + self.predictions

    @property
    def columns(self) -> tuple[str, ...]:
        named = self.label, *self.models, self.weight, self.groups, self.query, *self.by
        return tuple(dict.fromkeys(name for name in named if name is not None))

    @property
    def lists(self) -> str | None:
        """The column that names the lists of grouped metrics."""
        return self.groups if self.query is None else self.query

    @property
    def allows_grades(self) -> bool:
        """Whether every metric can read a label that is a relevance instead of a class."""
        if self.pos_label is not None or self.predictions:
            return False
        if not self.metrics:
            return self.query is not None
        return all(x.prediction == "ranking" and "pos_label" not in x.options for x in self.metrics)

    @property
    def kind(self) -> Kind | None:
        """What the models predict; None if only the data can tell."""
        if self.scores:
            return "binary"
        if self.metrics:
            return "values" if self.metrics[0].prediction == "value" else "classes"
        return None if self.pos_label is None else "classes"

    def rows_within(self, memory_limit: int) -> int:
        """Return how many rows can be evaluated at once."""
        extras = (self.weight, self.groups, self.query, self.by or None)
        stored = 4 + 8 * (len(self.models) + sum(name is not None for name in extras))
        influence = 8 * (len(self.metrics) or _MOST_DEFAULT_METRICS) * (2 if self.baseline else 1)
        if self.lists is not None:
            influence = 3 * influence + 48
        # Columns are held up to three times over while they are regrouped; the rest is the sort.
        return max(16, memory_limit // (3 * stored + influence + 64))


def as_names(names: Any, argument: str) -> tuple[str, ...]:
    """Return one name, several or none as a tuple without repeats."""
    if names is None:
        return ()
    listed = [names] if isinstance(names, str) or not hasattr(names, "__iter__") else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise InvalidOptionError(
            f"{argument} must be a name or a list of names, got {names!r:.60}."
        )
    return tuple(dict.fromkeys(map(str, listed)))


def as_metrics(given: Any) -> tuple[Metric, ...]:
    """Return one metric, several or none as a tuple without repeats."""
    is_one = isinstance(given, str) or not hasattr(given, "__iter__")
    metrics: dict[str, Metric] = {}
    for each in () if given is None else [given] if is_one else given:
        metric = find_metric(each, "metrics")
        if metrics.setdefault(metric.title, metric).function is not metric.function:
            raise ValueError(f"metrics has two that are named {metric.title!r}; rename one.")
    return tuple(metrics.values())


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
