"""Evaluation of prediction logs of any size, by model and segment, with intervals."""

from skevalopt.offline._evaluate import evaluate
from skevalopt.offline._report import Report

__all__ = ["Report", "evaluate"]
