"""Bounds that no formula gives, such as a bootstrap's, kept at a range of levels."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from skevalopt._base.arrays import Floats
from skevalopt.stats._estimates._method import SIDES, Method

_NORMAL_SCORES = np.r_[np.arange(0, 3, 0.2), 3, 3.5, 4, 5, 6, 8]


def tails_to_tabulate(asked: float) -> Floats:
    """Return falling tails, among them the one that was asked for, which is then exact."""
    tails = ndtr(-_NORMAL_SCORES)
    return -np.sort(-np.r_[tails[~np.isclose(tails, asked, atol=0)], min(asked, 0.499)])


@dataclass(frozen=True, eq=False)
class Tabulated(Method):
    """`table` has bounds by scope, side and tail. Between those, they are linear in z."""

    table: Floats
    levels: tuple[float, ...]  # The tails, which fall from a half.

    @classmethod
    def of(cls, table: Floats, tails: Floats) -> "Tabulated":
        """Make sure that no bound draws back as its tail falls."""
        return cls(SIDES * np.maximum.accumulate(SIDES * table, axis=2), tuple(tails.tolist()))

    def _outward(self) -> tuple[Floats, Floats]:
        """Return the normal scores, and the bounds by side, signed so that they rise with those."""
        return -ndtri(self.levels), (SIDES * self.table).transpose(1, 0, 2)

    def bounds(self, tail: Floats) -> Floats:
        scores, table = self._outward()
        z, scopes = np.maximum(-ndtri(tail), 0), np.arange(len(self.table))
        after = np.searchsorted(scores, z - 1e-9).clip(1, len(scores) - 1)
        near, far = table[:, scopes, after - 1], table[:, scopes, after]
        back = (scores[after] - z) / (scores[after] - scores[after - 1])
        between = np.where(np.isinf(far) | (back < 1e-8), far, far - back * (far - near))
        return SIDES * np.where(z > scores[-1] + 1e-9, np.inf, between)

    def tails(self, null: Floats) -> Floats:
        (scores, table), goal = self._outward(), SIDES * null
        n_short = (table < goal[:, :, None]).sum(axis=2)
        after = n_short.clip(1, len(scores) - 1)
        near, far = (
            np.take_along_axis(table, x[:, :, None], 2)[:, :, 0] for x in (after - 1, after)
        )
        share = np.nan_to_num((goal - near) / (far - near)).clip(0, 1) * (n_short > 0)
        return ndtr(-(scores[after - 1] + share * (scores[after] - scores[after - 1])))
