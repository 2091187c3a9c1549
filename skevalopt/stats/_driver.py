"""The one driver: from shards of rows to estimates, intervals and paired differences.

It serves arrays, and logs in memory, on disk and on Dask. It knows summaries, and no metric.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.warn import silenced
from skevalopt._summaries import (
    Draws,
    MemoryShard,
    Reader,
    Rows,
    Shards,
    Spread,
    add_each,
    cluster_spreads,
    ordered_by,
    spreads_of,
    sum_clusters,
    with_unit_weights,
    with_units,
)
from skevalopt.stats._analytic import rounding_noise, without_noise
from skevalopt.stats._cells import Cell, Inference, Source
from skevalopt.stats._conclusions import Finding, Judge, Result
from skevalopt.stats._sample import survey

GROUP_COUNTS = "n_groups", "n_left_out", "n_split"
_SHARED = "weight", "cluster", "unit"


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
    """Turn each group into one row, for a metric and all that are compared with it.

    The groups are the rows' "query" if they have one, and else their clusters. Results also count
    the groups: all, those left out, and those that lie in several clusters.
    """
    results: dict[int, list[Result]] = {}
    if "query" in shards.outline()[0]:
        shards = shards.transform(_clustered_by_query)
    with ordered_by(with_unit_weights(shards)[0], "cluster") as ordered:
        for first, cell in enumerate(cells):
            if cell.baseline is not None:
                continue
            family = [first, *(i for i, other in enumerate(cells) if other.baseline == first)]
            keys = [cells[i].source.predicted for i in family]
            views = ordered.transform(partial(cell.source.view, False), range(len(ordered)))
            groups = cell.statistic.summary.collapse(views, keys)  # type: ignore[attr-defined]
            means = [
                replace(cells[i], source=Source("is_left_out", key), baseline=0 if place else None)
                for place, (i, key) in enumerate(zip(family, keys, strict=True))
            ]
            task = _resample_scopes if cell.is_resampled(inference) else _measure_rows
            results.update(zip(family, task(groups, means, inference), strict=True))
            counts = groups.total(_count_groups)
            for i in family:
                results[i][0].update(zip(GROUP_COUNTS, counts, strict=True))
    return [results[i] for i in range(len(cells))]


def _clustered_by_query(rows: Rows) -> Rows:
    changes = {"cluster": rows.columns["query"], "outer": rows.columns.get("cluster")}
    return Rows(rows.having(changes | {"query": None}).columns, rows.bounds)


def _count_groups(groups: Rows) -> Array:
    marks = (groups.columns[key].astype(np.int64) for key in ("is_left_out", "is_split"))
    return np.array([np.diff(groups.bounds), *(groups.reduce(np.add, mark) for mark in marks)])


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
    run.measure_in_turn("any_rows", "whole_groups")  # Each group is one row by now.
    run.measure_in_turn("score_ranges")
    run.measure_by_class()
    return [run.results[i] for i in range(len(cells))]


class _Run:
    """Measures cells on the same rows. Cells go by their positions."""

    def __init__(self, shards: Shards, cells: list[Cell], inference: Inference) -> None:
        self.cells, self.inference = cells, inference
        self.baselines = {cell.baseline for cell in cells if cell.baseline is not None}
        self.results: dict[int, list[Result]] = {}
        self.drawn: dict[tuple[int, bool], Floats] = {}
        self.shards, equal, self.has_weight = with_unit_weights(shards)
        self.is_clustered = "cluster" in shards.outline()[0]
        if inference.level is not None:
            self.sample = survey(self.shards, [x for x in cells if not x.is_curve], equal)

    def measure_in_turn(self, *needs: str) -> None:
        """Take a source at a time, the baselines' first. Rows carry their influence values on."""
        stages: dict[Source, list[int]] = {}
        for i in sorted(range(len(self.cells)), key=lambda i: i not in self.baselines):
            if self.cells[i].statistic.summary.needs in needs:
                stages.setdefault(self.cells[i].source, []).append(i)
        carrier, sources = self.shards, list(stages)
        with ExitStack() as until_the_end:
            for turn, (source, chosen) in enumerate(stages.items()):
                own = self.baselines.intersection(chosen)
                carried = [i for i in own if self.cells[i].wants_influence(self.inference)]
                with ExitStack() as until_the_next:
                    # Only the influence values need what is carried, which may be made anew.
                    summarised, rows = self.shards, carrier
                    if "score_ranges" in needs:
                        readers = sources[turn:] if carried else [source]
                        keep = {*_SHARED, *(key for x in readers for key in (x.truth, x.predicted))}
                        keep.update(map(_carried_key, self.baselines))
                        ordering = ordered_by(carrier, source.predicted, keep, self.shards)
                        stack = until_the_end if carried else until_the_next
                        rows = summarised = stack.enter_context(ordering)
                    laden = self._measure_source(source, chosen, carried, summarised, rows)
                    carrier = laden.transform(_without_view) if carried else carrier

    def measure_by_class(self) -> None:
        """Take the means over classes, each with those that are compared with it."""
        for first, cell in enumerate(self.cells):
            if cell.statistic.summary.needs != "ranges_by_class" or cell.baseline is not None:
                continue
            family = [first, *(i for i, other in enumerate(self.cells) if other.baseline == first)]
            sources = [self.cells[i].source for i in family]
            keys = (key for x in sources for key in (x.truth, x.predicted, *x.by_class))
            rows = self.shards.transform(partial(_only, [*_SHARED, *keys]))
            with ExitStack() as until_the_end:
                rows = self._sweep_each(first, rows, until_the_end)
                for i in family[1:]:
                    with ExitStack() as until_the_next:
                        self._sweep_each(i, rows, until_the_next)

    def _sweep_each(self, i: int, rows: Shards, stack: ExitStack) -> Shards:
        cell = self.cells[i]
        summary: Any = cell.statistic.summary
        key = _carried_key(i) if cell.wants_influence(self.inference) else None
        n_classes = cell.statistic.predicted.shape[1]
        columns = cell.source.by_class or tuple(f"class {own}" for own in range(n_classes))
        rows = rows.transform(partial(_by_column, cell.source, columns))
        state, rows = summary.sweep_each(rows, columns, cell.statistic.formula, key, stack)
        self._estimate(i, state)
        spreads = self._spreads(rows, [_Job(summary, None, key, cell.baseline)] if key else [])
        views = self.shards
        if cell.is_resampled(self.inference):
            views = views.transform(partial(cell.source.view, False), range(len(views)))
        self._conclude(i, state, views, iter(spreads))
        return rows

    def _estimate(self, i: int, state: Any) -> None:
        cell, value = self.cells[i], self.cells[i].known
        if value is None:
            value = cell.statistic.summary.read(state, cell.statistic.formula)
        estimate = value if cell.is_curve else np.where(self.has_weight, value, np.nan)
        self.results[i] = [{"estimate": estimate}]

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
            summary, formula = cell.statistic.summary, cell.statistic.formula
            self._estimate(i, states[summary])
            if cell.wants_influence(inference):
                state, sample = states[summary], self.sample
                slope = summary.slope(
                    state, formula, sample.is_plain & cell.statistic.is_u_statistic
                )
                if cell.statistic.class_scores is not None:
                    row = sample.whole.rows.typical
                    slope = summary.for_rare_classes(slope, state, cell.statistic, row)
                jobs[i] = _Job(summary, slope, _carried_key(i), cell.baseline)

        laden = views if rows is summarised else rows.transform(view, range(len(rows)))
        if carried:
            laden = laden.transform(partial(_carry, [jobs[i] for i in carried]))
        spreads = iter(self._spreads(laden, list(jobs.values())))
        for i, cell in cells.items():
            if not cell.is_curve:
                self._conclude(
                    i, states[cell.statistic.summary], views, spreads if i in jobs else iter(())
                )
        return laden

    def _spreads(self, rows: Shards, jobs: list["_Job"]) -> list[Spread]:
        """Return the spread of each job's influence values, followed by that of its difference."""
        if not jobs:
            return []
        if not self.is_clustered:
            return rows.total(partial(_row_spreads, jobs), merge=add_each)
        sample, whole_weight = self.sample, None
        if has_leverage := bool(sample.is_uneven.any()):
            whole_weight = np.where(sample.is_uneven, sample.whole.units.total, np.inf)
        summed = rows.transform(partial(_cluster_sums, jobs, has_leverage))
        return cluster_spreads(summed, sample.has_few_clusters, whole_weight)[0]

    def _conclude(self, i: int, state: Any, views: Shards, spreads: Iterator[Spread]) -> None:
        cell, results = self.cells[i], self.results[i]
        estimates = [results[0]["estimate"]]
        noises = [rounding_noise(cell.statistic, *estimates)]
        if cell.baseline is not None:
            estimates.append(self.results[cell.baseline][0]["estimate"])
            noises.append(rounding_noise(cell.statistic, *estimates))
            results.append({"estimate": without_noise(estimates[0] - estimates[1], noises[1])})
        inference = self.inference
        if cell.is_curve or inference.level is None:
            return
        asked = inference.level, inference.alternative
        judge = Judge(cell.statistic, state, self.sample, self.sample.classes_of(cell), *asked)
        for result, noise in zip(results, noises, strict=True):
            is_paired = result is not results[0]
            models = (results[0], self.results[cell.baseline or 0][0]) if is_paired else ()
            found = Finding(result["estimate"], noise, next(spreads, None), models)
            if (method := str(cell.method(inference, is_paired))) == "analytic":
                result |= judge.analytic(found)
            else:
                draw = partial(self._replicates, i, state, views, is_paired)
                result |= judge.bootstrap(
                    found,
                    method,
                    draw,
                    Reader(cell.statistic.summary, state, views, inference.seed),
                )

    def _replicates(
        self, i: int, state: Any, views: Shards, is_paired: bool, leave_out: bool
    ) -> Floats:
        """A baseline is drawn in its own turn, so its replicates are there for the difference."""
        inference, cell = self.inference, self.cells[i]
        summary, formula = cell.statistic.summary, cell.statistic.formula
        draws = Draws(inference.seed, inference.n_resamples, patterns=inference.patterns)
        if (i, leave_out) not in self.drawn:
            draws = draws.jackknife() if leave_out else draws
            self.drawn[i, leave_out] = summary.replicates(views, state, formula, draws)
        own = self.drawn[i, leave_out]
        return own - self.drawn.get((cell.baseline or 0, leave_out), np.nan) if is_paired else own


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


def _only(keys: list[str], rows: Rows) -> Rows:
    return rows.only(keys)


def _by_column(source: Source, keys: Sequence[str], rows: Rows) -> Rows:
    """Add the truth and, where the scores are one matrix, each class's column of it."""
    columns = (
        {} if source.by_class else dict(zip(keys, rows.columns[source.predicted].T, strict=True))
    )
    return rows.having(columns | {"truth": source.truth_of(rows).astype(np.int32, copy=False)})


def _without_view(rows: Rows) -> Rows:
    return rows.having({"truth": None, "predicted": None})


def _row_spreads(jobs: list[_Job], rows: Rows) -> list[Spread]:
    spreads = []
    for job in jobs:
        baseline = None if job.baseline is None else _carried_key(job.baseline)
        if job.key in rows.columns:
            spreads += spreads_of(rows.columns[job.key], rows, baseline)
        else:
            spreads += job.summary.spreads(rows, job.slope, baseline)
    return spreads


def _cluster_sums(jobs: list[_Job], with_weights: bool, rows: Rows) -> Rows:
    values = (own for job in jobs for own in job.values(rows))
    return sum_clusters(rows, chain(values, [rows.weights] * with_weights))
