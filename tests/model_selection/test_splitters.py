import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import cross_validate

from skevalopt.model_selection import BootstrapSplit, GroupBootstrapSplit, StratifiedBootstrapSplit

X = np.zeros((60, 1))
RARE = np.r_[np.zeros(56, int), np.ones(4, int)]
GROUPS = np.random.default_rng(0).choice(list("abcdefg"), 60)


def test_tests_on_the_rows_never_drawn():
    shares = []
    for train, test in BootstrapSplit(300, random_state=0).split(X):
        assert len(train) == 60
        assert (np.diff(train) < 0).any()
        np.testing.assert_array_equal(test, np.setdiff1d(np.arange(60), train))
        shares.append(len(test) / 60)
    assert np.mean(shares) == pytest.approx((1 - 1 / 60) ** 60, abs=0.008)


def test_no_test_set_is_empty():
    assert all(len(test) == 1 for _, test in BootstrapSplit(50, random_state=0).split([0, 1]))


@pytest.mark.parametrize(
    ("kind", "groups"),
    [(BootstrapSplit, None), (StratifiedBootstrapSplit, None), (GroupBootstrapSplit, GROUPS)],
)
def test_lazy_and_repeatable(kind, groups):
    def first(splitter):
        return next(splitter.split(X, RARE, groups))[0].tolist()

    seeded, unseeded = kind(10**12, random_state=3), kind(random_state=np.random.RandomState(0))
    assert first(seeded) == first(seeded) != first(kind(random_state=4))
    assert first(unseeded) != first(unseeded)
    assert seeded.get_n_splits() == 10**12


def test_rare_class_is_on_both_sides():
    labels = pd.Series(np.array(["no", "yes"])[RARE], dtype="category")
    for train, test in StratifiedBootstrapSplit(200, random_state=0).split(X, labels):
        assert RARE[train].sum() == 4
        assert set(RARE[test]) == {0, 1}
    with pytest.warns(UserWarning, match="single row"):
        assert 2 in next(StratifiedBootstrapSplit().split(X[:3], [0, 0, 1]))[0]


def test_groups_are_drawn_whole():
    for train, test in GroupBootstrapSplit(30, random_state=0).split(X, groups=GROUPS):
        times = pd.Series(np.bincount(train, minlength=60)).groupby(GROUPS)
        assert (times.nunique() == 1).all()
        assert times.first().sum() == 7
        assert len(test)
        assert not set(GROUPS[train]) & set(GROUPS[test])
    with pytest.warns(UserWarning, match="ignores groups"):
        BootstrapSplit().split(X, groups=GROUPS)


def test_groups_are_routed():
    with config_context(enable_metadata_routing=True):
        options = {"cv": GroupBootstrapSplit(3), "params": {"groups": GROUPS}}
        rows = cross_validate(DummyClassifier(), X, RARE, return_indices=True, **options)["indices"]
    assert not set(GROUPS[rows["train"][0]]) & set(GROUPS[rows["test"][0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BootstrapSplit(0), "n_splits"),
        (lambda: BootstrapSplit().split([1]), "at least 2"),
        (lambda: StratifiedBootstrapSplit().split(X), "y is None"),
        (lambda: StratifiedBootstrapSplit().split(X, RARE + 0.5), "continuous"),
        (lambda: StratifiedBootstrapSplit().split(X, RARE[1:]), "y has length 59"),
        (lambda: GroupBootstrapSplit().split(X), "groups is None"),
        (lambda: GroupBootstrapSplit().split(X, groups=np.ones(60)), "single group"),
        (lambda: GroupBootstrapSplit().split(X[:3], groups=["a", None, "b"]), "missing"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
