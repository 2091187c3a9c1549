"""Inputs on which other libraries go wrong, bad input, and limits."""

import math
import tracemalloc
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn.metrics
from hypothesis import assume, given
from hypothesis import strategies as st
from reference.ranking import exact_auc, exact_average_precision
from sklearn.exceptions import UndefinedMetricWarning

from skevalopt import config_context, metrics
from skevalopt.metrics import CATALOG

FLAT = {
    name: metric
    for name, metric in CATALOG.items()
    if not metric.is_multilabel and not metric.accepts("groups")
}


@pytest.mark.parametrize(
    ("y", "scores", "expected"),
    [
        ([0, 1, 1, 0, 1], [7, 7, 7, 2, 2], 7 / 12),
        ([0, 1], [-0.0, 0.0], 0.5),
        ([0, 1], np.float32([50, 51]), 1),
        ([0, 1], np.float16([1, 1.001]), 1),
        ([0, 1], [0, 5e-324], 1),
        ([0, 1], [2**62, 2**62 + 1], 1),
        ([0, 1], np.uint64([2**64 - 2, 2**64 - 1]), 1),
        ([0, 1], np.array([1, np.nextafter(np.longdouble(1), np.longdouble(2))]), 1),
        ([1, 1, 2, 2], [0.1, 0.2, 0.8, 0.9], 1),
        (np.uint64([5, 2**64 - 1]), [0.1, 0.2], 1),
    ],
)
def test_auc(y, scores, expected):
    assert metrics.roc_auc_score(y, scores) == expected


@given(
    st.lists(
        st.tuples(
            st.booleans(),
            st.sampled_from([-0.0, 0.0, 1.0]) | st.floats(allow_nan=False, allow_infinity=False),
            st.just(0.0) | st.floats(1e-6, 1e6),
        ),
        min_size=2,
        max_size=40,
    ),
    st.sampled_from([1.0, 1e-250, 1e250]),
)
def test_areas_equal_exact_fractions(rows, scale):
    y, scores, weights = zip(*rows, strict=True)
    assume({label for label, _, weight in rows if weight} == {False, True})
    scaled = np.multiply(weights, scale)
    for function, exact in (
        (metrics.roc_auc_score, exact_auc),
        (metrics.average_precision_score, exact_average_precision),
    ):
        expected = float(exact(y, scores, weights))
        assert function(y, scores, sample_weight=scaled) == pytest.approx(expected, abs=1e-13)


@given(st.lists(st.integers(-30, 30), min_size=4, max_size=4))
def test_matthews_equals_exact_fractions_under_any_weights(exponents):
    weights = 10.0 ** np.array(exponents)
    tn, fp, fn, tp = map(Fraction, weights)
    covariance = tp * tn - fp * fn
    size = math.sqrt(covariance**2 / ((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)))
    actual = metrics.matthews_corrcoef([0, 0, 1, 1], [0, 1, 0, 1], sample_weight=weights)
    assert actual == pytest.approx(math.copysign(size, covariance), abs=1e-14)


def test_narrow_types_neither_round_nor_wrap():
    y, weights = [0, 0, 0, 1], np.float32([2**24, 1, 1, 1])
    assert metrics.confusion_matrix(y, y, sample_weight=weights)[0, 0] == 16777218
    assert metrics.confusion_matrix(y, y, sample_weight=np.uint8([200] * 4))[0, 0] == 600
    assert metrics.max_error(np.uint8([3]), np.uint8([35])) == 32
    assert metrics.mean_squared_error(np.int8([-128]), np.int8([127])) == 255**2
    assert metrics.auc(np.uint8([200, 100]), np.uint8([200, 200])) == 20000


def test_cancellation():
    assert metrics.matthews_corrcoef([0, 1], [0, 1], sample_weight=[1e17, 1.0]) == 1
    assert metrics.cohen_kappa_score([0, 1], [0, 1], sample_weight=[1e17, 1.0]) == 1
    assert metrics.zero_one_loss([0, 1], [0, 0], sample_weight=[1e17, 1.0]) == 1e-17
    assert metrics.specificity_score([1, 0, 0], [1, 0, 1], sample_weight=[1e17, 1, 1]) == 0.5


@pytest.mark.parametrize("score", [metrics.r2_score, metrics.explained_variance_score])
def test_constant_and_offset_targets(score):
    assert score([0.1] * 3, [0.2, 0.2, 0.3]) == 0
    assert score([7, 0.1, 0.1], [0, 0.2, 0.3], sample_weight=[0, 3, 7]) == 0
    y, predicted = np.array([0, 1, 2.0]), np.array([0, 1, 3.0])
    assert score(1e9 + y, 1e9 + predicted) == pytest.approx(score(y, predicted), abs=1e-15)
    assert metrics.r2_score([0.1] * 3, [0.2] * 3) == 0
    assert metrics.r2_score(1e9 + y, 1e9 + predicted) == pytest.approx(0.5, abs=1e-15)


