"""All that the package uses of scikit-learn's private names, each for want of a public way."""

import sys
from collections.abc import Iterator
from importlib import import_module
from inspect import signature
from typing import Any

from sklearn.metrics import make_scorer
from sklearn.utils import _safe_indexing

take_rows = _safe_indexing
SklearnScorer: Any = type(make_scorer(max))  # scikit-learn's tools recognise scorers by this class.


def _attribute_holding(value: Any) -> str:
    """Find where a scorer keeps a part, since the names may change."""
    probe = vars(make_scorer(max, greater_is_better=False, marked=True))
    return next((name for name, held in probe.items() if held == value), "")


FUNCTION, OPTIONS, SIGN = map(_attribute_holding, (max, {"marked": True}, -1))


def has_callbacks(estimator: Any) -> bool:
    """Say whether scikit-learn's callbacks are set on an estimator."""
    return bool(getattr(estimator, "_skl_callbacks", None))


def overridden_search_hooks(kind: type) -> list[str]:
    """Return the methods behind a search's ``fit``, such as `_run_search`, that a user replaced."""
    base = next(x for x in kind.__mro__ if x.__name__ == "BaseSearchCV")
    users = [x for x in kind.__mro__ if not x.__module__.startswith(("sklearn.", "skevalopt."))]
    hooks = (name for name, x in vars(base).items() if name[0] == "_" != name[1] and callable(x))
    return [name for name in hooks if any(name in vars(x) for x in users)]


def accepts_weights(scorer: Any) -> bool:
    """Say whether any scorer, even a plain function, can be called with ``sample_weight``."""
    if hasattr(scorer, "_accept_sample_weight"):
        return bool(scorer._accept_sample_weight())
    if hasattr(scorer, "_estimator"):  # scikit-learn 1.6 wraps an estimator's `score` like this.
        scorer = scorer._estimator.score
    return "sample_weight" in signature(getattr(scorer, FUNCTION, scorer)).parameters


def parts_of(scorer: Any) -> dict[str, Any] | None:
    """Return the single scorers inside one that is made of several, else None."""
    return getattr(scorer, "_scorers", None)


def is_ridge_stand_in(estimator: Any) -> bool:
    """For two classes, RidgeClassifierCV's stand-in hands over zeros in place of the labels."""
    return type(estimator).__name__ == "_IdentityClassifier"


def keep_first_rounds(booster: Any, count: int) -> None:
    """Drop the later rounds of a fitted histogram booster."""
    del booster._predictors[count:]


def cache_of(method_caller: Any) -> dict[Any, Any]:
    """Return the cache that scikit-learn keeps for one multi-metric call, or a new one."""
    cache = next(iter(getattr(method_caller, "args", ())), None)
    return cache if isinstance(cache, dict) else {}


def scorer_table() -> dict[str, Any]:
    """Return the scorers behind scikit-learn's scoring strings."""
    return import_module("sklearn.metrics._scorer")._SCORERS


def frozen_name_sets() -> Iterator[set[str]]:
    """Yield the copies of the names that already imported modules validate ``scoring`` against."""
    for module_name, module in list(sys.modules.items()):
        if not module_name.startswith("sklearn."):
            continue
        for member in list(getattr(module, "__dict__", {}).values()):
            if not callable(member):
                continue
            attributes = getattr(member, "__dict__", {})
            for holder in ("_parameter_constraints", "_skl_parameter_constraints"):
                constraints = attributes.get(holder)
                for rule in constraints.get("scoring", ()) if isinstance(constraints, dict) else ():
                    if "accuracy" in getattr(rule, "options", ()):
                        yield rule.options
