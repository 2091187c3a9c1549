"""A search's scores and times as they come in, and the ``cv_results_`` that they end as."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.warn import warn
from skevalopt.model_selection._cv_results import score_columns
from skevalopt.model_selection._fit_score import LONE, Result

_SIDES = "test", "train"


class ScoreTable:
    """Tables of candidates by splits, with NaN where no fit was run."""

    def __init__(
        self, params: list[dict[str, Any]], n_splits: int, names: list[str], error_score: Any
    ) -> None:
        self.params, self.shape = params, (len(params), n_splits)
        self.error_score = np.nan if error_score == "raise" else error_score
        self.names = names  # of the scores. A lone scorer that gives a dict changes them.
        self.gave_dict = False
        self.times = {"fit_time": self._table(), "score_time": self._table()}
        self.was_run = np.zeros(self.shape, bool)
        self._scores: dict[tuple[str, str], Floats] = {}
        self._fit_errors: Counter[str] = Counter()

    @property
    def is_eliminated(self) -> Array:
        return self.was_run.sum(axis=1) < self.shape[1]

    def _table(self) -> Floats:
        return np.full(self.shape, np.nan)

    def add(self, result: Result) -> None:
        place = result.candidate, result.split
        self.was_run[place] = True
        self.times["fit_time"][place] = result.fit_time
        self.times["score_time"][place] = result.score_time
        if result.traceback:
            self._fit_errors[result.traceback] += 1
            return
        for error in result.value.errors:
            self.report_scoring_error(error)
        for side, scores in zip(_SIDES, result.value.sides, strict=False):
            if isinstance(scores.get(LONE), Mapping):
                scores, self.gave_dict = scores[LONE], True
                self.names = list(scores)
            for name, score in scores.items():
                self.record(name, place, score, side)

    def record(self, name: str, place: tuple[Any, Any], scores: Any, side: str = "test") -> None:
        """Set a score at a place, or the scores at an index, of candidates and splits."""
        if (side, name) not in self._scores:
            self._scores[side, name] = np.full(self.shape, float(self.error_score))
        self._scores[side, name][place] = scores

    def report_scoring_error(self, traceback: str) -> None:
        warn(f"Scoring failed on a split, where the score is now {self.error_score}:\n{traceback}")

    def scores(self, name: str, side: str = "test") -> Floats:
        return np.where(self.was_run, self._scores.get((side, name), self.error_score), np.nan)

    def describe(self, result: Result, pooled: Collection[str]) -> str:
        """Return a line about one fit, without the scores that it has no value of."""
        settings = ", ".join(f"{k}={v}" for k, v in sorted(self.params[result.candidate].items()))
        parts = []
        for name in (name for name in self.names if name not in pooled):
            own = [
                self._scores[side, name][result.candidate, result.split]
                for side in _SIDES
                if (side, name) in self._scores
            ] or [self.error_score]
            both = len(own) == 2 and f"(train={own[1]:.3f}, test={own[0]:.3f})"
            parts.append(f"{name}={both or format(own[0], '.3f')}")
        return (
            f"Split {result.split + 1}/{self.shape[1]}, {settings or 'defaults'}: "
            f"{', '.join(parts) or 'fitted'} in {result.fit_time + result.score_time:.2f} s"
        )

    def report_failed_fits(self) -> None:
        n_failed, n_fits = self._fit_errors.total(), int(self.was_run.sum())
        causes = "\n".join(f"In {n} of them:\n{error}" for error, n in self._fit_errors.items())
        remedy = "Pass error_score='raise' to stop at the first error."
        if n_failed == n_fits:
            raise ValueError(f"All the {n_fits} fits failed. {remedy}\n{causes}")
        if n_failed:
            message = f"{n_failed} fits failed out of {n_fits}, and score {self.error_score}."
            warn(f"{message} {remedy}\n{causes}", FitFailedWarning)

    def results(self, *, with_train: bool, raced: bool) -> dict[str, Any]:
        """Return ``cv_results_``. An eliminated candidate has no mean score, and ranks last."""
        results: dict[str, Any] = {}
        for name, table in self.times.items():
            results[f"mean_{name}"] = np.nanmean(table, axis=1)
            results[f"std_{name}"] = np.nanstd(table, axis=1)
        results |= _parameter_columns(self.params) | {"params": self.params}
        for name in self.names:
            for side in _SIDES[: 1 + with_train]:
                results |= score_columns(self.scores(name, side), side, name)
                if not np.isfinite(results[f"mean_{side}_{name}"][~self.is_eliminated]).all():
                    warn(
                        f"One or more of the {side} scores are non-finite, so those candidates "
                        f"have no usable mean_{side}_{name}."
                    )
        if raced:
            results["eliminated"] = self.is_eliminated
            results["n_splits"] = self.was_run.sum(axis=1)
        return results


def _parameter_columns(candidates: list[dict[str, Any]]) -> dict[str, Any]:
    """Return each parameter's values, masked for the candidates that do not set it."""
    columns = {}
    for name in dict.fromkeys(name for params in candidates for name in params):
        values = {at: params[name] for at, params in enumerate(candidates) if name in params}
        are_numbers = all(isinstance(x, (int, float, np.number, np.bool_)) for x in values.values())
        dtype = np.array(list(values.values())).dtype if are_numbers else object
        column = np.ma.MaskedArray(np.empty(len(candidates), dtype), mask=True)
        for at, value in values.items():
            column[at] = value
        columns[f"param_{name}"] = column
    return columns
