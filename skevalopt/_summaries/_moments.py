"""The means and variances of the target and of the error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.threads import CHUNK_ROWS
from skevalopt._kernels.sums import losses
from skevalopt._summaries._rows import Rows
from skevalopt._summaries._shards import Shards
from skevalopt._summaries._sums import Sums, SumState, Terms

# Sums around a point this many variances from the mean have lost digits worth a second pass.
_FAR_FROM_MEAN = 100
# Values whose mean square is below the first are multiplied by the second. Even the smallest float
# then has a normal square.
TINY_SQUARE, _LIFT = 2.0**-400, 2.0**600


class MomentSums:
    """What a formula reads. Pairs are (target, error), each multiplied by its power of two."""

    def __init__(self, state: SumState) -> None:
        (centres, self.scales), self.n_rows = state.frame
        weight, first, second = state.sums.reshape(3, 2, -1)
        self.offsets = first / weight
        self.variances = second / weight - self.offsets**2
        self.means = centres + self.offsets / self.scales
        self.mean_squares = self.variances + (centres * self.scales + self.offsets) ** 2


@dataclass(frozen=True)
class Moments(Sums):
    """Powers 0 to 2 of target and error. In memory, each output may take the place of a scope."""

    shape = 1, 6

    def of(self, shards: Shards, formulas: Sequence[Any] = ()) -> SumState:
        with np.errstate(invalid="ignore", over="ignore", under="ignore"):
            starts = list(shards.collect(_heaviest_row))
            # Starting from a real row, a constant target has a variance of exactly zero.
            centres = max(starts, key=lambda start: start[0])[1]
            frame = np.array([centres, np.ones_like(centres)]), sum(start[2] for start in starts)
            state = self.total(shards, frame)
            if (tiny := MomentSums(state).mean_squares < TINY_SQUARE).any():
                frame[0][1] = np.where(tiny, _LIFT, 1)
                # Large values of almost no weight also have a tiny mean square, and would overflow.
                lifted = shards.total(partial(self.sums, frame)).reshape(3, 2, -1)
                frame[0][1] = np.where(np.isfinite(lifted).all(axis=0), frame[0][1], 1)
                kept = np.where(frame[0][1] == 1, state.sums.reshape(3, 2, -1), lifted)
                state = SumState(kept.reshape(state.sums.shape), frame)
            moments = MomentSums(state)
            if (moments.offsets**2 > _FAR_FROM_MEAN * moments.variances).any():
                frame[0][0] += moments.offsets / moments.scales
                state = self.total(shards, frame)
        return state

    def _sums(self, frame: Any, rows: Rows, out: Floats | None = None) -> Floats:
        true, predicted = (y.reshape(rows.size, -1) for y in (rows.truth, rows.predicted))
        sums = losses.moment_sums(true, predicted, rows.weights, frame[0], rows.bounds, out)
        return sums.reshape(1, 6, -1)

    def chunk_rows(self, rows: Rows) -> int:
        return CHUNK_ROWS // rows.truth[:1].size

    def terms(self, rows: Rows, frame: Any) -> Terms:
        self._sums(frame, rows, centred := np.empty((2, rows.size)))
        if rows.weights is not None:  # A row without weight had no say in the scale.
            centred[:, rows.weights == 0] = 0
        return [None], [None, None, *centred, *centred**2]

    def read(self, state: SumState, formula: Any) -> Any:
        return formula(MomentSums(state))


def _heaviest_row(rows: Rows) -> tuple[float, Floats, Array]:
    """Return its weight, its target and error in each scope, and the scopes' sizes."""
    picked, weights = rows.bounds[:-1], rows.weights
    if weights is not None and rows.n_scopes == 1:
        picked = weights.argmax(keepdims=True)
    elif weights is not None:
        heaviest = np.flatnonzero(weights == rows.per_row(rows.reduce(np.maximum, weights)))
        picked = heaviest[np.searchsorted(heaviest, picked)]
    true, predicted = (y[picked].astype(float).ravel() for y in (rows.truth, rows.predicted))
    weight = 1.0 if weights is None else weights[picked[0]]
    return weight, np.array([true, true - predicted]), rows.bounds[1:] - rows.bounds[:-1]
