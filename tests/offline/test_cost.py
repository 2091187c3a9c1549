"""The shortcuts that keep a report's cost in step with its rows change none of its numbers."""

import re
import uuid

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skevalopt._base.factorize import number_rows
from skevalopt._kernels.keys import encoding
from skevalopt.offline import _plan, evaluate
from skevalopt.offline._libraries import pa
from skevalopt.offline._read import Batch
from skevalopt.offline._read._cells._identity import name_keys, spelled
from skevalopt.offline._read._cells._values import read_clusters
from skevalopt.stats import compare_predictions


def test_segments_that_count_only_their_own_classes(assert_same, monkeypatch):
    rng = np.random.default_rng(0)
    y, a, b = (130 * rng.random((3, 4000)) ** 3).astype(int)
    a, b = np.where(rng.random((2, 4000)) < 0.7, y, [a, b])
    log = {"y": y, "a": a, "b": b, "part": (80 * rng.random(4000) ** 4).astype(int), "w": y % 3}
    metrics = ["f1_macro", "balanced_accuracy", "cohen_kappa", "recall_macro(labels=[3, 7])"]
    options = {"label": "y", "predictions": ["a", "b"], "baseline": "a", "by": "part"}
    options |= {"metrics": metrics, "weight": "w", "min_rows": 2}
    found = evaluate(log, **options)
    monkeypatch.setattr(_plan, "_MANY_CLASSES", np.inf)
    assert_same(found, evaluate(log, **options))


@pytest.mark.parametrize("as_text", [False, True])
def test_rows_in_the_order_of_many_clusters(as_text):
    rng, n_rows = np.random.default_rng(0), 270_000
    users = rng.integers(60_000, size=n_rows)
    names = np.array([str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(60_000 * as_text)])
    y, part = rng.random((2, n_rows)) < 0.3
    a, b = y + rng.normal(size=(2, n_rows)) + y * rng.normal(size=(2, 60_000))[:, users]
    log = {"y": y, "a": a, "b": b, "user": names[users] if as_text else users, "part": part}
    options = {"scores": ["a", "b"], "baseline": "b", "metrics": "roc_auc", "by": "part"}
    rows = evaluate(log, label="y", groups="user", **options).differences
    for row, own in zip(rows, (slice(None), ~part, part), strict=True):
        expected = compare_predictions("roc_auc", y[own], a[own], b[own], groups=users[own])
        assert (row["low"], row["high"]) == pytest.approx((expected.low, expected.high))


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=8), min_size=1, max_size=4))
def test_runs_are_numbered_as_by_a_table(scopes):
    keys, bounds = np.concatenate(scopes).astype("u8"), np.cumsum([0, *map(len, scopes)])
    found = encoding.factorize_runs(keys, bounds)
    if any(own != sorted(own) for own in scopes):
        assert found is None
    else:
        expected = number_rows(keys + 9 * bounds[:-1].repeat(np.diff(bounds)).astype("u8"), "")
        assert [x.tolist() for x in found] == [x.tolist() for x in expected]


WHOLE = (
    st.integers(-(2**63), 2**64 - 1) | st.integers(-9, 9) | st.sampled_from([2**64 - 1, -(2**63)])
)
TEXTS = st.one_of(
    WHOLE.map(str),
    WHOLE.map("{}.0".format),
    st.text("019-.e+TZ :é\u0301", min_size=1, max_size=20),
    st.sampled_from(["True", "true", "FALSE", "false", str(2**64), "e\u0301", "é", "-0", "0"]),
    st.sampled_from(["2026-03-01T00:00:00Z", "2026-03-01", "2026-03-01 01:00:00+01:00"]),
)


@given(st.lists(TEXTS, min_size=1, max_size=30), WHOLE)
def test_clusters_have_equal_hashes_just_where_their_keys_are_equal(texts, whole):
    def hashes(column):
        return read_clusters(Batch("", range(len(column)), {"x": column}), "x").tolist()

    column = pa.array([str(whole), *texts])
    found, keys = hashes(column), name_keys(spelled(column)).to_pylist()
    assert len({*found}) == len({*keys}) == len({*zip(found, keys, strict=True)})
    assert hashes(column.dictionary_encode()) == found
    assert hashes(pa.array([whole], pa.int64() if whole < 0 else pa.uint64())) == found[:1]


def test_a_page_of_many_hours_is_small_and_keeps_its_spike():
    rng, hours = np.random.default_rng(0), np.arange(4000).repeat(8)
    log = pd.DataFrame({"ts": pd.to_datetime(hours, unit="h"), "cost": rng.normal(size=len(hours))})
    log["cost"] += 90 * (hours == 1234)
    page = evaluate(log, measurements="cost", by="ts:hour").to_html()
    heights = re.findall(r" ([\d.]+)", re.search(r'class="line" d="([^"]*)"', page)[1])
    assert len(page) < 200_000 and len(heights) < 700 and min(map(float, heights)) < 20


def test_plots_show_the_best_of_many_models():
    rng = np.random.default_rng(0)
    y = rng.random(2000) < 0.5
    scores = {f"m{i}": 0.3 * i * y + rng.normal(size=2000) for i in range(12)}
    page = evaluate(scores | {"y": y}, label="y", scores=list(scores), baseline="m0").to_html()
    assert set(re.findall(r"<g class=.*?><title>(\w+)<", page)) == {"m0", *list(scores)[5:]}
    assert "the best 8 of 12 models" in page
