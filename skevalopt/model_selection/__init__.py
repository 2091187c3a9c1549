"""Cross-validation, searches, splitters, early stopping, bias and variance, and comparisons.

Every other public name of ``sklearn.model_selection`` imports from here too, and is scikit-learn's
own object.
"""

import typing as _typing

from sklearn import model_selection as _theirs

from skevalopt.model_selection._bias_variance import (
    BiasVariance,
    BiasVarianceCurve,
    bias_variance_curve,
    bias_variance_decomposition,
)
from skevalopt.model_selection._bootstrap import BootstrapValidation, bootstrap_validate
from skevalopt.model_selection._compare import compare_estimators
from skevalopt.model_selection._compare_candidates import compare_candidates
from skevalopt.model_selection._early_stopping import EarlyStopping
from skevalopt.model_selection._one_standard_error import one_standard_error
from skevalopt.model_selection._ranking import ModelComparison
from skevalopt.model_selection._search import (
    GridSearchCV,
    RandomizedSearchCV,
    cross_val_predict,
    cross_val_score,
    cross_validate,
)
from skevalopt.model_selection._splitters import (
    BootstrapSplit,
    GroupBootstrapSplit,
    StratifiedBootstrapSplit,
)
from skevalopt.model_selection._time_split import TimeSplit

# isort: split
# For the package's other parts. Only the names in __all__ are public.
from skevalopt.model_selection._compare_candidates import (
    candidate_scores,
    setting_text,
    short_names,
)
from skevalopt.model_selection._contest import Contest, named_estimators
from skevalopt.model_selection._fit_score import Responses, with_weights
from skevalopt.model_selection._rows import take

__all__ = [
    "BiasVariance",
    "BiasVarianceCurve",
    "BootstrapSplit",
    "BootstrapValidation",
    "EarlyStopping",
    "GridSearchCV",
    "GroupBootstrapSplit",
    "ModelComparison",
    "RandomizedSearchCV",
    "StratifiedBootstrapSplit",
    "TimeSplit",
    "bias_variance_curve",
    "bias_variance_decomposition",
    "bootstrap_validate",
    "compare_candidates",
    "compare_estimators",
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "one_standard_error",
]
# The halving searches are not among its variables until the user enables them.
__all__ += [name for name in _theirs.__all__ if name in vars(_theirs) and name not in __all__]


def __getattr__(name: str) -> _typing.Any:
    """Hand on scikit-learn's own object for each of its names that has no version here."""
    if name in _theirs.__all__:
        return getattr(_theirs, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
