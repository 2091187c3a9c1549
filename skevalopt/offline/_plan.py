"""Which metrics each model gets, settled once the whole log has been surveyed."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._base.warn import silenced
from skevalopt.metrics import Metric, find_metric
from skevalopt.offline._names import model_key
from skevalopt.offline._read import Survey, are_usual, class_key, positive_key
from skevalopt.offline._request import Kind, Request
from skevalopt.stats import Cell, Inference, Source

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")  # Not 007, which is another class than 7.
_DEFAULTS = {
    "scores": ("roc_auc", "average_precision"),
    "probabilities": ("roc_auc", "average_precision", "log_loss", "brier_score", "f1"),
    "lists": (
        "grouped_ndcg",
        "grouped_ndcg(k=10)",
        "grouped_average_precision",
        "grouped_reciprocal_rank",
    ),
    "two classes": ("accuracy", "precision", "recall", "f1"),
    "classes": ("accuracy", "balanced_accuracy", "f1_macro"),
    "values": ("root_mean_squared_error", "mean_absolute_error", "r2"),
}


@dataclass(frozen=True)
class Plan:
    """The work for each scope: the whole log, or one segment."""

    names: list[tuple[str, str]]  # Each cell's model and metric.
    cells: list[Cell]
    inference: Inference
    calibrated: list[str]  # The models that give probabilities.
    by: tuple[str, ...]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return [
            x for x, cell in zip(self.names, self.cells, strict=True) if cell.baseline is not None
        ]


def make_plan(request: Request, kind: Kind, survey: Survey) -> Plan:
    """Return the plan, or refuse metrics that do not suit the log."""
    if request.weight is not None and not survey.has_weight:
        raise ValueError(f"The weights in {request.weight!r} are all zero; give some row weight.")
    has_classes = kind in ("binary", "classes")
    has_positive = has_classes and _has_positive(request, kind, survey)
    classes = _class_values(request, kind, survey, has_positive) if has_classes else {}
    chosen = {
        (name, metric.title): metric
        for name in request.models
        for metric in _metrics(request, "two classes" if has_positive else kind, survey, name)
    }
    places: dict[Any, int] = {key: position for position, key in enumerate(chosen)}
    cells = [
        replace(
            _cell(request, survey, classes, name, metric),
            baseline=None if name == request.baseline else places.get((request.baseline, title)),
        )
        for (name, title), metric in chosen.items()
    ]
    calibrated = [name for name in request.scores if name not in survey.not_probabilities]
    return Plan(list(chosen), cells, Inference(request.confidence_level), calibrated, request.by)


def _has_positive(request: Request, kind: Kind, survey: Survey) -> bool:
    """Check the classes, and say whether one of two is the positive one."""
    classes, is_usual = survey.classes.keys(), are_usual(survey.classes)
    for name in () if is_usual else request.predictions:
        if survey.spellings[name].keys().isdisjoint(survey.spellings[request.label]):
            raise ValueError(
                f"Columns {name!r} and {request.label!r} have no class in common (found: "
                f"{survey.list_classes()}); write the classes the same way in both."
            )
    if request.pos_label is None and not is_usual:
        unsaid = (x.has_positive_class and "pos_label" not in x.options for x in request.metrics)
        if kind == "binary" or any(unsaid):
            raise ValueError(
                f"Column {request.label!r} has the labels {survey.list_classes()}. "
                + (
                    "Say which is positive with --pos-label (pos_label)."
                    if len(classes) <= 2
                    else "For more than two, choose an average, as in f1_macro."
                )
            )
        return False
    if len(classes | {positive_key(request)}) > 2:
        raise ValueError(
            f"pos_label={request.pos_label!r} must be one of two classes, but the log has "
            f"{survey.list_classes()}."
        )
    return True


def _class_values(
    request: Request, kind: Kind, survey: Survey, has_positive: bool
) -> dict[str, Any]:
    """Return each class as a user would write it in Python, by its key and in the codes' order."""
    keys = list(survey.classes)
    if has_positive:  # The log may lack one of the two.
        keys = list(dict.fromkeys([*keys, positive_key(request), "0", "1"]))[:2]
    if kind == "binary":
        keys.sort(key=lambda key: key == positive_key(request))
    spelt = {key: text.strip() for key, text in survey.spellings[request.label].items()}
    words = {text.casefold() for text in spelt.values()}
    if words <= {"true", "false"} and {*keys} <= {"0", "1"}:
        return {key: key == "1" for key in keys}
    if not words <= {"yes", "no"} and all(map(_INTEGER.fullmatch, keys)):
        return {key: int(key) for key in keys}
    spelt = {"0": "no", "1": "yes"} | spelt if words <= {"yes", "no"} else spelt
    return {key: spelt.get(key, key) for key in keys}


def _metrics(request: Request, kind: str, survey: Survey, name: str) -> list[Metric]:
    outside = survey.not_probabilities.get(name)
    if is_score := name in request.scores:
        kind = "lists" if request.query is not None else "scores" if outside else "probabilities"
    metrics = request.metrics or [find_metric(default, "metrics") for default in _DEFAULTS[kind]]
    metrics = [x for x in metrics if is_score or not x.reads_scores]
    for metric in metrics:
        if outside and metric.prediction == "probability":
            raise ValueError(f"{outside} is not from 0 to 1, as {metric.title} needs.")
    if not metrics:
        raise ValueError(f"No chosen metric reads the classes in {name!r}; add one, such as f1.")
    return metrics


def _cell(
    request: Request, survey: Survey, classes: dict[str, Any], name: str, metric: Metric
) -> Cell:
    """Bind a metric to one example of each class, which shows how it wants the classes coded."""

    def as_class(label: Any) -> Any:
        return classes.get(class_key(str(label)), label)

    metric = metric.with_classes(as_class, classes.get(positive_key(request)))
    truth = np.array(list(classes.values()) or [1.0, 2.0], object)
    predicted = truth
    if metric.reads_scores:
        predicted = np.array([-1, 2] if name in survey.not_probabilities else [0.25, 0.75])
    try:
        with silenced():
            statistic: Any = metric.bind(truth, predicted)
            if not (statistic and statistic.is_checked):
                groups = np.zeros(len(truth)) if metric.accepts("groups") else None
                metric.one_number(truth, predicted, groups=groups)
    except ValueError as error:
        raise type(error)(
            f"metrics has {metric.title}, which fails on this log: {error}"
        ) from error
    for column, domain in zip((request.label, name), statistic.domains, strict=True):
        for value, place in survey.extremes.get(column, ()):
            if not domain.holds(value):
                raise ValueError(
                    f"{place}: {value} is refused; {metric.title} {domain.advice(value)}"
                )
    reads_classes = metric.prediction == "label"
    tables = (
        _table(statistic.truth) if classes else None,
        _table(statistic.predicted) if reads_classes else None,
    )
    coding = tuple((table.dtype, *table.tolist()) for table in tables if table is not None)
    threshold = request.threshold if reads_classes and name in request.scores else None
    key = model_key(request.models.index(name))
    return Cell(Source("label", key, threshold, coding, *tables), statistic)


def _table(codes: Array) -> Array | None:
    return None if codes.dtype.kind in "iu" and (codes == np.arange(len(codes))).all() else codes
