"""A fit holds BLAS to one thread, and leaves every limit as it found it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from threadpoolctl import threadpool_info, threadpool_limits

from skevalopt import config_context
from skevalopt._base import blas
from skevalopt._base.threads import map_tasks


def limits():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def overlapping(read):
    """Return what two threads read inside and after their limits. The first to begin ends first."""
    turns = threading.Barrier(2)

    def fit(is_second):
        for _ in range(is_second):
            turns.wait()
        with blas.one_blas_thread():
            for _ in range(2):
                turns.wait()
            inside = read()
        for _ in range(1 - is_second):
            turns.wait()
        turns.wait()
        return inside, read()

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(fit, [0, 1]))


def test_the_process_gets_its_threads_back_whichever_thread_owns_the_limit():
    with threadpool_limits(2, "blas"):
        before = limits()
        assert overlapping(limits) == [({1}, before)] * 2
        assert limits() == before


def test_the_user_can_still_set_limits_on_another_thread():
    def limited():
        with threadpool_limits(2, "blas"):
            return limits()

    with ThreadPoolExecutor(1) as pool:
        before = pool.submit(limited).result()
        with blas.one_blas_thread():
            pass
        assert pool.submit(limited).result() == before


def test_a_limit_for_each_thread_is_set_and_put_back_by_each(monkeypatch):
    own = threading.local()

    def read():
        return getattr(own, "count", 4)

    library = SimpleNamespace(
        get_num_threads=read, set_num_threads=lambda x: setattr(own, "count", x)
    )
    libraries, both = [blas._Library(library)], threading.Barrier(2)
    monkeypatch.setattr(blas, "_libraries", lambda: libraries)
    assert overlapping(read) == [(1, 4)] * 2
    with config_context(n_threads=2), blas.one_blas_thread():
        assert map_tasks(lambda _: (both.wait(), read())[1], [0, 1]) == [1, 1]
    assert read() == 4
