"""Intervals and p-values from bootstrap replicates."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri, stdtr

from skevalopt._base.arrays import Floats
from skevalopt._summaries import Spread
from skevalopt.stats._pvalues import quantile

_MOST_SKEW, _FEWEST_TO_JUDGE = 1.0, 100


def acceleration(influence: Spread, noise: float) -> float:
    """Return BCa's skewness term, from influence values or a jackknife's shortfalls."""
    _, squares, cubes, _ = influence.powers[:, 0]
    return float(cubes / squares**1.5 / 6) if influence.unit[0] * np.sqrt(squares) > noise else 0.0


def jackknife_spread(left_out: Floats) -> Spread:
    """Return the spread of a metric's values without each block of units."""
    defined = left_out[np.isfinite(left_out)]
    return Spread.of(defined.mean() - defined if len(defined) else defined)


@dataclass(frozen=True)
class BootstrapDistribution:
    """Defined replicates with BCa's two corrections, which are zero for the percentile method.

    Replicates spread as if the variance were known. So levels are moved out to where Student's t
    with `df` degrees of freedom has them, as in Hesterberg's expanded interval.
    """

    replicates: Floats
    df: float
    bias: float = 0.0
    acceleration: float = 0.0

    def corrected(self, estimate: float, influence: Spread, noise: float) -> Self:
        """Replicates within `noise` of the estimate count half below it."""
        gaps = self.replicates - estimate
        below = (np.sum(gaps < -noise) + np.sum(gaps <= noise) + 1) / (2 * len(gaps) + 2)
        return replace(self, bias=float(ndtri(below)), acceleration=acceleration(influence, noise))

    @property
    def _expansion(self) -> float:
        return math.sqrt(1 + 1 / self.df)

    def shifted(self, amount: float) -> Self:
        return replace(self, replicates=self.replicates + amount)

    @property
    def is_erratic(self) -> bool:
        """Whether the replicates are too lopsided to be trusted."""
        if len(self.replicates) < _FEWEST_TO_JUDGE:
            return False
        spread = Spread.of(self.replicates - self.replicates.mean())
        skew = spread.powers[2, 0] / spread.powers[1, 0] ** 1.5 * math.sqrt(len(self.replicates))
        return bool(abs(skew) > _MOST_SKEW)

    @property
    def standard_error(self) -> float:
        if len(self.replicates) < 2:
            return np.nan
        spread = Spread.of(self.replicates - self.replicates.mean())
        return float(spread.unit[0] * np.sqrt(spread.powers[1, 0] / (len(self.replicates) - 1)))

    def bound(self, level: float) -> float:
        """Return the value that the truth lies below with this confidence."""
        if len(self.replicates) < 2:
            return np.nan
        z = self.bias - self._expansion * float(quantile(self.df, level))
        share = ndtr(self.bias + z / max(1 - self.acceleration * z, 1e-9))
        return float(np.quantile(self.replicates, share))

    def tails(self) -> tuple[float, float]:
        """Return the p-values for "greater" and "less": the levels whose bounds touch zero."""
        if len(self.replicates) < 2:
            return np.nan, np.nan
        pvalues = []
        for sign in (1, -1):
            share = (np.sum(sign * self.replicates <= 0) + 1) / (len(self.replicates) + 1)
            z = ndtri(min(share, 1 - 1e-16)) - sign * self.bias
            level = z / max(1 + sign * self.acceleration * z, 1e-9) - sign * self.bias
            pvalues.append(
                max(float(stdtr(self.df, level / self._expansion)), 1 / (len(self.replicates) + 1))
            )
        return pvalues[0], pvalues[1]
