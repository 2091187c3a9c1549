"""Fitting a search's candidates as a tree, in which those that begin alike share their steps.

A job is a branch of the tree on one split: candidates that have the same next step, and the rows as
their earlier steps left them. Only the branch being walked is in memory.
"""

from collections.abc import Hashable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from time import perf_counter
from traceback import format_exception
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.utils import get_tags

from skevalopt.linear_model import can_fit_together, fit_together, read_together
from skevalopt.model_selection._judging import Judge
from skevalopt.model_selection._pipelines import Step, steps_of
from skevalopt.model_selection._predictions import Responses, recorder_for_all, responses_of
from skevalopt.model_selection._replay import Recorder
from skevalopt.model_selection._rows import Rows, Split, take, take_params
from skevalopt.model_selection._scorers import default_scoring

_MODELS_AT_ONCE = 16  # of ours that are held until they are scored


class Candidate(NamedTuple):
    number: int
    params: dict[str, Any]
    transformers: tuple[Hashable, ...]  # the fingerprints of the steps before the last
    ending: Hashable  # Last steps with an equal one are fitted in one call.
    fits_together: bool
    is_pipeline: bool
    pairwise: bool  # X is a kernel, of which a fit takes the columns of its own rows.
    default_metric: str | None


def build(estimator: Any, params: dict[str, Any]) -> Any:
    """Return an unfitted copy of the estimator with copies of these parameters."""
    return clone(estimator).set_params(**clone(params, safe=False))


def describe(estimator: Any, number: int, params: dict[str, Any], fit_params: Any) -> Candidate:
    """Return what the tree needs to know of a candidate."""
    model = build(estimator, params)
    *transformers, last = steps_of(model, fit_params)
    own = last.params.get("fit", {})
    together = can_fit_together(last.estimator, own)
    return Candidate(
        number,
        params,
        tuple(step.fingerprint() for step in transformers),
        ("together", id(own.get("sample_weight"))) if together else number,
        together,
        last.owner is not None,
        get_tags(model).input_tags.pairwise,
        default_scoring(model),
    )


class Stage(NamedTuple):
    """The rows of one split after some steps."""

    X: Any
    y: Any
    views: tuple[Any, ...]  # of the rows to score, or the errors of their transforms
    fitted: tuple[Any, ...] = ()  # those steps, or None for each if no scorer needs them
    fit_time: float = 0.0  # each candidate's share of the time that they took
    score_time: float = 0.0


class Job(NamedTuple):
    candidates: tuple[Candidate, ...]
    splits: dict[int, Split]  # by number; several only where they are fitted in one call
    stage: Stage | None = None  # None is before the first step.
    is_shared: bool = False  # Other jobs read the stage too, so a step must work on a copy.

    @property
    def depth(self) -> int:
        return len(self.stage.fitted) if self.stage else 0

    @property
    def is_leaf(self) -> bool:
        return self.depth == len(self.candidates[0].transformers)


class Trial(NamedTuple):
    """One candidate on one split."""

    candidate: int
    split: int
    fit_time: float
    fit_error: str | None = None
    score_time: float = 0.0
    scores: Sequence[dict[str, Any]] = ()  # on the test rows and, if asked for, the training rows
    score_errors: Sequence[str] = ()
    responses: Responses | None = None


def branches(candidates: Sequence[Candidate], depth: int) -> list[tuple[Candidate, ...]]:
    """Group candidates by their step at this depth."""
    groups: dict[Hashable, list[Candidate]] = {}
    for each in candidates:
        key = each.transformers[depth] if depth < len(each.transformers) else each.ending
        groups.setdefault(key, []).append(each)
    return list(map(tuple, groups.values()))


