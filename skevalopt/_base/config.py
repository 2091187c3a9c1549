"""The package's settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from joblib import cpu_count

from skevalopt._base.checks import check_integer

_process_threads: int | None = None
_context_threads: ContextVar[int | None] = ContextVar("n_threads", default=None)
_usable_cores = cache(cpu_count)


def _default_threads() -> int:
    # joblib sets this in its workers, so that processes times threads fits the machine.
    cap = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(_usable_cores(), int(cap)) if cap.isdecimal() and int(cap) else _usable_cores()


def _checked(n_threads: int | None) -> int | None:
    return None if n_threads is None else check_integer(n_threads, "n_threads", low=1)


def thread_count() -> int:
    """Return the number of threads that a large job may use now."""
    return _context_threads.get() or _process_threads or _default_threads()


def get_config() -> dict[str, int]:
    """Return the settings in force, as a dict with the key ``"n_threads"``."""
    return {"n_threads": thread_count()}


def set_config(*, n_threads: int | None = None) -> None:
    """Change the settings for the whole process.

    Parameters
    ----------
    n_threads : int or None
        Threads for large inputs; results do not depend on it. None restores the default: the
        usable cores, capped by ``OMP_NUM_THREADS``.
    """
    global _process_threads
    _process_threads = _checked(n_threads)


@contextmanager
def config_context(*, n_threads: int | None = None) -> Iterator[None]:
    """Change the settings inside a ``with`` block, for the calling thread only.

    Parameters
    ----------
    n_threads : int or None
        As in :func:`set_config`. None keeps the current value.
    """
    token = _context_threads.set(_checked(n_threads) or _context_threads.get())
    try:
        yield
    finally:
        _context_threads.reset(token)
