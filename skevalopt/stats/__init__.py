"""Intervals and tests on predictions or scores. Nothing here fits a model."""

from skevalopt.stats._fold_tests import (
    BayesianComparison,
    bayesian_cv_test,
    cv_ttest,
    ftest_5x2cv,
    ttest_5x2cv,
)
from skevalopt.stats._friedman import FriedmanTest, friedman_test
from skevalopt.stats._label_tests import CochranTest, binomial_test, cochran_q_test, mcnemar_test
from skevalopt.stats._pairwise import PairwiseTests
from skevalopt.stats._results import HypothesisTest

__all__ = [
    "BayesianComparison",
    "CochranTest",
    "FriedmanTest",
    "HypothesisTest",
    "PairwiseTests",
    "bayesian_cv_test",
    "binomial_test",
    "cochran_q_test",
    "cv_ttest",
    "friedman_test",
    "ftest_5x2cv",
    "mcnemar_test",
    "ttest_5x2cv",
]
