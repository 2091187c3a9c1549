"""What an evaluation found, as columns. Gates and renderers read this; `Report` adds methods."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt.metrics import find_metric, precision_recall_fscore_support
from skevalopt.stats import Deciders, coin_toss_pvalue, doubts, holm

Traits = tuple[bool, float, float]  # Whether greater is better; the lowest and the highest value.
Place = tuple[int, int]  # A scope and a column: a cell's position or, after those, a pair's.
DROPPED_KEYS = "table", "n_dropped", "n"
OUTCOMES = "unclear", "better", "worse"  # By 0, 1 and -1.
_EVERY = slice(None)


@dataclass(frozen=True, eq=False)
class Curves:
    """One model's curves on the whole log, thinned for drawing. Each is an ``(x, y)`` pair."""

    roc: tuple[Floats, Floats] | None
    precision_recall: tuple[Floats, Floats] | None
    calibration: tuple[Floats, Floats] | None


@dataclass(frozen=True, eq=False)
class Numbers:
    """A report's numbers as arrays. Scope 0 is the whole log; the segments follow in order.

    Reports that earlier releases pickled may lack the fields that have a default.
    """

    segments: list[tuple[str | None, ...]]
    n_rows: Array
    cells: list[tuple[str, str]]  # Model and metric.
    estimates: Floats  # By scope and cell: estimate, low, high.
    pairs: list[tuple[str, str]]
    differences: Floats  # By scope and pair: estimate, low, high, p-value.
    curves: dict[str, Curves]
    # The distinct caveats, then each result's and each difference's place among them.
    caveats: tuple[tuple[str, ...], ...] = ((),)
    result_caveats: Array | None = None
    difference_caveats: Array | None = None
    # The degrees of freedom of each interval, from which a gate extends it to another level.
    result_df: Floats | None = None
    difference_df: Floats | None = None
    traits: dict[str, Traits] | None = None  # By metric.
    slicings: tuple[tuple[tuple[str, ...], int], ...] = ()  # The names, and how many segments.
    periods: tuple[tuple[str, str], ...] = ()  # Each name that stands for periods, and their unit.
    n_hidden: int = 0  # Segments of fewer than `min_rows` rows.
    n_positive: Array | None = None
    classes: tuple[str, ...] = ()
    confusions: tuple[tuple[str, Array], ...] = ()  # By model: true by predicted class.
    # By scope and column, for gates: the standard error, and the rows or clusters that it rests on.
    errors: Floats | None = None
    fewest_units: Floats | None = None
    constant: tuple[Place, ...] = ()  # Where a model gives every row the same number.
    deciders: dict[Place, Deciders] | None = None
    sure_margins: dict[Place, tuple[float, ...]] | None = None  # One for each of `FLIP_PVALUES`.
    n_groups: int | None = None  # The clusters of the whole log.

    def columns(self, *, paired: bool) -> slice:
        """Return the columns of the differences, or of the results."""
        return slice(len(self.cells), None) if paired else slice(len(self.cells))

    def caveats_in(self, places: Array | None, scope: int, columns: slice) -> Iterator[list[str]]:
        """Yield the sentences of each of a scope's results or differences."""
        own = repeat(0) if places is None else places[scope, columns].tolist()
        return (list(self.caveats[place]) for place in own)

    def count_caveats(self) -> int:
        """Return how many results and differences have a caveat."""
        tables = self.result_caveats, self.difference_caveats
        return sum(int(np.count_nonzero(places)) for places in tables if places is not None)

    def is_in_doubt(self, side: str, *, paired: bool) -> Array:
        """Say whose "low" or "high" end has a caveat, by scope and pair or cell."""
        places = self.difference_caveats if paired else self.result_caveats
        shape = (self.differences if paired else self.estimates).shape[:2]
        by_caveat = np.array([doubts(own, side) for own in self.caveats])
        return np.zeros(shape, bool) if places is None else by_caveat[places]

    def units(self, *, paired: bool) -> Floats:
        """Return the rows, clusters or positives that each rests on; infinite if not known."""
        if self.fewest_units is None:
            return np.full((self.differences if paired else self.estimates).shape[:2], np.inf)
        return self.fewest_units[:, self.columns(paired=paired)]

    def degrees_of_freedom(self, *, paired: bool) -> Floats:
        """Return those of the differences, or of the results; infinite where none are known."""
        known = self.difference_df if paired else self.result_df
        shape = (self.differences if paired else self.estimates).shape[:2]
        return np.full(shape, np.inf) if known is None else np.where(known > 0, known, np.inf)

    def traits_of(self, title: str) -> Traits:
        """Return a metric's direction and range."""
        if self.traits is not None:
            return self.traits[title]
        metric = find_metric(title, "The report's metric")
        return metric.greater_is_better, *metric.bounds()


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
    title: str | None = None
    source: str | None = None
    date: str | None = None
    where: str | None = None
    _dropped: tuple[tuple[str, int, int], ...] = ()  # Each table, its dropped rows and its rows.
    _inputs: frozenset[bytes] = frozenset()  # The fingerprints of the files that were read.
    # What `explore` gave: the "columns" that it used, the rows that it "found", and the size of
    # the drop that was "detectable".
    _explored: dict[str, Any] | None = None

    def _all_scopes(self) -> range:
        return range(len(self._numbers.n_rows))

    @cached_property
    def _slicings(self) -> dict[tuple[str, ...], range]:
        """The scopes of each slicing, by its names."""
        numbers, start, scopes = self._numbers, 1, {}
        for names, count in numbers.slicings or [(self.by, len(numbers.segments))] * bool(self.by):
            scopes[names] = range(start, start := start + count)
        return scopes

    def _segment(self, scope: int) -> dict[str, str | None] | None:
        for names, scopes in self._slicings.items():
            if scope in scopes:
                return dict(zip(names, self._numbers.segments[scope - 1], strict=True))
        return None

    @cached_property
    def _adjusted(self) -> Floats:
        """The p-values by scope and pair. The whole log is one question; its segments are many."""
        adjusted = self._numbers.differences[:, :, 3].copy()
        for pvalues in adjusted[1:].T:
            pvalues[:] = holm(pvalues)
        return adjusted

    @cached_property
    def _gains(self) -> Floats:
        """The differences by scope and pair, signed so that above zero is better."""
        numbers = self._numbers
        signs = [1 if numbers.traits_of(title)[0] else -1 for _, title in numbers.pairs]
        return numbers.differences[:, :, 0] * signs

    @cached_property
    def _outcomes(self) -> Array:
        """The places in `OUTCOMES`, by scope and pair."""
        is_clear = self._adjusted < 1 - (self.confidence_level or math.nan)
        return np.where(is_clear, np.sign(self._gains), 0).astype(np.int8)

    def _is_too_few(self, *, paired: bool) -> Array:
        """Say where even a unanimous sample could be chance, by scope and pair or cell."""
        chances = coin_toss_pvalue(self._numbers.units(paired=paired))
        return chances >= 1 - (self.confidence_level or math.nan)

    def _is_set_apart(self, *, paired: bool) -> Array:
        """Say which results say too little to be drawn or ranked among the others."""
        numbers = self._numbers
        estimates = (numbers.differences if paired else numbers.estimates)[:, :, 0]
        low, high = (numbers.is_in_doubt(side, paired=paired) for side in ("low", "high"))
        is_in_doubt = np.where(estimates > 0, low, high) if paired else low & high
        return is_in_doubt | self._is_too_few(paired=paired) | ~np.isfinite(estimates)

    def _result_rows(self, scopes: Iterable[int], own: slice = _EVERY) -> Iterator[dict[str, Any]]:
        numbers = self._numbers
        for scope in scopes:
            values, sizes = (
                with_nulls(numbers.estimates[scope, own]),
                {"n": int(numbers.n_rows[scope])},
            )
            if numbers.n_positive is not None:
                sizes["n_positive"] = int(numbers.n_positive[scope])
            caveats = numbers.caveats_in(numbers.result_caveats, scope, own)
            segment = self._segment(scope)
            for (model, metric), (estimate, low, high) in zip(
                numbers.cells[own], values, strict=True
            ):
                yield {
                    "model": model,
                    "segment": segment and dict(segment),
                    "metric": metric,
                    "estimate": estimate,
                    "low": low,
                    "high": high,
                    **sizes,
                    "caveats": next(caveats),
                }

    def _difference_rows(
        self, scopes: Iterable[int], own: slice = _EVERY
    ) -> Iterator[dict[str, Any]]:
        numbers = self._numbers
        for scope in scopes if numbers.pairs else ():
            values, adjusted = map(
                with_nulls, (numbers.differences[scope, own], self._adjusted[scope, own])
            )
            caveats = numbers.caveats_in(numbers.difference_caveats, scope, own)
            segment, outcomes = self._segment(scope), self._outcomes[scope, own].tolist()
            for pair, (model, metric) in enumerate(numbers.pairs[own]):
                yield {
                    "model": model,
                    "baseline": self.baseline,
                    "segment": segment and dict(segment),
                    "metric": metric,
                    **dict(zip(("estimate", "low", "high", "pvalue"), values[pair], strict=True)),
                    "pvalue_adjusted": adjusted[pair],
                    "outcome": OUTCOMES[outcomes[pair]],
                    "n": int(numbers.n_rows[scope]),
                    "caveats": next(caveats),
                }

    def _row(self, scope: int, place: int, *, paired: bool) -> dict[str, Any]:
        """Return one difference, or one result."""
        rows_of = self._difference_rows if paired else self._result_rows
        return next(rows_of([scope], slice(place, place + 1)))

    def _class_rows(self) -> Iterator[dict[str, Any]]:
        for model, table in self._numbers.confusions:
            true, predicted = cells = np.nonzero(table)
            scores = precision_recall_fscore_support(
                true,
                predicted,
                labels=np.arange(len(table)),
                sample_weight=table[cells],
                zero_division=np.nan,
            )
            values, sizes = with_nulls(np.transpose(scores[:3])), table.sum(axis=1).tolist()
            for name, own, size in zip(self._numbers.classes, values, sizes, strict=True):
                rates = dict(zip(("precision", "recall", "f1"), own, strict=True))
                yield {"model": model, "class": name, **rates, "support": size}


def describe_dropped(dropped: Iterable[tuple[str, int, int]]) -> str:
    """Count the rows that had no partner, table by table."""
    return "; ".join(f"{count:,} of {size:,} in {table}" for table, count, size in dropped)


def with_nulls(values: Floats) -> Any:
    """Return nested lists, with None for each number that is not finite."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
