"""Threads, fork, Ctrl-C, failed allocation and tampered state must not crash a kernel."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from textwrap import dedent

import numpy as np
import pytest
from fuzz import run_case

from skevalopt import config_context, metrics
from skevalopt._base.threads import CHUNK_ROWS, map_tasks
from skevalopt._kernels.fitting import batch
from skevalopt._kernels.keys import partitioning
from skevalopt._kernels.order import lists, ranking, resampling, selection, sorting
from skevalopt._kernels.sums import counting, losses, scopes
from skevalopt.linear_model import GradientDescentRegressor
from skevalopt.model_selection import bootstrap_validate
from skevalopt.stats import confidence_interval

GENERATOR = np.random.default_rng(0)
Y, SCORES = GENERATOR.integers(2, size=2 * CHUNK_ROWS), GENERATOR.random(2 * CHUNK_ROWS)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's process controls")


def mixed_work(_=None):
    with config_context(n_threads=2):
        model = GradientDescentRegressor(max_iter=2, tol=None, random_state=0)
        options = {"method": "percentile", "n_resamples": 130, "random_state": 0}
        return (
            metrics.roc_auc_score(Y, SCORES),
            metrics.f1_score(Y, SCORES > 0.5),
            confidence_interval("roc_auc", Y[:999], SCORES[:999], **options).low,
            model.fit(SCORES.reshape(-1, 16), Y[::16]).coef_.tolist(),
        )


def test_calls_from_several_threads_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(mixed_work, range(6))) == [mixed_work()] * 6


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_use_after_fork():
    expected = mixed_work()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(mixed_work).get(timeout=120) == expected


@contextmanager
def stopped_by_ctrl_c():
    before = threading.active_count()
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    gc.disable()  # Python drops a KeyboardInterrupt that lands in Hypothesis's collector callback.
    try:
        with pytest.raises(KeyboardInterrupt), config_context(n_threads=2):
            timer.start()
            yield
    finally:
        gc.enable()
    timer.join()
    assert threading.active_count() <= before


@pytest.mark.parametrize("name", ["roc_auc", "log_loss", "ks_statistic"])
def test_ctrl_c_stops_a_long_bootstrap(name):
    with stopped_by_ctrl_c():
        confidence_interval(name, Y, SCORES, method="percentile", n_resamples=10_000_000)


def test_ctrl_c_stops_shared_fits():
    with stopped_by_ctrl_c():
        bootstrap_validate(GradientDescentRegressor(), SCORES.reshape(-1, 16), Y[::16], cv=10_000)


@pytest.mark.parametrize("has_started", [True, False])
def test_ctrl_c_while_a_thread_starts_leaves_none_behind(monkeypatch, has_started):
    start, before, claimed = threading.Thread.start, threading.enumerate(), threading.Event()

    def interrupted_start(thread):
        if has_started:
            start(thread)
            claimed.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted_start)
    with pytest.raises(KeyboardInterrupt), config_context(n_threads=2):
        map_tasks(lambda _: (claimed.set(), time.sleep(0.1)), range(1000))
    assert set(threading.enumerate()) <= set(before)


@linux_only
def test_ctrl_c_while_waiting_for_a_thread_lets_it_end():
    caller, both, ended = threading.get_ident(), threading.Barrier(2), []

    def task(item):
        both.wait()
        if threading.get_ident() != caller:
            time.sleep(0.1)
            signal.pthread_kill(caller, signal.SIGINT)
            time.sleep(0.1)
            ended.append(item)

    with pytest.raises(KeyboardInterrupt), config_context(n_threads=2):
        map_tasks(task, range(2))
    assert len(ended) == 1


def test_threads_treat_numerical_errors_as_their_caller_does():
    both = threading.Barrier(2)
    with config_context(n_threads=2), np.errstate(divide="ignore"):
        assert map_tasks(lambda _: (both.wait(), np.geterr()["divide"])[1], "ab") == ["ignore"] * 2


def test_work_goes_on_when_the_system_has_no_thread_left(monkeypatch):
    def refuse(thread):
        raise RuntimeError("no thread left")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with config_context(n_threads=3):
        assert map_tasks(abs, range(-5, 0)) == [5, 4, 3, 2, 1]


@linux_only
@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="ASan maps terabytes")
def test_failed_allocation_is_a_memory_error():
    code = """
        import resource
        import numpy as np, pytest
        from skevalopt import metrics
        from skevalopt._kernels.order import sorting
        from skevalopt.stats import confidence_interval

        scores = np.random.default_rng(0).random(20_000_000)
        y = scores > 0.5
        sorter = sorting.Sorter(y, 1, scores, None, False, None)
        sorter.scatter(0, len(y), np.array([0, len(y)]))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 50_000_000, resource.RLIM_INFINITY))
        for job in (
            lambda: metrics.roc_auc_score(y, scores),
            lambda: sorter.sort([0, len(y)]),
            lambda: metrics.confusion_matrix(np.arange(30_000), np.arange(30_000)),
            lambda: confidence_interval("log_loss", y, scores, method="percentile"),
        ):
            pytest.raises(MemoryError, job)
        assert metrics.accuracy_score(y, y) == 1
    """
    run = subprocess.run([sys.executable, "-c", dedent(code)], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_scores_that_change_during_the_sort_stay_in_bounds():
    scores = np.ones(1000)
    sorter = sorting.Sorter(Y[:1000], 1, scores, None, True, None)
    counts = sorter.count(0, 1000)
    scores[:] = np.array([2**64 - 1], np.uint64).view(float)
    sorter.scatter(0, 1000, counts.cumsum() - counts)
    assert sorter.payload[-1] == 999


def test_rows_out_of_range_are_skipped():
    rows, out, values = np.array([2, -1, 3, 2**62]), np.zeros(3), np.ones(4)
    partitioning.put(values, rows, out)
    partitioning.subtract_taken(values, out, rows)
    assert (out.tolist(), values.tolist()) == ([0, 0, 1], [0, 1, 1, 1])


def test_tampered_summaries_are_refused():
    table = metrics.ConfusionMatrix.from_predictions([0, 1], [0, 1])
    for counts in (np.ones((2, 3)), np.ones(4), np.ones((2, 2), "i1"), np.ones((2, 4))[:, ::2]):
        vars(table)["counts"] = counts
        with pytest.raises(ValueError):
            table.accuracy()
    sweep = metrics.ThresholdSweep.from_scores(Y[:99], SCORES[:99])
    vars(sweep)["negatives"] = sweep.negatives[:5]
    with pytest.raises(ValueError):
        sweep.roc_auc()


@pytest.mark.parametrize(
    "call",
    [
        lambda: counting.count_window(Y[:9], Y[:5], None, True, 0, 9),
        lambda: counting.count_window(Y[:9], Y[:9].astype(object), None, True, 0, 9),
        lambda: counting.add_pairs(*np.zeros((2, 4), "i4"), None, np.zeros((2, 1)), False),
        lambda: losses.binary_sums(losses.Loss.SQUARED, Y, 1, SCORES, None, 0, np.empty(3), 0, 9),
        lambda: losses.error_sums(
            losses.Loss.SQUARED, np.ones((3, 2)), np.ones((3, 1)), None, None, 0, 3
        ),
        lambda: sorting.Sorter(Y[:9], 1, SCORES[:9], None, False, None).sort([0, 10]),
        lambda: ranking.SortedRows(np.ones(3, "u8"), np.ones(2), False),
        lambda: resampling.add_cells(Y[:3], np.ones((3, 1)), Y[:3], 0, 0, np.zeros((2, 1, 65))),
        lambda: ranking.SortedRows(np.ones(3, "u8"), None, False, np.array([0, 4])),
        lambda: ranking.LevelTable(np.ones(3), np.ones(3), np.array([0, 2, 1])),
        lambda: sorting.sort_scopes(np.ones(3, "u1"), np.ones(3), np.array([0, 2])),
        lambda: scopes.add_values(None, np.ones(3), None, np.array([0, 4]), np.zeros((1, 1))),
        lambda: scopes.add_slopes(None, None, np.array([0, 4]), np.ones((1, 1)), np.zeros(3)),
        lambda: lists.measure_lists(0, 1, 0, 1, Y[:3], SCORES[:4], np.array([0, 4])),
        lambda: lists.measure_lists(0, 1, 0, 1, Y[:3], SCORES[:3], np.array([0, 4])),
        lambda: selection.select(np.ones(3), np.ones(2), np.array([0, 3]), np.ones((2, 1))),
        lambda: selection.select(np.ones(3), None, np.array([0, 1, 3]), np.ones((2, 1))),
        lambda: selection.bracket(np.ones(3), np.ones(2), 0, 1),
        lambda: partitioning.put(np.ones(3), np.arange(2), np.ones(3)),
        lambda: partitioning.subtract_taken(np.ones(3), np.ones(0), np.arange(3)),
        lambda: ranking.SortedRows(np.ones(3, "u8"), None, False).influence(1, None, 0.0),
        lambda: scopes.power_sums(np.ones(3), np.array([-1, 2])),
        lambda: resampling.sweep_blocks(
            Y[:3], None, Y[:3], np.array([0, 4]), False, 0, 0, False, np.zeros((3, 2, 64))
        ),
    ],
)
def test_kernels_check_what_they_are_given(call):
    with pytest.raises(ValueError):
        call()


def read_models(n_outputs=8, n_params=8, n_targets=5, n_weights=5, weighting=(0,) * 8, stop=5):
    loss = dict.fromkeys(["kind", "parameter", "gain", "offset", "steepest", "barrier"], 0)
    reader = batch.Reader(np.ones((5, 1)), n_outputs, np.arange(1), np.ones(2), np.ones(2))
    data = np.ones(n_targets), np.ones((2, n_weights)), np.array(weighting, np.int64)
    return reader.differentiate_models(
        np.ones((2, n_params)), loss, *data, 0, stop, np.ones((2, n_outputs))
    )


@pytest.mark.parametrize(
    "fault",
    [
        {"n_params": 16},
        {"n_targets": 4},
        {"n_weights": 4},
        {"stop": 6},
        {"weighting": [2] * 8},
        {"weighting": [-1] * 8},
        {"weighting": []},
        {"weighting": [0] * 4},
        {"n_outputs": 3, "n_params": 3, "weighting": [0] * 3},
        {"n_outputs": 264, "n_params": 264, "weighting": [0] * 264},
    ],
)
def test_a_read_for_several_models_checks_its_shapes(fault):
    assert len(read_models()[0]) == 8
    with pytest.raises(ValueError):
        read_models(**fault)


def test_a_short_fuzz_finds_nothing():
    outcomes = [run_case(seed) for seed in range(1500)]
    assert 100 < sum(outcomes) < 1400
