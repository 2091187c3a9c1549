"""Extreme values in X, which stall descent on classes, and the Newton steps that finish it.

Such values set the scale of their columns and the step size, yet a row far from the boundary hardly
bends the loss. The other rows then move so slowly that descent looks settled long before it is.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, softmax

from skevalopt._base.arrays import Floats
from skevalopt.linear_model._coordinates import sample_rows
from skevalopt.linear_model._features import dense_rows
from skevalopt.linear_model._geometry import TINY
from skevalopt.linear_model._trainer import Trainer
from skevalopt.linear_model._whitening import one_blas_thread

MAX_NEWTON_PARAMETERS = 1024
# A value's distance from its column's median, over the usual distance. From the first, descent is
# slow enough to repay Newton steps. From the second, it cannot tell whether it has converged.
SLOWING, STALLING = 100, 1000
_SAMPLE_ROWS = 128
_BLOCK_VALUES = 1 << 17
# An extreme row that is already well classified can hide a large gain behind a tiny promised one.
_SHARE_OF_TOL = 1e-7


def extreme_column(trainer: Trainer, limit: float) -> int | None:
    """Return the column with the most extreme value, if that is over `limit` times the usual."""
    usual = _usual_stored_distances(trainer) if trainer.lazy else _usual_distances(trainer)
    ratios = np.divide(trainer.summary.reach, usual, out=np.zeros(len(usual)), where=usual > TINY)
    return int(ratios.argmax()) if ratios.max() > limit else None


def _usual_distances(trainer: Trainer) -> Floats:
    """Return each column's median distance from its median, in a sample of rows."""
    X, _, weights, _ = trainer.problem
    sample = dense_rows(X, np.unique(sample_rows(X.shape[0], weights, _SAMPLE_ROWS)))
    distances = np.sort(abs(sample - np.median(sample, axis=0)), axis=0)
    # Ties with the median are left out: a rare flag or count is not an extreme value.
    middle = len(sample) - 1 - np.count_nonzero(distances, axis=0) // 2
    return distances[middle, np.arange(X.shape[1])]


def _usual_stored_distances(trainer: Trainer) -> Floats:
    """Return the same for the stored values of sparse rows; 0 where the sample has too few."""
    X, _, weights, _ = trainer.problem
    size = max(_SAMPLE_ROWS, _BLOCK_VALUES // (X.nnz // X.shape[0] + 1))
    sample = X[np.unique(sample_rows(X.shape[0], weights, size))]
    distances = abs(sample.data - trainer.summary.origin[sample.indices])
    columns, distances = sample.indices[distances > 0], distances[distances > 0]
    counts = np.bincount(columns, minlength=X.shape[1])
    middle, known = np.cumsum(counts) - 1 - (counts - 1) // 2, counts >= 3
    usual = np.zeros(X.shape[1])
    usual[known] = distances[np.lexsort((distances, columns))[middle[known]]]
    return usual


def can_finish(trainer: Trainer) -> bool:
    """Say whether the objective is smooth and small enough for Newton steps."""
    options, (X, _, _, n_outputs) = trainer.options, trainer.problem
    return (
        options.loss == "log_loss"
        and not (options.l1 or options.formula.weight_decay)
        and n_outputs * (X.shape[1] + 1) <= MAX_NEWTON_PARAMETERS
    )


def finish(trainer: Trainer, tol: float) -> bool:
    """Take Newton steps, each an epoch of the curve, and say whether they reached the optimum."""
    n = trainer.problem.X.shape[1] + 1
    params, scale = trainer.state[0, :, :n], trainer.coordinates.scale[:n]
    ridge = trainer.coordinates.l2 * scale**2
    objective = trainer.kernel.objective()
    while len(trainer.curve) < trainer.options.max_iter:
        with one_blas_thread():
            gradient, hessian = _derivatives(trainer, params)
            gradient += ridge * params
            hessian[np.diag_indices_from(hessian)] += np.tile(ridge, len(params))
            step = _solve(hessian, -gradient.ravel()).reshape(params.shape)
        if len(params) > 1:  # What all classes share changes only the penalty, which is least at 0.
            step -= step.mean(axis=0) + params.mean(axis=0)
        promised = -float((gradient * step).sum())
        if promised <= _SHARE_OF_TOL * tol:
            return True
        before, objective = objective, _search_line(trainer, params, step, objective)
        if not objective < before:  # Rounding error has the last word.
            return promised <= max(tol, 1e-10)
        trainer.record([objective])
    return False


def _derivatives(trainer: Trainer, params: Floats) -> tuple[Floats, Floats]:
    """Return the gradient and the Hessian of the mean log loss, in the kernel's coordinates."""
    X, y, weights, n_outputs = trainer.problem
    n = params.shape[1]
    gradient, hessian = np.zeros(params.shape), np.zeros((n_outputs, n, n_outputs, n))
    size = _BLOCK_VALUES // params.size
    for start in range(0, len(y), size):
        span = slice(start, start + size)
        rows = trainer.coordinates.scaled_rows(X, span)
        share = trainer.coordinates.gain / len(y) * (1 if weights is None else weights[span, None])
        outputs = rows @ params.T
        chances = expit(outputs) if n_outputs == 1 else softmax(outputs, axis=1)
        truth = y[span, None] == np.arange(n_outputs) + (n_outputs == 1)
        gradient += (share * (chances - truth)).T @ rows
        # Each class's own block comes from p (1 - p): a difference of sums would lose its digits.
        spread = ((np.sqrt(share) * chances)[:, :, None] * rows[:, None]).reshape(len(rows), -1)
        block = -(spread.T @ spread).reshape(hessian.shape)
        for k, curvature in enumerate((share * chances * (1 - chances)).T):
            block[k, :, k] = (rows.T * curvature) @ rows
        hessian += block
    return gradient, hessian.reshape(params.size, -1)


def _solve(hessian: Floats, target: Floats) -> Floats:
    """Solve a system that may be singular, overwriting its matrix."""
    units = np.sqrt(hessian.diagonal() + 1e-30)
    hessian /= units
    hessian /= units[:, None]
    damping = 1e-13
    while True:
        np.fill_diagonal(hessian, 1 + damping)
        try:
            return cho_solve(cho_factor(hessian), target / units) / units
        except np.linalg.LinAlgError:
            damping *= 100


def _search_line(trainer: Trainer, params: Floats, step: Floats, objective: float) -> float:
    """Move `params` by the step, halved for as long as that is better, and return the objective."""
    start, best = params.copy(), 0.0
    for length in 0.5 ** np.arange(100):
        params[...] = start + length * step
        if (trial := trainer.kernel.objective()) < objective:
            objective, best = trial, length
        elif best:
            break
    params[...] = start + best * step
    return objective
