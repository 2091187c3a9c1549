"""From the searched rows to what the histograms sum: each row's part in a model's gains."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._summaries import (
    Rows,
    Shards,
    Spread,
    add_each,
    cluster_spreads,
    join_blocks,
    sum_clusters,
    whole_clusters,
)
from skevalopt.stats import carried_key

# The places in a row of values. Each guide's gain and its square follow, and then padding.
COUNT, WEIGHT, GAINS, SQUARES = 0, 1, slice(2, None, 2), slice(3, None, 2)
MOST_GUIDES = 15
# No cluster counts for more than this share of the rows, or a giant's own luck would lead.
_LARGEST_SHARE = 1 / 200


@dataclass(frozen=True)
class Guide:
    """A metric that steers the search, by the positions of its cells' influence values."""

    own: int
    baseline: int | None
    sign: int
    by_class: bool  # It does not depend on the classes' shares, so each class is read apart.

    def gains(self, rows: Rows) -> Floats:
        values = rows.columns[carried_key(self.own)]
        if self.baseline is not None:
            values = values - rows.columns[carried_key(self.baseline)]
        return self.sign * values


def bin_key(position: int) -> str:
    return f"bin{position}"


def with_terms(
    shards: Shards, guides: Sequence[Guide], n_variables: int, positive: int | None
) -> Shards:
    """Return rows with the kernel's "values", "bins" and "stratum", and any "cluster"."""
    giants = _find_giants(shards) if "cluster" in shards.outline()[0] else None
    spreads = shards.total(partial(_spreads, guides), merge=add_each)
    # Values that are only rounding, as those of equal models, must not be scaled up to count.
    units = [
        float(own.unit[0]) if own.unit[0] > 1e-10 * whole.unit[0] else np.inf
        for own, whole in zip(spreads[::2], spreads[1::2], strict=True)
    ]
    return shards.transform(partial(_terms, guides, units, giants, n_variables, positive))


def _spreads(guides: Sequence[Guide], rows: Rows) -> list[Spread]:
    pairs = ((guide.gains(rows), rows.columns[carried_key(guide.own)]) for guide in guides)
    return [Spread.of(values) for pair in pairs for values in pair]


def _find_giants(shards: Shards) -> tuple[Array, Floats]:
    """Return the sorted keys of the largest clusters, and the factors that cap them."""
    summed = shards.transform(lambda rows: sum_clusters(rows, [rows.counts]))
    with whole_clusters(summed, True) as (clusters, _):
        cap = _LARGEST_SHARE * clusters.total(lambda rows: rows.columns["0"].sum())
        found = clusters.collect(lambda rows: rows.take(rows.columns["0"] > cap).columns)
        giants = join_blocks(list(found))
    order = giants["cluster"].argsort()
    return giants["cluster"][order], cap / giants["0"][order]


def _terms(
    guides: Sequence[Guide],
    units: Sequence[float],
    giants: tuple[Array, Floats] | None,
    n_variables: int,
    positive: int | None,
    rows: Rows,
) -> Rows:
    values = np.zeros((rows.size, 4 * (len(guides) // 2 + 1)), np.float32)

    def write(chunk: Rows) -> None:
        own, counts = chunk.columns["values"], chunk.columns.get("count", 1)
        factors: Any = 1
        if giants is not None and len(giants[0]):
            places = np.searchsorted(giants[0][:-1], clusters := chunk.columns["cluster"])
            factors = np.where(giants[0][places] == clusters, giants[1][places], 1)
        own[:, COUNT], own[:, WEIGHT] = counts, factors * chunk.columns.get("weight", 1)
        for place, (guide, unit) in enumerate(zip(guides, units, strict=True)):
            own[:, GAINS][:, place] = gains = guide.gains(chunk) * (factors / unit)
            own[:, SQUARES][:, place] = gains * gains / counts

    rows.having({"values": values}).map_chunks(write)
    bins = np.array([rows.columns[bin_key(position)] for position in range(n_variables)])
    strata = np.zeros(rows.size, bool) if positive is None else rows.columns["label"] == positive
    columns = {"values": values, "bins": bins.T, "stratum": strata.view(np.uint8)}
    return Rows(columns).having({"cluster": rows.columns.get("cluster")})


class _Halves(NamedTuple):
    """A variable, cut after the bin `middle`: the lower half's share, and each half's mean gain."""

    middle: int
    share: float
    lower: float
    upper: float


def _mean_gain(sums: Floats) -> float:
    return float(sums[:, GAINS][:, 0].sum() / (sums[:, WEIGHT].sum() or 1))


def design_effects(terms: Shards, histograms: Sequence[Floats]) -> Floats:
    """Return how many times clusters raise the variance of a contrast in each variable.

    It is near 1 for one that varies within the clusters, and largest for one that describes them.
    The contrast's own size is no noise, so each half is taken about its mean.
    """
    if "cluster" not in terms.outline()[0]:
        return np.ones(len(histograms))
    shares = [x[:, WEIGHT].cumsum() / x[:, WEIGHT].sum() for x in histograms]
    middles = [int(abs(own - 0.5).round(9).argmin()) for own in shares]
    halves = [
        _Halves(middle, own[middle], *map(_mean_gain, np.split(sums, [middle + 1])))
        for middle, own, sums in zip(middles, shares, histograms, strict=True)
    ]
    spreads = cluster_spreads(terms.transform(partial(_contrasts, halves)), True)[0]
    effects = []
    for spread, own, (middle, share, *_) in zip(spreads, histograms, halves, strict=True):
        squares = own[:, SQUARES][:, 0] * ((np.arange(len(own)) <= middle) - share) ** 2
        effects.append(spread.unit[0] ** 2 * spread.powers[1, 0] / squares.sum())
    return np.fmax(effects, 1)


def _contrasts(halves: Sequence[_Halves], rows: Rows) -> Rows:
    values, bins = rows.columns["values"], rows.columns["bins"].T
    gains, weights = values[:, GAINS][:, 0].astype(float), values[:, WEIGHT]

    def contrast(own: Array, cut: _Halves) -> Floats:
        is_lower = own <= cut.middle
        return (gains - weights * np.where(is_lower, cut.lower, cut.upper)) * (is_lower - cut.share)

    return sum_clusters(rows, map(contrast, bins, halves))
