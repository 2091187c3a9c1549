"""A pytest plugin that runs scikit-learn's installed tests of model selection on this package.

Our classes and functions replace scikit-learn's before its tests are collected. Message wording is
ignored; exception types and warning categories are not.
"""

import sklearn.model_selection
from swap_metrics import DOCS, excuse_differences, ignore_wording

import skevalopt.model_selection

NAMES = (
    "GridSearchCV",
    "RandomizedSearchCV",
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
)


def pytest_configure(config):
    for name in NAMES:
        setattr(sklearn.model_selection, name, getattr(skevalopt.model_selection, name))
    ignore_wording()


def pytest_collection_modifyitems(items):
    assert all(item.module.GridSearchCV.__module__.startswith("skevalopt") for item in items)
    # On some processors the last digits happen to agree.
    excuse_differences(items, DOCS / "search.md", strict=False)
