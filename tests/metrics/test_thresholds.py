"""Metrics at every threshold, against calling them at each."""

from functools import partial

import numpy as np
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st

from skevalopt import metrics
from skevalopt.metrics import CATALOG

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
OF_LABELS = [x for x in CATALOG.values() if x.prediction == "label" and not x.is_multilabel]


def sample(seed, n_rows=40):
    generator = np.random.default_rng(seed)
    y = generator.permutation(n_rows) % 3 == 0
    return y * 1, (generator.normal(size=n_rows) + y).round(1), generator.integers(1, 4, n_rows)


@pytest.mark.parametrize("metric", OF_LABELS, ids=lambda metric: metric.name)
def test_a_metric_curve_is_the_metric_at_each_threshold(metric):
    y, scores, weights = sample(0)
    sweep = metrics.ThresholdSweep.from_scores(np.where(y, "a", "b"), scores, "a", weights / 7)
    values, thresholds = sweep.metric_curve(metric.name)
    expected = [metric(y, (scores >= x) * 1, sample_weight=weights) for x in thresholds]
    assert thresholds.tolist() == sorted(set(scores), reverse=True)
    np.testing.assert_allclose(values, expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("one_class", [False, True])
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (metrics.f1_score, {"pos_label": 0}),
        (metrics.f1_score, {"average": "macro"}),
        (metrics.zero_one_loss, {"normalize": False}),
        (metrics.cohen_kappa_score, {"weights": "linear"}),
        (metrics.balanced_accuracy_score, {}),
        (metrics.recall_score, {"average": None, "labels": [1, 0]}),
        (partial(metrics.fbeta_score, beta=2), {}),
        (metrics.confusion_matrix, {"labels": [0, 1]}),
        (metrics.class_likelihood_ratios, {}),
        (metrics.row_metric("missed", lambda y, p: y > p, prediction="label"), {}),
        (sklearn.metrics.jaccard_score, {}),
    ],
)
def test_any_function_at_thresholds(function, options, one_class, weighted):
    y, scores, weights = sample(1)
    y, weights = y | one_class, weights - 1 if weighted else None
    values, thresholds = metrics.metric_at_thresholds(
        y, scores, function, sample_weight=weights, metric_params=options
    )
    kept = weights > 0 if weighted else ...
    options = options | {"sample_weight": weights[kept] if weighted else None}
    assert thresholds.tolist() == sorted(set(scores[kept]), reverse=True)
    expected = [function(y[kept], (scores[kept] >= x) * 1, **options) for x in thresholds]
    np.testing.assert_allclose(values, expected, rtol=1e-12, atol=1e-14)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("function", [metrics.confusion_matrix, sklearn.metrics.confusion_matrix])
def test_results_of_several_shapes_are_refused_with_a_remedy(function):
    at_thresholds = partial(metrics.metric_at_thresholds, [1, 1], [0.2, 0.7], function)
    with pytest.raises(ValueError, match=r"metric_func.*'labels'"):
        at_thresholds()
    values, _ = at_thresholds(metric_params={"labels": [0, 1]})
    assert values.tolist() == [[[0, 0], [1, 1]], [[0, 0], [0, 2]]]


def test_labels_that_the_predictions_cannot_match_get_a_warning():
    with pytest.warns(UserWarning, match="y_true == positive_class"):
        metrics.metric_at_thresholds([-1, 1], [0.2, 0.7], metrics.accuracy_score)


@given(st.integers(0, 2**32), st.sampled_from([0, 0.01, 0.1, 0.25, 0.5, 1]))
def test_recall_at_a_false_positive_rate_and_lift(seed, rate):
    y, scores, weights = sample(seed)
    fpr, tpr, _ = sklearn.metrics.roc_curve(
        y, scores, sample_weight=weights, drop_intermediate=False
    )
    found = metrics.recall_at_fpr(y, scores, fpr=rate, sample_weight=weights / 10)
    assert found == pytest.approx(tpr[fpr <= rate].max())
    positives = np.average(y, weights=weights)
    expected = np.interp(rate, tpr * positives + fpr * (1 - positives), tpr)
    if rate:
        found = metrics.lift_at(y, scores, share=rate, sample_weight=weights)
        assert found == pytest.approx(expected / rate)


def test_a_missing_class_gives_nan():
    assert np.isnan(metrics.recall_at_fpr([1, 1], [1, 2], fpr=0.5))
    assert np.isnan(metrics.lift_at([0, 0], [1, 2], share=0.5))
