import os
import threading

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin, get_client
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier

from skevalopt.offline import evaluate

SCORES = {"label": "y", "scores": ["a", "b"], "baseline": "a"}


@pytest.fixture(scope="module")
def log(make_log):
    return make_log(4000)


def test_joblib_backend_on_fresh_workers(client):
    from skevalopt.model_selection import bootstrap_validate
    from skevalopt.scoring import get_scorer

    X, y = load_iris(return_X_y=True)

    def run(n_jobs):
        scorer = get_scorer("f1_macro")
        model = KNeighborsClassifier()
        search = GridSearchCV(model, {"n_neighbors": [1, 9]}, scoring=scorer, n_jobs=n_jobs)
        validation = bootstrap_validate(model, X, y, cv=6, n_jobs=n_jobs, random_state=0)
        return [*search.fit(X, y).cv_results_["mean_test_score"], validation.point632plus]

    before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    with joblib.parallel_config(backend="dask"):
        assert run(2) == run(1)
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before


@pytest.mark.parametrize(
    "options",
    [
        {
            **SCORES,
            "weight": "w",
            "by": "region",
            "metrics": ["average_precision", "f1", "calibration_error"],
        },
        {
            "label": "kind",
            "predictions": ["kind_a", "kind_b"],
            "baseline": "kind_a",
            "groups": "day",
        },
        {"label": "amount", "predictions": "amount_a"},
    ],
)
def test_equals_local(options, client, log, assert_same):
    log = log.sort_values("kind", ignore_index=True)
    frame = dd.from_pandas(log, npartitions=4)
    report = evaluate(frame[frame.kind != "cat"], **options)
    assert_same(report, evaluate(log[log.kind != "cat"], **options))


def test_a_bad_row_names_its_partition(client, log):
    frame = dd.from_pandas(log.assign(b=log.b.mask(log.index == 3005)), npartitions=4)
    with pytest.raises(ValueError, match="partition 3 of data, column 'b', row 5"):
        evaluate(frame, **SCORES)


def test_the_command_joins_a_scheduler(cluster, log, tmp_path, command):
    log.to_parquet(path := tmp_path / "log.parquet", row_group_size=500)
    arguments = [path, "--label", "y", "--score", "a", "--metric", "roc_auc"]
    remote = ["--scheduler", cluster.scheduler_address, "--memory-limit", "300kB"]
    n_tasks = cluster.scheduler.n_tasks
    (row,) = command.json(*arguments, *remote)["results"]
    assert cluster.scheduler.n_tasks > n_tasks
    (local,) = command.json(*arguments)["results"]
    for key in "estimate", "low", "high", "n":
        assert row[key] == pytest.approx(local[key], rel=1e-12)


@pytest.mark.parametrize(("most_pieces", "step"), [(100, "join_pieces"), (0, "to_block")])
def test_a_worker_dies_mid_run(most_pieces, step, cluster, client, log, assert_same, monkeypatch):
    """A small shuffle is made of plain tasks, and a large one is Dask's own."""
    monkeypatch.setattr("skevalopt.offline._storage._cluster._MOST_PIECES", most_pieces)
    pids = client.run(os.getpid)
    killed = []

    class KillAfterShuffle(SchedulerPlugin):
        def transition(self, key, start, finish, *args, worker=None, **kwargs):
            if finish == "memory" and worker and step in str(key) and not killed:
                killed.append(worker)
                os.kill(pids[worker], 9)

    cluster.scheduler.add_plugin(KillAfterShuffle())
    options = {**SCORES, "metrics": "roc_auc", "groups": "day"}
    report = evaluate(dd.from_pandas(log, npartitions=3), **options)
    assert len(killed) == 1
    assert_same(report, evaluate(log, **options))


def test_a_frame_without_a_cluster_is_read_a_partition_at_a_time(log, assert_same):
    report = evaluate(dd.from_pandas(log, npartitions=3), **SCORES, memory_limit="300kB")
    assert_same(report, evaluate(log, **SCORES))


@pytest.mark.parametrize("passes_client", [False, True])
def test_inside_a_task_with_no_thread_to_spare(passes_client, client, log, assert_same):
    def run(rows):
        frame = dd.from_pandas(rows, npartitions=2)
        return evaluate(
            frame,
            label="y",
            scores="a",
            metrics="f1",
            client=get_client() if passes_client else None,
        )

    # Both workers' only threads wait at once.
    tasks = [client.submit(run, log, workers=[worker], pure=False) for worker in client.nthreads()]
    for task in tasks:
        assert_same(task.result(timeout=120), evaluate(log, label="y", scores="a", metrics="f1"))


def test_a_cluster_without_workers_is_waited_for(log, assert_same):
    local = {"host": "127.0.0.1", "dashboard_address": None, "processes": False, "protocol": "tcp"}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    options = {"label": "y", "scores": "a", "metrics": "f1", "lookup": {"t": ({"y": [0, 1]}, "y")}}
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, **local) as cluster,
        Client(cluster, timeout=1) as own,
    ):
        threading.Timer(1.3, cluster.scale, [1]).start()
        assert_same(evaluate(log, **options, client=own), evaluate(log, **options))


def test_one_partition_with_segments(client, log, assert_same):
    options = {**SCORES, "by": "region", "metrics": "roc_auc"}
    assert_same(evaluate(dd.from_pandas(log, npartitions=1), **options), evaluate(log, **options))


def test_a_late_fraction_makes_values(client, assert_same):
    log = pd.DataFrame({"y": np.r_[np.zeros(70_000), 0.5], "p": 1})
    report = evaluate(dd.from_pandas(log, npartitions=3), label="y", predictions="p")
    assert_same(report, evaluate(log, label="y", predictions="p"))


def test_joins_long_tables_and_streams(client, log, tmp_path, assert_same):
    log = log.assign(id=np.arange(len(log)) * 7)
    long = log.melt(["id", "day"], ["a", "b"], "model", "s")
    long.to_parquet(tmp_path / "long.parquet", row_group_size=1000)
    options = {"label": "y", "baseline": "a", "metrics": "calibration_error", "where": "day < 30"}
    joined = options | {"scores": "s", "model_column": "model", "on": "id", "client": client}
    joined |= {"data": tmp_path / "long.parquet", "memory_limit": "1MB"}
    labels = log[["id", "y"]].sample(frac=1, random_state=0)
    report = evaluate(**joined, join={"truth": pa.Table.from_pandas(labels).to_reader()})
    assert_same(report, evaluate(log, **options, scores=["a", "b"]))
    assert f"Of 8,000 rows, {2 * (log.day < 30).sum():,} were kept" in report.notes[0]
    twice = dd.from_pandas(pd.concat([labels, labels[:5]], ignore_index=True), npartitions=3)
    with pytest.raises(ValueError, match="5 keys repeat among the 4,005 rows of the table 'truth'"):
        evaluate(**joined, join={"truth": twice})


def test_deciding_groups_and_rows_are_named(client, log):
    is_bot = log.index == 3500
    log = log.assign(p=log.amount + 1e5 * is_bot + log.a, user=np.where(is_bot, "bot", log.day))
    options = {"label": "amount", "predictions": "p", "metrics": "mean_squared_error"}
    frame = dd.from_pandas(log, npartitions=2)
    assert "group 'bot'" in repr(evaluate(frame, **options, groups="user"))
    assert "'1500 of partition 1" in repr(evaluate(frame, **options, where="p > 1e6 or day > 9"))
