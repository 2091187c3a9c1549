import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference.layouts import unaligned

from skevalopt import config_context, evaluate, get_config
from skevalopt._kernels.keys import partitioning
from skevalopt._summaries import Rows, group_rows
from skevalopt.offline._read import Batch
from skevalopt.offline._read._cells._values import read_clusters

numbers = st.floats(allow_nan=False) | st.sampled_from([-0.0, 0.0, 1.0])


@given(st.lists(st.integers(0, 5)), st.sampled_from(["u1", "i4", "f8"]))
def test_grouping_is_a_stable_sort(parts, dtype):
    parts = np.array(parts, np.int32)
    values = np.arange(len(parts)).astype(dtype)
    grouped, bounds = group_rows({"values": values}, parts, 6)
    np.testing.assert_array_equal(grouped["values"], values[np.argsort(parts, kind="stable")])
    assert bounds.tolist() == np.searchsorted(np.sort(parts), np.arange(7)).tolist()


def test_runs_come_back_in_order_and_a_large_one_gets_every_thread():
    sizes = [200_000, 3_000_000, 200_000, 200_000]
    rows = Rows({"truth": np.zeros(sum(sizes), np.uint8)}, np.cumsum([0, *sizes]))
    with config_context(n_threads=2):
        found = rows.map_runs(lambda run: (run.size, get_config()["n_threads"]))
    assert found == list(zip(sizes, [1, 2, 1, 1], strict=True))


# Few edges and many are searched in different ways.
@given(st.lists(numbers), st.lists(numbers, min_size=1) | st.lists(numbers, min_size=16))
def test_count_below_is_searchsorted(values, edges):
    out = np.empty(len(values), np.int32)
    partitioning.count_below(np.array(values, float), np.sort(edges), out)
    np.testing.assert_array_equal(out, np.searchsorted(np.sort(edges), values))


@given(st.lists(st.text("a\0é", min_size=1, max_size=20), min_size=2))
def test_clusters_are_equal_exactly_where_their_names_are(names):
    hashes = read_clusters(Batch("data", range(len(names)), {"g": pa.array(names)[1:]}), "g")
    assert len(set(zip(names[1:], hashes, strict=True))) == len(set(names[1:])) == len(set(hashes))


@pytest.mark.parametrize(("part", "cursor"), [(-1, 0), (1, 0), (0, 1), (0, -1)])
def test_scatter_stays_in_bounds(part, cursor):
    one = np.ones(1, np.uint8)
    with pytest.raises(ValueError, match="out of range"):
        partitioning.scatter(one, np.int32([part]), np.int64([cursor]), one.copy())


def test_unaligned_columns_give_the_same_report():
    """The sanitized build stops here if a kernel is handed such a column."""
    generator = np.random.default_rng(0)
    numbers = dict(zip("yaw", generator.random((3, 200)), strict=True))
    codes = generator.integers(3, size=200, dtype=np.int32)

    def report(layout):
        log = {name: layout(column) for name, column in numbers.items()}
        log["s"] = pa.DictionaryArray.from_arrays(layout(codes), ["x", "y", "z"])
        metrics = ["r2", "median_absolute_error"]
        return evaluate(log, label="y", predictions="a", weight="w", by="s", metrics=metrics)

    assert report(unaligned).to_json() == report(np.asarray).to_json()
