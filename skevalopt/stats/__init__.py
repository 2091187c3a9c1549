"""Intervals and tests on predictions or scores. Nothing here fits a model."""

from skevalopt.stats._caveats import Caveat, UnreliableResultWarning
from skevalopt.stats._delong import delong_test
from skevalopt.stats._fold_tests import (
    BayesianComparison,
    bayesian_cv_test,
    cv_ttest,
    ftest_5x2cv,
    ttest_5x2cv,
)
from skevalopt.stats._friedman import FriedmanTest, friedman_test
from skevalopt.stats._intervals import ConfidenceInterval, compare_predictions, confidence_interval
from skevalopt.stats._label_tests import CochranTest, binomial_test, cochran_q_test, mcnemar_test
from skevalopt.stats._pairwise import PairwiseTests
from skevalopt.stats._planning import rows_needed
from skevalopt.stats._results import HypothesisTest
from skevalopt.stats._threshold import OperatingPoint, threshold_for

# isort: split
# For the package's other parts. Only the names in __all__ are public.
from skevalopt.stats._analytic import wilson
from skevalopt.stats._caveats import (
    Cause,
    Deciders,
    Side,
    caveats_of,
    describe_caveats,
    doubts,
    warn_of,
)
from skevalopt.stats._cells import Cell, Inference, Source, with_baselines
from skevalopt.stats._columns import column_names, named_columns
from skevalopt.stats._dominated import FLIP_PVALUES
from skevalopt.stats._driver import GROUP_COUNTS, measure
from skevalopt.stats._fold_tests import ordered_ttest
from skevalopt.stats._influence import carried_key, with_influence
from skevalopt.stats._pairwise import holm_adjusted
from skevalopt.stats._planning import DEFAULT_POWER, units_needed
from skevalopt.stats._pvalues import coin_toss_pvalue, holm, pvalue_beyond, quantile, wald_test

__all__ = [
    "BayesianComparison",
    "Caveat",
    "CochranTest",
    "ConfidenceInterval",
    "FriedmanTest",
    "HypothesisTest",
    "OperatingPoint",
    "PairwiseTests",
    "UnreliableResultWarning",
    "bayesian_cv_test",
    "binomial_test",
    "cochran_q_test",
    "compare_predictions",
    "confidence_interval",
    "cv_ttest",
    "delong_test",
    "friedman_test",
    "ftest_5x2cv",
    "mcnemar_test",
    "rows_needed",
    "threshold_for",
    "ttest_5x2cv",
]