def test_an_outlier_in_the_first_row_costs_no_digits():
    y = np.random.default_rng(0).normal(size=200_000)
    y[0] = 1e6
    expected = 1 - np.mean((y / 2) ** 2) / y.var()
    assert metrics.r2_score(y, y / 2) == pytest.approx(expected, rel=1e-13)


def test_rows_of_zero_weight_leave_no_threshold():
    curve = metrics.precision_recall_curve([0, 1, 0], [1, 2, 3], sample_weight=[1, 1, 0])
    assert curve[2].tolist() == [1, 2]
    assert metrics.max_error([0, 0], [1, 9], sample_weight=[1, 0]) == 1


@pytest.mark.parametrize(("y", "weights"), [([1, 1], None), ([0, 1], [0, 1])])
def test_one_class_is_undefined(y, weights):
    with pytest.warns(UndefinedMetricWarning) as caught:
        assert math.isnan(metrics.roc_auc_score(y, [0.2, 0.6], sample_weight=weights))
    assert caught[0].filename == __file__


CONTAINERS = [
    list,
    partial(np.array, dtype=object),
    pd.Series,
    partial(pd.Series, dtype="category"),
    partial(pd.Series, dtype=object),
    lambda values: pd.Series(values, dtype=object).convert_dtypes(),
    lambda values: pd.DataFrame({"y": values}),
    pl.Series,
    pa.array,
    lambda values: pa.array(values).dictionary_encode(),
    lambda values: pa.chunked_array([values[:2], values[2:]]),
]


@pytest.mark.parametrize("make", CONTAINERS)
@pytest.mark.parametrize(("low", "high"), [(0, 1), (False, True), ("no", "yes"), (-3.0, 8.0)])
def test_labels_in_any_container(make, low, high):
    true, predicted = [high, low, high, low], [high, high, high, low]
    assert metrics.accuracy_score(make(true), predicted) == 0.75
    assert metrics.precision_score(make(true), make(predicted), pos_label=high) == 2 / 3
    assert metrics.roc_auc_score(make(true), make([0.9, 0.1, 0.2, 0.3])) == 0.75
    with pytest.raises(ValueError, match=r"y_true.*row 2"):
        metrics.accuracy_score(make([high, low, None, low]), predicted)


def test_unused_and_unsorted_categories_are_no_classes():
    for kind in (
        partial(pd.Categorical, categories=["z", "b", "a"]),
        partial(pl.Series, dtype=pl.Enum(["z", "b", "a"])),
        partial(pl.Series, dtype=pl.Categorical),
    ):
        table = metrics.ConfusionMatrix.from_predictions(kind(["b", "a", "a"]), ["b", "a", "b"])
        assert (table.labels.tolist(), table.counts.tolist()) == (["a", "b"], [[1, 1], [0, 1]])


@pytest.mark.parametrize("metric", FLAT.values(), ids=FLAT)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_metric_names_the_bad_argument(metric):
    y, weights = np.array([0.0, 1, 1, 0]), np.ones(4)
    predicted = y.copy() if metric.prediction == "label" else np.array([0.1, 0.9, 0.6, 0.3])
    y += "gamma" in metric.name
    first, second = list(metric.function.__annotations__)[:2]
    for bad in (np.nan, np.inf, -np.inf):
        spoil = partial(np.where, np.arange(4) == 2, bad)
        for name, arguments in (
            (first, (spoil(y), predicted, weights)),
            (second, (y, spoil(predicted), weights * [1, 1, 0, 1])),
            ("sample_weight", (y, predicted, spoil(weights))),
        ):
            with pytest.raises(ValueError, match=f"{name}.*row 2"):
                metric(*arguments[:2], sample_weight=arguments[2])
    for cause, arguments in (
        ("negative", (y, predicted, weights * [1, 1, -1, 1])),
        ("all zero", (y, predicted, 0 * weights)),
        ("sample_weight has length", (y, predicted, weights[:3])),
        (f"{second} has length", (y, predicted[:3], None)),
        ("empty", ([], [], None)),
    ):
        with pytest.raises(ValueError, match=cause):
            metric(*arguments[:2], sample_weight=arguments[2])


@pytest.mark.parametrize(
    ("true", "predicted", "cause"),
    [
        (["a", 1], ["a", "a"], "only strings or only numbers"),
        (["a", np.nan], ["a", "a"], "missing"),
        (["0", "1"], [0, 1], "y_true holds strings"),
        ([0, 1], [0.2, 0.9], "y_pred looks continuous"),
        (np.ma.array([0, 1], mask=[0, 1]), [0, 1], "missing"),
        ([[0, 1], [2, 0]], [[0, 1], [1, 0]], "indicator"),
    ],
)
def test_unusable_labels(true, predicted, cause):
    with pytest.raises(ValueError, match=cause):
        metrics.accuracy_score(true, predicted)


