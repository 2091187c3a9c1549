"""Scorers for scikit-learn's searches and cross-validation."""

from skevalopt.scoring._scorers import get_scorer, get_scorer_names

# isort: split
# For the package's other parts. Only the names in __all__ are public.
from skevalopt.scoring._inspect import (
    accepts_weights,
    has_callbacks,
    is_row_mean,
    needs_groups,
    parts_of,
    range_of,
    reads_only_predictions,
    takes_weights,
)
from skevalopt.scoring._registry import (
    patch_sklearn,
    register_scorer_names,
    stand_in,
    unpatch_sklearn,
)
from skevalopt.scoring._scorers import find_scorer, influence_of, score_sharing

__all__ = ["get_scorer", "get_scorer_names"]
