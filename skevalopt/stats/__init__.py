"""Intervals and tests on predictions or scores. Nothing here fits a model."""

from skevalopt.stats._results import HypothesisTest

__all__ = ["HypothesisTest"]
