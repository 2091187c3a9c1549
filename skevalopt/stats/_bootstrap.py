"""Intervals and p-values from bootstrap replicates."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from skevalopt._base.arrays import Floats
from skevalopt._summaries import Spread


def acceleration(influence: Spread, noise: float) -> float:
    """Return BCa's skewness term, from influence values or a jackknife's shortfalls."""
    _, squares, cubes, _ = influence.powers[:, 0]
    return float(cubes / squares**1.5 / 6) if influence.unit[0] * np.sqrt(squares) > noise else 0.0


def jackknife_spread(left_out: Floats) -> Spread:
    """Return the spread of a metric's values without each block of units."""
    defined = left_out[np.isfinite(left_out)]
    return Spread.of(defined.mean() - defined if len(defined) else defined)


@dataclass
class BootstrapDistribution:
    """Defined replicates with BCa's two corrections, which are zero for the percentile method."""

    replicates: Floats
    bias: float = 0.0
    acceleration: float = 0.0

    @classmethod
    def corrected(
        cls, replicates: Floats, estimate: float, influence: Spread, noise: float
    ) -> "BootstrapDistribution":
        """Replicates within `noise` of the estimate count half below it."""
        gaps = replicates - estimate
        below = (np.sum(gaps < -noise) + np.sum(gaps <= noise) + 1) / (2 * len(gaps) + 2)
        return cls(replicates, float(ndtri(below)), acceleration(influence, noise))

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
        z = self.bias + ndtri(level)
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
            pvalues.append(max(float(ndtr(level)), 1 / (len(self.replicates) + 1)))
        return pvalues[0], pvalues[1]
