"""Dealing a search's jobs out to workers, so that no step is fitted twice and no worker idles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from math import ceil
from typing import Any

from skevalopt.model_selection._rows import Split
from skevalopt.model_selection._trials import Candidate, Job, Trial, Trials, branches
from skevalopt.model_selection._workers import count_workers, in_parallel

# With this many, the last job keeps the other workers waiting for a small share of the time.
_JOBS_A_WORKER = 4
_SPLITS_A_JOB = 8  # Our estimators gain little from having more in one call.
_LARGE_X = 1 << 20  # values. With fewer, threads would wait for each other in Python.


@dataclass(frozen=True)
class Scheduler:
    trials: Trials
    X: Any
    y: Any
    n_jobs: int | None
    pre_dispatch: int | str

    def run(self, candidates: Sequence[Candidate], splits: dict[int, Split]) -> Iterator[Trial]:
        """Yield the trial of each candidate on each split, in no set order."""
        n_workers = count_workers(self.n_jobs)
        jobs = _first_jobs(candidates, splits, n_workers)
        if n_workers == 1:
            for job in jobs:
                yield from self.trials.run(job, self.X, self.y)
            return
        # A long job at the end would keep the other workers waiting. So of the last branches, fit
        # only the next steps, and deal out what follows them.
        early, jobs = jobs[:-n_workers], jobs[-n_workers:]
        while len(jobs) < _JOBS_A_WORKER * n_workers and any(map(_forks, jobs)):
            forking, jobs = list(filter(_forks, jobs)), [job for job in jobs if not _forks(job)]
            for children, failures in self._map(Trials.advance, forking):
                # What joblib sends may arrive read-only, or be shared between threads.
                jobs += [child._replace(is_shared=True) for child in children]
                yield from failures
        pieces = ceil(n_workers / max(len(early) + len(jobs), 1))
        jobs = early + [piece for job in jobs for piece in _divided(job, pieces)]
        yield from chain.from_iterable(self._map(_run_whole, jobs))

    def _map(self, task: Any, jobs: list[Job]) -> Iterator[Any]:
        calls = ((self.trials, job, self.X, self.y) for job in jobs)
        prefer = "threads" if self._suits_threads(jobs) else None
        return in_parallel(task, calls, self.n_jobs, self.pre_dispatch, prefer)

    def _suits_threads(self, jobs: list[Job]) -> bool:
        """Say whether the jobs spend their time in our kernels, where threads spare a copy of X."""
        are_ours = all(job.is_leaf and job.candidates[0].fits_together for job in jobs)
        is_large = getattr(self.X, "size", 0) >= _LARGE_X
        return are_ours and is_large and not self.trials.judge.reads_model


def _run_whole(trials: Trials, job: Job, X: Any, y: Any) -> list[Trial]:
    return list(trials.run(job, X, y))


def _first_jobs(
    candidates: Sequence[Candidate], splits: dict[int, Split], n_workers: int
) -> list[Job]:
    jobs, numbered = [], list(splits.items())
    for group in branches(candidates, 0):
        takes_several = group[0].fits_together and not group[0].transformers
        size = min(ceil(len(splits) / n_workers), _SPLITS_A_JOB) if takes_several else 1
        jobs += [Job(group, dict(numbered[at : at + size])) for at in range(0, len(splits), size)]
    return jobs


def _forks(job: Job) -> bool:
    """Say whether a job leads to several calls of a last step."""
    return len({(each.transformers, each.ending) for each in job.candidates}) > 1


def _divided(job: Job, pieces: int) -> list[Job]:
    """Cut up the candidates of a last step. Those of an earlier step would each fit it again."""
    count = len(job.candidates)
    size = ceil(count / pieces) if job.is_leaf else count
    return [job._replace(candidates=job.candidates[at : at + size]) for at in range(0, count, size)]
