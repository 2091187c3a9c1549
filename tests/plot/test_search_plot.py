import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import loguniform
from sklearn import model_selection as theirs
from sklearn.datasets import make_regression
from sklearn.linear_model import Ridge

from skevalopt.model_selection import (
    BootstrapSplit,
    GridSearchCV,
    RandomizedSearchCV,
    compare_candidates,
)
from skevalopt.plot import plot_intervals, plot_search

pyplot = pytest.importorskip("matplotlib.pyplot")
X, Y = make_regression(200, 5, noise=30, random_state=0)
GRID = {"alpha": [0.1, 1, 100, 300], "fit_intercept": [True, False], "tol": [0.1]}


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


def drawn(ax):
    return {line.get_label(): line.get_ydata() for line in ax.lines}


@pytest.mark.parametrize("kind", [GridSearchCV, theirs.GridSearchCV])
def test_each_parameter_shows_the_scores_and_the_ties(kind):
    search = kind(Ridge(), GRID).fit(X, Y)
    axes, table = plot_search(search), compare_candidates(search, X, Y).to_frame()
    assert [ax.get_xlabel() for ax in axes] == ["alpha", "fit_intercept"]
    assert axes[0].get_ylabel().startswith("r2") and 1 < table.tied_with_best.sum() < 8
    for points in map(drawn, axes):
        assert_allclose(
            sorted(points["tied with the best"]), sorted(table.score[table.tied_with_best])
        )
        assert len(points["behind the best"]) == 8 - table.tied_with_best.sum()
        assert points["best"] == pytest.approx(search.best_score_)
    ends = np.array(axes[0].collections[1].get_segments())[:, :, 1]
    assert np.isclose(
        np.ptp(ends, axis=1) / 2, search.cv_results_["std_test_score"][search.best_index_]
    ).any()
    assert "tied with the best" in drawn(plot_search(pickle.loads(pickle.dumps(search)))[0])


def test_many_candidates_fit_a_screen():
    space = {"alpha": loguniform(0.01, 1e4)}
    search = RandomizedSearchCV(Ridge(), space, n_iter=60, cv=2, random_state=0).fit(X, Y)
    assert plot_search(search).get_xscale() == "log"
    ax = plot_intervals(compare_candidates(search, X, Y))
    assert ax.figure.get_figheight() <= 8 and len(ax.lines[0].get_xdata()) == 60


@pytest.mark.filterwarnings("ignore")
def test_failures_odd_values_and_splits_without_a_test():
    grid = [{"alpha": [-1, 1, 2]}, {"solver": ["svd", r"$\oops$"]}]
    axes = plot_search(GridSearchCV(Ridge(), grid, cv=BootstrapSplit(2, random_state=0)).fit(X, Y))
    axes[0].figure.canvas.draw()
    assert len(drawn(axes[0])["candidate"]) == 3
    assert "2 that failed" in axes[0].figure.legends[0].get_title().get_text()
    assert [text.get_text() for text in axes[0].get_xticklabels()] == ["-1", "1", "2", "not set"]


def test_bad_input():
    with pytest.raises(ValueError, match="nothing to draw"):
        plot_search(GridSearchCV(Ridge(), {}).fit(X, Y))
    with pytest.raises(ValueError, match="must hold 2 Axes"):
        plot_search(GridSearchCV(Ridge(), GRID).fit(X, Y), ax=pyplot.subplots()[1])
