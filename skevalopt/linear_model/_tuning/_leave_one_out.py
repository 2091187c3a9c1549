"""Leave-one-out predictions under an L2 penalty, from the fit on all rows.

One Newton step from that fit removes a row. For squared error the step is exact. For other losses
it is approximate leave-one-out: Rad and Maleki, "A scalable estimate of the out-of-sample
prediction error via approximate leave-one-out cross-validation" (2020).
"""

from functools import cached_property
from math import ceil, floor, log

import numpy as np
from scipy.linalg import lapack

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.features import THREAD_WORK, Model
from skevalopt._base.threads import map_tasks
from skevalopt._kernels.fitting import batch
from skevalopt.linear_model._problem import Problem, Strengths, Target
from skevalopt.linear_model._solvers import SMALLEST_VALUE, Spectrum, run_newton
from skevalopt.linear_model._tuning._cases import Cases, Trial
from skevalopt.linear_model._tuning._walk import RIDGE_STEP, best_rung

_TOL, _MOST_STEPS = 1e-2, 50  # The step that promises less than this is still taken.
# Below rung 0, each effective parameter needs this many rows. With fewer, rows that are only
# somewhat alike fool leave-one-out, and a single Newton step no longer removes a row.
_ROWS_AN_EFFECTIVE_PARAMETER = 5
_EMPTY = 0.05  # effective parameters


def left_out_outputs(
    target: Target,
    rows: Array,
    columns: Floats,
    ridge: Floats,
    params: Floats,
    weights: Floats,
    removed: Floats,
) -> tuple[Floats, float] | None:
    """Return each row's outputs had it lost `removed` of its weight, and the effective parameters.

    `params` minimise the rows' losses times `weights`, plus the L2 penalty `ridge`. Like `columns`,
    they have a row for each parameter. The result is None if the Hessian is singular.
    """
    outputs, y = columns.T @ params, target.values[rows]
    shifted = outputs if target.offsets is None else outputs + target.offsets[rows, None]
    _, gradients, curvatures = batch.differentiate_outputs(target.kernel_loss, shifted, y)
    if target.is_softmax:
        chances = (gradients + (y[:, None] == np.arange(target.n_outputs))).clip(0)
        if (spread := _softmax_spreads(columns, ridge, chances, weights)) is None:
            return None
        hessians = chances[:, :, None] * (np.eye(target.n_outputs) - chances[:, None, :])
        leverages = spread @ hessians
        kept = np.eye(target.n_outputs) - removed[:, None, None] * leverages
        moves = np.linalg.solve(kept, spread @ gradients[:, :, None])[:, :, 0]
        n_effective = np.einsum("i,ikk", weights, leverages) / (target.n_outputs - 1)
        return outputs + removed[:, None] * moves, float(n_effective)
    scaled = columns * np.sqrt(weights * curvatures[:, 0])
    if (whitener := _inverse_root(scaled @ scaled.T, ridge)) is None:
        return None
    whitened = np.matmul(whitener.T, columns, out=scaled)
    spread = np.einsum("ji,ji->i", whitened, whitened)  # x' H⁻¹ x
    leverages = spread * curvatures[:, 0]
    moves = removed * spread * gradients[:, 0] / (1 - removed * leverages).clip(1e-12)
    return outputs + moves[:, None], float(weights @ leverages)


def _inverse_root(hessian: Floats, ridge: Floats) -> Floats | None:
    """Return the upper triangle T such that T T' is the inverse of the penalised Hessian."""
    hessian.reshape(-1)[:: len(hessian) + 1] += ridge
    root, failed = lapack.dpotrf(hessian.T, overwrite_a=True)
    return None if failed else lapack.dtrtri(root, overwrite_c=True)[0]


def _softmax_spreads(
    columns: Floats, ridge: Floats, chances: Floats, weights: Floats
) -> Floats | None:
    """Return x' H⁻¹ x for each row, which is a matrix over the outputs."""
    (side, n_rows), n_outputs = columns.shape, chances.shape[1]
    stacked = (columns * (chances.T * np.sqrt(weights))[:, None]).reshape(-1, n_rows)
    hessian = -(stacked @ stacked.T)
    blocks, free = hessian.reshape(n_outputs, side, n_outputs, side), np.flatnonzero(ridge == 0)
    for k, own in enumerate(chances.T):
        blocks[k, :, k] += (columns * (weights * own)) @ columns.T
    blocks[:, free, :, free] += 1  # Raising such a parameter in all outputs changes nothing.
    if (root := _inverse_root(hessian, np.tile(ridge, n_outputs))) is None:
        return None
    inverse = (root @ root.T).reshape(n_outputs, side, n_outputs, side)
    spreads = np.empty((n_rows, n_outputs, n_outputs))
    for k in range(n_outputs):
        products = (inverse[k:, :, k].reshape(-1, side) @ columns).reshape(-1, side, n_rows)
        spreads[:, k, k:] = spreads[:, k:, k] = np.einsum("lji,ji->il", products, columns)
    return spreads


