"""An estimator's parameters, checked."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from skevalopt._base.checks import (
    InvalidOptionError,
    check_flag,
    check_integer,
    check_number,
    check_option,
)
from skevalopt._base.randomness import draw_seed
from skevalopt.optim import Formula, formula_of

SCHEDULES = ("auto", "constant", "invscaling", "adaptive", "optimal")
ALL_ROWS = 2**62


@dataclass(frozen=True)
class Options:
    """As the estimators' parameters, except where noted."""

    loss: str
    loss_parameter: float  # epsilon, or the quantile
    formula: Formula
    batch_size: int | None  # None is automatic
    eta0: float | None  # None is automatic
    learning_rate: str
    power_t: float
    precondition: bool
    alpha: float
    l2: float
    l1: float
    fit_intercept: bool
    max_iter: int
    tol: float | None
    n_iter_no_change: int
    shuffle: bool
    early_stopping: bool
    validation_fraction: float
    average_from: int  # rows read before averaging begins; 0 is no averaging
    warm_start: bool
    verbose: bool
    seed: int


def check_options(model: Any, losses: Collection[str], loss_parameter: float) -> Options:
    """Return the options of an estimator, or refuse the first that is not valid."""
    check_option(model.loss, "loss", losses)
    check_option(model.learning_rate, "learning_rate", SCHEDULES)
    check_option(model.penalty, "penalty", ("l2", "l1", "elasticnet", None))
    alpha = check_number(model.alpha, "alpha", low=0, ends="[)")
    if model.learning_rate == "optimal" and alpha == 0:
        raise InvalidOptionError(
            "learning_rate='optimal' divides by alpha, which is 0; use learning_rate='auto'."
        )
    l1_ratio = float(model.penalty == "l1")
    if model.penalty == "elasticnet" or model.l1_ratio is not None:
        given = check_number(model.l1_ratio, "l1_ratio", low=0, high=1, ends="[]")
        l1_ratio = given if model.penalty == "elasticnet" else l1_ratio
    strength = 0.0 if model.penalty is None else alpha
    return Options(
        loss=model.loss,
        loss_parameter=loss_parameter,
        formula=formula_of(model.update_rule),
        batch_size=_batch_size(model.batch_size),
        eta0=None if _is_auto(model.eta0, "eta0") else check_number(model.eta0, "eta0", low=0),
        learning_rate=model.learning_rate,
        power_t=check_number(model.power_t, "power_t", low=0, ends="[)"),
        precondition=check_flag(model.precondition, "precondition"),
        alpha=alpha,
        l2=strength * (1 - l1_ratio),
        l1=strength * l1_ratio,
        fit_intercept=check_flag(model.fit_intercept, "fit_intercept"),
        max_iter=check_integer(model.max_iter, "max_iter", low=1),
        tol=None if model.tol is None else check_number(model.tol, "tol", low=0, ends="[)"),
        n_iter_no_change=check_integer(model.n_iter_no_change, "n_iter_no_change", low=1),
        shuffle=check_flag(model.shuffle, "shuffle"),
        early_stopping=check_flag(model.early_stopping, "early_stopping"),
        validation_fraction=check_number(
            model.validation_fraction, "validation_fraction", low=0, high=1
        ),
        average_from=min(_count_or_flag(model.average, "average"), ALL_ROWS),
        warm_start=check_flag(model.warm_start, "warm_start"),
        verbose=_count_or_flag(model.verbose, "verbose") > 0,
        seed=draw_seed(model.random_state),
    )


def _is_auto(value: Any, name: str) -> bool:
    if isinstance(value, str) and value != "auto":
        raise InvalidOptionError(f"{name} must be 'auto' or a positive number, got {value!r}.")
    return isinstance(value, str)


def _batch_size(value: Any) -> int | None:
    if value is None:
        return ALL_ROWS
    return None if _is_auto(value, "batch_size") else check_integer(value, "batch_size", low=1)


def _count_or_flag(value: Any, name: str) -> int:
    return int(value) if isinstance(value, np.bool_) else check_integer(value, name)
