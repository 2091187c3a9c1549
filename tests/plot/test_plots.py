import subprocess
import sys
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy.stats import norm
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.datasets import load_wine
from sklearn.tree import DecisionTreeRegressor
from statsmodels.stats.proportion import proportion_confint

from skevalopt import plot, stats
from skevalopt.linear_model import GradientDescentClassifier
from skevalopt.metrics import lift_at
from skevalopt.model_selection import bias_variance_curve
from skevalopt.plot._bands import roc_band

GENERATOR = np.random.default_rng(0)
Y = GENERATOR.random(300) < 0.3
NAMES = [f"_Gradient boosting, $tuned_^$ on all of the features, variant {i}" for i in range(10)]
SCORES = {name: norm.cdf(0.2 * i * Y + GENERATOR.normal(size=300)) for i, name in enumerate(NAMES)}
SCORE = SCORES[NAMES[-1]]
TABLE = pd.DataFrame(GENERATOR.normal(0.3 * np.arange(10), size=(15, 10)), columns=NAMES)

CROWDED = {
    "roc": lambda: plot.plot_roc(Y, SCORES),
    "precision_recall": lambda: plot.plot_precision_recall(Y, SCORES, confidence_level=None),
    "cost": lambda: plot.plot_cost_curve(Y, SCORES),
    "calibration": lambda: plot.plot_calibration(Y, SCORES),
    "gain": lambda: plot.plot_gain(Y, SCORES),
    "confusion": lambda: plot.plot_confusion_matrix(NAMES * 3, NAMES * 2 + NAMES[::-1]),
    "intervals": lambda: plot.plot_intervals({n: stats.cv_ttest(TABLE[n], 0) for n in NAMES}),
    "critical_difference": lambda: plot.plot_critical_difference(TABLE),
    "loss": lambda: plot.plot_loss_curves(
        {n: i + 9 / np.arange(1, 30) for i, n in enumerate(NAMES)}
    ),
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.filterwarnings("error::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", CROWDED)
def test_ten_long_names_fit_without_overlap(kind):
    ax = CROWDED[kind]()
    ax.figure.draw_without_rendering()
    texts = [
        text for text in ax.findobj(Text) if text.get_visible() and "Gradient" in text.get_text()
    ]
    assert len(texts) >= 10
    assert ax.get_xlabel()
    boxes = [text.get_window_extent() for text in [*texts, ax.xaxis.label]]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(ax.figure.bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_curves_are_scikit_learns():
    labels, given = np.where(Y, "ill", "well"), plt.subplots()[1]
    ax = plot.plot_roc(labels, {"m": SCORE}, pos_label="ill", ax=given)
    assert ax is given
    np.testing.assert_allclose(ax.lines[0].get_data(), metrics.roc_curve(Y, SCORE)[:2])
    area = stats.confidence_interval("roc_auc", Y, SCORE)
    assert f"{area.estimate:.3f} [{area.low:.3f}, {area.high:.3f}]" in ax.lines[0].get_label()
    assert len(ax.collections) == 1
    line = plot.plot_precision_recall(Y, SCORE).lines[0]
    np.testing.assert_allclose(line.get_data(), metrics.precision_recall_curve(Y, SCORE)[1::-1])
    assert f"{metrics.average_precision_score(Y, SCORE):.3f} [" in line.get_label()
    line = plot.plot_calibration(Y, SCORE).lines[0]
    np.testing.assert_allclose(line.get_data(), calibration_curve(Y, SCORE, n_bins=10)[::-1])


def test_long_curves_are_thinned():
    y = GENERATOR.random(200_000) < 0.3
    score = y + GENERATOR.normal(size=len(y))
    fpr, tpr = plot.plot_roc(y, score).lines[0].get_data()
    assert len(fpr) <= 16_000
    assert metrics.auc(fpr, tpr) == pytest.approx(metrics.roc_auc_score(y, score), abs=1e-5)


def test_roc_band_covers_the_true_curve():
    generator, y, covered = np.random.default_rng(0), np.arange(300) < 100, []
    for _ in range(400):
        fpr, tpr, _ = metrics.roc_curve(y, 1.5 * y + generator.normal(size=300))
        grid, low, high = (part[[90, 180, 280]] for part in roc_band(fpr, tpr, 200, 100, 0.95))
        truth = norm.cdf(1.5 + norm.ppf(grid))
        covered.append((low <= truth) & (truth <= high))
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.03)


def test_confusion_matrix_cells():
    ax = plot.plot_confusion_matrix(list("aabb"), list("abbb"), normalize="true")
    assert [text.get_text() for text in ax.texts] == ["0.50", "0.50", "0.00", "1.00"]


@pytest.mark.parametrize(
    ("method", "bars"), [("nemenyi", [[1, 2.125], [2.125, 2.875]]), ("wilcoxon_holm", [[1, 2.875]])]
)
def test_critical_difference_bars(method, bars):
    result = stats.friedman_test([[1, 2, 3]] * 3 + [[1, 2.5, 2.5]], greater_is_better=False)
    ax = plot.plot_critical_difference(result, method=method)
    assert [line.get_xdata().tolist() for line in ax.lines if line.get_gid() == "bar"] == bars


def test_one_sided_interval_runs_to_the_edge():
    test = stats.cv_ttest([1, 2, 4], [0, 0, 1], alternative="greater")
    ax = plot.plot_intervals({"a - b": test})
    assert ax.collections[0].get_segments()[0][:, 0].tolist() == [test.low, ax.get_xlim()[1]]


def test_bias_variance_with_values_that_are_not_numbers():
    data = [SCORE[:, None], Y * 1.0] * 2
    options = {"param_name": "max_depth", "param_range": [1, None], "n_rounds": 2}
    curve = bias_variance_curve(DecisionTreeRegressor(), *data, **options)
    ax = plot.plot_bias_variance(curve)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1", "None"]
    np.testing.assert_array_equal(ax.lines[2].get_ydata(), curve.variance)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.plot_roc([0, 1, 2], [1, 2, 3]), "two classes"),
        (lambda: plot.plot_roc(["a", "b"], [1, 2]), "pos_label"),
        (lambda: plot.plot_roc(Y, {}), "empty"),
        (lambda: plot.plot_roc(Y, {"short": SCORE[1:]}), "short"),
        (lambda: plot.plot_confusion_matrix([0, 1]), "y_pred"),
        (lambda: plot.plot_intervals({"a": 0.5}), "estimate, low and high"),
        (lambda: plot.plot_loss_curves({"tree": DecisionTreeRegressor()}), "loss_curve_"),
    ],
)
def test_bad_input_leaves_no_figure(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not plt.get_fignums()


def test_matplotlib_is_imported_only_when_used():
    code = "import sys, skevalopt.plot; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True) == "False\n"


def test_excess_losses_are_measured_from_the_lowest_of_all():
    ax = plot.plot_loss_curves({"a": [5.0, 3.0, 2.5], "b": [4.0, 2.0]}, excess=True)
    assert [line.get_ydata().tolist() for line in ax.lines] == [[3, 1, 0.5], [2, 0]]
    assert (ax.get_xscale(), ax.get_yscale()) == ("linear", "log")
    assert plot.plot_loss_curves({"long": 1 / np.arange(1, 500)}).get_xscale() == "log"


def test_gain_and_threshold_plots_draw_the_metrics():
    ax = plot.plot_gain(Y, {"a": SCORE}, share=0.2)
    found = np.interp(0.2, *ax.lines[0].get_data())
    assert found == pytest.approx(0.2 * lift_at(Y, SCORE, share=0.2))
    ax = plot.plot_threshold_metrics(Y, SCORE, metrics=("recall", "fbeta(beta=2)"))
    thresholds, values = ax.lines[1].get_data()
    assert values[40] == pytest.approx(metrics.fbeta_score(Y, thresholds[40] <= SCORE, beta=2))


def test_calibration_of_rare_positives_has_filled_bins_counts_and_intervals():
    generator = np.random.default_rng(0)
    proba = 1 / (1 + np.exp(6 - generator.normal(size=50_000)))
    y = generator.random(50_000) < proba
    ax = plot.plot_calibration(y, proba)
    counts, observed = ax.child_axes[0].lines[0].get_ydata(), ax.lines[0].get_ydata()
    assert ax.get_xscale() == "log" and counts.sum() == 50_000 and counts.max() < 25_000
    ends = proportion_confint(observed[5] * counts[5], counts[5], method="wilson")
    assert ax.collections[0].get_segments()[5][:, 1] == pytest.approx(ends)


def test_a_path_names_its_largest_columns():
    wines, growers = load_wine(return_X_y=True, as_frame=True)
    path = GradientDescentClassifier(penalty="l1").regularization_path(
        wines, growers, strengths=[30, 10, 3, 1]
    )
    ax = plot.plot_path(path, n_named=2, label=2)
    sizes = abs(path.standardized_coefs[:, 2]).mean(axis=0)
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == [*wines.columns[np.argsort(-sizes)[:2]], f"{np.count_nonzero(sizes) - 2} more"]
    assert list(ax.lines[1].get_ydata()) == list(path.standardized_coefs[:, 2, sizes.argmax()])
    assert ax.xaxis_inverted()
    with pytest.raises(ValueError, match="label=5 is not a class"):
        plot.plot_path(path, label=5)
