"""Fitting candidates as a tree, in which those that begin alike share their steps.

A job is a branch of the tree on one split: candidates that have the same next step, and the rows as
their earlier steps left them. Only the branch being walked is in memory. No step ever gets the
caller's arrays, or ones that anything else will read.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, groupby, islice, zip_longest
from time import perf_counter
from traceback import format_exception
from typing import Any, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator

from skevalopt._base.features import KnownOutputs
from skevalopt.linear_model import fit_together, read_together
from skevalopt.model_selection._fit_score._candidates import Candidate
from skevalopt.model_selection._fit_score._ensembles import holds_smaller, smaller_outputs
from skevalopt.model_selection._fit_score._predictor import Predictor
from skevalopt.model_selection._fit_score._resampling import Resampling
from skevalopt.model_selection._fit_score._steps import WEIGHT, Step, steps_of
from skevalopt.model_selection._rows import Rows, Split, copy_of, has_rows, take, take_params

_MODELS_AT_ONCE = 16  # of ours that are held until they are scored

Data = tuple[Any, ...]  # X, y and X_new


class Stage(NamedTuple):
    """The rows of one split after some steps."""

    X: Any
    y: Any
    views: tuple[Any, ...]  # of the rows to predict, or the errors of their transforms
    fitted: tuple[Any, ...]  # those steps, or None for each if no scorer needs them
    fit_time: float  # each candidate's share of the time that they took
    score_time: float


class Job(NamedTuple):
    candidates: tuple[Candidate, ...]
    splits: dict[int, Any]  # or functions that draw them; several only if fitted in one call
    stage: Stage | None = None  # None is before the first step.
    is_shared: bool = False  # Other jobs read the stage too.

    @property
    def depth(self) -> int:
        return len(self.stage.fitted) if self.stage else 0

    @property
    def is_leaf(self) -> bool:
        return self.depth == len(self.candidates[0].keys) - 1


class Fit(NamedTuple):
    """One fitted candidate, ready to predict."""

    candidate: int
    split: Split
    predictors: Sequence[Predictor]
    y: Any


class Result(NamedTuple):
    candidate: int
    split: int
    fit_time: float
    score_time: float = 0.0
    value: Any = None  # what was read from the fit
    error: str | None = None  # of the fit, and below with its traceback
    traceback: str | None = None


def branches(candidates: Sequence[Candidate], depth: int) -> list[tuple[Candidate, ...]]:
    """Group candidates by their step at this depth."""
    groups: dict[Hashable, list[Candidate]] = {}
    for each in candidates:
        groups.setdefault((each.keys[depth], each.pairwise), []).append(each)
    return list(map(tuple, groups.values()))


def fit_on_all(
    candidate: Candidate, X: Any, y: Any, n_rows: int, resampling: Resampling | None = None
) -> Any:
    """Return the candidate fitted on all rows, of which only our own estimators get no copy."""
    model, params = candidate.build(), candidate.fit_params
    if len(candidate.keys) > 1 or not candidate.splits_at_once:
        X, y = copy_of(X) if _can_be_copied(X) else X, copy_of(y)
        params = {k: copy_of(v) if has_rows(v, n_rows) else v for k, v in params.items()}
    step = Step(model, {"fit": params})
    if resampling is None:
        step.fit(X, y)
    else:
        resampling.fit(step, X, y, np.arange(n_rows), 0, "fit")
    return model


@dataclass(frozen=True)
class Fitter:
    """Runs jobs, and applies `read` to each fit where it was made."""

    read: Callable[[Fit], Any]
    n_rows: int
    sides: tuple[int, ...]  # of a split that are predicted; with none, all of X_new is
    reads_model: bool  # `read` needs the whole fitted model, and not only its predictions.
    raises: bool  # A fit's error ends the run.
    resampling: Resampling | None = None
    is_eager: bool = False  # Each result is wanted as soon as it is known, even at some cost.

    def run(self, job: Job, *data: Any) -> Iterator[Result]:
        """Yield the results of all the job's candidates."""
        job = drawn(job)
        if not job.is_leaf:
            children, failures = self.advance(job, *data)
            yield from failures
            for child in children:
                yield from self.run(child, *data)
        elif job.candidates[0].splits_at_once:
            yield from self._finish_together(job, data)
        else:
            yield from self._finish(job, data)

    def advance(self, job: Job, *data: Any) -> tuple[list[Job], list[Result]]:
        """Fit the next earlier step. Return the jobs that follow it, or the fits that it fails."""
        job, first = drawn(job), job.candidates[0]
        step, output, failures, seconds = self._fit_step(job, first, data, "fit_transform")
        if failures:
            return [], failures
        start, views = perf_counter(), []
        for fresh in self._sources(job, data):
            try:
                views.append(fresh() if step.is_sampler else step.estimator.transform(fresh()))
            except Exception as error:  # It spoils the score, and not the fit.
                views.append(error)
        if not _can_be_copied(*output, *views):  # A generator, say, can be read only once.
            return [Job((each.alone(),), job.splits) for each in job.candidates], []
        before = job.stage or Stage(None, None, (), (), 0.0, 0.0)
        fitted = (*before.fitted, step.estimator if self.reads_model else None)
        score_time = before.score_time + (perf_counter() - start) / len(job.candidates)
        stage = Stage(output[0], output[1], tuple(views), fitted, seconds, score_time)
        groups = branches(job.candidates, len(fitted))
        return [Job(group, job.splits, stage, len(groups) > 1) for group in groups], []

    def _fit_step(
        self, job: Job, candidate: Candidate, data: Data, method: str
    ) -> tuple[Step, Any, list[Result], float]:
        """Return the job's next step and its output, any failures, and each candidate's time."""
        start, ((number, (rows, _)),), stage = perf_counter(), job.splits.items(), job.stage
        step = _steps(candidate, take_params(candidate.fit_params, rows, self.n_rows))[1][job.depth]
        if stage is None:
            X, y = _inputs(candidate, data[0], rows, rows), take(data[1], rows)
        else:
            X, y = map(copy_of, stage[:2]) if job.is_shared else stage[:2]
        output, failures = None, []
        try:
            if self.resampling is None:
                output = getattr(step, method)(X, y)
            else:
                output = self.resampling.fit(step, X, y, rows, number, method)
        except Exception as error:
            failures = [self._failure(each, number, error) for each in job.candidates]
        seconds = (stage.fit_time if stage else 0) + (perf_counter() - start) / len(job.candidates)
        return step, output, [each._replace(fit_time=seconds) for each in failures], seconds

    def _finish(self, job: Job, data: Data) -> Iterator[Result]:
        """Fit one last step. If the job has several, they are ensembles that the largest holds."""
        (number,), largest = job.splits, max(job.candidates, key=lambda each: each.size)
        others = tuple(each for each in job.candidates if each is not largest)
        job = job._replace(is_shared=job.is_shared or bool(others))
        step, _, failures, seconds = self._fit_step(job, largest, data, "fit")
        if failures or not others or not holds_smaller(step.estimator):
            yield from [each for each in failures if each.candidate == largest.number] or [
                self._result(job, largest, number, seconds, step.estimator, data)
            ]
            if others:  # The largest of these may yet serve the rest.
                yield from self._finish(job._replace(candidates=others), data)
            return
        sizes = [each.size for each in job.candidates]
        before = job.stage.fit_time if job.stage else 0
        outputs = [smaller_outputs(step.estimator, x, sizes) for x in self._sources(job, data)]
        for each in job.candidates:
            share = before + (seconds - before) * len(sizes) * each.size / sum(sizes)
            calls = [partial(output, each.size) for output in outputs]
            yield self._result(job, each, number, share, step.estimator, data, calls)

    def _finish_together(self, job: Job, data: Data) -> Iterator[Result]:
        """Our estimators change no input, and take the splits of a bare X as lists of rows."""
        start, numbers, stage = perf_counter(), list(job.splits), job.stage
        trains, steps = [train for train, _ in job.splits.values()], []
        for each in job.candidates:
            steps.append(_steps(each, each.fit_params)[1][-1])
            if self.resampling:  # Splits go together only where no seed changes their fits.
                self.resampling.seed_parts(steps[-1], numbers[0])
        estimators, params = [step.estimator for step in steps], steps[0].params.get("fit", {})
        if stage:
            weights = take_params(params, trains[0], self.n_rows).get(WEIGHT)
            fits = fit_together(estimators, stage.X, stage.y, weights, [None])
        else:
            inputs = data[0], data[1], params.get(WEIGHT), trains
            fits = fit_together(estimators, *inputs, only_to_predict=not self.reads_model)
        at_once = 1 if self.is_eager else _MODELS_AT_ONCE
        batches = (
            batch
            for _, alike in groupby(fits, lambda fit: None if self._reads_all_rows(job) else fit[1])
            for batch in iter(lambda alike=alike: list(islice(alike, at_once)), [])  # type: ignore[misc]
        )
        # The fits overlap, so each is given an equal share of the time that they took together.
        results: list[Result] = []
        for batch in chain(batches, [None]):
            fitted_at = perf_counter()
            results += self._results_together(job, batch, data) if batch else ()
            if results and (self.is_eager or not batch):
                seconds = (stage.fit_time if stage else 0) + (fitted_at - start) / len(results)
                yield from (each._replace(fit_time=seconds) for each in results)
                results, start = [], fitted_at
            start += perf_counter() - fitted_at

    def _reads_all_rows(self, job: Job) -> bool:
        """Say whether the fits on several splits are best read together, from all the rows."""
        return not self.sides or (len(job.candidates) == 1 and not job.stage)

    def _results_together(self, job: Job, fits: list[Any], data: Data) -> Iterator[Result]:
        """Read some of our models that predict the same rows, from shared passes over those."""
        numbers, models = list(job.splits), [model for _, _, model in fits]
        if job.stage or not self.sides:
            views = job.stage.views if job.stage else (data[2],)
        elif not self._reads_all_rows(job):
            views = tuple(take(data[0], job.splits[numbers[fits[0][1]]][x]) for x in self.sides)
        else:
            views = (data[0],)
        readings: Any = zip(*(read_together(models, view) for view in views), strict=True)
        if self.sides and self._reads_all_rows(job):
            readings = (
                [_rows_of(whole, job.splits[numbers[at]][side]) for side in self.sides]
                for (_, at, _), (whole,) in zip(fits, readings, strict=True)
            )
        for (place, at, model), own in zip(fits, readings, strict=True):
            if isinstance(model, Exception):
                yield self._failure(job.candidates[place], numbers[at], model)
            else:
                calls = [partial(_call, model, view) for view in own]
                yield self._result(job, job.candidates[place], numbers[at], 0, model, data, calls)

    def _originals(self, candidate: Candidate, split: Split, data: Data) -> list[Callable[[], Any]]:
        """Return for each set of rows to predict a function that gives a new copy of them."""
        if not self.sides:
            return [partial(_inputs, candidate, data[2], None, split[0])]
        return [partial(_inputs, candidate, data[0], split[at], split[0]) for at in self.sides]

    def _sources(self, job: Job, data: Data) -> list[Callable[[], Any]]:
        """Return the same, for those rows as the job's next step takes them."""
        if job.stage:
            return [partial(_view, view) for view in job.stage.views]
        return self._originals(job.candidates[0], next(iter(job.splits.values())), data)

    def _result(
        self,
        job: Job,
        candidate: Candidate,
        number: int,
        fit_time: float,
        last: Any,
        data: Data,
        calls: Sequence[Any] = (),
    ) -> Result:
        """Read a fitted last step. Any `calls` give its methods' outputs on each set of rows."""
        start, split = perf_counter(), job.splits[number]
        whole = cache(partial(_assembled, candidate, job.stage, last))
        originals = self._originals(candidate, split, data)
        predictors = [
            Predictor(last, fresh, lambda rows=rows: (whole(), rows()), call)
            for fresh, rows, call in zip_longest(self._sources(job, data), originals, calls)
        ]
        try:
            value = self.read(Fit(candidate.number, split, predictors, data[1]))
        except Exception as error:
            raise _located(error, candidate, number) from error.__cause__
        seconds = (job.stage.score_time if job.stage else 0) + perf_counter() - start
        return Result(candidate.number, number, fit_time, seconds, value)

    def _failure(self, candidate: Candidate, number: int, error: Exception) -> Result:
        if self.raises:
            raise _located(error, candidate, number)
        cause, traceback = f"{type(error).__name__}: {error}", "".join(format_exception(error))
        return Result(candidate.number, number, 0.0, error=cause, traceback=traceback)


