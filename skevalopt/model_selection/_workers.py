"""Calls on joblib's workers, whose results arrive as a stream."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

_CALLS_PER_WORKER = 8


def count_workers(n_jobs: int | None) -> int:
    """Return how many calls run at once. With None, the backend in force decides."""
    return effective_n_jobs(Parallel(n_jobs=n_jobs).n_jobs)


def in_parallel(
    task: Callable[..., Any],
    arguments: Iterable[tuple[Any, ...]],
    n_jobs: int | None,
    pre_dispatch: int | str = "2*n_jobs",
    prefer: str | None = None,
) -> Iterator[Any]:
    """Yield ``task(*item)`` in order, holding only a few items and results at a time."""
    calls = (delayed(task)(*item) for item in arguments)
    try:
        parallel = Parallel(
            n_jobs=n_jobs, pre_dispatch=pre_dispatch, prefer=prefer, return_as="generator"
        )
    except ValueError:  # The backend, such as "multiprocessing", returns only whole lists.
        return _in_batches(n_jobs, calls)
    return parallel(calls)


def _in_batches(n_jobs: int | None, calls: Iterator[Any]) -> Iterator[Any]:
    with Parallel(n_jobs=n_jobs) as parallel:
        while batch := list(islice(calls, _CALLS_PER_WORKER * count_workers(n_jobs))):
            yield from parallel(batch)
