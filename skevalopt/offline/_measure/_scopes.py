"""The numbers of a log's scopes: all of its rows, and each segment."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._summaries import MemoryShard, Rows, Shards, group_rows, numbered, ordered_by
from skevalopt.offline._findings import Numbers
from skevalopt.offline._measure._curves import curve_cells, make_curves
from skevalopt.offline._plan import Plan
from skevalopt.offline._read import Segment
from skevalopt.offline._status import Status
from skevalopt.offline._storage import Log
from skevalopt.stats import GROUP_COUNTS, caveats_of, measure

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_FIELDS = "estimate", "low", "high", *GROUP_COUNTS, "cause", "cause_count"
_PAIR_FIELDS = "estimate", "low", "high", "pvalue", "cause", "cause_count"
# The states of the segments that are measured together hold about one number for each row.
_FEWEST_STATE_NUMBERS, _MOST_STATE_NUMBERS = 1 << 12, 1 << 19

_Segments = tuple[Array, Array, Array, Array]  # Codes, sizes, results, differences.


def measure_log(plan: Plan, log: Log, status: Status) -> tuple[Numbers, Array]:
    """Return the report's numbers, and the counts of groups by scope and cell."""
    keys = sorted(log.survey.segments, key=_natural_order)
    scopes = np.empty(len(keys), np.int64)
    scopes[[log.survey.segments[segment] for segment in keys]] = range(1, len(keys) + 1)
    shown = [log.survey.shown_names(column) for column in plan.by]
    segments = [tuple(map(dict.__getitem__, shown, segment)) for segment in keys]
    n_rows = np.full(len(segments) + 1, log.survey.n_rows)
    estimates = np.empty((len(n_rows), len(plan.names), len(_FIELDS)))
    differences = np.empty((len(n_rows), len(plan.pairs), len(_PAIR_FIELDS)))

    status.begin("Measuring all rows")
    extra = curve_cells(plan)
    results = measure(log.rows, [*plan.cells, *chain(*extra.values())], plan.inference)
    estimates[:1], differences[:1] = _as_arrays(results[: len(plan.cells)])
    drawn = (own["estimate"] for (own,) in results[len(plan.cells) :])
    curves = {name: make_curves(*(next(drawn) for _ in cells)) for name, cells in extra.items()}
    if segments:
        status.begin("Measuring segments")
        for codes, *found in _measure_segments(plan, log.rows, status):
            n_rows[scopes[codes]], estimates[scopes[codes]], differences[scopes[codes]] = found
    tables = plan.names, estimates[:, :, :3].copy(), plan.pairs, differences[:, :, :4].copy()
    caveats, places = _numbered_caveats(np.hstack([estimates[:, :, -2:], differences[:, :, -2:]]))
    own, paired = np.split(places, [len(plan.names)], axis=1)
    return Numbers(segments, n_rows, *tables, curves, caveats, own, paired), estimates[:, :, 3:-2]


def _numbered_caveats(causes: Array) -> tuple[tuple[tuple[str, ...], ...], Array]:
    """Turn pairs of cause and count into the distinct caveats, none first, and their places."""
    has_one, places = causes[:, :, 0] > 0, np.zeros(causes.shape[:2], np.int32)
    distinct, found = np.unique(causes[has_one] @ [1, 1j], return_inverse=True)
    places[has_one] = found + 1
    return ((), *(caveats_of(each.real, each.imag) for each in distinct)), places


def _as_arrays(results: Sequence[list[dict[str, Array]]]) -> tuple[Array, Array]:
    """Return the estimates and the differences, each by scope, cell and field."""
    missing = np.full(len(results[0][0]["estimate"]), np.nan)

    def table(chosen: list[dict[str, Array]], fields: Sequence[str]) -> Array:
        values = [[x.get(key, missing) for key in fields] for x in chosen]
        return np.reshape(values, (-1, len(fields), len(missing))).transpose(2, 0, 1)

    paired = [cell[1] for cell in results if cell[1:]]
    return table([cell[0] for cell in results], _FIELDS), table(paired, _PAIR_FIELDS)


def _measure_segments(plan: Plan, shards: Shards, status: Status) -> Iterator[_Segments]:
    """Bring each segment's rows together. One that fills several shards is measured like a log."""
    # A bootstrap draws by a row's number, so the rows must get back into their first order.
    keeps_order = len(shards) > 1 and any(cell.is_resampled(plan.inference) for cell in plan.cells)
    advance = status.advance if isinstance(shards, MemoryShard) else None
    with ordered_by(numbered(shards, "row") if keeps_order else shards, "segment") as ordered:
        if ordered is not shards:
            shards.release()
        whole = sorted(set(range(len(ordered))).difference(*ordered.ties))
        yield from ordered.select(whole).collect(partial(_in_shard, plan, advance))
        for run in ordered.ties:
            own = ordered.select(run)
            codes, sizes = np.array(
                list(own.collect(lambda x: (x.columns["segment"][0], x.size)))
            ).T
            with ExitStack() as cleanup:
                if keeps_order:
                    own = cleanup.enter_context(ordered_by(own, "row"))
                    own = own.select(reversed(range(len(own)))).transform(_in_first_order)
                yield codes[:1], sizes.sum(), *_as_arrays(measure(own, plan.cells, plan.inference))


def _in_first_order(rows: Rows) -> Rows:
    return rows.take(rows.columns["row"].argsort()) if "row" in rows.columns else rows


def _in_shard(plan: Plan, advance: Callable[[int, int], None] | None, rows: Rows) -> _Segments:
    """Measure whole segments, many at once."""
    columns = dict(_in_first_order(rows).columns)
    lowest = (codes := columns.pop("segment")).min()
    grouped, bounds = group_rows(
        columns, codes - lowest if lowest else codes, codes.max() - lowest + 1
    )
    filled = np.flatnonzero(np.diff(bounds))
    segments, done = Rows(grouped, np.append(bounds[filled], rows.size)), []

    def measure_run(run: Rows) -> tuple[Array, ...]:
        results = measure(MemoryShard(run), plan.cells, plan.inference)
        done.append(run.n_scopes)
        if advance:
            advance(sum(done), len(filled))
        return _as_arrays(results)

    room = np.clip(rows.size, _FEWEST_STATE_NUMBERS, _MOST_STATE_NUMBERS)
    widest = max(cell.statistic.summary.state_size for cell in plan.cells)
    estimates, differences = map(
        np.concatenate, zip(*segments.map_runs(measure_run, room // widest), strict=True)
    )
    return filled + lowest, np.diff(segments.bounds), estimates, differences


def _natural_order(segment: Segment) -> list[tuple[int, float, str]]:
    """Numbers by their value, then words, then the missing name."""
    return [
        (2, 0, "")
        if name is None
        else (0, float(name), name)
        if _NUMBER.fullmatch(name)
        else (1, 0, name)
        for name in segment
    ]
