"""The objective and its gradient, from one read of X on all threads."""

from functools import partial
from typing import NamedTuple

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.config import thread_count
from skevalopt._base.threads import map_tasks
from skevalopt._kernels import batch
from skevalopt.linear_model._coordinates import Coordinates
from skevalopt.linear_model._features import Matrix, row_work, spans_of
from skevalopt.linear_model._target import Target

_WAVE_VALUES = 1 << 19  # in the spans' gradients that wait to be added up
_ROUNDING = 2e-15  # of a mean loss, relatively
_STRONGEST = 1e300  # A stronger penalty would overflow.


class Sums(NamedTuple):
    """Sums over rows, each times its weight."""

    loss: float
    gradient: Floats
    curvatures: Floats  # of the loss in each output


class Point(NamedTuple):
    params: Floats  # a row for each column and one for the intercept; a column for each output
    value: float
    gradient: Floats  # of all but the L1 penalty
    curvatures: Floats  # the mean curvature of the loss in each output


class Objective:
    """The mean loss plus the penalty, as a function of parameters in unpadded coordinates.

    `caution`, a gain of the objective, raises the curvatures of rows whose loss is flat.
    """

    def __init__(
        self, X: Matrix, target: Target, coordinates: Coordinates, caution: float = 0.0
    ) -> None:
        self.X, self.target, self.coordinates = X, target, coordinates
        scale, shift = coordinates.scale, coordinates.shift
        self.shape = len(scale), target.n_outputs
        with np.errstate(over="ignore"):
            self.ridge = np.minimum(target.l2 * scale * scale, _STRONGEST)[:, None]
            self.lasso = np.minimum(target.l1 * scale, _STRONGEST)[:, None] if target.l1 else None
        self.kernel_loss = target.kernel_loss | {"caution": caution}
        self.constant = target.constant()
        self._new_reader = partial(
            batch.Reader, X, target.n_outputs, coordinates.columns, scale, shift
        )
        self._idle_readers: list[batch.Reader] = []

    def sums(
        self,
        params: Floats,
        rows: Array | None = None,
        row_curvatures: Floats | None = None,
        factor: float = 1.0,
    ) -> Sums:
        """Return `factor` times the sums over these rows, or over all.

        If given, `row_curvatures` is set to each row's part of the curvatures.
        """
        target = self.target
        kernel_loss = self.kernel_loss | {"gain": factor * target.gain}

        def read(job: tuple[tuple[int, int], Floats]) -> Sums:
            span, gradient = job
            try:
                reader = self._idle_readers.pop()
            except IndexError:
                reader = self._new_reader()
            loss, curvatures = reader.differentiate(
                params, kernel_loss, target.values, target.weights, rows, *span, gradient,
                row_curvatures,
            )  # fmt: skip
            self._idle_readers.append(reader)
            return Sums(loss, gradient, curvatures)

        n_rows = self.X.shape[0] if rows is None else len(rows)
        spans = spans_of(n_rows, row_work(self.X, target.n_outputs), 4 * params.size)
        # The spans are fixed and are added in order, so the size of a wave changes no result.
        wave = len(spans) if len(spans) < 3 else max(thread_count(), _WAVE_VALUES // params.size)
        # The caller allocates: a helper thread's memory goes back to the system after each use.
        parts = (
            part
            for first in range(0, len(spans), wave)
            for part in map_tasks(
                read, [(span, np.empty(self.shape)) for span in spans[first : first + wave]]
            )
        )
        loss, gradient, curvatures = next(parts)
        for part in parts:
            loss += part.loss
            gradient += part.gradient
            curvatures += part.curvatures
        return Sums(loss, gradient, curvatures)

    def at(self, params: Floats, row_curvatures: Floats | None = None) -> Point:
        """Return the objective over all rows. Where the loss overflows, it is not finite."""
        n_rows = self.X.shape[0]
        with np.errstate(over="ignore", invalid="ignore"):
            loss, gradient, curvatures = self.sums(params, None, row_curvatures, 1 / n_rows)
            pull = self.ridge * params
            value = loss + self.constant + np.vdot(pull, params) / 2
            gradient += pull
            if self.lasso is not None:
                value += (self.lasso * abs(params)).sum()
            return Point(params, float(value), gradient, curvatures)

    def noise_at(self, point: Point) -> float:
        """Return the change of value that rounding error alone can cause."""
        return _ROUNDING * (abs(point.value) + abs(self.constant))
