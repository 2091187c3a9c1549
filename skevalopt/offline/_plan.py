"""Which metrics each model gets, settled once the whole log has been surveyed."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from skevalopt._base.arrays import Array
from skevalopt.metrics._catalog import Metric
from skevalopt.offline._batch import fold_name, list_names
from skevalopt.offline._blocks import Block, model_key
from skevalopt.offline._decoding import Survey
from skevalopt.offline._request import OFFERED, Kind, Request
from skevalopt.stats._influence import MAX_GRADIENT_CLASSES

AREAS = ("roc_auc", "average_precision")

_NEED_A_POSITIVE = ("precision", "recall", "specificity", "jaccard", "f1", "fbeta")
_DEFAULTS = {
    "scores": AREAS,
    "probabilities": (*AREAS, "log_loss", "brier_score", "f1"),
    "two classes": ("accuracy", "precision", "recall", "f1"),
    "classes": ("accuracy", "balanced_accuracy", "f1_macro"),
    "values": ("root_mean_squared_error", "mean_absolute_error", "r2"),
}


class Model(NamedTuple):
    """A column of predictions and its metrics."""

    name: str
    key: str
    metrics: list[Metric]
    threshold: float | None  # Set for scores.
    has_probabilities: bool

    def predictions(self, block: Block, metric: Metric) -> Array:
        """Return the column in the form that the metric reads."""
        if metric.prediction == "label" and self.threshold is not None:
            return (block[self.key] >= self.threshold).view("u1")
        return block[self.key]


@dataclass(frozen=True)
class Plan:
    """The work for each scope: the whole log, or one segment."""

    models: list[Model]
    baseline: Model | None
    n_classes: int
    confidence_level: float | None
    cells: dict[tuple[str, str], int]  # The position of each model and metric in the results.
    pairs: dict[tuple[str, str], int]

    def baseline_first(self) -> list[Model]:
        return sorted(self.models, key=lambda model: model is not self.baseline)


def has_closed_form(metric: Metric) -> bool:
    """Say whether a metric has influence values, and a summary that adds up over shards."""
    return metric.name in AREAS or metric.summary in ("counts", "losses", "moments")


def make_plan(request: Request, kind: Kind, survey: Survey) -> tuple[Plan, list[str]]:
    """Return the plan, and notes on what it assumes."""
    if request.weight is not None and not survey.has_weight:
        raise ValueError(f"The weights in {request.weight!r} are all zero; give some row weight.")
    if request.confidence_level and len(survey.classes) > MAX_GRADIENT_CLASSES:
        raise ValueError(
            f"Intervals take at most {MAX_GRADIENT_CLASSES:,} classes, and the log has "
            f"{len(survey.classes):,}; pass --no-intervals (confidence_level=None)."
        )
    positive = None if kind == "values" else _positive_code(request, kind, survey)
    models = [_model(request, kind, survey, name, positive) for name in request.models]
    baseline = next((model for model in models if model.name == request.baseline), None)
    cells = [(model.name, metric.name) for model in models for metric in model.metrics]
    pairs = [
        (model, metric)
        for model, metric in cells
        if model != request.baseline and (request.baseline, metric) in cells
    ]
    plan = Plan(
        models,
        baseline,
        max(2, len(survey.classes)),
        request.confidence_level,
        {cell: position for position, cell in enumerate(cells)},
        {pair: position for position, pair in enumerate(pairs)},
    )
    return plan, _notes(request, survey, models)


def _positive_code(request: Request, kind: Kind, survey: Survey) -> int | None:
    """Check the classes, and return the code of the positive one if there is one."""
    classes = survey.classes.keys()
    is_usual = classes <= {"0", "1"} or classes <= {"-1", "1"}
    for name in () if is_usual else request.predictions:
        if survey.spellings[name].keys().isdisjoint(survey.spellings[request.label]):
            raise ValueError(
                f"Columns {name!r} and {request.label!r} have no class in common (found: "
                f"{survey.list_classes()}); write the classes the same way in both."
            )
    if request.pos_label is None and not is_usual:
        if kind == "binary" or set(request.metrics) & set(_NEED_A_POSITIVE):
            raise ValueError(
                f"Column {request.label!r} has the labels {survey.list_classes()}. "
                + (
                    "Say which is positive with --pos-label (pos_label)."
                    if len(classes) <= 2
                    else "For more than two, choose an average, as in f1_macro."
                )
            )
        return None
    if len(classes | {request.positive}) > 2:
        raise ValueError(
            f"pos_label={request.pos_label!r} must be one of two classes, but the log has "
            f"{survey.list_classes()}."
        )
    return 1 if kind == "binary" else survey.classes.get(request.positive, 1)


def _model(request: Request, kind: Kind, survey: Survey, name: str, positive: int | None) -> Model:
    is_score = name in request.scores
    outside = survey.not_probabilities.get(name)
    if is_score:
        defaults = _DEFAULTS["scores" if outside else "probabilities"]
    else:
        defaults = _DEFAULTS[kind if positive is None else "two classes"]
    metrics = []
    for metric in (OFFERED[metric_name] for metric_name in request.metrics or defaults):
        if not is_score and metric.prediction in ("score", "probability"):
            continue
        if outside and metric.prediction == "probability":
            raise ValueError(f"{outside} is not from 0 to 1, as {metric.name} needs.")
        if metric.name in _NEED_A_POSITIVE:
            metric = metric.with_options({"pos_label": positive, "zero_division": float("nan")})
        metrics.append(metric)
    if not metrics:
        raise ValueError(f"No chosen metric reads the classes in {name!r}; add one, such as f1.")
    key, threshold = model_key(request.models.index(name)), request.threshold if is_score else None
    return Model(name, key, metrics, threshold, is_score and not outside)


def _notes(request: Request, survey: Survey, models: list[Model]) -> list[str]:
    notes = []
    if request.pos_label is not None:
        notes.append(f"The positive class is {request.pos_label!r}.")
    scored = [metric for model in models if model.threshold is not None for metric in model.metrics]
    if any(metric.prediction == "label" for metric in scored):
        notes.append(
            f"For metrics of classes, a score of {request.threshold:g} or more is positive."
        )
    if survey.not_probabilities and not request.metrics:
        names = list_names(list(survey.not_probabilities))
        notes.append(f"Scores outside 0 to 1 get no probability metrics: {names}.")
    segments = [", ".join(map(str, segment)) for segment in survey.segments]
    for what, texts in ("classes", list(survey.classes)), ("segments", segments):
        counts = Counter(map(fold_name, texts))
        if alike := sorted(text for text in texts if counts[fold_name(text)] > 1):
            notes.append(f"These {what} look alike but count apart: {list_names(alike)}.")
    return notes
