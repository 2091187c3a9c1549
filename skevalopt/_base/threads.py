"""Run GIL-free work on Python threads, with results that do not depend on their number."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from threading import Thread
from typing import Any, TypeVar

from skevalopt._base.config import config_context, thread_count

Item = TypeVar("Item")
Value = TypeVar("Value")

CHUNK_ROWS = 1 << 18


def map_tasks(task: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
    """Return ``[task(item) for item in items]``, computed on the configured threads.

    The caller works too, so it sees Ctrl-C after its current item: keep items short. Threads end
    with the call, which makes ``fork`` safe. Calls nested in a task share out the spare threads.
    """
    if len(items) < 2 or (available := thread_count()) == 1:
        return [task(item) for item in items]

    n_workers = min(available, len(items))
    results: list[Any] = [None] * len(items)
    failures: dict[int, BaseException] = {}
    unclaimed = iter(range(len(items)))

    def work() -> None:
        position = -1
        try:
            with config_context(n_threads=available // n_workers):
                for position in unclaimed:
                    if failures:
                        return
                    results[position] = task(items[position])
        except BaseException as error:
            failures[position if isinstance(error, Exception) else -1] = error

    helpers = []
    try:
        with suppress(RuntimeError):  # The system has no thread left: fewer do the same work.
            for _ in range(n_workers - 1):
                helper = Thread(target=copy_context().run, args=(work,))
                helper.start()
                helpers.append(helper)
        work()
    except BaseException as error:
        failures[-1] = error
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[min(failures)]
    return results


def map_chunks(
    task: Callable[[int, int], Value], n_rows: int, chunk_rows: int = CHUNK_ROWS
) -> list[Value]:
    """Return ``task(start, stop)`` for fixed, consecutive chunks of rows, in order."""
    if n_rows <= chunk_rows:
        return [task(0, n_rows)]
    return map_tasks(
        lambda start: task(start, min(start + chunk_rows, n_rows)), range(0, n_rows, chunk_rows)
    )
