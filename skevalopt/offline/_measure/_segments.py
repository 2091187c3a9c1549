"""Bringing each segment's rows together, and measuring many segments at once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._summaries import (
    MemoryShard,
    Rows,
    Shards,
    count_parts,
    group_rows,
    numbered,
    ordered_by,
)
from skevalopt.offline._plan import Plan
from skevalopt.offline._status import Status
from skevalopt.stats import GROUP_COUNTS, measure

FIELDS = "estimate", "low", "high", *GROUP_COUNTS, "df", "cause", "cause_count"
PAIR_FIELDS = "estimate", "low", "high", "pvalue", "df", "cause", "cause_count"
# The states of the segments that are measured together hold about one number for each row.
_FEWEST_STATE_NUMBERS, _MOST_STATE_NUMBERS = 1 << 12, 1 << 19


class Measured(NamedTuple):
    """Arrays whose first axis holds some scopes."""

    codes: Array
    sizes: Array  # The rows, and the positive ones.
    results: Array  # By cell and `FIELDS`.
    differences: Array  # By pair and `PAIR_FIELDS`.


def as_arrays(results: Sequence[list[dict[str, Array]]]) -> tuple[Array, Array]:
    """Return the driver's results and its differences, each by scope, cell and field."""
    missing = np.full(len(results[0][0]["estimate"]), np.nan)

    def table(chosen: list[dict[str, Array]], fields: Sequence[str]) -> Array:
        values = [[x.get(key, missing) for key in fields] for x in chosen]
        return np.reshape(values, (-1, len(fields), len(missing))).transpose(2, 0, 1)

    paired = [cell[1] for cell in results if cell[1:]]
    return table([cell[0] for cell in results], FIELDS), table(paired, PAIR_FIELDS)


def count_rows(plan: Plan, rows: Rows) -> Array:
    """Return each scope's number of rows, and of positive ones."""
    sizes = np.diff(rows.bounds)
    if plan.positive is None:
        return np.column_stack([sizes, 0 * sizes])
    marks = rows.columns["label"] == plan.positive
    n_positive = [np.count_nonzero(marks)] if rows.n_scopes == 1 else rows.reduce(np.add, marks)
    return np.column_stack([sizes, n_positive])


def measure_segments(
    plan: Plan, shards: Shards, min_rows: int, status: Status, spent: Shards | None
) -> Iterator[Measured]:
    """Measure the segments, in the column "segment", that have at least `min_rows` rows.

    One that fills several shards is measured like a log. `spent` is released once they are ordered.
    """
    # A bootstrap draws by a row's number, so the rows must get back into their first order.
    keeps_order = len(shards) > 1 and any(cell.is_resampled(plan.inference) for cell in plan.cells)
    advance = status.advance if isinstance(shards, MemoryShard) else None
    with ordered_by(numbered(shards, "row") if keeps_order else shards, "segment") as ordered:
        if spent is not None and ordered is not shards:
            spent.release()
        whole = sorted(set(range(len(ordered))).difference(*ordered.ties))
        for runs in ordered.select(whole).collect(partial(_in_shard, plan, min_rows, advance)):
            yield from runs
        for run in ordered.ties:
            own = ordered.select(run)
            if (sizes := own.total(partial(count_rows, plan)))[0, 0] < min_rows:
                continue
            (codes,) = own.select([0]).collect(lambda rows: rows.columns["segment"][:1].copy())
            with ExitStack() as cleanup:
                if keeps_order:
                    own = cleanup.enter_context(ordered_by(own, "row"))
                    own = own.select(reversed(range(len(own)))).transform(_in_first_order)
                yield Measured(codes, sizes, *as_arrays(measure(own, plan.cells, plan.inference)))


def _in_first_order(rows: Rows) -> Rows:
    return rows.take(rows.columns["row"].argsort()) if "row" in rows.columns else rows


def _in_shard(
    plan: Plan, min_rows: int, advance: Callable[[int, int], None] | None, rows: Rows
) -> list[Measured]:
    """Measure whole segments, many at once."""
    columns = dict(_in_first_order(rows).columns)
    lowest = (codes := columns.pop("segment")).min()
    codes, n_codes = codes - lowest if lowest else codes, codes.max() - lowest + 1
    if min_rows > 1:  # The small segments go to one more part, which is cut off.
        is_small = count_parts(codes, n_codes) < min_rows
        codes = np.where(is_small, n_codes, np.arange(n_codes)).astype(np.int32).take(codes)
    grouped, bounds = group_rows(columns, codes, n_codes + 1)
    filled = np.flatnonzero(np.diff(bounds[:-1]))
    segments, done = Rows(grouped, np.append(bounds[filled], bounds[-2])), []

    def measure_run(run: Rows) -> tuple[Array, ...]:
        results = measure(MemoryShard(run), plan.cells, plan.inference)
        done.append(run.n_scopes)
        if advance:
            advance(sum(done), len(filled))
        return count_rows(plan, run), *as_arrays(results)

    room = np.clip(rows.size, _FEWEST_STATE_NUMBERS, _MOST_STATE_NUMBERS)
    widest = max(cell.statistic.summary.state_size for cell in plan.cells)
    if not (runs := segments.map_runs(measure_run, room // widest)):
        return []
    return [Measured(filled + lowest, *map(np.concatenate, zip(*runs, strict=True)))]
