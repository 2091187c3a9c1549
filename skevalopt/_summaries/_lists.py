"""The summary of ranked lists, where each scope is one list."""

from collections.abc import Sequence
from dataclasses import dataclass

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.domains import Domain
from skevalopt._kernels.order import lists
from skevalopt._summaries._protocol import Summary
from skevalopt._summaries._rows import Rows, join_blocks
from skevalopt._summaries._shards import Shards

Measure = lists.Measure
# A list is ranked in memory. One of this many rows is allowed under any memory limit.
_ALWAYS_ALLOWED_ROWS = 1_000_000
_NO_CUT = 2**32
# Sums of many gains must stay below the largest float.
_HIGHEST_GAIN, _HIGHEST_EXPONENT = 1e290, 960


class ImproperListsError(ValueError):
    """Some value is not finite, or lies outside the domain. The caller knows in which row."""


@dataclass(frozen=True)
class ListFormula:
    """A compiled measure of the first `k` places. It is NaN for a list with nothing relevant."""

    measure: Measure
    k: int | None = None

    @property
    def domain(self) -> Domain:
        """The relevance that the measure can read."""
        if self.measure == Measure.EXPONENTIAL_NDCG:
            return Domain(0, _HIGHEST_EXPONENT)
        return Domain(0 if self.measure == Measure.NDCG else -_HIGHEST_GAIN, _HIGHEST_GAIN)

    def __call__(self, relevance: Array, scores: Array, bounds: Array) -> Floats:
        k, domain = min(self.k or _NO_CUT, _NO_CUT), self.domain
        values, is_proper = lists.measure_lists(
            self.measure, k, domain.low, domain.high, relevance, scores, bounds
        )
        if not is_proper:
            raise ImproperListsError("A list has a relevance or a score that cannot be ranked.")
        return values / (self.k or 1) if self.measure == Measure.HITS else values


@dataclass(frozen=True)
class Lists(Summary):
    """Serves `PerGroup` as its inner summary. The state is the rows themselves."""

    def of(self, shards: Shards, formulas: Sequence[ListFormula]) -> Rows:
        if len(shards) == 1:
            return shards.total(lambda rows: rows)
        size, most = (
            shards.total(lambda rows: rows.size),
            max(shards.capacity, _ALWAYS_ALLOWED_ROWS),
        )
        if size > most:
            raise ValueError(
                f"One list has {size:,} rows, and memory_limit allows {most:,}. Check the column "
                "in query (--query), or raise memory_limit (--memory-limit)."
            )
        blocks = shards.collect(lambda rows: rows.only(["truth", "predicted"]).columns)
        return Rows(join_blocks(list(blocks)))

    def read(self, state: Rows, formula: ListFormula) -> Floats:
        return formula(state.truth, state.predicted, state.bounds)
