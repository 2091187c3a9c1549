"""Keeps NumPy's linear algebra on one thread while a fit runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

_thread_pools = cache(ThreadpoolController)


class _Users:
    """Counts the calls that want one thread. The first sets the limit, and the last lifts it."""

    def __init__(self) -> None:
        self.lock, self.count = Lock(), 0
        self.limit: Any = None


_users: dict[int, _Users] = {}  # by process: a lock copied by ``fork`` might never be released


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Make matrix products round alike for any number of threads, and leave the cores to ours.

    The setting belongs to the process, so calls that overlap share it. None waits for another.
    """
    users = _users.setdefault(os.getpid(), _Users())
    with users.lock:
        if not users.count:
            users.limit = _thread_pools().limit(limits=1, user_api="blas")
        users.count += 1
    try:
        yield
    finally:
        with users.lock:
            users.count -= 1
            if not users.count:
                users.limit.restore_original_limits()
