"""The one driver: from shards of rows to estimates, intervals and paired differences.

It serves arrays, and logs in memory, on disk and on Dask. It knows summaries, and no metric.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.warn import silenced
from skevalopt._summaries import (
    Draws,
    MemoryShard,
    Rows,
    Shards,
    Spread,
    Statistic,
    ordered_by,
    sum_clusters,
    total_over_clusters,
    with_unit_weights,
    with_units,
)
from skevalopt.stats._analytic import analytic_interval, error_and_df, rounding_noise, without_noise
from skevalopt.stats._bootstrap import BootstrapDistribution, jackknife_spread
from skevalopt.stats._pvalues import pvalue_from_tails, tail_shares, wald

Result = dict[str, Any]  # One value a scope for each field.
_SHARED = "weight", "cluster", "unit"


@dataclass(frozen=True)
class Inference:
    """How intervals are made. A `level` of None skips them."""

    level: float | None
    method: str = "auto"
    alternative: str = "two-sided"
    n_resamples: int = 2000
    seed: Any = 0
    patterns: tuple[Array, Array] | None = None


@dataclass(frozen=True)
class Source:
    """The columns that a summary reads. The tables turn codes into what the statistic expects."""

    truth: str
    predicted: str
    threshold: float | None = None
    coding: tuple[Any, ...] = ()  # Equal where the tables are.
    truth_table: Array | None = field(default=None, compare=False)
    predicted_table: Array | None = field(default=None, compare=False)

    def view(self, sorts_with_rows: bool, rows: Rows, position: int) -> Rows:
        truth, predicted = rows.columns[self.truth], rows.columns[self.predicted]
        if self.threshold is not None:
            predicted = (predicted >= self.threshold).view(np.uint8)
        truth, predicted = (
            _decoded(truth, self.truth_table),
            _decoded(predicted, self.predicted_table),
        )
        view = rows.having({"truth": truth, "predicted": predicted})
        view.position, view.sorts_with_rows = position, sorts_with_rows
        return view


def _decoded(codes: Array, table: Array | None) -> Array:
    if table is None:
        return codes
    return codes == table.argmax() if table.dtype == bool and len(table) == 2 else table.take(codes)


@dataclass(frozen=True)
class Cell:
    """One model's metric. Its `baseline` is the position of the cell to subtract from it."""

    source: Source
    statistic: Statistic
    baseline: int | None = None
    known: float | None = None  # The estimate, if the metric's function has been called already.
    is_curve: bool = False  # Its value is then passed on as it is.

    def method(self, inference: Inference) -> str | None:
        if inference.level is None or self.is_curve:
            return None
        return self.statistic.method if inference.method == "auto" else inference.method

    def is_resampled(self, inference: Inference) -> bool:
        return self.method(inference) not in (None, "analytic")


def measure(shards: Shards, cells: Sequence[Cell], inference: Inference) -> list[list[Result]]:
    """Return each cell's result and, if it has a baseline, that of the difference.

    Rows must be in their first order if a bootstrap is to be the same as in memory.
    """
    results: dict[int, list[Result]] = {}

    def run(task: Any, rows: Shards, is_chosen: Any) -> None:
        chosen = [i for i, cell in enumerate(cells) if i not in results and is_chosen(cell)]
        places: dict[Any, int] = {i: place for place, i in enumerate(chosen)}
        own = [replace(cells[i], baseline=places.get(cells[i].baseline)) for i in chosen]
        results.update(zip(chosen, task(rows, own, inference) if own else (), strict=True))

    with silenced(), np.errstate(all="ignore"):
        run(_measure_groups, shards, lambda cell: cell.statistic.summary.needs == "whole_groups")
        run(_measure_rows, shards, lambda cell: not cell.is_resampled(inference))
        run(_resample_scopes, shards, lambda _: True)
    return [results[i] for i in range(len(cells))]


