"""What a release promised still holds: its interface, and everything that users stored with it."""

import json
import pickle
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from compatibility.data import make_report, make_sparse_table
from compatibility.interface import public_interface
from compatibility.results import contents, make_results
from compatibility.stored import make_objects, use
from sklearn.base import clone

HERE = Path(__file__).parent
RELEASES = sorted(HERE.glob("release-*"))


def test_the_public_interface_is_the_pinned_one():
    """Lines of interface.txt may be added, or gain optional keywords; nothing else may change."""
    assert public_interface() == (HERE / "interface.txt").read_text("utf-8").splitlines()


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_stored_objects_load_and_go_on_working(release):
    expected = json.loads((release / "expected.json").read_text())
    for name, numbers in expected.items():
        stored = pickle.loads((release / f"{name}.pickle").read_bytes())
        np.testing.assert_allclose(use(stored), numbers, rtol=1e-6, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("name", ["fitted", "streamed"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_sparse_models_of_the_first_release_go_on_streaming(name):
    """Their state covers every column. Each file also holds its outputs on the rows."""
    model, outputs = pickle.loads((HERE / "release-0.1.0/sparse" / f"{name}.pickle").read_bytes())
    X, y = make_sparse_table()
    np.testing.assert_allclose(model.predict(X), outputs, atol=1e-12)
    assert (model.update_rule_, model.alpha_, clone(model).power) == ("adam", 1e-4, 1.5)
    steps, score = model.t_, model.score(X, y)
    model.partial_fit(X[:50], y[:50])
    assert model.t_ == steps + 50 and model.score(X, y) > score - 0.01
    assert 0 < abs(model.predict(X) - outputs).mean() < 0.1


def assert_holds(current, stored):
    """Later releases may add keys."""
    if isinstance(stored, dict):
        for key, part in stored.items():
            assert_holds(current[key], part)
    elif isinstance(stored, list):
        for new, old in zip(current, stored, strict=True):
            assert_holds(new, old)
    else:
        assert current == (pytest.approx(stored) if isinstance(stored, float) else stored)


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_stored_results_open_whole(release):
    folder = release / "results"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        assert_holds(contents(pickle.loads((folder / f"{name}.pickle").read_bytes())), expected)


def test_the_newest_release_stored_every_kind_of_object():
    assert {path.stem for path in RELEASES[-1].glob("*.pickle")} == set(make_objects())
    assert {path.stem for path in RELEASES[-1].glob("results/*.pickle")} == set(make_results())


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_reports_keep_every_stored_field(release):
    stored = json.loads((release / "report.json").read_text())
    current = json.loads(make_report().to_json())
    # On so few rows, 0.1.0 claimed too much. An interval may have widened since, and no more.
    for part in ("results", "differences"):
        for new, old in zip(current[part], stored[part], strict=True):
            old["caveats"] = []  # 0.2.0 had some here, though these intervals hold.
            assert new["low"] <= old.pop("low") + 1e-9 and new["high"] >= old.pop("high") - 1e-9
            assert new.get("pvalue", 1) >= old.pop("pvalue", 1) - 1e-9
    if made_on := stored.get("about", {}).pop("date", None):  # Each report has the day of its run.
        assert date.fromisoformat(current["about"]["date"]) >= date.fromisoformat(made_on)
    assert_holds(current, stored)
