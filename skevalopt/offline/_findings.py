"""What an evaluation found, as columns. The renderers read this, and `Report` adds its methods."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats


@dataclass(frozen=True, eq=False)
class Curves:
    """One model's curves on the whole log, thinned for drawing. Each is an ``(x, y)`` pair."""

    roc: tuple[Floats, Floats]
    precision_recall: tuple[Floats, Floats]
    calibration: tuple[Floats, Floats] | None


@dataclass(frozen=True, eq=False)
class Numbers:
    """A report's numbers as arrays. Scope 0 is the whole log; the segments follow in order."""

    segments: list[tuple[str | None, ...]]
    n_rows: Array
    cells: list[tuple[str, str]]  # Model and metric.
    estimates: Floats  # By scope and cell: estimate, low, high.
    pairs: list[tuple[str, str]]
    differences: Floats  # By scope and pair: estimate, low, high, p-value.
    curves: dict[str, Curves]
    # The distinct caveats, then each result's and each difference's place among them. Reports that
    # 0.1.0 pickled have none.
    caveats: tuple[tuple[str, ...], ...] = ((),)
    result_caveats: Array | None = None
    difference_caveats: Array | None = None

    def caveats_in(self, places: Array | None, scope: int) -> Iterator[list[str]]:
        """Yield the sentences of each of a scope's results or differences."""
        own = repeat(0) if places is None else places[scope].tolist()
        return (list(self.caveats[place]) for place in own)

    def count_caveats(self) -> int:
        """Return how many results and differences have a caveat."""
        tables = self.result_caveats, self.difference_caveats
        return sum(int(np.count_nonzero(places)) for places in tables if places is not None)


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """The numbers, and what they were made of. `Report` describes the fields."""

    label: str
    by: tuple[str, ...]
    weight: str | None
    groups: str | None
    baseline: str | None
    confidence_level: float | None
    notes: tuple[str, ...]
    _numbers: Numbers

    def _all_scopes(self) -> range:
        return range(len(self._numbers.n_rows))

    def _segment(self, scope: int) -> dict[str, str | None] | None:
        return dict(zip(self.by, self._numbers.segments[scope - 1], strict=True)) if scope else None

    def _result_rows(self, scopes: Iterable[int]) -> Iterator[dict[str, Any]]:
        numbers = self._numbers
        for scope in scopes:
            values, n_rows = _with_nulls(numbers.estimates[scope]), int(numbers.n_rows[scope])
            caveats = numbers.caveats_in(numbers.result_caveats, scope)
            for (model, metric), (estimate, low, high) in zip(numbers.cells, values, strict=True):
                yield {
                    "model": model,
                    "segment": self._segment(scope),
                    "metric": metric,
                    "estimate": estimate,
                    "low": low,
                    "high": high,
                    "n": n_rows,
                    "caveats": next(caveats),
                }

    def _difference_rows(self, scopes: Iterable[int]) -> Iterator[dict[str, Any]]:
        numbers = self._numbers
        for scope in scopes if numbers.pairs else ():
            values = _with_nulls(numbers.differences[scope])
            caveats = numbers.caveats_in(numbers.difference_caveats, scope)
            for (model, metric), row in zip(numbers.pairs, values, strict=True):
                yield {
                    "model": model,
                    "baseline": self.baseline,
                    "segment": self._segment(scope),
                    "metric": metric,
                    **dict(zip(("estimate", "low", "high", "pvalue"), row, strict=True)),
                    "caveats": next(caveats),
                }


def _with_nulls(values: Floats) -> list[list[Any]]:
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