def _measure_groups(shards: Shards, cells: list[Cell], inference: Inference) -> list[list[Result]]:
    """Turn each group into one row, for a metric and all that are compared with it."""
    results: dict[int, list[Result]] = {}
    with ordered_by(with_unit_weights(shards)[0], "cluster") as ordered:
        for first, cell in enumerate(cells):
            if cell.baseline is not None:
                continue
            family = [first, *(i for i, other in enumerate(cells) if other.baseline == first)]
            keys = [cells[i].source.predicted for i in family]
            views = ordered.transform(partial(cell.source.view, False), range(len(ordered)))
            groups = cell.statistic.summary.collapse(views, keys)  # type: ignore[attr-defined]
            means = [
                replace(cells[i], source=Source("weight sum", key), baseline=0 if place else None)
                for place, (i, key) in enumerate(zip(family, keys, strict=True))
            ]
            task = _resample_scopes if cell.is_resampled(inference) else _measure_rows
            results.update(zip(family, task(groups, means, inference), strict=True))
    return [results[i] for i in range(len(cells))]


def _resample_scopes(shards: Shards, cells: list[Cell], inference: Inference) -> list[list[Result]]:
    """A bootstrap is work enough to take one scope at a time."""
    rows = shards.parts[0]
    if not isinstance(shards, MemoryShard) or rows.n_scopes == 1:
        with ExitStack() as cleanup:
            return _measure_rows(with_units(shards, cleanup), cells, inference)
    scopes = (MemoryShard(rows.scopes(i, i + 1)) for i in range(rows.n_scopes))
    by_cell = zip(*(_measure_rows(scope, cells, inference) for scope in scopes), strict=True)
    return [
        [
            {key: np.hstack([x[key] for x in parts]) for key in parts[0]}
            for parts in zip(*cell, strict=True)
        ]
        for cell in by_cell
    ]


def _measure_rows(shards: Shards, cells: list[Cell], inference: Inference) -> list[list[Result]]:
    run = _Run(shards, cells, inference)
    for is_ordered in (False, True):
        run.measure_in_turn(is_ordered)
    return [run.results[i] for i in range(len(cells))]


