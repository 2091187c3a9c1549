"""The summaries and the metrics that scikit-learn lacks, against their definitions."""

import pickle

import numpy as np
import pytest
import sklearn.metrics as reference
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from sklearn.calibration import calibration_curve
from sklearn.exceptions import UndefinedMetricWarning

from skevalopt import metrics
from skevalopt.metrics import ConfusionMatrix, ThresholdSweep

seeds = st.integers(0, 2**32)


def scored(seed, n_rows=80):
    generator = np.random.default_rng(seed)
    y = generator.permutation(np.arange(n_rows) % 3 == 0).astype(int)
    return (
        y,
        (generator.random(n_rows) * 0.7 + 0.3 * y).round(1 + seed % 3),
        generator.integers(1, 4, n_rows),
    )


@given(seeds, st.integers(1, 79))
def test_summaries_add_to_that_of_the_joined_data(seed, cut):
    y, scores, weights = scored(seed)
    true, predicted = (
        np.sort((scores * 9).astype(int)).astype(str),
        (scores * 5).astype(int).astype(str),
    )
    for build in (
        lambda rows: ThresholdSweep.from_scores(y[rows], scores[rows], None, weights[rows]),
        lambda rows: ConfusionMatrix.from_predictions(
            true[rows], predicted[rows], None, weights[rows]
        ),
    ):
        parts = [build(slice(cut)), build(slice(cut, None))]
        assert sum(pickle.loads(pickle.dumps(parts))) == build(slice(None)) != parts[0]


@given(seeds)
def test_summary_methods(seed):
    y, scores, weights = scored(seed)
    sweep, options = (
        ThresholdSweep.from_scores(y, scores, None, weights),
        {"sample_weight": weights},
    )
    assert sweep.roc_auc() == pytest.approx(reference.roc_auc_score(y, scores, **options))
    assert sweep.roc_auc(max_fpr=0.2) == pytest.approx(
        reference.roc_auc_score(y, scores, max_fpr=0.2, **options)
    )
    assert sweep.average_precision() == pytest.approx(
        reference.average_precision_score(y, scores, **options)
    )
    counts, predicted = sweep.at(0.5), scores >= 0.5
    np.testing.assert_array_equal(
        counts.counts, reference.confusion_matrix(y, predicted, **options)
    )
    for value, function, extra in (
        (counts.accuracy(), reference.accuracy_score, {}),
        (counts.error_rate(), reference.zero_one_loss, {}),
        (counts.balanced_accuracy(), reference.balanced_accuracy_score, {}),
        (counts.matthews_corrcoef(), reference.matthews_corrcoef, {}),
        (counts.precision(average="macro"), reference.precision_score, {"average": "macro"}),
        (counts.recall(pos_label=0), reference.recall_score, {"pos_label": 0}),
        (counts.specificity(), reference.recall_score, {"pos_label": 0}),
        (counts.fbeta(2), reference.fbeta_score, {"beta": 2}),
    ):
        assert value == pytest.approx(function(y, predicted, **options, **extra))


@pytest.mark.parametrize(
    "build",
    [
        lambda: ConfusionMatrix(np.ones((2, 3)), [0, 1]),
        lambda: ConfusionMatrix(np.ones((2, 2)), [0, 0]),
        lambda: ConfusionMatrix(-np.ones((2, 2)), [0, 1]),
        lambda: ConfusionMatrix([[1]], [0]) + ConfusionMatrix([[1]], ["a"]),
        lambda: ThresholdSweep([2, 1], [1], [1, 1]),
        lambda: ThresholdSweep([1, 2], [1, 1], [1, 1]),
        lambda: ThresholdSweep([2, 1], [1, np.nan], [1, 1]),
    ],
)
def test_malformed_summaries_are_refused(build):
    with pytest.raises(ValueError, match=r"counts|thresholds|positives|strings"):
        build()


def test_macro_harmonic_specificity_and_cost():
    generator = np.random.default_rng(0)
    (true, predicted), weights = generator.integers(4, size=(2, 200)), generator.random(200)
    columns, options = (true, predicted), {"sample_weight": weights}
    p, r, *_ = reference.precision_recall_fscore_support(*columns, average="macro", **options)
    harmonic = metrics.fbeta_score(*columns, beta=2, average="macro_harmonic", **options)
    assert harmonic == pytest.approx(5 * p * r / (4 * p + r))
    each = [np.average(predicted[true != k] != k, weights=weights[true != k]) for k in range(4)]
    np.testing.assert_allclose(metrics.specificity_score(*columns, average=None, **options), each)
    cost = generator.random((4, 4))
    expected = np.average(cost[true, predicted], weights=weights)
    assert metrics.cost_sensitive_error(*columns, cost=cost, **options) == pytest.approx(expected)
    flipped = {"cost": cost[::-1, ::-1], "labels": [3, 2, 1, 0]}
    assert metrics.cost_sensitive_error(*columns, **flipped, **options) == pytest.approx(expected)
    with pytest.raises(ValueError, match="add them to labels"):
        metrics.cost_sensitive_error(*columns, cost=cost[:2, :2], labels=[0, 1])
    with pytest.raises(ValueError, match="cost has shape"):
        metrics.cost_sensitive_error(*columns, cost=cost[:2, :2])


