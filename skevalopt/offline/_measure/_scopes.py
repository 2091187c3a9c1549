"""The numbers of a log's scopes: all of its rows, and each segment of each slicing."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._summaries import MemoryShard, Shards, by_cluster, numbered
from skevalopt.offline._findings import Curves, Numbers, Place, printed
from skevalopt.offline._measure._classes import count_classes
from skevalopt.offline._measure._curves import curve_cells, make_curves
from skevalopt.offline._measure._segments import (
    FIELDS,
    Measured,
    measure_segments,
)
from skevalopt.offline._measure._slicings import Slicing, without_slicings
from skevalopt.offline._plan import Plan
from skevalopt.offline._read import Segment
from skevalopt.offline._request import Analysis
from skevalopt.offline._status import Status
from skevalopt.offline._storage import Log
from skevalopt.stats import CAUSE, GROUP_COUNTS, Cause, Deciders, caveats_of, measure

# From keys of clusters, or else positions of rows in the log, to what a user knows them by.
NameUnits = Callable[[set[int]], Mapping[int, Any]]


def measure_log(
    request: Analysis,
    plan: Plan,
    log: Log,
    edges: dict[str, Floats],
    status: Status,
    name_units: NameUnits,
) -> tuple[Numbers, Array]:
    """Return the report's numbers, and the counts of groups by scope and cell."""
    status.begin("Measuring all rows")
    may_name_rows = request.groups is None and any(x.statistic.names_rows for x in plan.cells)
    if may_name_rows and len(log.rows) > 1 and plan.inference.level:
        log = replace(log, rows=numbered(log.rows, "row"))
    if request.groups is not None and plan.inference.level and isinstance(log.rows, MemoryShard):
        log.rows.parts[0] = by_cluster(log.rows.parts[0])  # In place, which frees the first order.
    whole, curves = _measure_whole(plan, log)
    classes, confusions = count_classes(request, log)
    parts, segments, slicings = [whole], list[Segment](), []
    n_hidden = 0
    for position, names in enumerate(request.slicings):
        status.begin("Measuring segments")
        slicing, is_last = Slicing(request, log, position, edges), names == request.slicings[-1]
        n_segments = slicing.count_segments() if request.min_rows > 1 else None
        own, measured = _measure_slicing(slicing, plan, status, log.rows if is_last else None)
        n_hidden += 0 if n_segments is None else n_segments - len(own)
        parts += measured
        segments += own
        slicings.append((names, len(own)))
    found = Measured.concatenate(parts)
    deciders = _named(_by_place(found.deciders), name_units, request.groups is not None)

    def read(*fields: str) -> Array:
        return found.numbers[:, [FIELDS.index(field) for field in fields]].transpose(0, 2, 1)

    n_cells, n_scopes, level = len(plan.names), len(found.codes), plan.inference.level
    caveats, places = _numbered_caveats(read(*CAUSE), deciders)
    numbers = Numbers(
        segments=segments,
        n_rows=found.sizes[:, 0].copy(),
        cells=plan.names,
        estimates=printed(found.estimates[:n_cells], n_scopes, level, paired=False),
        pairs=plan.pairs,
        differences=printed(found.estimates[n_cells:], n_scopes, level, paired=True),
        columns=tuple(found.estimates),
        curves=curves,
        caveats=caveats,
        result_caveats=places[:, :n_cells].copy(),
        difference_caveats=places[:, n_cells:].copy(),
        traits=plan.traits,
        slicings=tuple(slicings),
        periods=tuple((name, unit) for name, (_, unit) in request.periods.items()),
        n_hidden=n_hidden,
        n_positive=None if plan.positive is None else found.sizes[:, 1].copy(),
        classes=classes,
        confusions=confusions,
        constant=tuple(_by_place(found.is_constant & (found.sizes[:, :1] > 1))),
        deciders=deciders,
        n_groups=_count_groups(request, read("n_units")[0]),
    )
    return numbers, read(*GROUP_COUNTS)[:, :n_cells]


def _count_groups(request: Analysis, n_units: Floats) -> int | None:
    return None if request.groups is None or np.isnan(n_units).all() else int(np.nanmax(n_units))


def _by_place(table: Array) -> dict[Place, Any]:
    return {(i, j): table[i, j] for i, j in np.argwhere(table.astype(bool)).tolist()}


def _named(marks: dict[Place, Any], name_units: NameUnits, are_groups: bool) -> dict[Place, Any]:
    names = name_units({mark for own in marks.values() for mark in own}) if marks else {}
    noun = "group" if are_groups else "row"
    return {
        place: Deciders(dict.fromkeys(map(names.get, own)), noun) for place, own in marks.items()
    }


def _measure_whole(plan: Plan, log: Log) -> tuple[Measured, dict[str, Curves]]:
    extra = curve_cells(plan)
    rows = log.rows.transform(without_slicings)
    results = measure(rows, [*plan.cells, *extra.values()], plan.inference)
    drawn = dict(zip(extra, (own["value"] for (own,) in results[len(plan.cells) :]), strict=True))
    curves = {x: make_curves(drawn.get((x, "points")), drawn.get((x, "bins"))) for x, _ in extra}
    return Measured.of(np.zeros(1), plan, log.rows, results[: len(plan.cells)]), curves


def _measure_slicing(
    slicing: Slicing, plan: Plan, status: Status, spent: Shards | None
) -> tuple[list[Segment], list[Measured]]:
    """Return the names of one slicing's segments, in their natural order, and their numbers."""
    min_rows = slicing.request.min_rows
    if not (parts := list(measure_segments(plan, slicing.rows(), min_rows, status, spent))):
        return [], []
    found = Measured.concatenate(parts)
    names, order = slicing.in_order(found.codes)
    return names, [found.take(np.array(order))]


def _numbered_caveats(
    causes: Array, deciders: dict[Place, Any]
) -> tuple[tuple[tuple[str, ...], ...], Array]:
    """Turn each result's cause into the distinct caveats, none first, and their places."""
    places, distinct = np.zeros(causes.shape[:2], np.int32), {tuple[str, ...](): 0}
    is_named = causes[:, :, 0] == Cause.OUTLIERS
    has_one = (causes[:, :, 0] > 0) & ~is_named
    kinds, found = np.unique(causes[has_one], axis=0, return_inverse=True)
    numbers = [distinct.setdefault(caveats_of(*kind), len(distinct)) for kind in kinds.tolist()]
    places[has_one] = np.array(numbers)[found.ravel()]
    for i, j in np.argwhere(is_named).tolist():
        cause, count, side = causes[i, j]
        caveats = caveats_of(cause, count, side, deciders[i, j])
        places[i, j] = distinct.setdefault(caveats, len(distinct))
    return tuple(distinct), places
