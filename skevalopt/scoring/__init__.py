"""Scorers for scikit-learn's searches and cross-validation."""

from skevalopt.scoring._scorers import get_scorer, get_scorer_names

__all__ = ["get_scorer", "get_scorer_names"]
