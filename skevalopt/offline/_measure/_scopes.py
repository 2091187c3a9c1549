"""The numbers of a log's scopes: all of its rows, and each segment of each slicing."""

from functools import partial

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._summaries import Rows
from skevalopt.offline._findings import Curves, Numbers
from skevalopt.offline._measure._classes import count_classes
from skevalopt.offline._measure._curves import curve_cells, make_curves
from skevalopt.offline._measure._segments import Measured, as_arrays, count_rows, measure_segments
from skevalopt.offline._names import natural_order, segment_key
from skevalopt.offline._plan import Plan
from skevalopt.offline._read import Segment
from skevalopt.offline._request import Request
from skevalopt.offline._status import Status
from skevalopt.offline._storage import Log
from skevalopt.stats import caveats_of, measure


def measure_log(request: Request, plan: Plan, log: Log, status: Status) -> tuple[Numbers, Array]:
    """Return the report's numbers, and the counts of groups by scope and cell."""
    status.begin("Measuring all rows")
    whole, curves = _measure_whole(request, plan, log)
    classes, confusions = count_classes(request, log)
    parts, segments, slicings = [whole], list[Segment](), []
    for position, names in enumerate(request.slicings):
        status.begin("Measuring segments")
        own, measured = _measure_slicing(request, plan, log, position, status)
        parts += measured
        segments += own
        slicings.append((names, len(own)))
    _, sizes, results, differences = map(np.concatenate, zip(*parts, strict=True))
    caveats, places = _numbered_caveats(np.hstack([results[:, :, -2:], differences[:, :, -2:]]))
    result_caveats, difference_caveats = np.split(places, [len(plan.names)], axis=1)
    numbers = Numbers(
        segments=segments,
        n_rows=sizes[:, 0].copy(),
        cells=plan.names,
        estimates=results[:, :, :3].copy(),
        pairs=plan.pairs,
        differences=differences[:, :, :4].copy(),
        curves=curves,
        caveats=caveats,
        result_caveats=result_caveats,
        difference_caveats=difference_caveats,
        result_df=results[:, :, -3].copy(),
        difference_df=differences[:, :, -3].copy(),
        traits=plan.traits,
        slicings=tuple(slicings),
        periods=tuple((name, unit) for name, (_, unit) in request.periods.items()),
        n_hidden=sum(map(len, log.survey.segments.values())) - len(segments),
        n_positive=None if plan.positive is None else sizes[:, 1].copy(),
        classes=classes,
        confusions=confusions,
    )
    return numbers, results[:, :, 3:-3]


def _measure_whole(request: Request, plan: Plan, log: Log) -> tuple[Measured, dict[str, Curves]]:
    extra = curve_cells(plan)
    rows = log.rows.transform(partial(_sliced_by, None, len(request.slicings)))
    results = measure(rows, [*plan.cells, *extra.values()], plan.inference)
    drawn = dict(
        zip(extra, (own["estimate"] for (own,) in results[len(plan.cells) :]), strict=True)
    )
    curves = {x: make_curves(drawn.get((x, "points")), drawn.get((x, "bins"))) for x, _ in extra}
    sizes = log.rows.total(partial(count_rows, plan))
    return Measured(np.zeros(1), sizes, *as_arrays(results[: len(plan.cells)])), curves


def _measure_slicing(
    request: Request, plan: Plan, log: Log, position: int, status: Status
) -> tuple[list[Segment], list[Measured]]:
    """Return the names of one slicing's segments, in their natural order, and their numbers."""
    rows = log.rows.transform(partial(_sliced_by, position, len(request.slicings)))
    spent = log.rows if position == len(request.slicings) - 1 else None
    if not (parts := list(measure_segments(plan, rows, request.min_rows, status, spent))):
        return [], []
    found = Measured(*map(np.concatenate, zip(*parts, strict=True)))
    by_code = list(log.survey.segments[position])
    keys = [by_code[code] for code in found.codes.tolist()]
    order = sorted(range(len(keys)), key=lambda place: tuple(map(natural_order, keys[place])))
    shown = [log.survey.shown_names(name) for name in request.slicings[position]]
    names = [tuple(map(dict.__getitem__, shown, keys[place])) for place in order]
    return names, [Measured(*(column[order] for column in found))]


def _sliced_by(position: int | None, n_slicings: int, rows: Rows) -> Rows:
    """Keep one slicing's column, or none, as "segment"."""
    chosen = None if position is None else rows.columns[segment_key(position)]
    return rows.having(dict.fromkeys(map(segment_key, range(n_slicings))) | {"segment": chosen})


def _numbered_caveats(causes: Array) -> tuple[tuple[tuple[str, ...], ...], Array]:
    """Turn pairs of cause and count into the distinct caveats, none first, and their places."""
    has_one, places = causes[:, :, 0] > 0, np.zeros(causes.shape[:2], np.int32)
    distinct, found = np.unique(causes[has_one] @ [1, 1j], return_inverse=True)
    places[has_one] = found + 1
    return ((), *(caveats_of(each.real, each.imag) for each in distinct)), places
