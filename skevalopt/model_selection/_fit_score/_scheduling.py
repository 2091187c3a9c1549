"""Dealing jobs out to joblib's workers, so that no step is fitted twice and no worker idles."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from math import ceil
from typing import Any

from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from skevalopt.model_selection._fit_score._candidates import Candidate
from skevalopt.model_selection._fit_score._fitter import Data, Fitter, Job, Result, branches, drawn

# With this many, the last job keeps the other workers waiting for a small share of the time.
_JOBS_A_WORKER = 4
_LARGE_X = 1 << 20  # values. With fewer, threads would wait for each other in Python.


def run_fits(
    fitter: Fitter,
    candidates: Sequence[Candidate],
    splits: Mapping[int, Any],
    data: Data,
    n_jobs: int | None,
    pre_dispatch: int | str = "2*n_jobs",
) -> Iterator[Result]:
    """Yield the result of each candidate on each split, in no set order."""
    n_workers = effective_n_jobs(Parallel(n_jobs=n_jobs).n_jobs)  # With None, the backend decides.
    jobs = list(_first_jobs(candidates, list(splits.items()), n_workers))
    if n_workers == 1:
        for job in map(drawn, jobs):
            yield from fitter.run(job, *data)
        return
    send = partial(_in_parallel, fitter, data, n_workers, n_jobs=n_jobs, pre_dispatch=pre_dispatch)
    if fitter.is_eager:
        yield from _leaf_by_leaf(send, jobs, n_workers)
        return
    # A long job at the end would keep the other workers waiting. So of the last branches, fit
    # only the next steps, and deal out what follows them.
    early, jobs = jobs[:-n_workers], jobs[-n_workers:]
    while len(jobs) < _JOBS_A_WORKER * n_workers and any(map(_forks, jobs)):
        forking, jobs = list(filter(_forks, jobs)), [job for job in jobs if not _forks(job)]
        for children, failures in send(Fitter.advance, forking):
            # What joblib sends may arrive read-only, or be shared between threads.
            jobs += [child._replace(is_shared=True) for child in children]
            yield from failures
    pieces = ceil(n_workers / max(len(early) + len(jobs), 1))
    jobs = early + [piece for job in jobs for piece in _divided(job, pieces)]
    yield from chain.from_iterable(send(_run_whole, jobs))


def _leaf_by_leaf(send: Any, jobs: list[Job], n_workers: int) -> Iterator[Result]:
    """Send each last step as a job of its own, so that no result waits for a whole branch."""
    forking, plain = list(filter(_forks, jobs)), [job for job in jobs if not _forks(job)]
    pieces = ceil(n_workers / max(len(plain), 1))
    yield from chain.from_iterable(
        send(_run_whole, [x for job in plain for x in _divided(job, pieces)])
    )
    for at in range(0, len(forking), n_workers):
        following = []
        for children, failures in send(Fitter.advance, forking[at : at + n_workers]):
            following += [child._replace(is_shared=True) for child in children]
            yield from failures
        yield from _leaf_by_leaf(send, following, n_workers)


def _in_parallel(
    fitter: Fitter,
    data: Data,
    n_workers: int,
    task: Callable[..., Any],
    jobs: list[Job],
    **options: Any,
) -> Iterator[Any]:
    """Yield the task's results, holding few at a time. Backends send an argument like X once."""
    calls = (delayed(task)(fitter, job, *data) for job in jobs)
    # Where the time goes to our kernels, threads spare a copy of X.
    are_ours = all(job.is_leaf and job.candidates[0].splits_at_once for job in jobs)
    if are_ours and getattr(data[0], "size", 0) >= _LARGE_X and not fitter.reads_model:
        options["prefer"] = "threads"
    try:
        kind = "generator_unordered" if fitter.is_eager else "generator"
        parallel = Parallel(return_as=kind, **options)
    except ValueError:  # The backend, such as "multiprocessing", returns only whole lists.
        with Parallel(**options) as parallel:
            while batch := list(islice(calls, 2 * _JOBS_A_WORKER * n_workers)):
                yield from parallel(batch)
    else:
        yield from parallel(calls)


def _run_whole(fitter: Fitter, job: Job, *data: Any) -> list[Result]:
    return list(fitter.run(job, *data))


def _first_jobs(candidates: Sequence[Candidate], splits: list[Any], workers: int) -> Iterator[Job]:
    for group in branches(candidates, 0):
        most = min(each.splits_at_once if len(each.keys) == 1 else 1 for each in group) or 1
        # Every worker gets as many batches, so that none idles while the last one is fitted.
        size = ceil(len(splits) / (ceil(len(splits) / (most * workers)) * workers))
        yield from (Job(group, dict(splits[at : at + size])) for at in range(0, len(splits), size))


def _forks(job: Job) -> bool:
    """Say whether a job leads to several calls of a last step."""
    return len({each.keys for each in job.candidates}) > 1


def _divided(job: Job, pieces: int) -> list[Job]:
    """Cut up the candidates of one of our estimators. Others would each repeat shared work."""
    count = len(job.candidates)
    size = ceil(count / pieces) if job.is_leaf and job.candidates[0].splits_at_once else count
    return [job._replace(candidates=job.candidates[at : at + size]) for at in range(0, count, size)]