@dataclass(frozen=True)
class Trials:
    """Runs jobs. X and y are arguments, so that joblib's backends can send them only once."""

    estimator: Any
    fit_params: dict[str, Any]
    judge: Judge
    scores_training_rows: bool
    keeps_predictions: bool

    def run(self, job: Job, X: Any, y: Any) -> Iterator[Trial]:
        """Yield the trials of all the job's candidates."""
        if not job.is_leaf:
            children, failures = self.advance(job, X, y)
            yield from failures
            for child in children:
                yield from self.run(child, X, y)
        elif job.candidates[0].fits_together:
            yield from self._finish_together(job, X, y)
        else:
            yield self._finish(job, X, y)

    def advance(self, job: Job, X: Any, y: Any) -> tuple[list[Job], list[Trial]]:
        """Fit the next transformer. Return the jobs that follow it, or the trials that it fails."""
        start, ((number, split),), count = perf_counter(), job.splits.items(), len(job.candidates)
        stage, step = self._own_stage(job, X, y), self._open(job.candidates[0], split)[1][job.depth]
        try:
            output = step.fit_transform(stage.X, stage.y)
        except Exception as error:
            seconds, cause = stage.fit_time + (perf_counter() - start) / count, self._cause(error)
            return [], [Trial(each.number, number, seconds, cause) for each in job.candidates]
        fitted_at = perf_counter()
        stage = Stage(
            output,
            stage.y,
            tuple(_transformed(step.estimator, view) for view in stage.views),
            (*stage.fitted, step.estimator if self.judge.reads_model else None),
            stage.fit_time + (fitted_at - start) / count,
            stage.score_time + (perf_counter() - fitted_at) / count,
        )
        groups = branches(job.candidates, len(stage.fitted))
        return [Job(group, job.splits, stage, len(groups) > 1) for group in groups], []

    def _finish(self, job: Job, X: Any, y: Any) -> Trial:
        start, ((number, split),), (candidate,) = perf_counter(), job.splits.items(), job.candidates
        stage, step = self._own_stage(job, X, y), self._open(candidate, split)[1][-1]
        try:
            step.fit(stage.X, stage.y)
        except Exception as error:
            seconds = stage.fit_time + perf_counter() - start
            return Trial(candidate.number, number, seconds, self._cause(error))
        trial = Trial(candidate.number, number, stage.fit_time + perf_counter() - start)
        return self._judged(trial, candidate, split, stage, step.estimator, X, y)

    def _finish_together(self, job: Job, X: Any, y: Any) -> Iterator[Trial]:
        """Our estimators change no input, and take the splits of a bare X as lists of rows."""
        start, numbers, splits = perf_counter(), list(job.splits), list(job.splits.values())
        estimators = [self._open(each, None)[1][-1].estimator for each in job.candidates]
        last = self._open(job.candidates[0], splits[0] if job.stage else None)[1][-1]
        weights = last.params.get("fit", {}).get("sample_weight")
        if job.stage:
            fits = fit_together(estimators, job.stage.X, job.stage.y, weights, [None])
        else:
            fits = fit_together(estimators, X, y, weights, [train for train, _ in splits])
        # The fits overlap, so each is given an equal share of their time once all are done.
        trials: list[Trial] = []
        judging = 0.0
        for at, of_split in groupby(fits, itemgetter(1)):
            while batch := list(islice(of_split, _MODELS_AT_ONCE)):
                fitted_at = perf_counter()
                trials += self._judged_together(job, numbers[at], batch, X, y)
                judging += perf_counter() - fitted_at
        seconds = (perf_counter() - start - judging) / len(trials)
        return (each._replace(fit_time=each.fit_time + seconds) for each in trials)

    def _judged_together(
        self, job: Job, number: int, fits: list[tuple[int, int, Any]], X: Any, y: Any
    ) -> Iterator[Trial]:
        """Score some of our models that were fitted on one split, from shared reads of its rows."""
        split, models = job.splits[number], [model for _, _, model in fits]
        stage = job.stage or Stage(None, None, self._views(job.candidates[0], split, X))
        readings = zip(*(read_together(models, view) for view in stage.views), strict=True)
        for (place, _, model), views in zip(fits, readings, strict=True):
            candidate = job.candidates[place]
            trial = Trial(candidate.number, number, stage.fit_time)
            if isinstance(model, Exception):
                yield trial._replace(fit_error=self._cause(model))
            else:
                yield self._judged(
                    trial, candidate, split, stage._replace(views=views), model, X, y
                )

    def _open(self, candidate: Candidate, split: Split | None) -> tuple[Any, list[Step]]:
        """Return a new model and its steps, with the arguments for a split's rows or for all."""
        model, params = build(self.estimator, candidate.params), self.fit_params
        if split is not None:
            params = take_params(params, split[0], self.judge.n_rows)
        return model, steps_of(model, params)

    def _own_stage(self, job: Job, X: Any, y: Any) -> Stage:
        """Return rows that a step is free to change in place."""
        if (stage := job.stage) is None:
            candidate, (split,) = job.candidates[0], job.splits.values()
            inputs = _inputs(candidate, X, split[0], split[0])
            targets = None if y is None else take(y, split[0])
            return Stage(inputs, targets, self._views(candidate, split, X))
        if not job.is_shared:
            return stage
        views = tuple(x if isinstance(x, Exception) else deepcopy(x) for x in stage.views)
        return stage._replace(X=deepcopy(stage.X), y=deepcopy(stage.y), views=views)

    def _scored_rows(self, split: Split) -> tuple[Rows, ...]:
        return (split[1], split[0]) if self.scores_training_rows else (split[1],)

    def _views(self, candidate: Candidate, split: Split, X: Any) -> tuple[Any, ...]:
        return tuple(_inputs(candidate, X, rows, split[0]) for rows in self._scored_rows(split))

    def _judged(
        self,
        trial: Trial,
        candidate: Candidate,
        split: Split,
        stage: Stage,
        last: Any,
        X: Any,
        y: Any,
    ) -> Trial:
        """Add the scores of a fitted last step."""
        start = perf_counter()
        model = self._assembled(candidate, stage, last) if self.judge.reads_model else None
        scores: list[dict[str, Any]] = []
        errors: list[str] = []
        for view, rows in zip(stage.views, self._scored_rows(split), strict=True):
            keeps = self.keeps_predictions and not scores
            recorder = (recorder_for_all if keeps else Recorder)(last, view)
            inputs = partial(_inputs, candidate, X, rows, split[0])
            own, failures = self.judge.score(recorder, model, inputs, y, rows)
            if not scores:
                seconds = stage.score_time + perf_counter() - start
                kept = responses_of(recorder, len(rows)) if keeps else None
                trial = trial._replace(score_time=seconds, responses=kept)
            scores.append(own)
            errors += failures
        return trial._replace(scores=scores, score_errors=errors)

    def _assembled(self, candidate: Candidate, stage: Stage, last: Any) -> Any:
        """Return the whole fitted model, as a callable scorer expects it."""
        if not candidate.is_pipeline:
            return last
        model, steps = self._open(candidate, None)
        for step, fitted in zip(steps, (*stage.fitted, last), strict=True):
            step.replace_with(fitted)
        return model

    def _cause(self, error: Exception) -> str:
        if self.judge.error_score == "raise":
            raise error
        return "".join(format_exception(error))


def _inputs(candidate: Candidate, X: Any, rows: Rows, trained_on: Rows) -> Any:
    if not candidate.pairwise:
        return take(X, rows)
    shape: Any = getattr(X, "shape", ())
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(
            "The estimator takes a precomputed kernel or distances, so X must be a square array "
            "or sparse matrix, with a column for each row."
        )
    return take(take(X, rows), trained_on, axis=1)


def _transformed(transformer: Any, view: Any) -> Any:
    """A transform that fails on the rows to score spoils their score, and not the fit."""
    try:
        return view if isinstance(view, Exception) else transformer.transform(view)
    except Exception as error:
        return error
