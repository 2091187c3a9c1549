"""Evaluation of prediction logs of any size, by model and segment, with intervals."""

from skevalopt.offline._cross_evaluate import cross_evaluate
from skevalopt.offline._evaluate import evaluate
from skevalopt.offline._gates import Gate, Verdict
from skevalopt.offline._report import Report

__all__ = ["Gate", "Report", "Verdict", "cross_evaluate", "evaluate"]
