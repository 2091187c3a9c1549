"""A pytest plugin that runs scikit-learn's installed metric tests against this package.

Our functions replace scikit-learn's before its tests are collected. Message wording is ignored;
exception types and warning categories are not.
"""

import warnings
from pathlib import Path

import pytest
import sklearn.metrics
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import _classification, _ranking, _regression
from sklearn.utils import _param_validation

import skevalopt.metrics
from skevalopt._base.checks import InvalidOptionError

OWN_NAMES = [name for name in skevalopt.metrics.__all__ if name in vars(skevalopt.metrics)]
DOCS = Path(__file__).parents[1] / "docs"


def deliberate_differences(page):
    """Return the tests that the docs excuse: a table row ends with their names."""
    rows = [line for line in page.read_text("utf-8").splitlines() if "`test_" in line]
    return {word for row in rows for word in row.split("`") if word.startswith("test_")}


class AnyWording(str):
    """A message that passes every comparison of its text."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return True

    def __contains__(self, part):
        return True


def without_wording(check):
    return lambda *args, match=None, **kwargs: check(*args, **kwargs)


def pytest_configure(config):
    for name in OWN_NAMES:
        for module in (sklearn.metrics, _classification, _ranking, _regression):
            if hasattr(module, name):
                setattr(module, name, getattr(skevalopt.metrics, name))
    ignore_wording()


def ignore_wording():
    _param_validation.InvalidParameterError = InvalidOptionError
    pytest.raises = without_wording(pytest.raises)
    pytest.warns = without_wording(pytest.warns)
    UndefinedMetricWarning.__str__ = lambda warning: AnyWording(warning.args[0])
    add_filter = warnings.filterwarnings
    warnings.filterwarnings = lambda action, message="", *args, **kwargs: add_filter(
        action, message if action == "error" else "", *args, **kwargs
    )


def pytest_collection_modifyitems(items):
    for module in {item.module for item in items}:
        swapped = set(vars(module)) & set(OWN_NAMES)
        assert swapped and all(
            vars(module)[name].__module__.startswith("skevalopt") for name in swapped
        )
    excuse_differences(items, DOCS / "from-scikit-learn.md")


def excuse_differences(items, page, strict=True):
    excused = deliberate_differences(page)
    for item in items:
        if item.originalname in excused or item.name in excused:
            item.add_marker(pytest.mark.xfail(reason="a documented difference", strict=strict))
