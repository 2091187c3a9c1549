"""Bootstrap splitters and validation, bias and variance, and comparisons of estimators."""

from skevalopt.model_selection._splitters import (
    BootstrapSplit,
    GroupBootstrapSplit,
    StratifiedBootstrapSplit,
)

__all__ = ["BootstrapSplit", "GroupBootstrapSplit", "StratifiedBootstrapSplit"]
