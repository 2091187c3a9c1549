import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch):
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(plt.gcf().draw_without_rendering()))
    yield lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"))
    plt.close("all")
    assert len(shown) == 1


# Each test checks what the guide says of its example.


def test_choose_a_protocol(run):
    assert 1 < len(run("choose_a_protocol")["candidates"].tied_with_best) < 5


def test_choose_a_metric(run):
    found = run("choose_a_metric")
    auc, precision = (
        [found[metric](found["y_test"], score) for score in found["scores"].values()]
        for metric in ("roc_auc_score", "average_precision_score")
    )
    assert min(auc) > 0.9
    assert abs(precision[0] - precision[1]) > 2 * abs(auc[0] - auc[1])


def test_race_update_rules(run):
    ranking = run("race_update_rules")["ranking"]
    assert ranking.scores.shape == (6, 6)
    assert ranking.critical_difference() == pytest.approx(3.08, abs=0.005)


def test_bias_and_variance(run):
    curve = run("bias_and_variance")["curve"]
    assert 0 < curve.expected_loss.argmin() < 9
    assert curve.bias.argmax() == 9
    assert curve.variance.argmax() == 0
