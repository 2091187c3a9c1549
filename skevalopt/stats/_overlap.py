"""The variance of a cross-validated score, whose training sets overlap.

The held-out rows give the variance that the score would have if the fits were fixed. But each row
also trains the fits that the other rows are scored by. That adds nothing for a stable learner, and
doubles the variance of one that learns only noise. No one cross-validation can tell how much it
adds (Bengio and Grandvalet, 2004), so every result allows for the same share.
"""

import math
from typing import NamedTuple

from scipy.special import chdtri

from skevalopt.stats._pvalues import welch_df

OVERLAP = 1.6
# Splits that differ only by their rows are taken to differ by more this often. Five scores show an
# excess so faintly that at 2%, random fits would be called different twice as often as they should.
_BY_CHANCE = 0.2


class HeldOutVariance(NamedTuple):
    variance: float
    df: float


def held_out_variance(
    of_rows: float,
    df_of_rows: float,
    between_splits: float,
    n_splits: int,
    n_parts: float,
) -> HeldOutVariance:
    """Return the variance of a mean score over splits, or of a difference of two such.

    `of_rows` is its variance were the fits fixed, and the held-out rows would fill `n_parts` test
    sets. Where the variance `between_splits` exceeds what their rows explain, as it does for a
    learner with random fits, the excess counts too.
    """
    of_fits = 0.0
    if n_splits > 1 and math.isfinite(between_splits):
        by_chance = chdtri(n_splits - 1, _BY_CHANCE) / (n_splits - 1)
        of_fits = max(between_splits - by_chance * n_parts * of_rows, 0) / n_splits
    if not of_fits:
        return HeldOutVariance(OVERLAP * of_rows, df_of_rows)
    df = float(welch_df([of_rows, of_fits], [df_of_rows, n_splits - 1]))
    return HeldOutVariance(OVERLAP * (of_rows + of_fits), min(df, df_of_rows))
