"""Searches, bootstrap splitters and validation, bias and variance, and comparisons."""

from skevalopt.model_selection._bias_variance import (
    BiasVariance,
    BiasVarianceCurve,
    bias_variance_curve,
    bias_variance_decomposition,
)
from skevalopt.model_selection._bootstrap import BootstrapValidation, bootstrap_validate
from skevalopt.model_selection._compare import compare_candidates, compare_estimators
from skevalopt.model_selection._one_standard_error import one_standard_error
from skevalopt.model_selection._ranking import ModelComparison
from skevalopt.model_selection._search import GridSearchCV, RandomizedSearchCV
from skevalopt.model_selection._splitters import (
    BootstrapSplit,
    GroupBootstrapSplit,
    StratifiedBootstrapSplit,
)
from skevalopt.model_selection._time_split import TimeSplit

# isort: split
# For the package's other parts. Only the names in __all__ are public.
from skevalopt.model_selection._compare import candidate_scores, setting_text, short_names

__all__ = [
    "BiasVariance",
    "BiasVarianceCurve",
    "BootstrapSplit",
    "BootstrapValidation",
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
    "one_standard_error",
]
