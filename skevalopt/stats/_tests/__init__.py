"""Tests that bear a published name, on predictions or on scores."""

from skevalopt.stats._tests._delong import delong_test
from skevalopt.stats._tests._fold_tests import (
    BayesianComparison,
    bayesian_cv_test,
    cv_ttest,
    ftest_5x2cv,
    ordered_ttest,
    ttest_5x2cv,
)
from skevalopt.stats._tests._friedman import FriedmanTest, friedman_test
from skevalopt.stats._tests._label_tests import (
    CochranTest,
    binomial_test,
    cochran_q_test,
    mcnemar_test,
)
from skevalopt.stats._tests._pairwise import PairwiseTests, holm_adjusted