def drawn(job: Job) -> Job:
    """Return the job with its splits as rows."""
    return job._replace(splits={at: x() if callable(x) else x for at, x in job.splits.items()})


def _steps(candidate: Candidate, params: Any) -> tuple[Any, list[Step]]:
    model = candidate.build()
    return model, steps_of(model, params, candidate.is_whole)


def _assembled(candidate: Candidate, stage: Stage | None, last: Any) -> Any:
    """Return the whole fitted model, with shared steps that a scorer is free to change."""
    model, steps = _steps(candidate, candidate.fit_params)
    earlier = stage.fitted if stage else ()
    with suppress(Exception):
        earlier = tuple(x if isinstance(x, FrozenEstimator) else deepcopy(x) for x in earlier)
    for step, fitted in zip(steps, (*earlier, last), strict=True):
        if step.owner is None:
            return last
        step.owner.steps = list(step.owner.steps)
        step.owner.steps[step.position] = step.owner.steps[step.position][0], fitted
    return model


def _inputs(candidate: Candidate, X: Any, rows: Any, trained_on: Any) -> Any:
    if not candidate.pairwise:
        return copy_of(X) if rows is None else take(X, rows)
    shape: Any = getattr(X, "shape", ())
    if len(shape) != 2 or (rows is not None and shape[0] != shape[1]):
        raise ValueError(
            "The estimator takes a precomputed kernel or distances, so X must be a square array "
            "or sparse matrix, with a column for each row."
        )
    return take(X if rows is None else take(X, rows), trained_on, axis=1)


def _view(view: Any) -> Any:
    if isinstance(view, Exception):
        raise view
    return copy_of(view)


def _rows_of(reading: Any, rows: Rows) -> Any:
    """Take rows of what `read_together` gave, which is outputs or else X itself."""
    is_known = isinstance(reading, KnownOutputs)
    return KnownOutputs(reading.values.take(rows, axis=0)) if is_known else take(reading, rows)


def _call(model: Any, view: Any, method: str) -> Any:
    if isinstance(view, Exception):
        raise view
    return getattr(model, method)(view)


def _can_be_copied(*values: Any) -> bool:
    try:
        for value in values:
            if not (hasattr(value, "shape") or isinstance(value, Exception)):
                copy_of(value)
    except Exception:
        return False
    return True


def _located(error: Exception, candidate: Candidate, number: int) -> Exception:
    error.add_note(f"This happened for {candidate.name or 'the model'} on split {number}.")
    return error