def _is_trusted(cases: Cases, rung: Array | int, n_effective: Floats | float) -> Array:
    is_determined = _ROWS_AN_EFFECTIVE_PARAMETER * n_effective <= cases.count
    return np.logical_or(np.greater_equal(rung, 0), is_determined)


class RidgeTrials:
    """Ridge regression of y, or of its classes' indicators, at every rung that differs."""

    def __init__(self, cases: Cases, problem: Problem) -> None:
        self.cases, self.spectrum = cases, Spectrum(problem, cases.rows, cases.shares)
        self.has_intercept, target = problem.options.fit_intercept, problem.target
        y = target.values[cases.rows]
        targets = y[None] if target.n_outputs == 1 else y == np.arange(target.n_outputs)[:, None]
        self.means = self.has_intercept * (targets @ cases.shares)
        self.centred = targets - self.means[:, None]
        self.products = (self.centred * cases.shares) @ self.spectrum.components
        self.ladder = self._try_all()

    @classmethod
    def of_each(cls, cases: Cases, problems: list[Problem]) -> list["RidgeTrials"]:
        if min(len(cases.rows), problems[0].side) ** 3 < THREAD_WORK:
            return [cls(cases, problem) for problem in problems]
        return map_tasks(lambda problem: cls(cases, problem), problems)

    def _ridges(self, rungs: Array | int) -> Floats:
        return RIDGE_STEP ** np.asarray(rungs) / self.cases.count

    def _try_all(self) -> dict[int, Trial]:
        cases, values, components = self.cases, self.spectrum.values, self.spectrum.components
        # Beyond a hundred times the eigenvalues on either side, the fit no longer changes.
        ends = max(100 * SMALLEST_VALUE * values[-1], values[0] / 100), 100 * values.sum()
        low, high = (log(end * cases.count, RIDGE_STEP) for end in ends)
        rungs = np.arange(floor(low), max(ceil(high), floor(low), 0) + 1)
        inverses = 1 / (values + self._ridges(rungs)[:, None])
        is_trusted = _is_trusted(cases, rungs, inverses @ values)
        rungs, inverses = rungs[is_trusted], inverses[is_trusted]
        kept = 1 - cases.removed * (inverses @ np.square(components).T + self.has_intercept)
        losses = np.zeros(kept.shape)
        for centred, products in zip(self.centred, self.products, strict=True):
            losses += np.square(centred - (inverses * products) @ components.T)
        losses /= np.square(kept).clip(1e-100)
        np.fmin(losses, cases.ceiling(np.square(self.centred).sum(axis=0)), out=losses)
        losses *= cases.is_tested
        are_empty = (inverses @ values < _EMPTY).tolist()
        return {rung: Trial(losses[at], are_empty[at]) for at, rung in enumerate(rungs.tolist())}

    @cached_property
    def best(self) -> Trial:
        return self.ladder[best_rung(self.cases, self.ladder)]

    def model(self, rung: int) -> Model:
        params = self.products / (self.spectrum.values + self._ridges(rung))
        return self.spectrum.model(params, self.means)


class NewtonTrials:
    """Fits the components at one rung after another, each from the nearest earlier fit."""

    def __init__(self, cases: Cases, spectrum: Spectrum) -> None:
        self.cases, self.spectrum, self.problem = cases, spectrum, spectrum.problem
        target, has_intercept = self.problem.target, self.problem.options.fit_intercept
        self.columns = np.empty((len(spectrum.values) + 1, len(cases.rows)))
        self.columns[:-1], self.columns[-1] = spectrum.components.T, has_intercept
        self.constant = np.zeros((len(self.columns), target.n_outputs))
        self.constant[-1] = target.best_outputs * has_intercept
        self.fits: dict[int, Floats] = {}

    def attempt(self, rung: int) -> Trial | None:
        cases, problem, has_intercept = self.cases, self.problem, self.problem.options.fit_intercept
        nearest = min(self.fits, key=lambda other: abs(other - rung), default=None)
        self.fits[rung] = params = (self.constant if nearest is None else self.fits[nearest]).copy()
        ridge = np.full(len(params), problem.penalty.l2 * RIDGE_STEP**rung)
        ridge[-1] = not has_intercept  # Its place must not look flat.
        strengths, weights = Strengths(ridge[:, None], None), cases.shares
        run_newton(problem, self.columns, cases.rows, strengths, params, _TOL, _MOST_STEPS, weights)
        with np.errstate(all="ignore"):
            found = left_out_outputs(
                problem.target, cases.rows, self.columns, ridge, params, weights, cases.removed
            )
            if found is None or not _is_trusted(cases, rung, found[1] - has_intercept):
                return None
            losses = problem.target.losses(found[0], cases.rows)
        return cases.trial(losses, found[1] - has_intercept < _EMPTY)

    def model(self, rung: int) -> Model:
        params = self.fits.get(rung, self.constant)
        return self.spectrum.model(params[:-1].T, params[-1])