def test_a_million_classes():
    true = np.arange(1_000_000)
    predicted = np.where(true % 2, true - 1, true)
    assert metrics.f1_score(true, predicted, average="macro") == pytest.approx(1 / 3)
    with pytest.raises(ValueError, match="may be continuous"):
        metrics.confusion_matrix(true, predicted)
    assert metrics.confusion_matrix(true, predicted, labels=[0, 1]).tolist() == [[1, 0], [1, 0]]


def peak_bytes(function, *columns, **options):
    tracemalloc.start()
    try:
        with config_context(n_threads=1):
            function(*columns, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_a_row():
    n_rows, generator = 2_000_000, np.random.default_rng(0)
    y, scores = generator.integers(2, size=n_rows), generator.random(n_rows)
    assert peak_bytes(metrics.roc_auc_score, y, scores) < 10 * n_rows
    assert peak_bytes(metrics.roc_auc_score, y, scores, sample_weight=scores) < 20 * n_rows
    for labels in (y, y.astype("f4"), y * 1000, y * 10**12):
        half, whole = (
            peak_bytes(metrics.confusion_matrix, part, part) for part in (labels[::2], labels)
        )
        assert whole - half < 0.1 * n_rows


@pytest.mark.parametrize("names", [[0, 1, 2, 3], [-7, 5, 2**40, 2**41], list("abcd")])
def test_a_batch_may_lack_the_positive_class(names):
    y, scores = np.array(names)[[0, 1, 2, 3, 0, 2]], np.array([1, 5, 3, 4, 2, 2])
    positive = names[3]
    first, second = (
        metrics.ThresholdSweep.from_scores(y[rows], scores[rows], positive)
        for rows in (slice(3), slice(3, None))
    )
    assert (first + second).roc_auc() == 4 / 5
    with pytest.warns(UndefinedMetricWarning):
        expected = sklearn.metrics.roc_curve(y[:3], scores[:3], pos_label=positive)
    with pytest.warns(UndefinedMetricWarning):
        np.testing.assert_equal(metrics.roc_curve(y[:3], scores[:3], pos_label=positive), expected)
    with pytest.raises(ValueError, match="pos_label"):
        metrics.roc_curve(y, scores, pos_label=3 if positive == "d" else "3")


@pytest.mark.parametrize(
    ("true", "predicted"),
    [([0, 1], [1, 2]), ([0, 2], [0, 1]), ([1, 1], [1, 2]), ([1, 2], [2, 3]), ([0, -1], [-1, 1])],
)
def test_indicator_matrices_must_mark_labels_alike(true, predicted):
    with pytest.raises(ValueError, match="zeros and ones"):
        metrics.hamming_loss([true] * 2, [predicted] * 2)
    assert metrics.hamming_loss([[0, 1], [1, 1]], [[-1, 1], [-1, 1]]) == 1 / 4


@pytest.mark.parametrize("name", ["roc_auc", "f1", "log_loss", "mean_squared_error"])
def test_weights_whose_sums_overflow_are_refused(name):
    metric, columns = CATALOG[name], ([0, 1, 0, 1], [0, 1, 1, 1])
    with pytest.raises(ValueError, match="sample_weight is so large"):
        metric(*columns, sample_weight=[4e307] * 4)
    assert metric(*columns, sample_weight=[1e306] * 4) == pytest.approx(metric(*columns))


def test_signed_and_unsigned_labels_stay_distinct():
    count, big = metrics.ConfusionMatrix.from_predictions, 2**60
    mixed = count(np.array([1, big + 1], np.uint64), np.array([1, big + 2], np.int64))
    assert mixed.labels.tolist() == [1, big + 1, big + 2]
    hashes = np.array([2**63 + 1, 2**63 + 2], np.uint64)
    joined = count(hashes, hashes[::-1]) + count([1], [1])
    assert joined.labels.tolist() == [1, *hashes.tolist()] and joined.accuracy() == 1 / 3


def test_arrow_dictionaries_may_hold_nulls_and_repeats():
    column = pa.DictionaryArray.from_arrays
    groups = column([0, 2, 1, 1], ["a", "b", "a", None])
    assert metrics.grouped_roc_auc([0, 1, 1, 0], [1, 2, 1, 2], groups=groups) == 0.5
    with pytest.raises(ValueError, match=r"missing value.*row 1"):
        metrics.accuracy_score(column([0, 1], ["a", None]), ["a", "a"])