class _Run:
    def __init__(self, shards: Shards, cells: list[Cell], inference: Inference) -> None:
        self.cells, self.inference = cells, inference
        self.shards, equal, self.has_weight = with_unit_weights(shards)
        self.is_clustered = next(shards.select([0]).collect(lambda x: "cluster" in x.columns))
        self.plain = equal & (not self.is_clustered)
        self.baselines = {cell.baseline for cell in cells if cell.baseline is not None}
        self.results: dict[int, list[Result]] = {}
        self.drawn: dict[tuple[int, bool], Floats] = {}

    @cached_property
    def sizes(self) -> Spread:
        """The spread of the units' weights."""
        if not self.is_clustered:
            return self.shards.total(_weight_spread)
        summed = self.shards.transform(lambda rows: sum_clusters(rows, [rows.weights]))
        return total_over_clusters(summed, _column_spreads, _add_each)[0]

    def _wants_influence(self, cell: Cell) -> bool:
        method = cell.method(self.inference)
        return cell.statistic.method == "analytic" and method in ("analytic", "bca")

    def measure_in_turn(self, is_ordered: bool) -> None:
        """Take a source at a time, the baselines' first. Rows carry their influence values on."""
        stages: dict[Source, list[int]] = {}
        for i in sorted(range(len(self.cells)), key=lambda i: i not in self.baselines):
            if (self.cells[i].statistic.summary.needs == "score_ranges") == is_ordered:
                stages.setdefault(self.cells[i].source, []).append(i)
        carrier, sources = self.shards, list(stages)
        with ExitStack() as until_the_end:
            for turn, (source, chosen) in enumerate(stages.items()):
                carried = [
                    i
                    for i in self.baselines.intersection(chosen)
                    if self._wants_influence(self.cells[i])
                ]
                with ExitStack() as until_the_next:
                    rows = summarised = carrier
                    if is_ordered:
                        readers = sources[turn:] if carried else [source]
                        keep = {*_SHARED, *(key for x in readers for key in (x.truth, x.predicted))}
                        keep.update(map(_carried_key, self.baselines))
                        ordering = ordered_by(carrier, source.predicted, keep, self.shards)
                        stack = until_the_end if carried else until_the_next
                        rows = summarised = stack.enter_context(ordering)
                    else:
                        summarised = self.shards
                    laden = self._measure_source(source, chosen, carried, summarised, rows)
                    carrier = laden.transform(_without_view) if carried else carrier

    def _measure_source(
        self,
        source: Source,
        chosen: list[int],
        carried: list[int],
        summarised: Shards,
        rows: Shards,
    ) -> Shards:
        cells, inference = {i: self.cells[i] for i in chosen}, self.inference
        needs_rows = self.is_clustered or bool(self.baselines)
        needs_rows |= any(cell.is_resampled(inference) for cell in cells.values())
        view = partial(source.view, needs_rows and inference.level is not None and len(rows) == 1)
        views = summarised.transform(view, range(len(rows)))
        formulas: dict[Any, list[Any]] = {}
        for cell in cells.values():
            formulas.setdefault(cell.statistic.summary, []).append(cell.statistic.formula)
        states = {summary: summary.of(views, own) for summary, own in formulas.items()}

        jobs = {}
        for i, cell in cells.items():
            statistic = cell.statistic
            summary, state = statistic.summary, states[statistic.summary]
            value = summary.read(state, statistic.formula) if cell.known is None else cell.known
            self.results[i] = [
                {"estimate": value if cell.is_curve else np.where(self.has_weight, value, np.nan)}
            ]
            if self._wants_influence(cell):
                slope = summary.slope(
                    state, statistic.formula, self.plain & statistic.is_u_statistic
                )
                jobs[i] = _Job(summary, slope, _carried_key(i), cell.baseline)

        laden = views if rows is summarised else rows.transform(view, range(len(rows)))
        if carried:
            laden = laden.transform(partial(_carry, [jobs[i] for i in carried]))
        spreads = iter(self._spreads(laden, list(jobs.values())))
        for i, cell in cells.items():
            own = [
                next(spreads) if i in jobs else None for _ in range(1 + (cell.baseline is not None))
            ]
            self._conclude(i, states[cell.statistic.summary], views, own)
        return laden

    def _spreads(self, rows: Shards, jobs: list["_Job"]) -> list[Spread]:
        """Return the spread of each job's influence values, followed by that of its difference."""
        if not jobs:
            return []
        if not self.is_clustered:
            return rows.total(partial(_row_spreads, jobs), merge=_add_each)
        summed = rows.transform(
            lambda x: sum_clusters(x, (v for job in jobs for v in job.values(x)))
        )
        return total_over_clusters(summed, _column_spreads, _add_each)

    def _conclude(self, i: int, state: Any, views: Shards, spreads: list[Any]) -> None:
        cell, results = self.cells[i], self.results[i]
        if cell.is_curve:
            return
        statistic, estimate, method = (
            cell.statistic,
            results[0]["estimate"],
            cell.method(self.inference),
        )
        noises = [rounding_noise(statistic, estimate)]
        if cell.baseline is not None:
            other = self.results[cell.baseline][0]["estimate"]
            noises.append(rounding_noise(statistic, estimate, other))
            results.append({"estimate": without_noise(estimate - other, noises[1])})
        for is_paired, (result, spread, noise) in enumerate(
            zip(results, spreads, noises, strict=True)
        ):
            if method == "analytic":
                result |= self._analytic(
                    statistic, state, result["estimate"], spread, noise, is_paired
                )
            elif method:
                draw = partial(self._replicates, i, state, views, is_paired)
                result |= self._bootstrap(
                    method, draw, result["estimate"], spread, noise, is_paired
                )

    def _analytic(
        self,
        statistic: Statistic,
        state: Any,
        estimate: Floats,
        spread: Spread,
        noise: Floats,
        is_paired: int,
    ) -> Result:
        level, n_units = self.inference.level or 0, self.sizes.count
        classical = statistic.is_u_statistic or (statistic.is_proportion and not is_paired)
        error, df = error_and_df(spread, n_units, self.plain & classical)
        error = np.where(np.isfinite(estimate), without_noise(error, noise), np.nan)
        df = np.where(error > 0, df, np.where(np.isfinite(df), n_units - 1, df))
        result = {"standard_error": error, "df": df, "n_units": n_units}
        if is_paired:
            return result | wald(estimate, error, df, level, self.inference.alternative)
        # Kish's effective size is the total weight over this.
        unit_weight = self.sizes.unit * self.sizes.powers[1] / self.sizes.powers[0]
        support = partial(statistic.summary.support, state, statistic, unit_weight)
        ends = analytic_interval(statistic, estimate, error, df, level, support)
        low, high = np.where((n_units < 2) & ~self.plain, np.nan, ends)
        return result | {"low": low, "high": high}

    def _replicates(
        self, i: int, state: Any, views: Shards, is_paired: int, leave_out: bool
    ) -> Floats:
        """A baseline is drawn in its own turn, so its replicates are there for the difference."""
        if (i, leave_out) not in self.drawn:
            inference, statistic = self.inference, self.cells[i].statistic
            draws = Draws(inference.seed, inference.n_resamples, patterns=inference.patterns)
            draws = draws.jackknife() if leave_out else draws
            self.drawn[i, leave_out] = statistic.summary.replicates(
                views, state, statistic.formula, draws
            )
        own, baseline = self.drawn[i, leave_out], self.cells[i].baseline
        return own - self.drawn[baseline or 0, leave_out] if is_paired else own

    def _bootstrap(
        self,
        method: str,
        draw: Any,
        estimate: Floats,
        spread: Spread | None,
        noise: Floats,
        is_paired: int,
    ) -> Result:
        level, n_units = self.inference.level or 0, self.sizes.count
        can_vary = bool(np.isfinite(estimate).all() and n_units[0] >= 2)
        drawn = draw(False) if can_vary else np.empty(0)
        defined = without_noise(drawn[np.isfinite(drawn)], noise * is_paired)
        distribution = BootstrapDistribution(defined)
        if method == "bca" and can_vary:
            spread = spread or jackknife_spread(draw(True))
            distribution = BootstrapDistribution.corrected(defined, estimate[0], spread, noise[0])
        alternative = self.inference.alternative if is_paired else "two-sided"
        (below, above), error = tail_shares(level, alternative), distribution.standard_error
        result = {"standard_error": error, "df": math.inf, "n_undefined": len(drawn) - len(defined)}
        if is_paired:
            result["statistic"] = wald(estimate, error, math.inf, level, alternative)["statistic"]
            result["pvalue"] = pvalue_from_tails(*distribution.tails()[::-1], alternative)
        result["low"] = distribution.bound(below) if below else -math.inf
        result["high"] = distribution.bound(1 - above) if above else math.inf
        return {key: np.atleast_1d(value) for key, value in result.items()} | {"n_units": n_units}


