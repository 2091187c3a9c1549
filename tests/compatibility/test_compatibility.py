"""What a release promised still holds: its interface, and everything that users stored with it."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from compatibility.interface import public_interface
from compatibility.stored import make_objects, make_report, use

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


def test_the_newest_release_stored_every_kind_of_object():
    assert {path.stem for path in RELEASES[-1].glob("*.pickle")} == set(make_objects())


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_reports_keep_every_stored_field(release):
    stored = json.loads((release / "report.json").read_text())
    current = json.loads(make_report().to_json())
    assert current["format_version"] == stored["format_version"]
    for table in ("results", "differences"):
        for old, new in zip(stored[table], current[table], strict=True):
            for field, value in old.items():
                assert new[field] == (pytest.approx(value) if isinstance(value, float) else value)
