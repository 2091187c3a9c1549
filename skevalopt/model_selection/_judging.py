"""A search's scorers, and what they make of one fitted candidate on one split."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Number
from traceback import format_exc
from typing import Any

from sklearn import get_config
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import process_routing

from skevalopt._base.checks import InvalidOptionError
from skevalopt._base.warn import warn
from skevalopt.model_selection._replay import Recorder
from skevalopt.model_selection._rows import Rows, take, take_params
from skevalopt.model_selection._scorers import by_name
from skevalopt.scoring import (
    accepts_weights,
    needs_groups,
    reads_only_predictions,
    score_sharing,
    stand_in,
)

LONE = "score"  # the name of a lone scorer in ``cv_results_``


def search_scorer(estimator: Any, scoring: Any) -> tuple[Any, dict[str, Any] | None]:
    """Return one scorer for the whole of `scoring` and, if that lists several, those by name."""
    if (given := by_name(scoring)) is None:
        return _one_scorer(estimator, scoring), None
    if len(given) < len(scoring):
        raise InvalidOptionError(f"scoring names a score twice, in {scoring!r}; list each once.")
    parts = {name: _one_scorer(estimator, each) for name, each in given.items()}
    return check_scoring(estimator, parts), parts


def _one_scorer(estimator: Any, scoring: Any) -> Any:
    return check_scoring(estimator, stand_in(scoring))


def metadata_by_scorer(
    whole: Any, parts: dict[str, Any] | None, given: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Deal out what routing sent to the scorers or, without routing, the arguments of ``fit``."""
    if get_config()["enable_metadata_routing"]:
        if parts is None:
            return {LONE: dict(given)}
        routed = process_routing(whole, "score", **given)
        return {name: dict(routed[name]["score"]) for name in parts}
    metadata: dict[str, dict[str, Any]] = {}
    for name, scorer in (parts or {LONE: whole}).items():
        own = metadata[name] = {}
        if needs_groups(scorer) and given.get("groups") is not None:
            own["groups"] = given["groups"]
        if given.get("sample_weight") is None:
            continue
        if accepts_weights(scorer):
            own["sample_weight"] = given["sample_weight"]
        else:
            label = f"{name}={scorer}" if parts else scorer
            warn(
                f"The scorer {label} takes no sample_weight, so the fits are weighted and its "
                "scores are not. Give it a sample_weight argument."
            )
    return metadata


@dataclass(frozen=True)
class Judge:
    """Scores a model by every scorer, from one call of each predicting method."""

    scorers: dict[str, Any]
    metadata: dict[str, dict[str, Any]]  # of each scorer, for all rows
    n_rows: int
    error_score: Any

    @property
    def reads_model(self) -> bool:
        """Whether a scorer needs the whole model and the rows of X, and not only predictions."""
        return not all(map(reads_only_predictions, self.scorers.values()))

    def score(
        self, recorder: Recorder, model: Any, inputs: Callable[[], Any], y: Any, rows: Rows
    ) -> tuple[dict[str, Any], list[str]]:
        """Return each scorer's result on these rows, and the tracebacks of those that failed.

        `model` and its `inputs` are for callables. A scorer's result may be a dict of scores.
        """
        truth = None if y is None else take(y, rows)
        cache: dict[Any, Any] = {}
        taken: dict[int, Any] = {}  # Scorers share a sort only if their weights are one object.
        scores, failures = {}, []
        for name, scorer in self.scorers.items():
            given = self.metadata[name]
            fresh = {key: value for key, value in given.items() if id(value) not in taken}
            taken |= {id(given[k]): v for k, v in take_params(fresh, rows, self.n_rows).items()}
            metadata = {key: taken[id(value)] for key, value in given.items()}
            try:
                asked, X = (recorder, None) if reads_only_predictions(scorer) else (model, inputs())
                score = score_sharing(scorer, cache, asked, X, truth, metadata)
            except Exception:
                if self.error_score == "raise":
                    raise
                score = self.error_score
                failures.append(format_exc())
            if isinstance(score, Mapping) and name == LONE:
                scores[name] = {key: _as_score(each, key) for key, each in score.items()}
            else:
                scores[name] = _as_score(score, scorer)
        return scores, failures


def _as_score(score: Any, source: Any) -> Any:
    if getattr(score, "size", None) == 1:
        score = score.item()
    if not isinstance(score, Number):
        raise ValueError(f"scoring must give a number, but {source} gave {score!r}.")
    return score
