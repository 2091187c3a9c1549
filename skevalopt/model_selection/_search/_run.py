"""One run of a search: its candidates' fits, from the schedule to the table of results."""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from traceback import format_exc
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from skevalopt._base.arrays import Array
from skevalopt._base.progress import with_progress
from skevalopt.model_selection._design import design_of
from skevalopt.model_selection._fit_score import (
    LONE,
    Candidate,
    Fit,
    Fitter,
    NotANumberError,
    Result,
    Scoring,
    call_scorer,
    run_fits,
    tables_of,
)
from skevalopt.model_selection._rows import Split, count_rows, take, take_params
from skevalopt.model_selection._search._checkpoint import Checkpoint
from skevalopt.model_selection._search._predictions import KeptPredictions, expected_bytes
from skevalopt.model_selection._search._race import is_behind, rounds
from skevalopt.model_selection._search._table import Scores, ScoreTable

MOST_BYTES = 256 * 2**20  # that keep_predictions="auto" holds
_TOO_LARGE = (
    f"they would take more than the {MOST_BYTES >> 20} MiB that keep_predictions='auto' allows. "
    "Search with keep_predictions=True"
)


def score_fit(scoring: Scoring, n_rows: int, error_score: Any, keeps: bool, fit: Fit) -> Scores:
    """Score a fit by every scorer, from one call of each predicting method."""
    sides, errors = [], []
    for predictor, rows in zip(fit.predictors, fit.split[::-1], strict=False):
        truth, scores = take(fit.y, rows), {}
        cache: dict[Any, Any] = {}
        # Scorers share a sort only if their weights are one object.
        given: Any = {id(x): x for own in scoring.metadata.values() for x in own.values()}
        taken: Any = take_params(given, rows, n_rows)
        for name, scorer in scoring.scorers.items():
            metadata = {key: taken[id(value)] for key, value in scoring.metadata[name].items()}
            try:
                scores[name] = call_scorer(scorer, predictor, None, truth, metadata, cache)
            except Exception as error:
                if error_score == "raise" or isinstance(error, NotANumberError):
                    raise
                scores[name] = error_score
                errors.append(format_exc())
            if name != LONE and isinstance(scores[name], dict):
                raise ValueError(f"scoring must give a number, but {name} gave {scores[name]}.")
        sides.append(scores)
    return Scores(sides, errors, fit.predictors[0].responses(len(fit.split[1])) if keeps else None)


class SearchRun:
    """Fits the candidates of `search`, whose options it reads and whose state it leaves alone."""

    def __init__(
        self,
        search: Any,
        candidates: list[Candidate],
        scoring: Scoring,
        splits: list[Split],
        data: tuple[Any, Any, Any, dict[str, Any]],
    ) -> None:
        self.search, self.candidates, self.scoring = search, candidates, scoring
        self.splits, (self.X, self.y, groups, fit_params) = splits, data
        settings, names = [dict(each.params) for each in candidates], list(scoring.scorers)
        self.table = ScoreTable(settings, len(splits), names, search.error_score)
        self.design, self.checkpoint, self.n_restored = design_of(splits), None, 0
        if search.checkpoint is not None:
            shared = (
                self.X,
                self.y,
                dict(sorted(fit_params.items())),
                scoring.scorers,
                scoring.metadata,
                bool(search.return_train_score),
            )
            self.checkpoint = Checkpoint(search.checkpoint, candidates, splits, shared)
        self.kept, self.n_bytes = self._store(groups), 0  # It is a string if there are none.

    def run(self) -> None:
        search = self.search
        steps = self._race() if search.race else self._fit(np.arange(len(self.candidates)))
        total, shows_bar = self.table.was_run.size, search.verbose == 1
        for _ in with_progress(steps, total=total, label="Fitting", show=shows_bar):
            pass
        self.table.report_failed_fits()

    def _store(self, groups: Any) -> KeptPredictions | str:
        wish, tests = self.search.keep_predictions, [test for _, test in self.splits]
        if not wish:
            return "keep_predictions is False. Search with keep_predictions=True"
        if self.y is None:
            return "it had no y to compare them with"
        count = len(self.candidates) * sum(map(len, tests))
        classifies = is_classifier(self.search.estimator)
        if wish == "auto" and expected_bytes(self.y, classifies, count) > MOST_BYTES:
            return _TOO_LARGE
        # The user may go on to change these.
        y, own, groups = deepcopy((self.y, self.scoring.metadata, groups))
        scorers, is_forward = self.scoring.scorers, self.design.order is not None
        return KeptPredictions(y, tests, len(self.candidates), scorers, own, groups, {}, is_forward)

    def _fit(self, numbers: Array, splits: range | None = None) -> Iterator[Result]:
        """Fit some candidates on some splits, or on all. Record each result, then yield it."""
        search, n_rows, keeps = self.search, count_rows(self.X, "X"), not isinstance(self.kept, str)
        fitter = Fitter(
            partial(score_fit, self.scoring, n_rows, search.error_score, keeps),
            n_rows,
            sides=(1, 0) if search.return_train_score else (1,),
            reads_model=self.scoring.reads_model,
            raises=search.error_score == "raise",
            is_eager=self.checkpoint is not None,
        )
        missing: dict[tuple[int, ...], dict[int, Split]] = {}
        for at in splits or range(len(self.splits)):
            lacking = []
            for number in numbers.tolist():
                wants = not isinstance(self.kept, str)
                if self.checkpoint and (result := self.checkpoint.read(number, at, wants)):
                    self.n_restored += 1
                    yield self._record(result)
                else:
                    lacking.append(number)
            if lacking:
                missing.setdefault(tuple(lacking), {})[at] = self.splits[at]
        options = (self.X, self.y, None), search.n_jobs, search.pre_dispatch
        for own, chosen in missing.items():
            for result in run_fits(fitter, [self.candidates[x] for x in own], chosen, *options):
                if self.checkpoint:
                    self.checkpoint.write(result, with_responses=not isinstance(self.kept, str))
                yield self._record(result)

    def _record(self, result: Result) -> Result:
        self.table.add(result)
        if self.search.verbose > 1:
            print(self.table.describe(result))
        if not isinstance(self.kept, str) and result.value and (own := result.value.responses):
            self.kept.responses[result.candidate, result.split] = tuple(own)
            self.n_bytes += sum(x.nbytes for each in own.outputs.values() for x in tables_of(each))
            if self.search.keep_predictions == "auto" and self.n_bytes > MOST_BYTES:
                self.kept = _TOO_LARGE
        return result

    def _race(self) -> Iterator[Result | None]:
        """Yield the results of a race, and None for each fit that it spares."""
        table, n_splits = self.table, len(self.splits)
        field = np.arange(len(self.candidates))
        while len(field):
            for splits in rounds(n_splits):
                yield from self._fit(field[~table.was_run[field, splits.start]], splits)
                if splits.stop < n_splits:
                    field = field[~is_behind(self._race_scores()[field, : splits.stop])]
            # If all that were left have failed on a late split, the others race again.
            is_sound: Any = (np.isfinite(self._race_scores()) | ~table.was_run).all(axis=1)
            field = field[:0] if is_sound[field].any() else np.flatnonzero(is_sound)
        yield from [None] * np.count_nonzero(~table.was_run)

    def _race_scores(self) -> Array:
        names, refit = self.table.names, self.search.refit
        name = names[0] if len(names) == 1 else getattr(refit, "metric", refit)
        if name not in names:
            raise ValueError(
                f"race=True needs one score to race by; pass one of {names} as refit, or as the "
                "metric of one_standard_error."
            )
        return self.table.scores(name)