@dataclass(frozen=True)
class _Job:
    """What a shard needs to find one cell's influence values."""

    summary: Any
    slope: Any
    key: str
    baseline: int | None

    def values(self, rows: Rows) -> Iterator[Floats]:
        own = rows.columns.get(self.key)
        yield (own := self.summary.influence(rows, self.slope) if own is None else own)
        if self.baseline is not None:
            yield own - rows.columns[_carried_key(self.baseline)]


def _carried_key(position: int) -> str:
    return f"influence {position}"


def _carry(jobs: list[_Job], rows: Rows) -> Rows:
    return rows.having({job.key: job.summary.influence(rows, job.slope) for job in jobs})


def _without_view(rows: Rows) -> Rows:
    return rows.having({"truth": None, "predicted": None})


def _row_spreads(jobs: list[_Job], rows: Rows) -> list[Spread]:
    spreads = []
    for job in jobs:
        if job.baseline is None and job.key not in rows.columns:
            spreads.append(job.summary.spread(rows, job.slope))
        else:
            spreads += [Spread.of(values, rows.bounds) for values in job.values(rows)]
    return spreads


def _column_spreads(rows: Rows) -> list[Spread]:
    return [Spread.of(rows.columns[str(i)], rows.bounds) for i in range(len(rows.columns) - 1)]


def _weight_spread(rows: Rows) -> Spread:
    if rows.weights is not None:
        return Spread.of(rows.weights, rows.bounds)
    sizes = np.diff(rows.bounds).astype(float)
    return Spread(np.ones(len(sizes)), sizes, np.tile(sizes, (4, 1)))


def _add_each(first: list[Spread], second: list[Spread]) -> list[Spread]:
    return [a + b for a, b in zip(first, second, strict=True)]
