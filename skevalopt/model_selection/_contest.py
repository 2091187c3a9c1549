"""One run of a search: its candidates' trials, from the schedule to the scoreboard."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from skevalopt._base.arrays import Array
from skevalopt._base.progress import with_progress
from skevalopt.model_selection._judging import LONE, Judge
from skevalopt.model_selection._predictions import MOST_BYTES, KeptPredictions, expected_bytes
from skevalopt.model_selection._race import is_behind, rounds
from skevalopt.model_selection._rows import Split, count_rows
from skevalopt.model_selection._scheduling import Scheduler
from skevalopt.model_selection._scoreboard import Scoreboard
from skevalopt.model_selection._scorers import as_scorer, metadata_behind_score
from skevalopt.model_selection._trials import Trial, Trials, build, describe

_TOO_LARGE = (
    f"they would take more than the {MOST_BYTES >> 20} MiB that keep_predictions='auto' allows. "
    "Search with keep_predictions=True"
)


class Contest:
    """Runs the candidates of `search`, whose options it reads and whose state it leaves alone."""

    board: Scoreboard
    judge: Judge
    kept: KeptPredictions | str  # or why there are none

    def __init__(
        self,
        search: Any,
        settings: list[dict[str, Any]],
        X: Any,
        y: Any,
        splits: list[Split],
        fit_params: dict[str, Any],
    ) -> None:
        if not settings:
            raise ValueError("The search has no candidates; give it at least one grid.")
        self.search, self.settings, self.fit_params = search, settings, fit_params
        self.X, self.y, self.splits = X, y, splits
        self.candidates = [
            describe(search.estimator, number, params, fit_params)
            for number, params in enumerate(settings)
        ]
        self.n_bytes = 0

    def run(
        self, scorers: dict[str, Any], metadata: dict[str, dict[str, Any]], groups: Any
    ) -> tuple[Scoreboard, KeptPredictions | str]:
        search = self.search
        if search.scoring is None and (behind := self._behind_score(metadata[LONE])):
            scorers, metadata = {LONE: behind[0]}, {LONE: behind[1]}
        self.judge = Judge(scorers, metadata, count_rows(self.X, "X"), search.error_score)
        self.board = Scoreboard(self.settings, len(self.splits), list(scorers), search.error_score)
        self.kept = self._store(groups)
        steps = self._race() if search.race else self._trials(np.arange(len(self.settings)))
        shows_bar = search.verbose == 1
        for _ in with_progress(
            steps, total=self.board.was_run.size, label="Fitting", show=shows_bar
        ):
            pass
        self.board.report_failed_fits()
        return self.board, self.kept

    def _behind_score(self, metadata: dict[str, Any]) -> tuple[Any, dict[str, Any]] | None:
        """Return the metric that every candidate's ``score`` computes, and its arguments."""
        estimator, metric = self.search.estimator, self.candidates[0].default_metric
        if metric is None or any(each.default_metric != metric for each in self.candidates):
            return None
        models = (build(estimator, params) for params in self.settings if metadata)
        first, *rest = [metadata_behind_score(model, metadata) for model in models] or [{}]
        if first is None or any(
            own is None or own.get("sample_weight") is not first.get("sample_weight")
            for own in rest
        ):
            return None
        return as_scorer(estimator, metric), first

    def _store(self, groups: Any) -> KeptPredictions | str:
        wish, tests = self.search.keep_predictions, [test for _, test in self.splits]
        if not wish:
            return "keep_predictions is False. Search with keep_predictions=True"
        if self.y is None:
            return "it had no y to compare them with"
        count = len(self.settings) * sum(map(len, tests))
        classifies = is_classifier(self.search.estimator)
        if wish == "auto" and expected_bytes(self.y, classifies, count) > MOST_BYTES:
            return _TOO_LARGE
        # The user may go on to change these.
        y, metadata, groups = deepcopy((self.y, self.judge.metadata, groups))
        return KeptPredictions(y, tests, len(self.settings), self.judge.scorers, metadata, groups)

    def _trials(self, numbers: Array, splits: range | None = None) -> Iterator[Trial]:
        """Run some candidates on some splits, or on all. Record each trial, then yield it."""
        search, keeps = self.search, not isinstance(self.kept, str)
        options = self.fit_params, self.judge, search.return_train_score, keeps
        trials = Trials(search.estimator, *options)
        scheduler = Scheduler(trials, self.X, self.y, search.n_jobs, search.pre_dispatch)
        chosen = {at: self.splits[at] for at in splits or range(len(self.splits))}
        for trial in scheduler.run([self.candidates[number] for number in numbers], chosen):
            self.board.add(trial)
            self._keep(trial)
            if search.verbose > 1:
                print(self.board.describe(trial))
            yield trial

    def _keep(self, trial: Trial) -> None:
        if isinstance(self.kept, str) or trial.responses is None:
            return
        self.kept.responses[trial.candidate, trial.split] = tuple(trial.responses)
        self.n_bytes += trial.responses.n_bytes
        if self.search.keep_predictions == "auto" and self.n_bytes > MOST_BYTES:
            self.kept = _TOO_LARGE

    def _race(self) -> Iterator[Trial | None]:
        """Yield the trials of a race, and None for each that it spares."""
        board, n_splits = self.board, len(self.splits)
        field = np.arange(len(self.settings))
        while len(field):
            for splits in rounds(n_splits):
                yield from self._trials(field[~board.was_run[field, splits.start]], splits)
                if splits.stop < n_splits:
                    field = field[~is_behind(self._race_scores()[field, : splits.stop])]
            # If all that were left have failed on a late split, the others race again.
            is_sound: Any = (np.isfinite(self._race_scores()) | ~board.was_run).all(axis=1)
            field = field[:0] if is_sound[field].any() else np.flatnonzero(is_sound)
        yield from [None] * np.count_nonzero(~board.was_run)

    def _race_scores(self) -> Array:
        names, refit = self.board.names, self.search.refit
        name = names[0] if len(names) == 1 else getattr(refit, "metric", refit)
        if name not in names:
            raise ValueError(
                f"race=True needs one score to race by; pass one of {names} as refit, or as the "
                "metric of one_standard_error."
            )
        return self.board.scores(name)
