"""The one way to fit and score, which owns copies, weights, response columns, seeds and errors."""

from skevalopt.model_selection._fit_score._candidates import Candidate, Fingerprints, describe
from skevalopt.model_selection._fit_score._fitter import Fit, Fitter, Result, fit_on_all
from skevalopt.model_selection._fit_score._left_out import LeftOut, left_out_predictors
from skevalopt.model_selection._fit_score._predictor import (
    METHODS,
    Predictor,
    Responses,
    StoredModel,
    joined,
    tables_of,
)
from skevalopt.model_selection._fit_score._reader import FitReader, Scores
from skevalopt.model_selection._fit_score._resampling import Resampling, seeded
from skevalopt.model_selection._fit_score._scheduling import run_fits
from skevalopt.model_selection._fit_score._scoring import (
    LONE,
    Scoring,
    as_scorer,
    call_scorer,
    default_scoring,
    scorers_of,
    scoring_for,
    whole_scorer,
)
from skevalopt.model_selection._fit_score._steps import (
    is_routing,
    steps_of,
    with_plain_weights,
    with_weights,
)