@given(seeds, st.sampled_from([0.0, 0.35, 0.8, 1.0]))
def test_operating_points(seed, level):
    y, scores, weights = scored(seed)
    options = {"sample_weight": weights}
    precision, recall = (v[:-1] for v in reference.precision_recall_curve(y, scores, **options)[:2])
    best = metrics.precision_at_recall(y, scores, recall=level, **options)
    assert best == pytest.approx(precision[recall >= level].max())
    best = metrics.recall_at_precision(y, scores, precision=level, **options)
    assert best == pytest.approx(recall[precision >= level].max(initial=0))
    samples = [np.repeat(scores, weights * (y == label)) for label in (0, 1)]
    expected = ks_2samp(*samples, method="asymp").statistic
    assert metrics.ks_statistic(y, scores, **options) == pytest.approx(expected)


def test_break_even_point():
    y, scores = scored(0)[0], np.random.default_rng(1).random(80)
    assert metrics.break_even_point(y, scores) == y[np.argsort(-scores)[: y.sum()]].mean()
    assert metrics.break_even_point([1, 1, 0, 0], [3, 2, 2, 1]) == 0.75


@given(seeds)
def test_cost_curve_is_the_lower_envelope(seed):
    y, scores, weights = scored(seed)
    fpr, tpr, _ = reference.roc_curve(y, scores, sample_weight=weights)
    grid = np.linspace(0, 1, 201)
    envelope = (np.outer(1 - tpr, grid) + np.outer(fpr, 1 - grid)).min(axis=0)
    curve = metrics.cost_curve(y, scores, sample_weight=weights)
    np.testing.assert_allclose(np.interp(grid, *curve), envelope, atol=1e-12)


def test_dominance():
    y = [1, 1, 1, 0, 0, 0]
    perfect, early, late, flat = (
        ThresholdSweep.from_scores(y, scores)
        for scores in ([6, 5, 4, 3, 2, 1], [6, 5, 1, 4, 3, 2], [5, 4, 3, 6, 2, 1], [0] * 6)
    )
    assert all(perfect.dominates(other) for other in (perfect, early, late, flat))
    crossing = (early, late), (late, early), (early, flat), (flat, early), (early, perfect)
    assert not any(a.dominates(b) for a, b in crossing)


@given(seeds, st.sampled_from(["weighted", "macro"]))
def test_grouped_auc(seed, average):
    y, scores, weights = scored(seed)
    groups = np.random.default_rng(seed + 1).integers(12, size=80).astype(str)
    groups[0] = "alone"
    mixed = [rows for name in set(groups) if len(set(y[rows := groups == name])) == 2]
    areas = [reference.roc_auc_score(y[r], scores[r], sample_weight=weights[r]) for r in mixed]
    sizes = [weights[rows].sum() for rows in mixed] if average == "weighted" else None
    with pytest.warns(UndefinedMetricWarning, match=f"^{len(set(groups)) - len(mixed)} of"):
        actual = metrics.grouped_roc_auc(
            y, scores, groups=groups, average=average, sample_weight=weights
        )
    assert actual == pytest.approx(np.average(areas, weights=sizes))


@given(seeds)
def test_calibration_with_weights_equals_repeated_rows(seed):
    y, proba, weights = scored(seed)
    repeated = np.repeat(y, weights), np.repeat(proba, weights)
    observed, predicted = calibration_curve(*repeated, n_bins=10)
    np.testing.assert_allclose(
        metrics.calibration_curve(y, proba, sample_weight=weights), (observed, predicted)
    )
    sizes = np.unique(
        np.searchsorted(np.linspace(0, 1, 11)[1:-1], repeated[1]), return_counts=True
    )[1]
    expected = np.average(abs(observed - predicted), weights=sizes)
    assert metrics.calibration_error(y, proba, sample_weight=weights) == pytest.approx(expected)


def test_quantile_bins():
    y, proba = scored(0, 200)[0], np.random.default_rng(1).random(200)
    options = {"n_bins": 5, "strategy": "quantile"}
    np.testing.assert_allclose(
        metrics.calibration_curve(y, proba, **options), calibration_curve(y, proba, **options)
    )


def test_named_costs_follow_the_positive_class():
    true, predicted = ["bad"] * 3 + ["good"] * 2, ["good", "good", "bad", "bad", "good"]
    costs = {"false_positive": 1, "false_negative": 10}
    assert metrics.cost_sensitive_error(true, predicted, **costs, pos_label="bad") == 21 / 5
    assert metrics.cost_sensitive_error(true, predicted, **costs, pos_label="good") == 12 / 5
    with pytest.raises(ValueError, match="pos_label=1 is not among"):
        metrics.cost_sensitive_error(true, predicted, **costs)
    with pytest.raises(ValueError, match="in place of cost"):
        metrics.cost_sensitive_error([0, 1], [1, 1], **costs, cost=[[0, 1], [1, 0]])
