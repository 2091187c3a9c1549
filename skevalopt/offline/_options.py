"""The arguments of `evaluate` as users give them, turned into one form each."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from skevalopt._base.checks import InvalidOptionError, check_number
from skevalopt.metrics import Metric, find_metric
from skevalopt.offline._names import list_names

DEFAULT_THRESHOLD = 0.5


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


class ClassColumns(NamedTuple):
    """Where a model's probabilities are: in a column for each class, or in one column of lists.

    Until the log's columns are known, a single name may also be the start of several.
    """

    columns: tuple[str, ...]
    classes: tuple[str, ...]


def _listed(given: Any) -> list[Any]:
    is_one = isinstance(given, str) or not hasattr(given, "__iter__")
    return [] if given is None else [given] if is_one else list(given)


def as_names(names: Any, argument: str) -> tuple[str, ...]:
    """Return one name, several or none as a tuple without repeats."""
    listed = _listed(names)
    if not all(isinstance(name, str) for name in listed):
        raise InvalidOptionError(
            f"{argument} must be a name or a list of names, got {names!r:.60}."
        )
    return tuple(dict.fromkeys(map(str, listed)))


def as_slices(slices: Any) -> tuple[tuple[str, ...], ...]:
    """Return the columns of each slicing."""
    slicings = tuple(as_names(each, "Each of slices") for each in _listed(slices))
    if not all(slicings):
        raise InvalidOptionError("slices has an empty entry; name a column in each.")
    return slicings


def as_metrics(*given: Any) -> tuple[Metric, ...]:
    """Return metrics, or lists of them, as one tuple without repeats."""
    metrics: dict[str, Metric] = {}
    for each in (each for some in given for each in _listed(some)):
        metric = find_metric(each, "metrics")
        if metrics.setdefault(metric.title, metric).function is not metric.function:
            raise ValueError(f"metrics has two that are named {metric.title!r}; rename one.")
    return tuple(metrics.values())


def as_thresholds(threshold: Any, scores: tuple[str, ...]) -> dict[str, float]:
    """Return the threshold of each column of scores."""
    if not isinstance(threshold, Mapping):
        return dict.fromkeys(scores, check_number(threshold, "threshold"))
    if unknown := [name for name in threshold if name not in scores]:
        raise ValueError(
            f"threshold names {list_names(unknown)}, but only columns of scores have one"
            + (f"; those are {list_names(scores)}." if scores else ", and there are none.")
        )
    return {
        name: check_number(threshold.get(name, DEFAULT_THRESHOLD), f"threshold[{name!r}]")
        for name in scores
    }


def as_probabilities(probabilities: Any, classes: Any) -> dict[str, ClassColumns]:
    """Return the columns of each model that gives a probability for every class."""
    if not isinstance(probabilities, Mapping):
        probabilities = {name: name for name in as_names(probabilities, "probabilities")}
    if classes is not None and (not probabilities or isinstance(classes, str)):
        raise InvalidOptionError(
            "classes (--classes) must be a list, in the order of each model's probabilities, and "
            "needs probabilities (--probabilities)."
        )
    listed, found = tuple(map(str, _listed(classes))), {}
    for model in as_names(list(probabilities), "The keys of probabilities"):
        given, own = probabilities[model], listed
        if isinstance(given, Mapping):
            given, own = list(given.values()), tuple(map(str, given))
        columns = as_names(given, f"probabilities[{model!r}]")
        if not isinstance(given, str) and not len(columns) == len(own) >= 2:
            raise ValueError(
                f"probabilities[{model!r}] has {len(columns)} distinct columns for {len(own)} "
                "classes; give each of two or more classes its own, as in "
                "{'cat': 'p_cat', 'dog': 'p_dog'}."
            )
        found[model] = ClassColumns(columns, own)
    return found
